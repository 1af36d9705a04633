#include "disk.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "storage/batch.h"

disk_t disk;

static kf_file_ops_t real;

static int
refuse(int error)
{
    errno = error;

    return -1;
}

bool
disk_fails(disk_fault_t fault)
{
    static const int errors[DISK_FAULTS] = {EIO, EIO, ENOSPC, EMFILE, ENOMEM};

    if (fault != disk.fault || disk.fail_after == 0 || --disk.fail_after > 0) {
        return false;
    }

    disk.fail_after = disk.fault_lasts;
    disk.failures++;
    errno = errors[fault];

    return true;
}

static bool
fails(bool takes_space)
{
    return disk_fails(DISK_BREAKS) || (takes_space && disk_fails(DISK_FILLS));
}

static bool
is_log(int fd)
{
    char link[32], path[PATH_MAX];

    if (disk.uncounted) {
        return false;
    }

    snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);

    ssize_t len = readlink(link, path, sizeof(path));

    return len > 4 && memcmp(path + len - 4, ".log", 4) == 0;
}

static int
faulty_openat(int folder, const char *name, int flags, mode_t mode)
{
    bool makes = disk.fault == DISK_FILLS && (flags & O_CREAT) && !disk_has(folder, name);

    return fails(makes) || disk_fails(DISK_LACKS_DESCRIPTORS)
               ? -1
               : real.openat(folder, name, flags, mode);
}

static ssize_t
faulty_preadv2(int fd, const struct iovec *iov, int count, off_t at, int flags)
{
    if (fails(false)) {
        return -1;
    }

    if (disk.cold && (flags & RWF_NOWAIT)) {
        return refuse(EAGAIN);
    }

    ssize_t len = real.preadv2(fd, iov, count, at, 0);

    if (flags == 0 && len > 0 && is_log(fd)) {
        disk.log_bytes_read += len;
    }

    return len;
}

static ssize_t
faulty_pwrite(int fd, const void *bytes, size_t len, off_t at)
{
    if (disk.fault == DISK_FILLS && disk.fail_after == 2 && len > 1) {
        len /= 2;
    }

    if (fails(true)) {
        return -1;
    }

    len = disk.max_write ? MIN(len, disk.max_write) : len;

    if (disk.full) {
        len = MIN(len, disk.room);
        disk.room -= len;
    }

    return len == 0 ? refuse(ENOSPC) : real.pwrite(fd, bytes, len, at);
}

static int
faulty_ftruncate(int fd, off_t len)
{
    return fails(false) ? -1 : real.ftruncate(fd, len);
}

static int
faulty_fdatasync(int fd)
{
    void (*during)(void *) = disk.during_log_sync;

    if (is_log(fd)) {
        disk.log_syncs++;
        disk.during_log_sync = NULL;

        if (during != NULL) {
            during(disk.context);
        }
    }

    return disk.sync_error ? refuse(disk.sync_error) : -disk_fails(DISK_SYNC_FAILS);
}

static int
faulty_mkdirat(int folder, const char *name, mode_t mode)
{
    return fails(true) ? -1 : real.mkdirat(folder, name, mode);
}

static int
faulty_renameat(int from_folder, const char *from, int to_folder, const char *to)
{
    return fails(true) ? -1 : real.renameat(from_folder, from, to_folder, to);
}

static int
faulty_unlinkat(int folder, const char *name, int flags)
{
    return fails(false) ? -1 : real.unlinkat(folder, name, flags);
}

int
disk_mount(char path[static 256])
{
    const char *parent = getenv("TMPDIR");

    snprintf(path, 256, "%s/kf-test-XXXXXX", parent ? parent : "/tmp");
    assert_non_null(mkdtemp(path));

    if (real.openat == NULL) {
        real = kf_file_ops;
    }

    disk = (disk_t){0};
    kf_file_ops = (kf_file_ops_t){faulty_openat,    faulty_preadv2,   faulty_pwrite,
                                  faulty_ftruncate, faulty_fdatasync, faulty_mkdirat,
                                  faulty_renameat,  faulty_unlinkat};

    int folder = open(path, O_RDONLY | O_DIRECTORY);

    assert_true(folder >= 0);

    return folder;
}

