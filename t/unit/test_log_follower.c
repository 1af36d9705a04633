/* A follower's log: copying the leader's, and keeping it in order. */

#include <stdlib.h>

#include "storage/builder.h"
#include "support/txn_rig.h"

#define FOLLOWER (&trio.logs[B])

static bool
count_segment(void *count, const kf_segment_t *segment)
{
    assert_true(segment->size <= 500);
    ++*(int *) count;

    return true;
}

static void
delete_records(int node, int64_t offset)
{
    kf_log_t thread = site_thread(&trio.logs[node]);

    assert_int_equal(
        kf_log_delete_records(&thread, &trio.sites[node].rules, offset, &(int64_t){0}),
        KF_LOG_OK);
}

static kf_log_status_t
retain_nothing(int node)
{
    kf_log_t thread = site_thread(&trio.logs[node]);

    return kf_log_retain(&thread, &trio.sites[node].rules, (kf_retention_t){-1, 0},
                         &(bool){false});
}

TRIO_CASE(test_follower_rolls_its_own_segments_within_one_response)
{
    int count = 0;

    trio.sites[B].rules.segment_bytes = 500;
    trio_fill(20);
    trio_fetch(B);
    trio_expect_copy(B);

    kf_view_t view = site_view(FOLLOWER);

    kf_log_each_segment(FOLLOWER, &view, count_segment, &count);
    assert_int_equal(count, 4);
    trio_restart(B);
    trio_expect_copy(B);
}

TRIO_CASE(test_batch_larger_than_a_followers_segment_is_copied)
{
    trio.sites[B].rules.segment_bytes = 10;
    trio_fill(3);
    trio_fetch(B);
    trio_expect_copy(B);
}

TRIO_CASE(test_batch_that_is_cut_short_is_left_for_the_next_fetch)
{
    trio_fill(2);
    trio_ask(B, SITE_ANSWER_BYTES);

    size_t whole = trio.answer.len;

    for (trio.answer.len = 0; trio.answer.len < whole / 2; trio.answer.len++) {
        assert_int_equal(site_apply(FOLLOWER, &trio.answer), KF_LOG_OK);
        assert_int_equal(trio_end(B), 0);
    }

    trio.answer.len = whole - 1;
    assert_int_equal(site_apply(FOLLOWER, &trio.answer), KF_LOG_OK);
    assert_int_equal(trio_end(B), 1);
}

TRIO_CASE(test_no_flipped_bit_puts_a_wrong_batch_before_the_last)
{
    trio_fill(3);
    trio_ask(B, SITE_ANSWER_BYTES);

    size_t size = trio.answer.len / 3;

    /* A length that grows makes a batch look cut short. */
    for (size_t bit = 8 * size; bit < 16 * size; bit++) {
        bool in_length =
            bit / 8 - size >= KF_BATCH_LENGTH_AT && bit / 8 - size < KF_BATCH_PREFIX_SIZE;

        if (!in_length) {
            trio.answer.records[bit / 8] ^= 1 << bit % 8;
            assert_int_equal(site_apply(FOLLOWER, &trio.answer), KF_LOG_DAMAGED);
            trio.answer.records[bit / 8] ^= 1 << bit % 8;
        }
    }

    assert_int_equal(trio_end(B), 0);
    assert_int_equal(trio.sites[B].errors, 1);
    trio_expect_report(B, "cannot copy the leader's log, which is damaged near offset");
}

TRIO_CASE(test_late_or_repeated_response_is_dropped)
{
    trio_fill(2);
    trio_fetch(B);
    assert_int_equal(site_apply(FOLLOWER, &trio.answer), KF_LOG_OUT_OF_ORDER);

    trio_fill(1);
    trio_ask(B, SITE_ANSWER_BYTES);
    trio_elect(C);
    assert_int_equal(site_apply(FOLLOWER, &trio.answer), KF_LOG_NOT_FOLLOWER);
    trio_elect(B);
    assert_int_equal(site_apply(FOLLOWER, &trio.answer), KF_LOG_NOT_FOLLOWER);
    assert_int_equal(trio_end(B), 2);
}

