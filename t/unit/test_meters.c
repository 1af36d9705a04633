/* The shared table of meters: time, crowding, and many processes at once. */

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "session/meters.h"
#include "support/log_rig.h"

#define SHARE 32

static kf_meters_t *meters;
static int64_t      now_ms;
static bool         crowded;

static int
set_up(void **state)
{
    (void) state;
    now_ms = 5000123;
    meters = kf_meters_create((kf_meters_size_t){256, 1024, SHARE});

    return meters == NULL;
}

static int
tear_down(void **state)
{
    (void) state;
    kf_meters_destroy(meters);

    return 0;
}

static kf_meter_t *
find(kf_meter_name_t name)
{
    return kf_meters_find(meters, &name, now_ms, &crowded);
}

static kf_meter_t *
of_user(int number)
{
    return find(
        (kf_meter_name_t){.user = {(char *) &number, sizeof(number)}, .by_user = true});
}

static kf_meter_t *
of_id(const char *user, int number, bool by_user)
{
    return find((kf_meter_name_t){.user = kf_str(user),
                                  .client_id = {(char *) &number, sizeof(number)},
                                  .by_user = by_user,
                                  .by_client_id = true,
                                  .chosen = true});
}

static uint64_t
amount_of(const kf_meter_t *meter)
{
    return kf_meter_read(meter, now_ms).amount;
}

TEST(test_meter_agrees_with_a_model)
{
    static uint64_t by_window[4000];
    int64_t         start_ms = now_ms;

    rig.seed = 1;

    for (int step = 0; step < 3000; step++) {
        int64_t  window = (now_ms - start_ms) / KF_WINDOW_MS;
        uint64_t amount = rig_random(1 << 30), sum = 0;

        kf_meter_add(of_user(1), amount, now_ms);
        by_window[window] += amount;

        for (int64_t i = window; i >= 0 && i > window - KF_WINDOW_COUNT; i--) {
            sum += by_window[i];
        }

        kf_reading_t reading = kf_meter_read(of_user(1), now_ms);

        assert_int_equal(reading.amount, sum);
        assert_int_equal(reading.span_ms, 10000 + (now_ms - start_ms) % 1000);
        now_ms += rig_random(step % 50 ? 700 : 15000);
    }
}

TEST(test_worker_whose_clock_trails_loses_nothing)
{
    kf_meter_t *meter = of_user(1);

    now_ms += 20000;
    assert_ptr_equal(of_user(1), meter);
    kf_meter_add(meter, 5, now_ms);
    now_ms -= 11000;
    assert_ptr_equal(of_user(1), meter);
    kf_meter_add(meter, 2, now_ms);
    assert_int_equal(amount_of(meter), 7);
    now_ms += 11000;
    assert_int_equal(amount_of(meter), 7);
}

TEST(test_huge_amounts_do_not_wrap)
{
    kf_meter_add(of_user(1), UINT64_MAX, now_ms);
    kf_meter_add(of_user(1), 1, now_ms);
    assert_int_equal(amount_of(of_user(1)), (UINT64_C(1) << 38) - 1);
}

TEST(test_every_part_of_a_name_counts)
{
    const kf_meter_name_t names[] = {
        {{"s", 1}, {"ab", 2}, {"c", 1}, KF_METERED_FETCH, true, true, false},
        {{"t", 1}, {"ab", 2}, {"c", 1}, KF_METERED_FETCH, true, true, false},
        {{"s", 1}, {"ab", 2}, {"c", 1}, KF_METERED_PRODUCE, true, true, false},
        {{"s", 1}, {"a", 1}, {"bc", 2}, KF_METERED_FETCH, true, true, false},
        {{"sa", 2}, {"b", 1}, {"c", 1}, KF_METERED_FETCH, true, true, false},
        {{"s", 1}, {"ab", 2}, {"", 0}, KF_METERED_FETCH, true, true, false},
        {{"s", 1}, {"ab", 2}, {"c", 1}, KF_METERED_FETCH, true, false, false},
        {{"s", 1}, {"ab", 2}, {"c", 1}, KF_METERED_FETCH, false, true, false}};

    for (size_t i = 0; i < sizeof(names) / sizeof(names[0]); i++) {
        kf_meter_add(find(names[i]), 1, now_ms);
        assert_int_equal(amount_of(find(names[i])), 1);
    }
}

