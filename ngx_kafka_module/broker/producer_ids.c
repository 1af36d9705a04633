/*
 * The controller grants ids in aligned blocks.  The zone holds the next id of the node's
 * block, which is used up when that reaches a block's boundary.
 */

#include "broker/producer_ids.h"

#define TIMEOUT_MS 10000

static _Atomic uint64_t *
next_id(const kf_call_t *call)
{
    return &call->broker->node.options.zone->shared->producer_ids;
}

static void
open_block(kf_call_t *call)
{
    const kf_outcome_t *outcome = kf_call_outcome(call);
    kf_with_id_t        then = *(kf_with_id_t *) call->state;

    if (outcome == NULL) {
        return;
    }

    if (outcome->error_code != KF_NONE) {
        then(call, KF_NO_PRODUCER_ID);
        return;
    }

    /* If another request has opened a block meanwhile, the rest of this one goes unused.
     */
    uint64_t id = *next_id(call);

    if (id % KF_PRODUCER_ID_BLOCK == 0) {
        atomic_compare_exchange_strong(next_id(call), &id,
                                       outcome->first_producer_id + 1);
    }

    then(call, outcome->first_producer_id);
}

void
kf_call_new_producer_id(kf_call_t *call, kf_with_id_t then)
{
    for (uint64_t id = *next_id(call); id % KF_PRODUCER_ID_BLOCK != 0;) {
        if (atomic_compare_exchange_weak(next_id(call), &id, id + 1)) {
            then(call, (int64_t) id);
            return;
        }
    }

    if ((call->state = kf_call_alloc(call, 1, sizeof(then))) != NULL) {
        *(kf_with_id_t *) call->state = then;
        kf_call_command(call, &(kf_command_t){.wants_producer_ids = true}, TIMEOUT_MS,
                        open_block);
    }
}