TRIO_CASE(test_new_leader_knows_a_retry)
{
    site_batch_t batch = {.records = 2, .producer_id = 7};

    trio_fill(1);
    trio_append(batch);
    trio_fetch(B);
    trio_elect(B);
    assert_int_equal(trio_append(batch), 3);
    assert_int_equal(trio.appended.base_offset, 1);
    assert_int_equal(kf_log_acknowledged(FOLLOWER, &trio.appended), KF_LOG_UNREPLICATED);

    batch.sequence = 3;
    assert_int_equal(site_append(FOLLOWER, batch, &trio.appended), KF_LOG_OUT_OF_ORDER);
}

static void
append_with_leaders_time(int64_t producer_id)
{
    const kf_log_rules_t *rules = &trio.sites[A].rules;
    kf_builder_t          builder;
    kf_batch_t            batch;

    kf_builder_init(&builder, 0);
    builder.batch.attributes = KF_BATCH_APPEND_TIME;
    builder.batch.max_timestamp = rules->now_ms;
    builder.batch.producer_id = producer_id;
    builder.batch.producer_epoch = 0;
    builder.batch.base_sequence = 0;
    assert_true(kf_builder_add(&builder, &(kf_record_t){.timestamp = rules->now_ms}));

    uint8_t *bytes = kf_builder_finish(&builder, KF_CODEC_NONE, NULL, &batch);

    assert_int_equal(kf_log_append(&trio.logs[A], rules, bytes, &batch, &trio.appended),
                     KF_LOG_OK);
    free(bytes);
}

TRIO_CASE(test_late_copy_keeps_a_producer_no_longer_if_a_broker_gave_the_time)
{
    const kf_log_rules_t *rules = &trio.sites[B].rules;

    txn_play(&trio.logs[A], "1a 1+ 2b");
    append_with_leaders_time(3);
    trio_append((site_batch_t){.producer_id = 4}); /* its client says 1970 */
    trio_pass_time(rules->producer_expiration_ms);
    trio_catch_up(B);

    for (int late = 0; late < 2; late++, trio_pass_time(1)) {
        kf_log_expire_producers(FOLLOWER, rules);

        for (int id = 1; id <= 4; id++) {
            assert_int_equal(kf_producers_find(kf_log_producers(FOLLOWER), id) != NULL,
                             !late || id == 2 || id == 4);
        }
    }
}

TRIO_CASE(test_follower_reports_only_what_it_has_synced_if_asked)
{
    kf_position_t position;

    trio.sites[B].rules.flush_messages = 1;
    trio_fill(2);
    trio_fetch(B);
    assert_int_equal(kf_log_position(FOLLOWER, &position), KF_LOG_UNSYNCED);
    assert_int_equal(site_job(FOLLOWER, KF_JOB_FLUSH), KF_LOG_OK);
    assert_int_equal(kf_log_position(FOLLOWER, &position), KF_LOG_OK);
    assert_int_equal(position.offset, 2);
    assert_int_equal(disk.log_syncs, 1);
}

TRIO_CASE(test_failed_append_starts_no_epoch)
{
    kf_position_t position;

    trio_fill(1);
    trio_catch_up_all();
    trio_fill(1);
    trio_elect(B);
    disk.full = true;
    assert_int_equal(site_append(FOLLOWER, (site_batch_t){0}, &trio.appended),
                     KF_LOG_FAILED);
    disk.full = false;
    trio_elect(A);
    trio_fetch(B);
    assert_int_equal(site_position(FOLLOWER, &position), KF_LOG_OK);
    assert_int_equal(position.offset, 2);
    assert_int_equal(position.last_epoch, 0);
}

TRIO_CASE(test_copying_survives_a_failure_of_every_operation)
{
    for (int count = 1;; count++) {
        trio_start_over();
        trio.sites[B].rules.segment_bytes = 400;
        trio_fill(5);
        trio_elect(A);
        trio_append((site_batch_t){.producer_id = 7});
        trio_ask(B, SITE_ANSWER_BYTES);

        disk.fail_after = count;
        site_apply(FOLLOWER, &trio.answer);

        bool failed = disk.fail_after == 0;

        disk.fail_after = 0;
        trio_catch_up(B);
        trio_expect_copy(B);
        trio_restart(B);
        trio_expect_copy(B);
        assert_int_equal(trio.sites[B].errors, 0);

        if (!failed) {
            assert_true(count > 20);
            return;
        }
    }
}

