/* What a start makes of a metadata log after a crash, or with damage. */

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/quorum_rig.h"

static member_t *const node = members;

QUORUM_TEST(test_kill_at_any_moment_loses_no_commit)
{
    const size_t      len = 70001; /* segments roll and snapshots are taken */
    unsigned          seed = 1;
    _Atomic uint64_t *acknowledged = mmap(NULL, sizeof(uint64_t), PROT_READ | PROT_WRITE,
                                          MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    for (int round = 0; round < 24 || *acknowledged == 0; round++) {
        pid_t pid = quorum_spawn();

        if (pid == 0) {
            for (member_lead(node);; *acknowledged = node->state.count) {
                assert_true(node->state.count >= *acknowledged);
                member_commit(node, 1, len);
            }
        }

        usleep((unsigned) rand_r(&seed) % (6000 * (round + 1)));
        kill(pid, SIGKILL);
        quorum_assert_child_ends(pid, SIGKILL);
    }

    member_lead(node);
    assert_true(node->state.count >= *acknowledged);
    member_assert_state(node, node->state.count, len);
    munmap((void *) acknowledged, sizeof(uint64_t));
}

/* Where entries end in "open-1": after the format, the barrier and their own framing. */
#define SEGMENT_END(count, len) (8 + 40 + (count) * (32 + 4 + (len)))

QUORUM_TEST(test_torn_write_is_cut)
{
    member_crash_after(node, 3, 100);
    member_scribble(node, "metadata/open-1", SEGMENT_END(3, 100) + 8);
    member_scribble(node, "metadata/open-2", 4096);
    member_lead(node);
    member_assert_state(node, 3, 100);
}

QUORUM_TEST(test_crash_with_a_nearly_full_segment_restarts)
{
    const size_t len = MIB - 8 - SEGMENT_END(1, 0);

    member_crash_after(node, 1, len);
    member_lead(node);
    member_assert_state(node, 1, len);
}

QUORUM_TEST(test_damage_to_the_last_commit_is_not_taken_for_a_torn_write)
{
    member_crash_after(node, 3, 100);
    member_scribble(node, "metadata/open-1", SEGMENT_END(3, 100) - 20);
    member_assert_refused_untouched(node, "up to entry 4, but 5 were committed");

    assert_int_equal(unlink(member_file(node, "metadata/committed")), 0);
    quorum_clear_ledger();
    member_lead(node);
    member_assert_state(node, 2, 100);
}

QUORUM_TEST(test_damaged_closed_segment_is_refused)
{
    member_lead(node);
    member_commit(node, 3, 100);
    member_stop(node);
    member_scribble(node, "metadata/0*", 100);
    member_assert_refused_untouched(node, "damaged");
}

QUORUM_TEST(test_missing_files_are_refused)
{
    static const char *const victims[] = {"metadata/0*5", "metadata/0*1",
                                          "metadata/metadata1"};

    member_lead(node);
    member_commit(node, 3, 100);
    member_stop(node);

    for (size_t i = 0; i < sizeof(victims) / sizeof(victims[0]); i++) {
        char path[256];

        snprintf(path, sizeof(path), "%s", member_file(node, victims[i]));
        assert_int_equal(renameat(AT_FDCWD, path, node->directory_fd, "aside"), 0);
        member_assert_refused_untouched(node, "damaged");
        assert_int_equal(renameat(node->directory_fd, "aside", AT_FDCWD, path), 0);
    }

    member_lead(node);
    member_assert_state(node, 3, 100);
}

QUORUM_TEST(test_damaged_snapshot_is_refused)
{
    member_lead(node);
    member_commit(node, 70, 5);
    member_stop(node);
    member_scribble(node, "metadata/snapshot-*[0-9]", 14);
    member_assert_refused_untouched(node, "snapshot does not match its checksum");
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        QUORUM_CASE(test_kill_at_any_moment_loses_no_commit),
        QUORUM_CASE(test_torn_write_is_cut),
        QUORUM_CASE(test_crash_with_a_nearly_full_segment_restarts),
        QUORUM_CASE(test_damage_to_the_last_commit_is_not_taken_for_a_torn_write),
        QUORUM_CASE(test_damaged_closed_segment_is_refused),
        QUORUM_CASE(test_missing_files_are_refused),
        QUORUM_CASE(test_damaged_snapshot_is_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
