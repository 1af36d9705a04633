/* The index of aborted transactions: its faults, its searches, and compaction. */

#include <stdlib.h>
#include <unistd.h>

#include "cli/verify.h"
#include "storage/bytes.h"
#include "support/txn_rig.h"

#define LOG       (&trio.logs[A])
#define RULES     (trio.sites[A].rules)
#define DIRECTORY (trio.sites[A].store.directory)
#define DELETE_MS 1000

/* Segments at 0, 3 and 7.  The aborts in the last two began in the first. */
#define SPREAD      "1a 2b 3c | 3+ 1- 1d 1+ | 0e 2f 2- 2g 2+"
#define SPREAD_KEYS "cdeg"

static const char *
index_of(int64_t segment)
{
    return trio_file(segment, KF_ABORT_INDEX);
}

static void
expect_findings(int64_t damage, int64_t notes)
{
    kf_verify_t found = {DIRECTORY, .folder_name = TRIO_FOLDER};

    assert_int_equal(kf_file_open(DIRECTORY, TRIO_FOLDER, O_RDONLY, &found.folder), 0);
    kf_verify_partition(&found);
    kf_file_close(&found.folder);
    assert_int_equal(found.findings[KF_VERIFY_DAMAGE], damage);
    assert_int_equal(found.findings[KF_VERIFY_NOTE], notes);
    assert_int_equal(found.findings[KF_VERIFY_UNREADABLE], 0);
}

static void
expect_sound(const char *keys)
{
    txn_expect(LOG, keys);
    trio_checkpoint(A);
    expect_findings(0, 0);
}

static void
start_with(const char *script)
{
    trio_start_over();
    txn_play(txn_alone(), script);
}

/* For each batch: a record 'r', a marker 'm' or one with a delete horizon 'h'; empty '_'.
 */
static void
expect_batches(const char *expected)
{
    kf_view_t  view = site_view(LOG);
    kf_batch_t batch;
    char       found[64] = "";

    for (int64_t offset = 0; site_read(LOG, &view, offset, &batch);
         offset = batch.base_offset + 1) {
        memset(found + offset, '.', batch.base_offset - offset);
        found[batch.base_offset] =
            (char) (batch.record_count == 0                      ? '_'
                    : !kf_batch_is_control(&batch)               ? 'r'
                    : batch.attributes & KF_BATCH_DELETE_HORIZON ? 'h'
                                                                 : 'm');
    }

    assert_string_equal(found, expected);
}

static void
compact(void)
{
    assert_int_equal(txn_try_compact(LOG, DELETE_MS, 4096), KF_LOG_OK);
}

TRIO_CASE(test_index_has_kafkas_layout_on_every_replica)
{
    static const int64_t expected[][4] = {{1, 0, 4, 1}, {2, 1, 9, 10}};
    uint8_t             *bytes;
    size_t               len;

    txn_play(LOG, "1a 2b 3c 3+ 1- 1- 4- 0e 2f 2- | 1a 1+");
    trio_catch_up_all();
    trio_restart(C);
    trio_catch_up(C);
    txn_expect(&trio.logs[C], "cea");
    assert_false(disk_has(DIRECTORY, index_of(10)));

    TRIO_EACH (node) {
        assert_int_equal(kf_file_load(trio.sites[node].store.directory, index_of(0), 999,
                                      &bytes, &len),
                         0);
        assert_int_equal(len, 68);

        for (size_t i = 0; i < 8; i++) {
            assert_int_equal(kf_get16(bytes + i / 4 * 34), 0);
            assert_int_equal(kf_get64(bytes + i / 4 * 34 + 2 + i % 4 * 8),
                             expected[i / 4][i % 4]);
        }

        free(bytes);
    }
}

static void
spoil(int how)
{
    if (how == 0) {
        disk_remove(DIRECTORY, index_of(7));
    } else if (how == 1) {
        disk_cut(DIRECTORY, index_of(7), 20);
    } else {
        disk_flip(DIRECTORY, index_of(7), how * 8 - 7, 0); /* in each field */
    }
}

