/* Transactional ids, and what becomes of them with no request: loads, timeouts, expiry.
 */

#include "txn/transaction.h"

#include "peer/card.h"
#include "protocol/names.h"

#include "protocol/schema_tables.h"

#include "txn/messages.def"

#include "protocol/schema_end.h"

#define PARK_MS 250 /* after the decision; then clients back off and ask again */

/* A look for what is due visits all that are under way, so close deadlines share one. */
#define MIN_EXPIRY_GAP_MS 20

typedef struct {
    LIST_HEAD(, kf_txn) under_way;
    LIST_HEAD(, kf_txn) ordered;
} lists_t;

const kf_api_t kf_enlist_api = {"Enlist", &kf_enlist_request_schema,
                                &kf_enlist_response_schema, .key = KF_API_Enlist};

static void take(kf_coordinator_t *c, kf_ask_t *ask);

kf_txn_t *
kf_txn_find(const kf_coordinator_t *c, kf_str_t id)
{
    return kf_map_find(&c->ids, id);
}

kf_error_t
kf_txn_look_up(kf_coordinator_t *c, kf_ask_t *ask, kf_str_t id, kf_txn_t **txn)
{
    kf_error_t error = KF_INVALID_REQUEST;

    if (id.len > 0) {
        error = kf_status_for(c, ask, id);
    }

    *txn = error == KF_NONE ? kf_txn_find(c, id) : NULL;

    return error;
}

static bool
is_under_way(const kf_txn_value_t *value)
{
    return value->state == KF_TXN_ONGOING || kf_txn_is_prepared(value);
}

/* By the monotonic clock. */
static int64_t
timeout_of(const kf_coordinator_t *c, const kf_txn_value_t *value)
{
    return c->now_ms + (value->start_timestamp + value->timeout_ms - c->wall_ms);
}

static void
drop_value(kf_coordinator_t *c, kf_txn_t *txn)
{
    if (is_under_way(txn->value)) {
        LIST_REMOVE(txn, under_way);
    }

    if (kf_txn_is_prepared(txn->value) && txn->ticket == 0) {
        LIST_REMOVE(txn, ordered);
    }

    txn->ticket = 0;
    kf_state_free(c, txn->value);
}

static void
destroy(kf_coordinator_t *c, kf_txn_t *txn)
{
    drop_value(c, txn);
    kf_map_remove(&c->ids, &txn->entry);
    kf_state_free(c, txn->entry.key.data);
    kf_state_free(c, txn);
}

static void
apply(kf_coordinator_t *c, const void *key, const void *value_struct)
{
    const kf_txn_value_t *value = value_struct;
    kf_str_t              id = ((const kf_txn_key_t *) key)->transactional_id;
    kf_txn_t             *txn = kf_txn_find(c, id);
    lists_t              *lists = c->own;

    if (value == NULL || value->state < 0 || value->state >= KF_TXN_DEAD) {
        if (txn != NULL) {
            destroy(c, txn);
        }

        return;
    }

    /* Neither a leader's question nor a timeout says whose it is. */
    if (txn != NULL) {
        kf_state_act_for(c, txn->value);
        drop_value(c, txn);

    } else {
        txn = kf_state_alloc(c, 1, sizeof(*txn));
        txn->entry.key = kf_state_copy(c, id);
        txn->partition = kf_partition_for(id, c->partition_count);
        STAILQ_INIT(&txn->parked);
        kf_map_add(&c->ids, &txn->entry);
    }

    txn->value = kf_state_clone(c, &kf_txn_value_schema, value);

    if (is_under_way(value)) {
        LIST_INSERT_HEAD(&lists->under_way, txn, under_way);
    }

    if (kf_txn_is_prepared(value)) {
        LIST_INSERT_HEAD(&lists->ordered, txn, ordered);
        txn->park_until_ms = c->now_ms + PARK_MS;

    } else if (value->state == KF_TXN_ONGOING) {
        c->deadline_ms = MIN(c->deadline_ms, timeout_of(c, value));
    }
}

static const kf_record_kind_t txn_record = {.type = 0,
                                            &kf_txn_key_schema,
                                            &kf_txn_value_schema,
                                            .version = 1,
                                            .flexible_since = 1,
                                            apply};

void
kf_txn_store(kf_coordinator_t *c, kf_str_t id, kf_txn_value_t value)
{
    value.update_timestamp = c->wall_ms;
    value.topics.is_null = value.state == KF_TXN_EMPTY;
    kf_record_commit(c, &txn_record, &(kf_txn_key_t){id}, &value);
}

