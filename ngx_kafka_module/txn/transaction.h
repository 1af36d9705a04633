/* What the transaction coordinator's own files share. */

#ifndef KF_TRANSACTION_H
#define KF_TRANSACTION_H

#include "coordinator/state.h"
#include "txn/machine.h"

/* As the records have them. */
enum {
    KF_TXN_EMPTY,
    KF_TXN_ONGOING,
    KF_TXN_PREPARE_COMMIT,
    KF_TXN_PREPARE_ABORT,
    KF_TXN_COMPLETE_COMMIT,
    KF_TXN_COMPLETE_ABORT,
    KF_TXN_DEAD, /* these two are never written */
    KF_TXN_PREPARE_EPOCH_FENCE,
    KF_TXN_STATE_COUNT
};

/* A transactional id.  Its value changes only through its records. */
typedef struct kf_txn {
    kf_entry_t            entry; /* by id */
    int32_t               partition;
    const kf_txn_value_t *value;

    /* While it is ongoing or prepared. */
    LIST_ENTRY(kf_txn) under_way;

    /* While it is prepared. */
    int64_t ticket; /* 0 until its order is taken */
    int64_t park_until_ms;
    LIST_ENTRY(kf_txn) ordered;
    STAILQ_HEAD(, kf_ask) parked;
} kf_txn_t;

static inline bool
kf_txn_is_prepared(const kf_txn_value_t *value)
{
    return value->state == KF_TXN_PREPARE_COMMIT || value->state == KF_TXN_PREPARE_ABORT;
}

/* transactions.c */

kf_txn_t *kf_txn_find(const kf_coordinator_t *c, kf_str_t id); /* or NULL */

/* Writes and applies it, with the time.  `value` may borrow from the one before. */
void kf_txn_store(kf_coordinator_t *c, kf_str_t id, kf_txn_value_t value);

/* Which epoch the markers carry. */
typedef enum {
    KF_TXN_KEEP,
    KF_TXN_BUMP, /* the next, where the producer may go on */
    KF_TXN_FENCE /* the next, where it may not */
} kf_txn_epoch_t;

/* Decides it. */
void kf_txn_prepare(kf_coordinator_t *c, kf_txn_t *txn, bool commit, kf_txn_epoch_t epoch,
                    int64_t next_producer_id);

/* Gives the producer that id in place of its own, whose epochs are used up. */
void kf_txn_rotate(kf_txn_value_t *value, int64_t producer_id);

/*
 * For a request that a prepared transaction holds up: it is put again when that is
 * complete.  False if the markers are taking too long for that.
 */
bool kf_txn_park(kf_coordinator_t *c, kf_txn_t *txn, kf_ask_t *ask);

/* The handlers.  Each answers its ask, or parks it. */

void kf_ask_init_producer_id(kf_coordinator_t *c, kf_ask_t *ask);
void kf_ask_end_txn(kf_coordinator_t *c, kf_ask_t *ask);
void kf_ask_add_partitions_to_txn(kf_coordinator_t *c, kf_ask_t *ask);
void kf_ask_add_offsets_to_txn(kf_coordinator_t *c, kf_ask_t *ask);
void kf_ask_enlist(kf_coordinator_t *c, kf_ask_t *ask);
void kf_ask_describe_transactions(kf_coordinator_t *c, kf_ask_t *ask);
void kf_ask_list_transactions(kf_coordinator_t *c, kf_ask_t *ask);

/* KF_NONE, with `txn` NULL if the id is unknown; or why there is no answer for it. */
kf_error_t kf_txn_look_up(kf_coordinator_t *c, kf_ask_t *ask, kf_str_t id,
                          kf_txn_t **txn);

/* Clients before `since` know only the older error for being fenced. */
static inline kf_error_t
kf_txn_error(const kf_ask_t *ask, kf_error_t error, int16_t since)
{
    if (error == KF_PRODUCER_FENCED && ask->version < since) {
        return KF_INVALID_PRODUCER_EPOCH;
    }

    return error;
}

#endif
