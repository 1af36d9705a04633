#include "broker/enlist.h"

#include <stdlib.h>

#include "protocol/names.h"

#define PATIENCE_MS 3000 /* for a coordinator that is moving or loading */
#define RETRY_MS    10

static bool
is_absent(kf_error_t error)
{
    return error == KF_NOT_COORDINATOR || error == KF_COORDINATOR_NOT_AVAILABLE
           || error == KF_COORDINATOR_LOAD_IN_PROGRESS;
}

static void
returned(kf_errand_t *errand, bool ok)
{
    kf_enlistment_t *e = KF_OWNER(errand, kf_enlistment_t, errand);

    if (!ok) {
        e->out = (kf_enlist_response_t){.error_code = KF_COORDINATOR_NOT_AVAILABLE};
    }

    e->is_away = false;
    kf_timer_post(&e->call->timer);
}

static bool
ask_here(kf_call_t *call, const kf_enlistment_t *e)
{
    kf_encoded_t body;

    call->question = (kf_question_t){&call->req->arena, &kf_return_envelope_schema,
                                     .wake = &call->timer};

    return kf_encode(&call->req->arena, kf_api_format(&kf_enlist_api, 0),
                     kf_enlist_api.request, &e->in, 0, &body)
           && kf_mailbox_ask(
               &call->broker->mailboxes[KF_DUTY_TRANSACTIONS], &call->question,
               &kf_envelope_schema,
               &(kf_envelope_t){KF_API_Enlist, .body = {(char *) body.bytes, body.len}});
}

static void
take_answer(kf_call_t *call, kf_enlistment_t *e)
{
    const kf_return_envelope_t *envelope = call->question.answer;
    const kf_enlist_response_t *out =
        envelope ? kf_decode_new(&call->req->arena, kf_api_format(&kf_enlist_api, 0),
                                 kf_enlist_api.response, envelope->body)
                 : NULL;

    e->is_asked = false;
    e->out = out ? *out : e->out;
}

static void
ask(kf_call_t *call, kf_enlistment_t *e, const kf_topic_t *topic)
{
    kf_broker_t                *broker = call->broker;
    kf_partition_record_array_t partitions = topic->record->partitions;
    int32_t                     leader =
        partitions.items[kf_partition_for(e->in.transactional_id, partitions.count)]
            .leader;

    e->retry_ms = kf_now_ms() + RETRY_MS;

    if (leader == broker->node.options.node_id) {
        e->is_asked = ask_here(call, e);
        return;
    }

    e->errand = (kf_errand_t){&kf_enlist_api, 0,           &call->req->arena,
                              &e->out,        PATIENCE_MS, .done = returned};
    e->is_away =
        kf_switchboard_send(&broker->peers, &broker->node, leader, &e->errand, &e->in);
}

bool
kf_enlist(kf_call_t *call, kf_enlistment_t *e)
{
    const kf_topic_t *topic = kf_image_topic(call->image, kf_str(KF_TRANSACTIONS_TOPIC));

    if (e->call == NULL) {
        e->call = call;
        e->give_up_ms = kf_now_ms() + PATIENCE_MS;
        e->out.error_code = KF_COORDINATOR_NOT_AVAILABLE;
    }

    if (e->is_away) {
        return false;
    }

    if (e->is_asked && call->question.ticket == 0) {
        take_answer(call, e);
    }

    int64_t until_ms = MIN(e->give_up_ms, call->deadline_ms);

    if (!is_absent(e->out.error_code) || topic == NULL || kf_now_ms() >= until_ms) {
        kf_mailbox_withdraw(&call->question);
        return true;
    }

    if (!e->is_asked && kf_now_ms() >= e->retry_ms) {
        ask(call, e, topic);
    }

    if (!e->is_away) {
        kf_call_wait_until(call, e->is_asked ? until_ms : e->retry_ms);
    }

    return false;
}

static int
compare_places(const void *a, const void *b)
{
    return *(const int32_t *) a - *(const int32_t *) b;
}

kf_error_t
kf_enlistment_error(const kf_enlistment_t *e, int32_t place, bool knows_abortable)
{
    kf_int32_array_t missing = e->out.missing;

    if (is_absent(e->out.error_code)) {
        return KF_COORDINATOR_NOT_AVAILABLE;
    }

    if (e->out.error_code == KF_PRODUCER_FENCED) {
        return KF_INVALID_PRODUCER_EPOCH;
    }

    if (missing.count > 0
        && bsearch(&place, missing.items, missing.count, sizeof(place), compare_places)) {
        return knows_abortable ? KF_TRANSACTION_ABORTABLE : KF_INVALID_TXN_STATE;
    }

    return e->out.error_code;
}
