/* The group APIs in the worker that receives them: each goes to the coordinator duty. */

#include "broker/forward.h"
#include "session/verdicts.h"

#define MAX_REBALANCE_WAIT_MS 3600000 /* a client may vanish without a word */

static void authorize_draft(kf_call_t *call);

static void
await_answer(kf_call_t *call)
{
    const kf_return_envelope_t *envelope = kf_forward_returned(call);

    if (envelope == NULL) {
        return;
    }

    if (envelope->draft == NULL) {
        kf_forward_reply(call);

    } else if ((call->state = kf_call_alloc(call, envelope->draft->topics.count + 1,
                                            sizeof(kf_str_t)))
               != NULL) {
        call->step = authorize_draft;
        authorize_draft(call);
    }
}

static void
ask(kf_call_t *call, kf_permit_t *permit)
{
    kf_call_forward(call, KF_DUTY_GROUPS, (kf_envelope_t){.permit = permit},
                    await_answer);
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
