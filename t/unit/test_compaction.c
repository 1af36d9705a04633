/* What compaction keeps, when it runs, and what a crash or a reader sees of its swaps. */

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "storage/keymap.h"
#include "storage/records.h"
#include "support/keyed_rig.h"

#define PLAIN     ((rig_spec_t){0})
#define KEY_BYTES 28

static void
seal(const char *keys)
{
    keyed_append(keys, PLAIN);
    keyed_roll();
}

static void
expect_no_leftovers(void)
{
    assert_false(disk_has(rig.directory, RIG_FOLDER "/swap"));
    assert_false(disk_has(rig.directory, RIG_FOLDER "/cleaned.log.tmp"));
    assert_int_equal(rig.errors, 0);
    assert_null(strstr(rig.reports, "rebuilding"));
}

TEST(test_last_values_stay_and_the_active_segment_is_left_alone)
{
    seal("abc-");
    seal("ab");
    keyed_append("aa", PLAIN);
    assert_true(keyed_clean());
    keyed_expect("..c.abaa");
    assert_int_equal(rig_segment_count(), 2);
    assert_int_equal(rig_view().log_start_offset, 0);

    rig_restart();
    assert_false(keyed_clean());
    keyed_expect("..c.abaa");
    expect_no_leftovers();
}

TEST(test_batch_keeps_its_range_codec_and_producer)
{
    for (kf_codec_t codec = KF_CODEC_NONE; codec <= KF_CODEC_ZSTD; codec++) {
        keyed_start_over();
        rig_lead(rig.leader_epoch + 1);
        keyed_append("aabaa", (rig_spec_t){.codec = codec,
                                           .producer_id = 7,
                                           .producer_epoch = 3,
                                           .sequence = 40});
        seal("a");
        assert_true(keyed_clean());
        keyed_expect("..b..a");

        const kf_batch_t *batch = &keyed.batches[0];

        assert_int_equal(batch->base_offset, 0);
        assert_int_equal(batch->last_offset_delta, 4);
        assert_int_equal(batch->attributes, codec);
        assert_int_equal(batch->leader_epoch, rig.leader_epoch);
        assert_int_equal(batch->max_timestamp, keyed.records[2].timestamp);
        assert_int_equal(batch->producer_id, 7);
        assert_int_equal(batch->producer_epoch, 3);
        assert_int_equal(batch->base_sequence, 40);
    }
}

TEST(test_empty_batch_stays_while_its_producer_lives)
{
    rig_spec_t last = {.codec = KF_CODEC_LZ4, .producer_id = 7, .sequence = 1};

    keyed_append("a", (rig_spec_t){.producer_id = 7});
    keyed_append("aa", last);
    seal("a");
    assert_true(keyed_clean());
    keyed_expect("...a");
    assert_int_equal(keyed.batch_count, 2);
    assert_int_equal(keyed.batches[0].base_offset, 1);
    assert_int_equal(keyed.batches[0].size, KF_BATCH_HEADER_SIZE);
    assert_int_equal(kf_batch_codec(&keyed.batches[0]), KF_CODEC_NONE);

    /* The empty batch alone is enough to know a retry. */
    disk_remove(rig.directory, RIG_FOLDER "/log-state");
    rig_restart();
    assert_int_equal(keyed_append("aa", last), 1);

    rig.rules.now_ms += 2 * rig.rules.producer_expiration_ms;
    kf_log_expire_producers(keyed_log(), &rig.rules);
    seal("b");
    assert_true(keyed_clean());
    keyed_expect("...ab");
    assert_int_equal(keyed.batch_count, 2);
    assert_int_equal(keyed.batches[0].base_offset, 3);
}

TEST(test_tombstone_goes_once_its_horizon_has_passed)
{
    int64_t horizon_ms = (rig.rules.now_ms += 5000) + 1000;

    seal("aAb");
    assert_true(keyed_clean());
    keyed_expect(".Ab");
    assert_int_equal(keyed.batches[0].attributes, KF_BATCH_DELETE_HORIZON);
    assert_int_equal(keyed.batches[0].base_timestamp, horizon_ms);

    rig.rules.now_ms = horizon_ms - 1;
    seal("c");
    assert_true(keyed_clean());
    keyed_expect(".Abc");

    rig.rules.now_ms = horizon_ms;
    seal("C");
    assert_true(keyed_clean());
    keyed_expect("..b.C");
}