TRIO_CASE(test_log_start_is_reported_once_it_is_on_disk)
{
    kf_leadership_t leadership;

    trio.fenced[C] = true;
    trio_set_isr("ab");
    trio_fill(5);
    trio_catch_up(B);
    delete_records(A, 3);
    trio_fetch(B);
    trio_fetch(B);
    assert_int_equal(kf_log_leadership(&trio.logs[A], &leadership), KF_LOG_OK);
    assert_int_equal(kf_isr_low_watermark(&leadership), 0);

    assert_int_equal(FOLLOWER->head->due_ms, trio.sites[B].rules.now_ms);
    trio_checkpoint(B);
    trio_restart(B);
    trio.sites[A].changes = 0;
    trio_fetch(B);
    assert_int_equal(trio.sites[A].changes, 1);
    assert_int_equal(kf_log_leadership(&trio.logs[A], &leadership), KF_LOG_OK);
    assert_int_equal(kf_isr_low_watermark(&leadership), 3);
}

TRIO_CASE(test_follower_behind_the_leaders_start_starts_over_even_within_a_batch)
{
    trio_fill(2);
    trio_catch_up_all();
    trio_set_isr("ac");
    trio_fill(3);
    trio_append((site_batch_t){.records = 4});
    trio_fill(1);
    trio_catch_up(C);
    delete_records(A, 7);

    trio_catch_up(B);
    trio_expect_report(B, "starting over at offset 7");
    trio_checkpoint(B);
    trio_restart(B);
    assert_int_equal(site_view(FOLLOWER).log_start_offset, 7);
    trio_expect_copy(B);
    assert_false(disk_has(trio.sites[B].store.directory, trio_file(0, KF_LOG_FILE)));
    assert_int_equal(trio.sites[B].errors, 0);
}

TRIO_CASE(test_log_that_has_started_over_loads_and_syncs_without_a_segment)
{
    trio.sites[B].rules.flush_messages = 1;
    trio_set_isr("ac");
    trio_fill(5);
    trio_catch_up(C);
    delete_records(A, 3);

    trio_fetch(B);
    assert_int_equal(trio_end(B), 3);
    trio_unload(B);
    trio_catch_up(B);
    trio_expect_copy(B);
    assert_int_equal(trio.sites[B].errors, 0);
}

static void
compact_without_b(void)
{
    trio_set_segment_bytes(400);
    trio_set_isr("ac");

    for (int i = 0; i < 40; i++) {
        trio_append((site_batch_t){.key = i % 5 == 3 ? i : -1});
    }

    trio_catch_up(C);
    trio_compact(A);
}

TRIO_CASE(test_gaps_from_compaction_are_copied)
{
    compact_without_b();
    trio_catch_up(B);
    trio_expect_copy(B);
    trio_restart(B);
    trio_expect_copy(B);
    assert_int_equal(trio.sites[B].errors, 0);
}

TRIO_CASE(test_gap_too_wide_for_an_index_starts_a_segment)
{
    int64_t far = 5000000000;

    for (int copied = 0; copied < 2; copied++) {
        trio_start_over();
        trio_fill(copied);
        trio_fetch(B);
        trio_fill(1);
        trio_ask(B, SITE_ANSWER_BYTES);
        kf_batch_place(trio.answer.records, far, 0);
        assert_int_equal(site_apply(FOLLOWER, &trio.answer), KF_LOG_OK);
        trio_checkpoint(B);
        trio_restart(B);

        kf_view_t  view = kf_view_to_end(site_view(FOLLOWER));
        kf_batch_t batch;

        assert_true(site_read(FOLLOWER, &view, copied ? copied : far, &batch));
        assert_int_equal(batch.base_offset, far);
        assert_int_equal(view.log_start_offset, copied ? 0 : far);
        assert_int_equal(trio.sites[B].errors, 0);
    }
}

