/* The count of a regex's steps. */

#include "base/each.h"
#include "protocol/regex.h"
#include "support/log_rig.h"

/* With those bytes behind the pattern. */
static int32_t
steps_of(const char *pattern, char behind)
{
    char         bytes[64], name[249];
    kf_matcher_t regex;

    memset(bytes, behind, sizeof(bytes));
    memset(name, 'a', sizeof(name));
    memcpy(bytes, pattern, kf_str(pattern).len);
    assert_null(kf_regex_open(&regex, (kf_str_t){bytes, strlen(pattern)}));
    kf_regex_match(&regex, (kf_str_t){name, sizeof(name)});
    kf_regex_close(&regex);

    return regex.steps;
}

static void
test_nothing_behind_the_pattern_is_read(void **state)
{
    static const char *const patterns[] = {"",      "(?)",  "a(?)",    "(?-i)", "(?i)",
                                           "a|(?)", "\\Qa", "a\\Q\\E", "(a)+",  "a{2}"};

    (void) state;

    for (size_t i = 0; i < KF_COUNT(patterns); i++) {
        assert_int_equal(steps_of(patterns[i], '*'), steps_of(patterns[i], 'x'));
    }
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_nothing_behind_the_pattern_is_read),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
