/* Which quota applies, who shares it, and how long the wait is.  The test is the clock.
 */

#include <stdlib.h>

#include "base/report.h"
#include "session/service.h"
#include "session/session.h"
#include "support/log_rig.h"

#define NAMED   KF_ENTITY_NAMED
#define DEFAULT KF_ENTITY_DEFAULT
#define ABSENT  KF_ENTITY_ABSENT

static const int8_t levels[8][2] = {
    {NAMED, NAMED},     {NAMED, DEFAULT},  {NAMED, ABSENT}, {DEFAULT, NAMED},
    {DEFAULT, DEFAULT}, {DEFAULT, ABSENT}, {ABSENT, NAMED}, {ABSENT, DEFAULT}};

static int64_t       now_ms;
static int           reports;
static kf_catalog_t  catalog;
static kf_listener_t listener;
static kf_service_t  service;
static kf_session_t  session;
static kf_request_t  req;

int64_t
kf_now_ms(void)
{
    return now_ms;
}

void
kf_report(kf_level_t level, const char *format, ...)
{
    (void) level;
    (void) format;
    reports++;
}

static const kf_catalog_t *
get_catalog(kf_service_t *asked)
{
    (void) asked;

    return &catalog;
}

static int
set_up(void **state)
{
    (void) state;
    now_ms = 7000456;
    catalog = (kf_catalog_t){.quotas.items = calloc(8, sizeof(kf_quota_t))};
    service = (kf_service_t){.name = "main", .catalog = get_catalog};
    listener.quotas =
        (kf_quota_rules_t){kf_meters_create((kf_meters_size_t){256, 256, 8}),
                           {.items = calloc(8, sizeof(kf_quota_t))}};

    return listener.quotas.meters == NULL;
}

static int
tear_down(void **state)
{
    (void) state;
    kf_meters_destroy(listener.quotas.meters);
    free(listener.quotas.configured.items);
    free(catalog.quotas.items);
    kf_arena_free(&req.arena);
    req = (kf_request_t){0};

    return 0;
}

/* For alice and "app", at a level from 1 to 8. */
static void
add(kf_quota_array_t *quotas, int level, kf_quota_t quota)
{
    quota.user_part = levels[level - 1][0];
    quota.user = kf_str(quota.user_part == NAMED ? "alice" : "");
    quota.client_part = levels[level - 1][1];
    quota.client_id = kf_str(quota.client_part == NAMED ? "app" : "");
    *KF_PUSH(*quotas) = quota;
    qsort(quotas->items, quotas->count, sizeof(quota), kf_quota_order);
}

/* On a new connection. */
static void
begin(int16_t key, const char *principal, const char *client_id)
{
    kf_arena_free(&req.arena);
    session = (kf_session_t){.listener = &listener,
                             .service = &service,
                             .principal = kf_str(principal),
                             .login.stage = KF_LOGIN_DONE};
    req = (kf_request_t){.session = &session,
                         .arena.limit = SIZE_MAX,
                         .api = kf_api_find(key),
                         .client_id = kf_str(client_id)};
    req.in = kf_schema_new(&req.arena, req.api->request, 1);
    req.out = kf_schema_new(&req.arena, req.api->response, 1);
}

static int64_t
settle(void)
{
    kf_quota_settle(&req);

    return MAX(session.usage.throttled_until_ms - now_ms, 0);
}

static int64_t
produce(const char *principal, const char *client_id, size_t bytes)
{
    begin(KF_API_Produce, principal, client_id);
    req.frame_len = bytes;

    int64_t delay_ms = settle();

    assert_int_equal(((kf_produce_response_t *) req.out)->throttle_time_ms, delay_ms);

    return delay_ms;
}

/* Gives the bytes that were let through. */
static size_t
fetch(size_t bytes, int64_t expected_ms)
{
    kf_fetched_partition_t partition = {.records.len = bytes};
    kf_fetched_topic_t     topic = {.partitions = {&partition, 1, false}};

    begin(KF_API_Fetch, "User:alice", "app");

    kf_fetch_response_t *out = req.out;

    out->responses.items = &topic;
    out->responses.count = kf_quota_admits_fetch(&req, bytes);
    assert_int_equal(settle(), expected_ms);
    assert_int_equal(out->throttle_time_ms, expected_ms);

    return out->responses.count ? bytes : 0;
}

