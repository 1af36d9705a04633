/* How partitions join a transaction: at the client's request, or at their leader's. */

#include <stdlib.h>

#include "protocol/names.h"
#include "txn/transaction.h"

#define PARKED INT16_MIN /* in place of an error */

static int
compare(const void *a, const void *b)
{
    const kf_txn_partition_t *left = a, *right = b;

    return kf_topic_name_compare(left->topic, right->topic)
               ?: (left->index > right->index) - (left->index < right->index);
}

static int
compare_topic(const void *name, const void *topic)
{
    return kf_topic_name_compare(*(const kf_str_t *) name,
                                 ((const kf_partition_choice_t *) topic)->name);
}

static int
compare_index(const void *a, const void *b)
{
    int32_t left = *(const int32_t *) a, right = *(const int32_t *) b;

    return (left > right) - (left < right);
}

static bool
has(const kf_txn_value_t *value, const kf_txn_partition_t *partition)
{
    const kf_partition_choice_t *topic =
        value->topics.count == 0
            ? NULL
            : bsearch(&partition->topic, value->topics.items, value->topics.count,
                      sizeof(*topic), compare_topic);

    return topic != NULL
           && bsearch(&partition->index, topic->partition_indexes.items,
                      topic->partition_indexes.count, sizeof(int32_t), compare_index);
}

/* Those of `value` and those of `more`, in order and once each. */
static kf_partition_choice_array_t
merge(kf_coordinator_t *c, const kf_txn_value_t *value, kf_txn_partition_array_t more)
{
    kf_txn_partition_array_t    all = {0};
    kf_partition_choice_array_t topics = {0};
    kf_partition_choice_t      *last = NULL;
    size_t                      count = more.count;

    KF_EACH (topic, value->topics) {
        count += topic->partition_indexes.count;
    }

    int32_t *indexes = kf_scratch(c, count, sizeof(*indexes));

    KF_SCRATCH(c, all, kf_txn_partition, count);
    KF_SCRATCH(c, topics, kf_partition_choice, value->topics.count + more.count);

    KF_EACH (topic, value->topics) {
        KF_EACH (index, topic->partition_indexes) {
            *KF_PUSH(all) = (kf_txn_partition_t){topic->name, *index};
        }
    }

    KF_EACH (partition, more) {
        *KF_PUSH(all) = *partition;
    }

    qsort(all.items, all.count, sizeof(*all.items), compare);

    KF_EACH (partition, all) {
        if (last == NULL || kf_str_compare(last->name, partition->topic) != 0) {
            last = KF_PUSH(topics);
            *last = (kf_partition_choice_t){partition->topic, {.items = indexes}};

        } else if (indexes[-1] == partition->index) {
            continue;
        }

        *indexes++ = partition->index;
        last->partition_indexes.count++;
    }

    return topics;
}

/* KF_NONE if the producer is the id's own, and no transaction of it is ending. */
static kf_error_t
check_producer(kf_coordinator_t *c, kf_ask_t *ask, const kf_enlist_request_t *in,
               kf_txn_t **txn)
{
    kf_error_t error = kf_txn_look_up(c, ask, in->transactional_id, txn);

    if (error != KF_NONE) {
        return error;
    }

    if (*txn == NULL || in->producer_id < 0) {
        return KF_INVALID_PRODUCER_ID_MAPPING;
    }

    const kf_txn_value_t *value = (*txn)->value;

    /* A producer that has been given the next id uses it at once. */
    if (in->producer_id != value->next_producer_id) {
        if (in->producer_id != value->producer_id) {
            return KF_INVALID_PRODUCER_ID_MAPPING;
        }

        if (in->producer_epoch != value->producer_epoch
            || in->producer_epoch > KF_LAST_EPOCH) {
            return KF_PRODUCER_FENCED;
        }
    }

    if (!kf_txn_is_prepared(value)) {
        return KF_NONE;
    }

    return in->adds && kf_txn_park(c, *txn, ask) ? PARKED : KF_CONCURRENT_TRANSACTIONS;
}

static kf_error_t
add(kf_coordinator_t *c, kf_ask_t *ask, const kf_enlist_request_t *in)
{
    kf_txn_t  *txn;
    kf_error_t error = check_producer(c, ask, in, &txn);

    if (error != KF_NONE) {
        return error;
    }

    kf_txn_value_t value = *txn->value;
    bool           changes = value.state != KF_TXN_ONGOING;

    KF_EACH (partition, in->partitions) {
        changes = changes || !has(&value, partition);
    }

    if (!changes) {
        return KF_NONE;
    }

    kf_state_act_for(c, txn->value);

    if (kf_state_is_full(c, KF_FOR_WORK)) {
        return KF_FULL_ERROR;
    }

    if (value.state != KF_TXN_ONGOING) {
        value.state = KF_TXN_ONGOING;
        value.start_timestamp = c->wall_ms;
    }

    value.topics = merge(c, &value, in->partitions);
    kf_txn_store(c, txn->entry.key, value);

    return KF_NONE;
}

