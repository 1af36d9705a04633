/* What kafka_status makes of the image and of the nodes' censuses, as node 1 of three. */

#include <stdlib.h>

#include "status/view.h"
#include "support/decide_rig.h"
#include "support/log_rig.h"

#define NODES 3
#define ROOM  4 /* for each kind of row in a census */

static kf_arena_t      arena;
static kf_census_t     censuses[NODES];
static kf_respondent_t respondents[NODES];

static int
set_up(void **state)
{
    decider_set_up(state);
    decider_found(NODES);
    assert_int_equal(decider_create_on("orders", IDS(1, 2, 3)), KF_NONE);
    arena = (kf_arena_t){.limit = SIZE_MAX};

    for (int32_t i = 0; i < NODES; i++) {
        kf_census_t *census = &censuses[i];

        *census =
            (kf_census_t){.groups = kf_arena_alloc(&arena, 1, sizeof(*census->groups))};
        assert_true(KF_ALLOT(&arena, census->topics, ROOM));
        assert_true(KF_ALLOT(&arena, census->groups->groups, ROOM));
        respondents[i] = (kf_respondent_t){i + 1, .census = census};
    }

    return 0;
}

static int
tear_down(void **state)
{
    kf_arena_free(&arena);

    return decider_tear_down(state);
}

static kf_counted_topic_t *
hold(int32_t node, const char *name, kf_counted_replica_t replica)
{
    kf_counted_topic_t *topic = KF_PUSH(censuses[node - 1].topics);

    *topic = (kf_counted_topic_t){.id = decider_id(name)};
    assert_true(KF_ALLOT(&arena, topic->replicas, 1));
    *KF_PUSH(topic->replicas) = replica;

    return topic;
}

static void
commit(int32_t node, const char *name, const char *topic, kf_summarized_offset_t offset)
{
    kf_summarized_group_t  *group = KF_PUSH(censuses[node - 1].groups->groups);
    kf_summarized_topic_t  *committed = kf_arena_alloc(&arena, 1, sizeof(*committed));
    kf_summarized_offset_t *offsets = kf_arena_alloc(&arena, 1, sizeof(offset));

    *offsets = offset;
    *committed = (kf_summarized_topic_t){kf_str(topic), {.items = offsets, .count = 1}};
    *group = (kf_summarized_group_t){kf_str(name), .members = 2,
                                     .topics = {.items = committed, .count = 1}};
}

static kf_cluster_view_t *
view_in(kf_arena_t *memory)
{
    return kf_view_cluster(
        memory, &(kf_canvass_t){.image = decider.image,
                                .respondents = {.items = respondents, .count = NODES}});
}

static kf_cluster_view_t *
view(void)
{
    kf_cluster_view_t *cluster = view_in(&arena);

    assert_non_null(cluster);

    return cluster;
}

static const kf_partition_view_t *
first_partition(void)
{
    return view()->topics.items->partitions.items;
}

static const char *
metrics(void)
{
    kf_service_view_t service = {kf_str("broker"), kf_str("main"), .cluster = view()};
    char             *text;
    size_t            len;
    FILE             *out = open_memstream(&text, &len);

    kf_metrics_write(out,
                     &(kf_status_view_t){.services = {.items = &service, .count = 1}});
    assert_int_equal(fclose(out), 0);

    kf_str_t copy = kf_arena_copy(&arena, (kf_str_t){text, len + 1});

    free(text);

    return copy.data;
}

static void
expect(const char *state, int offline, int under_min_isr, int under, int moving)
{
    const kf_cluster_view_t *cluster = view();

    assert_string_equal(cluster->topics.items->partitions.items->state.data, state);
    assert_int_equal(cluster->offline_partitions, offline);
    assert_int_equal(cluster->under_min_isr_partitions, under_min_isr);
    assert_int_equal(cluster->under_replicated_partitions, under);
    assert_int_equal(cluster->moving_partitions, moving);
}

TEST(test_a_partition_is_named_for_its_worst_state)
{
    assert_int_equal(decider_set("orders", "min.insync.replicas", "2"), KF_NONE);
    expect("ok", 0, 0, 0, 0);
    decider_kill(3);
    expect("under_replicated", 0, 0, 1, 0);
    decider_kill(2);
    expect("under_min_isr", 0, 1, 1, 0);
    assert_int_equal(view()->fenced_nodes, 2);

    hold(1, "orders", (kf_counted_replica_t){0, true, -1, -1, -1});
    expect("offline", 1, 1, 1, 0);
    decider_kill(1);
    expect("offline", 1, 0, 0, 0);
}

TEST(test_a_replica_that_is_being_added_is_not_missed)
{
    decider_start(4, AFTER_WIPE);
    assert_int_equal(decider_move("orders", 0, IDS(1, 2, 4)), KF_NONE);
    expect("moving", 0, 0, 0, 1);
}

TEST(test_a_follower_s_failed_log_takes_nothing_offline)
{
    hold(2, "orders", (kf_counted_replica_t){0, true, -1, -1, -1});
    expect("ok", 0, 0, 0, 0);
    assert_int_equal(view()->nodes.items[1].failed_replicas, 1);
}