static int64_t
work(int16_t key, const char *principal, int64_t spent_ms)
{
    begin(key, principal, "app");
    session.usage.spent_ns = spent_ms * 1000000;

    return settle();
}

TEST(test_wait_brings_the_rate_down_to_the_quota)
{
    add(&catalog.quotas, 3, (kf_quota_t){.producer_byte_rate = 1000});
    assert_int_equal(produce("User:alice", "app", 10000), 0);
    assert_int_equal(produce("User:alice", "app", 5000), 5000);
    now_ms += 10999;
    assert_int_equal(produce("User:alice", "app", 1), 15001 - 10999);
    now_ms++;
    assert_int_equal(produce("User:alice", "app", 10000), 1);
}

TEST(test_obedient_client_gets_its_rate)
{
    int64_t start_ms = now_ms, bytes = 0;

    add(&catalog.quotas, 3, (kf_quota_t){.producer_byte_rate = 100000});

    for (; now_ms < start_ms + 1000000; bytes += 5000) {
        now_ms += 1 + produce("User:alice", "app", 5000);
    }

    assert_in_range(bytes / 1000, 97000, 103000);
}

TEST(test_tiny_quota_does_not_overflow)
{
    add(&catalog.quotas, 3, (kf_quota_t){.producer_byte_rate = 1e-300});
    assert_int_equal(produce("User:alice", "app", 1 << 30), INT32_MAX);
}

TEST(test_first_level_that_is_set_wins)
{
    for (int set = 1; set < 256; set++, now_ms += 60000) {
        catalog.quotas.count = listener.quotas.configured.count = 0;

        for (int level = 1; level <= 8; level++) {
            if (set & (1 << (level - 1))) {
                add((set + level) % 3 ? &catalog.quotas : &listener.quotas.configured,
                    level, (kf_quota_t){.producer_byte_rate = 1000 * level});
            }
        }

        assert_int_equal(produce("User:alice", "app", 840000), 840000 / ffs(set) - 10000);
    }
}

TEST(test_each_rate_has_its_own_level_and_stored_ones_win)
{
    add(&catalog.quotas, 1, (kf_quota_t){.request_percentage = 100});
    add(&catalog.quotas, 8, (kf_quota_t){.producer_byte_rate = 1000});
    add(&listener.quotas.configured, 8,
        (kf_quota_t){.producer_byte_rate = 1, .consumer_byte_rate = 7});
    assert_int_equal(produce("User:alice", "app", 11000), 1000);
    assert_int_equal(kf_quota_fetch_limit(&req), 70);
}

TEST(test_who_shares_a_meter_at_each_level)
{
    static const bool other_id[] = {0, 0, 1, 0, 0, 1, 0, 0};
    static const bool other_user[] = {0, 0, 0, 0, 0, 0, 1, 1};

    for (int level = 1; level <= 8; level++, now_ms += 60000) {
        catalog.quotas.count = 0;
        add(&catalog.quotas, level, (kf_quota_t){.producer_byte_rate = 1000});
        assert_int_equal(produce("User:alice", "app", 20000), 10000);
        assert_int_equal(produce("Group:alice", "app", 1), 10001);
        assert_int_equal(produce("User:alice", "other", 1) > 0, other_id[level - 1]);
        assert_int_equal(produce("User:bob", "app", 1) > 0, other_user[level - 1]);
        assert_int_equal(produce("User:bob", "other", 1), 0);
    }
}

TEST(test_invented_ids_do_not_evade_a_quota)
{
    add(&catalog.quotas, 5, (kf_quota_t){.producer_byte_rate = 1000});
    assert_int_equal(produce("User:alice", NULL, 10000), 0);
    assert_int_equal(produce("User:alice", "", 1), 1);

    for (char id[] = "a"; id[0] <= 'z'; id[0]++) {
        assert_int_equal(produce("User:alice", id, 10000), MAX(id[0] - 'h', 0) * 10000);
    }

    assert_int_equal(produce("User:bob", "z", 10000), 0);
    assert_int_equal(reports, 1);
}

