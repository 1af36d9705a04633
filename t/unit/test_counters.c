/* The zone's counters: each topic's traffic, and the history of the cluster. */

#include "node/counters.h"
#include "support/decide_rig.h"
#include "support/log_rig.h"

#define NAMES 12

static kf_zone_t   zone;
static kf_node_t   node;
static kf_image_t *published;

static int
set_up(void **state)
{
    decider_set_up(state);
    decider_found(3);
    assert_int_equal(kf_zone_create(&zone, KF_MIN_ZONE_SIZE, 1), 0);
    node.options.zone = &zone;
    node.options.node_id = 1;
    node.options.config = &decider.config;
    published = kf_image_new();

    return 0;
}

static int
tear_down(void **state)
{
    kf_image_drop(published);
    kf_zone_destroy(&zone);

    return decider_tear_down(state);
}

/* As kf_publish() does it.  Each topic here has one partition. */
static void
publish(void)
{
    kf_encoded_t bytes;
    int32_t      heads = 0;

    KF_EACH (topic, decider.image->topics) {
        kf_partition_record_t *partition = topic->record->partitions.items;

        partition->head = kf_ids_have(partition->replicas, 1) ? ++heads : 0;
    }

    zone.shared->heads_touched = MAX(zone.shared->heads_touched, (uint32_t) heads);
    assert_true(kf_counters_assign(&zone, decider.image, published));
    kf_counters_note_changes(&node, decider.image, published);
    assert_true(kf_image_encode(decider.image, &decider.arena, KF_IMAGE_IN_ZONE, &bytes));
    assert_true(kf_zone_write_image(&zone, decider.image->index, bytes.bytes, bytes.len));
    kf_image_drop(published);
    published = kf_zone_read_image(&zone, NULL);
}

static void
delete_topic(const char *name)
{
    kf_uuid_t    id = decider_id(name);
    kf_encoded_t bytes;

    assert_true(kf_change_encode(
        &decider.arena, &(kf_change_t){.removed_topics = {.items = &id, .count = 1}},
        KF_IMAGE_ON_DISK, &bytes));
    assert_true(kf_image_apply(decider.image, decider.image->index + 1, KF_IMAGE_ON_DISK,
                               bytes.bytes, bytes.len));
}

TEST(test_a_topic_keeps_its_counters_and_inherits_none)
{
    uint64_t written[NAMES] = {0};

    rig.seed = 1;

    for (int round = 0; round < 500; round++) {
        uint32_t chosen = rig_random(NAMES);
        char     name[] = {(char) ('a' + chosen), '\0'};

        if (kf_image_topic(published, kf_str(name)) != NULL) {
            delete_topic(name);
            written[chosen] = 0;

        } else {
            assert_int_equal(decider_create_on(name, IDS(1 + (int32_t) rig_random(2))),
                             KF_NONE);
        }

        publish();

        KF_EACH (topic, published->topics) {
            kf_traffic_t *traffic = kf_traffic_of(&zone, topic->record);
            uint64_t     *expected = &written[topic->record->name.data[0] - 'a'];

            assert_int_equal(traffic != NULL, topic->record->partitions.items->head != 0);

            if (traffic != NULL) {
                assert_in_range(topic->record->traffic, 1, zone.shared->heads_touched);
                assert_int_equal(traffic->bytes_in, *expected);
                traffic->bytes_in = *expected += 1 + rig_random(1000);
            }
        }
    }
}

static void
expect_history(int leader_changes, int isr_shrinks, int isr_expansions)
{
    publish();
    assert_int_equal(zone.shared->history.leader_changes, leader_changes);
    assert_int_equal(zone.shared->history.isr_shrinks, isr_shrinks);
    assert_int_equal(zone.shared->history.isr_expansions, isr_expansions);
}

TEST(test_only_the_leader_counts_a_partition_s_changes)
{
    assert_int_equal(decider_create_on("orders", IDS(2, 1, 3)), KF_NONE);
    expect_history(0, 0, 0);
    assert_int_equal(decider_set_isr("orders", 0, IDS(2, 1)), KF_NONE);
    expect_history(0, 0, 0);
    decider_kill(2);
    expect_history(1, 1, 0);
    assert_int_equal(decider_set_isr("orders", 0, IDS(1, 3)), KF_NONE);
    expect_history(1, 1, 1);
    assert_int_equal(decider_create_on("other", IDS(1)), KF_NONE);
    expect_history(1, 1, 1);
}

TEST(test_a_controller_is_in_reach_for_a_session)
{
    int64_t session_ms = decider.config.broker_session_timeout_ms;

    assert_int_equal(kf_controller_in_reach(&node, 1), -1);

    kf_counters_note_controller(&zone, 2, 100);
    kf_counters_note_controller(&zone, 2, 200);
    assert_int_equal(zone.shared->history.controller_changes, 0);
    assert_int_equal(kf_controller_in_reach(&node, 199 + session_ms), 2);
    assert_int_equal(kf_controller_in_reach(&node, 200 + session_ms), -1);

    kf_counters_note_controller(&zone, 0, 300);
    assert_int_equal(zone.shared->history.controller_changes, 1);
    assert_int_equal(kf_controller_in_reach(&node, 300), 0);
}

int
main(void)
{
#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        CASE(test_a_topic_keeps_its_counters_and_inherits_none),
        CASE(test_only_the_leader_counts_a_partition_s_changes),
        CASE(test_a_controller_is_in_reach_for_a_session),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
