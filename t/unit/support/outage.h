/*
 * Kills and power cuts, on top of disk.h.  It keeps count of how much of each file has
 * been synced.  Names are taken to reach the disk in order and at once.
 */

#ifndef KF_TEST_OUTAGE_H
#define KF_TEST_OUTAGE_H

#include "disk.h"

/* As disk_mount(), but in memory unless TMPDIR says otherwise.  disk_unmount() undoes it.
 */
int outage_mount(char path[static 256]);

/* Leaves only disk.h at work, until the next mount. */
void outage_stand_aside(void);

/* Cuts each file of the tree to any length from what was synced to what was written. */
void outage_cut_power(int folder, uint32_t (*random_below)(uint32_t));

/*
 * Runs `work` in a child that dies before its `count`th file operation.  False if it was
 * done before that.  Only the files and shared memory keep what it did.
 */
bool outage_kill(void (*work)(void *context), void *context, int count);

#endif
