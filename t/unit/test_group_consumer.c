/* The consumer protocol, one rule at a time.  The topic t0 has four partitions. */

#include "support/group_rig.h"

#include "group/consumer.h"

#define T0      1U /* as a subscription */
#define T1      2U
#define ALL     PARTS(0, 0xf)
#define LOW     PARTS(0, 0x3)
#define HIGH    PARTS(0, 0xc)
#define A       kf_str("a")
#define B       kf_str("b")
#define HALF_MS (COORD_SESSION_MS / 2)

static int
start(void **state)
{
    coord_start(state);
    coord_create(coord_name(0), 4);

    return 0;
}

static int
stop(void **state)
{
    coord_expect_replay();

    return coord_stop(state);
}

static void
expect(beat_t in, int32_t epoch, parts_t assigned)
{
    const beat_reply_t *out = coord_beat(in);

    assert_int_equal(out->error_code, KF_NONE);
    assert_int_equal(out->member_epoch, epoch);
    assert_non_null(out->assignment);
    assert_int_equal(parts_from_ids(out->assignment->topic_partitions), assigned);
}

static void
expect_error(beat_t in, kf_error_t error)
{
    size_t              log_len = coord.log_len;
    const beat_reply_t *out = coord_beat(in);

    assert_int_equal(out->error_code, error);
    assert_true(out->error_message.len > 0);
    assert_int_equal(coord.log_len, log_len);
}

static void
expect_no_news(kf_str_t id, int32_t epoch)
{
    size_t              log_len = coord.log_len;
    const beat_reply_t *out = coord_beat(coord_idle_beat(id, epoch));

    assert_int_equal(out->error_code, KF_NONE);
    assert_int_equal(out->member_epoch, epoch);
    assert_null(out->assignment);
    assert_int_equal(coord.log_len, log_len);
}

static beat_t
join(kf_str_t id)
{
    return coord_full_beat(id, 0, T0, 0);
}

static beat_t
as_static(beat_t in, const char *instance_id)
{
    in.instance_id = kf_str(instance_id);

    return in;
}

static beat_t
with_assignor(beat_t in, const char *assignor)
{
    in.server_assignor = kf_str(assignor);

    return in;
}

/* Leaves "a" at epoch 2 with HIGH to give up, and "b" at epoch 3 waiting for that. */
static void
begin_handover(void)
{
    expect(join(A), 2, ALL);
    expect(join(B), 3, 0);
    expect(coord_idle_beat(A, 2), 2, LOW);
}

static void
test_partition_is_granted_only_once_it_is_revoked(void **state)
{
    (void) state;
    begin_handover();

    expect_no_news(B, 3);
    expect_no_news(A, 2);
    expect(coord_full_beat(A, 2, T0, ALL), 2, LOW);
    expect_no_news(B, 3);
    assert_true(kf_str_is(coord_describe()->group_state, "Reconciling"));

    expect(coord_full_beat(A, 2, T0, LOW), 3, LOW);
    expect(coord_idle_beat(B, 3), 3, HIGH);
    expect_no_news(A, 3);
    assert_true(kf_str_is(coord_describe()->group_state, "Stable"));
}

static void
test_previous_epoch_passes_only_with_a_subset(void **state)
{
    (void) state;
    begin_handover();
    expect(coord_full_beat(A, 2, T0, LOW), 3, LOW);

    expect_error(coord_full_beat(A, 2, T0, ALL), KF_FENCED_MEMBER_EPOCH);
    expect_error(coord_idle_beat(A, 2), KF_FENCED_MEMBER_EPOCH);
    expect_error(coord_full_beat(A, 1, T0, LOW), KF_FENCED_MEMBER_EPOCH);
    expect_error(coord_full_beat(A, 4, T0, LOW), KF_FENCED_MEMBER_EPOCH);
    expect(coord_full_beat(A, 2, T0, LOW), 3, LOW);
}

