/* The counts of clients' requests, across processes, and how they are shown. */

#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "status/view.h"
#include "support/log_rig.h"

#define WORKERS  4
#define REQUESTS 20000

static kf_tally_t *tally;
static kf_arena_t  arena;

static int
set_up(void **state)
{
    (void) state;
    arena = (kf_arena_t){.limit = SIZE_MAX};
    tally = kf_tally_create();
    assert_non_null(tally);
    kf_tally_take_sheet(tally, 0);

    return 0;
}

static int
tear_down(void **state)
{
    (void) state;
    kf_tally_destroy(tally);
    kf_arena_free(&arena);

    return 0;
}

static void
serve(int16_t key, int64_t nanoseconds, int error)
{
    kf_tally_request(tally, &(kf_served_t){kf_api_find(key), nanoseconds, 10, 3,
                                           .error = (kf_error_t) error});
}

static kf_service_view_t
shown(void)
{
    kf_service_view_t service = {0};

    assert_true(kf_view_tally(&arena, tally, &service));

    return service;
}

static int64_t
count_of(kf_count_view_array_t counts, const char *name)
{
    KF_EACH (count, counts) {
        if (kf_str_is(count->name, name)) {
            return count->count;
        }
    }

    return -1;
}

/* A worker that ends without closing its connection. */
static pid_t
start_worker(unsigned sheet)
{
    pid_t pid = fork();

    if (pid == 0) {
        kf_tally_take_sheet(tally, sheet);
        kf_tally_connections(tally, 1);

        for (int i = 0; i < REQUESTS; i++) {
            serve(KF_API_Produce, 1, KF_REQUEST_TIMED_OUT);
        }

        _exit(0);
    }

    assert_true(pid > 0);

    return pid;
}

static void
await(pid_t pid)
{
    int status;

    assert_int_equal(waitpid(pid, &status, 0), pid);
    assert_int_equal(status, 0);
}

TEST(test_workers_add_up_and_a_successor_goes_on)
{
    pid_t pids[WORKERS];

    for (unsigned i = 0; i < WORKERS; i++) {
        pids[i] = start_worker(KF_TALLY_SHEETS - 1 - i);
    }

    for (unsigned i = 0; i < WORKERS; i++) {
        await(pids[i]);
    }

    await(start_worker(KF_TALLY_SHEETS - 1));

    kf_service_view_t service = shown();
    const int64_t     all = (int64_t) (WORKERS + 1) * REQUESTS;

    assert_int_equal(service.apis.count, 1);
    assert_true(kf_str_is(service.apis.items->name, "Produce"));
    assert_int_equal(service.apis.items->requests, all);
    assert_int_equal(service.apis.items->request_bytes, all * 10);
    assert_int_equal(service.apis.items->response_bytes, all * 3);
    assert_int_equal(count_of(service.apis.items->errors, "REQUEST_TIMED_OUT"), all);
}

TEST(test_connections_of_a_dead_worker_do_not_count)
{
    kf_tally_connections(tally, 3);
    kf_tally_connections(tally, -1);
    await(start_worker(1));
    assert_int_equal(shown().connections, 2);

    kf_tally_take_sheet(tally, 1);
    assert_int_equal(shown().connections, 2);
}

TEST(test_a_request_counts_within_each_bound_that_it_keeps)
{
    int64_t sum = 0;

    for (int bound = 0; bound < KF_LATENCY_BOUNDS; bound++) {
        serve(KF_API_Fetch, kf_latency_bounds_ns[bound], KF_NONE);
        serve(KF_API_Fetch, kf_latency_bounds_ns[bound] + 1, KF_NONE);
        sum += 2 * kf_latency_bounds_ns[bound] + 1;
    }

    const kf_api_view_t *api = shown().apis.items;

    for (int bound = 0; bound < KF_LATENCY_BOUNDS; bound++) {
        assert_int_equal(api->within_bounds.items[bound], 2 * bound + 1);
    }

    assert_int_equal(api->requests, 2 * KF_LATENCY_BOUNDS);
    assert_int_equal(api->nanoseconds, sum);
    assert_int_equal(api->errors.count, 0);
}

TEST(test_an_upstream_s_codes_make_a_bounded_number_of_series)
{
    for (int code = INT16_MIN; code <= INT16_MAX; code++) {
        serve(KF_API_Metadata, 0, code);
    }

    kf_tally_request(tally, &(kf_served_t){kf_api_find(KF_API_Metadata), .failed = true});

    kf_service_view_t     service = shown();
    kf_count_view_array_t errors = service.apis.items->errors;

    assert_int_equal(service.apis.count, 1);
    assert_int_equal(errors.count, 255);
    assert_int_equal(count_of(errors, "UNKNOWN_SERVER_ERROR"), 1);
    assert_int_equal(count_of(errors, "CODE_252"), 1);
    assert_int_equal(count_of(errors, "CONNECTION_CLOSED"), 1);
    assert_int_equal(count_of(errors, "OTHER"), 65536 - 254);
}

TEST(test_events_and_closes_are_shown_by_name)
{
    kf_tally_event(tally, KF_EVENT_LOGIN, 1);
    kf_tally_event(tally, KF_EVENT_FAILED_LOGIN, 2);
    kf_tally_event(tally, KF_EVENT_DENIAL, 3);
    kf_tally_close(tally, KF_CLOSED_IDLE);
    kf_tally_close(tally, KF_CLOSED_UPSTREAM);
    kf_tally_close(tally, KF_CLOSED_UPSTREAM_IDLE);

    kf_service_view_t service = shown();

    assert_int_equal(service.logins, 1);
    assert_int_equal(service.failed_logins, 2);
    assert_int_equal(service.denials, 3);
    assert_int_equal(count_of(service.closed_connections, "client"), 0);
    assert_int_equal(count_of(service.closed_connections, "idle"), 1);
    assert_int_equal(count_of(service.closed_connections, "upstream"), 2);
    assert_int_equal(service.apis.count, 0);
}

int
main(void)
{
#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        CASE(test_workers_add_up_and_a_successor_goes_on),
        CASE(test_connections_of_a_dead_worker_do_not_count),
        CASE(test_a_request_counts_within_each_bound_that_it_keeps),
        CASE(test_an_upstream_s_codes_make_a_bounded_number_of_series),
        CASE(test_events_and_closes_are_shown_by_name),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
