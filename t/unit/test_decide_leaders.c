/* Nodes that fall silent, stop, crash and leave, and who leads afterwards. */

#include "support/decide_rig.h"

#define EXPECT(shown) assert_string_equal(decider_show("t", 0), shown)

static void
three_replicas(void)
{
    decider_found(4);
    assert_int_equal(decider_create_on("t", IDS(1, 2, 3)), KF_NONE);
    EXPECT("leader=1 replicas=1,2,3 isr=1,2,3 min=2");
}

static int32_t
leader_epoch(void)
{
    return decider_partition("t", 0)->leader_epoch;
}

static void
keep_house(void)
{
    decider.situation.thorough = false;
    decider_put((kf_command_t){.housekeeping = true});
}

static void
test_single_node_writes_what_the_first_release_reads(void **state UNUSED)
{
    decider_found(1);
    decider_create("t", 2, -1);
    decider_stop(1);
    decider_kill(1);
    decider_start(1, AFTER_CLEAN_STOP);
    assert_int_equal(leader_epoch(), 0);
    decider_start(1, AFTER_CRASH);
    assert_int_equal(leader_epoch(), 1);
    assert_int_equal(decider_move("t", 0, IDS(1)), KF_NONE);
    assert_int_equal(decider_unregister(1), KF_INVALID_REQUEST);
    EXPECT("leader=1 replicas=1 isr=1");
    assert_int_equal(decider.reader_version, 0);

    decider_start(2, AFTER_CLEAN_STOP);
    assert_int_equal(decider.reader_version, KF_READER_OF_CLUSTERS);
}

static void
test_silent_node_is_fenced_after_its_session(void **state UNUSED)
{
    three_replicas();
    decider.nodes[1].running = false;
    decider_wait(3000);
    assert_true(kf_image_is_unfenced(decider.image, 1));

    decider.situation.now_ms++;
    keep_house();
    EXPECT("leader=2 replicas=1,2,3 isr=2,3 min=2");
    assert_int_equal(leader_epoch(), 1);

    decider.nodes[1].running = true;
    decider_wait(0);
    assert_true(kf_image_is_unfenced(decider.image, 1));
    EXPECT("leader=2 replicas=1,2,3 isr=2,3 min=2");
}

static void
test_sessions_restart_with_the_controller(void **state UNUSED)
{
    three_replicas();
    decider.situation.pulses.count = 0;
    decider.situation.leading_since_ms = 60000;
    decider.situation.now_ms = 63000;
    keep_house();
    EXPECT("leader=1 replicas=1,2,3 isr=1,2,3 min=2");

    decider.situation.now_ms++;
    keep_house();
    EXPECT("leader=-1 replicas=1,2,3 elr=1,2,3 min=2");
}

static void
test_node_is_unfenced_once_this_run_has_seen_its_registration(void **state UNUSED)
{
    three_replicas();
    decider_register(1, AFTER_CLEAN_STOP);
    decider.pulses[0].applied_index = decider.image->index;
    keep_house();
    assert_false(kf_image_is_unfenced(decider.image, 1));

    decider.pulses[0].run_id = kf_image_node(decider.image, 1)->run_id;
    decider.pulses[0].applied_index--;
    keep_house();
    assert_false(kf_image_is_unfenced(decider.image, 1));

    decider.pulses[0].applied_index++;
    keep_house();
    assert_true(kf_image_is_unfenced(decider.image, 1));
}

static void
test_departed_run_stays_fenced_and_cannot_stop_the_next(void **state UNUSED)
{
    three_replicas();

    kf_node_run_t old = {1, kf_image_node(decider.image, 1)->run_id};
    unsigned      entries = decider.entries;

    decider_stop(1);
    decider_wait(10);
    assert_int_equal(decider.entries, entries + 1);
    EXPECT("leader=2 replicas=1,2,3 isr=2,3 min=2");

    decider_start(1, AFTER_CLEAN_STOP);
    decider_put((kf_command_t){.departures = {.items = &old, .count = 1}});
    assert_true(kf_image_is_unfenced(decider.image, 1));
}