void
disk_unmount(const char *path, int folder)
{
    kf_file_ops = real;
    close(folder);
    disk_remove(AT_FDCWD, path);
}

bool
disk_has(int folder, const char *name)
{
    return faccessat(folder, name, F_OK, 0) == 0;
}

static struct stat
describe(int folder, const char *name)
{
    struct stat about;

    assert_int_equal(fstatat(folder, name, &about, AT_SYMLINK_NOFOLLOW), 0);

    return about;
}

int64_t
disk_size(int folder, const char *name)
{
    return describe(folder, name).st_size;
}

static int
must_open(int folder, const char *name, int flags)
{
    int fd = openat(folder, name, flags, 0600);

    if (fd < 0) {
        fail_msg("cannot open %s: %s", name, strerror(errno));
    }

    return fd;
}

void
disk_put(int folder, const char *name, const void *bytes, size_t len)
{
    int fd = must_open(folder, name, O_WRONLY | O_CREAT);

    assert_int_equal(write(fd, bytes, len), len);
    assert_int_equal(ftruncate(fd, (off_t) len), 0);
    close(fd);
}

void
disk_put_text(int folder, const char *name, const char *text)
{
    disk_put(folder, name, text, strlen(text));
}

void
disk_cut(int folder, const char *name, int64_t len)
{
    int fd = must_open(folder, name, O_WRONLY);

    assert_int_equal(ftruncate(fd, len), 0);
    close(fd);
}

void
disk_flip(int folder, const char *name, int64_t position, int bit)
{
    int     fd = must_open(folder, name, O_RDWR);
    uint8_t byte;

    assert_int_equal(pread(fd, &byte, 1, position), 1);
    byte ^= 1 << bit;
    assert_int_equal(pwrite(fd, &byte, 1, position), 1);
    close(fd);
}

static int
remove_entry(void *folder, const char *name)
{
    disk_remove(*(int *) folder, name);

    return 0;
}

void
disk_empty(int folder)
{
    assert_int_equal(kf_folder_list(folder, remove_entry, &folder), 0);
}

void
disk_remove(int folder, const char *name)
{
    bool is_tree = S_ISDIR(describe(folder, name).st_mode);

    if (is_tree) {
        int fd = must_open(folder, name, O_RDONLY);

        disk_empty(fd);
        close(fd);
    }

    assert_int_equal(unlinkat(folder, name, is_tree ? AT_REMOVEDIR : 0), 0);
}

typedef struct {
    int      folder;
    uint32_t sum;
} digest_t;

static int
digest_entry(void *context, const char *name)
{
    digest_t *digest = context;

    digest->sum += kf_crc32c(disk_digest(digest->folder, name), name, strlen(name));

    return 0;
}

uint32_t
disk_digest(int folder, const char *name)
{
    digest_t digest = {0};
    uint8_t *bytes;
    size_t   len;

    if (S_ISDIR(describe(folder, name).st_mode)) {
        digest.folder = must_open(folder, name, O_RDONLY);
        assert_int_equal(kf_folder_list(digest.folder, digest_entry, &digest), 0);
        close(digest.folder);

    } else {
        assert_int_equal(kf_file_load(folder, name, SIZE_MAX, &bytes, &len), 0);
        digest.sum = kf_crc32c(0, bytes, len);
        free(bytes);
    }

    return digest.sum;
}

static int
count_name(void *count, const char *name)
{
    (void) name;
    ++*(int *) count;

    return 0;
}

int
disk_open_descriptors(void)
{
    int count = 0, folder = open("/proc/self/fd", O_RDONLY);

    assert_int_equal(kf_folder_list(folder, count_name, &count), 0);
    close(folder);

    return count;
}
