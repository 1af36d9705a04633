/* A flipped bit is reported, is never served, and costs no other batch. */

#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "support/txn_rig.h"

#define LOG         (&trio.logs[A])
#define SITE        (&trio.sites[A])
#define DIRECTORY   (SITE->store.directory)
#define MAX_BATCHES 64
#define MINUTE_MS   60000

typedef struct {
    kf_batch_t batch;
    kf_slice_t place;
    uint8_t    bytes[256];
} sound_t;

static sound_t sound[MAX_BATCHES];
static size_t  sound_count;

static void
read_slice(const kf_slice_t *slice, uint8_t *bytes, size_t len)
{
    int fd = openat(DIRECTORY, trio_file(slice->segment, KF_LOG_FILE), O_RDONLY);

    assert_int_equal(pread(fd, bytes, len, slice->position), len);
    close(fd);
}

static kf_log_status_t
fetch(int64_t offset, size_t max_bytes, kf_slice_t *slice, size_t *len)
{
    kf_log_status_t status;

    do {
        kf_view_t view = site_view(LOG);

        status = site_locate(LOG, &view, offset, max_bytes, slice, len);
    } while (site_again(LOG, &status));

    return status;
}

static void
note_sound_batches(void)
{
    size_t len;

    trio_checkpoint(A);
    sound_count = 0;

    for (int64_t offset = 0; offset < trio_end(A); sound_count++) {
        sound_t *each = &sound[sound_count];

        assert_int_equal(fetch(offset, 1, &each->place, &len), KF_LOG_OK);
        assert_true(len <= sizeof(each->bytes) && sound_count + 1 < MAX_BATCHES);
        read_slice(&each->place, each->bytes, len);
        assert_true(kf_batch_parse(each->bytes, &each->batch));
        offset = kf_batch_last_offset(&each->batch) + 1;
    }
}

/* Three leader epochs in three segments.  Compaction leaves gaps of 1, 2 and 4. */
static void
write_log(bool compacted)
{
    static const struct {
        int key, records;
    } batches[] = {{1, 1}, {0, 2}, {2, 1}, {3, 1}, {0, 4}, {4, 1}, {0, 1}, {0, 1}, {5, 1},
                   {0, 1}, {6, 1}, {7, 1}, {0, 4}, {8, 3}, {0, 1}, {9, 2}, {9, 3}};

    txn_alone();
    trio_set_segment_bytes(700);

    for (size_t i = 0; i < sizeof(batches) / sizeof(*batches); i++) {
        trio_append((site_batch_t){batches[i].records, .key = batches[i].key});

        if (i == 3 || i == 9) {
            trio_elect(A);
        }

        if (i == 14) {
            txn_roll(LOG);
        }
    }

    if (compacted) {
        trio_compact(A);
    }

    note_sound_batches();
}

/* From `first` on, a fetch must get sound batches in order, and stop before `victim`. */
static void
expect_sound_from(size_t first, int64_t offset, size_t victim, size_t max_bytes)
{
    uint8_t    bytes[4096];
    kf_slice_t slice;
    size_t     len, next = first;

    while (next < sound_count && next != victim) {
        assert_int_equal(fetch(offset, max_bytes, &slice, &len), KF_LOG_OK);
        assert_true(len >= sound[next].batch.size);
        read_slice(&slice, bytes, len);

        for (size_t at = 0; at < len; at += sound[next++].batch.size) {
            assert_int_not_equal(next, victim);
            assert_memory_equal(bytes + at, sound[next].bytes,
                                MIN(len - at, sound[next].batch.size));

            if (len - at < sound[next].batch.size) {
                break;
            }

            offset = kf_batch_last_offset(&sound[next].batch) + 1;
        }
    }
}

static void
expect_refused(size_t victim)
{
    int64_t    offset = victim ? kf_batch_last_offset(&sound[victim - 1].batch) + 1 : 0;
    kf_slice_t slice;
    size_t     len;

    for (; offset <= kf_batch_last_offset(&sound[victim].batch); offset++) {
        assert_int_equal(fetch(offset, 4096, &slice, &len), KF_LOG_DAMAGED);
    }
}

static void
expect_all_but(size_t victim, size_t max_bytes)
{
    expect_sound_from(0, 0, victim, max_bytes);
    expect_refused(victim);

    for (size_t i = victim + 1; i < sound_count; i++) {
        expect_sound_from(i, sound[i].batch.base_offset, victim, max_bytes);
    }
}

