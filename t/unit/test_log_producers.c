/* Idempotence, and the pool and the tree that hold it. */

#include "support/log_rig.h"

static kf_log_status_t
produce(int64_t id, int16_t epoch, int32_t sequence, int records)
{
    return rig_try_append((rig_spec_t){.records = records,
                                       .producer_id = id,
                                       .producer_epoch = epoch,
                                       .sequence = sequence});
}

static void
expect_offset(kf_log_status_t status, int64_t offset)
{
    assert_int_equal(status, KF_LOG_OK);
    assert_int_equal(rig.appended.base_offset, offset);
}

static void
expect_last_five_of_seven(void)
{
    assert_int_equal(produce(9, 0, 2, 2), KF_LOG_OUT_OF_ORDER);

    for (int sequence = 4; sequence < 14; sequence += 2) {
        expect_offset(produce(9, 0, sequence, 2), sequence);
        assert_int_equal(rig.appended.end_offset, sequence + 2);
        assert_int_equal(rig.appended.original_timestamp, rig.rules.now_ms);
    }

    assert_int_equal(produce(9, 0, 12, 1), KF_LOG_OUT_OF_ORDER);
    assert_int_equal(produce(9, 0, 15, 1), KF_LOG_OUT_OF_ORDER);
    assert_int_equal(rig_view().active.end_offset, 14);
}

TEST(test_last_five_batches_keep_their_offsets)
{
    rig.rules.segment_bytes = 200;

    for (int sequence = 0; sequence < 14; sequence += 2) {
        expect_offset(produce(9, 0, sequence, 2), sequence);

        if (sequence == 8) {
            rig_checkpoint();
        }
    }

    expect_last_five_of_seven();

    /* From log-state and the log, from log-state alone, and from the log alone. */
    rig_restart();
    expect_last_five_of_seven();
    rig_checkpoint();
    rig_restart();
    expect_last_five_of_seven();
    disk_flip(rig.directory, RIG_FOLDER "/log-state", 70, 0);
    rig_restart();
    expect_last_five_of_seven();
    disk_remove(rig.directory, RIG_FOLDER "/log-state");
    rig_restart();
    expect_last_five_of_seven();
    expect_offset(produce(9, 0, 14, 1), 14);
}

TEST(test_sequences_wrap)
{
    expect_offset(produce(1, 0, INT32_MAX - 1, 2), 0);
    expect_offset(produce(2, 0, INT32_MAX, 3), 2);
    rig_restart();
    expect_offset(produce(1, 0, 0, 1), 5);
    assert_int_equal(produce(2, 0, 0, 1), KF_LOG_OUT_OF_ORDER);
    expect_offset(produce(2, 0, 2, 1), 6);
    expect_offset(produce(2, 0, INT32_MAX, 3), 2);
}

TEST(test_new_epoch_starts_at_zero_and_fences_the_old)
{
    expect_offset(produce(1, 3, 0, 1), 0);
    assert_int_equal(produce(1, 4, 1, 1), KF_LOG_OUT_OF_ORDER);
    expect_offset(produce(1, 4, 0, 1), 1);

    for (int round = 0; round < 3; round++) {
        assert_int_equal(produce(1, 3, 0, 1), KF_LOG_OLD_PRODUCER_EPOCH);
        expect_offset(produce(1, 4, 0, 1), 1);

        if (round == 1) {
            rig_checkpoint();
        }

        rig_restart();
    }
}

TEST(test_producer_expires_by_our_clock_and_no_sooner)
{
    rig_spec_t ancient = {.producer_id = 1, .timestamps = {1}};

    rig_append(ancient);
    rig_checkpoint();
    rig.rules.now_ms += rig.rules.producer_expiration_ms;
    rig_restart();
    rig_view();
    kf_log_expire_producers(&rig.log, &rig.rules);
    assert_int_equal(rig_append(ancient), 0);
    rig.rules.now_ms++;
    kf_log_expire_producers(&rig.log, &rig.rules);
    assert_int_equal(rig_append(ancient), 1);
}