TEST(test_longest_tombstone_retention_does_not_wrap)
{
    keyed.compaction.delete_retention_ms = INT64_MAX;
    seal("aA");
    assert_true(keyed_clean());
    seal("b");
    assert_true(keyed_clean());
    keyed_expect(".Ab");
}

TEST(test_dirty_ratio_and_lags_decide_when)
{
    keyed.compaction.min_dirty_ratio = 0.5;
    keyed.compaction.min_lag_ms = 100;
    seal("aabcdefgh");
    assert_false(keyed_clean());

    rig.rules.now_ms += 100;
    seal("a");
    assert_true(keyed_clean());
    keyed_expect(".abcdefgha");

    rig.rules.now_ms += 100;
    assert_false(keyed_clean());

    keyed.compaction.max_lag_ms = 150;
    keyed_append("b", PLAIN);
    assert_false(keyed_clean());

    rig.rules.now_ms += 100;
    assert_true(keyed_clean());
    keyed_expect("..bcdefghab");

    /* Now the active segment has waited for too long. */
    rig.rules.now_ms += 100;
    assert_true(keyed_clean());
    keyed_expect("...cdefghab");
}

TEST(test_more_keys_than_fit_take_several_passes)
{
    int passes = 0;

    keyed.compaction.map_bytes = (size_t) 2 * KEY_BYTES;
    keyed.compaction.min_dirty_ratio = 0.99;
    seal("abcdefabcdef");
    seal("abc");

    for (; keyed_clean(); passes++) {
        rig_restart();
    }

    assert_int_equal(passes, 8);
    keyed_expect(".........defabc");
}

TEST(test_map_tells_many_keys_apart_and_fills_up)
{
    enum {
        KEYS = 20000
    };

    kf_keymap_t *map = kf_keymap_new((size_t) KEYS * KEY_BYTES);
    int64_t      key, offset;
    kf_blob_t    blob = {(uint8_t *) &key, sizeof(key)};

    for (key = 0; key <= KEYS; key++) {
        assert_int_equal(kf_keymap_put(map, blob, key), key < KEYS ? 0 : ENOSPC);
    }

    for (key = 0; key <= KEYS; key++) {
        assert_int_equal(kf_keymap_get(map, blob, &offset), 0);
        assert_int_equal(offset, key < KEYS ? key : -1);
    }

    key = 5;
    assert_int_equal(kf_keymap_put(map, blob, UINT32_MAX), 0);
    assert_int_equal(kf_keymap_put(map, blob, UINT32_MAX + 1LL), ENOSPC);
    assert_int_equal(kf_keymap_get(map, blob, &offset), 0);
    assert_int_equal(offset, UINT32_MAX);
    kf_keymap_free(map);
}

TEST(test_damaged_batch_stops_the_pass_and_is_kept)
{
    bool cleaned;

    seal("aa");
    seal("aa");
    disk_flip(rig.directory, rig_file(0, KF_LOG_FILE), 70, 1);

    uint32_t digest = disk_digest(rig.directory, rig_file(0, KF_LOG_FILE));

    assert_int_equal(keyed_try_clean(&cleaned), KF_LOG_DAMAGED);
    rig_expect_report("cannot compact: 00000000000000000000.log is damaged");
    assert_int_equal(disk_digest(rig.directory, rig_file(0, KF_LOG_FILE)), digest);
    assert_false(keyed_clean());
    assert_int_equal(rig.errors, 1);

    disk_flip(rig.directory, rig_file(0, KF_LOG_FILE), 70, 1);
    rig.rules.now_ms += 3600000;
    assert_true(keyed_clean());
    keyed_expect("...a");
}