static void
test_member_that_does_not_revoke_in_time_is_removed(void **state)
{
    (void) state;
    begin_handover();
    coord_reload(COORD_COMPACTED);

    for (int i = 0; i < 2; i++) {
        coord_advance(COORD_REBALANCE_MS / 2 - 1);
        expect_no_news(A, 2);
        expect_no_news(B, 3);
    }

    coord_advance(100);
    expect_error(coord_idle_beat(A, 2), KF_UNKNOWN_MEMBER_ID);
    expect(coord_idle_beat(B, 3), 4, ALL);
}

static void
test_silent_member_is_removed_after_its_session(void **state)
{
    (void) state;
    expect(join(A), 2, ALL);

    coord_advance(COORD_SESSION_MS - 1);
    assert_int_equal(coord_describe()->members.count, 1);
    coord_advance(100);
    assert_true(kf_str_is(coord_describe()->group_state, "Empty"));
    assert_int_equal(coord_describe()->assignment_epoch, 3);
}

static void
test_topic_dropped_while_revoking_is_revoked_too(void **state)
{
    (void) state;
    begin_handover();

    expect(coord_full_beat(A, 2, T1, ALL), 2, 0);
    expect(coord_full_beat(B, 3, T0, 0), 4, 0);
    expect(coord_full_beat(A, 2, T1, LOW), 2, 0);
    expect(coord_full_beat(A, 2, T1, 0), 4, 0);
    expect(coord_idle_beat(B, 4), 4, ALL);
}

static void
test_heartbeat_that_is_put_again_makes_the_client_resend_everything(void **state)
{
    (void) state;
    begin_handover();
    expect(coord_full_beat(A, 2, T0, LOW), 3, LOW);
    expect(coord_idle_beat(B, 3), 3, HIGH); /* and this answer is lost in a handover */

    coord.repeating = true;
    assert_int_equal(coord_beat(coord_idle_beat(B, 3))->error_code, KF_NOT_COORDINATOR);
    coord.repeating = false;
    expect(coord_full_beat(B, 3, T0, 0), 3, HIGH);
}

static void
test_static_member_comes_back_to_its_partitions(void **state)
{
    (void) state;
    expect(as_static(join(A), "host"), 2, ALL);
    expect_error(as_static(join(B), "host"), KF_UNRELEASED_INSTANCE_ID);

    /* Its own join again is one whose reply was lost. */
    expect(as_static(join(A), "host"), 2, ALL);

    assert_int_equal(coord_beat(as_static(coord_idle_beat(A, -2), "host"))->member_epoch,
                     -2);
    coord_advance(HALF_MS);
    expect(as_static(join(B), "host"), 2, ALL);
    expect_error(as_static(coord_idle_beat(A, 2), "host"), KF_FENCED_INSTANCE_ID);
    assert_int_equal(coord_describe()->members.count, 1);
}

static void
test_static_member_cannot_take_another_members_id(void **state)
{
    (void) state;
    expect(as_static(join(A), "host"), 2, ALL);
    expect(join(B), 3, 0);
    coord_beat(as_static(coord_idle_beat(A, -2), "host"));

    expect_error(as_static(join(B), "host"), KF_INVALID_REQUEST);
}

static void
test_range_orders_static_members_by_instance_id(void **state)
{
    (void) state;
    expect(with_assignor(as_static(join(A), "z"), "range"), 2, ALL);
    expect(as_static(join(B), "y"), 3, 0);
    expect(coord_idle_beat(A, 2), 2, HIGH);
}

static void
test_most_common_assignor_is_used(void **state)
{
    (void) state;
    coord_beat(with_assignor(join(A), "range"));
    assert_true(kf_str_is(coord_describe()->assignor_name, "range"));

    coord_beat(with_assignor(join(B), "uniform"));
    coord_beat(with_assignor(join(kf_str("c")), "uniform"));
    assert_true(kf_str_is(coord_describe()->assignor_name, "uniform"));

    coord_set("group.consumer.assignors", "range");
    expect_error(with_assignor(join(kf_str("d")), "uniform"), KF_UNSUPPORTED_ASSIGNOR);
    assert_true(kf_str_is(coord_describe()->assignor_name, "range"));
}

