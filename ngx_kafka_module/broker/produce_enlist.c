/*
 * Batches that would open a transaction are put off.  One question to the coordinator
 * does for them all, and then they have a second pass.
 */

#include "broker/produce.h"

#define ABORTABLE_VERSION 11
#define MAX_PASSES        4 /* a load or a marker may spoil a guard */

bool
kf_produce_put_off(kf_call_t *call, kf_production_t *state, kf_produce_item_t *item,
                   uint64_t guard)
{
    const kf_produce_request_t *in = call->req->in;
    const kf_batch_t           *batch = &state->admitted.batch;
    const kf_topic_t           *topic =
        kf_find_topic(call, item->topic->name, item->topic->topic_id);
    kf_enlistment_t *e = state->enlistment;

    if (e == NULL) {
        if ((e = state->enlistment = kf_call_alloc(call, 1, sizeof(*e))) == NULL) {
            return false;
        }

        e->in = (kf_enlist_request_t){
            in->transactional_id, batch->producer_id, batch->producer_epoch,
            .adds = call->req->version >= KF_ADDING_PRODUCE_VERSION};

        if (!KF_RESERVE(call, e->in.partitions, kf_txn_partition, state->items.count)) {
            return false;
        }
    }

    if (batch->producer_id != e->in.producer_id
        || batch->producer_epoch != e->in.producer_epoch) {
        kf_produce_refuse(call, item->result, KF_INVALID_PRODUCER_ID_MAPPING,
                          "a request may hold the transaction of one producer only");
        return true;
    }

    kf_str_t name =
        kf_arena_copy(&call->req->arena, topic ? topic->record->name : KF_NULL_STR);

    if (name.data == NULL || state->passes == MAX_PASSES) {
        kf_produce_refuse(call, item->result, KF_NOT_LEADER_OR_FOLLOWER, NULL);
        return true;
    }

    if ((item->put_off = kf_call_alloc(call, 1, sizeof(kf_put_off_t))) == NULL) {
        return false;
    }

    *item->put_off = (kf_put_off_t){guard, *batch, !state->admitted.owned, true};
    *KF_PUSH(e->in.partitions) = (kf_txn_partition_t){name, item->result->index};

    return true;
}

/* Clients from before KIP-890 retry only what a leader could have told them. */
static void
refuse_unlisted(const kf_call_t *call, kf_produced_partition_t *result, kf_error_t error)
{
    if (error == KF_COORDINATOR_NOT_AVAILABLE
        || (error == KF_CONCURRENT_TRANSACTIONS
            && call->req->version < KF_ADDING_PRODUCE_VERSION)) {
        kf_produce_refuse(
            call, result, KF_NOT_ENOUGH_REPLICAS,
            "the transaction's coordinator cannot confirm the partition now");

    } else if (error == KF_POLICY_VIOLATION) {
        kf_produce_refuse(call, result, error,
                          "the transaction's coordinator has no room for the partition; "
                          "raise coordinator_size");

    } else {
        kf_produce_refuse(call, result, error,
                          error == KF_INVALID_TXN_STATE
                              ? "the partition has not been added to the transaction"
                              : NULL);
    }
}

void
kf_produce_enlist(kf_call_t *call)
{
    kf_production_t *state = call->state;
    int32_t          place = 0;

    call->step = kf_produce_enlist;

    if (!kf_enlist(call, state->enlistment)) {
        return;
    }

    KF_EACH (item, state->items) {
        if (item->put_off == NULL || !item->put_off->is_due) {
            item->put_off = NULL;
            continue;
        }

        kf_error_t error = kf_enlistment_error(state->enlistment, place++,
                                               call->req->version >= ABORTABLE_VERSION);

        item->put_off->is_due = false;

        if (error != KF_NONE) {
            refuse_unlisted(call, item->result, error);
            item->put_off = NULL;
        }
    }

    state->enlistment = NULL;
    state->next = 0;
    state->passes++;
    call->step = kf_produce_pass;
    kf_produce_pass(call);
}
