#include "files.h"

#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#define FILE_MODE     0640
#define FOLDER_MODE   0750
#define MIN_PAGE_SIZE 4096

static int
open_at(int folder, const char *name, int flags, mode_t mode)
{
    return openat(folder, name, flags, mode);
}

kf_file_ops_t kf_file_ops = {open_at,   preadv2, pwrite,   ftruncate,
                             fdatasync, mkdirat, renameat, unlinkat};

static int
outcome(int result)
{
    return result < 0 ? errno : 0;
}

int
kf_file_open(int folder, const char *name, int flags, int *fd)
{
    *fd = kf_file_ops.openat(folder, name, flags | O_CLOEXEC, FILE_MODE);

    return outcome(*fd);
}

void
kf_file_close(int *fd)
{
    if (*fd >= 0) {
        close(*fd);
        *fd = -1;
    }
}

int
kf_file_read(int fd, void *bytes, size_t len, int64_t position, bool may_block)
{
    for (size_t done = 0; done < len;) {
        struct iovec rest = {(uint8_t *) bytes + done, len - done};
        ssize_t      n = kf_file_ops.preadv2(fd, &rest, 1, position + (off_t) done,
                                        may_block ? 0 : RWF_NOWAIT);

        if (n > 0) {
            done += n;

        } else if (!may_block && (n == 0 || errno == EOPNOTSUPP)) {
            /* Neither says what a read that may wait would find. */
            return EAGAIN;

        } else if (n == 0 || errno != EINTR) {
            return n == 0 ? ENODATA : errno;
        }
    }

    return 0;
}

/* The mapping is never touched, so a truncation cannot raise SIGBUS. */
bool
kf_file_is_cached(int fd, int64_t position, size_t len)
{
    size_t  page = (size_t) getpagesize(), span = position % page + len;
    uint8_t present[KF_MAX_PROBED_BYTES / MIN_PAGE_SIZE + 1];

    /* This also starts the read-ahead. */
    if (kf_file_read(fd, present, 1, position, false) != 0) {
        return false;
    }

    void *range =
        mmap(NULL, span, PROT_NONE, MAP_SHARED, fd, position - position % (int64_t) page);

    if (range == MAP_FAILED) {
        return false;
    }

    bool cached = mincore(range, span, present) == 0;

    for (size_t i = 0; cached && i < howmany(span, page); i++) {
        cached = present[i] & 1;
    }

    munmap(range, span);

    return cached;
}

int
kf_file_write(int fd, const void *bytes, size_t len, int64_t position)
{
    for (size_t done = 0; done < len;) {
        ssize_t n = kf_file_ops.pwrite(fd, (const uint8_t *) bytes + done, len - done,
                                       position + (off_t) done);

        if (n > 0) {
            done += n;

        } else if (n == 0 || errno != EINTR) {
            return n == 0 ? EIO : errno;
        }
    }

    return 0;
}

int
kf_file_truncate(int fd, int64_t len)
{
    return outcome(kf_file_ops.ftruncate(fd, len));
}

int
kf_file_sync(int fd)
{
    return outcome(kf_file_ops.fdatasync(fd));
}

int
kf_file_remove(int folder, const char *name)
{
    int error = outcome(kf_file_ops.unlinkat(folder, name, 0));

    return error == ENOENT ? 0 : error;
}

int
kf_file_load(int folder, const char *name, size_t max, uint8_t **bytes, size_t *len)
{
    struct stat about;
    int         fd;
    int         error = kf_file_open(folder, name, O_RDONLY, &fd);

    *bytes = NULL;
    *len = 0;

    if (error != 0) {
        return error;
    }

    if (fstat(fd, &about) != 0) {
        error = EIO;

    } else if ((size_t) about.st_size > max) {
        error = EFBIG;

    } else if ((*bytes = calloc(1, about.st_size + 1)) == NULL) {
        error = ENOMEM;

    } else if ((error = kf_file_read(fd, *bytes, about.st_size, 0, true)) != 0) {
        free(*bytes);
        *bytes = NULL;

    } else {
        *len = about.st_size;
    }

    kf_file_close(&fd);

    return error;
}

static int
replace(int folder, const char *name, const void *bytes, size_t len, bool sync)
{
    char temporary[NAME_MAX + 1];
    int  fd;

    snprintf(temporary, sizeof(temporary), "%s" KF_TEMPORARY_SUFFIX, name);

    int error = kf_file_open(folder, temporary, O_WRONLY | O_CREAT | O_TRUNC, &fd);

    error = error ? error : kf_file_write(fd, bytes, len, 0);
    error = error || !sync ? error : kf_file_sync(fd);
    error =
        error ? error : outcome(kf_file_ops.renameat(folder, temporary, folder, name));
    kf_file_close(&fd);

    if (error != 0) {
        kf_file_remove(folder, temporary);
    }

    return error;
}

int
kf_file_replace(int folder, const char *name, const void *bytes, size_t len)
{
    return replace(folder, name, bytes, len, true);
}

int
kf_file_swap(int folder, const char *name, const void *bytes, size_t len)
{
    return replace(folder, name, bytes, len, false);
}

int
kf_folder_make(int parent, const char *name)
{
    int error = outcome(kf_file_ops.mkdirat(parent, name, FOLDER_MODE));

    return error == EEXIST ? 0 : error;
}

int
kf_folder_list(int folder, int (*visit)(void *context, const char *name), void *context)
{
    int fd;

    /* A descriptor of its own, since other processes share the position of `folder`. */
    int error = kf_file_open(folder, ".", O_RDONLY | O_DIRECTORY, &fd);

    if (error != 0) {
        return error;
    }

    DIR *listing = fdopendir(fd);

    if (listing == NULL) {
        kf_file_close(&fd);
        return ENOMEM;
    }

    while (error == 0) {
        errno = 0;

        const struct dirent *entry = readdir(listing);

        if (entry == NULL) {
            error = errno;
            break;
        }

        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0) {
            error = visit(context, entry->d_name);
        }
    }

    closedir(listing);

    return error;
}

static int
remove_entry(void *folder, const char *name)
{
    return kf_file_remove(*(int *) folder, name);
}

int
kf_folder_remove(int parent, const char *name)
{
    int fd;
    int error = kf_file_open(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, &fd);

    error = error ? error : kf_folder_list(fd, remove_entry, &fd);
    error = error ? error : outcome(kf_file_ops.unlinkat(parent, name, AT_REMOVEDIR));
    kf_file_close(&fd);

    return error == ENOENT ? 0 : error;
}
