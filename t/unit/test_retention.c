/* Retention and DeleteRecords: what goes, what outlives it, and what a crash leaves. */

#include <string.h>

#include "support/keyed_rig.h"

#define PLAIN       ((rig_spec_t){0})
#define BOUNDS_FILE RIG_FOLDER "/log-bounds"

static void
retain(int64_t ms, int64_t bytes)
{
    rig_view();
    assert_int_equal(kf_log_retain(keyed_log(), &rig.rules, (kf_retention_t){ms, bytes},
                                   &(bool){false}),
                     KF_LOG_OK);
}

static int64_t
delete_before(int64_t offset)
{
    int64_t start;

    rig_view();
    assert_int_equal(kf_log_delete_records(keyed_log(), &rig.rules, offset, &start),
                     KF_LOG_OK);
    assert_int_equal(rig_view().log_start_offset, start);

    return start;
}

/* Four segments of one size, at 0, 2, 4 and 6, of which the last is a second old. */
static void
populate(void)
{
    keyed_start_over();

    for (int i = 0; i < 4; i++) {
        keyed_roll();
        keyed_append("ab", (rig_spec_t){.producer_id = 1 + i});
        rig.rules.now_ms += 1000;
    }
}

static void
expect_gone(int64_t segment)
{
    for (int file = KF_LOG_FILE; file <= KF_MARK_FILE; file++) {
        assert_false(disk_has(rig.directory, rig_file(segment, file)));
    }
}

static void
expect_start(int64_t offset)
{
    kf_slice_t slice;

    for (int restart = 0; restart < 2; restart++) {
        assert_int_equal(rig_view().log_start_offset, offset);
        assert_int_equal(rig_locate(offset - 1, 1, &slice), KF_LOG_OUT_OF_RANGE);
        keyed_read();

        for (int64_t at = offset; at < keyed.end_offset; at++) {
            assert_true(keyed.present[at]);
        }

        assert_int_equal(rig.errors, 0);
        rig_restart();
    }
}

TEST(test_segments_expire_by_their_largest_timestamp)
{
    populate();
    retain(4100, -1);
    assert_false(disk_has(rig.directory, BOUNDS_FILE));
    retain(INT64_MAX, INT64_MAX);
    expect_start(0);

    retain(2500, -1);
    expect_gone(0);
    expect_gone(2);
    expect_start(4);
}

TEST(test_segment_without_timestamps_expires_by_its_last_write)
{
    rig_append((rig_spec_t){.timestamps = {KF_NO_TIMESTAMP}});
    retain(60000, -1);
    assert_int_equal(rig_view().log_start_offset, 0);

    rig.rules.now_ms += 120000;
    retain(60000, -1);
    assert_int_equal(rig_view().log_start_offset, 1);
}

TEST(test_size_limit_leaves_at_least_that_much)
{
    populate();

    int64_t size = rig_view().active.size;

    retain(-1, 3 * size + 1);
    expect_start(0);
    retain(-1, 3 * size);
    expect_start(2);
    retain(-1, 1);
    expect_start(6);
}

TEST(test_idle_log_ends_up_empty_and_goes_on)
{
    populate();
    retain(500, -1);
    retain(0, 0);
    assert_int_equal(rig_segment_count(), 1);
    assert_int_equal(rig.zone->shared.cells.taken, 1); /* the epoch */
    expect_gone(6);
    expect_start(8);
    assert_int_equal(keyed_append("c", PLAIN), 8);
    expect_start(8);
}

TEST(test_producers_and_epochs_outlive_their_segments)
{
    int32_t epoch;
    int64_t end_offset;

    populate();
    rig_lead(3);
    keyed_append("c", PLAIN);
    retain(-1, 0);
    rig_restart();

    kf_view_t view = rig_view();

    assert_int_equal(kf_log_epoch_end(&rig.log, &view, 0, &epoch, &end_offset),
                     KF_LOG_OK);
    assert_int_equal(end_offset, 8);
    assert_int_equal(keyed_append("ab", (rig_spec_t){.producer_id = 2}), 2);
    assert_int_equal(keyed.end_offset, 9);
}

TEST(test_full_disk_does_not_stop_retention)
{
    populate();
    rig_checkpoint();

    /* The marks are written in place, which takes no space on a real disk. */
    disk.full = true;
    disk.room = 76;
    retain(2500, -1);
    expect_gone(2);
    disk.full = false;
    rig.errors = 0;
    expect_start(4);
}

TEST(test_deleted_records_stay_deleted)
{
    int64_t start;

    assert_int_equal(delete_before(KF_HIGH_WATERMARK), 0);
    populate();
    assert_int_equal(kf_log_delete_records(keyed_log(), &rig.rules, 9, &start),
                     KF_LOG_OUT_OF_RANGE);
    assert_int_equal(kf_log_delete_records(keyed_log(), &rig.rules, -2, &start),
                     KF_LOG_OUT_OF_RANGE);
    assert_int_equal(delete_before(3), 3);
    assert_int_equal(delete_before(1), 3);
    expect_start(3);

    retain(-1, -1);
    expect_gone(0);
    expect_start(3);

    assert_int_equal(delete_before(KF_HIGH_WATERMARK), 8);
    retain(-1, -1);
    expect_gone(6);
    expect_start(8);
}