TRIO_CASE(test_spoilt_index_is_found_and_rebuilt_by_loads_and_by_readers)
{
    for (int how = 0; how < 12; how++) {
        start_with(SPREAD);
        trio_checkpoint(A);
        trio_restart(A);

        if (how % 2) {
            site_view(LOG);
        }

        uint32_t digest = disk_digest(DIRECTORY, index_of(7));

        spoil(how / 2);
        expect_findings(1, 0);
        expect_sound(SPREAD_KEYS);
        trio_expect_report(A, "rebuilding 00000000000000000007.txnindex");
        assert_int_equal(disk_digest(DIRECTORY, index_of(7)), digest);
    }
}

TRIO_CASE(test_index_is_rebuilt_whatever_else_is_lost)
{
    for (int lost = 0; lost < 16; lost++) {
        start_with(SPREAD);
        trio_checkpoint(A);

        for (int bit = 0; bit < 4; bit++) {
            if (lost >> bit & 1) {
                disk_remove(DIRECTORY, bit == 0   ? TRIO_FOLDER "/" KF_STATE_FILE
                                       : bit == 1 ? trio_file(7, KF_MARK_FILE)
                                       : bit == 2 ? trio_file(7, KF_OFFSET_INDEX)
                                                  : index_of(3));
            }
        }

        disk_remove(DIRECTORY, index_of(7));
        trio_restart(A);
        expect_sound(SPREAD_KEYS);
    }
}

TRIO_CASE(test_rebuild_reads_back_no_further_than_it_must)
{
    start_with("0a | 0b | 1c 1- 2d | 0e | 2-");
    trio_checkpoint(A);
    disk_remove(DIRECTORY, index_of(6));
    trio_restart(A);
    expect_sound("abe");
    trio_expect_report(A, "reading 2 earlier segments");
}

TRIO_CASE(test_clean_load_reads_no_records_and_takes_short_marks)
{
    start_with(SPREAD);
    trio_checkpoint(A);
    disk_cut(DIRECTORY, trio_file(0, KF_MARK_FILE), 76);
    trio_restart(A);
    disk.log_bytes_read = 0;
    site_view(LOG);
    assert_int_equal(disk.log_bytes_read, 0);
    assert_string_equal(trio.sites[A].reports, "");

    /* One with aborts cannot pass for a short one. */
    disk_cut(DIRECTORY, trio_file(3, KF_MARK_FILE), 76);
    trio_restart(A);
    expect_sound(SPREAD_KEYS);
}

TRIO_CASE(test_failed_abort_leaves_no_entry)
{
    for (size_t room = 0; room < 34 + 78; room += 17) {
        start_with("1a");
        disk.full = true;
        disk.room = room;
        assert_int_equal(txn_try_end(LOG, (kf_marker_t){.producer_id = 1}),
                         KF_LOG_FAILED);
        disk.full = false;
        assert_int_equal(txn_stable_offset(LOG), 0);
        txn_play(LOG, "1+ | 1b 1-");
        expect_sound("a");
    }
}

static void
abort_and_checkpoint(void *context)
{
    (void) context;
    trio.sites[A].store.owner = getpid();
    txn_play(LOG, "1-");
    trio_checkpoint(A);
}

TRIO_CASE(test_kill_or_power_cut_never_parts_a_marker_from_its_entry)
{
    bool killed = true;

    for (int count = 1; killed; count++) {
        for (int power_cut = 0; power_cut < 2; power_cut++) {
            start_with("1a 0b |");
            trio_checkpoint(A);
            trio.seed = count;
            killed = outage_kill(abort_and_checkpoint, NULL, count);

            if (power_cut) {
                outage_cut_power(DIRECTORY, trio_random);
                trio_restart(A);
            }

            txn_play(LOG, "0c");

            bool aborted = trio_end(A) == 4;

            txn_play(LOG, "1+");
            expect_sound(aborted ? "bc" : "abc");
        }
    }
}

static bool
count_aborted(void *count, const kf_aborted_t *aborted)
{
    (void) aborted;

    return ++*(int *) count > 0;
}