TEST(test_damage_among_gaps_hides_no_sound_batch)
{
    kf_slice_t slice;

    for (const char *key = "azbzczdze"; *key != '\0'; key++) {
        keyed_append((char[]){*key, '\0'}, PLAIN);
    }

    seal("z");
    assert_true(keyed_clean());
    disk_flip(rig.directory, rig_file(0, KF_LOG_FILE), 70, 1);
    disk_remove(rig.directory, rig_file(0, KF_OFFSET_INDEX));
    rig_restart();

    rig_view();
    rig_expect_report("is damaged: bytes 0 to 81,");

    for (int64_t offset = 2; offset <= 8; offset += 2) {
        assert_int_equal(rig_locate(offset, 1, &slice), KF_LOG_OK);
        assert_int_equal(slice.position, offset / 2 * 81);
    }
}

static void
disturb(kf_cleaning_t **cleaning)
{
    bool done = false;

    switch (rig_random(12)) {
    case 0:
        keyed_roll();
        break;
    case 1:
        rig.rules.now_ms += rig_random(1500);
        break;
    case 2:
        keyed_expect_last_values();
        break;
    case 3:
        if (rig_random(3) == 0) {
            kf_cleaning_free(*cleaning);
            *cleaning = NULL;
            assert_int_equal(rig.errors, 0);
            rig_restart();
        }
        break;
    case 4:
    case 5:
    case 6:
        keyed_fill(1 + rig_random(3), 12);
        break;
    default:
        rig_view();

        if (*cleaning == NULL) {
            assert_int_equal(
                kf_cleaning_start(keyed_log(), &rig.rules, &keyed.compaction, cleaning),
                KF_LOG_OK);
        }

        for (uint32_t n = rig_random(12); *cleaning && !done && n > 0; n--) {
            assert_int_equal(kf_cleaning_step(*cleaning, rig_random(4000), &done),
                             KF_LOG_OK);
        }
    }

    if (done) {
        kf_cleaning_free(*cleaning);
        *cleaning = NULL;
    }
}

TEST(test_last_value_of_every_key_stays_at_its_offset)
{
    for (uint64_t seed = 1; seed <= 25; seed++) {
        kf_cleaning_t *cleaning = NULL;

        keyed_start_over();
        rig.seed = seed;
        rig.rules.segment_bytes = 300 + rig_random(1500);
        rig.rules.index_interval_bytes = rig_random(600);
        keyed.compaction.map_bytes = (size_t) KEY_BYTES * (6 + rig_random(12));

        for (int step = 0; step < 120; step++) {
            disturb(&cleaning);
        }

        kf_cleaning_free(cleaning);
        seal("a");

        while (keyed_clean()) {
        }

        keyed_expect_compacted();
        assert_int_equal(rig.errors, 0);

        /* Rebuilt indexes lead across the gaps too. */
        disk_remove(rig.directory, rig_file(0, KF_OFFSET_INDEX));
        rig_restart();
        keyed_expect_compacted();
        assert_int_equal(rig.errors, 0);
    }
}

/* Two runs, the first of several segments. */
static void
populate(void)
{
    keyed_start_over();
    rig.rules.segment_bytes = 250;
    seal("abc");
    seal("ab");
    seal("adAefghi");
    seal("bj");
    keyed_append("c", PLAIN);
}

static void
clean(void)
{
    keyed_clean();
}

static void
load(void)
{
    rig_view();
}

static void
expect_pass_to_be_completed(void)
{
    keyed_expect_last_values();
    keyed_clean();
    keyed_expect("..c...dAefghibjc");
    rig_restart();
    keyed_expect("..c...dAefghibjc");
    expect_no_leftovers();
}

TEST(test_swap_survives_a_crash_at_every_operation)
{
    int count = 1;

    for (bool crashed = true; crashed; count++) {
        /* One worker dies, or all do, and then again while they recover. */
        for (int restart = 0; restart < 2; restart++) {
            populate();
            crashed = keyed_crash(clean, count);

            if (restart) {
                rig_restart();
                keyed_crash(load, 1 + count % 24);
            }

            keyed_expect_last_values();
            assert_int_equal(rig.errors, 0);
            expect_pass_to_be_completed();
        }
    }

    assert_true(count > 100);
}

