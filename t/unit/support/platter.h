/*
 * Power cuts that spare nothing but what was synced, on top of disk.h.  A platter records
 * each change to one tree, and can put the tree back as a cut at any point may leave it.
 *
 * A file's contents are safe once the file is synced, and a name once its folder is.  Of
 * the rest any part may survive, in any order, with two exceptions: a sector is written
 * whole, and the files of a folder come into being in the order in which they were made.
 * What a failed sync should have saved is not saved by a later one.
 */

#ifndef KF_TEST_PLATTER_H
#define KF_TEST_PLATTER_H

#include "disk.h"

/* What survives, of that which was not synced. */
typedef enum {
    PLATTER_NOTHING,
    PLATTER_NAMES,
    PLATTER_CONTENTS,
    PLATTER_HALF, /* by chance, as is the next */
    PLATTER_MOST,
    PLATTER_ALL, /* a kill: it is still not synced, and a later cut may take it */
    PLATTER_FATES
} platter_fate_t;

typedef struct platter platter_t;

/* Empties the folder, and records from now on.  Any other platter stops recording. */
platter_t *platter_new(int folder);

/*
 * Fills the folder with what a cut after `count` changes leaves.  The new platter records
 * from there, and has to be freed before `platter`.
 */
platter_t *platter_cut(const platter_t *platter, size_t count, platter_fate_t fate,
                       uint32_t (*random_below)(uint32_t));

size_t platter_changes(const platter_t *platter);
bool   platter_syncs_after(const platter_t *platter, size_t count);
void   platter_free(platter_t *platter);

#endif
