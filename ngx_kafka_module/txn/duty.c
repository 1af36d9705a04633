#include "txn/duty.h"

#define MAX_ROUNDS     256 /* at a time */
#define FIRST_PAUSE_MS 5
#define MAX_PAUSE_MS   250

/* A round takes some hundred bytes for a partition, which the state keeps in four. */
#define MAX_ROUND_BYTES ((size_t) 16 << 20) /* of all; past it, wide ones wait */
#define WIDE_PARTITIONS 256

static void
take_orders(kf_txn_duty_t *duty)
{
    kf_coordinator_duty_t *host = &duty->host;
    kf_txn_order_t         order;

    while (!host->stale
           && kf_txn_take_order(host->machine, ++duty->last_ticket, &order)) {
        const kf_shard_t *shard = &host->shards.items[order.partition];

        order.marker.coordinator_epoch += shard->leader_epoch;

        kf_delivery_t *delivery = kf_delivery_new(&order);

        if (delivery == NULL) {
            kf_coordinator_duty_settle(host, false);
            return;
        }

        delivery->ticket = duty->last_ticket;
        delivery->decided_offset = shard->end_offset;
        TAILQ_INSERT_TAIL(&duty->deliveries, delivery, link);
    }
}

static void
discard(kf_txn_duty_t *duty, kf_delivery_t *delivery)
{
    TAILQ_REMOVE(&duty->deliveries, delivery, link);
    kf_delivery_free(delivery);
}

typedef struct {
    size_t  rounds;
    size_t  bytes;
    int64_t due_ms;
} tally_t;

/* Gives true if it has handed the machine an event. */
static bool
review(kf_txn_duty_t *duty, kf_delivery_t *delivery, tally_t *tally)
{
    kf_coordinator_duty_t *host = &duty->host;
    const kf_txn_order_t  *order = &delivery->order;
    bool stands = kf_txn_order_stands(host->machine, order->id, delivery->ticket);

    if (delivery->in_round && !kf_delivery_end_round(delivery)) {
        tally->rounds++;
        tally->bytes += delivery->round.used;

        if (!stands) {
            kf_delivery_cancel(delivery);
        }

        return false;
    }

    if (stands && delivery->in_doubt) {
        delivery->in_doubt = false;
        kf_coordinator_duty_settle(host, kf_txn_order_in_doubt(host->machine, order->id));
        return true;
    }

    bool completes = stands && kf_delivery_is_done(delivery);

    if (completes) {
        kf_coordinator_duty_settle(host, kf_txn_order_done(host->machine, order->id));
    }

    if (completes || !stands) {
        discard(duty, delivery);
    }

    return completes;
}

static bool
is_wide(const kf_delivery_t *delivery)
{
    size_t count = 0;

    KF_EACH (topic, delivery->order.marker.topics) {
        if ((count += topic->partition_indexes.count) > WIDE_PARTITIONS) {
            return true;
        }
    }

    return false;
}

static void
advance(kf_txn_duty_t *duty, kf_delivery_t *delivery, tally_t *tally)
{
    const kf_shard_t *shard = &duty->host.shards.items[delivery->order.partition];

    if (delivery->in_round || shard->replicated_offset < delivery->decided_offset
        || (tally->bytes >= MAX_ROUND_BYTES && is_wide(delivery))) {
        return;
    }

    if (kf_now_ms() >= delivery->next_round_ms) {
        tally->rounds++;
        delivery->pause_ms =
            MIN(MAX(2 * delivery->pause_ms, FIRST_PAUSE_MS), MAX_PAUSE_MS);
        delivery->next_round_ms = kf_now_ms() + delivery->pause_ms;
        kf_delivery_start_round(delivery, &duty->depot);
        tally->bytes += delivery->round.used;
    }

    /* A round that could ask nobody is ended by this. */
    tally->due_ms = MIN(tally->due_ms, delivery->next_round_ms);
}

static int64_t
attend(kf_coordinator_duty_t *host)
{
    kf_txn_duty_t *duty = KF_OWNER(host, kf_txn_duty_t, host);
    kf_delivery_t *delivery, *next;
    tally_t        tally;
    bool           again;

    /* A recall leaves a new order, and so may the requests that a completion lets in. */
    do {
        tally = (tally_t){.due_ms = INT64_MAX};
        again = false;
        take_orders(duty);

        for (delivery = TAILQ_FIRST(&duty->deliveries); delivery != NULL && !host->stale;
             delivery = next) {
            next = TAILQ_NEXT(delivery, link);
            again |= review(duty, delivery, &tally);
        }
    } while (again);

    TAILQ_FOREACH (delivery, &duty->deliveries, link) {
        if (host->stale || duty->stopping || tally.rounds >= MAX_ROUNDS) {
            break;
        }

        advance(duty, delivery, &tally);
    }

    return tally.due_ms;
}

void
kf_txn_duty_init(kf_txn_duty_t *duty, kf_node_t *node, kf_mailbox_t *groups)
{
    duty->host = (kf_coordinator_duty_t){node, KF_DUTY_TRANSACTIONS, &kf_txn_machine,
                                         .attend = attend};
    duty->depot = (kf_depot_t){node, groups, .wake = &duty->host.timer};
    duty->depot.peers.news = &duty->host.timer;
    TAILQ_INIT(&duty->deliveries);
}

bool
kf_txn_duty_retire(kf_txn_duty_t *duty)
{
    duty->stopping = true;
    kf_switchboard_close(&duty->depot.peers);

    for (kf_delivery_t *delivery = TAILQ_FIRST(&duty->deliveries), *next;
         delivery != NULL; delivery = next) {
        next = TAILQ_NEXT(delivery, link);
        kf_delivery_cancel(delivery);

        if (!delivery->in_round || kf_delivery_end_round(delivery)) {
            discard(duty, delivery);
        }
    }

    return TAILQ_EMPTY(&duty->deliveries) && kf_coordinator_duty_retire(&duty->host);
}