TEST(test_swap_survives_a_failure_of_every_operation)
{
    bool cleaned;

    for (int count = 1;; count++) {
        populate();
        disk.fail_after = count;
        keyed_try_clean(&cleaned);

        if (disk.fail_after > 0) {
            assert_true(cleaned);
            disk.fail_after = 0;
            return;
        }

        rig.rules.now_ms += 100000;
        keyed.compaction.delete_retention_ms = INT64_MAX;
        keyed_expect_last_values();
        keyed_clean();
        rig_restart();
        keyed_expect_compacted();
        assert_int_equal(rig.errors, 0);
    }
}

TEST(test_load_during_a_pass_ends_it_without_loss)
{
    for (int steps = 0;; steps++) {
        kf_cleaning_t  *cleaning;
        kf_log_status_t status = KF_LOG_OK;
        bool            done = false;

        populate();
        kf_cleaning_start(keyed_log(), &rig.rules, &keyed.compaction, &cleaning);

        for (int i = 0; i < steps && !done; i++) {
            assert_int_equal(kf_cleaning_step(cleaning, 1 << 20, &done), KF_LOG_OK);
        }

        kf_view_t view = rig_view();

        view.state = KF_HEAD_UNLOADED;
        kf_log_publish(&rig.log, &view);
        keyed_expect_last_values();
        status = done ? status : kf_cleaning_step(cleaning, 1 << 20, &done);
        assert_int_equal(status, done ? KF_LOG_OK : KF_LOG_UNPREPARED);
        kf_cleaning_free(cleaning);
        expect_pass_to_be_completed();

        if (done) {
            return;
        }
    }
}

TEST(test_fetch_in_progress_keeps_its_bytes)
{
    uint8_t      before[1024], after[1024];
    kf_slice_t   slice;
    kf_handle_t *handle;
    int          fd;

    populate();

    kf_view_t view = rig_view();

    assert_int_equal(rig_locate(0, 1 << 20, &slice), KF_LOG_OK);
    assert_int_equal(kf_log_open_slice(&rig.log, &view, &slice, &handle, &fd), KF_LOG_OK);
    assert_int_equal(pread(fd, before, sizeof(before), 0), slice.available);
    assert_true(keyed_clean());
    assert_int_equal(pread(fd, after, sizeof(after), 0), slice.available);
    assert_memory_equal(before, after, slice.available);
    kf_handle_put(handle);

    /* A slice of the old file is never looked for in the new one. */
    kf_log_t thread = *keyed_log();

    assert_int_equal(kf_log_open_slice(&thread, &view, &slice, &handle, &fd),
                     KF_LOG_LOCKED);
}

static struct {
    kf_log_t     log;
    _Atomic bool stop;
    _Atomic int  reads;
    _Atomic int  faults;
} race;

static bool
slice_is_sound(int fd, const kf_slice_t *slice, int64_t offset)
{
    uint8_t    bytes[1024];
    kf_batch_t batch;

    return slice->first_batch_size <= sizeof(bytes)
           && pread(fd, bytes, slice->first_batch_size, slice->position)
                  == slice->first_batch_size
           && kf_batch_parse(bytes, &batch) && batch.size == slice->first_batch_size
           && kf_batch_intact(bytes, &batch) && kf_batch_last_offset(&batch) >= offset;
}

static void *
read_at_random(void *unused)
{
    kf_log_rules_t rules = {0}; /* at this time a doubt is damage, and rescans nothing */

    for (int64_t n = 0; !race.stop; n += 7919) {
        kf_view_t    view;
        kf_slice_t   slice;
        kf_handle_t *handle;
        int          fd;

        if (kf_log_view(&race.log, &view) != KF_LOG_OK
            || view.log_start_offset == view.high_watermark.offset) {
            continue;
        }

        int64_t         start = view.log_start_offset;
        int64_t         offset = start + n % (view.high_watermark.offset - start);
        kf_log_status_t status =
            kf_log_locate(&race.log, &rules, &view, offset, 1, &slice);

        if (status == KF_LOG_OK
            && (status = kf_log_open_slice(&race.log, &view, &slice, &handle, &fd))
                   == KF_LOG_OK) {
            race.faults += !slice_is_sound(fd, &slice, offset);
            race.reads++;
            kf_handle_put(handle);
        }

        race.faults += status != KF_LOG_OK && status != KF_LOG_LOCKED;
    }

    return unused;
}

