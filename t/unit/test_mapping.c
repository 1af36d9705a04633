/* Principal mapping: messages, limits, and where it denies.  test_subjects.py has Java.
 */

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <openssl/err.h>

#include "base/each.h"
#include "session/subject.h"

static char message[512];

/* A NULL `name` is a denial. */
static void
expect(const char *rules, const char *subject, const char *name)
{
    kf_arena_t    arena = {.limit = SIZE_MAX};
    kf_mapping_t *mapping = kf_mapping_parse(kf_str(rules), message, sizeof(message));

    assert_non_null(mapping);

    kf_str_t found = kf_mapping_apply(mapping, &arena, kf_str(subject));

    if ((found.data == NULL) != (name == NULL) || !kf_str_is(found, name)) {
        fail_msg("%s gives \"%.*s\" for %s", rules, KF_STR_ARGS(found), subject);
    }

    kf_mapping_free(mapping);
    kf_arena_free(&arena);
}

static void
test_first_rule_that_matches_the_whole_subject_applies(void **state)
{
    const char *rules =
        "RULE:CN=(\\w+)/$1/U,\r\n\tRULE:CN=(.*),O=(.*)/$1@$2/L , DEFAULT\r\n";

    (void) state;
    expect(rules, "CN=App", "APP");
    expect(rules, "CN=App,O=Acme", "app@acme");
    expect(rules, "O=Acme", "O=Acme");
    expect("RULE:CN=a/b/", "CN=ab", NULL);
    expect("", "CN=a", NULL);
    assert_true(kf_str_is(kf_mapping_apply(NULL, NULL, kf_str("CN=a")), "CN=a"));
}

static void
test_wrong_rules_are_explained(void **state)
{
    static const char *const cases[][2] = {
        {"DEFAULT,default", "rule 2, at \"default\", is wrong: write DEFAULT or"},
        {"RULE:a/b", "write DEFAULT or"},
        {"RULE:a/b\\", "write DEFAULT or"},
        {"RULE:a/b/l", "a comma must follow"},
        {"RULE:a/b/\nDEFAULT", "a comma must follow"},
        {"RULE:(a/b/", "missing closing parenthesis"},
        {"RULE:a/$1/", "names no group"},
        {"RULE:(a)/$2$3/", "names no group"},
        {"RULE:(a)/${n}/", "names no group"},
        {"RULE:(a)/$/", "names no group"},
        {"RULE:[a-z&&b]/x/", "read differently"},
        {"RULE:[[:alpha:]]/x/", "read differently"},
        {"RULE:\\p{Alpha}/x/", "read differently"},
        {"RULE:a\\b/x/", "read differently"},
        {"RULE:(?U)a/x/", "read differently"},
        {"RULE:(*ACCEPT)/x/", "read differently"},
        {"RULE:(?i)é/x/", "read differently"}};

    (void) state;

    for (size_t i = 0; i < KF_COUNT(cases); i++) {
        if (kf_mapping_parse(kf_str(cases[i][0]), message, sizeof(message)) != NULL
            || strstr(message, cases[i][1]) == NULL) {
            fail_msg("%s: %s", cases[i][0], message);
        }
    }
}

static void
test_doubt_denies_and_tries_no_later_rule(void **state)
{
    (void) state;
    expect("RULE:CN=(.*)/$1/L,DEFAULT", "CN=ÉX×ß東", "éx×ß東");
    expect("RULE:CN=(.*)/$1/U,DEFAULT", "CN=éx÷東", "ÉX÷東");
    expect("RULE:CN=(.*)/$1/L,DEFAULT", "CN=Σ", NULL);
    expect("RULE:CN=(.*)/$1/U,DEFAULT", "CN=ß", NULL);
    expect("RULE:(?i)CN=kafka/admin/,DEFAULT", "CN=\u212aafka", NULL);
    expect("RULE:CN=(.*)/$1/,DEFAULT", "CN=a\fb", NULL);
    expect("RULE:CN=(.*)/$1/,DEFAULT", "CN=\xff", NULL);
}

static void
test_work_and_length_are_limited(void **state)
{
    static char subject[KF_MAX_MAPPED_LEN / 4 + 1];

    (void) state;
    memset(subject, 'a', sizeof(subject) - 1);
    expect("RULE:(a+)+[^a]?\\d/x/,DEFAULT", subject, NULL);
    expect("RULE:^(.*)/$1$1$1$1x/,DEFAULT", subject, NULL);
    expect("RULE:^(.*)/$1/", subject, subject);
}

static void
test_random_rules_are_parsed_or_explained(void **state)
{
    static const char *const words[] = {"RULE:", "DEFAULT", ",",    "/", "/", "\\",
                                        "(",     ")",       "(.*)", "[", "]", "$",
                                        "$1",    "${",      "}",    "L"};

    kf_arena_t arena = {.limit = SIZE_MAX};
    uint32_t   seed = 1;
    int        parsed = 0;

    (void) state;

    for (int i = 0; i < 20000; i++) {
        kf_str_t rules = kf_str("RULE:");

        for (int n = i % 10; n > 0; n--) {
            seed = seed * 1664525 + 1013904223;
            rules =
                kf_arena_format(&arena, "%.*s%s", KF_STR_ARGS(rules), words[seed >> 28]);
        }

        message[0] = '\0';

        kf_mapping_t *mapping = kf_mapping_parse(rules, message, sizeof(message));

        assert_true((mapping != NULL) == (message[0] == '\0'));
        parsed += mapping != NULL;
        kf_mapping_apply(mapping, &arena, kf_str("CN=a"));
        kf_mapping_free(mapping);
        kf_arena_free(&arena);
    }

    assert_true(parsed > 100);
}

static void
test_what_is_no_certificate_has_no_subject(void **state)
{
    kf_arena_t arena = {.limit = SIZE_MAX};

    (void) state;
    assert_null(kf_certificate_subject(&arena, KF_NULL_STR).data);
    assert_null(kf_certificate_subject(&arena, kf_str("\x30\x03\x02\x01\x01")).data);
    assert_int_equal(ERR_peek_error(), 0);
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_first_rule_that_matches_the_whole_subject_applies),
        cmocka_unit_test(test_wrong_rules_are_explained),
        cmocka_unit_test(test_doubt_denies_and_tries_no_later_rule),
        cmocka_unit_test(test_work_and_length_are_limited),
        cmocka_unit_test(test_random_rules_are_parsed_or_explained),
        cmocka_unit_test(test_what_is_no_certificate_has_no_subject),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
