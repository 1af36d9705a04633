/* Where replicas go, how they move, and what the zone and an entry hold. */

#include <stdio.h>
#include <stdlib.h>

#include "controller/quorum.h"
#include "support/decide_rig.h"

#define EXPECT(shown) assert_string_equal(decider_show("t", 0), shown)

typedef struct {
    int replicas[DECIDER_NODES + 1], leaders[DECIDER_NODES + 1];
} tally_t;

/* Of one topic, or with NULL of all. */
static tally_t
tally(const char *name)
{
    tally_t counts = {0};

    KF_EACH (topic, decider.image->topics) {
        if (name != NULL && !kf_str_is(topic->record->name, name)) {
            continue;
        }

        KF_EACH (partition, topic->record->partitions) {
            counts.leaders[partition->replicas.items[0]]++;

            KF_EACH (id, partition->replicas) {
                counts.replicas[*id]++;
            }
        }
    }

    return counts;
}

static int
spread(const int *counts, int nodes)
{
    int least = counts[1], most = counts[1];

    for (int node = 2; node <= nodes; node++) {
        least = MIN(least, counts[node]);
        most = MAX(most, counts[node]);
    }

    return most - least;
}

static void
assert_even(const char *topic, int nodes, int slack)
{
    tally_t counts = tally(topic);

    assert_in_range(spread(counts.leaders, nodes), 0, slack);
    assert_in_range(spread(counts.replicas, nodes), 0, slack);
}

static void
start_over(void)
{
    decider_tear_down(NULL);
    decider_set_up(NULL);
}

static int
count_racks(const kf_partition_record_t *partition)
{
    unsigned seen = 0, nodes = 0;

    KF_EACH (id, partition->replicas) {
        seen |= 1U << (decider.nodes[*id].rack[0] - 'a');
        nodes |= 1U << *id;
    }

    assert_int_equal(__builtin_popcount(nodes), partition->replicas.count);

    return __builtin_popcount(seen);
}

static void
found_in_racks(int nodes, int racks)
{
    for (int node = 1; node <= nodes; node++) {
        decider.nodes[node].rack = &"abcdefghi"[node % racks];
    }

    decider_found(nodes);
}

static void
test_topics_and_the_cluster_stay_even(void **state UNUSED)
{
    unsigned seed = 1;
    char     name[16];

    for (int nodes = 1; nodes <= 9; nodes++) {
        start_over();
        found_in_racks(nodes, 1);

        for (int i = 0; i < 40; i++) {
            snprintf(name, sizeof(name), "t%d", i);
            assert_int_equal(decider_create(name, 1 + rand_r(&seed) % 30,
                                            (int16_t) (1 + rand_r(&seed) % nodes)),
                             KF_NONE);
            assert_even(name, nodes, 1);
            assert_even(NULL, nodes, 3);
            assert_int_equal(count_racks(decider_partition(name, 0)), 1);
        }
    }
}

static void
test_topics_of_one_partition_take_turns(void **state UNUSED)
{
    char name[16];

    decider_found(5);

    for (int i = 0; i < 50; i++) {
        snprintf(name, sizeof(name), "t%d", i);
        decider_create(name, 1, 3);
        assert_even(NULL, 5, 1);
    }
}

static void
test_replicas_spread_over_racks(void **state UNUSED)
{
    for (int nodes = 2; nodes <= 9; nodes++) {
        for (int racks = 2; racks <= nodes; racks++) {
            int factor = MIN(nodes, 2 + (nodes + racks) % 3);

            start_over();
            found_in_racks(nodes, racks);
            decider_create("t", 6 * nodes, (int16_t) factor);

            for (int32_t i = 0; i < 6 * nodes; i++) {
                assert_int_equal(count_racks(decider_partition("t", i)),
                                 MIN(racks, factor));
            }

            tally_t counts = tally("t");

            assert_int_equal(spread(counts.leaders, nodes), 0);

            if (nodes % racks == 0) {
                assert_in_range(spread(counts.replicas, nodes), 0, 2);
            }
        }
    }
}

static void
test_others_share_the_leaders_of_a_lost_node(void **state UNUSED)
{
    int led[4] = {0};

    decider_found(3);
    decider_create("t", 60, 3);
    decider_kill(1);

    for (int32_t i = 0; i < 60; i++) {
        led[decider_partition("t", i)->leader]++;
    }

    assert_int_equal(led[2], 30);
    assert_int_equal(led[3], 30);
}

