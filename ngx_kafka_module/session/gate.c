#include "session/gate.h"

#include "base/clock.h"
#include "session/audit.h"
#include "session/guard.h"
#include "session/session.h"

#define SERVICE_WAIT_MS 5000
#define MIN_POLL_MS     2

static void
tally(const kf_request_t *req)
{
    const kf_encoded_t *reply = &req->parcel.encoded;

    kf_tally_request(
        req->session->listener->tally,
        &(kf_served_t){.api = req->api,
                       .nanoseconds = kf_clock_ns(CLOCK_MONOTONIC) - req->began_ns,
                       .request_bytes = KF_LENGTH_SIZE + req->frame_len,
                       .response_bytes =
                           reply->len + reply->spliced_len + req->parcel.flow_len,
                       .error = reply->error,
                       .failed = req->failed});
}

static void
end(kf_request_t *req)
{
    tally(req);
    kf_timer_stop(&req->gate);
    kf_verdicts_free(req);

    if (req->dispatched && kf_guard_is_change(req->api)) {
        kf_audit_change(req);
    }

    req->ended = true;
    req->wake = NULL;
    kf_session_release(req->session, req);
}

void
kf_request_fail(kf_request_t *req, const char *reason)
{
    if (reason != NULL) {
        kf_request_report(req, "%s", reason);
    }

    req->failed = true;
    kf_session_refuse(req->session);
    end(req);
}

static void
count(kf_request_t *req)
{
    if (req->session->principal.data != NULL && !kf_request_is_sasl(req)) {
        kf_quota_settle(req);
    }
}

void
kf_request_finish(kf_request_t *req)
{
    count(req);

    /* A close is the only way to tell a client that waits for no reply. */
    if (kf_guard_refused_some(req)) {
        kf_request_fail(req, "a write with acks=0 was denied");
    } else {
        end(req);
    }
}

static void
send_reply(kf_request_t *req)
{
    if (req->api->key == KF_API_ApiVersions
        && ((kf_api_versions_response_t *) req->out)->error_code == KF_NONE) {
        kf_session_note_versions(req->session, req->in);
    }

    count(req);

    if (kf_request_encode_reply(req)) {
        end(req);
    } else {
        kf_request_fail(req, KF_OVER_MEMORY);
    }
}

/* False if the request waits, or has ended. */
static bool
is_decided(kf_request_t *req, kf_guard_status_t status)
{
    if (status == KF_GUARD_FAIL || kf_verdicts_abandoned(req)) {
        kf_request_fail(req, NULL);
        return false;
    }

    return status != KF_GUARD_WAIT;
}

static void
leave(kf_timer_t *gate)
{
    kf_request_t *req = KF_OWNER(gate, kf_request_t, gate);

    if (req->guard == NULL || is_decided(req, kf_guard_mend(req, gate))) {
        send_reply(req);
    }
}

void
kf_request_reply(kf_request_t *req)
{
    req->gate.fire = leave;
    req->wake = &req->gate;
    leave(&req->gate);
}

/* Why it cannot serve has been logged, and the client tries again by itself. */
static void
wait_for_service(kf_request_t *req)
{
    int64_t waited_ms = kf_now_ms() - req->began_ms;

    if (waited_ms >= SERVICE_WAIT_MS || req->session->closing) {
        kf_request_fail(req, NULL);
    } else {
        kf_timer_start(&req->gate, MAX(waited_ms / 16, MIN_POLL_MS));
    }
}

static void
enter(kf_timer_t *gate)
{
    kf_request_t     *req = KF_OWNER(gate, kf_request_t, gate);
    kf_service_t     *service = req->session->service;
    kf_guard_status_t status = KF_GUARD_PASS;

    if (!service->refresh(service)) {
        wait_for_service(req);
        return;
    }

    if (!kf_login_step(req)) {
        return;
    }

    if (req->session->listener->authorizer != NULL
        && ((service->prepare != NULL && !service->prepare(service, req))
            || !is_decided(req, status = kf_guard_screen(req, gate)))) {
        return;
    }

    kf_timer_stop(gate);

    if (status == KF_GUARD_PASS) {
        req->wake = NULL;
        req->dispatched = true;
        service->dispatch(service, req);

    } else if (kf_request_wants_no_reply(req)) {
        kf_request_fail(req, "a write with acks=0 was denied");

    } else {
        send_reply(req);
    }
}

void
kf_gate_enter(kf_request_t *req)
{
    req->began_ms = kf_now_ms();
    req->began_ns = kf_clock_ns(CLOCK_MONOTONIC);
    req->gate.fire = enter;
    req->wake = &req->gate;
    enter(&req->gate);
}
