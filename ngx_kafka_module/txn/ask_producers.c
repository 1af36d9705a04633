/* InitProducerId and EndTxn: the two requests that move a producer's epoch. */

#include "txn/transaction.h"

#define BUMPING_END_VERSION 5

static kf_txn_value_t
first_value(int64_t producer_id, int32_t timeout_ms)
{
    return (kf_txn_value_t){.producer_id = producer_id,
                            .timeout_ms = timeout_ms,
                            .state = KF_TXN_EMPTY,
                            .start_timestamp = -1,
                            .previous_producer_id = KF_NO_PRODUCER_ID,
                            .next_producer_id = KF_NO_PRODUCER_ID,
                            .last_producer_epoch = -1};
}

/* Whether the request is from before the id changed hands, at its last epoch. */
static bool
is_of_previous_id(const kf_txn_value_t *value, int64_t producer_id, int16_t epoch)
{
    return producer_id == value->previous_producer_id && epoch >= KF_LAST_EPOCH
           && value->producer_epoch == 0;
}

/* A producer that names no epoch is a new one, and any that names an old one is fenced.
 */
static bool
may_renew(const kf_txn_value_t *value, const kf_init_producer_id_request_t *in)
{
    bool is_current = in->producer_id == value->producer_id;

    if (in->producer_id == KF_NO_PRODUCER_ID || in->producer_id == value->next_producer_id
        || (is_current && in->producer_epoch == value->producer_epoch)) {
        return true;
    }

    /* It has missed the last move, unless a transaction has begun since. */
    return in->producer_epoch == value->last_producer_epoch
           && value->state != KF_TXN_ONGOING
           && (is_current
               || is_of_previous_id(value, in->producer_id, in->producer_epoch));
}

static void
renew(kf_coordinator_t *c, const kf_ask_t *ask, const kf_txn_value_t *old)
{
    const kf_init_producer_id_request_t *in = ask->in;
    kf_txn_value_t value = first_value(old->producer_id, in->transaction_timeout_ms);

    /* It asks again, or its transaction has just been aborted: the epoch has moved. */
    bool moved =
        in->producer_id != KF_NO_PRODUCER_ID && in->producer_epoch != old->producer_epoch;

    value.previous_producer_id = old->previous_producer_id;
    value.last_producer_epoch = in->producer_epoch;
    value.recalls = old->recalls;

    if (old->producer_epoch + !moved > KF_LAST_EPOCH) {
        kf_txn_rotate(&value, ask->spare_producer_id);
    } else {
        value.producer_epoch = (int16_t) (old->producer_epoch + !moved);
    }

    /* A new producer has no earlier self that could ask again. */
    if (in->producer_id == KF_NO_PRODUCER_ID) {
        value.previous_producer_id = KF_NO_PRODUCER_ID;
    }

    kf_txn_store(c, in->transactional_id, value);
}

static kf_error_t
init(kf_coordinator_t *c, kf_ask_t *ask, kf_txn_t **txn)
{
    const kf_init_producer_id_request_t *in = ask->in;

    if (in->transaction_timeout_ms <= 0
        || in->transaction_timeout_ms > c->config->transaction_max_timeout_ms) {
        return KF_INVALID_TRANSACTION_TIMEOUT;
    }

    kf_error_t error = kf_txn_look_up(c, ask, in->transactional_id, txn);

    if (error != KF_NONE) {
        return error;
    }

    if (*txn == NULL) {
        if (kf_state_is_full(c, KF_FOR_NEWCOMER)) {
            return KF_FULL_ERROR;
        }

        kf_txn_store(c, in->transactional_id,
                     first_value(ask->spare_producer_id, in->transaction_timeout_ms));
        *txn = kf_txn_find(c, in->transactional_id);
        return KF_NONE;
    }

    if (!may_renew((*txn)->value, in)) {
        return KF_PRODUCER_FENCED;
    }

    if ((*txn)->value->state == KF_TXN_ONGOING) {
        kf_txn_prepare(c, *txn, false,
                       in->producer_id == KF_NO_PRODUCER_ID ? KF_TXN_FENCE : KF_TXN_BUMP,
                       KF_NO_PRODUCER_ID);
    }

    if (kf_txn_is_prepared((*txn)->value)) {
        return KF_CONCURRENT_TRANSACTIONS;
    }

    renew(c, ask, (*txn)->value);

    return KF_NONE;
}

void
kf_ask_init_producer_id(kf_coordinator_t *c, kf_ask_t *ask)
{
    kf_txn_t                      *txn = NULL;
    kf_error_t                     error = init(c, ask, &txn);
    kf_init_producer_id_response_t out = {.error_code = kf_txn_error(ask, error, 4),
                                          .producer_id = KF_NO_PRODUCER_ID,
                                          .producer_epoch = -1};

    if (error == KF_NONE) {
        out.producer_id = txn->value->producer_id;
        out.producer_epoch = txn->value->producer_epoch;
    }

    if (error != KF_CONCURRENT_TRANSACTIONS || !kf_txn_park(c, txn, ask)) {
        kf_answer(c, ask, &out);
    }
}

