#include "outage.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/wait.h>
#include <unistd.h>

#define MAX_FILES 16384
#define KILLED    77 /* an exit status */

typedef struct {
    ino_t   inode;
    int64_t synced_size;
} file_t;

static file_t       *files; /* shared with children */
static kf_file_ops_t below;
static int           countdown;

static file_t *
file_of(int fd, int64_t *size)
{
    struct stat about;

    assert_int_equal(fstat(fd, &about), 0);
    *size = about.st_size;

    for (size_t i = 0; i < MAX_FILES; i++) {
        file_t *file = &files[(about.st_ino + i) % MAX_FILES];

        if (file->inode == 0 || file->inode == about.st_ino) {
            file->inode = about.st_ino;
            return file;
        }
    }

    abort();
}

static void
note_size(int fd, bool synced)
{
    int64_t size;
    file_t *file = file_of(fd, &size);

    file->synced_size = synced ? size : MIN(file->synced_size, size);
}

static void
tick(void)
{
    if (countdown > 0 && --countdown == 0) {
        _exit(KILLED);
    }
}

static int
mortal_openat(int folder, const char *name, int flags, mode_t mode)
{
    tick();

    int fd = below.openat(folder, name, flags, mode);

    if (fd >= 0 && (flags & O_CREAT)) {
        note_size(fd, false);
    }

    return fd;
}

static ssize_t
mortal_pwrite(int fd, const void *bytes, size_t len, off_t at)
{
    /* A kill may come between two pages of a write. */
    if (countdown == 1 && len > 100) {
        below.pwrite(fd, bytes, len * 2 / 3, at);
    }

    tick();

    return below.pwrite(fd, bytes, len, at);
}

static int
mortal_ftruncate(int fd, off_t len)
{
    tick();

    int result = below.ftruncate(fd, len);

    if (result == 0) {
        note_size(fd, false);
    }

    return result;
}

static int
mortal_fdatasync(int fd)
{
    tick();

    int result = below.fdatasync(fd);

    if (result == 0) {
        note_size(fd, true);
    }

    return result;
}

static int
mortal_renameat(int from_folder, const char *from, int to_folder, const char *to)
{
    tick();

    return below.renameat(from_folder, from, to_folder, to);
}

static int
mortal_unlinkat(int folder, const char *name, int flags)
{
    tick();

    return below.unlinkat(folder, name, flags);
}

int
outage_mount(char path[static 256])
{
    if (access("/dev/shm", W_OK) == 0) {
        setenv("TMPDIR", "/dev/shm", 0);
    }

    int folder = disk_mount(path);

    if (files == NULL) {
        files = mmap(NULL, MAX_FILES * sizeof(file_t), PROT_READ | PROT_WRITE,
                     MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        assert_ptr_not_equal(files, MAP_FAILED);
    }

    memset(files, 0, MAX_FILES * sizeof(file_t));
    below = kf_file_ops;
    kf_file_ops.openat = mortal_openat;
    kf_file_ops.pwrite = mortal_pwrite;
    kf_file_ops.ftruncate = mortal_ftruncate;
    kf_file_ops.fdatasync = mortal_fdatasync;
    kf_file_ops.renameat = mortal_renameat;
    kf_file_ops.unlinkat = mortal_unlinkat;

    return folder;
}

void
outage_stand_aside(void)
{
    kf_file_ops = below;
}

static void
cut_file(int fd, uint32_t (*random_below)(uint32_t))
{
    int64_t size;
    file_t *file = file_of(fd, &size);
    int64_t unsynced = size - file->synced_size;

    if (unsynced > 0 && random_below(4) != 0) {
        size -= random_below(2) ? unsynced : random_below(unsynced);
        assert_int_equal(ftruncate(fd, size), 0);
    }

    file->synced_size = size;
}

void
outage_cut_power(int folder, uint32_t (*random_below)(uint32_t))
{
    struct dirent **entries;

    /* In the order of their names, so that a seed can be replayed. */
    int count = scandirat(folder, ".", &entries, NULL, alphasort);

    assert_true(count >= 0);

    for (int i = 0; i < count; i++) {
        bool is_folder = entries[i]->d_type == DT_DIR;
        int  fd = openat(folder, entries[i]->d_name, is_folder ? O_RDONLY : O_WRONLY);

        assert_true(fd >= 0);

        if (!is_folder) {
            cut_file(fd, random_below);

        } else if (entries[i]->d_name[0] != '.') {
            outage_cut_power(fd, random_below);
        }

        close(fd);
        free(entries[i]);
    }

    free(entries);
}

bool
outage_kill(void (*work)(void *context), void *context, int count)
{
    int   status;
    pid_t child = fork();

    assert_true(child >= 0);

    if (child == 0) {
        /* A failed assertion must not return to cmocka here. */
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        countdown = count;
        work(context);
        _exit(0);
    }

    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status));
    assert_true(WEXITSTATUS(status) == 0 || WEXITSTATUS(status) == KILLED);

    return WEXITSTATUS(status) == KILLED;
}
