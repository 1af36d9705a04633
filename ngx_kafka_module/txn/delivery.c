#include "txn/delivery.h"

#include "protocol/names.h"

#define CROSSED_OUT (-1) /* in place of a partition's index */

/* A round's request to one leader. */
struct kf_leg {
    int32_t         node_id;
    kf_txn_marker_t marker;
    KF_ARRAY_OF(int32_t *) places; /* of its partitions in the order */
    kf_timer_t *wake;

    /* One of the two is used, unless it could not start. */
    bool         is_local;
    kf_marking_t marking;
    bool         is_away;
    bool         is_lost;
    kf_errand_t  errand;
};

kf_delivery_t *
kf_delivery_new(const kf_txn_order_t *order)
{
    kf_arena_t       arena = {.limit = SIZE_MAX};
    kf_delivery_t   *delivery = kf_arena_alloc(&arena, 1, sizeof(*delivery));
    kf_str_t         id = kf_arena_copy(&arena, order->id);
    kf_txn_marker_t *marker = NULL;
    kf_format_t      format = {INT16_MAX, true};
    kf_encoded_t     copy;

    if (kf_encode(&arena, format, &kf_txn_marker_schema, &order->marker, 0, &copy)) {
        marker = kf_decode_new(&arena, format, &kf_txn_marker_schema,
                               (kf_str_t){(char *) copy.bytes, copy.len});
    }

    if (delivery == NULL || id.data == NULL || marker == NULL) {
        kf_arena_free(&arena);
        return NULL;
    }

    *delivery =
        (kf_delivery_t){arena, {id, order->partition, *marker}, .round.limit = SIZE_MAX};

    return delivery;
}

void
kf_delivery_free(kf_delivery_t *delivery)
{
    kf_arena_free(&delivery->arena);
}

/* The leader of one that is left, or KF_NO_LEADER.  It crosses out one that is gone. */
static int32_t
leader_of(const kf_topic_t *topic, int32_t *index)
{
    const kf_partition_record_t *partition = kf_topic_partition(topic, *index);

    if (partition == NULL) {
        *index = CROSSED_OUT;
        return KF_NO_LEADER;
    }

    return partition->leader;
}

/* False if that node leads none, or without memory. */
static bool
plan_leg(kf_delivery_t *d, const kf_image_t *image, kf_leg_t *leg, size_t count)
{
    kf_partition_choice_array_t all = d->order.marker.topics;
    int32_t *indexes = kf_arena_alloc(&d->round, count, sizeof(*indexes));

    leg->marker = d->order.marker;
    leg->marker.topics.count = 0;
    leg->marker.topics.items = kf_arena_alloc(&d->round, all.count, sizeof(*all.items));
    leg->places.items = kf_arena_alloc(&d->round, count, sizeof(int32_t *));

    if (indexes == NULL || leg->marker.topics.items == NULL
        || leg->places.items == NULL) {
        return false;
    }

    KF_EACH (wanted, all) {
        const kf_topic_t *topic = kf_image_topic(image, wanted->name);
        kf_int32_array_t  led = {.items = indexes + leg->places.count};

        KF_EACH (index, wanted->partition_indexes) {
            if (leader_of(topic, index) == leg->node_id) {
                *KF_PUSH(led) = *index;
                *KF_PUSH(leg->places) = index;
            }
        }

        if (led.count > 0) {
            *KF_PUSH(leg->marker.topics) = (kf_partition_choice_t){wanted->name, led};
        }
    }

    return leg->places.count > 0;
}

static void
returned(kf_errand_t *errand, bool ok)
{
    kf_leg_t *leg = KF_OWNER(errand, kf_leg_t, errand);

    leg->is_away = false;
    leg->is_lost = !ok;
    kf_timer_post(leg->wake);
}

