/* Torn tails are cut, damage is reported and kept, and what is disposable is rebuilt. */

#include <stdlib.h>

#include "storage/cut.h"
#include "support/keyed_rig.h"

#define STATE_FILE RIG_FOLDER "/log-state"

static const char *
log_of(size_t batch)
{
    return rig_file(rig.batches[batch].start.segment, KF_LOG_FILE);
}

static int64_t
end_of(size_t batch)
{
    return (int64_t) rig.batches[batch].start.position + rig.batches[batch].batch.size;
}

static void
expect_all_but(size_t first, size_t last)
{
    for (size_t i = 0; i < rig.count; i++) {
        if (i < first || i > last) {
            rig_expect_batch(i);
        }
    }
}

TEST(test_torn_tail_is_cut_wherever_it_ends)
{
    for (int64_t kept = 0;; kept++) {
        rig_start_over();
        rig.seed = 1;
        rig_fill(2);
        rig_checkpoint();
        rig_append((rig_spec_t){.producer_id = 1});
        rig_append((rig_spec_t){.producer_id = 1, .sequence = 1, .value_len = 30});

        int64_t size = end_of(1) + kept;

        if (size == end_of(3)) {
            break;
        }

        disk_cut(rig.directory, log_of(0), size);
        rig_forget_from(size < end_of(2) ? 2 : 3);
        rig_restart();
        rig_expect_all();
        assert_int_equal(disk_size(rig.directory, log_of(0)), end_of(rig.count - 1));

        /* The retries are each stored once. */
        rig_append((rig_spec_t){.producer_id = 1});
        rig_append((rig_spec_t){.producer_id = 1, .sequence = 1});
        assert_int_equal(rig.count, 4);
        rig_expect_all();
        assert_int_equal(rig.errors, 0);
    }
}

static void
note_cutting(void *cutting)
{
    *(bool *) cutting = disk_has(rig.directory, RIG_FOLDER "/" KF_CUTTING_FILE);
}

TEST(test_cut_of_a_torn_tail_is_synced_by_the_load_after_a_kill)
{
    bool cutting = false;

    rig_fill(5);
    disk_cut(rig.directory, log_of(0), end_of(4) + 100);
    disk.during_log_sync = note_cutting;
    disk.context = &cutting;
    rig_restart();
    rig_view();
    assert_true(cutting);

    for (int killed = 0; killed < 2; killed++) {
        if (killed) {
            disk_put_text(rig.directory, RIG_FOLDER "/" KF_CUTTING_FILE, "");
        }

        rig_restart();
        disk.log_syncs = 0;
        rig_expect_all();
        assert_int_equal(disk.log_syncs, killed);
        note_cutting(&cutting);
        assert_false(cutting);
    }
}

TEST(test_zeros_after_a_power_cut_are_cut)
{
    rig_fill(5);
    disk_cut(rig.directory, log_of(0), end_of(4) + 4096);
    rig_restart();
    rig_expect_all();
    rig_expect_report("cutting 4096 bytes");
    assert_int_equal(rig.errors, 0);
}

TEST(test_torn_segment_takes_later_unsynced_ones_with_it)
{
    rig.rules.segment_bytes = 1000;
    rig_fill(1);
    rig_checkpoint();
    rig_fill(30);

    int64_t last_segment = rig_view().active.base_offset;

    disk_cut(rig.directory, log_of(0), end_of(1) + 10);
    rig_forget_from(2);
    rig_restart();
    rig_expect_all();
    assert_false(disk_has(rig.directory, rig_file(last_segment, KF_LOG_FILE)));
    rig_fill(30);
    rig_restart();
    rig_expect_all();
    assert_string_equal(rig.reports, "");
}

TEST(test_torn_segment_whose_mark_never_reached_the_disk_is_cut)
{
    rig.rules.segment_bytes = 1000;
    rig_fill(30);
    disk_cut(rig.directory, rig_file(0, KF_MARK_FILE), 0);
    disk_cut(rig.directory, log_of(0), end_of(0) + 10);
    rig_forget_from(1);
    rig_restart();
    rig_expect_all();
    assert_int_equal(rig.errors, 0);
}