static void
test_same_run_changes_only_its_rack(void **state UNUSED)
{
    three_replicas();

    int64_t epoch = kf_image_node(decider.image, 1)->broker_epoch;

    decider.nodes[1].run--;
    decider.nodes[1].rack = "a";
    decider_register(1, AFTER_CRASH);
    assert_true(kf_str_is(kf_image_node(decider.image, 1)->rack, "a"));
    assert_int_equal(kf_image_node(decider.image, 1)->broker_epoch, epoch);
    EXPECT("leader=1 replicas=1,2,3 isr=1,2,3 min=2");
}

static void
test_crashed_leader_waits_for_a_safer_replica(void **state UNUSED)
{
    three_replicas();
    decider_kill(3);
    decider_kill(2);
    EXPECT("leader=1 replicas=1,2,3 isr=1 elr=2 min=2");

    decider_start(1, AFTER_CRASH);
    decider_start(3, AFTER_CLEAN_STOP);
    EXPECT("leader=-1 replicas=1,2,3 elr=2 last=1 min=2");

    decider_start(2, AFTER_CLEAN_STOP);
    EXPECT("leader=2 replicas=1,2,3 isr=2 last=1 min=2");
    assert_int_equal(decider_set_isr("t", 0, IDS(2, 3)), KF_NONE);
    EXPECT("leader=2 replicas=1,2,3 isr=2,3 min=2");
}

static void
test_last_leader_leads_when_all_have_crashed(void **state UNUSED)
{
    three_replicas();
    decider_kill(3);
    decider_kill(2);
    decider_kill(1);
    decider_start(3, AFTER_CRASH);
    decider_register(1, AFTER_CRASH);
    decider.nodes[1].running = false;
    decider_start(2, AFTER_CRASH);
    EXPECT("leader=-1 replicas=1,2,3 last=1,2 min=2");

    decider_start(1, AFTER_CRASH);
    EXPECT("leader=1 replicas=1,2,3 isr=1 last=2 min=2");
}

static void
test_wiped_last_leader_gives_way(void **state UNUSED)
{
    three_replicas();
    decider_kill(3);
    decider_start(2, AFTER_CRASH);
    decider_start(1, AFTER_WIPE);
    EXPECT("leader=2 replicas=1,2,3 isr=2 blank=1 min=2");

    decider_set_isr("t", 0, IDS(2, 1));
    EXPECT("leader=2 replicas=1,2,3 isr=2,1 min=2");
}

static void
test_unclean_election_is_asked_for_and_prefers_a_replica_with_data(void **state UNUSED)
{
    decider_found(3);
    decider_create_on("t", IDS(1, 2));
    assert_int_equal(decider_elect("t", 0, true), KF_ELECTION_NOT_NEEDED);
    decider_kill(2);
    decider_kill(1);
    assert_int_equal(decider_elect("t", 0, true), KF_ELIGIBLE_LEADERS_NOT_AVAILABLE);

    decider_start(1, AFTER_WIPE);
    decider_start(2, AFTER_CLEAN_STOP);
    EXPECT("leader=-1 replicas=1,2 blank=1");
    assert_int_equal(decider_elect("t", 0, false), KF_PREFERRED_LEADER_NOT_AVAILABLE);
    assert_int_equal(decider_elect("t", 0, true), KF_NONE);
    EXPECT("leader=2 replicas=1,2 isr=2 blank=1");
}

static void
test_setting_allows_an_unclean_election_at_once(void **state UNUSED)
{
    three_replicas();
    decider_set_isr("t", 0, IDS(1, 2));
    decider_kill(2);
    decider_kill(1);
    EXPECT("leader=-1 replicas=1,2,3 elr=2,1 min=2");

    decider_set("t", "unclean.leader.election.enable", "true");
    EXPECT("leader=3 replicas=1,2,3 isr=3 min=2");
}

static void
test_only_replica_leads_again_whatever_it_lost(void **state UNUSED)
{
    decider_found(2);
    decider_create_on("t", IDS(2));

    for (decider_past_t past = AFTER_CLEAN_STOP; past <= AFTER_WIPE; past++) {
        int32_t epoch = leader_epoch();

        decider_start(2, past);
        EXPECT("leader=2 replicas=2 isr=2");
        assert_true(leader_epoch() > epoch);
    }
}