static kf_log_status_t
list(const kf_log_t *log, int64_t offset, size_t len, int *count)
{
    kf_view_t  view = kf_view_to_stable(site_view(log));
    kf_slice_t slice;
    bool       cold = disk.cold;

    disk.cold = false;
    assert_int_equal(kf_log_locate(log, &RULES, &view, offset, len, &slice), KF_LOG_OK);
    disk.cold = cold;
    *count = 0;

    return kf_log_each_aborted(log, &RULES, &view, offset, &slice, len, count_aborted,
                               count);
}

TRIO_CASE(test_search_reads_little_and_never_blocks_the_loop)
{
    kf_log_t thread = site_thread(txn_alone());
    int      count;

    txn_play(LOG, "1a 1+");
    disk.cold = true;
    assert_int_equal(list(LOG, 0, 100, &count), KF_LOG_OK);
    disk.cold = false;

    for (int i = 0; i < 18000; i++) {
        txn_play(LOG, i == 9000 ? "2b 1a 1-" : "1a 1-");
    }

    txn_play(LOG, "2-");

    /* The loop may read less than half of this index, so a thread has to sum it up. */
    assert_int_equal(list(LOG, 2, 1000, &count), KF_LOG_COLD);
    assert_int_equal(list(&thread, 2, 1000, &count), KF_LOG_OK);

    for (int64_t offset = 2; offset < 17000; offset += 1001) {
        assert_int_equal(list(LOG, offset, 1000, &count), KF_LOG_OK);
        assert_in_range(count, 6, 10);
    }

    assert_int_equal(list(LOG, 18002, 1, &count), KF_LOG_COLD);
    assert_int_equal(list(&thread, 18002, 1, &count), KF_LOG_OK);
    assert_in_range(count, 1, 4);

    disk.cold = true;
    assert_int_equal(list(LOG, 2, 5000000, &count), KF_LOG_COLD);
}

static void
abort_many(int count)
{
    for (int i = 0; i < count; i++) {
        txn_play(LOG, "1a 1-");
    }
}

TRIO_CASE(test_flip_in_a_large_index_gives_no_aborted_read)
{
    /* At the ends of its pages, which have 120 entries; the last byte of each field. */
    static const int entries[] = {0, 119, 120, 239, 240, 359, 360, 369};

    start_with("0b");
    abort_many(130);
    txn_consume(LOG, 0, 1000);
    abort_many(240);
    trio_checkpoint(A);

    uint32_t digest = disk_digest(DIRECTORY, index_of(0));

    for (int i = 0; i < 8 * (int) (sizeof(entries) / sizeof(*entries)); i++) {
        if (i % 2) {
            txn_consume(LOG, 0, 1000);
        }

        disk_flip(DIRECTORY, index_of(0), entries[i / 8] * 34 + 9 + i / 2 % 4 * 8, 1);
        txn_consume(LOG, 0, 1000);
        assert_int_equal(txn_seen.count, 1);
        trio_expect_report(A, "rebuilding 00000000000000000000.txnindex");
        assert_int_equal(disk_digest(DIRECTORY, index_of(0)), digest);
        trio_restart(A);
        site_view(LOG);
    }
}

TRIO_CASE(test_compaction_stops_at_the_stable_offset_and_maps_no_aborted_key)
{
    start_with("0a 0a | 1a 0b | 0b |");
    compact();
    expect_batches(".rrrr");

    txn_play(LOG, "1-");
    compact();
    expect_batches(".r_.rm");
    expect_sound("ab");
}

TRIO_CASE(test_markers_outlast_their_records_by_the_delete_retention)
{
    start_with("1a 1+ 1b 1- 1c 1+ 0a |");
    compact();
    expect_batches(".m.mrmr");
    assert_int_equal(disk_size(DIRECTORY, index_of(0)), 34);
    expect_sound("ca");

    txn_play(LOG, "0d |");
    compact();
    expect_batches(".h.hrmrr");
    assert_false(disk_has(DIRECTORY, index_of(0)));

    trio_pass_time(DELETE_MS - 1);
    txn_play(LOG, "0d |");
    compact();
    expect_batches(".h.hrmr.r");

    trio_pass_time(1);
    txn_play(LOG, "0d |");
    compact();
    expect_batches("....rmr..r");
    expect_sound("cad");
}