/* All but the leader epoch, which no checksum and no neighbour can vouch for. */
static int64_t
random_byte_of(size_t batch)
{
    uint32_t at = rig_random(rig_random(2) ? 23 : rig.batches[batch].batch.size - 4);

    return rig.batches[batch].start.position + (at < 12 ? at : at + 4);
}

TEST(test_flipped_bit_is_reported_and_kept_and_costs_one_batch)
{
    rig.rules.segment_bytes = 1500;

    for (int seed = 1; seed <= 300; seed++) {
        rig_start_over();
        rig.seed = seed;
        rig_fill(16);
        rig_checkpoint();

        size_t victim = seed % 3 ? rig_random(16) : 15;

        rig_fill(rig_random(3));

        int64_t end_offset = rig_view().active.end_offset;
        int64_t position = random_byte_of(victim);

        disk_flip(rig.directory, log_of(victim), position, (int) rig_random(8));
        disk_remove(rig.directory, STATE_FILE);

        uint32_t digest = disk_digest(rig.directory, log_of(victim));

        rig_restart();
        assert_int_equal(rig_view().active.end_offset, end_offset);
        rig_expect_report("is damaged");
        assert_int_equal(disk_digest(rig.directory, log_of(victim)), digest);
        rig_fill(2);
        expect_all_but(victim, victim);
        rig_checkpoint();
        rig_restart();
        expect_all_but(victim, victim);
    }
}

/* A clean load reads no records, so it is a reader that meets the damage. */
TEST(test_any_flipped_bit_of_a_header_costs_readers_no_other_batch)
{
    rig.rules.index_interval_bytes = 4096;

    for (int bit = 0; bit < 27 * 8; bit++) {
        rig_start_over();

        /* With 128 bytes each, a flipped length leads to another batch. */
        for (int i = 0; i < 6; i++) {
            rig_append(
                (rig_spec_t){.records = 3, .value_len = 15, .timestamps = {1, 1, 100}});
        }

        assert_int_equal(rig.batches[0].batch.size, 128);
        rig_checkpoint();
        disk_flip(rig.directory, log_of(2), rig.batches[2].start.position + bit / 8,
                  bit % 8);
        rig_restart();
        expect_all_but(2, 2);
    }
}

TEST(test_batch_inside_a_damaged_record_is_not_taken_for_the_log)
{
    static const int flipped_bytes[] = {0, 9, 16, 26, 40};

    for (size_t i = 0; i < sizeof(flipped_bytes) / sizeof(int); i++) {
        rig_batch_t inner = rig_build((rig_spec_t){.records = 2});

        kf_batch_place(inner.bytes, 3, 0);
        rig_start_over();
        rig_append((rig_spec_t){0});
        rig_append((rig_spec_t){.value = inner.bytes, .value_len = inner.batch.size});
        free(inner.bytes);
        rig_fill(6);
        rig_checkpoint();
        disk_flip(rig.directory, log_of(1), end_of(0) + flipped_bytes[i], 0);
        disk_remove(rig.directory, STATE_FILE);
        rig_restart();
        expect_all_but(1, 1);
        assert_int_equal(rig.errors, 1);
    }
}

TEST(test_lost_page_costs_only_the_batches_on_it)
{
    static const uint8_t zeros[512];

    for (int page = 0; page < 10; page++) {
        size_t first = 0, last = 0;
        int    fd;

        rig_start_over();
        rig_fill(60);
        rig_checkpoint();

        while (end_of(first) <= page * 512L) {
            first++;
        }

        while (end_of(last) < (page + 1) * 512L) {
            last++;
        }

        assert_int_equal(kf_file_open(rig.directory, log_of(0), O_WRONLY, &fd), 0);
        assert_int_equal(kf_file_write(fd, zeros, sizeof(zeros), page * 512L), 0);
        kf_file_close(&fd);
        rig_restart();
        rig_fill(3);
        expect_all_but(first, last);
    }
}

