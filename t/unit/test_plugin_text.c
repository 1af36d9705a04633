/* What the host parses for plugins: PLAIN and OAUTHBEARER messages, and durations. */

#include "session/plugin_text.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define TEXT(literal) ((kafka_text_t){literal, sizeof(literal) - 1})

#define ROUNDS 100000

static void
assert_text(kafka_text_t text, const char *expected)
{
    assert_int_equal(text.len, strlen(expected));
    assert_memory_equal(text.data, expected, text.len);
}

static void
test_messages_are_split(void **state)
{
    kafka_text_t first, second;

    (void) state;

    assert_true(kf_split_plain(TEXT("al\0al\0p:w"), &first, &second));
    assert_text(first, "al");
    assert_text(second, "p:w");

    assert_true(
        kf_split_bearer(TEXT("n,a=al,\1k=v\1auth=bearer  x.y==\1\1"), &first, &second));
    assert_text(first, "x.y==");
    assert_text(second, "al");

    assert_false(kf_split_plain((kafka_text_t){0}, &first, &second));
    assert_false(kf_split_bearer((kafka_text_t){0}, &first, &second));
}

static void
test_durations(void **state)
{
    static const struct {
        const char *text;
        int64_t     ms;
    } cases[] = {
        {"0", 0},        {"7", 7000},
        {"250ms", 250},  {"2m", 120000},
        {"1h", 3600000}, {"24d", 2073600000},
        {"25d", -1},     {"", -1},
        {"s", -1},       {"-1s", -1},
        {" 1s", -1},     {"1.5s", -1},
        {"1M", -1},      {"99999999999999999999ms", -1},
    };

    (void) state;

    for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
        assert_int_equal(kf_duration_ms(cases[i].text), cases[i].ms);
    }
}

static uint32_t
next(uint32_t *seed)
{
    *seed = *seed * 1664525 + 1013904223;

    return *seed >> 8;
}

/* A token goes into an HTTP header as it is. */
static void
test_mutated_message_gives_a_clean_token_or_none(void **state)
{
    static const char good[] = "n,a=al,\1k=v\1auth=Bearer abc.def==\1\1";
    static const char spice[] = "\0\1\r\n ,=a\xff";

    uint32_t seed = 1;
    unsigned accepted = 0;

    (void) state;

    for (int round = 0; round < ROUNDS; round++) {
        size_t       len = sizeof(good) - 1 - (round % 4 ? 0 : next(&seed) % 30);
        char        *message = malloc(len);
        kafka_text_t token, authzid;

        assert_non_null(message);
        memcpy(message, good, len);

        for (int i = 0; i < 2; i++) {
            message[next(&seed) % len] = spice[next(&seed) % (sizeof(spice) - 1)];
        }

        if (kf_split_bearer((kafka_text_t){message, len}, &token, &authzid)) {
            accepted++;
            assert_true(token.data > message && token.data + token.len < message + len);

            for (size_t i = 0; i < token.len; i++) {
                assert_in_range((unsigned char) token.data[i], '+', '~');
            }
        }

        free(message);
    }

    assert_in_range(accepted, 1, ROUNDS - 1);
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_messages_are_split),
        cmocka_unit_test(test_durations),
        cmocka_unit_test(test_mutated_message_gives_a_clean_token_or_none),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
