/* Offsets in transactions, at the group coordinator. */

#include "support/group_rig.h"

#define PARTITIONS 3
#define PRODUCERS  3
#define SEEDS      150
#define STEPS      150

static int
start(void **state)
{
    coord_start(state);
    coord_create(coord_name(0), PARTITIONS);

    return 0;
}

static int
stop(void **state)
{
    coord_expect_replay();

    return coord_stop(state);
}

static const coord_call_t *
offer(int64_t producer, int16_t epoch, int32_t partition, int64_t offset, int64_t guard)
{
    kf_txn_commit_partition_t entry = {partition, offset, .committed_leader_epoch = -1};
    kf_txn_commit_topic_t     topic = {kf_str("t0"),
                                       .partitions = {.items = &entry, .count = 1}};

    coord.guard = guard;

    return coord_send(KF_API_TxnOffsetCommit, 4,
                      &(kf_txn_offset_commit_request_t){
                          kf_str("writer"), kf_str(COORD_GROUP), producer, epoch, -1,
                          kf_str(""), .topics = {.items = &topic, .count = 1}});
}

static kf_error_t
error_of(const coord_call_t *call)
{
    const kf_txn_offset_commit_response_t *out = call->out;

    return out->topics.items->partitions.items->error_code;
}

/* As a broker does for which the transaction's coordinator confirms everything. */
static void
stage(int64_t producer, int16_t epoch, int32_t partition, int64_t offset)
{
    const coord_call_t *call = offer(producer, epoch, partition, offset, 0);

    if (call->ask.unverified != 0) {
        call = offer(producer, epoch, partition, offset, call->ask.unverified);
    }

    assert_int_equal(error_of(call), KF_NONE);
}

static kf_error_t
send_marker(kf_txn_marker_t marker)
{
    kf_partition_choice_t topic = {kf_str(KF_OFFSETS_TOPIC),
                                   {.items = &(int32_t){0}, .count = 1}};

    marker.topics = (kf_partition_choice_array_t){.items = &topic, .count = 1};

    const kf_write_txn_markers_response_t *out =
        coord_ask(KF_API_WriteTxnMarkers, 2,
                  &(kf_write_txn_markers_request_t){{.items = &marker, .count = 1}});

    return out->markers.items->topics.items->partitions.items->error_code;
}

static void
mark(int64_t producer, int16_t epoch, bool commit)
{
    assert_int_equal(
        send_marker((kf_txn_marker_t){producer, epoch, .transaction_result = commit}),
        KF_NONE);
}

static void
commit_plainly(int32_t partition, int64_t offset)
{
    assert_int_equal(coord_commit(kf_str(""), -1, 0, partition, offset), KF_NONE);
}

static bool
is_unstable(int32_t partition)
{
    kf_offset_query_t query = {.name = kf_str("t0"),
                               .partition_indexes = {.items = &partition, .count = 1}};

    const kf_offset_fetch_response_t *out = coord_ask(
        KF_API_OffsetFetch, 7,
        &(kf_offset_fetch_request_t){
            kf_str(COORD_GROUP), {.items = &query, .count = 1}, .require_stable = true});

    return out->topics.items->partitions.items->error_code == KF_UNSTABLE_OFFSET_COMMIT;
}

static void
delete_group(void)
{
    kf_str_t id = kf_str(COORD_GROUP);

    coord_ask(KF_API_DeleteGroups, 2,
              &(kf_delete_groups_request_t){{.items = &id, .count = 1}});
}

static void
test_offset_counts_from_its_commit_marker(void **state)
{
    (void) state;

    commit_plainly(0, 1);

    for (int commit = false; commit <= true; commit++) {
        stage(5, 0, 0, 2);
        coord_reload(COORD_COMPACTED);
        assert_int_equal(coord_committed(0, 0), 1);
        assert_true(is_unstable(0));
        assert_false(is_unstable(1));

        mark(5, 0, commit);
        assert_int_equal(coord_committed(0, 0), commit ? 2 : 1);
        assert_false(is_unstable(0));
    }
}

static void
test_marker_or_load_spoils_a_guard(void **state)
{
    (void) state;

    int64_t guard = offer(5, 0, 0, 1, 0)->ask.unverified;

    assert_int_not_equal(guard, 0);
    mark(5, 0, false);

    const coord_call_t *late = offer(5, 0, 0, 1, guard);

    assert_int_equal(error_of(late), KF_INVALID_TXN_STATE);
    coord_reload(COORD_WHOLE);
    assert_int_equal(error_of(offer(5, 0, 0, 1, late->ask.unverified)),
                     KF_INVALID_TXN_STATE);
    assert_false(is_unstable(0));
}

static void
test_marker_that_is_not_kept_spoils_a_guard_too(void **state)
{
    (void) state;
    coord.c->places = KF_PLACES_SHORT;

    int64_t guard = offer(5, 0, 0, 1, 0)->ask.unverified;
    size_t  bytes = coord.c->bytes;

    mark(5, 0, false);
    assert_int_equal(coord.c->bytes, bytes);
    assert_int_equal(error_of(offer(5, 0, 0, 1, guard)), KF_INVALID_TXN_STATE);

    guard = offer(5, 0, 0, 1, 0)->ask.unverified;
    coord.c->places = KF_PLACES_AMPLE;
    mark(5, 0, false);
    assert_int_equal(error_of(offer(5, 0, 0, 1, guard)), KF_INVALID_TXN_STATE);
}

