/* A live group changes its protocol.  The topic t0 has four partitions. */

#include "support/group_client.h"

#define ALL PARTS(0, 0xf)

static client_t classic, modern;

static int
start(void **state)
{
    coord_start(state);
    coord_create(coord_name(0), 4);

    classic = (client_t){
        .is_running = true, .kind = CLIENT_COOPERATIVE, .topics = 1, .must_resend = true};
    modern = classic;
    modern.kind = CLIENT_KIP_848;

    return 0;
}

static int
stop(void **state)
{
    coord_expect_replay();

    return coord_stop(state);
}

static void
settle(void)
{
    for (int i = 0; i < 30; i++) {
        client_receive(&classic, false);
        client_step(&classic, false);
        client_step(&modern, false);
        assert_int_equal(classic.owned & modern.owned, 0);
    }
}

static void
start_classic_group(void)
{
    modern.is_running = false;
    settle();
    assert_int_equal(classic.owned, ALL);
    modern.is_running = true;
}

static void
start_mixed_group(void)
{
    start_classic_group();
    settle();
    assert_int_equal(__builtin_popcountll(classic.owned), 2);
    assert_int_equal(classic.owned | modern.owned, ALL);
}

static bool
is_classic(void)
{
    return coord_describe()->error_code == KF_GROUP_ID_NOT_FOUND;
}

static kf_error_t
try_upgrade(void)
{
    return coord_beat(coord_full_beat(kf_str("new"), 0, 1, 0))->error_code;
}

static void
test_group_goes_there_and_back_with_its_offsets(void **state)
{
    (void) state;
    start_mixed_group();
    assert_false(is_classic());
    assert_int_equal(coord_commit(classic.member_id, classic.epoch, 0, 0, 7), KF_NONE);

    client_close(&modern, true);
    assert_true(is_classic());
    settle();
    assert_int_equal(classic.owned, ALL);
    assert_int_equal(coord_committed(0, 0), 7);
}

static void
test_group_stays_its_principals_when_a_timeout_downgrades_it(void **state)
{
    (void) state;
    coord.principal = "User:a";
    start_mixed_group();
    modern.is_running = false;
    coord_advance(COORD_SESSION_MS / 2);
    settle();
    coord_advance(COORD_SESSION_MS / 2 + 1000);
    assert_true(is_classic());

    kf_holder_t holder = kf_holder_of(kf_str(coord.principal), coord.c->seed);

    assert_int_equal(kf_bytes_held(&coord.c->holdings, holder), coord.c->bytes);
}

static void
test_rebalance_after_a_downgrade_survives_a_load(void **state)
{
    (void) state;
    start_mixed_group();
    client_close(&modern, true);
    coord_reload(COORD_COMPACTED);

    for (int i = 0; i < 3; i++) {
        coord_advance(COORD_SESSION_MS / 2);
        settle();
    }

    assert_int_equal(classic.owned, ALL);
}

/* Its leader has taken two partitions away, and it has not joined again to say so. */
static void
test_upgrade_waits_for_what_a_classic_member_still_revokes(void **state)
{
    (void) state;
    start_classic_group();

    kf_join_group_request_t join = coord_join(classic.member_id, 1, ALL);

    coord_ask(KF_API_JoinGroup, 9, &join);

    kf_sync_assignment_t    half = {classic.member_id, coord_assignment(PARTS(0, 3))};
    kf_sync_group_request_t sync = coord_sync(classic.member_id, ++classic.epoch);

    sync.assignments = (kf_sync_assignment_array_t){.items = &half, .count = 1};
    coord_ask(KF_API_SyncGroup, 5, &sync);

    client_step(&modern, false);
    assert_false(is_classic());
    assert_int_equal(modern.owned, 0);

    settle();
    assert_int_equal(modern.owned, PARTS(0, 0xc));
}

static void
test_static_member_changes_protocol_with_no_rebalance(void **state)
{
    (void) state;
    classic.instance_id = modern.instance_id = kf_str("host");

    client_t restarted = classic;

    start_classic_group();
    client_close(&classic, false);
    client_step(&modern, false);
    assert_int_equal(modern.owned, ALL);

    int32_t epoch = modern.epoch;

    client_close(&modern, false);
    classic = restarted;
    settle();
    assert_true(is_classic());
    assert_int_equal(classic.owned, ALL);
    assert_int_equal(classic.epoch, epoch);
    assert_int_equal(classic.setbacks, 0);
}

static void
test_classic_member_that_does_not_join_again_is_removed(void **state)
{
    (void) state;
    start_classic_group();

    for (int i = 0; i < 2; i++) {
        client_step(&modern, false);
        assert_int_equal(coord_heartbeat(classic.member_id, KF_NULL_STR, classic.epoch),
                         KF_REBALANCE_IN_PROGRESS);
        coord_advance(COORD_REBALANCE_MS / 2 + 100);
    }

    client_step(&modern, false);
    assert_int_equal(modern.owned, ALL);
}

static void
test_policy_can_forbid_either_way(void **state)
{
    (void) state;
    start_classic_group();

    coord.config.group_consumer_migration_policy = KF_MIGRATION_DOWNGRADE;
    assert_int_equal(try_upgrade(), KF_GROUP_ID_NOT_FOUND);

    coord.config.group_consumer_migration_policy = KF_MIGRATION_UPGRADE;
    settle();
    client_close(&modern, true);
    settle();
    assert_false(is_classic());
    assert_int_equal(classic.owned, ALL);

    kf_join_group_request_t join = coord_join(KF_NULL_STR, 1, 0);

    coord.config.group_consumer_migration_policy = 0;

    const kf_join_group_response_t *out = coord_ask(KF_API_JoinGroup, 9, &join);

    assert_int_equal(out->error_code, KF_INCONSISTENT_GROUP_PROTOCOL);
}

static void
test_group_with_a_malformed_subscription_stays_classic(void **state)
{
    kf_join_group_request_t join = coord_join(KF_NULL_STR, 1, 0);

    (void) state;
    join.protocols.items->metadata = kf_str("?");
    coord_ask(KF_API_JoinGroup, 3, &join);

    assert_int_equal(try_upgrade(), KF_GROUP_ID_NOT_FOUND);
    assert_true(is_classic());
}

static void
test_empty_group_goes_to_whoever_comes_first(void **state)
{
    client_t again = classic;

    (void) state;
    coord_set("group.consumer.migration.policy", "disabled");
    start_classic_group();
    client_close(&classic, true);

    settle();
    assert_int_equal(modern.owned, ALL);
    client_close(&modern, true);

    classic = again;
    settle();
    assert_true(is_classic());
    assert_int_equal(classic.owned, ALL);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, stop)

int
main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_group_goes_there_and_back_with_its_offsets),
        TEST(test_group_stays_its_principals_when_a_timeout_downgrades_it),
        TEST(test_rebalance_after_a_downgrade_survives_a_load),
        TEST(test_upgrade_waits_for_what_a_classic_member_still_revokes),
        TEST(test_static_member_changes_protocol_with_no_rebalance),
        TEST(test_classic_member_that_does_not_join_again_is_removed),
        TEST(test_policy_can_forbid_either_way),
        TEST(test_group_with_a_malformed_subscription_stays_classic),
        TEST(test_empty_group_goes_to_whoever_comes_first),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