void
kf_txn_prepare(kf_coordinator_t *c, kf_txn_t *txn, bool commit, kf_txn_epoch_t epoch,
               int64_t next_producer_id)
{
    kf_txn_value_t value = *txn->value;

    if (value.state != KF_TXN_ONGOING) {
        value.start_timestamp = c->wall_ms;
    }

    if (epoch != KF_TXN_KEEP) {
        value.last_producer_epoch =
            (int16_t) (epoch == KF_TXN_BUMP ? value.producer_epoch : -1);
        value.producer_epoch++;
    }

    value.state = commit ? KF_TXN_PREPARE_COMMIT : KF_TXN_PREPARE_ABORT;
    value.next_producer_id = next_producer_id;
    value.transaction_version = epoch == KF_TXN_KEEP ? 0 : KF_BUMPING_TRANSACTIONS;
    kf_txn_store(c, txn->entry.key, value);
}

void
kf_txn_rotate(kf_txn_value_t *value, int64_t producer_id)
{
    value->previous_producer_id = value->producer_id;
    value->producer_id = producer_id;
    value->next_producer_id = KF_NO_PRODUCER_ID;
    value->producer_epoch = 0;
}

bool
kf_txn_park(kf_coordinator_t *c, kf_txn_t *txn, kf_ask_t *ask)
{
    if (c->now_ms >= txn->park_until_ms) {
        return false;
    }

    STAILQ_INSERT_TAIL(&txn->parked, ask, link);
    c->deadline_ms = MIN(c->deadline_ms, txn->park_until_ms);

    return true;
}

/* One of them may prepare it anew, and those behind that one park again. */
static void
release_parked(kf_coordinator_t *c, kf_txn_t *txn)
{
    kf_ask_t *ask = STAILQ_FIRST(&txn->parked);

    STAILQ_INIT(&txn->parked);

    for (kf_ask_t *next; ask != NULL; ask = next) {
        next = STAILQ_NEXT(ask, link);
        take(c, ask);
    }
}

bool
kf_txn_take_order(kf_coordinator_t *c, int64_t ticket, kf_txn_order_t *order)
{
    kf_txn_t *txn;

    /* While a partition loads, a later record may yet complete it. */
    LIST_FOREACH (txn, &((lists_t *) c->own)->ordered, ordered) {
        if (c->statuses[txn->partition] == KF_NONE) {
            break;
        }
    }

    if (txn == NULL) {
        return false;
    }

    const kf_txn_value_t *value = txn->value;

    LIST_REMOVE(txn, ordered);
    txn->ticket = ticket;
    *order = (kf_txn_order_t){txn->entry.key,
                              txn->partition,
                              {value->producer_id, value->producer_epoch,
                               value->state == KF_TXN_PREPARE_COMMIT, value->topics,
                               value->recalls, (int8_t) value->transaction_version}};

    return true;
}

bool
kf_txn_order_stands(const kf_coordinator_t *c, kf_str_t id, int64_t ticket)
{
    const kf_txn_t *txn = kf_txn_find(c, id);

    return txn != NULL && txn->ticket == ticket;
}

static void
complete(kf_coordinator_t *c, kf_txn_t *txn)
{
    kf_txn_value_t value = *txn->value;

    value.state = value.state == KF_TXN_PREPARE_COMMIT ? KF_TXN_COMPLETE_COMMIT
                                                       : KF_TXN_COMPLETE_ABORT;
    value.topics.count = 0;

    if (value.next_producer_id != KF_NO_PRODUCER_ID) {
        kf_txn_rotate(&value, value.next_producer_id);
    }

    kf_txn_store(c, txn->entry.key, value);
    release_parked(c, txn);
}

bool
kf_txn_order_done(kf_coordinator_t *c, kf_str_t id)
{
    if (setjmp(c->out_of_memory) != 0) {
        return false;
    }

    complete(c, kf_txn_find(c, id));

    return true;
}

/* A marker with a new epoch needs none: the next transaction's records refuse it. */
static void
recall(kf_coordinator_t *c, kf_txn_t *txn)
{
    kf_txn_value_t value = *txn->value;

    if (kf_txn_is_prepared(&value)
        && value.transaction_version < KF_BUMPING_TRANSACTIONS) {
        value.recalls++;
        kf_txn_store(c, txn->entry.key, value);
    }
}

bool
kf_txn_order_in_doubt(kf_coordinator_t *c, kf_str_t id)
{
    if (setjmp(c->out_of_memory) != 0) {
        return false;
    }

    recall(c, kf_txn_find(c, id));

    return true;
}

