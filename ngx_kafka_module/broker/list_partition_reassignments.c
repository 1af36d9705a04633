#include "broker/catch_up.h"

static bool
is_moving(const kf_topic_t *topic, int32_t index)
{
    const kf_partition_record_t *partition = kf_topic_partition(topic, index);

    return partition != NULL && kf_partition_is_moving(partition);
}

/* Those of `indexes` that are moving, or with NULL all.  False ends the call. */
static bool
list_topic(kf_call_t *call, const kf_topic_t *topic, const kf_int32_array_t *indexes)
{
    kf_list_partition_reassignments_response_t *out = call->req->out;
    int32_t asked = indexes ? indexes->count : topic->record->partitions.count, count = 0;

    for (int32_t i = 0; i < asked; i++) {
        count += is_moving(topic, indexes ? indexes->items[i] : i);
    }

    if (count == 0) {
        return true;
    }

    kf_moving_topic_t *listed = KF_PUSH(out->topics);

    listed->name = topic->record->name;

    if (!KF_RESERVE(call, listed->partitions, kf_moving_partition, count)) {
        return false;
    }

    for (int32_t i = 0; i < asked; i++) {
        int32_t                      index = indexes ? indexes->items[i] : i;
        const kf_partition_record_t *partition = kf_topic_partition(topic, index);

        if (is_moving(topic, index)) {
            *KF_PUSH(listed->partitions) = (kf_moving_partition_t){
                index, partition->replicas, partition->adding, partition->removing};
        }
    }

    return true;
}

void
kf_list_partition_reassignments(kf_call_t                                       *call,
                                const kf_list_partition_reassignments_request_t *in,
                                kf_list_partition_reassignments_response_t      *out)
{
    bool all = in->topics.is_null;

    if (!kf_call_catch_up(call)
        || !KF_RESERVE(call, out->topics, kf_moving_topic,
                       all ? call->image->topics.count : in->topics.count)) {
        return;
    }

    for (int32_t i = 0; all && i < call->image->topics.count; i++) {
        if (!list_topic(call, &call->image->topics.items[i], NULL)) {
            return;
        }
    }

    KF_EACH (wanted, in->topics) {
        const kf_topic_t *topic = kf_image_topic(call->image, wanted->name);

        if (topic != NULL && !list_topic(call, topic, &wanted->partition_indexes)) {
            return;
        }
    }

    call->spent += call->req->arena.used;
    kf_call_reply(call);
}
