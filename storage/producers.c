#include "producers.h"

#include <string.h>
#include <sys/param.h>

/* The link to the producer, or the empty one where it belongs. */
static kf_cell_t *
link_to(kf_producers_t producers, int64_t id)
{
    kf_cell_t *link = producers.root;

    for (uint64_t path = id; *link != 0; path >>= 1) {
        kf_producer_t *producer = kf_pool_at(producers.pool, *link);

        if (producer->id == id) {
            break;
        }

        link = &producer->children[path & 1];
    }

    return link;
}

kf_producer_t *
kf_producers_find(kf_producers_t producers, int64_t id)
{
    kf_cell_t cell = *link_to(producers, id);

    return cell ? kf_pool_at(producers.pool, cell) : NULL;
}

static kf_producer_t *
find_or_add(kf_producers_t producers, int64_t id, uint32_t spare_cells)
{
    kf_cell_t *link = link_to(producers, id);

    if (*link != 0) {
        return kf_pool_at(producers.pool, *link);
    }

    kf_cell_t cell =
        MAX(producers.pool->taken, 0) + spare_cells < producers.pool->capacity
            ? kf_pool_take(producers.pool)
            : 0;

    if (cell == 0) {
        return NULL;
    }

    if (*producers.root == 0) {
        *producers.census = producers.holdings->census;
    }

    kf_producer_t *producer = kf_pool_at(producers.pool, cell);

    *producer = (kf_producer_t){.id = id,
                                .epoch = -1,
                                .last_timestamp = KF_NO_TIMESTAMP,
                                .first_offset = -1,
                                .marker_offset = -1,
                                .coordinator_epoch = -1};
    kf_pool_link(link, cell);

    return producer;
}

kf_producer_t *
kf_producers_get(kf_producers_t producers, int64_t id)
{
    return find_or_add(producers, id, 0);
}

bool
kf_producers_has_share(kf_producers_t producers, kf_holder_t holder)
{
    return holder != 0
           && kf_holdings_held(producers.holdings, holder)
                  >= kf_producers_share(producers.pool);
}

kf_producer_t *
kf_producers_admit(kf_producers_t producers, int64_t id, kf_holder_t holder)
{
    uint32_t       all = producers.pool->capacity;
    kf_producer_t *producer = find_or_add(
        producers, id, kf_producers_has_share(producers, holder) ? all : all / 8);

    if (producer != NULL && producer->holder == 0) {
        producer->holder = holder;
        kf_holdings_add(producers.holdings, *producers.census, holder, 1);
    }

    return producer;
}

bool
kf_producers_pass_over(kf_producers_t producers, const kf_batch_t *batch)
{
    const kf_pool_t *pool = producers.pool;

    return kf_batch_is_control(batch)
           && pool->taken + pool->capacity / 8 >= pool->capacity
           && kf_producers_find(producers, batch->producer_id) == NULL;
}

kf_producer_t *
kf_producers_admit_own(kf_producers_t producers, int64_t id)
{
    return find_or_add(producers, id, producers.pool->capacity / 16);
}

void
kf_producers_each(kf_producers_t producers,
                  void (*visit)(void *context, const kf_producer_t *producer),
                  void *context)
{
    if (*producers.root == 0) {
        return;
    }

    kf_producer_t *producer = kf_pool_at(producers.pool, *producers.root);

    visit(context, producer);

    for (int side = 0; side < 2; side++) {
        producers.root = &producer->children[side];
        kf_producers_each(producers, visit, context);
    }
}

typedef struct {
    kf_holdings_t *holdings;
    uint32_t       from;
    uint32_t       to;
} move_t;

static void
move_count(void *context, const kf_producer_t *producer)
{
    const move_t *move = context;

    kf_holdings_add(move->holdings, move->from, producer->holder, -1);
    kf_holdings_add(move->holdings, move->to, producer->holder, 1);
}

void
kf_producers_recount(kf_producers_t producers)
{
    move_t move = {producers.holdings, *producers.census, producers.holdings->census};

    if (move.from != move.to) {
        kf_producers_each(producers, move_count, &move);
        *producers.census = move.to;
    }
}

/* Any leaf below a node shares the node's path, so it can take the node's place. */
static void
remove_node(kf_pool_t *pool, kf_cell_t *link)
{
    kf_cell_t      cell = *link;
    kf_producer_t *node = kf_pool_at(pool, cell), *leaf = node;
    kf_cell_t     *leaf_link = link;

    while (leaf->children[0] != 0 || leaf->children[1] != 0) {
        leaf_link = &leaf->children[leaf->children[0] == 0];
        leaf = kf_pool_at(pool, *leaf_link);
    }

    kf_cell_t leaf_cell = *leaf_link;

    kf_pool_link(leaf_link, 0);

    if (leaf != node) {
        memcpy(leaf->children, node->children, sizeof(node->children));
        kf_pool_link(link, leaf_cell);
    }

    kf_pool_give(pool, cell);
}

