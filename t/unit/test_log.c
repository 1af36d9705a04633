/* Appending, rolling, looking up and flushing, on a disk that does not fail. */

#include <stdlib.h>
#include <sys/param.h>

#include "support/log_rig.h"

TEST(test_empty_partition_has_no_files)
{
    kf_slice_t slice;

    assert_int_equal(rig_locate(0, 100, &slice), KF_LOG_OK);
    assert_int_equal(slice.available, 0);
    assert_int_equal(rig_locate(1, 100, &slice), KF_LOG_OUT_OF_RANGE);
    assert_int_equal(rig_locate(-1, 100, &slice), KF_LOG_OUT_OF_RANGE);
    assert_int_equal(rig_find(0).offset, -1);
    assert_int_equal(rig_find(KF_LARGEST_TIMESTAMP).offset, -1);
    rig_checkpoint();
    assert_false(disk_has(rig.directory, RIG_FOLDER));
}

TEST(test_batches_come_back_with_their_offset_and_epoch)
{
    kf_batch_t stored;

    rig_lead(7);
    assert_int_equal(rig_append((rig_spec_t){.records = 3}), 0);
    assert_int_equal(rig_append((rig_spec_t){.records = 2, .value_len = 400000}), 3);
    assert_int_equal(rig.appended.end_offset, 5);
    assert_true(kf_batch_parse(rig.batches[1].bytes, &stored));
    assert_int_equal(stored.base_offset, 3);
    assert_int_equal(stored.leader_epoch, 7);
    rig_fill(20);
    rig_expect_all();
    rig_restart();
    rig_expect_all();
    assert_string_equal(rig.reports, "");
}

TEST(test_clean_load_reads_no_records)
{
    rig.rules.segment_bytes = 2000;
    rig_fill(50);
    rig_checkpoint();
    rig_restart();
    disk.log_bytes_read = 0;
    rig_view();
    assert_int_equal(disk.log_bytes_read, 0);
    assert_int_equal(rig.log.head->due_ms, 0);
    rig_expect_all();
}

TEST(test_slice_ends_with_its_segment)
{
    kf_slice_t slice;

    rig_append((rig_spec_t){0});

    uint32_t size = rig.batches[0].batch.size;

    rig.rules.segment_bytes = 2 * (int64_t) size;
    rig_append((rig_spec_t){0});
    assert_int_equal(rig_segment_count(), 1);
    rig_append((rig_spec_t){0});
    assert_int_equal(rig_segment_count(), 2);

    assert_int_equal(rig_locate(0, SIZE_MAX, &slice), KF_LOG_OK);
    assert_int_equal(slice.available, 2 * size);
    assert_true(slice.more_segments);
    assert_int_equal(rig_locate(2, SIZE_MAX, &slice), KF_LOG_OK);
    assert_int_equal(slice.available, size);
    assert_false(slice.more_segments);
    assert_int_equal(rig_try_append((rig_spec_t){.value_len = 200}),
                     KF_LOG_BATCH_TOO_LARGE);
}

TEST(test_segment_rolls_by_the_time_of_its_records)
{
    rig.rules.segment_ms = 1000;
    rig_append((rig_spec_t){.timestamps = {5000}});
    rig_restart();
    rig_append((rig_spec_t){.timestamps = {6000}});
    assert_int_equal(rig_segment_count(), 1);
    rig_append((rig_spec_t){.timestamps = {6001}});
    assert_int_equal(rig_segment_count(), 2);
    rig_expect_all();
}

TEST(test_segment_without_timestamps_rolls_by_the_clock)
{
    rig.rules.segment_ms = 1000;
    rig_append((rig_spec_t){.timestamps = {KF_NO_TIMESTAMP}});
    rig.rules.now_ms += 1000;
    rig_append((rig_spec_t){.timestamps = {KF_NO_TIMESTAMP}});
    assert_int_equal(rig_segment_count(), 1);
    rig.rules.now_ms += 1;
    rig_append((rig_spec_t){.timestamps = {KF_NO_TIMESTAMP}});
    assert_int_equal(rig_segment_count(), 2);
}

