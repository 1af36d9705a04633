/* Who may write in a transaction, what markers do, and the stable offset. */

#include <stdlib.h>

#include "storage/admit.h"
#include "storage/bytes.h"
#include "storage/marker.h"
#include "storage/state.h"
#include "storage/unstable.h"
#include "support/txn_rig.h"

#define LOG   (&trio.logs[A])
#define RULES (trio.sites[A].rules)

static kf_log_status_t
produce(int16_t epoch, int32_t sequence, uint64_t guard)
{
    RULES.guard = guard;

    kf_log_status_t status =
        txn_try_append(LOG, (txn_batch_t){1, epoch, sequence, .key = 'x'});

    RULES.guard = 0;

    return status;
}

static uint64_t
ask(int16_t epoch, int32_t sequence)
{
    assert_int_equal(produce(epoch, sequence, 0), KF_LOG_UNVERIFIED);
    assert_int_not_equal(trio.appended.guard, 0);

    return trio.appended.guard;
}

static void
end(kf_marker_t marker, kf_log_status_t expected)
{
    marker.producer_id = 1;
    assert_int_equal(txn_try_end(LOG, marker), expected);
}

static const kf_producer_t *
producer(int64_t id)
{
    site_view(LOG);

    return kf_producers_find(kf_log_producers(LOG), id);
}

static int32_t
state_version(void)
{
    uint8_t *bytes;
    size_t   len;

    trio_checkpoint(A);
    assert_int_equal(kf_file_load(trio.sites[A].store.directory,
                                  TRIO_FOLDER "/" KF_STATE_FILE, 4096, &bytes, &len),
                     0);

    int32_t version = kf_get32(bytes + 28);

    free(bytes);

    return version;
}

TRIO_CASE(test_marker_has_kafkas_layout_and_no_producer_may_send_one)
{
    static const uint8_t record[] = {32, 0, 0, 0, 8, 0, 0, 0, 1, 12, 0, 0, 0, 0, 1, 2, 0};
    kf_admit_rules_t     rules = {9, .max_message_bytes = 1000, .now_ms = 1000};
    kf_admitted_t        admitted;
    kf_marker_t          marker = {7, 3, 0x102, .commit = true}, parsed;
    kf_batch_t           batch;
    uint8_t             *bytes = kf_marker_build(&marker, 1000, &batch);

    assert_int_equal(batch.size, KF_BATCH_HEADER_SIZE + sizeof(record));
    assert_memory_equal(bytes + KF_BATCH_HEADER_SIZE, record, sizeof(record));
    assert_int_equal(batch.attributes, 0x30);
    assert_int_equal(batch.base_sequence, -1);
    assert_int_equal(batch.max_timestamp, 1000);

    assert_true(kf_marker_parse(bytes, &batch, &parsed));
    assert_true(parsed.producer_id == 7 && parsed.producer_epoch == 3
                && parsed.coordinator_epoch == 0x102 && parsed.commit);
    assert_int_equal(kf_admit(&rules, bytes, batch.size, &admitted),
                     KF_ADMIT_INVALID_RECORD);

    batch.attributes = KF_BATCH_TRANSACTIONAL;
    batch.base_sequence = 0;
    kf_batch_seal(bytes, &batch);
    assert_false(kf_marker_parse(bytes, &batch, &parsed));
    assert_int_equal(kf_admit(&rules, bytes, batch.size, &admitted), KF_ADMIT_OK);
    assert_int_equal(admitted.batch.attributes, KF_BATCH_TRANSACTIONAL);
    free(bytes);
}

