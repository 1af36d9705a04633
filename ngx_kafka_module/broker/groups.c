/* The group APIs in the worker that receives them: each goes to the coordinator duty. */

#include <stdio.h>

#include "broker/call.h"
#include "session/verdicts.h"

#define MAX_REBALANCE_WAIT_MS 3600000 /* a client may vanish without a word */

static void authorize_draft(kf_call_t *call);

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

    if (call->question.ticket == 0 && envelope != NULL && envelope->draft != NULL) {
        kf_str_t *names =
            kf_call_alloc(call, envelope->draft->topics.count + 1, sizeof(*names));

        if (names != NULL) {
            call->state = names;
            call->step = authorize_draft;
            authorize_draft(call);
        }

    } else if (call->question.ticket == 0) {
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

static void
ask(kf_call_t *call, kf_permit_t *permit)
{
    kf_request_t *req = call->req;
    bool          is_guarded = req->session->listener->authorizer != NULL;
    char          host[sizeof("/") + sizeof(req->session->peer)];
    kf_encoded_t  body;

    snprintf(host, sizeof(host), "/%s", req->session->peer);
    call->step = await_answer;

    if (!kf_encode(&req->arena, kf_request_format(req), req->api->request, req->in, 0,
                   &body)) {
        kf_call_fail(call, KF_OVER_MEMORY);
        return;
    }

    kf_envelope_t envelope = {.api_key = req->api->key,
                              .api_version = req->version,
                              .client_id = req->client_id,
                              .client_host = kf_str(host),
                              .body = {(char *) body.bytes, body.len},
                              .principal =
                                  is_guarded ? req->session->principal : KF_NULL_STR,
                              .permit = permit};

    if (kf_call_ask(call, KF_DUTY_COORDINATOR, &kf_envelope_schema, &envelope,
                    &kf_return_envelope_schema)) {
        await_answer(call);
    }
}

/* Asks again, with those of a regex's matches that the member may describe. */
static void
authorize_draft(kf_call_t *call)
{
    kf_request_t *req = call->req;
    kf_permit_t  *draft = ((const kf_return_envelope_t *) call->question.answer)->draft;
    kf_string_array_t allowed = {.items = call->state};

    if (kf_verdicts_abandoned(req)) {
        kf_call_fail(call, NULL);
        return;
    }

    /* If this worker lacks an ACL that the coordinator has, it is asked once more. */
    draft->image_index = MIN(draft->image_index, call->image ? call->image->index : 0);

    KF_EACH (name, draft->topics) {
        call->spent += name->len;

        if (kf_may_quietly(req, KAFKA_DESCRIBE, KAFKA_TOPIC, *name)) {
            *KF_PUSH(allowed) = *name;
        }
    }

    if (kf_verdicts_settled(req, &call->timer)) {
        /* What a failing authorizer denied is asked again at the next heartbeat. */
        draft->image_index = req->authorizer_failed ? -1 : draft->image_index;
        draft->topics = allowed;
        ask(call, draft);
    }
}

void
kf_group_request(kf_call_t *call)
{
    if (kf_ask_may_park(call->req->api)) {
        call->deadline_ms = kf_now_ms() + MAX_REBALANCE_WAIT_MS;
    }

    ask(call, NULL);
}