TEST(test_segment_rolls_before_an_index_outgrows_its_limit)
{
    rig.rules.index_bytes = 48;
    rig.rules.index_interval_bytes = 0;
    rig_fill(60);
    assert_true(rig_segment_count() >= 60 / 7);

    for (size_t i = 0; i < rig.count; i++) {
        int64_t segment = rig.batches[i].start.segment;

        assert_true(disk_size(rig.directory, rig_file(segment, KF_OFFSET_INDEX)) <= 48);
        assert_true(disk_size(rig.directory, rig_file(segment, KF_TIME_INDEX)) <= 48);
    }

    rig_expect_all();
}

static kf_found_t
model_find(int64_t timestamp)
{
    for (const rig_batch_t *at = rig.batches; at < rig.batches + rig.count; at++) {
        for (int i = 0; i < at->batch.record_count; i++) {
            if (at->timestamps[i] >= timestamp) {
                return (kf_found_t){at->batch.base_offset + i, at->timestamps[i],
                                    at->batch.leader_epoch};
            }
        }
    }

    return (kf_found_t){-1, -1, -1};
}

static void
expect_found(kf_found_t found, kf_found_t expected)
{
    assert_int_equal(found.offset, expected.offset);
    assert_int_equal(found.timestamp, expected.timestamp);
    assert_int_equal(found.leader_epoch, expected.leader_epoch);
}

static void
expect_lookups(void)
{
    int64_t largest = 0;

    for (size_t i = 0; i < rig.count; i++) {
        largest = MAX(largest, rig.batches[i].batch.max_timestamp);
    }

    expect_found(rig_find(KF_LARGEST_TIMESTAMP), model_find(largest));

    for (int i = 0; i < 200; i++) {
        int64_t timestamp = rig_random(largest + 100);

        expect_found(rig_find(timestamp), model_find(timestamp));
    }

    rig_expect_all();
}

TEST(test_lookups_agree_with_a_model)
{
    for (int seed = 1; seed <= 8; seed++) {
        rig_start_over();
        rig.seed = seed;
        rig.rules.segment_bytes = 1000 << rig_random(6);
        rig.rules.index_interval_bytes = rig_random(1500);

        for (int step = 0; step < 30; step++) {
            rig_fill(rig_random(12));
            rig_append((rig_spec_t){.records = 2,
                                    .codec = step % 5,
                                    .timestamps = {1 + rig_random(2000), 1 + step}});

            switch (rig_random(8)) {
            case 0:
                rig_checkpoint();
                break;
            case 1:
                rig_restart();
                break;
            case 2:
                rig_lead(rig.leader_epoch + 1);
                break;
            default:
                assert_string_equal(rig.reports, "");
            }
        }

        expect_lookups();
    }
}

TEST(test_lookups_in_indexes_of_many_pages)
{
    rig.rules.index_interval_bytes = 0;
    rig_fill(2000);
    assert_true(disk_size(rig.directory, rig_file(0, KF_TIME_INDEX)) > 4096);
    expect_lookups();
}

static void
expect_epoch_end(int32_t epoch, int32_t expected_epoch, int64_t expected_offset)
{
    kf_view_t view = rig_view();
    int32_t   found;
    int64_t   offset;

    assert_int_equal(kf_log_epoch_end(&rig.log, &view, epoch, &found, &offset),
                     KF_LOG_OK);
    assert_int_equal(found, expected_epoch);
    assert_int_equal(offset, expected_offset);
}

static void
expect_epochs(void)
{
    static const int32_t at_offset[] = {2, 2, 5, 5, 5, 8};

    kf_view_t view = rig_view();
    int32_t   epoch;

    expect_epoch_end(-1, -1, -1);
    expect_epoch_end(1, 1, 0);
    expect_epoch_end(2, 2, 2);
    expect_epoch_end(4, 2, 2);
    expect_epoch_end(5, 5, 5);
    expect_epoch_end(7, 5, 5);
    expect_epoch_end(8, 8, 5);
    expect_epoch_end(9, -1, -1);

    for (int offset = 0; offset <= 5; offset++) {
        assert_int_equal(kf_log_epoch_at(&rig.log, &view, offset, &epoch), KF_LOG_OK);
        assert_int_equal(epoch, at_offset[offset]);
    }
}