static void
flip(size_t victim, uint32_t bit)
{
    const kf_slice_t *place = &sound[victim].place;

    disk_flip(DIRECTORY, trio_file(place->segment, KF_LOG_FILE),
              place->position + bit / 8, (int) bit % 8);
}

/* The low bits of the offset and the epoch, which stay plausible, and a choice of others.
 */
static bool
is_tried(size_t victim, uint32_t bit)
{
    bool unsummed = bit / 8 == 7 || bit / 8 == 15;

    return victim == 2 || (unsummed && bit % 8 < 3) || (bit + victim) % 37 == 0;
}

static void
flip_each_bit(bool compacted)
{
    write_log(compacted);

    for (size_t victim = 0; victim < sound_count; victim++) {
        for (uint32_t bit = 0; bit < sound[victim].batch.size * 8; bit++) {
            if (!is_tried(victim, bit)) {
                continue;
            }

            trio_start_over();
            disk.uncounted = true;
            write_log(compacted);
            flip(victim, bit);

            /* The second time, a load that a reader asked for has left its files. */
            for (int start = 0; start < 2; start++) {
                trio_restart(A);
                expect_all_but(victim, start ? 200 : 4096);
                trio_expect_report(A, "is damaged");
                trio_checkpoint(A);
            }
        }
    }
}

TRIO_CASE(test_flip_in_any_field_of_any_batch)
{
    flip_each_bit(false);
}

TRIO_CASE(test_flip_in_any_field_of_any_batch_among_gaps)
{
    flip_each_bit(true);
}

TRIO_CASE(test_lookup_by_time_rests_on_no_flipped_bit)
{
    kf_log_t   thread;
    kf_found_t found;

    for (uint32_t bit = 0; bit < KF_BATCH_HEADER_SIZE * 8; bit++) {
        kf_log_status_t status;

        trio_start_over();
        write_log(false);
        flip(2, bit);
        trio_restart(A);
        thread = site_thread(LOG);

        do {
            status = kf_log_find_timestamp(&thread, &SITE->rules,
                                           sound[2].batch.max_timestamp, 4096, &found);
        } while (site_again(LOG, &status));

        assert_int_equal(status, KF_LOG_DAMAGED);
    }
}

TRIO_CASE(test_follower_copies_up_to_a_flipped_epoch_or_offset)
{
    for (int offset = 0; offset < 2; offset++) {
        trio_start_over();
        write_log(true);

        /* Each is a value that the follower could not fault. */
        flip(2, offset ? 7 * 8 : 15 * 8);
        trio_restart(A);
        trio_fetch(B);
        assert_int_equal(trio_end(B), sound[1].batch.base_offset + 1);

        for (int i = 0; i < 2; i++) {
            trio_ask(B, SITE_ANSWER_BYTES);
            site_view(LOG);
        }

        assert_int_equal(trio.answer.status, KF_LOG_DAMAGED);
    }
}

TRIO_CASE(test_compaction_does_not_make_a_moved_batch_sound)
{
    write_log(true);
    flip(2, 7 * 8);
    trio_restart(A);
    trio_fill(3);
    txn_roll(LOG);
    assert_int_equal(txn_try_compact(LOG, 0, 4096), KF_LOG_DAMAGED);
    expect_refused(2);
}

TRIO_CASE(test_wrong_index_entry_is_mended_and_blames_no_batch)
{
    for (int bit = 0; bit < 2 * KF_OFFSET_ENTRY_SIZE * 8; bit++) {
        trio_start_over();
        write_log(true);
        trio_restart(A);
        site_view(LOG);
        disk_flip(DIRECTORY, trio_file(0, KF_OFFSET_INDEX), bit / 8, bit % 8);
        expect_sound_from(0, 0, SIZE_MAX, 4096);
        assert_int_equal(SITE->errors, 0);
    }
}

TRIO_CASE(test_epoch_that_went_back_is_no_damage)
{
    write_log(false);
    trio.leader_epoch = 1;
    trio_restart(A);
    trio_fill(3);
    note_sound_batches();
    trio_restart(A);

    for (size_t i = sound_count; i-- > 0; trio_restart(A)) {
        expect_sound_from(i, sound[i].batch.base_offset, SIZE_MAX, 1);
    }
}

