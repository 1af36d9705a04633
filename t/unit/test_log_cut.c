/* Cutting a follower's log back to where it agrees with the leader's. */

#include <unistd.h>

#include "support/trio.h"

#define LOSER     (&trio.logs[A])
#define DIRECTORY (trio.sites[A].store.directory)

static site_batch_t
numbered(int32_t sequence)
{
    return (site_batch_t){.key = sequence % 3, .producer_id = 7, .sequence = sequence};
}

/* A has `shared` batches of producer 7 that are committed, and `own` that B never saw. */
static void
diverge(int shared, int own, bool checkpoints)
{
    for (int i = 0; i < shared + own; i++) {
        trio_append(numbered(i));

        if (i < shared) {
            trio_catch_up_all();
        }

        if (checkpoints) {
            trio_checkpoint(A);
        }
    }

    trio_elect(B);
    trio_fill(3);
}

static void
order_cut(void)
{
    assert_int_equal(trio_ask(A, 1), KF_LOG_OK);
    assert_true(trio.answer.divergence.epoch >= 0);
    assert_int_equal(site_apply(LOSER, &trio.answer), KF_LOG_OK);
}

/* As the next leader, A has to know producer 7 as of `sequence`. */
static void
expect_producer_at(int32_t sequence)
{
    trio_elect(A);
    assert_int_equal(site_append(LOSER, numbered(sequence + 1), &trio.appended),
                     KF_LOG_OUT_OF_ORDER);
    assert_int_equal(trio_append(numbered(sequence - 1)), sequence);

    int64_t end = trio_end(A);

    assert_int_equal(trio_append(numbered(sequence)), end + 1);
}

static void
expect_mended(int32_t sequence)
{
    trio_catch_up(A);
    trio_expect_copy(A);
    assert_int_equal(trio.sites[A].errors, 0);
    trio_restart(A);
    trio_expect_copy(A);
    expect_producer_at(sequence);
    assert_int_equal(trio.sites[A].errors, 0);
}

TRIO_CASE(test_cut_at_every_place_in_a_segment)
{
    for (int shared = 1; shared <= 9; shared++) {
        for (int own = 1; own <= 9; own += 4) {
            for (int checkpoints = 0; checkpoints < 2; checkpoints++) {
                trio_start_over();
                trio_set_segment_bytes(350);
                diverge(shared, own, checkpoints);
                order_cut();
                assert_int_equal(trio_end(A), shared);
                assert_int_equal(trio_watermark(A), shared);
                expect_mended(shared);
            }
        }
    }
}

TRIO_CASE(test_logs_that_took_turns_need_several_cuts)
{
    trio_fill(1);
    trio_catch_up_all();

    for (int turn = 0; turn < 6; turn++) {
        trio_elect(turn % 2 ? B : A);
        trio_fill(2);
    }

    order_cut();
    order_cut();
    trio_catch_up(A);
    trio_expect_copy(A);
}

TRIO_CASE(test_repeated_answer_cuts_nothing_more)
{
    diverge(2, 3, false);
    order_cut();

    site_answer_t first = trio.answer;

    trio_catch_up(A);
    assert_int_equal(trio_end(A), first.asked.offset);
    assert_int_equal(site_apply(LOSER, &first), KF_LOG_OUT_OF_ORDER);
    trio_expect_copy(A);
}

TRIO_CASE(test_cut_reads_only_the_last_segment)
{
    trio_set_segment_bytes(350);
    diverge(62, 2, true);
    order_cut();
    disk.log_bytes_read = 0;
    assert_int_equal(trio_end(A), 62);
    assert_in_range(disk.log_bytes_read, 1, 350);
}

TRIO_CASE(test_cut_keeps_producers_whose_batches_are_gone)
{
    kf_log_t thread = site_thread(LOSER);

    for (int i = 0; i < 3; i++) {
        trio_append(numbered(i));
    }

    trio_catch_up_all();
    kf_log_retain(&thread, &trio.sites[A].rules, (kf_retention_t){-1, 0}, &(bool){false});
    assert_int_equal(site_view(LOSER).log_start_offset, 3);

    for (int i = 3; i < 10; i++) {
        trio_append(numbered(i));
        trio_checkpoint(A);
    }

    trio_elect(B);
    expect_mended(3);
}