TEST(test_epochs_survive_restarts)
{
    uint8_t *text;
    size_t   len;

    rig_lead(2);
    rig_append((rig_spec_t){.records = 2});
    rig_lead(5);
    rig_append((rig_spec_t){.records = 3});
    rig_lead(8);
    kf_head_take_role(&rig.log, &(kf_casting_t){KF_LOG_FOLLOWER, .leader_epoch = 6});
    expect_epochs();
    rig_restart();
    expect_epochs();
    rig_checkpoint();
    rig_restart();
    expect_epochs();

    assert_int_equal(kf_file_load(rig.directory, RIG_FOLDER "/leader-epoch-checkpoint",
                                  99, &text, &len),
                     0);
    assert_string_equal(text, "0\n2\n2 0\n5 2\n");
    free(text);
}

TEST(test_one_sync_serves_all_who_wait)
{
    kf_slice_t slice;

    rig.rules.flush_messages = 1;

    for (int i = 0; i < 10; i++) {
        rig_append((rig_spec_t){0});
    }

    assert_int_equal(rig_view().high_watermark.offset, 0);
    assert_int_equal(rig_locate(3, 100, &slice), KF_LOG_OK);
    assert_int_equal(slice.available, 0);
    assert_int_equal(rig_find(0).offset, -1);

    assert_int_equal(kf_log_claim(&rig.log, KF_JOB_FLUSH), KF_LOG_OK);
    assert_int_equal(kf_log_claim(&rig.log, KF_JOB_FLUSH), KF_LOG_BUSY);
    rig.changes = 0;
    assert_int_equal(kf_log_run(&rig.log, &rig.rules, KF_JOB_FLUSH), KF_LOG_OK);
    assert_int_equal(disk.log_syncs, 1);
    assert_true(rig.changes > 0);
    assert_int_equal(rig_view().high_watermark.offset, 10);
    rig_expect_all();
}

static void
append_three(void *context)
{
    (void) context;

    for (int i = 0; i < 3; i++) {
        rig_append((rig_spec_t){.value_len = 100});
    }
}

TEST(test_records_that_arrive_during_a_sync_wait_for_the_next)
{
    rig.rules.flush_messages = 1;
    rig.rules.segment_bytes = 400;
    rig_append((rig_spec_t){0});
    disk.during_log_sync = append_three;
    assert_int_equal(rig_job(KF_JOB_FLUSH), KF_LOG_OK);
    assert_int_equal(rig_segment_count(), 2);
    assert_int_equal(rig_view().high_watermark.offset, 1);
    assert_int_equal(rig_job(KF_JOB_FLUSH), KF_LOG_OK);
    assert_int_equal(disk.log_syncs, 3);
    assert_int_equal(rig_view().high_watermark.offset, 4);
    rig_expect_all();
}

static void
note_marked_size(void *size)
{
    kf_segment_t mark;
    int          folder;

    assert_int_equal(kf_file_open(rig.directory, RIG_FOLDER, O_RDONLY, &folder), 0);
    assert_int_equal(kf_segment_read_mark(folder, 0, &mark), 0);
    kf_file_close(&folder);
    *(int64_t *) size = mark.size;
}

TEST(test_mark_promises_only_what_is_synced)
{
    int64_t size = -1;

    rig_append((rig_spec_t){0});
    disk = (disk_t){.during_log_sync = note_marked_size, .context = &size};
    assert_int_equal(rig_job(KF_JOB_FLUSH), KF_LOG_OK);
    assert_int_equal(size, 0);
    disk.during_log_sync = append_three;
    rig_checkpoint();
    note_marked_size(&size);
    assert_int_equal(size, rig.batches[0].batch.size);
}

