#include <sys/statvfs.h>

#include "broker/partition.h"

#define SEGMENT_COST 128
#define UNKNOWN_SIZE (-1)

/* The reply lists what is wanted, and the sizes are filled in from here on. */
typedef struct {
    int32_t topic;
    int32_t partition;
} state_t;

static kf_log_dir_t *
log_dir(const kf_call_t *call)
{
    return ((kf_describe_log_dirs_response_t *) call->req->out)->results.items;
}

/* False while it must wait. */
static bool
measure(kf_call_t *call, kf_str_t name, kf_sized_partition_t *sized)
{
    kf_log_size_t  size = {0};
    kf_partition_t partition;
    kf_view_t      view;

    sized->partition_size = UNKNOWN_SIZE;

    if (kf_find_partition(call, kf_image_topic(call->image, name), sized->partition_index,
                          &partition)
        != KF_NONE) {
        return true;
    }

    kf_log_status_t status = kf_log_view(&partition.log, &view);

    if (status == KF_LOG_OK) {
        status = kf_log_measure(&partition.log, &view, &size);
        call->spent += SEGMENT_COST * size.segments;
    }

    if (kf_call_awaits(call, &partition.log, &partition.rules, &status)) {
        return false;
    }

    sized->partition_size = status == KF_LOG_OK ? size.bytes : UNKNOWN_SIZE;

    return true;
}

/* Kafka leaves out what is missing or offline, and topics of which nothing is left. */
static void
drop_unknown(kf_sized_topic_array_t *topics)
{
    kf_sized_topic_array_t all = *topics;

    topics->count = 0;

    KF_EACH (topic, all) {
        kf_sized_partition_array_t partitions = topic->partitions;

        topic->partitions.count = 0;

        KF_EACH (partition, partitions) {
            if (partition->partition_size != UNKNOWN_SIZE) {
                *KF_PUSH(topic->partitions) = *partition;
            }
        }

        if (topic->partitions.count > 0) {
            *KF_PUSH(*topics) = *topic;
        }
    }
}

static void
measure_all(kf_call_t *call)
{
    kf_sized_topic_array_t *topics = &log_dir(call)->topics;
    state_t                *state = call->state;

    for (; state->topic < topics->count; state->topic++, state->partition = 0) {
        kf_sized_topic_t *topic = &topics->items[state->topic];

        for (; state->partition < topic->partitions.count; state->partition++) {
            if (kf_call_yield(call, KF_PARTITION_COST)
                || !measure(call, topic->name,
                            &topic->partitions.items[state->partition])) {
                return;
            }
        }
    }

    drop_unknown(topics);
    kf_call_reply(call);
}

static void
measure_disk(kf_call_t *call)
{
    struct statvfs disk;

    if (fstatvfs(call->broker->node.store.directory, &disk) == 0) {
        log_dir(call)->total_bytes = (int64_t) (disk.f_blocks * disk.f_frsize);
        log_dir(call)->usable_bytes = (int64_t) (disk.f_bavail * disk.f_frsize);
    }
}

/* For each topic of the image, its wanted partitions or NULL.  NULL ends the call. */
static bool **
mark_wanted(kf_call_t *call, kf_log_dir_query_array_t queries)
{
    bool **wanted = kf_call_alloc(call, call->image->topics.count, sizeof(bool *));

    for (int32_t i = 0; wanted != NULL && i < queries.count; i++) {
        const kf_topic_t *topic = kf_image_topic(call->image, queries.items[i].topic);

        if (topic == NULL) {
            continue;
        }

        int32_t count = topic->record->partitions.count;
        bool  **marks = &wanted[topic - call->image->topics.items];

        if (*marks == NULL
            && (*marks = kf_call_alloc(call, count, sizeof(bool))) == NULL) {
            return NULL;
        }

        KF_EACH (index, queries.items[i].partitions) {
            if (*index >= 0 && *index < count) {
                (*marks)[*index] = true;
            }
        }
    }

    return wanted;
}

/* `marks` is NULL for all.  False ends the call. */
static bool
list_topic(kf_call_t *call, const kf_topic_record_t *record, const bool *marks)
{
    kf_sized_topic_t *topic = KF_PUSH(log_dir(call)->topics);

    topic->name = kf_arena_copy(&call->req->arena, record->name);

    if (!KF_RESERVE(call, topic->partitions, kf_sized_partition,
                    record->partitions.count)) {
        return false;
    }

    for (int32_t i = 0; i < record->partitions.count; i++) {
        if ((marks == NULL || marks[i])
            && kf_ids_have(record->partitions.items[i].replicas,
                           call->broker->node.options.node_id)) {
            KF_PUSH(topic->partitions)->partition_index = i;
        }
    }

    log_dir(call)->topics.count -= topic->partitions.count == 0;

    return true;
}

void
kf_describe_log_dirs(kf_call_t *call, const kf_describe_log_dirs_request_t *in,
                     kf_describe_log_dirs_response_t *out)
{
    kf_topic_array_t topics = call->image->topics;
    bool           **wanted = mark_wanted(call, in->topics);

    if (wanted == NULL || (call->state = kf_call_alloc(call, 1, sizeof(state_t))) == NULL
        || !KF_RESERVE(call, out->results, kf_log_dir, 1)
        || !KF_RESERVE(call, log_dir(call)->topics, kf_sized_topic, topics.count)) {
        return;
    }

    KF_PUSH(out->results)->log_dir = kf_str(call->broker->node.options.path);

    for (int32_t i = 0; i < topics.count; i++) {
        if ((in->topics.is_null || wanted[i] != NULL)
            && !list_topic(call, topics.items[i].record, wanted[i])) {
            return;
        }
    }

    call->step = measure_all;
    kf_call_offload(call, measure_disk, false);
}