void
kf_producers_drop(kf_producers_t producers, int64_t id)
{
    kf_cell_t           *link = link_to(producers, id);
    const kf_producer_t *producer = kf_pool_at(producers.pool, *link);

    kf_holdings_add(producers.holdings, *producers.census, producer->holder, -1);
    remove_node(producers.pool, link);
}

void
kf_producers_expire(kf_producers_t producers, int64_t cutoff_ms)
{
    if (*producers.root == 0) {
        return;
    }

    kf_producer_t *producer = kf_pool_at(producers.pool, *producers.root);

    for (int side = 0; side < 2; side++) {
        kf_producers_t below = producers;

        below.root = &producer->children[side];
        kf_producers_expire(below, cutoff_ms);
    }

    if (cutoff_ms == INT64_MAX
        || (producer->last_seen_ms < cutoff_ms && producer->first_offset < 0)) {
        kf_producers_drop(producers, producer->id);
    }
}

kf_sequence_verdict_t
kf_producer_judge(const kf_producer_t *producer, const kf_batch_t *batch,
                  kf_remembered_t *original)
{
    if (!kf_producer_has_written(producer)) {
        return KF_SEQUENCE_NEW;
    }

    if (batch->producer_epoch < producer->epoch) {
        return KF_SEQUENCE_OLD_EPOCH;
    }

    if (batch->base_sequence < 0) {
        return KF_SEQUENCE_NEW;
    }

    if (batch->producer_epoch > producer->epoch || producer->batch_count == 0) {
        return batch->base_sequence == 0 ? KF_SEQUENCE_NEW : KF_SEQUENCE_OUT_OF_ORDER;
    }

    for (int i = 0; i < producer->batch_count; i++) {
        *original = producer->batches[i];

        if (original->base_sequence == batch->base_sequence
            && original->last_offset_delta == batch->last_offset_delta) {
            return KF_SEQUENCE_REPEATED;
        }
    }

    /* Sequences wrap from INT32_MAX to 0. */
    const kf_remembered_t *last = &producer->batches[producer->batch_count - 1];
    int64_t                next =
        ((int64_t) last->base_sequence + last->last_offset_delta + 1) & INT32_MAX;

    return batch->base_sequence == next ? KF_SEQUENCE_NEW : KF_SEQUENCE_OUT_OF_ORDER;
}

/* Under KIP-890 a marker has the epoch of the transaction after the one that it ends. */
static bool
ends_probation(const kf_probation_t *probation, const kf_batch_t *batch)
{
    return kf_batch_is_control(batch)
               ? !probation->bumping || probation->epoch != batch->producer_epoch
               : kf_batch_is_transactional_data(batch)
                     && batch->producer_epoch >= probation->epoch;
}

void
kf_producer_remember(kf_producer_t *producer, const kf_batch_t *batch, int64_t now_ms)
{
    if (producer->epoch != batch->producer_epoch) {
        producer->epoch = batch->producer_epoch;
        producer->batch_count = 0;
    }

    /*
     * A replica may copy a batch long after it was written.  A client's timestamp proves
     * nothing about that, and believing it could turn a retry into a duplicate.
     */
    bool by_broker = (batch->attributes & (KF_BATCH_CONTROL | KF_BATCH_APPEND_TIME))
                     && batch->max_timestamp >= 0;

    producer->last_seen_ms = by_broker ? MIN(batch->max_timestamp, now_ms) : now_ms;
    producer->last_timestamp = batch->max_timestamp;

    producer->marker_offset =
        kf_batch_is_control(batch) ? batch->base_offset : producer->marker_offset;

    if (ends_probation(&producer->probation, batch)) {
        producer->probation.ticket = 0;
    }

    if (kf_batch_is_control(batch) || batch->base_sequence < 0) {
        return;
    }

    if (producer->batch_count == KF_REMEMBERED_BATCHES) {
        producer->batch_count--;
        memmove(producer->batches, producer->batches + 1,
                producer->batch_count * sizeof(kf_remembered_t));
    }

    producer->batches[producer->batch_count++] =
        (kf_remembered_t){batch->base_offset, batch->max_timestamp, batch->base_sequence,
                          batch->last_offset_delta};
}