TRIO_CASE(test_only_the_first_batch_needs_a_guard)
{
    txn_alone();

    uint64_t guard = ask(0, 0);

    assert_int_equal(trio_end(A), 0);
    assert_false(kf_producer_has_written(producer(1)));
    assert_int_equal(produce(0, 0, guard + 1), KF_LOG_WRONG_TRANSACTION);
    assert_int_equal(produce(0, 0, guard), KF_LOG_OK);
    assert_int_equal(produce(0, 1, 0), KF_LOG_OK);
    assert_int_equal(txn_try_append(LOG, (txn_batch_t){1, 0, 2, .outside = true}),
                     KF_LOG_WRONG_TRANSACTION);

    end((kf_marker_t){.commit = true}, KF_LOG_OK);
    assert_int_equal(produce(0, 1, 0), KF_LOG_OK);
    assert_int_equal(trio.appended.base_offset, 1);
    assert_int_equal(produce(0, 2, guard), KF_LOG_WRONG_TRANSACTION);
    assert_int_not_equal(ask(0, 2), guard);
    assert_int_equal(txn_stable_offset(LOG), 3);
}

TRIO_CASE(test_marker_load_and_election_spoil_a_guard)
{
    txn_alone();

    for (int event = 0; event < 3; event++) {
        uint64_t guard = ask(0, 0);

        if (event == 0) {
            end((kf_marker_t){0}, KF_LOG_OK);
        } else if (event == 1) {
            trio_unload(A);
        } else {
            trio_elect(A);
        }

        assert_int_equal(produce(0, 0, guard), KF_LOG_WRONG_TRANSACTION);
        ask(0, 0);
        assert_int_equal(produce(0, 0, guard), KF_LOG_WRONG_TRANSACTION);
    }

    uint64_t guard = ask(0, 0);

    kf_log_expire_producers(LOG, &RULES);
    assert_int_equal(produce(0, 0, guard), KF_LOG_OK);
}

TRIO_CASE(test_new_producer_cannot_overtake_a_batch_that_was_put_off)
{
    txn_alone();
    RULES.bumping = true;
    assert_int_equal(produce(0, 5, 0), KF_LOG_OUT_OF_ORDER);
    RULES.bumping = false;

    uint64_t guard = ask(0, 6);

    assert_int_equal(ask(0, 5), guard);
    assert_int_equal(produce(0, 6, guard), KF_LOG_OUT_OF_ORDER);
    assert_int_equal(produce(0, 5, guard), KF_LOG_OK);
    assert_int_equal(produce(0, 6, guard), KF_LOG_OK);
}

TRIO_CASE(test_marker_fences_zombies)
{
    txn_play(txn_alone(), "1a 1b");
    end((kf_marker_t){.producer_epoch = 1, .coordinator_epoch = 4}, KF_LOG_OK);

    for (int round = 0; round < 3; round++) {
        assert_int_equal(produce(0, 1, 0), KF_LOG_OLD_PRODUCER_EPOCH);
        assert_int_equal(produce(1, 2, 0), KF_LOG_OUT_OF_ORDER);
        end((kf_marker_t){.coordinator_epoch = 4}, KF_LOG_OLD_PRODUCER_EPOCH);
        end((kf_marker_t){.producer_epoch = 1, .coordinator_epoch = 3},
            KF_LOG_OLD_COORDINATOR_EPOCH);
        assert_int_equal(producer(1)->first_offset, -1);
        assert_int_equal(producer(1)->last_timestamp, RULES.now_ms);

        /* First from the records, then from log-state. */
        if (round > 0) {
            trio_checkpoint(A);
        }

        trio_restart(A);
    }

    assert_int_equal(produce(1, 0, ask(1, 0)), KF_LOG_OK);
    assert_int_equal(producer(1)->first_offset, 3);
}