static void
test_fenced_node_gets_replicas_last_and_never_leads(void **state UNUSED)
{
    decider_found(3);
    decider_kill(3);
    decider_create("two", 6, 2);
    assert_int_equal(tally("two").replicas[3], 0);

    decider_create("three", 6, 3);
    assert_int_equal(tally("three").leaders[3], 0);
    assert_int_equal(decider_partition("three", 0)->isr.count, 2);
    assert_int_equal(decider_create("four", 1, 4), KF_INVALID_REPLICATION_FACTOR);

    assert_int_equal(decider_create_on("t", IDS(3)), KF_INVALID_REPLICA_ASSIGNMENT);
    assert_int_equal(decider_create_on("t", IDS(3, 2, 1)), KF_NONE);
    EXPECT("leader=2 replicas=3,2,1 isr=2,1 blank=3 min=2");

    decider_kill(2);
    decider_kill(1);
    assert_int_equal(decider_create("none", 1, 1), KF_INVALID_REPLICATION_FACTOR);
}

static void
test_default_factor_is_never_silently_smaller(void **state UNUSED)
{
    kf_broker_config_identify(&decider.config, 1, kf_str("1"), kf_str("/"), 5,
                              KF_NULL_STR);
    decider_found(2);
    assert_int_equal(decider_create("t", 1, -1), KF_INVALID_REPLICATION_FACTOR);
    decider_start(3, AFTER_CLEAN_STOP);
    assert_int_equal(decider_create("t", 1, -1), KF_NONE);
    assert_int_equal(decider_partition("t", 0)->replicas.count, 3);
}

static void
test_added_partitions_keep_a_topic_even(void **state UNUSED)
{
    decider_found(4);
    decider_create("t", 3, 2);
    decider_create("other", 7, 1);

    kf_growth_t growth = {decider_id("t"), 3, {.count = 8, .assignments.is_null = true}};

    decider_put((kf_command_t){.growths = {.items = &growth, .count = 1}});
    assert_int_equal(decider_partition("t", 7)->replicas.count, 2);
    assert_even("t", 4, 0);
}

static void
test_move_ends_when_its_target_is_in_sync(void **state UNUSED)
{
    decider_found(5);
    decider_create_on("t", IDS(1, 2));
    assert_int_equal(decider_move("t", 0, IDS(4, 2, 3)), KF_NONE);
    decider_set_isr("t", 0, IDS(1, 2, 3));
    EXPECT("leader=1 replicas=4,2,3,1 isr=1,2,3 blank=4 adding=4,3 removing=1");

    decider_set_isr("t", 0, IDS(1, 2, 3, 4));
    EXPECT("leader=4 replicas=4,2,3 isr=2,3,4 min=2");
    assert_int_equal(decider_partition("t", 0)->leader_epoch, 1);

    decider_move("t", 0, IDS(3, 2, 4));
    EXPECT("leader=4 replicas=3,2,4 isr=2,3,4 min=2");
    decider_move("t", 0, IDS(4));
    EXPECT("leader=4 replicas=4 isr=4");
    assert_int_equal(decider_partition("t", 0)->leader_epoch, 2);
}

static void
test_move_never_drops_the_only_replica_in_sync(void **state UNUSED)
{
    decider_found(3);
    decider_create_on("t", IDS(1, 2));
    decider_set_isr("t", 0, IDS(1));
    decider_move("t", 0, IDS(2));
    decider_kill(1);
    EXPECT("leader=-1 replicas=2,1 elr=1 removing=1");

    decider_start(1, AFTER_CLEAN_STOP);
    decider_set_isr("t", 0, IDS(1, 2));
    EXPECT("leader=2 replicas=2 isr=2");
}

static void
test_replaced_move_is_cancelled_back_to_the_start(void **state UNUSED)
{
    decider_found(6);
    decider_create_on("t", IDS(1, 2));
    assert_int_equal(decider_move("t", 0, CANCEL), KF_NO_REASSIGNMENT_IN_PROGRESS);
    decider_move("t", 0, IDS(3, 4));
    decider_set_isr("t", 0, IDS(1, 2, 3));
    decider_move("t", 0, IDS(1, 5));
    EXPECT("leader=1 replicas=1,5,3,2 isr=1,2,3 blank=5 adding=3,5 removing=3,2");

    assert_int_equal(decider_move("t", 0, CANCEL), KF_NONE);
    EXPECT("leader=1 replicas=1,2 isr=1,2");
}