/* It keeps what it has alive, and asks for more before it renews any. */
TEST(test_inventor_of_ids_gets_a_share_and_no_more)
{
    for (int by_user = 0; by_user < 2; by_user++) {
        kf_meter_t *victim = of_id("victim", -1, by_user);

        for (int round = 0; round < 100; round++, now_ms += 5000) {
            kf_meter_t *spare = NULL;
            int         own = 0;

            kf_meter_add(victim, 1, now_ms);

            for (int id = 2000; id > 0; id--) {
                kf_meter_t *meter = of_id("inventor", id, by_user);

                assert_ptr_not_equal(meter, victim);
                assert_true(!crowded || spare == NULL || spare == meter);
                spare = crowded ? meter : spare;
                own += !crowded;
            }

            assert_in_range(own, SHARE / 2, SHARE);
            assert_ptr_equal(of_id("victim", -1, by_user), victim);
            assert_int_equal(amount_of(of_id("victim", -2 - round, by_user)), 0);
            assert_false(crowded);
        }

        now_ms += 32000;
    }
}

TEST(test_full_table_evicts_nobody_and_empties_in_time)
{
    kf_meter_t *first = of_user(0);
    int         own = 1;

    kf_meter_add(first, 7, now_ms);

    for (int user = 1; user < 5000; user++) {
        kf_meter_add(of_user(user), 1, now_ms);
        own += !crowded;
    }

    assert_int_equal(own, 256);
    assert_int_equal(amount_of(of_user(0)), 7);
    assert_int_equal(amount_of(of_user(-1)), 5000 - 256);
    assert_true(crowded);

    now_ms += 32000;
    assert_int_equal(amount_of(of_user(-1)), 0);
    assert_false(crowded);
}

static pid_t
start_adding(int first_user, uint64_t rounds)
{
    pid_t child = fork();

    assert_true(child >= 0);

    for (uint64_t i = 0; child == 0 && i < rounds; i++) {
        kf_meter_add(of_user(first_user + (int) (i % 16)), 1, now_ms);
    }

    if (child == 0) {
        _exit(0);
    }

    return child;
}

TEST(test_processes_count_together_and_may_be_killed)
{
    pid_t doomed = start_adding(100, UINT64_MAX), children[4];
    int   status;

    for (int i = 0; i < 4; i++) {
        children[i] = start_adding(0, 32000);
    }

    for (int i = 0; i < 4; i++) {
        waitpid(children[i], &status, 0);
    }

    kill(doomed, SIGKILL);
    waitpid(doomed, &status, 0);

    for (int user = 0; user < 16; user++) {
        uint64_t before = amount_of(of_user(100 + user));

        assert_int_equal(amount_of(of_user(user)), 8000);
        kf_meter_add(of_user(100 + user), 1, now_ms);
        assert_int_equal(amount_of(of_user(100 + user)), before + 1);
    }
}

#define METER_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int
main(void)
{
    const struct CMUnitTest tests[] = {
        METER_TEST(test_meter_agrees_with_a_model),
        METER_TEST(test_worker_whose_clock_trails_loses_nothing),
        METER_TEST(test_huge_amounts_do_not_wrap),
        METER_TEST(test_every_part_of_a_name_counts),
        METER_TEST(test_inventor_of_ids_gets_a_share_and_no_more),
        METER_TEST(test_full_table_evicts_nobody_and_empties_in_time),
        METER_TEST(test_processes_count_together_and_may_be_killed),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