TRIO_CASE(test_compaction_keeps_what_fences_a_live_producer)
{
    start_with("1a 2b 2-");
    assert_int_equal(txn_try_end(LOG, (kf_marker_t){1, .producer_epoch = 1}), KF_LOG_OK);

    for (int pass = 0; pass < 3; pass++) {
        txn_play(LOG, "0c |");
        compact();
        trio_pass_time(DELETE_MS);
    }

    expect_batches("._m_..r");
    trio_catch_up(B);
    txn_expect(&trio.logs[B], "c");
    trio.leader = B;
    trio_set_isr("b");
    trio_elect(B);
    assert_int_equal(txn_try_append(&trio.logs[B], (txn_batch_t){1, .sequence = 1}),
                     KF_LOG_OLD_PRODUCER_EPOCH);
    assert_int_equal(txn_try_append(&trio.logs[B], (txn_batch_t){2, .sequence = 2}),
                     KF_LOG_OUT_OF_ORDER);

    trio_set_isr("a");
    trio_elect(A);
    trio_pass_time(2 * RULES.producer_expiration_ms);
    kf_log_expire_producers(LOG, &RULES);

    for (int pass = 0; pass < 3; pass++) {
        txn_play(LOG, "0c |");
        compact();
        trio_pass_time(DELETE_MS);
    }

    expect_batches(".........r");
}

TRIO_CASE(test_compaction_believes_no_spoilt_index)
{
    start_with("0a 1a | 1- |");
    disk_flip(DIRECTORY, index_of(2), 9, 1);
    assert_int_equal(txn_try_compact(LOG, DELETE_MS, 4096), KF_LOG_UNPREPARED);
    site_view(LOG);
    compact();
    expect_batches("r_m");
    expect_sound("a");
}

static void
compact_in_child(void *context)
{
    (void) context;
    trio.sites[A].store.owner = getpid();
    compact();
}

TRIO_CASE(test_swap_carries_the_index_through_any_crash)
{
    bool killed = true;

    for (int count = 1; killed; count++) {
        start_with("0a 2b 2- 1a | 1- 2c 2+ |");
        trio_checkpoint(A);
        trio.seed = count;
        killed = outage_kill(compact_in_child, NULL, count);

        if (count % 2) {
            outage_cut_power(DIRECTORY, trio_random);
            trio_restart(A);
        }

        txn_expect(LOG, "ac");
        trio_restart(A);
        expect_sound("ac");
        assert_null(strstr(trio.sites[A].reports, ".txnindex"));
    }

    expect_batches("r.m_mrm");
    assert_false(disk_has(DIRECTORY, index_of(4)));
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        TRIO_TEST(test_index_has_kafkas_layout_on_every_replica),
        TRIO_TEST(test_spoilt_index_is_found_and_rebuilt_by_loads_and_by_readers),
        TRIO_TEST(test_index_is_rebuilt_whatever_else_is_lost),
        TRIO_TEST(test_rebuild_reads_back_no_further_than_it_must),
        TRIO_TEST(test_clean_load_reads_no_records_and_takes_short_marks),
        TRIO_TEST(test_failed_abort_leaves_no_entry),
        TRIO_TEST(test_kill_or_power_cut_never_parts_a_marker_from_its_entry),
        TRIO_TEST(test_search_reads_little_and_never_blocks_the_loop),
        TRIO_TEST(test_flip_in_a_large_index_gives_no_aborted_read),
        TRIO_TEST(test_compaction_stops_at_the_stable_offset_and_maps_no_aborted_key),
        TRIO_TEST(test_markers_outlast_their_records_by_the_delete_retention),
        TRIO_TEST(test_compaction_keeps_what_fences_a_live_producer),
        TRIO_TEST(test_compaction_believes_no_spoilt_index),
        TRIO_TEST(test_swap_carries_the_index_through_any_crash),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
