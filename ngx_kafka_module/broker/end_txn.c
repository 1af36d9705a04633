#include "broker/forward.h"
#include "broker/producer_ids.h"

static void
forward(kf_call_t *call, int64_t next_producer_id)
{
    if (next_producer_id == KF_NO_PRODUCER_ID) {
        ((kf_end_txn_response_t *) call->req->out)->error_code =
            KF_COORDINATOR_LOAD_IN_PROGRESS;
        kf_call_reply(call);
        return;
    }

    kf_call_forward(call, KF_DUTY_TRANSACTIONS,
                    (kf_envelope_t){.spare_producer_id = next_producer_id},
                    kf_forward_reply);
}

void
kf_end_txn(kf_call_t *call, const kf_end_txn_request_t *in, kf_end_txn_response_t *out)
{
    (void) out;

    if (in->producer_epoch == KF_LAST_EPOCH) {
        kf_call_new_producer_id(call, forward);
    } else {
        kf_transaction_request(call);
    }
}
