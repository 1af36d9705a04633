/* Who may read when a worker's memory for requests is spent.  The test is the loop. */

#include "session/budget.h"
#include "support/log_rig.h"

#define MIB     ((size_t) 1 << 20)
#define LIMIT   (4 * MIB)
#define CHUNK   ((size_t) 64 << 10)
#define CLIENTS 16

typedef struct {
    kf_timer_t wake; /* first, for kf_timer_post() */
    kf_share_t share;
    int        wakes;
    int        stalls;
    int        evictions;
    size_t     set_bytes;
} client_t;

static client_t    clients[CLIENTS];
static int64_t     now_ms, due_ms;
static kf_timer_t *started;

int64_t
kf_now_ms(void)
{
    return now_ms;
}

void
kf_timer_start(kf_timer_t *timer, int64_t delay_ms)
{
    started = timer;
    due_ms = now_ms + delay_ms;
}

void
kf_timer_stop(kf_timer_t *timer)
{
    started = started == timer ? NULL : started;
}

void
kf_timer_post(kf_timer_t *timer)
{
    ((client_t *) timer)->wakes++;
}

static void
note_stall(kf_share_t *share)
{
    ((client_t *) share->wake)->stalls++;
}

static void
note_eviction(kf_share_t *share)
{
    ((client_t *) share->wake)->evictions++;
}

static void
pass_time(int64_t ms)
{
    int64_t until_ms = now_ms + ms;

    while (started != NULL && due_ms <= until_ms) {
        kf_timer_t *timer = started;

        started = NULL;
        now_ms = due_ms;
        timer->fire(timer);
    }

    now_ms = until_ms;
}

static void
hold(size_t client, size_t bytes)
{
    kf_budget_hold(&clients[client].share, bytes);
}

static void
hold_replies(size_t client, size_t bytes)
{
    kf_budget_hold_replies(&clients[client].share, bytes);
}

static bool
hold_set(size_t client, size_t bytes)
{
    return kf_budget_hold_set(&clients[client].set_bytes, bytes);
}

static bool
may_read(size_t client)
{
    return kf_budget_may_read(&clients[client].share);
}

static int
set_up(void **state)
{
    (void) state;
    kf_budget_set(LIMIT);

    for (size_t i = 0; i < CLIENTS; i++) {
        clients[i] = (client_t){.share = {&clients[i].wake, note_stall, note_eviction}};
    }

    return 0;
}

/* With everybody gone, the timer must have stopped too. */
static int
tear_down(void **state)
{
    (void) state;

    for (size_t i = 0; i < CLIENTS; i++) {
        hold(i, 0);
        hold_replies(i, 0);
        hold_set(i, 0);
    }

    return started != NULL;
}

/* Client 0 goes beyond the limit, and the next `count` wait in order. */
static void
crowd(size_t count)
{
    hold(0, LIMIT);
    assert_true(may_read(0));

    for (size_t i = 1; i <= count; i++) {
        hold(i, LIMIT);
        assert_false(may_read(i));
    }
}

TEST(test_all_read_below_the_limit_and_one_at_it)
{
    hold(0, LIMIT / 2);
    hold(1, LIMIT / 2 - 1);
    assert_true(may_read(0) && may_read(1));

    hold(1, LIMIT / 2);
    assert_true(may_read(1));
    assert_false(may_read(0));

    hold(1, 10 * LIMIT);
    assert_true(may_read(1));
}

TEST(test_small_requests_neither_count_nor_wait)
{
    hold(0, LIMIT / 2);
    hold(1, LIMIT / 2 - 1);
    hold(2, KF_FREE_BYTES);
    assert_true(may_read(0) && may_read(1));

    hold(0, LIMIT);
    assert_true(may_read(0) && may_read(2));

    hold(2, KF_FREE_BYTES + 1);
    assert_false(may_read(2));
}

TEST(test_turn_beyond_the_limit_passes_on_in_order)
{
    crowd(3);

    for (size_t i = 1; i < 3; i++) {
        assert_int_equal(clients[i].wakes, 0);
        hold(i - 1, 0);
        assert_int_equal(clients[i].wakes, 1);
        assert_false(may_read(i + 1));
        assert_true(may_read(i));
    }
}

TEST(test_room_wakes_all_who_wait)
{
    hold(0, LIMIT);
    assert_true(may_read(0));
    hold(1, MIB);
    hold(2, MIB);
    assert_false(may_read(1) || may_read(2));

    hold(0, MIB);
    assert_int_equal(clients[1].wakes, 1);
    assert_int_equal(clients[2].wakes, 1);
    assert_true(may_read(1) && may_read(2));
}

TEST(test_client_that_leaves_the_queue_is_not_woken)
{
    crowd(2);
    hold(1, 0);
    assert_false(may_read(2));

    hold(0, 0);
    assert_int_equal(clients[1].wakes, 0);
    assert_int_equal(clients[2].wakes, 1);
}

TEST(test_slow_client_is_left_alone_while_nobody_waits)
{
    crowd(1);
    hold(1, 0);
    pass_time((int64_t) 10 * KF_STALL_MS);
    assert_int_equal(clients[0].stalls, 0);
}

