/* The limit on replication's traffic. */

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include "replication/throttle.h"

#include <cmocka.h>

#define UNUSED   __attribute__((unused))
#define START_MS 1000000LL

static int64_t
closed_for_ms(const _Atomic int64_t *paid_us, int64_t now_ms)
{
    int64_t ms = 0;

    while (!kf_throttle_is_open(paid_us, now_ms + ms)) {
        ms++;
    }

    return ms;
}

static void
test_greedy_sender_gets_the_rate_and_one_second_more(void **state UNUSED)
{
    static const size_t sizes[] = {100, 4096, 1 << 20};

    for (size_t i = 0; i < sizeof(sizes) / sizeof(*sizes); i++) {
        _Atomic int64_t paid_us = 0;
        size_t          sent = 0;

        for (int64_t ms = START_MS; ms <= START_MS + 60000; ms++) {
            for (; kf_throttle_is_open(&paid_us, ms); sent += sizes[i]) {
                kf_throttle_charge(&paid_us, sizes[i], 1000000, ms);
            }
        }

        assert_in_range(sent, 61000000, 61000000 + sizes[i]);
    }
}

static void
test_long_pause_earns_one_second(void **state UNUSED)
{
    _Atomic int64_t paid_us = 0;

    kf_throttle_charge(&paid_us, 1000, 1000, START_MS);
    assert_int_equal(closed_for_ms(&paid_us, START_MS), 0);
    kf_throttle_charge(&paid_us, 500, 1000, START_MS);
    assert_int_equal(closed_for_ms(&paid_us, START_MS), 500);

    kf_throttle_charge(&paid_us, 3000, 1000, 2 * START_MS);
    assert_int_equal(closed_for_ms(&paid_us, 2 * START_MS), 2000);
}

static void
test_debt_is_forgotten_after_eleven_seconds(void **state UNUSED)
{
    for (int64_t rate = 0; rate <= 1; rate++) {
        _Atomic int64_t paid_us = 0;

        kf_throttle_charge(&paid_us, INT32_MAX, rate, START_MS);
        kf_throttle_charge(&paid_us, INT32_MAX, rate, START_MS);
        assert_int_equal(closed_for_ms(&paid_us, START_MS), 11000);
    }
}

static void
test_highest_rate_never_closes(void **state UNUSED)
{
    _Atomic int64_t paid_us = 0;

    kf_throttle_charge(&paid_us, INT32_MAX, INT64_MAX, START_MS);
    assert_true(kf_throttle_is_open(&paid_us, START_MS));
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_greedy_sender_gets_the_rate_and_one_second_more),
        cmocka_unit_test(test_long_pause_earns_one_second),
        cmocka_unit_test(test_debt_is_forgotten_after_eleven_seconds),
        cmocka_unit_test(test_highest_rate_never_closes),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