static kf_log_status_t
check_on_loop(int64_t offset, size_t len)
{
    kf_view_t  view = site_view(LOG);
    kf_slice_t slice;

    assert_int_equal(kf_log_locate(LOG, &SITE->rules, &view, offset, len, &slice),
                     KF_LOG_OK);
    len = MIN(len, slice.available);

    return kf_log_check(LOG, &SITE->rules, &view, offset, &slice, &len);
}

/* Gives the bytes that threads read. */
static int64_t
consume(int64_t offset, int64_t end_offset)
{
    kf_slice_t slice;
    size_t     len;

    site_view(LOG);
    disk.log_bytes_read = 0;

    for (; offset < end_offset; offset += 1000) {
        assert_int_equal(fetch(offset, 100000, &slice, &len), KF_LOG_OK);
    }

    return disk.log_bytes_read;
}

#define LARGE_LOG_END 200000

/* About 4 MB, in two segments. */
static void
write_large_log(void)
{
    txn_alone();
    trio_set_segment_bytes(3 << 20);

    for (int key = 0; key < LARGE_LOG_END / 100; key++) {
        trio_append((site_batch_t){100, .key = key});
    }

    trio_checkpoint(A);
}

TRIO_CASE(test_what_was_written_or_checked_since_the_load_is_not_read)
{
    write_large_log();
    assert_int_equal(consume(0, LARGE_LOG_END), 0);

    trio_restart(A);
    trio_fill(1);
    assert_int_equal(check_on_loop(LARGE_LOG_END, 100), KF_LOG_OK);
    assert_int_equal(check_on_loop(LARGE_LOG_END - 1, 100), KF_LOG_COLD);
    assert_in_range(consume(50000, 50001), 100000, 300000);
    assert_int_equal(check_on_loop(50000, 100000), KF_LOG_OK);
    assert_int_equal(check_on_loop(50000, 500000), KF_LOG_COLD);
    assert_int_equal(check_on_loop(49999, 100), KF_LOG_COLD);

    /* More readers than a head keeps stretches for. */
    for (int64_t offset = 0; offset < LARGE_LOG_END; offset += 20000) {
        consume(offset, offset + 1);
    }

    assert_true(consume(0, LARGE_LOG_END) > 0);
    assert_int_equal(consume(0, LARGE_LOG_END + 1), 0);
}

TRIO_CASE(test_compaction_moves_no_unchecked_batch_into_a_checked_stretch)
{
    write_large_log();

    for (int key = 0; key < 100; key++) {
        trio_append((site_batch_t){.key = key});
    }

    txn_roll(LOG);
    trio_restart(A);
    consume(0, 20000);
    assert_int_equal(txn_try_compact(LOG, 0, 1 << 20), KF_LOG_OK);
    assert_int_equal(check_on_loop(15000, 100000), KF_LOG_COLD);
}

TRIO_CASE(test_reader_that_waits_at_damage_causes_no_load_and_few_reports)
{
    write_log(false);
    flip(5, KF_BATCH_HEADER_SIZE * 8);
    trio_restart(A);

    uint32_t generation = site_view(LOG).generation;

    for (int minutes = 1; minutes <= 3; minutes++, trio_pass_time(MINUTE_MS)) {
        expect_all_but(5, 4096);
        expect_refused(5);
        assert_int_equal(SITE->errors, minutes);
    }

    assert_int_equal(site_view(LOG).generation, generation);
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        TRIO_TEST(test_flip_in_any_field_of_any_batch),
        TRIO_TEST(test_flip_in_any_field_of_any_batch_among_gaps),
        TRIO_TEST(test_lookup_by_time_rests_on_no_flipped_bit),
        TRIO_TEST(test_follower_copies_up_to_a_flipped_epoch_or_offset),
        TRIO_TEST(test_compaction_does_not_make_a_moved_batch_sound),
        TRIO_TEST(test_wrong_index_entry_is_mended_and_blames_no_batch),
        TRIO_TEST(test_epoch_that_went_back_is_no_damage),
        TRIO_TEST(test_what_was_written_or_checked_since_the_load_is_not_read),
        TRIO_TEST(test_compaction_moves_no_unchecked_batch_into_a_checked_stretch),
        TRIO_TEST(test_reader_that_waits_at_damage_causes_no_load_and_few_reports),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
