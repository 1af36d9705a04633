#include "broker/forward.h"
#include "broker/producer_ids.h"

static void
answer(kf_call_t *call, kf_error_t error, int64_t producer_id)
{
    kf_init_producer_id_response_t *out = call->req->out;

    out->error_code = error;
    out->producer_id = producer_id;
    out->producer_epoch = error == KF_NONE ? 0 : -1;
    kf_call_reply(call);
}

/* The coordinator asks nobody, so it is handed an id that it may not need. */
static void
use_id(kf_call_t *call, int64_t producer_id)
{
    const kf_init_producer_id_request_t *in = call->req->in;

    if (producer_id == KF_NO_PRODUCER_ID) {
        answer(call, KF_COORDINATOR_LOAD_IN_PROGRESS, KF_NO_PRODUCER_ID);

    } else if (in->transactional_id.data == NULL) {
        answer(call, KF_NONE, producer_id);

    } else {
        kf_call_forward(call, KF_DUTY_TRANSACTIONS,
                        (kf_envelope_t){.spare_producer_id = producer_id},
                        kf_forward_reply);
    }
}

void
kf_init_producer_id(kf_call_t *call, const kf_init_producer_id_request_t *in,
                    kf_init_producer_id_response_t *out)
{
    (void) out;

    if ((in->transactional_id.data != NULL && in->transactional_id.len == 0)
        || (in->producer_id == -1) != (in->producer_epoch == -1)) {
        answer(call, KF_INVALID_REQUEST, KF_NO_PRODUCER_ID);
    } else {
        kf_call_new_producer_id(call, use_id);
    }
}
