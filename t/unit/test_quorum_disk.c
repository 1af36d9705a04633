/* The metadata log on full disks, other file systems and restricted kernels. */

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "support/quorum_rig.h"

#define NOBODY 65534

static member_t *const node = members;

QUORUM_TEST(test_full_disk_fails_a_proposal_and_clears_by_itself)
{
    const size_t len = 300000;
    uint64_t     committed = 0;

    member_use_tmpfs(node);
    member_lead(node);
    member_stop(node);

    size_t descriptors = quorum_descriptors();

    node->timeout_ms = 500;
    member_lead(node);

    /* The segments in reserve take some entries. */
    for (;; committed++) {
        member_fill_disk(node);
        member_propose(node, len);

        if (member_next_event(node).type != KF_QUORUM_COMMITTED) {
            break;
        }
    }

    member_expect_failure(node, "the disk is full");
    assert_true(committed > 0);

    member_fill_disk(node);
    member_start(node);
    member_expect_failure(node, "the disk is full");
    assert_int_equal(quorum_descriptors(), descriptors);

    member_free_disk(node);
    node->timeout_ms = PATIENCE_MS;
    member_lead(node);
    member_commit(node, 1, len);
    member_assert_state(node, committed + 1, len);
}

QUORUM_TEST(test_write_that_fails_on_a_full_disk_fails_the_quorum)
{
    member_use_tmpfs(node);
    member_lead(node);
    member_fill_disk(node);
    member_propose(node, 3 * MIB); /* more than its segment has reserved */
    member_expect(node, KF_QUORUM_PROPOSAL_FAILED);
    member_expect_failure(node, "cannot write the log");

    member_free_disk(node);
    member_lead(node);
    member_assert_state(node, 0, 0);
}

QUORUM_TEST(test_full_disk_holds_up_neither_small_commits_nor_a_stop)
{
    member_use_tmpfs(node);
    member_lead(node);
    member_fill_disk(node);
    member_commit(node, 100, 5); /* a snapshot is due, and finds no room */
    member_stop(node);

    member_free_disk(node);
    member_lead(node);
    member_assert_state(node, 100, 5);
}

QUORUM_TEST(test_waiting_barrier_goes_on_when_space_returns_or_ends_with_a_stop)
{
    member_use_tmpfs(node);

    for (int round = 0; round < 2; round++) {
        member_fill_disk(node);
        assert_int_equal(truncate(member_file(node, "filler"), 7 * MIB + MIB / 2), 0);
        member_start(node);

        while (member_find(node, "metadata/committed") == 0) {
            usleep(1000);
        }

        quorum_run_for(100);
        assert_int_equal(node->event_count, 0);

        if (round == 0) {
            member_stop(node);
        }

        member_free_disk(node);
    }

    member_expect(node, KF_QUORUM_LEADING);
}

QUORUM_TEST(test_overlayfs_holds_the_log)
{
    char options[320];

    member_use_tmpfs(node);
    member_use_directory(node, "tmpfs/upper");
    member_use_directory(node, "tmpfs/work");
    member_use_directory(node, "tmpfs/merged");
    snprintf(options, sizeof(options),
             "lowerdir=%s/tmpfs/data,upperdir=%s/tmpfs/upper,workdir=%s/tmpfs/work",
             quorum_root, quorum_root, quorum_root);

    if (mount("overlay", node->path, "overlay", 0, options) != 0) {
        skip();
    }

    member_use_directory(node, "tmpfs/merged/data");
    member_crash_after(node, 70, 5);
    member_lead(node);
    member_commit(node, 70, 5);
    member_stop(node);
    member_lead(node);
    member_assert_state(node, 140, 5);
    assert_int_equal(node->restores, 1);
}

QUORUM_TEST(test_directory_needs_no_walkable_path)
{
    if (fchown(node->directory_fd, NOBODY, NOBODY) != 0) {
        skip();
    }

    pid_t pid = quorum_spawn();

    if (pid == 0) {
        assert_int_equal(setuid(NOBODY), 0);
        assert_int_equal(access(node->path, F_OK), -1);
        member_lead(node);
        member_commit(node, 70, 5);
        member_stop(node);
        _exit(0);
    }

    quorum_assert_child_ends(pid, 0);
    member_lead(node);
    member_assert_state(node, 70, 5);
    assert_int_equal(node->restores, 1);
}

/* In a child where `call` fails if its third argument, masked, is `mask`. */
static void
assert_named_when_denied(unsigned call, unsigned mask, unsigned error, const char *words)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 4),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_STMT(BPF_ALU | BPF_AND | BPF_K, mask),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, mask, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof(filter) / sizeof(filter[0]), filter};
    pid_t             pid = quorum_spawn();

    if (pid == 0) {
        assert_int_equal(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_int_equal(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
        member_start(node);
        member_expect_failure(node, words);
        _exit(0);
    }

    quorum_assert_child_ends(pid, 0);
}

QUORUM_TEST(test_missing_kernel_features_are_named)
{
    assert_named_when_denied(SYS_io_setup, 0, ENOSYS, "needs kernel AIO");
    assert_named_when_denied(SYS_io_setup, 0, EAGAIN, "fs.aio-max-nr");
    assert_named_when_denied(SYS_openat, O_TMPFILE, EOPNOTSUPP, "needs O_TMPFILE");
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        QUORUM_CASE(test_full_disk_fails_a_proposal_and_clears_by_itself),
        QUORUM_CASE(test_write_that_fails_on_a_full_disk_fails_the_quorum),
        QUORUM_CASE(test_full_disk_holds_up_neither_small_commits_nor_a_stop),
        QUORUM_CASE(test_waiting_barrier_goes_on_when_space_returns_or_ends_with_a_stop),
        QUORUM_CASE(test_overlayfs_holds_the_log),
        QUORUM_CASE(test_directory_needs_no_walkable_path),
        QUORUM_CASE(test_missing_kernel_features_are_named),
    };

    quorum_allow_mounts();

    return cmocka_run_group_tests(tests, NULL, NULL);
}
