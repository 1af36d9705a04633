/*
 * Scratch folders, ways to spoil their files, and a kf_file_ops that fails on demand.
 * Every function fails the running test if it cannot do its job.  One thread only.
 */

#ifndef KF_TEST_DISK_H
#define KF_TEST_DISK_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "storage/files.h"

/* All zeros is a sound disk on which every page is cached and a sync costs nothing. */
typedef struct {
    bool    full; /* writes get ENOSPC once `room` is used up */
    size_t  room;
    size_t  max_write; /* longer writes are cut short; 0 for no limit */
    int     sync_error;
    bool    cold;       /* reads that may not wait get EAGAIN */
    int     fail_after; /* the call that counts it down to 0 gets EIO; syncs aside */
    int     log_syncs;  /* counts syncs of .log files */
    int64_t log_bytes_read;

    void (*during_log_sync)(void *context); /* called once */
    void *context;
} disk_t;

extern disk_t disk;

/* Makes an empty folder, resets `disk` and installs it.  Returns a descriptor. */
int  disk_mount(char path[static 256]);
void disk_unmount(const char *path, int folder);

bool    disk_has(int folder, const char *name);
int64_t disk_size(int folder, const char *name);
void    disk_put(int folder, const char *name, const void *bytes, size_t len);
void    disk_put_text(int folder, const char *name, const char *text);
void    disk_cut(int folder, const char *name, int64_t len);
void    disk_flip(int folder, const char *name, int64_t position, int bit);
void    disk_remove(int folder, const char *name); /* a file, or a tree */

/* A checksum of the names and contents of a file or a tree. */
uint32_t disk_digest(int folder, const char *name);

#endif
