/* What brokers and proxies have alike. */

#include "status/view.h"

static kf_str_t
error_name(kf_arena_t *arena, int code)
{
    const char *name = code == KF_TALLIED_CLOSED  ? "CONNECTION_CLOSED"
                       : code == KF_TALLIED_OTHER ? "OTHER"
                                                  : kf_error_name((kf_error_t) code);

    return name ? kf_str(name) : kf_arena_format(arena, "CODE_%d", code);
}

static bool
view_errors(kf_arena_t *arena, const kf_tally_t *tally, const kf_api_t *api,
            kf_count_view_array_t *errors)
{
    if (!KF_ALLOT(arena, *errors, KF_TALLIED_CLOSED + 2)) {
        return false;
    }

    for (int code = KF_UNKNOWN_SERVER_ERROR; code <= KF_TALLIED_CLOSED; code++) {
        int64_t count = (int64_t) kf_tally_errors(tally, api, code);

        if (count == 0) {
            continue;
        }

        kf_count_view_t *error = KF_PUSH(*errors);

        *error = (kf_count_view_t){error_name(arena, code), count};

        if (error->name.data == NULL) {
            return false;
        }
    }

    return true;
}

/* An API that nobody has called is left out. */
static bool
view_api(kf_arena_t *arena, const kf_tally_t *tally, const kf_api_t *api,
         const kf_api_totals_t *totals, kf_api_view_array_t *apis)
{
    kf_api_view_t view = {kf_str(api->name), .nanoseconds = (int64_t) totals->nanoseconds,
                          .request_bytes = (int64_t) totals->request_bytes,
                          .response_bytes = (int64_t) totals->response_bytes};

    if (!KF_ALLOT(arena, view.within_bounds, KF_LATENCY_BOUNDS)) {
        return false;
    }

    for (int bound = 0; bound < KF_LATENCY_BOUNDS; bound++) {
        *KF_PUSH(view.within_bounds) = view.requests += (int64_t) totals->requests[bound];
    }

    if ((view.requests += (int64_t) totals->requests[KF_LATENCY_BOUNDS]) == 0) {
        return true;
    }

    bool whole = view_errors(arena, tally, api, &view.errors);

    *KF_PUSH(*apis) = view;

    return whole;
}

bool
kf_view_tally(kf_arena_t *arena, const kf_tally_t *tally, kf_service_view_t *service)
{
    kf_totals_t totals;
    bool whole = KF_ALLOT(arena, service->closed_connections, KF_NAMED_CLOSE_REASONS)
                 && KF_ALLOT(arena, service->apis, KF_API_COUNT);

    kf_tally_sum(tally, &totals);
    service->connections = kf_tally_open_connections(tally);
    service->logins = (int64_t) totals.events[KF_EVENT_LOGIN];
    service->failed_logins = (int64_t) totals.events[KF_EVENT_FAILED_LOGIN];
    service->denials = (int64_t) totals.events[KF_EVENT_DENIAL];

    for (int reason = 0; whole && reason < KF_NAMED_CLOSE_REASONS; reason++) {
        *KF_PUSH(service->closed_connections) = (kf_count_view_t){
            kf_str(kf_close_reason_name(reason)), (int64_t) totals.closed[reason]};
    }

    for (int row = 0; whole && row < KF_API_COUNT; row++) {
        whole = view_api(arena, tally, &kf_apis.items[row], &totals.apis[row],
                         &service->apis);
    }

    return whole;
}
