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

typedef enum {
    DISK_BREAKS, /* EIO from any call but a sync */
    DISK_SYNC_FAILS,
    DISK_FILLS, /* ENOSPC, after half of a write */
    DISK_LACKS_DESCRIPTORS,
    DISK_LACKS_MEMORY, /* for a test that wraps the allocator, and asks disk_fails() */
    DISK_FAULTS
} disk_fault_t;

/* All zeros is a sound disk on which every page is cached and a sync costs nothing. */
typedef struct {
    bool    full; /* writes get ENOSPC once `room` is used up */
    size_t  room;
    size_t  max_write; /* longer writes are cut short; 0 for no limit */
    int     sync_error;
    bool    cold;      /* reads that may not wait get EAGAIN */
    int     log_syncs; /* counts syncs of .log files */
    int64_t log_bytes_read;

    bool uncounted;                         /* those two, which saves time */
    void (*during_log_sync)(void *context); /* called once */
    void *context;

    /* Of the calls that `fault` can meet, the one that counts `fail_after` down fails. */
    disk_fault_t fault;
    int          fail_after;
    bool         fault_lasts; /* so do the next, until `fail_after` is cleared */
    int          failures;
} disk_t;

extern disk_t disk;

/* Counts a call that `fault` can meet.  If it is to fail, errno is set. */
bool disk_fails(disk_fault_t fault);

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
void    disk_empty(int folder);

/* A checksum of the names and contents of a file or a tree. */
uint32_t disk_digest(int folder, const char *name);

/* How many this process has. */
int disk_open_descriptors(void);

#endif