TEST(test_withheld_fetch_is_not_counted)
{
    add(&catalog.quotas, 3, (kf_quota_t){.consumer_byte_rate = 1000});
    assert_int_equal(fetch(6000, 0), 6000);
    assert_int_equal(fetch(6000, 2072), 0);
    assert_int_equal(fetch(6000, 2072), 0);
    assert_int_equal(fetch(3000, 0), 3000);
}

TEST(test_batch_larger_than_any_window_passes_and_is_paid_for)
{
    add(&catalog.quotas, 3, (kf_quota_t){.consumer_byte_rate = 1000});
    assert_int_equal(fetch(0, 0), 0);
    assert_int_equal(fetch(50000, 72), 0);
    now_ms += 72;
    assert_int_equal(fetch(50000, 40072), 50000);
}

TEST(test_request_time_costs_a_window_at_most)
{
    add(&catalog.quotas, 6, (kf_quota_t){.request_percentage = 10});
    assert_int_equal(work(KF_API_Metadata, "User:alice", 1000), 0);
    assert_int_equal(work(KF_API_Metadata, "User:alice", 25), 250);
    assert_int_equal(work(KF_API_Metadata, "User:alice", 5000), 1000);
    assert_int_equal(fetch(1, 1000), 0);

    /* It has acks=0. */
    assert_int_equal(work(KF_API_Produce, "User:alice", 5000), 0);
}

TEST(test_every_response_with_the_field_tells_the_wait)
{
    int told = 0;

    add(&catalog.quotas, 6, (kf_quota_t){.request_percentage = 1});

    KF_EACH (api, kf_apis) {
        if (work(api->key, "User:alice", 5000) == 0) {
            continue;
        }

        for (const kf_field_t *field = api->response->fields(); field->name; field++) {
            if (strstr(field->name, "throttle") != NULL) {
                assert_int_equal(*(int32_t *) ((char *) req.out + field->offset), 1000);
                told++;
            }
        }
    }

    /* All but that Produce; and SASL's two, DescribeQuorum and WriteTxnMarkers, which
     * have no field. */
    assert_int_equal(told, kf_apis.count - 5);
}

TEST(test_clock_is_not_read_without_a_request_quota)
{
    work(KF_API_Metadata, "User:alice", 0);
    kf_quota_clock_start(&session);
    kf_quota_clock_stop(&session);
    assert_int_equal(session.usage.since_ns, 0);

    add(&catalog.quotas, 6, (kf_quota_t){.request_percentage = 1});
    kf_quota_clock_start(&session);
    kf_quota_clock_start(&session);
    assert_int_equal(settle(), 0);
    kf_quota_clock_stop(&session);
    assert_int_equal(session.usage.spent_ns, 0);
    kf_quota_clock_stop(&session);
    assert_true(session.usage.spent_ns > 0);
}

#define QUOTA_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int
main(void)
{
    const struct CMUnitTest tests[] = {
        QUOTA_TEST(test_wait_brings_the_rate_down_to_the_quota),
        QUOTA_TEST(test_obedient_client_gets_its_rate),
        QUOTA_TEST(test_tiny_quota_does_not_overflow),
        QUOTA_TEST(test_first_level_that_is_set_wins),
        QUOTA_TEST(test_each_rate_has_its_own_level_and_stored_ones_win),
        QUOTA_TEST(test_who_shares_a_meter_at_each_level),
        QUOTA_TEST(test_invented_ids_do_not_evade_a_quota),
        QUOTA_TEST(test_withheld_fetch_is_not_counted),
        QUOTA_TEST(test_batch_larger_than_any_window_passes_and_is_paid_for),
        QUOTA_TEST(test_request_time_costs_a_window_at_most),
        QUOTA_TEST(test_every_response_with_the_field_tells_the_wait),
        QUOTA_TEST(test_clock_is_not_read_without_a_request_quota),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