TEST(test_log_start_is_not_raised_unless_it_is_synced)
{
    int64_t start;

    populate();
    rig_checkpoint();
    disk.sync_error = EIO;
    assert_int_equal(kf_log_delete_records(keyed_log(), &rig.rules, 3, &start),
                     KF_LOG_FAILED);
    assert_int_equal(rig_view().log_start_offset, 0);
}

TEST(test_lookups_by_time_pass_over_deleted_records)
{
    rig_append((rig_spec_t){.records = 3, .timestamps = {900, 100, 300}});
    rig_append((rig_spec_t){.records = 3, .timestamps = {500, 200, 500}});
    assert_int_equal(rig_find(KF_LARGEST_TIMESTAMP).offset, 0);

    delete_before(1);
    assert_int_equal(rig_find(0).offset, 1);
    assert_int_equal(rig_find(501).offset, -1);
    assert_int_equal(rig_find(KF_LARGEST_TIMESTAMP).offset, 3);

    delete_before(6);
    assert_int_equal(rig_find(0).offset, -1);
    assert_int_equal(rig_find(KF_LARGEST_TIMESTAMP).offset, -1);
}

TEST(test_damaged_bounds_are_reported_and_cost_no_record)
{
    populate();
    delete_before(3);
    retain(-1, -1);
    disk_flip(rig.directory, BOUNDS_FILE, 8, 0);
    rig_restart();
    assert_int_equal(rig_view().log_start_offset, 2);
    rig_expect_report("log-bounds is damaged");

    delete_before(3);
    rig_restart();
    expect_start(3);
}

TEST(test_log_that_lost_its_end_goes_on_from_its_start)
{
    populate();
    delete_before(7);
    disk_remove(rig.directory, rig_file(4, KF_LOG_FILE));
    disk_remove(rig.directory, rig_file(6, KF_LOG_FILE));
    rig_restart();
    keyed.end_offset = 7;
    assert_int_equal(keyed_append("c", PLAIN), 7);
    rig_restart();
    keyed_expect(".......c");
}

TEST(test_segment_lost_after_the_start_is_still_reported)
{
    populate();
    retain(3500, -1);
    disk_remove(rig.directory, rig_file(4, KF_LOG_FILE));
    rig_restart();
    rig_view();
    rig_expect_report("offsets 4 to 5 are in no segment");
}

static void
expire_all(void)
{
    retain(0, -1);
}

static void
delete_five(void)
{
    delete_before(5);
}

static void
crash_throughout(void (*work)(void), int64_t start)
{
    int count = 1;

    for (bool crashed = true; crashed; count++) {
        for (int restart = 0; restart < 2; restart++) {
            populate();
            crashed = keyed_crash(work, count);

            int64_t shown = rig_view().log_start_offset;

            if (restart) {
                rig_restart();
            }

            assert_true(shown == start || (crashed && shown == 0));
            assert_true(rig_view().log_start_offset >= shown);
            keyed_expect_last_values();
            assert_int_equal(keyed_append("ab", (rig_spec_t){.producer_id = 1}), 0);

            work();
            retain(-1, -1);
            expect_start(start);
            expect_gone(0);
            expect_gone(2);
        }
    }

    assert_true(count > 20);
}

TEST(test_retention_survives_a_crash_at_every_operation)
{
    crash_throughout(expire_all, 8);
}

TEST(test_deletion_survives_a_crash_at_every_operation)
{
    crash_throughout(delete_five, 5);
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        KEYED_TEST(test_segments_expire_by_their_largest_timestamp),
        KEYED_TEST(test_segment_without_timestamps_expires_by_its_last_write),
        KEYED_TEST(test_size_limit_leaves_at_least_that_much),
        KEYED_TEST(test_idle_log_ends_up_empty_and_goes_on),
        KEYED_TEST(test_producers_and_epochs_outlive_their_segments),
        KEYED_TEST(test_full_disk_does_not_stop_retention),
        KEYED_TEST(test_deleted_records_stay_deleted),
        KEYED_TEST(test_log_start_is_not_raised_unless_it_is_synced),
        KEYED_TEST(test_lookups_by_time_pass_over_deleted_records),
        KEYED_TEST(test_damaged_bounds_are_reported_and_cost_no_record),
        KEYED_TEST(test_log_that_lost_its_end_goes_on_from_its_start),
        KEYED_TEST(test_segment_lost_after_the_start_is_still_reported),
        KEYED_TEST(test_retention_survives_a_crash_at_every_operation),
        KEYED_TEST(test_deletion_survives_a_crash_at_every_operation),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