TEST(test_flush_messages_counts_from_the_last_sync)
{
    rig.rules.flush_messages = 3;

    for (int64_t start = 0; start < 9; start += 3) {
        rig_append((rig_spec_t){.records = 2});
        assert_int_equal(rig_view().high_watermark.offset, start + 2);
        rig_append((rig_spec_t){0});
        assert_int_equal(rig_view().high_watermark.offset, start + 2);
        assert_int_equal(rig_job(KF_JOB_FLUSH), KF_LOG_OK);
        assert_int_equal(rig_view().high_watermark.offset, start + 3);
    }
}

TEST(test_load_syncs_what_a_dead_writer_owed)
{
    rig.rules.flush_messages = 1;
    rig_append((rig_spec_t){0});
    rig_restart();
    assert_int_equal(rig_view().high_watermark.offset, 1);
    assert_int_equal(disk.log_syncs, 1);
}

TEST(test_flush_ms_schedules_a_checkpoint)
{
    int64_t due_ms = rig.rules.now_ms + 50;

    rig.rules.flush_ms = 50;
    rig_append((rig_spec_t){0});
    rig.rules.now_ms += 10;
    rig_append((rig_spec_t){0});
    assert_int_equal(rig.log.head->due_ms, due_ms);
    assert_int_equal(rig.zone->shared.due_ms, due_ms);
    rig_checkpoint();
    assert_int_equal(rig.log.head->due_ms, 0);
}

TEST(test_append_never_waits)
{
    rig_append((rig_spec_t){0});
    assert_int_equal(kf_log_lock(&rig.log), KF_LOG_OK);
    assert_int_equal(rig_try_append((rig_spec_t){0}), KF_LOG_LOCKED);
    rig_expect_all();
    kf_log_unlock(&rig.log);

    assert_int_equal(kf_log_claim(&rig.log, KF_JOB_PREPARE), KF_LOG_OK);
    assert_int_equal(rig_try_append((rig_spec_t){0}), KF_LOG_BUSY);
    rig_expect_all();
    kf_log_abandon(&rig.log, KF_JOB_PREPARE);
    assert_int_equal(rig_append((rig_spec_t){0}), 1);
}

TEST(test_unlock_is_announced_only_to_one_who_found_the_log_locked)
{
    rig_append((rig_spec_t){0});
    rig.changes = 0;

    for (int round = 0; round < 3; round++) {
        assert_int_equal(kf_log_lock(&rig.log), KF_LOG_OK);

        if (round == 1) {
            assert_int_equal(rig_try_append((rig_spec_t){0}), KF_LOG_LOCKED);
        }

        kf_log_unlock(&rig.log);
        assert_int_equal(rig.changes, round >= 1);
    }
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_empty_partition_has_no_files),
        RIG_TEST(test_batches_come_back_with_their_offset_and_epoch),
        RIG_TEST(test_clean_load_reads_no_records),
        RIG_TEST(test_slice_ends_with_its_segment),
        RIG_TEST(test_segment_rolls_by_the_time_of_its_records),
        RIG_TEST(test_segment_without_timestamps_rolls_by_the_clock),
        RIG_TEST(test_segment_rolls_before_an_index_outgrows_its_limit),
        RIG_TEST(test_lookups_agree_with_a_model),
        RIG_TEST(test_lookups_in_indexes_of_many_pages),
        RIG_TEST(test_epochs_survive_restarts),
        RIG_TEST(test_one_sync_serves_all_who_wait),
        RIG_TEST(test_records_that_arrive_during_a_sync_wait_for_the_next),
        RIG_TEST(test_mark_promises_only_what_is_synced),
        RIG_TEST(test_flush_messages_counts_from_the_last_sync),
        RIG_TEST(test_load_syncs_what_a_dead_writer_owed),
        RIG_TEST(test_flush_ms_schedules_a_checkpoint),
        RIG_TEST(test_append_never_waits),
        RIG_TEST(test_unlock_is_announced_only_to_one_who_found_the_log_locked),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
