/* Offsets that no log reaches, under checksums that hold.  Counting on would overflow. */

#include <stdlib.h>

#include "storage/bounds.h"
#include "storage/bytes.h"
#include "storage/state.h"
#include "support/trio.h"

#define FOLLOWER (&trio.logs[B])

TRIO_CASE(test_follower_takes_no_impossible_offset_from_its_leader)
{
    trio_fill(1);
    trio_ask(B, SITE_ANSWER_BYTES);
    kf_batch_place(trio.answer.records, INT64_MAX - 2, trio.answer.asked.leader_epoch);
    assert_int_equal(site_apply(FOLLOWER, &trio.answer), KF_LOG_DAMAGED);
    assert_int_equal(kf_log_start_over(FOLLOWER, &trio.answer.asked, INT64_MAX),
                     KF_LOG_OUT_OF_ORDER);
    assert_int_equal(trio_end(B), 0);
}

TRIO_CASE(test_file_with_an_impossible_offset_is_damaged)
{
    static const int64_t offsets[] = {7, KF_MAX_OFFSET + 1, INT64_MAX, INT64_MIN};
    int                  folder = trio.sites[B].store.directory, fd;

    for (size_t i = 0; i < sizeof(offsets) / sizeof(offsets[0]); i++) {
        kf_segment_t mark = kf_segment_empty(5);
        int64_t      offset = 0;

        assert_int_equal(kf_offsets_note(folder, KF_GAPS_FILE, &offsets[i], 1), 0);
        assert_int_equal(kf_offsets_read(folder, KF_GAPS_FILE, &offset, 1),
                         i ? EBADMSG : 0);
        assert_int_equal(offset, i ? 0 : 7);

        mark.end_offset = offsets[i];
        assert_int_equal(
            kf_segment_open(folder, 5, KF_MARK_FILE, O_WRONLY | O_CREAT, &fd), 0);
        assert_int_equal(kf_segment_write_mark(fd, &mark), 0);
        kf_file_close(&fd);
        assert_int_equal(kf_segment_read_mark(folder, 5, &mark), i ? EBADMSG : 0);
    }
}

TRIO_CASE(test_state_with_an_impossible_offset_is_damaged)
{
    /* With an epoch, a producer that has one batch, and an ending. */
    enum {
        PRODUCER = 44,
        ENDING = PRODUCER + 168,
        SUM = ENDING + 16
    };

    static const int64_t offsets[] = {7, KF_MAX_OFFSET + 1, INT64_MAX, INT64_MIN};
    static const size_t  fields[] = {0,           8,           36,     PRODUCER + 20,
                                     ENDING - 20, ENDING - 12, ENDING, ENDING + 8};
    int                  folder = trio.sites[B].store.directory;

    for (size_t field = 0; field < sizeof(fields) / sizeof(fields[0]); field++) {
        for (size_t i = 0; i < sizeof(offsets) / sizeof(offsets[0]); i++) {
            uint8_t bytes[SUM + 4] = {[23] = 1, [27] = 1, [31] = 2, [PRODUCER + 19] = 1};
            kf_state_t saved;
            kf_point_t end;

            kf_put64(bytes + fields[field], offsets[i]);
            kf_put32(bytes + SUM, (int32_t) kf_crc32c(0, bytes, SUM));
            assert_int_equal(kf_file_swap(folder, KF_STATE_FILE, bytes, sizeof(bytes)),
                             0);
            assert_int_equal(kf_state_read(folder, KF_STATE_FILE, &saved, &end),
                             i ? EBADMSG : 0);
            free(saved.bytes);
        }
    }
}

TRIO_CASE(test_file_named_for_an_impossible_offset_is_no_segment)
{
    static const int64_t offsets[] = {7, KF_MAX_OFFSET + 1, INT64_MAX};
    int                  folder = trio.sites[B].store.directory, fd;
    int64_t             *bases;
    size_t               count;

    for (size_t i = 0; i < sizeof(offsets) / sizeof(offsets[0]); i++) {
        assert_int_equal(
            kf_segment_open(folder, offsets[i], KF_LOG_FILE, O_WRONLY | O_CREAT, &fd), 0);
        kf_file_close(&fd);
    }

    assert_int_equal(kf_segment_list(folder, &bases, &count), 0);
    assert_int_equal(count, 1);
    assert_int_equal(bases[0], 7);
    free(bases);
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        TRIO_TEST(test_follower_takes_no_impossible_offset_from_its_leader),
        TRIO_TEST(test_file_with_an_impossible_offset_is_damaged),
        TRIO_TEST(test_state_with_an_impossible_offset_is_damaged),
        TRIO_TEST(test_file_named_for_an_impossible_offset_is_no_segment),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
