/* Subscriptions by regular expression behind an authorizer. */

#include "support/group_rig.h"

#include "group/consumer.h"

#define REFRESH_MS 10000

typedef struct {
    const char *id;
    const char *principal; /* NULL on a listener with no authorizer */
    unsigned    rights;    /* a bit for each topic */
    const char *instance_id;
    int32_t     epoch;
    parts_t     owned;
    int         drafts;
} member_t;

static int
start(void **state)
{
    coord_start(state);
    coord_set("group.consumer.regex.refresh.interval.ms", "10000");
    coord_create(coord_name(0), 1);
    coord_create(coord_name(1), 1);

    return 0;
}

/* The worker's part. */
static kf_permit_t *
authorize(kf_permit_t *draft, unsigned rights)
{
    kf_string_array_t allowed = {.items = draft->topics.items};

    KF_EACH (name, draft->topics) {
        if (rights & (1U << (name->data[1] - '0'))) {
            *KF_PUSH(allowed) = *name;
        }
    }

    draft->topics = allowed;

    return draft;
}

static coord_call_t *
send_as(const member_t *m, const char *pattern, kf_permit_t *permit)
{
    beat_t in = coord_full_beat(kf_str(m->id), m->epoch, 0, m->owned);

    in.instance_id = kf_str(m->instance_id);
    in.subscribed_topic_regex = kf_str(pattern);
    coord.principal = m->principal;
    coord.permit = permit;

    return coord_send(KF_API_ConsumerGroupHeartbeat, 1, &in);
}

static kf_error_t
beat(member_t *m, const char *pattern)
{
    coord_call_t *call = send_as(m, pattern, NULL);

    if (call->ask.draft != NULL) {
        m->drafts++;
        call = send_as(m, pattern, authorize(call->ask.draft, m->rights));
    }

    const beat_reply_t *out = call->out;

    assert_non_null(out);

    if (out->error_code == KF_NONE && out->assignment != NULL) {
        m->epoch = out->member_epoch;
        m->owned = parts_from_ids(out->assignment->topic_partitions);
    }

    return out->error_code;
}

/* Gives the topics that it then has, a bit for each. */
static unsigned
topics_after(member_t *m, const char *pattern)
{
    unsigned topics = 0;

    assert_int_equal(beat(m, pattern), KF_NONE);

    for (int i = 0; i < COORD_TOPICS; i++) {
        topics |= m->owned & PARTS(i, 0xffff) ? 1U << i : 0;
    }

    return topics;
}

static const kf_consumer_group_t *
group(void)
{
    return kf_group_find(coord.c, kf_str(COORD_GROUP))->consumer;
}

static void
test_draft_lists_the_matches_and_changes_nothing(void **state)
{
    coord_call_t *call = send_as(&(member_t){"a", .principal = "User:a"}, "t.", NULL);

    (void) state;
    assert_true(kf_names_equal(call->ask.draft->topics, coord_names(3)));
    assert_null(kf_group_find(coord.c, kf_str(COORD_GROUP)));
    assert_int_equal(coord.log_len, 0);
}

static void
test_only_a_guarded_regex_costs_a_second_trip(void **state)
{
    member_t open = {.id = "a"}, named = {"b", .principal = "User:b"};
    member_t guarded = {"c", "User:c", .rights = 1};

    (void) state;
    assert_int_equal(topics_after(&open, "t."), 3);
    assert_int_equal(topics_after(&named, ""), 0);
    topics_after(&guarded, "t.");
    topics_after(&guarded, NULL);
    topics_after(&guarded, "t.");
    assert_int_equal(open.drafts + named.drafts, 0);
    assert_int_equal(guarded.drafts, 1);
}

static void
test_wrong_regex_is_refused_without_a_draft(void **state)
{
    member_t a = {"a", "User:a", .rights = 1};

    (void) state;
    assert_int_equal(beat(&a, "("), KF_INVALID_REGULAR_EXPRESSION);
    assert_int_equal(a.drafts, 0);
}

