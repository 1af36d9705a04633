/*
 * The controller grants ids in aligned blocks.  The zone holds the next id of the node's
 * block, which is used up when that reaches a block's boundary.
 */

#include "broker/call.h"

#define TIMEOUT_MS 10000

static _Atomic uint64_t *
next_id(const kf_call_t *call)
{
    return &call->broker->node.options.zone->shared->producer_ids;
}

static void
answer(kf_call_t *call, kf_error_t error, int64_t producer_id)
{
    kf_init_producer_id_response_t *out = call->req->out;

    out->error_code = error;
    out->producer_id = producer_id;
    out->producer_epoch = error == KF_NONE ? 0 : -1;
    kf_call_reply(call);
}

static void
open_block(kf_call_t *call)
{
    const kf_outcome_t *outcome = kf_call_outcome(call);

    if (outcome == NULL) {
        return;
    }

    if (outcome->error_code != KF_NONE) {
        answer(call, KF_COORDINATOR_LOAD_IN_PROGRESS, KF_NO_PRODUCER_ID);
        return;
    }

    /* If another request has opened a block meanwhile, the rest of this one goes unused.
     */
    uint64_t id = *next_id(call);

    if (id % KF_PRODUCER_ID_BLOCK == 0) {
        atomic_compare_exchange_strong(next_id(call), &id,
                                       outcome->first_producer_id + 1);
    }

    answer(call, KF_NONE, outcome->first_producer_id);
}

void
kf_init_producer_id(kf_call_t *call, const kf_init_producer_id_request_t *in,
                    kf_init_producer_id_response_t *out)
{
    (void) out;

    if ((in->transactional_id.data != NULL && in->transactional_id.len == 0)
        || (in->producer_id == -1) != (in->producer_epoch == -1)) {
        answer(call, KF_INVALID_REQUEST, KF_NO_PRODUCER_ID);
        return;
    }

    if (in->transactional_id.data != NULL) {
        answer(call, KF_COORDINATOR_NOT_AVAILABLE, KF_NO_PRODUCER_ID);
        return;
    }

    for (uint64_t id = *next_id(call); id % KF_PRODUCER_ID_BLOCK != 0;) {
        if (atomic_compare_exchange_weak(next_id(call), &id, id + 1)) {
            answer(call, KF_NONE, (int64_t) id);
            return;
        }
    }

    kf_call_command(call, &(kf_command_t){.wants_producer_ids = true}, TIMEOUT_MS,
                    open_block);
}