static void
test_cancelling_must_lose_nothing_unless_allowed(void **state UNUSED)
{
    decider_found(3);
    decider_create_on("t", IDS(1));
    decider_move("t", 0, IDS(2, 3));
    decider_set_isr("t", 0, IDS(1, 2));
    decider_start(1, AFTER_CLEAN_STOP);
    assert_int_equal(decider_move("t", 0, CANCEL), KF_INVALID_REPLICA_ASSIGNMENT);

    decider_set("t", "unclean.leader.election.enable", "true");
    assert_int_equal(decider_move("t", 0, CANCEL), KF_NONE);
    EXPECT("leader=1 replicas=1 isr=1");
}

static void
test_faulty_moves_are_refused(void **state UNUSED)
{
    decider_found(DECIDER_NODES);
    decider_create_on("t", IDS(1, 2, 3, 4, 5, 6, 7, 8, 9));

    unsigned  entries = decider.entries;
    kf_move_t smaller = {decider_id("t"), 0, IDS(1), .keeps_factor = true};

    assert_int_equal(decider_move("t", 1, IDS(1)), KF_UNKNOWN_TOPIC_OR_PARTITION);
    assert_int_equal(decider_move("u", 0, IDS(1)), KF_UNKNOWN_TOPIC_OR_PARTITION);
    assert_int_equal(decider_move("t", 0, IDS(1, 1)), KF_INVALID_REPLICA_ASSIGNMENT);
    assert_int_equal(decider_move("t", 0, IDS(99)), KF_INVALID_REPLICA_ASSIGNMENT);
    assert_int_equal(decider_move("t", 0, (kf_int32_array_t){0}),
                     KF_INVALID_REPLICA_ASSIGNMENT);
    assert_int_equal(decider_move("t", 0, IDS(10, 11, 12, 13, 14, 15, 16, 17)),
                     KF_INVALID_REPLICA_ASSIGNMENT);
    assert_int_equal(decider_create("u", 1, 17), KF_INVALID_REPLICATION_FACTOR);
    assert_int_equal(
        decider_put((kf_command_t){.reassignments = {.items = &smaller, .count = 1}})
            .verdicts.items->error_code,
        KF_INVALID_REPLICATION_FACTOR);
    assert_int_equal(decider.entries, entries);

    assert_int_equal(decider_move("t", 0, IDS(10, 11, 12, 13, 14, 15, 16)), KF_NONE);
}

static void
sync_offsets_topic(int32_t partitions)
{
    for (int32_t i = 0; i < partitions; i++) {
        const kf_partition_record_t *p = decider_partition(KF_OFFSETS_TOPIC, i);
        kf_int32_array_t             target = {.items = p->replicas.items,
                                               .count = p->replicas.count - p->removing.count};

        assert_int_equal(decider_set_isr(KF_OFFSETS_TOPIC, i, target), KF_NONE);
    }

    decider_wait(0);
}

static void
test_internal_topic_gains_replicas_as_nodes_come(void **state UNUSED)
{
    decider_found(1);
    decider_create(KF_OFFSETS_TOPIC, 12, 1);
    decider_create("t", 1, 1);
    kf_broker_config_identify(&decider.config, 1, kf_str("1"), kf_str("/"), 3,
                              KF_NULL_STR);
    decider_start(2, AFTER_CLEAN_STOP);
    decider_start(3, AFTER_CLEAN_STOP);
    assert_string_equal(decider_show(KF_OFFSETS_TOPIC, 0),
                        "leader=1 replicas=1,2 isr=1 blank=2 adding=2");

    sync_offsets_topic(12);
    sync_offsets_topic(12);
    assert_string_equal(decider_show(KF_OFFSETS_TOPIC, 1),
                        "leader=1 replicas=2,3,1 isr=1,2,3 min=2");
    assert_even(KF_OFFSETS_TOPIC, 3, 0);
    EXPECT("leader=1 replicas=1 isr=1");
}

static void
test_internal_topic_lets_a_node_be_drained_and_replaced(void **state UNUSED)
{
    kf_broker_config_identify(&decider.config, 1, kf_str("1"), kf_str("/"), 3,
                              KF_NULL_STR);
    decider_found(3);
    decider_create_on(KF_OFFSETS_TOPIC, IDS(1, 2, 3));
    decider_move(KF_OFFSETS_TOPIC, 0, IDS(1, 2));
    decider_wait(1);
    assert_string_equal(decider_show(KF_OFFSETS_TOPIC, 0),
                        "leader=1 replicas=1,2 isr=1,2");

    decider_unregister(3);
    decider_start(4, AFTER_CLEAN_STOP);
    sync_offsets_topic(1);
    decider_unregister(2);
    decider_start(5, AFTER_CLEAN_STOP);
    sync_offsets_topic(1);
    assert_string_equal(decider_show(KF_OFFSETS_TOPIC, 0),
                        "leader=1 replicas=1,4,5 isr=1,4,5 min=2");
}

