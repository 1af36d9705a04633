/* DescribeTransactions and ListTransactions. */

#include <stdlib.h>

#include "protocol/regex.h"
#include "txn/transaction.h"

static const char *const state_names[KF_TXN_STATE_COUNT] = {
    [KF_TXN_EMPTY] = "Empty",
    [KF_TXN_ONGOING] = "Ongoing",
    [KF_TXN_PREPARE_COMMIT] = "PrepareCommit",
    [KF_TXN_PREPARE_ABORT] = "PrepareAbort",
    [KF_TXN_COMPLETE_COMMIT] = "CompleteCommit",
    [KF_TXN_COMPLETE_ABORT] = "CompleteAbort",
    [KF_TXN_DEAD] = "Dead",
    [KF_TXN_PREPARE_EPOCH_FENCE] = "PrepareEpochFence",
};

static void
describe(kf_coordinator_t *c, kf_ask_t *ask, kf_described_transaction_t *out)
{
    kf_txn_t *txn;

    if ((out->error_code = kf_txn_look_up(c, ask, out->transactional_id, &txn))
        != KF_NONE) {
        return;
    }

    if (txn == NULL) {
        out->error_code = KF_TRANSACTIONAL_ID_NOT_FOUND;
        return;
    }

    const kf_txn_value_t *value = txn->value;

    out->transaction_state = kf_str(state_names[value->state]);
    out->transaction_timeout_ms = value->timeout_ms;
    out->transaction_start_time_ms = value->start_timestamp;
    out->producer_id = value->producer_id;
    out->producer_epoch = value->producer_epoch;
    KF_SCRATCH(c, out->topics, kf_log_dir_query, value->topics.count);

    KF_EACH (topic, value->topics) {
        *KF_PUSH(out->topics) =
            (kf_log_dir_query_t){topic->name, topic->partition_indexes};
    }
}

void
kf_ask_describe_transactions(kf_coordinator_t *c, kf_ask_t *ask)
{
    const kf_describe_transactions_request_t *in = ask->in;
    kf_describe_transactions_response_t       out = {0};

    KF_SCRATCH(c, out.transaction_states, kf_described_transaction,
               in->transactional_ids.count);

    KF_EACH (id, in->transactional_ids) {
        kf_described_transaction_t *described = KF_PUSH(out.transaction_states);

        if (kf_scratch_is_full(c)) {
            kf_answer(c, ask, NULL);
            return;
        }

        described->transactional_id = *id;
        describe(c, ask, described);
    }

    kf_answer(c, ask, &out);
}

/* A bit for each state that is asked for.  It names each unknown one once. */
static unsigned
wanted_states(kf_coordinator_t *c, kf_string_array_t filters, kf_string_array_t *unknown)
{
    unsigned wanted = filters.count == 0 ? ~0U : 0;

    unknown->items = kf_scratch(c, filters.count, sizeof(kf_str_t));

    if (filters.count > 0) {
        qsort(filters.items, filters.count, sizeof(kf_str_t), kf_str_order);
    }

    KF_EACH (filter, filters) {
        int state = 0;

        while (state < KF_TXN_STATE_COUNT && !kf_str_is(*filter, state_names[state])) {
            state++;
        }

        if (state < KF_TXN_STATE_COUNT) {
            wanted |= 1U << state;
        } else if (filter == filters.items || kf_str_order(filter - 1, filter) != 0) {
            *KF_PUSH(*unknown) = *filter;
        }
    }

    return wanted;
}

static bool
passes(const kf_coordinator_t *c, const kf_list_transactions_request_t *in,
       const kf_txn_value_t *value)
{
    kf_int64_array_t ids = in->producer_id_filters;

    return (in->duration_filter < 0
            || c->wall_ms - value->start_timestamp > in->duration_filter)
           && (ids.count == 0
               || bsearch(&value->producer_id, ids.items, ids.count, sizeof(int64_t),
                          kf_compare_offsets));
}

/* It allocates no scratch, since it holds the regex. */
static kf_error_t
list(kf_coordinator_t *c, const kf_list_transactions_request_t *in, unsigned states,
     kf_listed_transaction_array_t *listed)
{
    bool         has_pattern = in->transactional_id_pattern.len > 0;
    kf_match_t   match = KF_MATCH_YES;
    kf_error_t   error = KF_NONE;
    kf_matcher_t regex;

    if (has_pattern && kf_regex_open(&regex, in->transactional_id_pattern) != NULL) {
        return KF_INVALID_REGULAR_EXPRESSION;
    }

    KF_MAP_EACH (kf_txn_t, txn, &c->ids) {
        if (!(states & 1U << txn->value->state) || !passes(c, in, txn->value)) {
            continue;
        }

        if (has_pattern && kf_matching_must_wait(c, regex.steps)) {
            error = KF_BUSY_ERROR;
            break;
        }

        if (has_pattern
            && (match = kf_regex_match(&regex, txn->entry.key)) == KF_MATCH_UNTRIED) {
            error = KF_INVALID_REGULAR_EXPRESSION;
            break;
        }

        if (match == KF_MATCH_YES) {
            *KF_PUSH(*listed) =
                (kf_listed_transaction_t){txn->entry.key, txn->value->producer_id,
                                          kf_str(state_names[txn->value->state])};
        }
    }

    if (has_pattern) {
        kf_matching_charge(c, regex.steps);
        c->steps += regex.steps;
        kf_regex_close(&regex);
    }

    listed->count = error == KF_NONE ? listed->count : 0;

    return error;
}

void
kf_ask_list_transactions(kf_coordinator_t *c, kf_ask_t *ask)
{
    const kf_list_transactions_request_t *in = ask->in;
    kf_int64_array_t                      ids = in->producer_id_filters;
    kf_list_transactions_response_t       out = {.error_code = kf_status_of_all(c, ask)};

    if (ids.count > 0) {
        qsort(ids.items, ids.count, sizeof(int64_t), kf_compare_offsets);
    }

    if (out.error_code == KF_NONE) {
        KF_SCRATCH(c, out.transaction_states, kf_listed_transaction, c->ids.count);
        out.error_code =
            list(c, in, wanted_states(c, in->state_filters, &out.unknown_state_filters),
                 &out.transaction_states);
    }

    kf_answer(c, ask, &out);
}