static void
test_assignment_follows_topics_also_across_a_load(void **state)
{
    (void) state;
    expect(coord_full_beat(A, 0, T0 | T1, 0), 2, ALL);

    coord_create(coord_name(2), 1);
    coord_announce();
    coord_reload(COORD_COMPACTED);
    expect_no_news(A, 2);

    coord_create(coord_name(1), 1);
    coord_announce();
    expect(coord_idle_beat(A, 2), 3, ALL | PARTS(1, 1));

    coord_grow(1, 2);
    coord_reload(COORD_WHOLE);
    expect(coord_idle_beat(A, 3), 4, ALL | PARTS(1, 3));

    coord_delete(1);
    coord_create(coord_name(1), 2);
    coord_reload(COORD_WHOLE);
    expect(coord_idle_beat(A, 4), 4, ALL);
    expect(coord_full_beat(A, 4, T0 | T1, ALL), 5, ALL | PARTS(1, 3));
}

static void
test_older_epoch_commits_only_what_was_held_since(void **state)
{
    (void) state;
    expect(join(A), 2, ALL);
    coord_grow(0, 5);
    coord_announce();
    expect(coord_idle_beat(A, 2), 3, PARTS(0, 0x1f));
    coord_reload(COORD_COMPACTED);

    assert_int_equal(coord_commit(A, 2, 0, 0, 7), KF_NONE);
    assert_int_equal(coord_commit(A, 2, 0, 4, 7), KF_STALE_MEMBER_EPOCH);
    assert_int_equal(coord_commit(A, 3, 0, 4, 8), KF_NONE);
    assert_int_equal(coord_commit(A, 1, 0, 0, 9), KF_STALE_MEMBER_EPOCH);
    assert_int_equal(coord_commit(A, 4, 0, 0, 9), KF_STALE_MEMBER_EPOCH);
    assert_int_equal(coord_commit(kf_str(""), -1, 0, 0, 9), KF_UNKNOWN_MEMBER_ID);
    assert_int_equal(coord_committed(0, 0), 7);
}

static void
test_malformed_heartbeats_are_refused(void **state)
{
    (void) state;
    expect_error(join(kf_str("")), KF_INVALID_REQUEST);
    expect_error(as_static(join(A), ""), KF_INVALID_REQUEST);
    expect_error(coord_idle_beat(A, -2), KF_INVALID_REQUEST);
    expect_error(coord_idle_beat(A, -3), KF_INVALID_REQUEST);

    beat_t in = join(A);

    in.group_id = kf_str(" ");
    expect_error(in, KF_INVALID_REQUEST);

    in = join(A);
    in.rebalance_timeout_ms = -1;
    expect_error(in, KF_INVALID_REQUEST);

    in = join(A);
    in.topic_partitions = parts_to_ids(LOW);
    expect_error(in, KF_INVALID_REQUEST);

    in = join(A);
    in.subscribed_topic_names = (kf_string_array_t){.is_null = true};
    expect_error(in, KF_INVALID_REQUEST);

    in = join(A);
    in.rack_id = kf_str("");
    expect_error(in, KF_INVALID_REQUEST);

    expect_error(coord_idle_beat(A, 1), KF_GROUP_ID_NOT_FOUND);
    assert_int_equal(coord_describe()->error_code, KF_GROUP_ID_NOT_FOUND);
}

static void
test_full_group_or_coordinator_keeps_serving_its_members(void **state)
{
    (void) state;
    expect(join(A), 2, ALL);

    coord.c->max_bytes = 0;
    expect_error(join(B), KF_GROUP_MAX_SIZE_REACHED);
    expect_error(coord_full_beat(A, 2, T0 | T1, ALL), KF_GROUP_MAX_SIZE_REACHED);
    expect(join(A), 2, ALL);
    coord.c->max_bytes = KF_DEFAULT_STATE_BYTES;

    coord_set("group.consumer.max.size", "1");
    expect_error(join(B), KF_GROUP_MAX_SIZE_REACHED);
    expect(join(A), 2, ALL);
}