TEST(test_load_leaves_out_expired_producers)
{
    expect_offset(produce(1, 0, 0, 1), 0);
    rig_checkpoint();
    expect_offset(produce(2, 0, 0, 1), 1);
    rig.rules.now_ms += 2 * rig.rules.producer_expiration_ms;
    rig_restart();
    rig_view();
    assert_int_equal(rig.log.head->producers, 0);
}

TEST(test_full_pool_refuses_new_producers_and_forgets_none)
{
    const int room = RIG_PRODUCERS / 8 * 7; /* the rest is for loads */

    for (int id = 1; id <= room; id++) {
        expect_offset(produce(id, 0, 0, 1), id - 1);
    }

    assert_int_equal(produce(1000, 0, 0, 1), KF_LOG_FAILED);
    assert_int_equal(produce(1001, 0, 0, 1), KF_LOG_FAILED);
    assert_int_equal(rig.errors, 1);
    rig_expect_report("zone_size");
    rig_checkpoint();
    rig_restart();

    for (int id = 1; id <= room; id++) {
        expect_offset(produce(id, 0, 0, 1), id - 1);
    }

    rig.rules.now_ms += rig.rules.producer_expiration_ms + 1;
    kf_log_expire_producers(&rig.log, &rig.rules);
    expect_offset(produce(1000, 0, 0, 1), room);
}

#define SHARE (RIG_PRODUCERS / 4)

static kf_holder_t
act_as(const char *principal)
{
    return rig.rules.holder = kf_holder(principal, strlen(principal), 1);
}

static int64_t
held_by(kf_holder_t holder)
{
    return kf_holdings_held(&rig.zone->shared.holdings, holder);
}

static void
take_share(int first_id)
{
    for (int id = first_id; id < first_id + SHARE; id++) {
        assert_int_equal(produce(id, 0, 0, 1), KF_LOG_OK);
    }

    assert_int_equal(produce(first_id + SHARE, 0, 0, 1), KF_LOG_FAILED);
    assert_true(rig.appended.over_share);
}

static void
take_census(bool visit)
{
    kf_holdings_begin_census(&rig.zone->shared.holdings);

    if (visit) {
        kf_log_expire_producers(&rig.log, &rig.rules);
        kf_holdings_end_census(&rig.zone->shared.holdings);
    }
}

TEST(test_principal_with_its_share_keeps_it_and_locks_nobody_out)
{
    act_as("User:greedy");
    take_share(1);
    expect_offset(produce(1, 0, 0, 1), 0);
    expect_offset(produce(1, 0, 1, 1), SHARE);

    act_as("User:other");
    take_share(1000);
    assert_int_equal(rig.errors, 0);
}

TEST(test_share_comes_back_with_expiry_and_deletion)
{
    kf_holder_t greedy = act_as("User:greedy");

    take_share(1);
    rig.rules.now_ms += rig.rules.producer_expiration_ms;
    expect_offset(produce(1, 0, 1, 1), SHARE);
    rig.rules.now_ms++;
    take_census(true);
    assert_int_equal(held_by(greedy), 1);
    assert_int_equal(produce(1000, 0, 0, 1), KF_LOG_OK);

    kf_head_retire(&rig.store, rig.log.head);
    assert_true(kf_head_vacate(&rig.store, rig.log.head));
    assert_int_equal(held_by(greedy), 0);
}

TEST(test_census_mends_what_a_kill_left_wrong)
{
    kf_holdings_t *holdings = &rig.zone->shared.holdings;
    kf_holder_t    holder = act_as("User:a");

    for (int id = 1, error = -3; error <= 3; id++, error++) {
        assert_int_equal(produce(id, 0, 0, 1), KF_LOG_OK);
        kf_holdings_add(holdings, holdings->census, holder, error);
        take_census(true);
        take_census(true);
        assert_int_equal(held_by(holder), id);
    }
}