static kf_error_t
check_partition(const kf_coordinator_t *c, kf_str_t topic, int32_t index)
{
    if (kf_topic_is_internal(topic)) {
        return KF_TOPIC_AUTHORIZATION_FAILED;
    }

    return kf_topic_partition(kf_image_topic(c->image, topic), index)
               ? KF_NONE
               : KF_UNKNOWN_TOPIC_OR_PARTITION;
}

/* Either all its partitions are added, or none is. */
void
kf_ask_add_partitions_to_txn(kf_coordinator_t *c, kf_ask_t *ask)
{
    const kf_add_partitions_to_txn_request_t *in = ask->in;
    kf_enlist_request_t                       wanted = {in->v3_and_below_transactional_id,
                                                        in->v3_and_below_producer_id,
                                                        in->v3_and_below_producer_epoch, .adds = true};
    kf_txn_topic_result_array_t               topics = {0};
    kf_error_t                                error = KF_NONE;
    size_t                                    count = 0;

    KF_EACH (topic, in->v3_and_below_topics) {
        count += topic->partitions.count;
    }

    if (count > KF_MAX_ENLISTED) {
        kf_answer(c, ask, NULL);
        return;
    }

    KF_SCRATCH(c, wanted.partitions, kf_txn_partition, count);
    KF_SCRATCH(c, topics, kf_txn_topic_result, in->v3_and_below_topics.count);

    KF_EACH (topic, in->v3_and_below_topics) {
        kf_txn_partition_result_array_t results = {0};

        KF_SCRATCH(c, results, kf_txn_partition_result, topic->partitions.count);

        KF_EACH (index, topic->partitions) {
            kf_error_t own = check_partition(c, topic->name, *index);

            if (own != KF_NONE) {
                error = KF_OPERATION_NOT_ATTEMPTED;
            }

            *KF_PUSH(results) = (kf_txn_partition_result_t){*index, own};
            *KF_PUSH(wanted.partitions) = (kf_txn_partition_t){topic->name, *index};
        }

        *KF_PUSH(topics) = (kf_txn_topic_result_t){topic->name, results};
    }

    if (error == KF_NONE && (error = add(c, ask, &wanted)) == PARKED) {
        return;
    }

    KF_EACH (topic, topics) {
        KF_EACH (result, topic->results_by_partition) {
            if (result->partition_error_code == KF_NONE) {
                result->partition_error_code = kf_txn_error(ask, error, 2);
            }
        }
    }

    kf_answer(
        c, ask,
        &(kf_add_partitions_to_txn_response_t){.results_by_topic_v3_and_below = topics});
}

void
kf_ask_add_offsets_to_txn(kf_coordinator_t *c, kf_ask_t *ask)
{
    const kf_add_offsets_to_txn_request_t *in = ask->in;
    kf_txn_partition_t                     partition =
        kf_offsets_partition(c->image, c->config, in->group_id);
    kf_error_t error = add(c, ask,
                           &(kf_enlist_request_t){in->transactional_id,
                                                  in->producer_id,
                                                  in->producer_epoch,
                                                  true,
                                                  {.items = &partition, .count = 1}});

    if (error != PARKED) {
        kf_answer(c, ask,
                  &(kf_add_offsets_to_txn_response_t){.error_code =
                                                          kf_txn_error(ask, error, 2)});
    }
}

/* One that our image has yet to show would pass for deleted, and get no marker. */
static bool
knows_all(const kf_coordinator_t *c, kf_txn_partition_array_t partitions)
{
    KF_EACH (partition, partitions) {
        if (!kf_topic_partition(kf_image_topic(c->image, partition->topic),
                                partition->index)) {
            return false;
        }
    }

    return true;
}

void
kf_ask_enlist(kf_coordinator_t *c, kf_ask_t *ask)
{
    const kf_enlist_request_t *in = ask->in;
    kf_enlist_response_t       out = {.error_code = KF_INVALID_REQUEST};
    kf_txn_t                  *txn = NULL;

    if (in->partitions.count > KF_MAX_ENLISTED) {
        /* As it stands. */

    } else if (!knows_all(c, in->partitions)) {
        out.error_code = KF_COORDINATOR_LOAD_IN_PROGRESS;

    } else if (in->adds) {
        out.error_code = add(c, ask, in);

    } else if ((out.error_code = check_producer(c, ask, in, &txn)) == KF_NONE) {
        out.missing.items = kf_scratch(c, in->partitions.count, sizeof(int32_t));

        for (int32_t i = 0; i < in->partitions.count; i++) {
            if (!has(txn->value, &in->partitions.items[i])) {
                *KF_PUSH(out.missing) = i;
            }
        }
    }

    if (out.error_code != PARKED) {
        kf_answer(c, ask, &out);
    }
}

kf_txn_partition_t
kf_offsets_partition(const kf_image_t *image, const kf_broker_config_t *config,
                     kf_str_t group_id)
{
    kf_str_t          name = kf_str(KF_OFFSETS_TOPIC);
    const kf_topic_t *topic = kf_image_topic(image, name);

    return (kf_txn_partition_t){
        name, kf_partition_for(group_id, topic ? topic->record->partitions.count
                                               : config->offsets_topic_num_partitions)};
}