/* For a request that comes again: the outcome is as sure as the record that holds it. */
static kf_error_t
confirm(const kf_txn_value_t *value, bool commit)
{
    bool committed =
        value->state == KF_TXN_PREPARE_COMMIT || value->state == KF_TXN_COMPLETE_COMMIT;

    return value->state != KF_TXN_EMPTY && commit == committed ? KF_NONE
                                                               : KF_INVALID_TXN_STATE;
}

static kf_error_t
end_classic(kf_coordinator_t *c, kf_txn_t *txn, const kf_end_txn_request_t *in)
{
    if (in->producer_epoch != txn->value->producer_epoch) {
        return KF_PRODUCER_FENCED;
    }

    if (txn->value->state != KF_TXN_ONGOING) {
        return confirm(txn->value, in->committed);
    }

    kf_txn_prepare(c, txn, in->committed, KF_TXN_KEEP, KF_NO_PRODUCER_ID);

    return KF_NONE;
}

/* The producer has yet to learn the epoch that the end of its transaction has brought. */
static kf_error_t
confirm_bump(kf_coordinator_t *c, kf_txn_t *txn, const kf_ask_t *ask)
{
    const kf_end_txn_request_t *in = ask->in;
    kf_txn_value_t              value = *txn->value;
    kf_error_t                  error = confirm(&value, in->committed);

    /* A commit has lost the race with the timeout. */
    if (error != KF_NONE && in->committed) {
        return KF_PRODUCER_FENCED;
    }

    if (error != KF_NONE || value.producer_epoch <= KF_LAST_EPOCH
        || value.next_producer_id != KF_NO_PRODUCER_ID) {
        return error;
    }

    /* The timeout has used up its epochs, and had no id to give. */
    if (kf_txn_is_prepared(&value)) {
        return KF_CONCURRENT_TRANSACTIONS;
    }

    kf_txn_rotate(&value, ask->spare_producer_id);
    kf_txn_store(c, txn->entry.key, value);

    return KF_NONE;
}

/* The epoch tells a repetition from the end of the next transaction, which may be empty.
 */
static kf_error_t
end_bumping(kf_coordinator_t *c, kf_txn_t *txn, const kf_ask_t *ask)
{
    const kf_end_txn_request_t *in = ask->in;
    const kf_txn_value_t       *value = txn->value;
    bool was_bumped = value->state != KF_TXN_EMPTY && value->state != KF_TXN_ONGOING
                      && value->transaction_version >= KF_BUMPING_TRANSACTIONS;

    if (in->producer_id == value->next_producer_id) {
        return KF_CONCURRENT_TRANSACTIONS;
    }

    if (was_bumped && in->producer_epoch == value->last_producer_epoch
        && (in->producer_id != value->producer_id
            || in->producer_epoch + 1 == value->producer_epoch)) {
        return confirm_bump(c, txn, ask);
    }

    if (in->producer_id != value->producer_id
        || in->producer_epoch != value->producer_epoch
        || in->producer_epoch > KF_LAST_EPOCH) {
        return KF_PRODUCER_FENCED;
    }

    if (kf_txn_is_prepared(value)) {
        return KF_CONCURRENT_TRANSACTIONS;
    }

    if (value->state != KF_TXN_ONGOING && in->committed) {
        return KF_INVALID_TXN_STATE;
    }

    kf_txn_prepare(c, txn, in->committed, KF_TXN_BUMP,
                   in->producer_epoch == KF_LAST_EPOCH ? ask->spare_producer_id
                                                       : KF_NO_PRODUCER_ID);

    return KF_NONE;
}

static kf_error_t
end(kf_coordinator_t *c, kf_ask_t *ask, kf_txn_t **txn)
{
    const kf_end_txn_request_t *in = ask->in;
    kf_error_t                  error = kf_txn_look_up(c, ask, in->transactional_id, txn);

    if (error != KF_NONE) {
        return error;
    }

    if (*txn == NULL || in->producer_id < 0) {
        return KF_INVALID_PRODUCER_ID_MAPPING;
    }

    const kf_txn_value_t *value = (*txn)->value;
    bool                  is_current = in->producer_id == value->producer_id;

    if (ask->version < BUMPING_END_VERSION && is_current) {
        return end_classic(c, *txn, in);
    }

    if (ask->version >= BUMPING_END_VERSION
        && (is_current || in->producer_id == value->next_producer_id
            || is_of_previous_id(value, in->producer_id, in->producer_epoch))) {
        return end_bumping(c, *txn, ask);
    }

    return KF_INVALID_PRODUCER_ID_MAPPING;
}

void
kf_ask_end_txn(kf_coordinator_t *c, kf_ask_t *ask)
{
    kf_txn_t             *txn;
    kf_error_t            error = end(c, ask, &txn);
    kf_end_txn_response_t out = {.error_code = kf_txn_error(ask, error, 2),
                                 .producer_id = KF_NO_PRODUCER_ID,
                                 .producer_epoch = -1};

    if (error == KF_NONE && txn->value->next_producer_id != KF_NO_PRODUCER_ID) {
        out.producer_id = txn->value->next_producer_id;
        out.producer_epoch = 0;

    } else if (error == KF_NONE) {
        out.producer_id = txn->value->producer_id;
        out.producer_epoch = txn->value->producer_epoch;
    }

    if (error != KF_CONCURRENT_TRANSACTIONS || !kf_txn_park(c, txn, ask)) {
        kf_answer(c, ask, &out);
    }
}
