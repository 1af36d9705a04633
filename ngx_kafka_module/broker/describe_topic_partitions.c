#include <stdlib.h>

#include "broker/cluster.h"

/* Pages go in the order of bytes, which is not the image's.  No legal name is cut. */
static int
compare_names(const void *left, const void *right)
{
    kf_str_t a = *(const kf_str_t *) left, b = *(const kf_str_t *) right;

    a.len = MIN(a.len, KF_MAX_TOPIC_NAME_LEN + 1);
    b.len = MIN(b.len, KF_MAX_TOPIC_NAME_LEN + 1);

    return kf_str_compare(a, b);
}

/* The names from the cursor on, sorted.  False ends the call. */
static bool
list_names(kf_call_t *call, const kf_describe_topic_partitions_request_t *in,
           kf_string_array_t *names)
{
    kf_str_t first = in->cursor ? in->cursor->topic_name : kf_str("");
    bool     all = in->topics.count == 0;
    int32_t  count = all ? call->image->topics.count : in->topics.count;

    if ((names->items = kf_call_alloc(call, count, sizeof(kf_str_t))) == NULL) {
        return false;
    }

    for (int32_t i = 0; i < count; i++) {
        kf_str_t name =
            all ? call->image->topics.items[i].record->name : in->topics.items[i].name;

        if (compare_names(&name, &first) >= 0) {
            *KF_PUSH(*names) = name;
        }
    }

    qsort(names->items, names->count, sizeof(kf_str_t), compare_names);

    return true;
}

static bool
has_sound_cursor(const kf_describe_topic_partitions_request_t *in,
                 kf_string_array_t                             names)
{
    return in->cursor == NULL
           || (in->cursor->partition_index >= 0
               && (in->topics.count == 0
                   || (names.count > 0
                       && kf_str_compare(names.items[0], in->cursor->topic_name) == 0)));
}

static void
refuse(kf_call_t *call, const kf_describe_topic_partitions_request_t *in,
       kf_describe_topic_partitions_response_t *out)
{
    KF_EACH (wanted, in->topics) {
        kf_paged_topic_t *topic = KF_PUSH(out->topics);

        topic->error_code = KF_INVALID_REQUEST;
        topic->name = wanted->name;
    }

    kf_call_reply(call);
}

static bool
describe(kf_call_t *call, const kf_topic_record_t *record, int32_t first, int32_t count,
         kf_paged_topic_t *topic)
{
    topic->topic_id = record->id;

    if (!KF_RESERVE(call, topic->partitions, kf_paged_partition, count)) {
        return false;
    }

    for (int32_t i = first; i - first < count; i++) {
        const kf_partition_record_t *partition = &record->partitions.items[i];
        kf_paged_partition_t        *paged = KF_PUSH(topic->partitions);
        bool led = kf_image_is_unfenced(call->image, partition->leader);

        *paged =
            (kf_paged_partition_t){.partition_index = i,
                                   .leader_id = led ? partition->leader : KF_NO_LEADER,
                                   .leader_epoch = partition->leader_epoch,
                                   .replica_nodes = partition->replicas,
                                   .isr_nodes = partition->isr,
                                   .eligible_leader_replicas = partition->elr,
                                   .last_known_elr = partition->last_known_elr};

        if (!kf_pick_replicas(call, partition->replicas, true,
                              &paged->offline_replicas)) {
            return false;
        }
    }

    return true;
}

/* Leaves in `next` where the page ends, if before the last partition. */
static bool
fill_page(kf_call_t *call, kf_string_array_t names, int32_t first, int32_t room,
          kf_page_cursor_t *next)
{
    kf_describe_topic_partitions_response_t *out = call->req->out;

    KF_EACH (name, names) {
        if (name > names.items && compare_names(name - 1, name) == 0) {
            continue;
        }

        if (room == 0) {
            *next = (kf_page_cursor_t){*name, 0};
            return true;
        }

        const kf_topic_t *found = kf_image_topic(call->image, *name);
        kf_paged_topic_t *topic = KF_PUSH(out->topics);
        int32_t left = found ? MAX(found->record->partitions.count - first, 0) : 0;

        topic->name = *name;
        topic->is_internal = kf_topic_is_internal(*name);
        topic->topic_authorized_operations = KF_ALL_TOPIC_OPERATIONS;

        if (found == NULL) {
            topic->error_code = kf_topic_name_problem(*name)
                                    ? KF_INVALID_TOPIC_EXCEPTION
                                    : KF_UNKNOWN_TOPIC_OR_PARTITION;

        } else if (!describe(call, found->record, first, MIN(left, room), topic)) {
            return false;
        }

        if (left > room) {
            *next = (kf_page_cursor_t){*name, first + room};
            return true;
        }

        room -= left;
        first = 0;
    }

    return true;
}

void
kf_describe_topic_partitions(kf_call_t                                    *call,
                             const kf_describe_topic_partitions_request_t *in,
                             kf_describe_topic_partitions_response_t      *out)
{
    int32_t           limit = MAX(MIN(in->response_partition_limit,
                                      call->image->config->max_request_partition_size_limit),
                                  1);
    kf_string_array_t names = {0};
    kf_page_cursor_t  next = {0};

    /* A topic takes at least one place, unless it is missing or the cursor is past it. */
    if (!list_names(call, in, &names)
        || !KF_RESERVE(call, out->topics, kf_paged_topic,
                       in->topics.count ? in->topics.count
                                        : MIN(names.count, limit + 1LL))) {
        return;
    }

    if (!has_sound_cursor(in, names)) {
        refuse(call, in, out);
        return;
    }

    bool resumes = in->cursor != NULL && names.count > 0
                   && kf_str_compare(names.items[0], in->cursor->topic_name) == 0;

    if (fill_page(call, names, resumes ? in->cursor->partition_index : 0, limit, &next)) {
        out->next_cursor = next.topic_name.data ? &next : NULL;
        call->spent += call->req->arena.used;
        kf_call_reply(call);
    }
}