static void
test_nothing_but_its_own_heartbeat_widens_a_regex(void **state)
{
    member_t a = {"a", "User:a", .rights = 1 | 4}, open = {.id = "b"};

    (void) state;
    assert_int_equal(topics_after(&a, "t."), 1);

    coord_create(coord_name(2), 1);
    coord_create(coord_name(3), 1);
    coord_announce();
    coord_advance(2L * REFRESH_MS);
    topics_after(&open, "t.");
    coord_expect_replay();
    coord_reload(COORD_COMPACTED);
    coord_advance(1000);

    const kf_consumer_t *member = kf_map_find(&group()->members, kf_str("a"));

    assert_true(kf_names_equal(kf_consumer_matches(group(), member), coord_names(1)));
    assert_int_equal(topics_after(&a, NULL) & ~a.rights, 0);
    assert_true(kf_names_equal(kf_consumer_matches(group(), member), coord_names(1 | 4)));
}

static void
test_hidden_topic_and_reload_start_no_epoch(void **state)
{
    member_t a = {"a", "User:a", .rights = 1};

    (void) state;
    topics_after(&a, "t.");

    size_t records = coord.log_len;

    coord_create(coord_name(2), 1);
    coord_announce();
    assert_int_equal(topics_after(&a, NULL), 1);
    coord_reload(COORD_WHOLE);
    assert_int_equal(topics_after(&a, NULL), 1);
    assert_int_equal(a.drafts, 3);
    assert_int_equal(coord.log_len, records);
}

static void
test_rules_kept_elsewhere_apply_after_the_interval(void **state)
{
    member_t a = {"a", "User:a", .rights = 1};

    (void) state;
    topics_after(&a, "t.");
    a.rights = 2;
    coord_advance(REFRESH_MS - 1);
    assert_int_equal(topics_after(&a, NULL), 1);
    coord_advance(1);
    assert_int_equal(topics_after(&a, NULL), 0);
    assert_int_equal(topics_after(&a, NULL), 2);
}

static void
test_permit_from_an_older_image_is_asked_for_again(void **state)
{
    member_t     a = {"a", "User:a", .rights = 3};
    kf_permit_t *permit = authorize(send_as(&a, "t.", NULL)->ask.draft, 1);

    (void) state;
    permit->image_index--;
    a.epoch = ((const beat_reply_t *) send_as(&a, "t.", permit)->out)->member_epoch;
    assert_int_equal(topics_after(&a, NULL), 3);
}

static void
test_permit_for_another_pattern_is_refused(void **state)
{
    member_t a = {"a", "User:a", .rights = 3};

    (void) state;
    topics_after(&a, "t0");
    coord_advance(REFRESH_MS);

    kf_permit_t *permit = send_as(&a, NULL, NULL)->ask.draft;

    topics_after(&a, "t1");
    assert_int_equal(((const beat_reply_t *) send_as(&a, NULL, permit)->out)->error_code,
                     KF_NOT_COORDINATOR);
    assert_int_equal(topics_after(&a, NULL), 2);
}

static void
test_successor_inherits_no_rights(void **state)
{
    member_t a = {"a", "User:a", 3, .instance_id = "i"};
    member_t b = {"b", "User:b", 2, .instance_id = "i"};

    (void) state;
    assert_int_equal(topics_after(&a, "t."), 3);
    a.epoch = KF_AWAY_EPOCH;
    assert_int_equal(beat(&a, NULL), KF_NONE);
    assert_int_equal(topics_after(&b, "t."), 2);

    b.principal = "User:c";
    b.rights = 0;
    assert_int_equal(topics_after(&b, NULL), 0);
}

