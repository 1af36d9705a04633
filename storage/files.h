/*
 * The storage library's only way to the disk.  Every call that can lose or refuse data
 * goes through `kf_file_ops`, which tests replace to inject faults.  The functions return
 * 0 or an errno value, and any thread may call them.
 */

#ifndef KF_FILES_H
#define KF_FILES_H

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/uio.h>

typedef struct {
    int (*openat)(int folder, const char *name, int flags, mode_t mode);
    ssize_t (*preadv2)(int fd, const struct iovec *iov, int count, off_t at, int flags);
    ssize_t (*pwrite)(int fd, const void *bytes, size_t len, off_t at);
    int (*ftruncate)(int fd, off_t len);
    int (*fdatasync)(int fd);
    int (*mkdirat)(int folder, const char *name, mode_t mode);
    int (*renameat)(int from_folder, const char *from, int to_folder, const char *to);
    int (*unlinkat)(int folder, const char *name, int flags);
} kf_file_ops_t;

extern kf_file_ops_t kf_file_ops;

/* Sets `fd` to -1 on failure. */
int  kf_file_open(int folder, const char *name, int flags, int *fd);
void kf_file_close(int *fd);

/*
 * Reads exactly `len` bytes; ENODATA if the file ends first.  Unless it `may_block`, it
 * reads only what is in the page cache, and gives EAGAIN for the rest.
 */
int kf_file_read(int fd, void *bytes, size_t len, int64_t position, bool may_block);

#define KF_MAX_PROBED_BYTES ((size_t) 1 << 20)

/* Whether every page of a range, of that size at most, is in memory. */
bool kf_file_is_cached(int fd, int64_t position, size_t len);

int kf_file_write(int fd, const void *bytes, size_t len, int64_t position);
int kf_file_truncate(int fd, int64_t len);
int kf_file_sync(int fd);
int kf_file_remove(int folder, const char *name);

/* A whole file of at most `max` bytes, with a NUL after it, from malloc. */
int kf_file_load(int folder, const char *name, size_t max, uint8_t **bytes, size_t *len);

/* Leaves the old contents or the new, whatever happens.  The name is not yet synced. */
int kf_file_replace(int folder, const char *name, const void *bytes, size_t len);

/* The same with no sync, for what can be rebuilt: a power cut may leave it damaged. */
int kf_file_swap(int folder, const char *name, const void *bytes, size_t len);

#define KF_TEMPORARY_SUFFIX ".tmp" /* of what kf_file_replace() may leave behind */

int kf_folder_make(int parent, const char *name); /* 0 if it exists */

/* Calls `visit` for each name but "." and "..", until it returns other than 0. */
int kf_folder_list(int   folder, int (*visit)(void *context, const char *name),
                   void *context);

/* Removes a folder and the files in it. */
int kf_folder_remove(int parent, const char *name);

#endif
