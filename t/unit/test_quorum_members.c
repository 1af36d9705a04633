/* Changes of membership: growing, standbys and removal. */

#include <stdio.h>
#include <unistd.h>

#include "support/quorum_rig.h"

static member_t *const a = members, *const b = members + 1, *const c = members + 2;

/*
 * As the last release without clusters left it: raft id 1 committed 70 entries of 5
 * bytes, restarted, committed 5 more and was killed.  Trailing zeros are not kept.
 */
static void
furnish_earlier_log(void)
{
    char folder[128];

    snprintf(folder, sizeof(folder), "%s/" KF_QUORUM_FOLDER, a->path);
    quorum_copy("t/unit/data/lone_voter/*", folder);

    for (char name[] = "metadata/open-1"; member_find(a, name) > 0; name[14]++) {
        assert_int_equal(truncate(member_file(a, name), MIB), 0);
    }
}

QUORUM_TEST(test_log_of_an_earlier_release_opens_whole_and_grows_to_three)
{
    furnish_earlier_log();
    a->may_found = false;
    member_lead(a);
    member_assert_state(a, 75, 5);
    assert_int_equal(a->restores, 1);

    cluster_form("vvv");
    cluster_assert_agreement();
    assert_string_equal(member_roles(c), "vvv");
    assert_int_equal(c->state.count, 76);
    assert_int_equal(c->restores, 1);
    AWAIT(c->leader == cluster_await_leader()->id || c->leading);

    member_stop(a);
    cluster_assert_agreement();
    member_start(a);
    cluster_assert_agreement();
    assert_int_equal(a->state.count, 78);
}

QUORUM_TEST(test_absent_member_stays_a_standby)
{
    a->election_ms = 100;
    member_lead(a);
    assert_int_equal(member_assign(a, b->id, KF_ROLE_VOTER), KF_QUORUM_PROPOSAL_FAILED);
    assert_string_equal(a->message, "the member has not caught up");
    assert_string_equal(member_roles(a), "vs");
    assert_int_equal(member_view(a).members[1].heard_ago_ms, -1);
    member_commit(a, 1, 5);

    unsigned settles = a->settles;

    assert_int_equal(member_assign(a, b->id, KF_ROLE_STANDBY), KF_QUORUM_COMMITTED);
    assert_int_equal(member_assign(a, c->id, KF_ROLE_NONE), KF_QUORUM_COMMITTED);
    assert_int_equal(a->settles, settles);

    assert_int_equal(member_assign(a, a->id, KF_ROLE_NONE), KF_QUORUM_PROPOSAL_FAILED);
    assert_int_equal(member_assign(a, b->id, KF_ROLE_NONE), KF_QUORUM_COMMITTED);
    assert_string_equal(member_roles(a), "v");
}

QUORUM_TEST(test_removal_that_would_lose_the_majority_is_refused)
{
    cluster_set_election_ms(1000);
    cluster_form("vvv");
    member_stop(c);
    AWAIT(member_view(a).members[2].heard_ago_ms > 1000);
    assert_in_range(member_view(a).members[1].caught_up_ago_ms, 0, 1000);

    assert_int_equal(member_assign(a, b->id, KF_ROLE_NONE), KF_QUORUM_PROPOSAL_FAILED);
    assert_int_equal(member_assign(a, c->id, KF_ROLE_NONE), KF_QUORUM_COMMITTED);
    assert_int_equal(member_assign(a, b->id, KF_ROLE_STANDBY), KF_QUORUM_COMMITTED);
    member_stop(b);
    member_commit(a, 1, 5);
}

QUORUM_TEST(test_leader_asked_to_leave_hands_over_and_is_removed_by_the_next)
{
    cluster_set_election_ms(NEVER_MS);
    cluster_form("vvv");
    assert_int_equal(member_assign(a, a->id, KF_ROLE_NONE), KF_QUORUM_PROPOSAL_FAILED);
    assert_false(a->leading);

    member_t *heir = cluster_await_other_leader(a);

    assert_int_equal(member_assign(heir, a->id, KF_ROLE_NONE), KF_QUORUM_COMMITTED);
    member_stop(a);
    cluster_assert_agreement();
    assert_string_equal(member_roles(heir), "vv");
}

QUORUM_TEST(test_members_beyond_the_limit_are_refused)
{
    member_lead(a);

    for (uint64_t i = 1; i < KF_QUORUM_MAX_MEMBERS; i++) {
        assert_int_equal(member_assign(a, 100 + i, KF_ROLE_STANDBY), KF_QUORUM_COMMITTED);
    }

    assert_int_equal(member_assign(a, 99, KF_ROLE_STANDBY), KF_QUORUM_PROPOSAL_FAILED);
    member_stop(a);
    member_lead(a);
    assert_int_equal(member_view(a).count, KF_QUORUM_MAX_MEMBERS);
}

QUORUM_TEST(test_five_voters_and_two_standbys_outlast_two_voters)
{
    cluster_form("vvvvvss");
    member_stop(a);
    member_stop(b);
    cluster_assert_agreement();
    assert_true(cluster_await_leader() < members + 5);
}

QUORUM_TEST(test_joiner_that_nobody_spoke_to_may_still_found)
{
    member_start(b);
    AWAIT(member_find(b, KF_QUORUM_FOUNDING "/open-*") > 0);
    member_stop(b);
    assert_int_equal(member_find(b, KF_QUORUM_FOLDER), 0);

    b->may_found = true;
    member_lead(b);
    assert_int_equal(member_find(b, "metadata/member-*"), 0);
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        QUORUM_CASE(test_log_of_an_earlier_release_opens_whole_and_grows_to_three),
        QUORUM_CASE(test_absent_member_stays_a_standby),
        QUORUM_CASE(test_removal_that_would_lose_the_majority_is_refused),
        QUORUM_CASE(test_leader_asked_to_leave_hands_over_and_is_removed_by_the_next),
        QUORUM_CASE(test_members_beyond_the_limit_are_refused),
        QUORUM_CASE(test_five_voters_and_two_standbys_outlast_two_voters),
        QUORUM_CASE(test_joiner_that_nobody_spoke_to_may_still_found),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
