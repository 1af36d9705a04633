/* A member's files and disk, and children that crash. */

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
#include <uv.h>

#include "quorum_rig.h"
#include "storage/batch.h"

#define POOL_THREADS 4 /* libuv's default */

static atomic_bool disks_held;
static atomic_uint threads_held;

static char     found_path[256];
static uint32_t fingerprint_sum;
static bool     may_mount;
static char     mount_path[96];

size_t
member_find(const member_t *member, const char *pattern)
{
    glob_t matches;
    char   full[256];

    snprintf(full, sizeof(full), "%s/%s", pattern[0] == '/' ? "" : member->path, pattern);

    size_t count = glob(full, 0, NULL, &matches) == 0 ? matches.gl_pathc : 0;

    if (count > 0) {
        snprintf(found_path, sizeof(found_path), "%s", matches.gl_pathv[count - 1]);
    }

    globfree(&matches);

    return count;
}

const char *
member_file(const member_t *member, const char *pattern)
{
    assert_true(member_find(member, pattern) > 0);

    return found_path;
}

size_t
quorum_descriptors(void)
{
    return member_find(members, "/proc/self/fd/*");
}

void
member_scribble(const member_t *member, const char *pattern, off_t offset)
{
    int fd = open(member_file(member, pattern), O_WRONLY);

    assert_int_equal(pwrite(fd, "\xa5\x5a\xa5\x5a", 4, offset), 4);
    close(fd);
}

void
quorum_copy(const char *pattern, const char *folder)
{
    glob_t matches;
    char   path[256];

    assert_true(mkdir(folder, 0700) == 0 || errno == EEXIST);
    assert_int_equal(glob(pattern, 0, NULL, &matches), 0);

    for (size_t i = 0; i < matches.gl_pathc; i++) {
        snprintf(path, sizeof(path), "%s%s", folder, strrchr(matches.gl_pathv[i], '/'));

        int     from = open(matches.gl_pathv[i], O_RDONLY);
        int     to = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);
        ssize_t len;

        while ((len = sendfile(to, from, NULL, MIB)) > 0) {
        }

        assert_int_equal(len, 0);
        close(from);
        close(to);
    }

    globfree(&matches);
}

void
member_copy(const member_t *member, const char *pattern, const char *folder)
{
    char from[256], to[192];

    snprintf(from, sizeof(from), "%s/%s", member->path, pattern);
    snprintf(to, sizeof(to), "%s/%s", member->path, folder);
    quorum_copy(from, to);
}

void
member_remove(const member_t *member, const char *pattern)
{
    while (member_find(member, pattern) > 0) {
        assert_int_equal(unlink(found_path), 0);
    }
}

static int
add_to_fingerprint(const char *path, const struct stat *status, int type)
{
    if (type == FTW_F) {
        int     fd = open(path, O_RDONLY);
        ssize_t len = read(fd, quorum_entry, sizeof(quorum_entry));

        assert_int_equal(len, status->st_size);
        fingerprint_sum +=
            kf_crc32c(kf_crc32c(0, path, strlen(path)), quorum_entry, (size_t) len);
        close(fd);
    }

    return 0;
}

static uint32_t
fingerprint(const member_t *member)
{
    fingerprint_sum = 0;
    assert_int_equal(ftw(member->path, add_to_fingerprint, 8), 0);

    return fingerprint_sum;
}

void
member_assert_refused_untouched(member_t *member, const char *words)
{
    uint32_t before = fingerprint(member);

    for (int attempt = 0; attempt < 2; attempt++) {
        member_start(member);
        member_expect_failure(member, words);
        assert_int_equal(fingerprint(member), before);
    }
}

static int
remove_file(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void) status;
    (void) type;
    (void) walk;

    return remove(path);
}

void
member_remove_directory(member_t *member)
{
    assert_int_equal(nftw(member->path, remove_file, 8, FTW_DEPTH | FTW_PHYS), 0);
}

int
quorum_remove_root(void)
{
    if (mount_path[0] != '\0') {
        umount2(mount_path, MNT_DETACH);
        mount_path[0] = '\0';
    }

    return nftw(quorum_root, remove_file, 8, FTW_DEPTH | FTW_PHYS);
}

static void
occupy_thread(uv_work_t *work)
{
    (void) work;

    for (threads_held++; disks_held;) {
        usleep(1000);
    }

    threads_held--;
}

/* All loops of a process share one pool of threads. */
void
quorum_hold_disks(bool held)
{
    static uv_loop_t loop;
    static uv_work_t works[POOL_THREADS];

    if (atomic_exchange(&disks_held, held) == held) {
        return;
    }

    if (!held) {
        uv_run(&loop, UV_RUN_DEFAULT);
        uv_loop_close(&loop);
        return;
    }

    assert_int_equal(uv_loop_init(&loop), 0);

    for (size_t i = 0; i < POOL_THREADS; i++) {
        assert_int_equal(uv_queue_work(&loop, &works[i], occupy_thread, NULL), 0);
    }

    AWAIT(threads_held == POOL_THREADS);
}

void
quorum_allow_mounts(void)
{
    may_mount = unshare(CLONE_NEWNS) == 0
                && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0;
}

void
member_use_tmpfs(member_t *member)
{
    member_use_directory(member, "tmpfs");

    if (!may_mount || mount("tmpfs", member->path, "tmpfs", 0, "size=8m") != 0) {
        skip();
    }

    snprintf(mount_path, sizeof(mount_path), "%s", member->path);
    member_use_directory(member, "tmpfs/data");
}

void
member_fill_disk(const member_t *member)
{
    int fd = openat(member->directory_fd, "filler", O_WRONLY | O_CREAT | O_APPEND, 0600);

    while (write(fd, quorum_entry, 4096) > 0) {
    }

    assert_int_equal(errno, ENOSPC);
    close(fd);
}

void
member_free_disk(const member_t *member)
{
    assert_int_equal(unlinkat(member->directory_fd, "filler", 0), 0);
}

pid_t
quorum_spawn(void)
{
    pid_t pid = fork();

    assert_true(pid >= 0);

    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        setenv("CMOCKA_TEST_ABORT", "1", 1);
    }

    return pid;
}

void
quorum_assert_child_ends(pid_t pid, int expected_status)
{
    int status;

    assert_int_equal(waitpid(pid, &status, 0), pid);
    assert_int_equal(status, expected_status);
}

void
member_crash_after(member_t *member, unsigned count, size_t len)
{
    pid_t pid = quorum_spawn();

    if (pid == 0) {
        member_lead(member);
        member_commit(member, count, len);
        kill(getpid(), SIGKILL);
    }

    quorum_assert_child_ends(pid, SIGKILL);
}