static void
test_min_isr_changes_with_its_setting(void **state UNUSED)
{
    three_replicas();
    decider_set("t", "min.insync.replicas", "9");
    decider_set_isr("t", 0, IDS(1, 2));
    EXPECT("leader=1 replicas=1,2,3 isr=1,2 elr=3 min=3");

    decider_set(NULL, "min.insync.replicas", "1");
    EXPECT("leader=1 replicas=1,2,3 isr=1,2 elr=3 min=3");
    decider_set("t", "min.insync.replicas", NULL);
    EXPECT("leader=1 replicas=1,2,3 isr=1,2");
    decider_set(NULL, "min.insync.replicas", NULL);
    EXPECT("leader=1 replicas=1,2,3 isr=1,2 min=2");
    assert_int_equal(leader_epoch(), 0);
}

static void
test_stale_and_faulty_proposals_are_refused(void **state UNUSED)
{
    kf_isr_member_t members[KF_MAX_REPLICAS];

    three_replicas();

    kf_isr_change_t good = decider_proposal("t", 0, IDS(1, 2), members), bad;

#define REFUSED(field, error)                                                            \
    bad = good;                                                                          \
    bad.field++;                                                                         \
    assert_int_equal(decider_propose(bad), error)

    REFUSED(partition, KF_UNKNOWN_TOPIC_OR_PARTITION);
    REFUSED(broker_epoch, KF_STALE_BROKER_EPOCH);
    REFUSED(leader_epoch, KF_FENCED_LEADER_EPOCH);
    REFUSED(partition_epoch, KF_INVALID_UPDATE_VERSION);
    assert_int_equal(decider_set_isr("t", 0, IDS(2, 3)), KF_INVALID_REQUEST);
    assert_int_equal(decider_set_isr("t", 0, IDS(1, 4)), KF_INVALID_REQUEST);
    assert_int_equal(decider_set_isr("t", 0, IDS(1, 2, 2)), KF_INVALID_REQUEST);
    assert_int_equal(decider_partition("t", 0)->partition_epoch, 0);

    kf_outcome_t twice = decider_put((kf_command_t){
        .isr_changes = {.items = (kf_isr_change_t[]){good, good}, .count = 2}});

    assert_int_equal(twice.verdicts.items[0].error_code, KF_NONE);
    assert_int_equal(twice.verdicts.items[1].error_code, KF_INVALID_REQUEST);
    EXPECT("leader=1 replicas=1,2,3 isr=1,2 min=2");
}

static void
test_late_copy_of_a_refused_or_withdrawn_proposal_cannot_pass(void **state UNUSED)
{
    kf_isr_member_t members[KF_MAX_REPLICAS];

    three_replicas();
    decider_kill(3);

    kf_isr_change_t change = decider_proposal("t", 0, IDS(1, 2, 3), members);

    assert_int_equal(decider_propose(change), KF_INELIGIBLE_REPLICA);
    decider.nodes[3].running = true;
    decider_wait(0);
    assert_int_equal(decider_propose(change), KF_INVALID_UPDATE_VERSION);

    change = decider_proposal("t", 0, IDS(1, 2, 3), members);
    assert_int_equal(decider_set_isr("t", 0, IDS(1, 2)), KF_NONE);
    assert_int_equal(decider_propose(change), KF_INVALID_UPDATE_VERSION);

    change = decider_proposal("t", 0, IDS(1, 2, 3), members);
    decider_start(3, AFTER_CRASH);
    assert_int_equal(decider_propose(change), KF_INELIGIBLE_REPLICA);
}

static void
withdraw(int32_t node_id, int32_t partition_epoch)
{
    kf_withdrawal_t it = {decider_id("t"), 0, node_id, partition_epoch};

    decider_put((kf_command_t){.withdrawals = {.items = &it, .count = 1}});
}

static int32_t
partition_epoch(void)
{
    return decider_partition("t", 0)->partition_epoch;
}

static void
test_failed_replica_withdraws_while_another_can_lead(void **state UNUSED)
{
    three_replicas();

    int32_t first_epoch = partition_epoch();

    withdraw(4, first_epoch);
    withdraw(1, first_epoch);
    EXPECT("leader=2 replicas=1,2,3 isr=2,3 min=2");

    decider_set_isr("t", 0, IDS(1, 2, 3));
    withdraw(1, first_epoch);
    assert_true(kf_ids_have(decider_partition("t", 0)->isr, 1));

    withdraw(1, partition_epoch());
    decider_stop(3);
    withdraw(2, partition_epoch());
    EXPECT("leader=2 replicas=1,2,3 isr=2 elr=3 min=2");

    decider_start(3, AFTER_CLEAN_STOP);
    withdraw(2, partition_epoch());
    assert_int_equal(decider_partition("t", 0)->leader, 3);
    assert_int_equal(decider_partition("t", 0)->elr.count, 0);
}