TEST(test_two_near_flips_spare_the_batch_between)
{
    for (int seed = 1; seed <= 200; seed++) {
        rig_start_over();
        rig.seed = seed;
        rig_fill(7);
        rig_checkpoint();
        disk_flip(rig.directory, log_of(0), random_byte_of(2), (int) rig_random(8));
        disk_flip(rig.directory, log_of(0), random_byte_of(4), (int) rig_random(8));
        disk_remove(rig.directory, STATE_FILE);
        rig_restart();
        expect_all_but(2, 4);
        rig_expect_batch(3);
    }
}

TEST(test_reader_of_a_damaged_batch_is_told_so)
{
    kf_slice_t slice;

    rig_fill(10);
    rig_checkpoint();
    disk_flip(rig.directory, log_of(4), end_of(3) + KF_BATCH_MAGIC_AT, 0);
    assert_int_equal(rig_locate(rig.batches[4].start.offset, 1, &slice), KF_LOG_DAMAGED);
    assert_int_equal(rig_locate(rig.batches[4].start.offset, 1, &slice), KF_LOG_DAMAGED);
    assert_int_equal(rig.errors, 1);
    expect_all_but(4, 4);
}

TEST(test_damage_and_a_torn_tail_are_told_apart)
{
    rig_fill(4);
    rig_checkpoint();
    rig_fill(1);
    disk_flip(rig.directory, log_of(3), end_of(3) - 1, 0);
    disk_cut(rig.directory, log_of(4), end_of(4) - 1);
    disk_remove(rig.directory, STATE_FILE);
    rig_restart();
    assert_int_equal(rig_view().active.end_offset, rig.batches[4].start.offset);
    assert_int_equal(disk_size(rig.directory, log_of(0)), end_of(3));
    assert_int_equal(rig.errors, 1);
}

TEST(test_offsets_of_missing_synced_records_are_not_reused)
{
    for (int variant = 0; variant < 4; variant++) {
        rig_start_over();
        rig_fill(8);
        rig_checkpoint();

        int64_t end_offset = rig_view().active.end_offset;

        disk_cut(rig.directory, log_of(0), end_of(4) + (variant & 1 ? 65 : 0));

        if (variant & 2) {
            disk_remove(rig.directory, rig_file(0, KF_MARK_FILE));
        }

        rig_restart();
        assert_int_equal(rig_append((rig_spec_t){0}), end_offset);
        rig_expect_report("are missing");
        rig_fill(12);
        expect_all_but(5, 7);
        assert_int_equal(rig_job(KF_JOB_FLUSH), KF_LOG_OK);
        rig_restart();
        expect_all_but(5, 7);
    }
}

TEST(test_missing_segments_are_reported)
{
    rig.rules.segment_bytes = 100;

    for (int i = 0; i < 5; i++) {
        rig_append((rig_spec_t){0});
    }

    rig_checkpoint();
    disk_remove(rig.directory, log_of(1));
    rig_restart();
    expect_all_but(1, 1);
    rig_expect_report("offsets 1 to 1 are in no segment");
    disk_remove(rig.directory, log_of(4));
    rig_restart();
    rig_view();
    rig_expect_report("offsets 4 to 4 are in no segment");
}

TEST(test_missing_segment_does_not_cost_the_unsynced_one_after_it)
{
    rig_fill(2);
    rig.rules.segment_bytes = 100;
    rig_append((rig_spec_t){0});
    keyed_roll();
    rig_checkpoint();
    rig_append((rig_spec_t){0});
    disk_remove(rig.directory, log_of(2));
    rig_restart();
    expect_all_but(2, 2);
    rig_expect_report("are in no segment");
}

