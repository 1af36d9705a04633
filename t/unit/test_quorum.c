/* A lone voter: founding, proposals, snapshots and restarts. */

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "support/quorum_rig.h"

static member_t *const node = members;

QUORUM_TEST(test_entries_of_any_length_survive_a_restart)
{
    static const size_t lengths[] = {0, 1, 3, 4, 5, 8, 12, 13, 4096, 2 * MIB + 1, 7};
    quorum_state_t      expected = {0};

    member_lead(node);
    assert_true(node->signals_blocked);

    for (size_t i = 0; i < sizeof(lengths) / sizeof(lengths[0]); i++) {
        member_propose(node, lengths[i]);
        quorum_absorb(&expected, quorum_entry, lengths[i]);

        uint64_t index = member_expect(node, KF_QUORUM_COMMITTED);

        assert_int_equal(index, node->applied_index);
        assert_int_equal(index, node->settled_index);
        assert_memory_equal(&node->state, &expected, sizeof(expected));
    }

    member_stop(node);
    node->may_found = false;
    member_lead(node);
    assert_memory_equal(&node->state, &expected, sizeof(expected));
}

QUORUM_TEST(test_proposals_are_taken_one_at_a_time_while_leading)
{
    member_lead(node);
    assert_false(
        kf_quorum_propose(node->quorum, quorum_entry, KF_QUORUM_MAX_ENTRY_SIZE + 1));
    assert_int_equal(errno, EMSGSIZE);

    member_propose(node, 1);
    assert_false(kf_quorum_propose(node->quorum, quorum_entry, 1));
    assert_int_equal(errno, EBUSY);
    member_expect(node, KF_QUORUM_COMMITTED);

    kf_quorum_stop(node->quorum);
    assert_false(kf_quorum_propose(node->quorum, quorum_entry, 1));
    assert_int_equal(errno, EAGAIN);
    member_stop(node);
}

QUORUM_TEST(test_stop_gives_a_proposal_its_outcome)
{
    uint64_t committed = 0;

    for (unsigned round = 0; round < 8; round++) {
        member_lead(node);
        assert_in_range(node->state.count, committed, round);
        committed = node->state.count;

        member_propose(node, 9);
        usleep(round * 100);
        kf_quorum_stop(node->quorum);

        kf_quorum_event_type_t outcome = member_next_event(node).type;

        assert_true(outcome == KF_QUORUM_COMMITTED
                    || outcome == KF_QUORUM_PROPOSAL_FAILED);
        committed += outcome == KF_QUORUM_COMMITTED;
        member_finish(node);
    }
}

QUORUM_TEST(test_free_right_after_start_leaves_a_usable_log)
{
    member_start(node);
    kf_quorum_free(node->quorum);
    member_lead(node);
    member_commit(node, 1, 5);
    member_assert_state(node, 1, 5);
}

QUORUM_TEST(test_missing_log_is_not_founded_without_leave)
{
    node->may_found = false;
    member_start(node);
    member_expect_failure(node, "is missing");
    assert_int_equal(member_find(node, "*"), 0);
}

QUORUM_TEST(test_interrupted_founding_starts_over)
{
    member_lead(node);
    member_commit(node, 1, 5);
    member_stop(node);
    assert_int_equal(renameat(node->directory_fd, KF_QUORUM_FOLDER, node->directory_fd,
                              KF_QUORUM_FOUNDING),
                     0);

    node->settled_index = 0;
    member_lead(node);
    member_assert_state(node, 0, 0);
    assert_int_equal(member_find(node, KF_QUORUM_FOUNDING), 0);
}

QUORUM_TEST(test_log_of_another_node_is_refused)
{
    member_lead(node);
    member_stop(node);
    node->id++;
    member_start(node);
    member_expect_failure(node, "another node");
}

QUORUM_TEST(test_failing_callback_stops_the_quorum_and_loses_nothing)
{
    static const char *const at_start[] = {"prepare", "restore", "apply", "settled"};

    node->failing = "snapshot";
    member_lead(node);

    /* With the founding entry and the barrier, a snapshot is due. */
    member_commit(node, 62, 5);
    member_expect_failure(node, "snapshot says no");

    node->failing = NULL;
    member_lead(node);
    node->failing = "apply";
    member_propose(node, 5);
    member_expect(node, KF_QUORUM_PROPOSAL_FAILED);
    member_expect_failure(node, "apply says no");

    for (size_t i = 0; i < sizeof(at_start) / sizeof(at_start[0]); i++) {
        node->failing = at_start[i];
        member_start(node);
        member_expect_failure(node, at_start[i]);
    }

    node->failing = NULL;
    member_lead(node);
    member_assert_state(node, 63, 5);
}

QUORUM_TEST(test_snapshots_keep_the_replay_short)
{
    member_lead(node);
    member_commit(node, 300, 20);
    member_stop(node);
    member_lead(node);
    member_assert_state(node, 300, 20);
    assert_int_equal(node->restores, 1);
    assert_in_range(node->applies, 0, 150);
}

QUORUM_TEST(test_large_entries_bring_a_snapshot_early)
{
    member_lead(node);
    member_commit(node, 5, MIB);
    member_stop(node);
    member_lead(node);
    member_assert_state(node, 5, MIB);
    assert_int_equal(node->restores, 1);
}

QUORUM_TEST(test_restarts_pile_up_neither_files_nor_descriptors)
{
    member_lead(node);
    member_commit(node, 1, 5);
    member_stop(node);

    size_t descriptors = quorum_descriptors();

    for (int round = 0; round < 100; round++) {
        member_lead(node);
        member_stop(node);
    }

    assert_int_equal(quorum_descriptors(), descriptors);
    assert_in_range(member_find(node, "metadata/*"), 1, 80);
    assert_int_equal(member_find(node, "metadata/open-*"), 0);
    member_assert_state(node, 1, 5);
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        QUORUM_CASE(test_entries_of_any_length_survive_a_restart),
        QUORUM_CASE(test_proposals_are_taken_one_at_a_time_while_leading),
        QUORUM_CASE(test_stop_gives_a_proposal_its_outcome),
        QUORUM_CASE(test_free_right_after_start_leaves_a_usable_log),
        QUORUM_CASE(test_missing_log_is_not_founded_without_leave),
        QUORUM_CASE(test_interrupted_founding_starts_over),
        QUORUM_CASE(test_log_of_another_node_is_refused),
        QUORUM_CASE(test_failing_callback_stops_the_quorum_and_loses_nothing),
        QUORUM_CASE(test_snapshots_keep_the_replay_short),
        QUORUM_CASE(test_large_entries_bring_a_snapshot_early),
        QUORUM_CASE(test_restarts_pile_up_neither_files_nor_descriptors),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