static void
test_without_room_a_group_shares_out_only_what_it_had(void **state)
{
    (void) state;
    expect(join(A), 2, ALL);
    expect(join(B), 3, 0);

    coord.c->max_bytes = 0;
    coord_grow(0, 6);
    coord_announce();
    assert_int_equal(coord_beat(coord_idle_beat(B, KF_LEAVE_EPOCH))->error_code, KF_NONE);
    expect(coord_full_beat(A, 2, T0, ALL), 5, ALL);
    expect_no_news(A, 5);

    coord.c->max_bytes = KF_DEFAULT_STATE_BYTES;
    expect(coord_idle_beat(A, 5), 6, PARTS(0, 0x3f));
}

static beat_t
join_many_names(kf_str_t id, int32_t count)
{
    beat_t in = join(id);

    in.subscribed_topic_names.items =
        kf_arena_alloc(&coord.arena, count, sizeof(kf_str_t));
    in.subscribed_topic_names.count = 0;

    for (int32_t i = 0; i < count; i++) {
        *KF_PUSH(in.subscribed_topic_names) = coord_format("%08d", i);
    }

    return in;
}

static void
test_oversized_subscription_is_refused(void **state)
{
    (void) state;
    expect(join_many_names(A, 40000), 2, 0);
    expect_error(join_many_names(B, 45000), KF_INVALID_REQUEST);
}

static void
test_long_group_id_limits_the_members(void **state)
{
    static char id[INT16_MAX];
    size_t      joined = 0;
    beat_t      in;

    (void) state;
    memset(id, 'g', sizeof(id));

    do {
        in = join(coord_format("m%zu", joined++));
        in.group_id = (kf_str_t){id, sizeof(id)};
    } while (joined <= KF_MAX_MEMBER_KEY_BYTES / sizeof(id)
             && coord_beat(in)->error_code == KF_NONE);

    assert_int_equal(joined, KF_MAX_MEMBER_KEY_BYTES / sizeof(id) + 1);
    expect_error(in, KF_GROUP_MAX_SIZE_REACHED);
}

/* Without that tag, Kafka reads the member as a classic one. */
static void
test_member_record_ends_with_a_null_tag_for_classic_details(void **state)
{
    static const char tags[] = {1, 0, 1, 0}; /* count, tag, size, null */
    int               found = 0;

    (void) state;
    expect(join(A), 2, ALL);

    for (const kf_write_t *record = coord.log; record < coord.log + coord.log_len;
         record++) {
        if (record->key.data[1] == 5) {
            assert_memory_equal(record->value.data + record->value.len - sizeof(tags),
                                tags, sizeof(tags));
            found++;
        }
    }

    assert_int_equal(found, 1);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, stop)

int
main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_partition_is_granted_only_once_it_is_revoked),
        TEST(test_previous_epoch_passes_only_with_a_subset),
        TEST(test_member_that_does_not_revoke_in_time_is_removed),
        TEST(test_silent_member_is_removed_after_its_session),
        TEST(test_topic_dropped_while_revoking_is_revoked_too),
        TEST(test_heartbeat_that_is_put_again_makes_the_client_resend_everything),
        TEST(test_static_member_comes_back_to_its_partitions),
        TEST(test_static_member_cannot_take_another_members_id),
        TEST(test_range_orders_static_members_by_instance_id),
        TEST(test_most_common_assignor_is_used),
        TEST(test_assignment_follows_topics_also_across_a_load),
        TEST(test_older_epoch_commits_only_what_was_held_since),
        TEST(test_malformed_heartbeats_are_refused),
        TEST(test_full_group_or_coordinator_keeps_serving_its_members),
        TEST(test_without_room_a_group_shares_out_only_what_it_had),
        TEST(test_oversized_subscription_is_refused),
        TEST(test_long_group_id_limits_the_members),
        TEST(test_member_record_ends_with_a_null_tag_for_classic_details),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