TEST(test_what_readers_saw_is_never_cut)
{
    kf_slice_t slice;

    rig_fill(10);
    disk_flip(rig.directory, log_of(4), end_of(3) + KF_BATCH_MAGIC_AT, 0);
    assert_int_equal(rig_locate(rig.batches[4].start.offset, 1, &slice), KF_LOG_DAMAGED);
    expect_all_but(4, 4);
    rig_restart();
    expect_all_but(4, 4);
}

TEST(test_without_a_mark_only_an_unfinished_last_batch_is_cut)
{
    rig_fill(6);
    disk_remove(rig.directory, rig_file(0, KF_MARK_FILE));
    disk_flip(rig.directory, log_of(2), end_of(1) + KF_BATCH_LENGTH_AT + 1, 0);
    disk_cut(rig.directory, log_of(5), end_of(5) - 1);
    rig_forget_from(5);
    rig_restart();
    expect_all_but(2, 2);
    assert_int_equal(rig.errors, 1);
    assert_int_equal(disk_size(rig.directory, log_of(0)), end_of(4));
}

enum {
    DELETED,
    EMPTIED,
    HALVED,
    FLIPPED,
    GARBLED,
    WAYS_TO_SPOIL
};

static void
spoil(const char *name, int way)
{
    uint8_t noise[4096];
    int64_t size = disk_size(rig.directory, name);

    assert_in_range(size, 1, sizeof(noise));

    for (int64_t i = 0; i < size; i++) {
        noise[i] = rig_random(256);
    }

    if (way == DELETED) {
        disk_remove(rig.directory, name);
    } else if (way == FLIPPED) {
        disk_flip(rig.directory, name, rig_random(size), (int) rig_random(8));
    } else if (way == GARBLED) {
        disk_put(rig.directory, name, noise, size);
    } else {
        disk_cut(rig.directory, name, way == HALVED ? size / 2 : 0);
    }
}

static void
fill_two_segments(void)
{
    rig_start_over();
    rig.rules.segment_bytes = 6000;
    rig_fill(60);
    rig_checkpoint();
    assert_int_equal(rig_segment_count(), 2);
}

TEST(test_load_restores_indexes_and_marks_byte_for_byte)
{
    for (int file = KF_OFFSET_INDEX; file <= KF_MARK_FILE; file++) {
        for (int way = 0; way < 2 * WAYS_TO_SPOIL; way++) {
            fill_two_segments();

            uint32_t digest = disk_digest(rig.directory, RIG_FOLDER);

            spoil(rig_file(way % 2 ? rig_view().active.base_offset : 0, file), way / 2);
            rig_restart();
            rig_expect_all();
            assert_int_equal(rig.errors, 0);
            assert_int_not_equal(rig.log.head->due_ms, 0);
            rig_checkpoint();
            assert_int_equal(disk_digest(rig.directory, RIG_FOLDER), digest);
        }
    }
}

TEST(test_load_restores_log_state)
{
    for (int way = 0; way < WAYS_TO_SPOIL; way++) {
        fill_two_segments();

        uint32_t digest = disk_digest(rig.directory, RIG_FOLDER);

        spoil(STATE_FILE, way);
        rig_restart();
        rig_checkpoint();
        assert_int_equal(disk_digest(rig.directory, RIG_FOLDER), digest);
    }
}

TEST(test_index_spoiled_under_a_reader_gives_no_wrong_answer)
{
    kf_found_t expected[40];

    for (int round = 0; round < 12 * WAYS_TO_SPOIL; round++) {
        fill_two_segments();

        for (int i = 0; i < 40; i++) {
            expected[i] = rig_find(1000 + i * 20);
        }

        spoil(rig_file(round & 1 ? rig_view().active.base_offset : 0,
                       round & 2 ? KF_TIME_INDEX : KF_OFFSET_INDEX),
              round % WAYS_TO_SPOIL);
        rig_append((rig_spec_t){.timestamps = {1}, .value_len = 600});
        rig_append((rig_spec_t){.timestamps = {1}});

        for (int i = 0; i < 40; i++) {
            assert_int_equal(rig_find(1000 + i * 20).offset, expected[i].offset);
        }

        rig_expect_all();
        assert_int_equal(rig.errors, 0);
    }
}

