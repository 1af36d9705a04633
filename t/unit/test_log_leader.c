/* A leader's log: roles, the high watermark, acknowledgements and the ISR. */

#include "support/trio.h"

#define LEADER (&trio.logs[trio.leader])

static kf_log_status_t
try_append(int node)
{
    return site_append(&trio.logs[node], (site_batch_t){0}, &trio.appended);
}

static kf_log_status_t
verdict(int node)
{
    return kf_log_acknowledged(&trio.logs[node], &trio.appended);
}

/* A fetch that reports `offset`, whatever the node's log holds. */
static kf_log_status_t
claim(int node, int64_t broker_epoch, int32_t leader_epoch, int64_t offset)
{
    kf_replica_fetch_t fetch = {node, broker_epoch,
                                .position = {leader_epoch, -1, offset, 0}};

    site_serve(LEADER, &fetch, 1, &trio.answer);

    return trio.answer.status;
}

TRIO_CASE(test_only_the_leader_appends)
{
    assert_int_equal(try_append(B), KF_LOG_NOT_LEADER);
    assert_int_equal(try_append(A), KF_LOG_OK);
    trio_elect(-1);
    assert_int_equal(try_append(A), KF_LOG_NOT_LEADER);
    assert_false(disk_has(trio.sites[B].store.directory, TRIO_FOLDER));
}

TRIO_CASE(test_acknowledgement_waits_for_the_whole_isr)
{
    trio_fill(3);
    assert_int_equal(verdict(A), KF_LOG_UNREPLICATED);
    trio_catch_up(B);
    trio_fetch(C);
    assert_int_equal(verdict(A), KF_LOG_UNREPLICATED);
    assert_int_equal(trio_watermark(A), 0);

    trio.sites[A].changes = 0;
    trio_fetch(C);
    assert_int_equal(verdict(A), KF_LOG_OK);
    assert_int_equal(trio.sites[A].changes, 1);
    assert_int_equal(trio_watermark(C), 3);
}

TRIO_CASE(test_waiter_learns_of_a_new_epoch_even_with_the_same_leader)
{
    trio_fill(1);
    trio.sites[A].changes = 0;
    trio_elect(A);
    assert_int_equal(trio.sites[A].changes, 1);
    trio_catch_up_all();
    assert_int_equal(verdict(A), KF_LOG_NOT_LEADER);
}

TRIO_CASE(test_watermark_stands_still_below_min_isr)
{
    trio.sites[A].rules.needs_min_isr = true;
    trio_fill(1);
    trio_set_isr("a");
    assert_int_equal(verdict(A), KF_LOG_LOST_REPLICAS);
    assert_int_equal(try_append(A), KF_LOG_TOO_FEW_REPLICAS);

    trio.sites[A].rules.needs_min_isr = false;
    assert_int_equal(trio_fill(1), 2);
    trio_catch_up(B);
    trio_expect_proposal("ab");
    assert_int_equal(trio_watermark(A), 0);
    trio_set_isr("ab");
    assert_int_equal(trio_watermark(A), 2);
}

TRIO_CASE(test_consumers_read_exactly_up_to_any_watermark)
{
    trio_set_segment_bytes(700);

    for (int i = 0; i < 40; i++) {
        trio_append((site_batch_t){.records = 1 + i % 3});
    }

    trio_catch_up(B);

    while (trio_watermark(A) < trio_end(A)) {
        trio_ask(C, 1 + trio_random(300));
        assert_int_equal(site_apply(&trio.logs[C], &trio.answer), KF_LOG_OK);
        trio_fetch(B);

        TRIO_EACH (node) {
            kf_view_t  view = site_view(&trio.logs[node]);
            kf_batch_t batch;
            kf_slice_t slice;
            int64_t    offset = 0, bytes = 0, rest_of_segment = 0;

            for (; site_read(&trio.logs[node], &view, offset, &batch);
                 bytes += batch.size) {
                kf_log_locate(&trio.logs[node], &trio.sites[node].rules, &view, offset,
                              SIZE_MAX, &slice);
                rest_of_segment += slice.position == 0 ? slice.available : 0;
                offset = kf_batch_last_offset(&batch) + 1;
            }

            assert_int_equal(offset, trio.answer.high_watermark);
            assert_int_equal(rest_of_segment, bytes);
        }
    }
}