static void
test_without_places_only_those_that_have_written_go_on(void **state)
{
    (void) state;
    stage(5, 0, 0, 1);
    mark(5, 0, true);
    mark(6, 0, true);

    coord.c->places = KF_PLACES_SPENT;
    assert_int_equal(error_of(offer(6, 0, 0, 2, 0)), KF_POLICY_VIOLATION);
    assert_int_equal(error_of(offer(7, 0, 0, 2, 0)), KF_POLICY_VIOLATION);
    stage(5, 0, 0, 3);
    mark(5, 0, true);
    assert_int_equal(coord_committed(0, 0), 3);
}

static void
test_late_marker_leaves_the_next_transaction_open(void **state)
{
    (void) state;

    kf_txn_marker_t bumped = {5, 1, true, .transaction_version = KF_BUMPING_TRANSACTIONS};

    stage(5, 0, 0, 1);
    assert_int_equal(send_marker(bumped), KF_NONE);
    stage(5, 1, 0, 2);

    stage(6, 0, 1, 1);
    assert_int_equal(send_marker((kf_txn_marker_t){6, 0, true, .coordinator_epoch = 1}),
                     KF_NONE);
    stage(6, 0, 1, 2);

    coord_reload(COORD_COMPACTED);
    assert_int_equal(send_marker(bumped), KF_INVALID_PRODUCER_EPOCH);
    assert_int_equal(send_marker((kf_txn_marker_t){6, 0, true, .coordinator_epoch = 0}),
                     KF_TRANSACTION_COORDINATOR_FENCED);
    assert_int_equal(error_of(offer(5, 0, 0, 3, 0)), KF_INVALID_PRODUCER_EPOCH);
    assert_true(is_unstable(0) && is_unstable(1));
}

static void
test_commit_brings_back_nothing_of_a_deleted_topic(void **state)
{
    (void) state;

    stage(5, 0, 0, 1);
    coord_delete(0);
    coord_create(coord_name(0), PARTITIONS);
    coord_announce();
    mark(5, 0, true);
    assert_int_equal(coord_committed(0, 0), -1);
}

static void
test_pending_offset_outlasts_the_retention(void **state)
{
    (void) state;

    coord_set("offsets.retention.minutes", "1");
    coord_set("producer.id.expiration.ms", "1000");
    commit_plainly(0, 1);
    stage(5, 0, 0, 2);
    coord_advance(2 * coord.config.offsets_retention_check_interval_ms);
    assert_int_equal(coord_committed(0, 0), 1);
    mark(5, 0, true);
    assert_int_equal(coord_committed(0, 0), 2);
}

/* Offsets rise with the log, so the highest that is committed must count. */
static void
run(uint64_t seed)
{
    int64_t committed[PARTITIONS] = {0}, staged[PRODUCERS][PARTITIONS] = {0};

    start(NULL);
    coord.seed = seed;

    for (int64_t offset = 1; offset <= STEPS; offset++) {
        uint32_t choice = coord_random(100), producer = coord_random(PRODUCERS);
        int32_t  partition = (int32_t) coord_random(PARTITIONS);

        if (choice < 45) {
            stage(producer, 0, partition, staged[producer][partition] = offset);

        } else if (choice < 80) {
            mark(producer, 0, choice < 65);

            for (int i = 0; i < PARTITIONS; i++) {
                committed[i] = MAX(committed[i], choice < 65 ? staged[producer][i] : 0);
                staged[producer][i] = 0;
            }

        } else if (choice < 88) {
            commit_plainly(partition, committed[partition] = offset);

        } else if (choice < 90) {
            delete_group();
            memset(committed, 0, sizeof(committed));
            memset(staged, 0, sizeof(staged));

        } else if (choice < 95) {
            coord_reload(coord_random(3));

        } else {
            coord_expect_replay();
        }

        for (int i = 0; i < PARTITIONS; i++) {
            int64_t highest = MAX(MAX(staged[0][i], staged[1][i]), staged[2][i]);

            assert_int_equal(coord_committed(0, i), committed[i] ?: -1);
            assert_int_equal(is_unstable(i), highest > committed[i]);
        }
    }

    stop(NULL);
}

static void
test_last_record_that_is_not_aborted_counts(void **state)
{
    (void) state;

    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        run(seed);
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, stop)

int
main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_offset_counts_from_its_commit_marker),
        TEST(test_marker_or_load_spoils_a_guard),
        TEST(test_marker_that_is_not_kept_spoils_a_guard_too),
        TEST(test_without_places_only_those_that_have_written_go_on),
        TEST(test_late_marker_leaves_the_next_transaction_open),
        TEST(test_commit_brings_back_nothing_of_a_deleted_topic),
        TEST(test_pending_offset_outlasts_the_retention),
        cmocka_unit_test(test_last_record_that_is_not_aborted_counts),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