static void
test_authorizer_may_come_and_go(void **state)
{
    member_t a = {"a", .rights = 2};

    (void) state;
    assert_int_equal(topics_after(&a, "t."), 3);
    a.principal = "User:a";
    assert_int_equal(topics_after(&a, NULL), 2);
    assert_int_equal(group()->regexes.count, 0);
    a.principal = NULL;
    assert_int_equal(topics_after(&a, NULL), 3);
    coord_expect_replay();
}

static void
test_members_with_different_rights_share_all_that_they_may(void **state)
{
    member_t members[] = {{"a", .principal = "User:a"},
                          {"b", .principal = "User:b"},
                          {"c", .principal = "User:c"}};

    (void) state;
    coord_create(coord_name(2), 3);
    coord_create(coord_name(3), 5);

    for (int round = 0; round < 100; round++) {
        parts_t wanted = 0, owned = 0;

        members[coord_random(3)].rights = coord_random(16);
        coord_advance(REFRESH_MS);

        if (coord_random(4) == 0) {
            coord_reload(COORD_PARTLY_COMPACTED);
        }

        for (int i = 0; i < 15; i++) {
            assert_int_equal(topics_after(&members[i % 3], "t.") & ~members[i % 3].rights,
                             0);
        }

        for (int i = 0; i < 3 * COORD_TOPICS; i++) {
            wanted |= members[i % 3].rights & (1U << i / 3) ? coord_partitions(i / 3) : 0;
            owned |= members[i % 3].owned;
        }

        assert_int_equal(owned, wanted);
    }

    coord_expect_replay();
}

static void
test_without_room_a_member_loses_topics_and_gains_none(void **state)
{
    member_t a = {"a", "User:a", .rights = 3};

    (void) state;
    assert_int_equal(topics_after(&a, "t."), 3);

    coord.c->max_bytes = 0;
    a.rights = 2 | 4 | 8;
    coord_create(coord_name(2), 1);
    coord_create(coord_name(3), 1);
    coord_announce();
    assert_int_equal(topics_after(&a, NULL), 2);
    assert_int_equal(topics_after(&a, NULL), 2);

    coord.c->max_bytes = KF_DEFAULT_STATE_BYTES;
    assert_int_equal(topics_after(&a, NULL), 2 | 4 | 8);
}

static void
test_member_keeps_its_topics_while_its_regex_waits(void **state)
{
    const char *costly = ".*.*x|t.";
    member_t    a = {"a", "User:a", .rights = 7}, b = {"b", "User:b", .rights = 7};

    (void) state;

    for (int i = 0; i < 20; i++) {
        coord_create(coord_format("%0200d", i), 1);
    }

    assert_int_equal(topics_after(&a, costly), 3);

    coord.c->matching_paid_ms = coord.now_ms + 100;
    a.rights = 2 | 4;
    coord_create(coord_name(2), 1);
    coord_announce();
    assert_int_equal(beat(&b, costly), KF_COORDINATOR_LOAD_IN_PROGRESS);
    assert_int_equal(topics_after(&a, NULL), 2);

    coord_advance(100);
    assert_int_equal(topics_after(&a, NULL), 2 | 4);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, coord_stop)

int
main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_draft_lists_the_matches_and_changes_nothing),
        TEST(test_only_a_guarded_regex_costs_a_second_trip),
        TEST(test_wrong_regex_is_refused_without_a_draft),
        TEST(test_nothing_but_its_own_heartbeat_widens_a_regex),
        TEST(test_hidden_topic_and_reload_start_no_epoch),
        TEST(test_rules_kept_elsewhere_apply_after_the_interval),
        TEST(test_permit_from_an_older_image_is_asked_for_again),
        TEST(test_permit_for_another_pattern_is_refused),
        TEST(test_successor_inherits_no_rights),
        TEST(test_authorizer_may_come_and_go),
        TEST(test_without_room_a_member_loses_topics_and_gains_none),
        TEST(test_member_keeps_its_topics_while_its_regex_waits),
        TEST(test_members_with_different_rights_share_all_that_they_may),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