TRIO_CASE(test_leader_counts_only_what_it_has_synced_if_asked)
{
    trio.sites[A].rules.flush_messages = 1;
    trio_fill(2);
    trio_catch_up_all();
    assert_int_equal(trio_end(B), 2);
    assert_int_equal(verdict(A), KF_LOG_UNSYNCED);
    assert_int_equal(trio_watermark(A), 0);
    assert_int_equal(site_job(LEADER, KF_JOB_FLUSH), KF_LOG_OK);
    assert_int_equal(verdict(A), KF_LOG_OK);
}

TRIO_CASE(test_lagging_follower_leaves_and_an_idle_one_stays)
{
    trio_fill(1);
    trio_catch_up_all();
    trio_pass_time(10 * (int64_t) SITE_MAX_LAG_MS);
    trio_expect_proposal(NULL);

    /* B is never at the very end, but always where the end was. */
    trio_catch_up_all();

    for (int ms = 0; ms <= SITE_MAX_LAG_MS; ms += 500) {
        trio_expect_proposal(NULL);
        trio_fill(1);
        trio_fetch(B);
        trio_pass_time(500);
    }

    trio_expect_proposal("ab");
    assert_int_equal(trio_watermark(A), 1);
    trio_set_isr("ab");
    assert_int_equal(trio_watermark(A), trio_end(A) - 1);
}

/* Both are noted once, at the end.  Then C falls silent, or goes on fetching. */
static void
rest_followers(_Atomic int64_t heard_ms[TRIO_NODES], bool c_is_heard)
{
    trio_fill(1);
    trio_catch_up_all();

    for (int node = B; node <= C; node++) {
        kf_replica_fetch_t fetch = {node,
                                    trio.broker_epochs[node],
                                    {trio.leader_epoch, -1, trio_end(A), 0},
                                    &heard_ms[node]};

        site_serve(LEADER, &fetch, 1, &trio.answer);
    }

    trio_pass_time(10 * (int64_t) SITE_MAX_LAG_MS);
    heard_ms[B] = trio.sites[A].lag.now_ms;
    heard_ms[C] = c_is_heard ? heard_ms[B] : 0;
    trio_fill(1);
}

TRIO_CASE(test_resting_follower_gets_the_whole_time_once_the_log_grows)
{
    _Atomic int64_t heard_ms[TRIO_NODES] = {0};

    rest_followers(heard_ms, true);
    trio_expect_proposal(NULL);
    trio_catch_up(B);
    trio_pass_time(SITE_MAX_LAG_MS);
    heard_ms[C] = trio.sites[A].lag.now_ms;
    trio_expect_proposal(NULL);
    trio_pass_time(1);
    trio_expect_proposal("ab");
}

TRIO_CASE(test_resting_follower_that_fell_silent_leaves_once_the_log_grows)
{
    _Atomic int64_t heard_ms[TRIO_NODES] = {0};

    rest_followers(heard_ms, false);
    trio_expect_proposal("ab");
}

TRIO_CASE(test_silent_follower_of_a_new_leader_gets_the_whole_time)
{
    trio_pass_time(100000);
    trio_elect(B);
    trio_catch_up(A);
    trio_expect_proposal(NULL);
    trio_pass_time(SITE_MAX_LAG_MS);
    trio_expect_proposal(NULL);
    trio_pass_time(1);
    trio_expect_proposal("ab");
}

TRIO_CASE(test_follower_joins_under_load)
{
    trio.min_isr = 1;
    trio_set_isr("a");

    for (int round = 0; !trio.answer.could_join; round++) {
        assert_true(round < 4);
        trio_fill(2);
        trio_fetch(B);
    }

    trio_fill(1);
    trio_expect_proposal("ab");
    assert_true(trio_watermark(A) <= trio_end(B));
}

TRIO_CASE(test_follower_that_stalls_before_it_is_proposed_is_let_go)
{
    trio_set_isr("ab");
    trio_catch_up(C);
    trio_fill(1);
    trio_catch_up(B);
    trio_pass_time(SITE_MAX_LAG_MS + 1);
    assert_int_equal(trio_watermark(A), 0);
    trio_expect_proposal(NULL);
    assert_int_equal(trio_watermark(A), 1);
}

