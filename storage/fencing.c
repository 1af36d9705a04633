#include "fencing.h"

static uint64_t
guard_of(const kf_producer_t *producer, int32_t leader_epoch)
{
    return (uint64_t) leader_epoch << 32 | producer->probation.ticket;
}

/* Batches that wait at the same time share a ticket, so none spoils another's guard. */
static void
put_off(const kf_log_t *log, const kf_log_rules_t *rules, kf_producer_t *producer,
        const kf_batch_t *batch)
{
    kf_probation_t *probation = &producer->probation;

    if (probation->ticket == 0 || batch->producer_epoch > probation->epoch
        || (batch->producer_epoch == probation->epoch
            && batch->base_sequence < probation->sequence)) {
        probation->epoch = batch->producer_epoch;
        probation->sequence = batch->base_sequence;
        probation->bumping = rules->bumping;
    }

    while (probation->ticket == 0) {
        probation->ticket = ++log->store->shared->tickets;
    }

    producer->last_seen_ms = rules->now_ms;
}

/* A new producer may start anywhere, but not past a batch of its own that was put off. */
static bool
skips_ahead(const kf_log_rules_t *rules, const kf_producer_t *producer,
            const kf_batch_t *batch)
{
    const kf_probation_t *probation = &producer->probation;

    return producer->batch_count == 0 && batch->base_sequence > 0
           && (rules->bumping
               || (probation->ticket != 0 && batch->producer_epoch == probation->epoch
                   && batch->base_sequence > probation->sequence));
}

kf_log_status_t
kf_fence_batch(const kf_log_t *log, const kf_log_rules_t *rules, kf_producer_t *producer,
               const kf_batch_t *batch, kf_appended_t *out)
{
    bool open = producer->first_offset >= 0;

    if (!(batch->attributes & KF_BATCH_TRANSACTIONAL)) {
        return open ? KF_LOG_WRONG_TRANSACTION : KF_LOG_OK;
    }

    if (skips_ahead(rules, producer, batch)) {
        return KF_LOG_OUT_OF_ORDER;
    }

    if (open && batch->producer_epoch == producer->epoch) {
        return KF_LOG_OK;
    }

    if (rules->guard != 0) {
        return producer->probation.ticket != 0
                       && rules->guard == guard_of(producer, out->leader_epoch)
                   ? KF_LOG_OK
                   : KF_LOG_WRONG_TRANSACTION;
    }

    put_off(log, rules, producer, batch);
    out->guard = guard_of(producer, out->leader_epoch);

    return KF_LOG_UNVERIFIED;
}

kf_log_status_t
kf_fence_marker(const kf_producer_t *producer, const kf_marker_t *marker)
{
    /* Records with a bumped marker's epoch are the next transaction's; the last has none.
     */
    bool late = marker->bumped && marker->producer_epoch == producer->epoch
                && producer->first_offset >= 0 && producer->epoch < INT16_MAX;

    if (late || marker->producer_epoch < producer->epoch) {
        return KF_LOG_OLD_PRODUCER_EPOCH;
    }

    return marker->coordinator_epoch < producer->coordinator_epoch
               ? KF_LOG_OLD_COORDINATOR_EPOCH
               : KF_LOG_OK;
}
