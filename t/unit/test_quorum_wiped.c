/* Members that lost their disk, or were given an older one or another's. */

#include "support/quorum_rig.h"

static member_t *const a = members, *const b = members + 1, *const c = members + 2;

QUORUM_TEST(test_wiped_member_returns_under_a_new_id)
{
    uint64_t old_id = c->id;

    cluster_set_election_ms(2000);
    cluster_form("vvv");
    member_commit(a, 150, 20);
    member_wipe(c);
    member_start(c);
    assert_int_equal(member_assign(a, old_id, KF_ROLE_NONE), KF_QUORUM_COMMITTED);
    cluster_form("vvv");
    member_stop(a);
    cluster_assert_agreement();
    assert_int_equal(c->state.count, 151);
}

/* Two entries are committed that b lacks.  Then all stop, with no handover. */
static void
commit_without_b(void)
{
    wire_set_all(b, WIRE_CUT);
    member_commit(a, 2, 5);
    wire_set_all(a, WIRE_CUT);
    member_stop(a);
    member_stop(b);
    member_stop(c);
    wire_set_all(a, WIRE_OPEN);
    wire_set_all(b, WIRE_OPEN);
    cluster_set_election_ms(100);
}

QUORUM_TEST(test_wiped_member_elects_nobody_who_lacks_what_it_had_stored)
{
    cluster_set_election_ms(2000);
    cluster_form("vvv");
    commit_without_b();

    member_wipe(c);
    member_start(b);
    member_start(c);
    quorum_run_for(600);
    assert_null(cluster_leader());

    member_start(a);
    cluster_form("vvv");
    cluster_assert_agreement();
    assert_int_equal(b->state.count, 3);
    assert_int_equal(c->state.count, 3);
}

QUORUM_TEST(test_member_whose_segments_were_rolled_back_does_not_start)
{
    cluster_set_election_ms(2000);
    cluster_form("vvv");
    member_stop(c);
    member_copy(c, "metadata/0*", "backup");
    member_start(c);
    cluster_assert_agreement();
    member_stop(c);

    member_remove(c, "metadata/0*");
    member_copy(c, "backup/*", "metadata");
    member_assert_refused_untouched(c, "start this node with an empty data directory");
}

/* It cannot know, and the leader takes its answers for late ones. */
QUORUM_TEST(test_member_restored_from_a_backup_settles_only_under_the_next_leader)
{
    cluster_set_election_ms(2000);
    cluster_form("vvv");
    member_stop(c);
    member_copy(c, "metadata/*", "backup");
    member_start(c);
    member_commit(a, 3, 5);
    AWAIT(member_view(a).members[2].match_index == member_view(a).last_index);
    member_stop(c);

    member_remove(c, "metadata/*");
    member_copy(c, "backup/*", "metadata");
    member_start(c);
    AWAIT(c->leader == a->id);
    member_commit(a, 1, 5);
    assert_int_equal(c->settles, 0);

    member_restart(a);
    cluster_assert_agreement();
    assert_int_equal(c->state.count, 5);
}

QUORUM_TEST(test_folder_of_another_member_is_refused)
{
    cluster_form("vs");
    cluster_assert_agreement();
    member_stop(b);
    b->id = c->id;
    member_assert_refused_untouched(b, "of raft id 2 and not 3");
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        QUORUM_CASE(test_wiped_member_returns_under_a_new_id),
        QUORUM_CASE(test_wiped_member_elects_nobody_who_lacks_what_it_had_stored),
        QUORUM_CASE(test_member_whose_segments_were_rolled_back_does_not_start),
        QUORUM_CASE(
            test_member_restored_from_a_backup_settles_only_under_the_next_leader),
        QUORUM_CASE(test_folder_of_another_member_is_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