static void
start_leg(kf_delivery_t *d, kf_depot_t *depot, kf_leg_t *leg)
{
    const kf_api_t *api = kf_api_find(KF_API_WriteTxnMarkers);

    if (leg->node_id == depot->node->options.node_id) {
        leg->marking = (kf_marking_t){depot->node, depot->groups, &d->round, &leg->marker,
                                      .wake = depot->wake};
        leg->is_local = kf_marking_start(&leg->marking);
        return;
    }

    leg->wake = depot->wake;
    leg->errand = (kf_errand_t){api,           api->max_version,
                                &d->round,     kf_schema_new(&d->round, api->response, 1),
                                KF_MARKING_MS, .done = returned};
    leg->is_away =
        leg->errand.out != NULL
        && kf_switchboard_send(
            &depot->peers, depot->node, leg->node_id, &leg->errand,
            &(kf_write_txn_markers_request_t){{.items = &leg->marker, .count = 1}});
}

/* How many partitions each of the image's nodes leads.  NULL without memory. */
static size_t *
count_led(kf_delivery_t *d, const kf_image_t *image)
{
    size_t *counts = kf_arena_alloc(&d->round, image->nodes.count, sizeof(*counts));

    KF_EACH (wanted, d->order.marker.topics) {
        const kf_topic_t *topic = kf_image_topic(image, wanted->name);

        KF_EACH (index, wanted->partition_indexes) {
            const kf_node_record_t *leader =
                kf_image_node(image, leader_of(topic, index));

            if (counts != NULL && leader != NULL) {
                counts[leader - image->nodes.items]++;
            }
        }
    }

    return counts;
}

void
kf_delivery_start_round(kf_delivery_t *d, kf_depot_t *depot)
{
    const kf_image_t *image = depot->node->image;
    const size_t     *counts = count_led(d, image);

    d->in_round = true;
    d->legs.items = kf_arena_alloc(&d->round, image->nodes.count, sizeof(kf_leg_t));

    for (int32_t i = 0; counts != NULL && d->legs.items != NULL && i < image->nodes.count;
         i++) {
        kf_leg_t *leg = &d->legs.items[d->legs.count];

        *leg = (kf_leg_t){.node_id = image->nodes.items[i].node_id};

        if (counts[i] > 0 && plan_leg(d, image, leg, counts[i])) {
            d->legs.count++;
            start_leg(d, depot, leg);
        }
    }
}

/* A producer's later epoch in a partition means that this transaction has ended there. */
static void
cross_out(kf_delivery_t *d, const kf_leg_t *leg, const kf_marker_result_t *result)
{
    int32_t next = 0;

    KF_EACH (topic, result->topics) {
        KF_EACH (partition, topic->partitions) {
            int32_t *place = next < leg->places.count ? leg->places.items[next++] : NULL;

            if (place != NULL && *place == partition->partition_index
                && (partition->error_code == KF_NONE
                    || partition->error_code == KF_INVALID_PRODUCER_EPOCH)) {
                *place = CROSSED_OUT;
            }

            /* The leader has given up on its group coordinator, which may not have. */
            d->in_doubt |= partition->error_code == KF_REQUEST_TIMED_OUT
                           && kf_str_is(topic->name, KF_OFFSETS_TOPIC);
        }
    }
}

bool
kf_delivery_end_round(kf_delivery_t *d)
{
    KF_EACH (leg, d->legs) {
        if (leg->is_away || (leg->is_local && !leg->marking.done)) {
            return false;
        }
    }

    KF_EACH (leg, d->legs) {
        const kf_write_txn_markers_response_t *out = leg->errand.out;

        if (leg->is_local) {
            cross_out(d, leg, &leg->marking.result);
        } else if (leg->is_lost) {
            d->in_doubt = true;
        } else if (out != NULL && out->markers.count == 1) {
            cross_out(d, leg, out->markers.items);
        }
    }

    kf_arena_free(&d->round);
    d->legs.count = 0;
    d->in_round = false;

    return true;
}

void
kf_delivery_cancel(kf_delivery_t *d)
{
    KF_EACH (leg, d->legs) {
        if (leg->is_local) {
            kf_marking_cancel(&leg->marking);
        }
    }
}

bool
kf_delivery_is_done(const kf_delivery_t *d)
{
    KF_EACH (topic, d->order.marker.topics) {
        KF_EACH (index, topic->partition_indexes) {
            if (*index != CROSSED_OUT) {
                return false;
            }
        }
    }

    return true;
}
