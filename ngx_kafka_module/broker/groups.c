/* The group APIs in the worker that receives them: each goes to the coordinator duty. */

#include <stdio.h>

#include "broker/call.h"

#define MAX_REBALANCE_WAIT_MS 3600000 /* a client may vanish without a word */

/* The client finds the coordinator anew, and joins again. */
static void
give_up(kf_call_t *call)
{
    kf_request_t *req = call->req;

    if (req->api->key == KF_API_JoinGroup) {
        kf_join_group_response_t *out = req->out;

        out->error_code = KF_NOT_COORDINATOR;
        out->member_id = ((const kf_join_group_request_t *) req->in)->member_id;

    } else if (req->api->key == KF_API_SyncGroup) {
        ((kf_sync_group_response_t *) req->out)->error_code = KF_NOT_COORDINATOR;

    } else {
        kf_call_fail(call,
                     req->hurry ? NULL : "the group coordinator did not answer in time");
        return;
    }

    kf_call_reply(call);
}

static void
await_answer(kf_call_t *call)
{
    kf_request_t               *req = call->req;
    const kf_return_envelope_t *envelope = call->question.answer;

    if (call->question.ticket == 0) {
        req->out = envelope ? kf_decode_new(&req->arena, kf_request_format(req),
                                            req->api->response, envelope->body)
                            : NULL;
        call->spent += req->arena.used;

        if (req->out != NULL) {
            kf_call_reply(call);
        } else {
            kf_call_fail(call,
                         "the group coordinator has no room for it, or for its answer");
        }

    } else if (kf_now_ms() >= call->deadline_ms
               || (req->hurry && kf_ask_may_park(req->api))) {
        give_up(call);

    } else {
        kf_call_wait_until(call, call->deadline_ms);
    }
}

void
kf_group_request(kf_call_t *call)
{
    kf_request_t *req = call->req;
    char          host[sizeof("/") + sizeof(req->session->peer)];
    kf_encoded_t  body;

    snprintf(host, sizeof(host), "/%s", req->session->peer);

    if (kf_ask_may_park(req->api)) {
        call->deadline_ms = kf_now_ms() + MAX_REBALANCE_WAIT_MS;
    }

    call->step = await_answer;

    if (!kf_encode(&req->arena, kf_request_format(req), req->api->request, req->in, 0,
                   &body)) {
        kf_call_fail(call, KF_OVER_MEMORY);

    } else if (kf_call_ask(call, KF_DUTY_COORDINATOR, &kf_envelope_schema,
                           &(kf_envelope_t){req->api->key,
                                            req->version,
                                            req->client_id,
                                            kf_str(host),
                                            {(char *) body.bytes, body.len}},
                           &kf_return_envelope_schema)) {
        await_answer(call);
    }
}