TEST(test_readers_race_swaps_and_retention)
{
    pthread_t reader;

    rig.rules.segment_bytes = 600;
    keyed_fill(5, 26);
    race.log = *keyed_log();

    /* The test's disk counts reads, for one thread only. */
    kf_file_ops.preadv2 = preadv2;
    assert_int_equal(pthread_create(&reader, NULL, read_at_random, NULL), 0);

    for (int round = 0; round < 150; round++) {
        keyed_fill(5, 26);
        keyed_clean();
        assert_int_equal(kf_log_retain(keyed_log(), &rig.rules,
                                       (kf_retention_t){-1, 1500}, &(bool){false}),
                         KF_LOG_OK);
    }

    race.stop = true;
    pthread_join(reader, NULL);
    assert_int_equal(race.faults, 0);
    assert_true(race.reads > 0);
    assert_int_equal(rig.errors, 0);
    keyed_expect_last_values();
}

/* An expired segment, two that are not, and the active one. */
static void
write_old_and_new(void)
{
    keyed_start_over();
    keyed_append("ab", PLAIN);
    keyed_roll();
    rig.rules.now_ms += 10000;
    keyed_append("ccd", PLAIN);
    keyed_roll();
    keyed_append("ef", PLAIN);
    keyed_roll();
    keyed_append("g", PLAIN);
}

static void
expire_old(void)
{
    kf_log_retain(keyed_log(), &rig.rules, (kf_retention_t){5000, -1}, &(bool){false});
}

static void
expect_the_new_records(void)
{
    keyed_clean();
    rig_restart();
    assert_in_range(rig_view().log_start_offset, 0, 2);
    keyed_read();
    assert_true(keyed.record_count >= 5);
}

TEST(test_retention_after_an_unfinished_swap_loses_nothing)
{
    kf_cleaning_t *cleaning;
    bool           done = false;

    write_old_and_new();
    kf_cleaning_start(keyed_log(), &rig.rules, &keyed.compaction, &cleaning);

    while (!disk_has(rig.directory, RIG_FOLDER "/swap")) {
        assert_int_equal(kf_cleaning_step(cleaning, 1 << 20, &done), KF_LOG_OK);
    }

    kf_cleaning_free(cleaning);
    expire_old();
    expect_the_new_records();
}

TEST(test_compaction_after_an_unfinished_retention_loses_nothing)
{
    int operation = 1;

    for (write_old_and_new(); keyed_crash(expire_old, operation); write_old_and_new()) {
        expect_the_new_records();
        operation++;
    }

    assert_true(operation > 10);
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        KEYED_TEST(test_last_values_stay_and_the_active_segment_is_left_alone),
        KEYED_TEST(test_batch_keeps_its_range_codec_and_producer),
        KEYED_TEST(test_empty_batch_stays_while_its_producer_lives),
        KEYED_TEST(test_tombstone_goes_once_its_horizon_has_passed),
        KEYED_TEST(test_longest_tombstone_retention_does_not_wrap),
        KEYED_TEST(test_dirty_ratio_and_lags_decide_when),
        KEYED_TEST(test_more_keys_than_fit_take_several_passes),
        KEYED_TEST(test_map_tells_many_keys_apart_and_fills_up),
        KEYED_TEST(test_damaged_batch_stops_the_pass_and_is_kept),
        KEYED_TEST(test_damage_among_gaps_hides_no_sound_batch),
        KEYED_TEST(test_last_value_of_every_key_stays_at_its_offset),
        KEYED_TEST(test_swap_survives_a_crash_at_every_operation),
        KEYED_TEST(test_swap_survives_a_failure_of_every_operation),
        KEYED_TEST(test_load_during_a_pass_ends_it_without_loss),
        KEYED_TEST(test_retention_after_an_unfinished_swap_loses_nothing),
        KEYED_TEST(test_compaction_after_an_unfinished_retention_loses_nothing),
        KEYED_TEST(test_fetch_in_progress_keeps_its_bytes),
        KEYED_TEST(test_readers_race_swaps_and_retention),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