TEST(test_only_time_with_leave_to_read_counts_as_a_stall)
{
    crowd(2);
    pass_time(KF_STALL_MS - 1);
    assert_int_equal(clients[0].stalls, 0);
    pass_time(1);
    assert_int_equal(clients[0].stalls, 1);

    hold(0, 0);
    pass_time(KF_STALL_MS - 1);
    assert_int_equal(clients[1].stalls, 0);
    pass_time(1);
    assert_int_equal(clients[1].stalls, 1);
    assert_int_equal(clients[2].stalls, 0);
}

TEST(test_patrol_ends_with_the_last_share_and_begins_again)
{
    crowd(1);
    hold(0, 0);
    hold(1, 0);
    assert_null(started);

    crowd(1);
    pass_time(KF_STALL_MS);
    assert_int_equal(clients[0].stalls, 1);
}

/* The queue is empty again and again, which must not put the patrol off. */
TEST(test_stall_is_found_though_each_wait_is_short)
{
    const int64_t wait_ms = 100;

    for (int64_t ms = 0; ms < KF_STALL_MS; ms += wait_ms) {
        crowd(1);
        pass_time(wait_ms);
        hold(1, 0);
    }

    assert_int_equal(clients[0].stalls, 1);
}

/* Each client reads one request, and once refused it asks again only when woken. */
TEST(test_every_request_gets_through_in_bounded_memory)
{
    const size_t largest = 3 * MIB;

    for (uint64_t seed = 1; seed <= 200; seed++) {
        size_t size[CLIENTS], held[CLIENTS] = {0}, total = 0, left = CLIENTS;
        bool   asleep[CLIENTS] = {0};

        rig.seed = seed;

        for (size_t i = 0; i < CLIENTS; i++) {
            size[i] = 1 + rig_random(largest);
        }

        for (int turns = 0; left > 0; turns++) {
            size_t i = rig_random(CLIENTS);
            bool   leaves = rig_random(500) == 0;

            assert_in_range(turns, 0, 100000);
            asleep[i] &= clients[i].wakes == 0;
            clients[i].wakes = 0;

            if (size[i] > 0 && (leaves || held[i] >= size[i])) {
                total -= held[i];
                hold(i, size[i] = 0);
                left--;

            } else if (size[i] > 0 && !asleep[i] && !(asleep[i] = !may_read(i))) {
                total += CHUNK;
                hold(i, held[i] += CHUNK);
            }

            assert_in_range(total, 0,
                            LIMIT + largest + CLIENTS * (KF_FREE_BYTES + CHUNK));
        }
    }
}

static void
test_sets_have_half_and_small_ones_always_fit(void **state)
{
    (void) state;
    assert_true(hold_set(0, MIB));
    assert_true(hold_set(1, MIB));
    assert_false(hold_set(2, KF_FREE_BYTES + 1));
    assert_false(hold_set(1, MIB + 1));
    assert_true(hold_set(1, MIB));
    assert_true(hold_set(2, KF_FREE_BYTES));

    assert_true(hold_set(0, 0));
    assert_true(hold_set(2, MIB));
}

static void
test_sets_leave_requests_less(void **state)
{
    (void) state;
    assert_true(hold_set(0, LIMIT / 2));
    hold(1, MIB);
    hold(2, MIB);
    assert_true(may_read(1));
    assert_false(may_read(2));

    assert_true(hold_set(0, MIB));
    assert_int_equal(clients[2].wakes, 1);
    assert_true(may_read(2));
}

static void
test_replies_push_out_those_that_are_longest_behind(void **state)
{
    (void) state;
    hold_replies(0, MIB);
    hold_replies(1, KF_REPLY_SLACK);
    hold_replies(2, LIMIT - MIB);
    assert_int_equal(clients[0].evictions, 0);

    /* Never the one that asks, and no more than it takes. */
    hold_replies(0, 2 * MIB);
    assert_int_equal(clients[0].evictions, 0);
    assert_int_equal(clients[1].evictions, 1);
    assert_int_equal(clients[2].evictions, 0);

    /* One that has caught up starts anew at the back. */
    hold_replies(0, 0);
    hold_replies(0, 2 * MIB);
    hold_replies(3, KF_REPLY_SLACK);
    assert_int_equal(clients[0].evictions, 0);
    assert_int_equal(clients[2].evictions, 1);
}

#define BUDGET_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int
main(void)
{
    const struct CMUnitTest tests[] = {
        BUDGET_TEST(test_all_read_below_the_limit_and_one_at_it),
        BUDGET_TEST(test_small_requests_neither_count_nor_wait),
        BUDGET_TEST(test_turn_beyond_the_limit_passes_on_in_order),
        BUDGET_TEST(test_room_wakes_all_who_wait),
        BUDGET_TEST(test_client_that_leaves_the_queue_is_not_woken),
        BUDGET_TEST(test_slow_client_is_left_alone_while_nobody_waits),
        BUDGET_TEST(test_only_time_with_leave_to_read_counts_as_a_stall),
        BUDGET_TEST(test_patrol_ends_with_the_last_share_and_begins_again),
        BUDGET_TEST(test_stall_is_found_though_each_wait_is_short),
        BUDGET_TEST(test_every_request_gets_through_in_bounded_memory),
        BUDGET_TEST(test_sets_have_half_and_small_ones_always_fit),
        BUDGET_TEST(test_sets_leave_requests_less),
        BUDGET_TEST(test_replies_push_out_those_that_are_longest_behind),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
