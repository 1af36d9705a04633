/*
 * The group coordinator takes offsets into a transaction only once that is known to hold
 * the group's partition.  If it does not know yet, this finds out and asks it again.
 */

#include "broker/enlist.h"
#include "broker/forward.h"

#define ABORTABLE_VERSION 4
#define ADDING_VERSION    5

typedef struct {
    kf_txn_partition_t partition;
    kf_enlistment_t    enlistment;
    int64_t            guard;
} state_t;

static void await_coordinator(kf_call_t *call);

/* The first answer stands, with the reason in place of the coordinator's doubt. */
static void
refuse(kf_call_t *call, kf_error_t error)
{
    KF_EACH (topic, ((kf_txn_offset_commit_response_t *) call->req->out)->topics) {
        KF_EACH (result, topic->partitions) {
            if (result->error_code == KF_INVALID_TXN_STATE) {
                result->error_code = error;
            }
        }
    }

    kf_call_reply(call);
}

static void
await_enlistment(kf_call_t *call)
{
    state_t *state = call->state;

    if (!kf_enlist(call, &state->enlistment)) {
        return;
    }

    kf_error_t error = kf_enlistment_error(&state->enlistment, 0,
                                           call->req->version >= ABORTABLE_VERSION);

    if (error == KF_NONE) {
        kf_call_forward(call, KF_DUTY_GROUPS, (kf_envelope_t){.guard = state->guard},
                        await_coordinator);

    } else if (error == KF_COORDINATOR_NOT_AVAILABLE) {
        /* Clients retry it, and look for no other group coordinator. */
        refuse(call, KF_COORDINATOR_LOAD_IN_PROGRESS);

    } else {
        refuse(call, error);
    }
}

static void
await_coordinator(kf_call_t *call)
{
    const kf_txn_offset_commit_request_t *in = call->req->in;
    const kf_return_envelope_t           *envelope = kf_forward_returned(call);
    state_t                              *state = call->state;

    if (envelope == NULL || !kf_forward_take(call, envelope)) {
        return;
    }

    if (envelope->unverified == 0) {
        kf_call_reply(call);
        return;
    }

    *state = (state_t){kf_offsets_partition(
                           call->image, call->broker->node.options.config, in->group_id),
                       {.in = {in->transactional_id,
                               in->producer_id,
                               in->producer_epoch,
                               call->req->version >= ADDING_VERSION,
                               {.items = &state->partition, .count = 1}}},
                       envelope->unverified};
    call->step = await_enlistment;
    await_enlistment(call);
}

void
kf_txn_offset_commit(kf_call_t *call, const kf_txn_offset_commit_request_t *in,
                     kf_txn_offset_commit_response_t *out)
{
    (void) in;
    (void) out;

    if ((call->state = kf_call_alloc(call, 1, sizeof(state_t))) != NULL) {
        kf_call_forward(call, KF_DUTY_GROUPS, (kf_envelope_t){0}, await_coordinator);
    }
}