#define LARGE_INDEX_ENTRIES 1100

/* Two sealed segments, whose indexes have over 8 KiB each. */
static void
fill_with_large_indexes(void)
{
    rig.rules.index_interval_bytes = 0;
    rig.rules.index_bytes = rig.rules.segment_bytes = 1 << 20;

    while (rig.count <= (size_t) 2 * LARGE_INDEX_ENTRIES) {
        if (rig.count == LARGE_INDEX_ENTRIES) {
            rig.rules.segment_bytes = rig_view().active.size;
        }

        rig_append((rig_spec_t){.value_len = 1});
    }

    rig_checkpoint();
    assert_int_equal(rig_segment_count(), 3);
}

TEST(test_load_passes_over_large_old_indexes_and_a_reader_has_all_mended)
{
    fill_with_large_indexes();

    uint32_t digest = disk_digest(rig.directory, RIG_FOLDER);

    /* A reader gets past one wrong entry by the one before. */
    for (int64_t base = 0; base <= LARGE_INDEX_ENTRIES; base += LARGE_INDEX_ENTRIES) {
        for (int64_t entry = 500; entry <= 501; entry++) {
            disk_flip(rig.directory, rig_file(base, KF_OFFSET_INDEX),
                      entry * KF_OFFSET_ENTRY_SIZE + 7, 2);
        }
    }

    rig_restart();
    rig_view();
    assert_string_equal(rig.reports, "");

    rig_expect_all();
    rig_expect_report("rebuilding the indexes");
    assert_int_equal(rig.errors, 0);
    rig_checkpoint();
    assert_int_equal(disk_digest(rig.directory, RIG_FOLDER), digest);
}

TEST(test_large_old_index_that_is_cut_short_is_rebuilt_by_a_load)
{
    fill_with_large_indexes();

    const char *index = rig_file(0, KF_OFFSET_INDEX);

    disk_cut(rig.directory, index, disk_size(rig.directory, index) - 1);
    rig_restart();
    rig_view();
    rig_expect_report("rebuilding the indexes");
    rig_expect_all();
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_torn_tail_is_cut_wherever_it_ends),
        RIG_TEST(test_cut_of_a_torn_tail_is_synced_by_the_load_after_a_kill),
        RIG_TEST(test_zeros_after_a_power_cut_are_cut),
        RIG_TEST(test_torn_segment_takes_later_unsynced_ones_with_it),
        RIG_TEST(test_torn_segment_whose_mark_never_reached_the_disk_is_cut),
        RIG_TEST(test_flipped_bit_is_reported_and_kept_and_costs_one_batch),
        RIG_TEST(test_any_flipped_bit_of_a_header_costs_readers_no_other_batch),
        RIG_TEST(test_batch_inside_a_damaged_record_is_not_taken_for_the_log),
        RIG_TEST(test_lost_page_costs_only_the_batches_on_it),
        RIG_TEST(test_two_near_flips_spare_the_batch_between),
        RIG_TEST(test_reader_of_a_damaged_batch_is_told_so),
        RIG_TEST(test_damage_and_a_torn_tail_are_told_apart),
        RIG_TEST(test_offsets_of_missing_synced_records_are_not_reused),
        RIG_TEST(test_missing_segments_are_reported),
        RIG_TEST(test_missing_segment_does_not_cost_the_unsynced_one_after_it),
        RIG_TEST(test_what_readers_saw_is_never_cut),
        RIG_TEST(test_without_a_mark_only_an_unfinished_last_batch_is_cut),
        RIG_TEST(test_load_restores_indexes_and_marks_byte_for_byte),
        RIG_TEST(test_load_restores_log_state),
        RIG_TEST(test_load_passes_over_large_old_indexes_and_a_reader_has_all_mended),
        RIG_TEST(test_large_old_index_that_is_cut_short_is_rebuilt_by_a_load),
        RIG_TEST(test_index_spoiled_under_a_reader_gives_no_wrong_answer),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
