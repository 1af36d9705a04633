/* Several members: replication, elections and handing over. */

#include <errno.h>

#include "support/quorum_rig.h"

static member_t *const a = members, *const b = members + 1, *const c = members + 2,
                       *const d = members + 3;

QUORUM_TEST(test_followers_settle_a_commit_without_waiting_for_a_heartbeat)
{
    cluster_set_election_ms(NEVER_MS);
    cluster_form("vvvs");

    for (int i = 0; i < 20; i++) {
        cluster_assert_agreement();
    }

    assert_false(kf_quorum_propose(b->quorum, "x", 1));
    assert_int_equal(errno, EAGAIN);
    assert_false(kf_quorum_assign(a->quorum, 0, KF_ROLE_VOTER));
    assert_int_equal(errno, EINVAL);
}

QUORUM_TEST(test_isolated_leader_steps_down_and_its_proposal_is_dropped)
{
    cluster_form("vvv");

    member_t *old = cluster_await_leader();

    wire_set_all(old, WIRE_CUT);
    member_propose(old, 9);
    member_expect(old, KF_QUORUM_PROPOSAL_FAILED);
    assert_false(old->leading);
    assert_int_equal(old->leader, 0);

    member_commit(cluster_await_other_leader(old), 3, 7);
    wire_set_all(old, WIRE_OPEN);
    cluster_assert_agreement();
    assert_int_equal(old->state.count, 4);

    member_restart(old);
    cluster_assert_agreement();
    assert_int_equal(old->state.count, 5);
}

QUORUM_TEST(test_without_a_majority_nobody_leads_or_settles_until_it_returns)
{
    cluster_set_election_ms(150);
    cluster_form("vvvs");
    cluster_assert_agreement();
    member_stop(b);
    member_stop(c);
    AWAIT(!a->leading && d->leader == 0);

    member_restart(a);
    quorum_run_for(400);
    assert_null(cluster_leader());
    assert_int_equal(a->settles, 0);

    member_start(c);
    cluster_assert_agreement();
}

QUORUM_TEST(test_stopping_leader_hands_over)
{
    cluster_set_election_ms(NEVER_MS);
    cluster_form("vvv");
    member_stop(b);
    member_commit(a, 1, 5);

    /* The heir needs the old leader's vote. */
    member_stop(a);
    AWAIT(member_view(c).leader == c->id);
}

QUORUM_TEST(test_leader_that_nobody_hears_still_stops)
{
    cluster_set_election_ms(NEVER_MS);
    cluster_form("vvv");
    wire_set_all(a, WIRE_STALLED);
    member_propose(a, 3 * MIB);
    member_stop(a);
    member_expect(a, KF_QUORUM_PROPOSAL_FAILED);
}

QUORUM_TEST(test_rolling_restart_loses_nothing)
{
    cluster_form("vvv");

    for (int i = 0; i < 6; i++) {
        member_restart(cluster_await_leader());
        cluster_assert_agreement();
    }

    member_stop(a);
    member_stop(b);
    member_stop(c);
    member_start(a);
    member_start(b);
    member_start(c);
    cluster_assert_agreement();
    assert_int_equal(a->state.count, 7);
}

QUORUM_TEST(test_late_member_gets_a_snapshot_and_replays_little)
{
    cluster_set_election_ms(2000);
    a->snapshot_padding = 3 * MIB;
    cluster_form("vvv");
    member_stop(c);
    member_commit(a, 200, 20);
    member_start(c);
    cluster_assert_agreement();
    assert_true(c->restores > 0);

    member_commit(a, 200, 20);
    cluster_assert_agreement();
    member_restart(c);
    cluster_assert_agreement();
    assert_int_equal(c->state.count, 403);
    assert_in_range(c->applies, 0, 130);
}

QUORUM_TEST(test_large_entries_reach_a_member_through_streams_that_are_cut)
{
    cluster_set_election_ms(1000);
    cluster_form("vs");
    wire_set(a, b, WIRE_STALLED);
    member_commit(a, 3, MIB);
    wire_cut_after(a, b, MIB + MIB / 2);
    wire_set(a, b, WIRE_OPEN);
    cluster_assert_agreement();
    assert_int_equal(b->state.count, 4);
    assert_int_equal(b->restores, 0);
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        QUORUM_CASE(test_followers_settle_a_commit_without_waiting_for_a_heartbeat),
        QUORUM_CASE(test_isolated_leader_steps_down_and_its_proposal_is_dropped),
        QUORUM_CASE(test_without_a_majority_nobody_leads_or_settles_until_it_returns),
        QUORUM_CASE(test_stopping_leader_hands_over),
        QUORUM_CASE(test_leader_that_nobody_hears_still_stops),
        QUORUM_CASE(test_rolling_restart_loses_nothing),
        QUORUM_CASE(test_late_member_gets_a_snapshot_and_replays_little),
        QUORUM_CASE(test_large_entries_reach_a_member_through_streams_that_are_cut),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