TEST(test_the_furthest_replica_speaks_and_traffic_adds_up)
{
    assert_int_equal(first_partition()->high_watermark, -1);

    hold(2, "orders", (kf_counted_replica_t){0, false, 2, 50, 600})->bytes_out = 7;
    hold(3, "orders", (kf_counted_replica_t){0, false, 3, 40, 400});
    assert_int_equal(first_partition()->log_start_offset, 2);
    assert_null(view()->topics.items->here);

    hold(1, "orders", (kf_counted_replica_t){0, false, 1, 50, 500})->bytes_out = 5;

    const kf_topic_view_t *topic = view()->topics.items;

    assert_int_equal(topic->partitions.items->log_start_offset, 1);
    assert_int_equal(topic->all.size_bytes, 500);
    assert_int_equal(topic->all.bytes_out, 12);
    assert_int_equal(topic->here->bytes_out, 5);
}

TEST(test_lag_runs_to_the_high_watermark_or_is_unknown)
{
    commit(1, "behind", "orders", (kf_summarized_offset_t){0, 20});
    commit(1, "ahead", "orders", (kf_summarized_offset_t){0, 90});
    commit(2, "elsewhere", "orders", (kf_summarized_offset_t){0, 45});
    commit(3, "of a deleted topic", "gone", (kf_summarized_offset_t){0, 1});
    assert_int_equal(view()->groups.items->lag.items->records, -1);
    assert_null(strstr(metrics(), "nginx_kafka_group_lag_records{"));

    hold(2, "orders", (kf_counted_replica_t){.high_watermark = 50});

    const kf_group_view_t *groups = view()->groups.items;

    assert_int_equal(groups[0].lag.items->records, 30);
    assert_int_equal(groups[1].lag.items->records, 0);
    assert_int_equal(groups[2].lag.items->records, 5);
    assert_int_equal(groups[3].lag.count, 0);
    assert_non_null(strstr(metrics(), "group=\"behind\",topic=\"orders\"} 30\n"));
    assert_null(strstr(metrics(), "elsewhere"));
}

TEST(test_a_group_s_name_stays_inside_its_label)
{
    commit(1, "a\"} 1\nb\\", "orders", (kf_summarized_offset_t){0});
    assert_non_null(strstr(metrics(), "\nnginx_kafka_group_members{kind=\"broker\","
                                      "name=\"main\",group=\"a\\\"} 1\\nb\\\\\"} 2\n"));
}

TEST(test_a_node_that_gave_no_census_has_no_figures)
{
    assert_non_null(strstr(metrics(), "nginx_kafka_disk_free_bytes{"));

    respondents[0].census = NULL;
    assert_false(view()->nodes.items[0].answered);
    assert_true(view()->nodes.items[1].answered);
    assert_null(strstr(metrics(), "nginx_kafka_disk_free_bytes{"));
}

static int64_t
any_figure(void)
{
    static const int64_t figures[] = {INT64_MIN, -2, -1, 0, 1, 77, INT64_MAX};

    return figures[rig_random(KF_COUNT(figures))];
}

static int32_t
any_partition(void)
{
    static const int32_t indexes[] = {INT32_MIN, -1, 0, 0, 0, 1, INT32_MAX};

    return indexes[rig_random(KF_COUNT(indexes))];
}

TEST(test_whatever_peers_say_no_sum_is_negative)
{
    rig.seed = 1;

    for (int round = 0; round < 2000; round++) {
        for (int32_t node = 2; node <= NODES; node++) {
            censuses[node - 1].topics.count = censuses[node - 1].groups->groups.count = 0;

            for (int row = 0; row < ROOM; row++) {
                const char          *topic = rig_random(4) ? "orders" : "unknown";
                kf_counted_replica_t replica = {any_partition(), .failed = rig_random(2)};

                replica.high_watermark = any_figure();
                replica.size_bytes = any_figure();
                hold(node, topic, replica)->bytes_in = any_figure();
                commit(node, "group", topic,
                       (kf_summarized_offset_t){replica.partition, any_figure()});
            }
        }

        const kf_cluster_view_t *cluster = view();

        assert_true(cluster->topics.items->all.size_bytes >= 0);
        assert_true(cluster->topics.items->all.bytes_in >= 0);
        assert_true(cluster->nodes.items[1].log_bytes >= 0);

        KF_EACH (group, cluster->groups) {
            KF_EACH (lag, group->lag) {
                assert_true(lag->records >= -1);
            }
        }
    }
}

TEST(test_too_little_memory_gives_no_view)
{
    const kf_cluster_view_t *cluster = NULL;
    size_t                   limit = 0;

    hold(1, "orders", (kf_counted_replica_t){.high_watermark = 50});
    commit(1, "group", "orders", (kf_summarized_offset_t){0, 20});

    while (cluster == NULL) {
        kf_arena_t small = {.limit = limit += 8};

        if ((cluster = view_in(&small)) != NULL) {
            assert_non_null(cluster->topics.items->here);
            assert_int_equal(cluster->groups.items->lag.items->records, 30);
        }

        kf_arena_free(&small);
    }

    assert_true(limit > 8);
}

int
main(void)
{
#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        CASE(test_a_partition_is_named_for_its_worst_state),
        CASE(test_a_replica_that_is_being_added_is_not_missed),
        CASE(test_a_follower_s_failed_log_takes_nothing_offline),
        CASE(test_the_furthest_replica_speaks_and_traffic_adds_up),
        CASE(test_lag_runs_to_the_high_watermark_or_is_unknown),
        CASE(test_a_group_s_name_stays_inside_its_label),
        CASE(test_a_node_that_gave_no_census_has_no_figures),
        CASE(test_whatever_peers_say_no_sum_is_negative),
        CASE(test_too_little_memory_gives_no_view),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
