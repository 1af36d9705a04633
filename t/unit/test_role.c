/* What an image makes of one node's replica. */

#include "node/role.h"
#include "support/decide_rig.h"

static kf_casting_t
role_of(int32_t node_id)
{
    return kf_role_in(decider.image, decider_partition("t", 0), node_id, true);
}

static void
expect_other(kf_other_replica_t other, int32_t node_id, bool in_isr, bool eligible)
{
    const kf_node_record_t *node = kf_image_node(decider.image, node_id);

    assert_int_equal(other.node_id, node_id);
    assert_int_equal(other.broker_epoch, node ? node->broker_epoch : -1);
    assert_int_equal(other.in_isr, in_isr);
    assert_int_equal(other.eligible, eligible);
}

static void
test_one_leads_and_each_knows_the_others(void **state UNUSED)
{
    decider_found(3);
    decider_create_on("t", IDS(2, 3, 1));
    decider_set_isr("t", 0, IDS(2, 1));

    kf_casting_t leader = role_of(2), follower = role_of(3);

    assert_int_equal(leader.role, KF_LOG_LEADER);
    assert_int_equal(leader.leader_epoch, 0);
    assert_int_equal(leader.partition_epoch, 1);
    assert_int_equal(leader.min_isr, 2);
    assert_int_equal(leader.count, 2);
    expect_other(leader.others[0], 3, false, true);
    expect_other(leader.others[1], 1, true, true);

    assert_int_equal(follower.role, KF_LOG_FOLLOWER);
    expect_other(follower.others[0], 2, true, true);
}

static void
test_fenced_and_unregistered_nodes_may_not_join(void **state UNUSED)
{
    decider_found(3);
    decider_create_on("t", IDS(1, 2, 3));
    decider_stop(1);
    decider_unregister(2);

    kf_casting_t casting = role_of(3);

    assert_int_equal(casting.role, KF_LOG_LEADER);
    assert_int_equal(casting.leader_epoch, 2);
    expect_other(casting.others[0], 1, false, false);
    expect_other(casting.others[1], 2, false, false);

    /* A fenced node still copies, so that it is in sync soon after its return. */
    assert_int_equal(role_of(1).role, KF_LOG_FOLLOWER);
}

static void
test_replica_is_idle_without_a_leader_or_a_registration(void **state UNUSED)
{
    decider_found(3);
    decider_create_on("t", IDS(1, 2));

    for (int32_t id = 1; id <= 2; id++) {
        assert_int_equal(
            kf_role_in(decider.image, decider_partition("t", 0), id, false).role,
            KF_LOG_IDLE);
    }

    decider_set_isr("t", 0, IDS(1));
    decider_kill(1);
    assert_int_equal(role_of(1).role, KF_LOG_IDLE);
    assert_int_equal(role_of(2).role, KF_LOG_IDLE);
}

static void
test_leader_of_the_most_replicas_knows_them_all(void **state UNUSED)
{
    decider_found(KF_MAX_REPLICAS);
    decider_create("t", 1, KF_MAX_REPLICAS);
    assert_int_equal(role_of(decider_partition("t", 0)->leader).count,
                     KF_MAX_REPLICAS - 1);
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        DECIDER_TEST(test_one_leads_and_each_knows_the_others),
        DECIDER_TEST(test_fenced_and_unregistered_nodes_may_not_join),
        DECIDER_TEST(test_replica_is_idle_without_a_leader_or_a_registration),
        DECIDER_TEST(test_leader_of_the_most_replicas_knows_them_all),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