static void
test_preferred_leader_returns_when_asked_or_due(void **state UNUSED)
{
    three_replicas();
    assert_int_equal(decider_elect("t", 0, false), KF_ELECTION_NOT_NEEDED);

    for (int automatic = 0; automatic < 2; automatic++) {
        decider_start(1, AFTER_CLEAN_STOP);
        assert_int_equal(decider_elect("t", 0, false), KF_PREFERRED_LEADER_NOT_AVAILABLE);
        decider_set_isr("t", 0, IDS(1, 2, 3));
        decider_wait(1);
        decider.situation.rebalance = true;
        assert_int_equal(decider_partition("t", 0)->leader, 2);

        decider.config.auto_leader_rebalance_enable = automatic;
        keep_house();
        assert_int_equal(decider_elect("t", 0, false),
                         automatic ? KF_ELECTION_NOT_NEEDED : KF_NONE);
        EXPECT("leader=1 replicas=1,2,3 isr=2,3,1 min=2");
        assert_int_equal(leader_epoch(), 2 + 2 * automatic);
        decider.situation.rebalance = false;
    }
}

static void
test_nobody_waits_for_an_unregistered_node(void **state UNUSED)
{
    three_replicas();
    decider_kill(3);
    decider_start(2, AFTER_CRASH);
    decider_kill(1);
    EXPECT("leader=-1 replicas=1,2,3 elr=1 last=2 min=2");

    assert_int_equal(decider_unregister(1), KF_NONE);
    assert_int_equal(decider_unregister(1), KF_NONE);
    assert_int_equal(decider_unregister(9), KF_BROKER_ID_NOT_REGISTERED);
    EXPECT("leader=2 replicas=1,2,3 isr=2 last=1 min=2");
}

static void
test_unregistered_node_returns_only_as_a_new_run(void **state UNUSED)
{
    three_replicas();

    kf_node_run_t old = {1, kf_image_node(decider.image, 1)->run_id};

    decider_unregister(1);
    assert_null(kf_image_node(decider.image, 1));
    decider.nodes[1].run--;
    assert_int_equal(decider_register(1, AFTER_CRASH), KF_BROKER_ID_NOT_REGISTERED);

    decider_start(1, AFTER_WIPE);
    EXPECT("leader=2 replicas=1,2,3 isr=2,3 blank=1 min=2");
    decider_put((kf_command_t){.doomed_nodes = {.items = &old, .count = 1}});
    assert_true(kf_image_is_unfenced(decider.image, 1));
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        DECIDER_TEST(test_single_node_writes_what_the_first_release_reads),
        DECIDER_TEST(test_silent_node_is_fenced_after_its_session),
        DECIDER_TEST(test_sessions_restart_with_the_controller),
        DECIDER_TEST(test_node_is_unfenced_once_this_run_has_seen_its_registration),
        DECIDER_TEST(test_departed_run_stays_fenced_and_cannot_stop_the_next),
        DECIDER_TEST(test_same_run_changes_only_its_rack),
        DECIDER_TEST(test_crashed_leader_waits_for_a_safer_replica),
        DECIDER_TEST(test_last_leader_leads_when_all_have_crashed),
        DECIDER_TEST(test_wiped_last_leader_gives_way),
        DECIDER_TEST(test_unclean_election_is_asked_for_and_prefers_a_replica_with_data),
        DECIDER_TEST(test_setting_allows_an_unclean_election_at_once),
        DECIDER_TEST(test_only_replica_leads_again_whatever_it_lost),
        DECIDER_TEST(test_min_isr_changes_with_its_setting),
        DECIDER_TEST(test_stale_and_faulty_proposals_are_refused),
        DECIDER_TEST(test_late_copy_of_a_refused_or_withdrawn_proposal_cannot_pass),
        DECIDER_TEST(test_failed_replica_withdraws_while_another_can_lead),
        DECIDER_TEST(test_preferred_leader_returns_when_asked_or_due),
        DECIDER_TEST(test_nobody_waits_for_an_unregistered_node),
        DECIDER_TEST(test_unregistered_node_returns_only_as_a_new_run),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
