/* Subscriptions by regular expression: the dialect, the limits, and new topics. */

#include "support/group_rig.h"

#include "group/consumer.h"
#include "protocol/regex.h"

static int
start(void **state)
{
    coord_start(state);
    coord_create(coord_name(0), 1);
    coord_create(coord_name(1), 1);

    return 0;
}

static const beat_reply_t *
subscribe(kf_str_t group_id, int32_t epoch, kf_str_t pattern)
{
    beat_t in = coord_full_beat(kf_str("a"), epoch, 0, 0);

    in.group_id = group_id;
    in.subscribed_topic_regex = pattern;

    return coord_beat(in);
}

/* What a new member gets. */
static parts_t
matches(const char *pattern)
{
    const beat_reply_t *out = subscribe(kf_str(COORD_GROUP), 0, kf_str(pattern));

    if (out->error_code != KF_NONE) {
        fail_msg("%s: %.*s", pattern, KF_STR_ARGS(out->error_message));
    }

    return parts_from_ids(out->assignment->topic_partitions);
}

static void
expect_refusal(kf_str_t pattern)
{
    if (subscribe(kf_str(COORD_GROUP), 0, pattern)->error_code
        != KF_INVALID_REGULAR_EXPRESSION) {
        fail_msg("%.*s was not refused", KF_STR_ARGS(pattern));
    }

    assert_int_equal(coord.log_len, 0);
}

static void
test_regex_matches_whole_names(void **state)
{
    (void) state;
    assert_int_equal(matches("t"), 0);
    assert_int_equal(matches("0"), 0);
    assert_int_equal(matches("t|t1"), PARTS(1, 1));
    assert_int_equal(matches("(^t.*)"), PARTS(0, 1) | PARTS(1, 1));
    assert_int_equal(matches(""), 0);

    assert_int_equal(kf_group_find(coord.c, kf_str(COORD_GROUP))->consumer->regexes.count,
                     0);
    coord_expect_replay();
}

static void
test_syntax_of_re2_is_accepted(void **state)
{
    static const char *const patterns[] = {
        "(?i)T0",   "(?i:T)0",      "(?:t)0+?",     "(?P<n>t)0",      "(?<n>t)0",
        "\\Qt0\\E", "t0|\\Q(?=\\E", "\\x74\\060",   "\\x{74}+0",      "\\p{Ll}+0\\z",
        "\\pL0\\b", "[]t(?=*+]0",   "[[:alpha:]]0", "[[:alpha:]*+]0", "t{1,1000}0",
        "t0\\+*",   "t0|\\\\1",     "t0|a{x}+",     "\\164[^1]"};

    (void) state;

    for (size_t i = 0; i < KF_COUNT(patterns); i++) {
        assert_int_equal(matches(patterns[i]), PARTS(0, 1));
    }
}

static void
test_what_re2_lacks_is_refused(void **state)
{
    static const char *const patterns[] = {
        "(",       "[",       "\\",    "*",       "\xff",   "(t)\\1", "(?<n>t)\\k<n>",
        "(t)\\g1", "(?=t)t",  "(?!a)", "(?<=t)",  "(?<!t)", "(?>t)",  "t*+",
        "t{2}+",   "t{1001}", "(?R)",  "(t)(?1)", "(?x)t",  "(?#t)",  "(*ACCEPT)",
        "(?C1)",   "t\\K",    "[\\h]"};

    (void) state;

    for (size_t i = 0; i < KF_COUNT(patterns); i++) {
        expect_refusal(kf_str(patterns[i]));
    }
}

static void
test_long_or_costly_regex_is_refused(void **state)
{
    static char long_pattern[KF_MAX_REGEX_LEN + 1];

    (void) state;
    memset(long_pattern, 't', sizeof(long_pattern));
    coord_create(coord_format("%0200d", 1), 1);

    expect_refusal((kf_str_t){long_pattern, sizeof(long_pattern)});
    expect_refusal(kf_str("(0+)+"));
    assert_int_equal(
        subscribe(kf_str(COORD_GROUP), 0, (kf_str_t){long_pattern, KF_MAX_REGEX_LEN})
            ->error_code,
        KF_NONE);
}