TRIO_CASE(test_late_repeat_of_a_bumped_marker_ends_nothing)
{
    kf_marker_t marker = {.producer_epoch = 1, .commit = true, .bumped = true};

    txn_play(txn_alone(), "1a");
    RULES.bumping = true;

    /* The next transaction asks before the marker is there, and again after. */
    uint64_t guard = ask(1, 0);

    end(marker, KF_LOG_OK);
    end(marker, KF_LOG_OK);
    assert_int_equal(produce(1, 0, guard), KF_LOG_OK);
    end(marker, KF_LOG_OLD_PRODUCER_EPOCH);
    assert_int_equal(txn_stable_offset(LOG), 3);

    end((kf_marker_t){.producer_epoch = 2, .bumped = true}, KF_LOG_OK);
    txn_expect(LOG, "a");

    guard = ask(2, 0);
    end((kf_marker_t){.producer_epoch = 3, .bumped = true}, KF_LOG_OK);
    assert_int_equal(produce(2, 0, guard), KF_LOG_OLD_PRODUCER_EPOCH);
}

TRIO_CASE(test_guard_does_not_outlive_the_transaction_that_it_opened)
{
    txn_alone();
    RULES.bumping = true;

    uint64_t guard = ask(0, 0);

    assert_int_equal(produce(0, 0, guard), KF_LOG_OK);
    end((kf_marker_t){0}, KF_LOG_OK);
    assert_int_equal(produce(0, 1, guard), KF_LOG_WRONG_TRANSACTION);
}

TRIO_CASE(test_vetted_batches_need_no_guard_or_sequence_and_still_count)
{
    txn_alone();
    RULES.vetted = true;
    assert_int_equal(produce(2, -1, 0), KF_LOG_OK);
    assert_int_equal(produce(2, -1, 0), KF_LOG_OK);
    trio_checkpoint(A);
    trio_restart(A);
    RULES.vetted = false;
    assert_int_equal(produce(1, 0, 0), KF_LOG_OLD_PRODUCER_EPOCH);
    RULES.vetted = true;
    assert_int_equal(txn_stable_offset(LOG), 0);
    end((kf_marker_t){.producer_epoch = 3, .commit = true}, KF_LOG_OK);
    assert_int_equal(produce(3, -1, 0), KF_LOG_OK);
    txn_expect(LOG, "xx");
}

TRIO_CASE(test_marker_needs_no_share)
{
    txn_alone();
    RULES.holder = 5;

    for (int64_t id = 2;
         txn_try_append(LOG, (txn_batch_t){id, .outside = true}) == KF_LOG_OK; id++) {
    }

    assert_true(trio.appended.over_share);
    end((kf_marker_t){0}, KF_LOG_OK);
}

TRIO_CASE(test_producer_in_a_transaction_never_expires)
{
    txn_play(txn_alone(), "2a 1b 2+");
    trio_pass_time(2 * RULES.producer_expiration_ms);

    for (int round = 0; round < 3; round++) {
        if (round == 0) {
            kf_log_expire_producers(LOG, &RULES);
        } else {
            trio_restart(A);
        }

        assert_null(producer(2));
        assert_int_equal(producer(1)->first_offset, 1);
        assert_int_equal(txn_stable_offset(LOG), 1);

        if (round == 1) {
            trio_checkpoint(A);
        }
    }
}

TRIO_CASE(test_state_keeps_its_first_version_until_there_is_a_transaction)
{
    txn_append(txn_alone(), (txn_batch_t){2, .outside = true});
    assert_int_equal(state_version(), 1);
    trio_restart(A);
    assert_int_equal(producer(2)->first_offset, -1);
    assert_int_equal(producer(2)->coordinator_epoch, -1);
    assert_int_equal(producer(2)->last_timestamp, RULES.now_ms);

    txn_play(LOG, "9a 3b 1c");
    assert_int_equal(state_version(), 2);
    trio_restart(A);
    txn_play(LOG, "9+");
    assert_int_equal(txn_stable_offset(LOG), 2);
}