static void
test_each_node_holds_only_its_own_replicas(void **state UNUSED)
{
    decider.situation.max_partitions = 10;
    decider.nodes[3].max_replicas = 4;
    decider_found(3);
    assert_int_equal(decider_create("all", 5, 3), KF_POLICY_VIOLATION);
    assert_int_equal(decider_create("many", 25, 1), KF_POLICY_VIOLATION);
    assert_int_equal(decider_create("many", 23, 1), KF_NONE);
    assert_int_equal(tally(NULL).replicas[3], 4);
    assert_int_equal(decider_create("t", 1, 1), KF_NONE);
    assert_int_equal(decider_move("t", 0, IDS(3)), KF_POLICY_VIOLATION);
}

/* The rig checks each image against the limit. */
static void
test_full_image_fits_through_every_failure(void **state UNUSED)
{
    char name[16];
    int  made = 0;

    decider.situation.max_image_bytes = 200000;
    decider_found(5);

    do {
        snprintf(name, sizeof(name), "t%d", made++);
    } while (decider_create(name, 20, 4) == KF_NONE);

    assert_in_range(made, 100, 200);
    assert_int_equal(decider_set(NULL, "min.insync.replicas", "4"), KF_NONE);

    for (int32_t node = 1; node <= 5; node++) {
        decider_start(node, (decider_past_t) (node % 3));
        decider_kill(node);
    }

    assert_int_equal(decider_partition("t0", 0)->leader, KF_NO_LEADER);
}

static void
create_many(int topics, int16_t factor)
{
    char name[16];

    decider.repeats = false;
    decider_found(factor);

    for (int i = 0; i < topics; i++) {
        snprintf(name, sizeof(name), "t%d", i);
        assert_int_equal(decider_create(name, KF_MAX_PARTITIONS_PER_COMMAND, factor),
                         KF_NONE);
    }
}

static void
assert_in_no_isr(int32_t node)
{
    KF_EACH (topic, decider.image->topics) {
        KF_EACH (partition, topic->record->partitions) {
            assert_false(kf_ids_have(partition->isr, node));
            assert_true(kf_ids_have(partition->isr, partition->leader));
        }
    }

    assert_in_range(decider.largest_entry, 0, KF_QUORUM_MAX_ENTRY_SIZE);
}

static void
test_default_zone_full_of_partitions_changes_in_one_entry(void **state UNUSED)
{
    create_many(7, 3);

    unsigned entries = decider.entries;

    decider_stop(1);
    assert_int_equal(decider.entries, entries + 1);
    assert_in_no_isr(1);
}

static void
test_what_overflows_an_entry_goes_in_several(void **state UNUSED)
{
    create_many(7, KF_MAX_REPLICAS);

    unsigned entries = decider.entries;

    decider_stop(1);
    assert_int_equal(decider.entries, entries + 2);
    assert_in_no_isr(1);

    decider_register(2, AFTER_CRASH);
    assert_int_equal(decider.entries, entries + 4);
    assert_int_equal(kf_image_node(decider.image, 2)->broker_epoch, decider.image->index);
    assert_in_no_isr(2);
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        DECIDER_TEST(test_topics_and_the_cluster_stay_even),
        DECIDER_TEST(test_topics_of_one_partition_take_turns),
        DECIDER_TEST(test_replicas_spread_over_racks),
        DECIDER_TEST(test_others_share_the_leaders_of_a_lost_node),
        DECIDER_TEST(test_fenced_node_gets_replicas_last_and_never_leads),
        DECIDER_TEST(test_default_factor_is_never_silently_smaller),
        DECIDER_TEST(test_added_partitions_keep_a_topic_even),
        DECIDER_TEST(test_move_ends_when_its_target_is_in_sync),
        DECIDER_TEST(test_move_never_drops_the_only_replica_in_sync),
        DECIDER_TEST(test_replaced_move_is_cancelled_back_to_the_start),
        DECIDER_TEST(test_cancelling_must_lose_nothing_unless_allowed),
        DECIDER_TEST(test_faulty_moves_are_refused),
        DECIDER_TEST(test_internal_topic_gains_replicas_as_nodes_come),
        DECIDER_TEST(test_internal_topic_lets_a_node_be_drained_and_replaced),
        DECIDER_TEST(test_each_node_holds_only_its_own_replicas),
        DECIDER_TEST(test_full_image_fits_through_every_failure),
        DECIDER_TEST(test_default_zone_full_of_partitions_changes_in_one_entry),
        DECIDER_TEST(test_what_overflows_an_entry_goes_in_several),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