/* Each of these takes few items, and each item as long as thousands of plain ones. */
static void
test_long_classes_count_for_their_cost(void **state)
{
    static const char *const repeats[] = {"{199}", "*?"};

    (void) state;
    coord_create(coord_format("%0200d", 1), 1);

    for (size_t i = 0; i < KF_COUNT(repeats); i++) {
        char pattern[KF_MAX_REGEX_LEN], *end = stpcpy(pattern, "(?:|){6}[^");

        for (int n = 0; n < 700; n++) {
            end = stpcpy(end, "\\p{L}");
        }

        stpcpy(stpcpy(stpcpy(end, "]"), repeats[i]), "[xy]");
        expect_refusal(kf_str(pattern));
    }
}

static void
test_costly_name_hides_no_other_topic(void **state)
{
    (void) state;
    assert_int_equal(matches("(0+)+|t[02]"), PARTS(0, 1));

    coord_create(coord_format("%0200d", 1), 1);
    coord_create(coord_name(2), 1);
    coord_announce();
    assert_int_equal(matches("(0+)+|t[02]"), PARTS(0, 1) | PARTS(2, 1));
}

static void
test_costly_regexes_take_turns_and_cheap_ones_pass(void **state)
{
    kf_str_t   costly = kf_str(".*.*x|t0");
    kf_error_t error = KF_NONE;
    int        groups = 0;

    (void) state;

    for (int i = 0; i < 20; i++) {
        coord_create(coord_format("%0200d", i), 1);
    }

    while (error == KF_NONE && groups < 100) {
        error = subscribe(coord_format("g%d", groups++), 0, costly)->error_code;
    }

    assert_int_equal(error, KF_COORDINATOR_LOAD_IN_PROGRESS);
    assert_in_range(groups, 5, 30);
    assert_int_equal(matches("t1"), PARTS(1, 1));

    coord_advance(1000);
    assert_int_equal(matches(costly.data), PARTS(0, 1));
}

static void
test_regex_gains_no_topics_until_there_is_room(void **state)
{
    (void) state;
    assert_int_equal(matches("t[02]"), PARTS(0, 1));

    coord.c->max_bytes = 0;
    coord_create(coord_name(2), 1);
    coord_announce();
    assert_int_equal(matches("t[02]"), PARTS(0, 1));
    assert_int_equal(subscribe(kf_str(COORD_GROUP), 0, kf_str("t."))->error_code,
                     KF_GROUP_MAX_SIZE_REACHED);

    coord.c->max_bytes = KF_DEFAULT_STATE_BYTES;
    assert_int_equal(matches("t[02]"), PARTS(0, 1) | PARTS(2, 1));
}

static int
count_groups_at_epoch(int32_t epoch)
{
    int count = 0;

    KF_MAP_EACH (kf_group_t, group, &coord.c->ids) {
        count += group->consumer->epoch == epoch;
    }

    return count;
}

static void
test_many_groups_catch_up_over_several_events(void **state)
{
    int groups = 3 * KF_MAX_EVENT_STEPS / KF_MAX_REGEX_NAME_STEPS;

    (void) state;

    for (int i = 0; i < groups; i++) {
        subscribe(coord_format("g%d", i), 0, kf_str("(0+)+|t2"));
    }

    coord_create(coord_format("%0200d", 1), 1);
    coord_create(coord_name(2), 1);
    coord_announce();
    assert_in_range(count_groups_at_epoch(3), 1, groups / 2);

    coord_advance(1000);
    assert_int_equal(count_groups_at_epoch(3), groups);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, coord_stop)

int
main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_regex_matches_whole_names),
        TEST(test_syntax_of_re2_is_accepted),
        TEST(test_what_re2_lacks_is_refused),
        TEST(test_long_or_costly_regex_is_refused),
        TEST(test_long_classes_count_for_their_cost),
        TEST(test_costly_name_hides_no_other_topic),
        TEST(test_costly_regexes_take_turns_and_cheap_ones_pass),
        TEST(test_regex_gains_no_topics_until_there_is_room),
        TEST(test_many_groups_catch_up_over_several_events),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