TRIO_CASE(test_power_cut_leaves_no_hole)
{
    for (uint64_t seed = 1; seed <= 60; seed++) {
        trio_start_over();
        trio.seed = seed;
        compact_without_b();
        trio_fill(20);

        for (uint32_t fetches = 1 + trio_random(8); fetches > 0; fetches--) {
            trio_fetch(B);

            if (trio_random(5) == 0) {
                trio_checkpoint(B);
            }
        }

        outage_cut_power(trio.sites[B].store.directory, trio_random);
        trio_restart(B);
        trio_catch_up(B);
        trio_expect_copy(B);
        assert_int_equal(trio.sites[B].errors, 0);
    }
}

TRIO_CASE(test_retention_and_compaction_stay_below_the_watermark)
{
    trio_set_segment_bytes(200);

    for (int i = 0; i < 4; i++) {
        trio_append((site_batch_t){0});
    }

    trio_catch_up(B);
    assert_null(site_start_cleaning(&trio.logs[A]));
    assert_null(site_start_cleaning(FOLLOWER));
    assert_int_equal(retain_nothing(B), KF_LOG_OK);
    assert_int_equal(site_view(FOLLOWER).log_start_offset, 0);
}

TRIO_CASE(test_retention_goes_on_although_the_watermark_never_reaches_the_end)
{
    trio_set_segment_bytes(200);

    for (int round = 0; round < 20; round++) {
        trio_catch_up_all();
        trio_fill(2);

        kf_log_status_t status = retain_nothing(A);

        assert_true(status == KF_LOG_OK || status == KF_LOG_BUSY);
    }

    assert_in_range(site_view(&trio.logs[A]).log_start_offset, 32, trio_watermark(A));
    assert_int_equal(trio.sites[A].errors, 0);
}

TRIO_CASE(test_replica_that_is_given_back_waits_for_the_old_heads_jobs)
{
    trio_set_segment_bytes(200);
    trio_fill(6);
    trio_catch_up_all();

    kf_cleaning_t *cleaning = site_start_cleaning(FOLLOWER);

    assert_non_null(cleaning);
    kf_head_retire(&trio.sites[B].store, FOLLOWER->head);
    trio.logs[B] = site_assign(&trio.sites[B], 1, TRIO_FOLDER, trio.topic_id);
    trio_elect(A);
    assert_int_equal(site_job(FOLLOWER, KF_JOB_PREPARE), KF_LOG_BUSY);
    kf_cleaning_free(cleaning);
    trio_expect_copy(B);
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        TRIO_TEST(test_follower_rolls_its_own_segments_within_one_response),
        TRIO_TEST(test_batch_larger_than_a_followers_segment_is_copied),
        TRIO_TEST(test_batch_that_is_cut_short_is_left_for_the_next_fetch),
        TRIO_TEST(test_no_flipped_bit_puts_a_wrong_batch_before_the_last),
        TRIO_TEST(test_late_or_repeated_response_is_dropped),
        TRIO_TEST(test_new_leader_knows_a_retry),
        TRIO_TEST(test_late_copy_keeps_a_producer_no_longer_if_a_broker_gave_the_time),
        TRIO_TEST(test_follower_reports_only_what_it_has_synced_if_asked),
        TRIO_TEST(test_failed_append_starts_no_epoch),
        TRIO_TEST(test_copying_survives_a_failure_of_every_operation),
        TRIO_TEST(test_log_start_is_reported_once_it_is_on_disk),
        TRIO_TEST(test_follower_behind_the_leaders_start_starts_over_even_within_a_batch),
        TRIO_TEST(test_log_that_has_started_over_loads_and_syncs_without_a_segment),
        TRIO_TEST(test_gaps_from_compaction_are_copied),
        TRIO_TEST(test_gap_too_wide_for_an_index_starts_a_segment),
        TRIO_TEST(test_power_cut_leaves_no_hole),
        TRIO_TEST(test_retention_and_compaction_stay_below_the_watermark),
        TRIO_TEST(test_retention_goes_on_although_the_watermark_never_reaches_the_end),
        TRIO_TEST(test_replica_that_is_given_back_waits_for_the_old_heads_jobs),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