TRIO_CASE(test_stable_offset_waits_for_the_marker_to_be_replicated)
{
    txn_play(LOG, "0a 1b 2c 0d");
    trio_catch_up_all();
    txn_play(LOG, "1+");

    for (int round = 0; round < 3; round++) {
        assert_int_equal(trio_watermark(A), 4);
        txn_expect(LOG, "a");

        if (round > 0) {
            trio_checkpoint(A);
        }

        trio_unload(A);
    }

    trio_fetch(B);
    trio_fetch(C);
    trio_fetch(B);
    txn_expect(&trio.logs[B], "a");

    int changes = trio.sites[A].changes;

    trio_fetch(C);
    assert_true(trio.sites[A].changes > changes);
    txn_expect(LOG, "ab");
    txn_expect(&trio.logs[C], "ab");
}

TRIO_CASE(test_cut_marker_opens_its_transaction_again)
{
    txn_play(LOG, "0a 1b");
    trio_catch_up_all();
    txn_play(LOG, "1-");
    trio_checkpoint(A);
    trio_elect(B);
    trio_catch_up_all();
    assert_int_equal(txn_stable_offset(LOG), 1);
    assert_false(disk_has(trio.sites[A].store.directory, trio_file(0, KF_ABORT_INDEX)));

    txn_play(&trio.logs[B], "1+");
    trio_catch_up_all();
    txn_expect(LOG, "ab");
}

TRIO_CASE(test_endings_are_limited_and_leave_nothing_behind)
{
    const kf_pool_t *cells = &trio.sites[A].zone->shared.cells;

    txn_play(LOG, "0a");

    int64_t taken = cells->taken;

    for (int i = 0; i < KF_MAX_ENDINGS + 50; i++) {
        txn_play(LOG, "1a 1+");
    }

    assert_int_equal(cells->taken - taken, KF_MAX_ENDINGS - 1);

    while (trio_watermark(A) < trio_end(A)) {
        assert_true(txn_stable_offset(LOG) % 2 == 1 || trio_watermark(A) == 0);
        trio_fetch(B);
        trio_fetch(C);
    }

    assert_int_equal(txn_stable_offset(LOG), trio_end(A));
    assert_int_equal(cells->taken, taken);
}

TRIO_CASE(test_stable_offset_is_never_below_the_log_start)
{
    kf_log_t thread = site_thread(txn_alone());
    int64_t  start;
    bool     more;

    txn_play(LOG, "1a | 1b 0c");
    assert_int_equal(kf_log_delete_records(&thread, &RULES, 1, &start), KF_LOG_OK);
    assert_int_equal(kf_log_retain(&thread, &RULES, (kf_retention_t){-1, -1}, &more),
                     KF_LOG_OK);
    trio_restart(A);
    assert_int_equal(txn_stable_offset(LOG), 1);
    txn_play(LOG, "1-");
    txn_expect(LOG, "c");
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        TRIO_TEST(test_marker_has_kafkas_layout_and_no_producer_may_send_one),
        TRIO_TEST(test_only_the_first_batch_needs_a_guard),
        TRIO_TEST(test_marker_load_and_election_spoil_a_guard),
        TRIO_TEST(test_new_producer_cannot_overtake_a_batch_that_was_put_off),
        TRIO_TEST(test_marker_fences_zombies),
        TRIO_TEST(test_late_repeat_of_a_bumped_marker_ends_nothing),
        TRIO_TEST(test_guard_does_not_outlive_the_transaction_that_it_opened),
        TRIO_TEST(test_vetted_batches_need_no_guard_or_sequence_and_still_count),
        TRIO_TEST(test_marker_needs_no_share),
        TRIO_TEST(test_producer_in_a_transaction_never_expires),
        TRIO_TEST(test_state_keeps_its_first_version_until_there_is_a_transaction),
        TRIO_TEST(test_stable_offset_waits_for_the_marker_to_be_replicated),
        TRIO_TEST(test_cut_marker_opens_its_transaction_again),
        TRIO_TEST(test_endings_are_limited_and_leave_nothing_behind),
        TRIO_TEST(test_stable_offset_is_never_below_the_log_start),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
