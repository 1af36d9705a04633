#include "producer_rig.h"

#include "peer/card.h"

int
producer_start(void **state)
{
    (void) state;

    coord_start_machine(&kf_txn_machine);
    coord_create(coord_name(0), 4);

    return 0;
}

producer_t
producer_unborn(const char *name, bool bumps)
{
    return (producer_t){name, bumps, KF_NO_PRODUCER_ID, -1};
}

producer_t
producer_new(const char *name, bool bumps)
{
    producer_t p = producer_unborn(name, bumps);

    assert_int_equal(producer_init(&p), KF_NONE);

    return p;
}

coord_call_t *
producer_send_init(const producer_t *p)
{
    return coord_send(KF_API_InitProducerId, 5,
                      &(kf_init_producer_id_request_t){
                          kf_str(p->name), PRODUCER_TIMEOUT_MS, p->id, p->epoch});
}

coord_call_t *
producer_send_add(const producer_t *p, int32_t partition)
{
    kf_txn_partition_t enlisted = {kf_str("t0"), partition};
    kf_txn_topic_t     topic = {kf_str("t0"), {.items = &partition, .count = 1}};

    if (p->bumps) {
        return coord_send((kf_api_key_t) KF_API_Enlist, 0,
                          &(kf_enlist_request_t){kf_str(p->name),
                                                 p->id,
                                                 p->epoch,
                                                 true,
                                                 {.items = &enlisted, .count = 1}});
    }

    return coord_send(
        KF_API_AddPartitionsToTxn, 3,
        &(kf_add_partitions_to_txn_request_t){
            kf_str(p->name), p->id, p->epoch, {.items = &topic, .count = 1}});
}

coord_call_t *
producer_send_end(const producer_t *p, bool commit)
{
    return coord_send(KF_API_EndTxn, p->bumps ? 5 : 4,
                      &(kf_end_txn_request_t){kf_str(p->name), p->id, p->epoch, commit});
}

kf_error_t
producer_hear(producer_t *p, const coord_call_t *call)
{
    const kf_init_producer_id_response_t      *init = call->out;
    const kf_end_txn_response_t               *end = call->out;
    const kf_add_partitions_to_txn_response_t *added = call->out;

    assert_non_null(call->out);

    switch (call->ask.api->key) {
    case KF_API_InitProducerId:
        if (init->error_code == KF_NONE) {
            p->id = init->producer_id;
            p->epoch = init->producer_epoch;
        }

        return init->error_code;
    case KF_API_EndTxn:
        if (end->error_code == KF_NONE && p->bumps) {
            p->id = end->producer_id;
            p->epoch = end->producer_epoch;
        }

        return end->error_code;
    case KF_API_AddPartitionsToTxn:
        return added->results_by_topic_v3_and_below.items->results_by_partition.items
            ->partition_error_code;
    default:
        return ((const kf_enlist_response_t *) call->out)->error_code;
    }
}

kf_error_t
producer_init(producer_t *p)
{
    return producer_hear(p, producer_send_init(p));
}

kf_error_t
producer_add(producer_t *p, int32_t partition)
{
    return producer_hear(p, producer_send_add(p, partition));
}

kf_error_t
producer_end(producer_t *p, bool commit)
{
    return producer_hear(p, producer_send_end(p, commit));
}

const kf_txn_value_t *
producer_value(const char *name)
{
    const kf_txn_t *txn = kf_txn_find(coord.c, kf_str(name));

    return txn ? txn->value : NULL;
}

void
producer_age(producer_t *p, int16_t epoch)
{
    kf_txn_value_t value = *producer_value(p->name);

    value.producer_epoch = p->epoch = epoch;
    kf_txn_store(coord.c, kf_str(p->name), value);
    coord_take_effects(true);
}

order_t
order_take(void)
{
    static int64_t last_ticket;
    kf_txn_order_t found;

    if (!kf_txn_take_order(coord.c, ++last_ticket, &found)) {
        return (order_t){0};
    }

    order_t order = {kf_arena_copy(&coord.arena, found.id), last_ticket,
                     .marker = kf_marker_of(&found.marker)};

    KF_EACH (topic, found.marker.topics) {
        KF_EACH (index, topic->partition_indexes) {
            order.partitions |= kf_str_is(topic->name, "t0") ? 1U << *index : 0;
        }
    }

    return order;
}

bool
order_stands(order_t order)
{
    return order.id.data != NULL && kf_txn_order_stands(coord.c, order.id, order.ticket);
}

void
order_finish(order_t order)
{
    assert_true(order_stands(order));
    coord_take_effects(kf_txn_order_done(coord.c, order.id));
}

order_t
order_carry_out(void)
{
    order_t order = order_take();

    order_finish(order);

    return order;
}

static void
print_ids(FILE *out, const kf_coordinator_t *c)
{
    KF_MAP_EACH (kf_txn_t, txn, &c->ids) {
        const kf_txn_value_t *v = txn->value;

        fprintf(out, "\n%.*s: %d, %ld@%d after %ld@%d, next %ld, %d %d, %ld+%d %ld",
                KF_STR_ARGS(txn->entry.key), v->state, v->producer_id, v->producer_epoch,
                v->previous_producer_id, v->last_producer_epoch, v->next_producer_id,
                v->transaction_version, v->recalls, v->start_timestamp, v->timeout_ms,
                v->update_timestamp);

        KF_EACH (topic, v->topics) {
            KF_EACH (index, topic->partition_indexes) {
                fprintf(out, " %.*s-%d", KF_STR_ARGS(topic->name), *index);
            }
        }
    }
}

void
producer_expect_replay(void)
{
    coord_expect_replay_of(print_ids);
}