TEST(test_interrupted_census_loses_no_count)
{
    kf_holder_t holder = act_as("User:a");

    take_share(1);

    for (int i = 0; i < 8; i++) {
        take_census(i % 4 == 3);
        assert_int_equal(held_by(holder), SHARE);
    }
}

TEST(test_loaded_producer_counts_from_its_next_batch)
{
    kf_holder_t holder = act_as("User:a");

    take_share(1);
    rig_checkpoint();
    rig_restart();
    rig_view();
    assert_int_equal(held_by(holder), 0);
    expect_offset(produce(2, 0, 0, 1), 1);
    expect_offset(produce(2, 0, 1, 1), SHARE);
    assert_int_equal(held_by(holder), 1);
}

TEST(test_pool_hands_out_each_cell_once)
{
    uint64_t  memory[32] = {0};
    bool      taken[33] = {0};
    int       count = 0;
    kf_pool_t pool;

    kf_pool_init(&pool, memory, sizeof(memory), sizeof(memory[0]));

    for (int step = 0; step < 20000; step++) {
        kf_cell_t cell = 1 + rig_random(32);

        if (taken[cell] && rig_random(3) > 0) {
            assert_int_equal(memory[cell - 1], ~(uint64_t) cell);
            kf_pool_give(&pool, cell);
            taken[cell] = false;
            count--;

        } else if (count == 32) {
            assert_int_equal(kf_pool_take(&pool), 0);

        } else {
            cell = kf_pool_take(&pool);
            assert_in_range(cell, 1, 32);
            assert_false(taken[cell]);
            assert_int_equal(memory[cell - 1], 0);
            memory[cell - 1] = ~(uint64_t) cell;
            taken[cell] = true;
            count++;
        }
    }
}

static void
count_producer(void *count, const kf_producer_t *producer)
{
    (void) producer;
    ++*(int *) count;
}

TEST(test_tree_agrees_with_a_model)
{
    kf_producers_t tree = kf_log_producers(&rig.log);
    int64_t        seen_ms[RIG_PRODUCERS] = {0};

    for (int now = 1; now < 20000; now++) {
        uint32_t index = rig_random(RIG_PRODUCERS);

        /* Half of the ids differ only in their top bits, which makes the tree deep. */
        int64_t        id = index % 2 ? (int64_t) index << 54 : index;
        kf_producer_t *producer = kf_producers_get(tree, id);

        assert_non_null(producer);
        assert_int_equal(producer->id, id);
        assert_int_equal(producer->last_seen_ms, seen_ms[index]);
        producer->last_seen_ms = seen_ms[index] = now;

        if (now % 100 == 0) {
            int64_t cutoff_ms = now - (int64_t) rig_random(1000);
            int     expected = 0, count = 0;

            for (int i = 0; i < RIG_PRODUCERS; i++) {
                seen_ms[i] = seen_ms[i] < cutoff_ms ? 0 : seen_ms[i];
                expected += seen_ms[i] != 0;
            }

            kf_producers_expire(tree, cutoff_ms);
            kf_producers_each(tree, count_producer, &count);
            assert_int_equal(count, expected);
        }
    }
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_last_five_batches_keep_their_offsets),
        RIG_TEST(test_sequences_wrap),
        RIG_TEST(test_new_epoch_starts_at_zero_and_fences_the_old),
        RIG_TEST(test_producer_expires_by_our_clock_and_no_sooner),
        RIG_TEST(test_load_leaves_out_expired_producers),
        RIG_TEST(test_full_pool_refuses_new_producers_and_forgets_none),
        RIG_TEST(test_principal_with_its_share_keeps_it_and_locks_nobody_out),
        RIG_TEST(test_share_comes_back_with_expiry_and_deletion),
        RIG_TEST(test_census_mends_what_a_kill_left_wrong),
        RIG_TEST(test_interrupted_census_loses_no_count),
        RIG_TEST(test_loaded_producer_counts_from_its_next_batch),
        RIG_TEST(test_pool_hands_out_each_cell_once),
        RIG_TEST(test_tree_agrees_with_a_model),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