TRIO_CASE(test_proposed_follower_is_awaited_until_the_partition_epoch_moves)
{
    trio_set_isr("ab");
    trio_catch_up(C);
    trio_expect_proposal("abc");
    trio_fill(1);
    trio_catch_up(B);
    trio_unload(A);
    trio_expect_proposal("abc");

    /* The first proposal may yet be accepted, so this one has to supersede it. */
    trio.fenced[C] = true;
    trio_publish();
    trio_expect_proposal("ab");
    assert_int_equal(verdict(A), KF_LOG_UNREPLICATED);
    trio_set_isr("ab");
    trio_expect_proposal(NULL);
    assert_int_equal(verdict(A), KF_LOG_OK);
}

TRIO_CASE(test_earlier_run_of_a_follower_counts_for_nothing)
{
    trio_set_isr("ab");
    trio_fill(2);
    trio_catch_up_all();

    trio.broker_epochs[C] = 11;
    trio_publish();
    trio_expect_proposal(NULL);
    assert_int_equal(claim(C, 10, 0, 2), KF_LOG_NOT_FOLLOWER);

    /* Nor is a run proposed that the image does not show yet. */
    assert_int_equal(claim(C, 12, 0, 2), KF_LOG_OK);
    trio_expect_proposal(NULL);
    assert_int_equal(claim(C, 11, 0, 2), KF_LOG_NOT_FOLLOWER);

    trio.broker_epochs[C] = 12;
    trio_publish();
    trio_catch_up(C);
    trio_expect_proposal("abc");
}

TRIO_CASE(test_only_a_fetch_that_agrees_moves_the_watermark)
{
    trio_set_isr("ab");
    trio_fill(2);
    trio_elect(B);
    trio_fill(1);

    assert_int_equal(trio_ask(A, 1), KF_LOG_OK);
    assert_int_equal(trio.answer.divergence.end_offset, 0);
    assert_int_equal(claim(A, 10, 1, 2), KF_LOG_OUT_OF_RANGE);
    assert_int_equal(claim(A, 10, 0, 1), KF_LOG_NOT_LEADER);
    assert_int_equal(claim(7, 10, 1, 1), KF_LOG_NOT_FOLLOWER);
    assert_int_equal(trio_watermark(B), 0);
}

TRIO_CASE(test_new_leader_knows_that_its_watermark_may_be_behind)
{
    trio_fill(3);
    trio_fetch(B);
    trio_elect(B);

    kf_view_t view = site_view(LEADER);

    assert_false(kf_view_watermark_is_current(&view));
    trio_fill(1);
    trio_ask(A, 1);
    trio_fetch(C);
    trio_ask(C, 1);
    view = site_view(LEADER);
    assert_int_equal(view.high_watermark.offset, 3);
    assert_true(kf_view_watermark_is_current(&view));
}

TRIO_CASE(test_stale_watermark_after_a_restart_lets_no_short_follower_join)
{
    trio_fill(2);
    trio_catch_up_all();
    trio_checkpoint(A);
    trio_set_isr("ab");
    trio_fill(5);
    trio_catch_up(B);
    assert_int_equal(trio_watermark(A), 7);
    trio_restart(A);

    kf_view_t view = site_view(LEADER);

    assert_int_equal(view.high_watermark.offset, 2);
    assert_false(kf_view_watermark_is_current(&view));

    for (int i = 0; i < 3; i++) {
        assert_int_equal(claim(C, 10, 0, 2), KF_LOG_OK);
        trio_expect_proposal(NULL);
    }
}

TRIO_CASE(test_watermark_survives_a_rebuild_and_a_clean_stop)
{
    trio_fill(2);
    trio_catch_up_all();
    trio_fill(3);
    trio_catch_up(B);
    trio_unload(A);
    assert_int_equal(trio_watermark(A), 2);

    /* B's position has survived too. */
    trio_catch_up(C);
    assert_int_equal(trio_watermark(A), 5);

    trio_fill(1);
    trio_checkpoint(A);
    assert_int_equal(trio.logs[A].head->due_ms, 0);
    trio_restart(A);
    disk.log_bytes_read = 0;
    assert_int_equal(trio_watermark(A), 5);
    assert_int_equal(disk.log_bytes_read, 0);

    trio_catch_up_all();
    assert_int_not_equal(trio.logs[A].head->due_ms, 0);
    trio_checkpoint(A);
    trio_restart(A);
    assert_int_equal(trio_watermark(A), 6);
}