/* B was out of the ISR, and has only 5 of the 20 batches that A compacted and saved. */
static void
elect_uncleanly(void)
{
    trio_set_segment_bytes(350);

    for (int i = 0; i < 20; i++) {
        trio_append(numbered(i));

        if (i == 4) {
            trio_catch_up_all();
            trio_set_isr("ac");
        }
    }

    trio_catch_up(C);
    trio_checkpoint(A);
    trio_elect(B);
    trio_fill(3);
}

TRIO_CASE(test_unclean_election_cuts_below_the_watermark_and_log_state)
{
    elect_uncleanly();
    order_cut();
    trio_expect_report(A, "some were committed, and are lost");
    assert_int_equal(trio_watermark(A), 5);
    trio_restart(A);
    assert_true(trio_watermark(A) <= 5);
    expect_mended(5);
}

TRIO_CASE(test_cut_below_what_was_compacted_or_deleted)
{
    for (int deleted = 0; deleted < 2; deleted++) {
        trio_start_over();
        elect_uncleanly();

        kf_log_t thread = site_thread(LOSER);

        trio_compact(A);
        kf_log_delete_records(&thread, &trio.sites[A].rules, deleted ? 9 : 0,
                              &(int64_t){0});
        order_cut();
        assert_true(trio_end(A) <= 5);
        trio_restart(A);
        assert_true(trio_end(A) <= 5);
        trio_catch_up(A);
        trio_expect_copy(A);
        assert_int_equal(site_view(LOSER).log_start_offset, deleted ? 5 : 0);
        assert_int_equal(trio.sites[A].errors, 0);
    }
}

TRIO_CASE(test_fetch_in_progress_never_finds_other_records)
{
    uint8_t byte;

    for (int shared = 0; shared < 2; shared++) {
        trio_start_over();
        diverge(shared, 2, false);

        int      fd = openat(DIRECTORY, trio_file(0, KF_LOG_FILE), O_RDONLY);
        uint32_t size = site_view(LOSER).active.size;
        uint32_t crc = disk_digest(DIRECTORY, trio_file(0, KF_LOG_FILE));
        uint8_t  bytes[512];

        order_cut();
        trio_unload(A);
        trio_catch_up(A);

        if (shared) {
            assert_int_equal(pread(fd, &byte, 1, size / 3), 0);
        } else {
            assert_int_equal(pread(fd, bytes, sizeof(bytes), 0), size);
            assert_int_equal(kf_crc32c(0, bytes, size), crc);
        }

        close(fd);
    }
}

static void
cut_during_sync(void *context)
{
    (void) context;
    order_cut();
    assert_int_equal(site_job(LOSER, KF_JOB_PREPARE), KF_LOG_BUSY);
}

TRIO_CASE(test_cut_waits_for_a_sync)
{
    diverge(3, 3, false);
    disk.during_log_sync = cut_during_sync;
    site_job(LOSER, KF_JOB_CHECKPOINT);
    assert_null(disk.during_log_sync);
    expect_mended(3);
}

TRIO_CASE(test_cut_ends_a_compaction_at_any_step)
{
    for (int steps = 0;; steps++) {
        bool done = false;

        trio_start_over();
        elect_uncleanly();

        kf_cleaning_t *cleaning = site_start_cleaning(LOSER);

        for (int i = 0; i < steps && !done; i++) {
            assert_int_equal(kf_cleaning_step(cleaning, 1 << 20, &done), KF_LOG_OK);
        }

        order_cut();
        assert_int_equal(site_job(LOSER, KF_JOB_PREPARE), KF_LOG_BUSY);
        assert_int_equal(kf_cleaning_step(cleaning, 1 << 20, &(bool){false}),
                         KF_LOG_UNPREPARED);
        kf_cleaning_free(cleaning);
        trio_catch_up(A);
        trio_restart(A);
        assert_int_equal(trio_end(A), trio_end(B));
        assert_int_equal(trio.sites[A].errors, 0);

        if (done) {
            return;
        }
    }
}

TRIO_CASE(test_cut_that_was_ordered_is_done_even_by_a_leader)
{
    diverge(3, 3, false);
    order_cut();
    expect_producer_at(3);
    assert_int_equal(site_view(LOSER).lead_offset, 3);
}

typedef enum {
    CLEAN,
    UNCLEAN,
    BEHIND,
    SITUATIONS
} situation_t;

