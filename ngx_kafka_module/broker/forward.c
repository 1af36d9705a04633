#include "broker/forward.h"

#include <stdio.h>

#define NO_ROOM "the coordinator has no room for it, or for its answer"

void
kf_call_forward(kf_call_t *call, kf_duty_t duty, kf_envelope_t envelope, kf_step_t then)
{
    kf_request_t *req = call->req;
    char          host[sizeof("/") + sizeof(req->session->peer)];
    kf_encoded_t  body;

    if (!kf_encode(&req->arena, kf_request_format(req), req->api->request, req->in, 0,
                   &body)) {
        kf_call_fail(call, KF_OVER_MEMORY);
        return;
    }

    snprintf(host, sizeof(host), "/%s", req->session->peer);
    envelope.api_key = req->api->key;
    envelope.api_version = req->version;
    envelope.client_id = req->client_id;
    envelope.client_host = kf_str(host);
    envelope.owner = kf_session_owner(req->session);
    envelope.body = (kf_str_t){(char *) body.bytes, body.len};

    if (req->session->listener->authorizer != NULL) {
        envelope.principal = req->session->principal;
    }

    call->step = then;

    if (kf_call_ask(call, duty, &kf_envelope_schema, &envelope,
                    &kf_return_envelope_schema)) {
        then(call);
    }
}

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
        kf_call_fail(call, req->hurry ? NULL : "the coordinator did not answer in time");
        return;
    }

    kf_call_reply(call);
}

const kf_return_envelope_t *
kf_forward_returned(kf_call_t *call)
{
    if (call->question.ticket == 0 && call->question.answer != NULL) {
        return call->question.answer;
    }

    if (call->question.ticket == 0) {
        kf_call_fail(call, NO_ROOM);

    } else if (kf_now_ms() >= call->deadline_ms
               || (call->req->hurry && kf_ask_may_park(call->req->api))) {
        give_up(call);

    } else {
        kf_call_wait_until(call, call->deadline_ms);
    }

    return NULL;
}

bool
kf_forward_take(kf_call_t *call, const kf_return_envelope_t *envelope)
{
    kf_request_t *req = call->req;

    req->out = kf_decode_new(&req->arena, kf_request_format(req), req->api->response,
                             envelope->body);
    call->spent += req->arena.used;

    if (req->out == NULL) {
        kf_call_fail(call, NO_ROOM);
        return false;
    }

    return true;
}

void
kf_forward_reply(kf_call_t *call)
{
    const kf_return_envelope_t *envelope = kf_forward_returned(call);

    if (envelope != NULL && kf_forward_take(call, envelope)) {
        kf_call_reply(call);
    }
}

void
kf_transaction_request(kf_call_t *call)
{
    kf_call_forward(call, KF_DUTY_TRANSACTIONS, (kf_envelope_t){0}, kf_forward_reply);
}
