/* Offsets that no log reaches, under checksums that hold.  Counting on would overflow. */

#include "storage/bounds.h"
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
    trio.sites[B].errors = 0;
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

int
main(void)
{
    const struct CMUnitTest tests[] = {
        TRIO_TEST(test_follower_takes_no_impossible_offset_from_its_leader),
        TRIO_TEST(test_file_with_an_impossible_offset_is_damaged),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