static void
set_up_cut(situation_t situation)
{
    kf_log_t thread;

    trio_start_over();

    if (situation == UNCLEAN) {
        elect_uncleanly();
    } else {
        trio_set_segment_bytes(350);
        diverge(5, 7, true);
    }

    if (situation == BEHIND) {
        thread = site_thread(&trio.logs[B]);
        trio_set_isr("bc");
        trio_fill(10);
        trio_catch_up(C);
        kf_log_delete_records(&thread, &trio.sites[B].rules, 15, &(int64_t){0});
    }

    trio_ask(A, 1);
    assert_int_equal(trio.answer.status,
                     situation == BEHIND ? KF_LOG_OUT_OF_RANGE : KF_LOG_OK);
    assert_int_equal(site_apply(LOSER, &trio.answer), KF_LOG_OK);
}

static void
expect_cut_to_end_well(situation_t situation)
{
    if (situation != BEHIND) {
        assert_true(trio_end(A) >= 5);
        expect_mended(5);
        assert_int_equal(site_view(LOSER).log_start_offset, 0);
        return;
    }

    trio_catch_up(A);
    assert_int_equal(trio.sites[A].errors, 0);
    trio_restart(A);
    trio_expect_copy(A);
    assert_int_equal(site_view(LOSER).log_start_offset, 15);
}

static void
load(void *context)
{
    (void) context;
    trio.sites[A].store.owner = getpid();
    site_view(LOSER);
}

TRIO_CASE(test_cut_survives_a_crash_at_every_operation)
{
    for (situation_t situation = CLEAN; situation < SITUATIONS; situation++) {
        int count = 1;

        /* One worker dies, or all do, or the power fails. */
        for (bool killed = true; killed; count++) {
            for (int severity = 0; severity < 3; severity++) {
                set_up_cut(situation);
                trio.seed = count;
                killed = outage_kill(load, NULL, count);

                if (severity == 2) {
                    outage_cut_power(DIRECTORY, trio_random);
                }

                if (severity > 0) {
                    trio_restart(A);
                } else {
                    assert_int_equal(trio_end(A), situation == BEHIND ? 15 : 5);
                }

                expect_cut_to_end_well(situation);
            }
        }

        assert_true(count > 40);
    }
}

TRIO_CASE(test_cut_survives_a_failure_of_every_operation)
{
    for (situation_t situation = CLEAN; situation < SITUATIONS; situation++) {
        for (int count = 1, left = 0; left == 0; count++) {
            set_up_cut(situation);
            disk.fail_after = count;
            site_job(LOSER, KF_JOB_PREPARE);
            left = disk.fail_after;
            disk.fail_after = trio.sites[A].errors = 0;
            assert_int_equal(trio_end(A), situation == BEHIND ? 15 : 5);
            expect_cut_to_end_well(situation);
        }
    }
}

static void
fail_syncs(void *context)
{
    (void) context;
    disk.sync_error = EIO;
}

TRIO_CASE(test_failed_sync_of_a_cut_takes_the_log_offline)
{
    kf_view_t view;

    set_up_cut(CLEAN);
    disk.during_log_sync = fail_syncs;
    assert_int_equal(site_job(LOSER, KF_JOB_PREPARE), KF_LOG_FAILED);
    disk.sync_error = 0;
    assert_int_equal(site_try_view(LOSER, &view), KF_LOG_FAILED);
    trio_expect_report(A, "offline after a failed sync");
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        TRIO_TEST(test_cut_at_every_place_in_a_segment),
        TRIO_TEST(test_logs_that_took_turns_need_several_cuts),
        TRIO_TEST(test_repeated_answer_cuts_nothing_more),
        TRIO_TEST(test_cut_reads_only_the_last_segment),
        TRIO_TEST(test_cut_keeps_producers_whose_batches_are_gone),
        TRIO_TEST(test_unclean_election_cuts_below_the_watermark_and_log_state),
        TRIO_TEST(test_cut_below_what_was_compacted_or_deleted),
        TRIO_TEST(test_fetch_in_progress_never_finds_other_records),
        TRIO_TEST(test_cut_waits_for_a_sync),
        TRIO_TEST(test_cut_ends_a_compaction_at_any_step),
        TRIO_TEST(test_cut_that_was_ordered_is_done_even_by_a_leader),
        TRIO_TEST(test_cut_survives_a_crash_at_every_operation),
        TRIO_TEST(test_cut_survives_a_failure_of_every_operation),
        TRIO_TEST(test_failed_sync_of_a_cut_takes_the_log_offline),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