TRIO_CASE(test_older_image_is_ignored)
{
    trio_set_isr("ab");
    trio_set_isr("abc");
    trio.partition_epoch -= 2;
    trio_set_isr("ab");
    trio_fill(1);
    trio_catch_up(B);
    assert_int_equal(verdict(A), KF_LOG_UNREPLICATED);
}

TRIO_CASE(test_followers_take_room_only_while_they_are_led)
{
    kf_pool_t *cells = &trio.sites[B].zone->shared.cells;

    trio_elect(B);
    trio_elect(B);
    assert_int_equal(cells->taken, 2);
    trio_elect(A);
    assert_int_equal(cells->taken, 0);

    kf_cell_t last = 0;

    for (kf_cell_t cell; (cell = kf_pool_take(cells)) != 0;) {
        last = cell;
    }

    kf_pool_give(cells, last);
    trio_elect(B);
    trio_expect_report(B, "cannot lead: the zone is full; raise zone_size");
    assert_int_equal(try_append(B), KF_LOG_NOT_LEADER);

    kf_pool_give(cells, last - 1);
    trio_publish();
    assert_int_equal(site_view(LEADER).role, KF_LOG_LEADER);
    kf_head_retire(&trio.sites[B].store, trio.logs[B].head);
    assert_true(kf_head_vacate(&trio.sites[B].store, trio.logs[B].head));
    assert_int_equal(cells->taken, cells->capacity - 2);
}

TRIO_CASE(test_former_holder_of_a_duty_changes_nothing)
{
    _Atomic uint32_t  duty = 2;
    kf_log_t          log = trio.logs[B];
    kf_isr_proposal_t proposal;

    trio_fill(1);
    trio_ask(B, 1);
    log.duty = &duty;
    log.duty_generation = 1;
    assert_int_equal(site_apply(&log, &trio.answer), KF_LOG_GONE);
    assert_int_equal(kf_log_start_over(&log, &trio.answer.asked, 5), KF_LOG_GONE);
    assert_int_equal(trio_end(B), 0);

    trio_elect(B);
    assert_int_equal(
        kf_log_review_isr(&log, &trio.sites[B].rules, trio.sites[B].lag, &proposal),
        KF_LOG_GONE);
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        TRIO_TEST(test_only_the_leader_appends),
        TRIO_TEST(test_acknowledgement_waits_for_the_whole_isr),
        TRIO_TEST(test_waiter_learns_of_a_new_epoch_even_with_the_same_leader),
        TRIO_TEST(test_watermark_stands_still_below_min_isr),
        TRIO_TEST(test_consumers_read_exactly_up_to_any_watermark),
        TRIO_TEST(test_leader_counts_only_what_it_has_synced_if_asked),
        TRIO_TEST(test_lagging_follower_leaves_and_an_idle_one_stays),
        TRIO_TEST(test_resting_follower_gets_the_whole_time_once_the_log_grows),
        TRIO_TEST(test_resting_follower_that_fell_silent_leaves_once_the_log_grows),
        TRIO_TEST(test_silent_follower_of_a_new_leader_gets_the_whole_time),
        TRIO_TEST(test_follower_joins_under_load),
        TRIO_TEST(test_follower_that_stalls_before_it_is_proposed_is_let_go),
        TRIO_TEST(test_proposed_follower_is_awaited_until_the_partition_epoch_moves),
        TRIO_TEST(test_earlier_run_of_a_follower_counts_for_nothing),
        TRIO_TEST(test_only_a_fetch_that_agrees_moves_the_watermark),
        TRIO_TEST(test_new_leader_knows_that_its_watermark_may_be_behind),
        TRIO_TEST(test_stale_watermark_after_a_restart_lets_no_short_follower_join),
        TRIO_TEST(test_watermark_survives_a_rebuild_and_a_clean_stop),
        TRIO_TEST(test_older_image_is_ignored),
        TRIO_TEST(test_followers_take_room_only_while_they_are_led),
        TRIO_TEST(test_former_holder_of_a_duty_changes_nothing),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