static void
replay(kf_coordinator_t *c, const kf_write_t *found)
{
    kf_record_apply(c, &txn_record, found->key, found->value);
}

/* Markers of the last holder may be on their way, and time has passed. */
static void
resume(kf_coordinator_t *c, int32_t partition)
{
    for (kf_txn_t *txn = LIST_FIRST(&((lists_t *) c->own)->under_way), *next; txn != NULL;
         txn = next) {
        next = LIST_NEXT(txn, under_way);

        if (txn->partition == partition) {
            recall(c, txn);
        }
    }

    c->deadline_ms = c->next_cleanup_ms = c->now_ms;
}

static void
unload(kf_coordinator_t *c, int32_t partition, kf_error_t status)
{
    (void) status;

    KF_MAP_EACH (kf_txn_t, txn, &c->ids) {
        if (txn->partition == partition) {
            release_parked(c, txn);
            destroy(c, txn);
        }
    }
}

static void
forget_idle_ids(kf_coordinator_t *c)
{
    KF_MAP_EACH (kf_txn_t, txn, &c->ids) {
        if (c->statuses[txn->partition] == KF_NONE && !is_under_way(txn->value)
            && txn->value->update_timestamp
                   <= c->wall_ms - c->config->transactional_id_expiration_ms) {
            kf_record_commit(c, &txn_record, &(kf_txn_key_t){txn->entry.key}, NULL);
        }
    }
}

/* When it is due next.  Storing a value moves only that one in the list, to its front. */
static int64_t
look_after(kf_coordinator_t *c, kf_txn_t *txn)
{
    if (txn->value->state == KF_TXN_ONGOING) {
        if (c->now_ms < timeout_of(c, txn->value)) {
            return timeout_of(c, txn->value);
        }

        kf_txn_prepare(c, txn, false, KF_TXN_BUMP, KF_NO_PRODUCER_ID);
    }

    if (c->now_ms >= txn->park_until_ms) {
        release_parked(c, txn);
    }

    return STAILQ_EMPTY(&txn->parked) ? INT64_MAX : txn->park_until_ms;
}

static void
expire(kf_coordinator_t *c)
{
    int64_t due_ms = INT64_MAX;

    if (c->now_ms >= c->next_cleanup_ms) {
        c->next_cleanup_ms =
            c->now_ms + c->config->transaction_remove_expired_cleanup_interval_ms;
        forget_idle_ids(c);
    }

    for (kf_txn_t *txn = LIST_FIRST(&((lists_t *) c->own)->under_way), *next; txn != NULL;
         txn = next) {
        next = LIST_NEXT(txn, under_way);

        if (c->statuses[txn->partition] == KF_NONE) {
            int64_t its_ms = look_after(c, txn);

            due_ms = MIN(due_ms, its_ms);
        }
    }

    c->deadline_ms = MAX(MIN(due_ms, c->next_cleanup_ms), c->now_ms + MIN_EXPIRY_GAP_MS);
}

static void
take(kf_coordinator_t *c, kf_ask_t *ask)
{
    switch (ask->api->key) {
    case KF_API_InitProducerId:
        kf_ask_init_producer_id(c, ask);
        break;
    case KF_API_AddPartitionsToTxn:
        kf_ask_add_partitions_to_txn(c, ask);
        break;
    case KF_API_AddOffsetsToTxn:
        kf_ask_add_offsets_to_txn(c, ask);
        break;
    case KF_API_Enlist:
        kf_ask_enlist(c, ask);
        break;
    case KF_API_EndTxn:
        kf_ask_end_txn(c, ask);
        break;
    case KF_API_DescribeTransactions:
        kf_ask_describe_transactions(c, ask);
        break;
    case KF_API_ListTransactions:
        kf_ask_list_transactions(c, ask);
        break;
    default:
        kf_answer(c, ask, NULL);
    }
}

static const kf_api_t *
find_api(int16_t key)
{
    return key == KF_API_Enlist ? &kf_enlist_api : kf_api_find(key);
}

const kf_machine_t kf_txn_machine = {
    .topic = KF_TRANSACTIONS_TOPIC,
    .subject = "transactional ids",
    .remedy = "make producers reuse theirs or lower transactional.id.expiration.ms",
    .own_size = sizeof(lists_t),
    .find_api = find_api,
    .replay = replay,
    .resume = resume,
    .unload = unload,
    .ask = take,
    .expire = expire,
};
