/* Edits to partitions, and how they become part of a change. */

#include <assert.h>
#include <search.h>

#include "controller/decide_private.h"

/* The most that a changed partition takes in an entry, besides the ids in its lists. */
#define CHANGE_BYTES 64

_Static_assert((size_t) KF_MAX_PARTITIONS_PER_COMMAND *(
                   CHANGE_BYTES + sizeof(((kf_sketch_t *) NULL)->ids))
                   <= KF_MAX_PARTITION_CHANGE_BYTES,
               "whatever gets a verdict fits the entry");

static const size_t list_offsets[KF_SKETCH_LISTS] = {
    offsetof(kf_partition_record_t, replicas),
    offsetof(kf_partition_record_t, isr),
    offsetof(kf_partition_record_t, elr),
    offsetof(kf_partition_record_t, last_known_elr),
    offsetof(kf_partition_record_t, blank),
    offsetof(kf_partition_record_t, adding),
    offsetof(kf_partition_record_t, removing)};

static kf_int32_array_t *
list_of(const kf_partition_record_t *partition, size_t which)
{
    return (kf_int32_array_t *) ((const char *) partition + list_offsets[which]);
}

void
kf_ids_add(kf_int32_array_t *ids, int32_t node_id)
{
    if (!kf_ids_have(*ids, node_id)) {
        assert(ids->count < KF_MAX_REPLICAS);
        *KF_PUSH(*ids) = node_id;
    }
}

bool
kf_ids_remove(kf_int32_array_t *ids, int32_t node_id)
{
    kf_int32_array_t all = *ids;

    ids->count = 0;

    KF_EACH (id, all) {
        if (*id != node_id) {
            *KF_PUSH(*ids) = *id;
        }
    }

    return ids->count < all.count;
}

int
kf_id_order(const void *a, const void *b)
{
    int32_t left = *(const int32_t *) a, right = *(const int32_t *) b;

    return (left > right) - (left < right);
}

static void
copy_list(kf_int32_array_t *list, int32_t *to)
{
    for (int32_t i = 0; i < list->count; i++) {
        to[i] = list->items[i];
    }

    list->items = to;
}

void
kf_sketch_open(kf_sketch_t *sketch, const kf_topic_t *topic, int32_t index)
{
    sketch->old = &topic->record->partitions.items[index];
    sketch->next = *sketch->old;
    sketch->config = topic->config;
    sketch->topic_id = topic->record->id;
    sketch->index = index;
    sketch->new_leader_epoch = sketch->new_partition_epoch = false;

    for (size_t i = 0; i < KF_SKETCH_LISTS; i++) {
        assert(list_of(&sketch->next, i)->count <= KF_MAX_REPLICAS);
        copy_list(list_of(&sketch->next, i), sketch->ids[i]);
    }
}

static int
by_address(const void *a, const void *b)
{
    return ((uintptr_t) a > (uintptr_t) b) - ((uintptr_t) a < (uintptr_t) b);
}

kf_verdict_t
kf_sketch_find(kf_ruling_t *ruling, kf_sketch_t *sketch, kf_uuid_t topic_id,
               int32_t index)
{
    const kf_topic_t            *topic = kf_image_topic_by_id(ruling->image, topic_id);
    const kf_partition_record_t *partition = kf_topic_partition(topic, index);

    if (partition == NULL) {
        return kf_refusal(KF_UNKNOWN_TOPIC_OR_PARTITION,
                          topic ? "the topic has no such partition"
                                : "there is no such topic");
    }

    if (tfind(partition, &ruling->changed, by_address) != NULL) {
        return kf_refusal(KF_INVALID_REQUEST,
                          "the request changes this partition more than once");
    }

    kf_sketch_open(sketch, topic, index);

    return (kf_verdict_t){0};
}

static size_t
count_ids(const kf_partition_record_t *partition)
{
    size_t count = 0;

    for (size_t i = 0; i < KF_SKETCH_LISTS; i++) {
        count += list_of(partition, i)->count;
    }

    return count;
}

kf_partition_record_t
kf_sketch_record(kf_ruling_t *ruling, const kf_sketch_t *sketch)
{
    kf_partition_record_t record = sketch->next;
    int32_t              *ids = kf_ruling_alloc(ruling, count_ids(&record), sizeof(*ids));

    if (ids == NULL) {
        return (kf_partition_record_t){0};
    }

    for (size_t i = 0; i < KF_SKETCH_LISTS; i++) {
        copy_list(list_of(&record, i), ids);
        ids += list_of(&record, i)->count;
    }

    return record;
}

static bool
are_equal(const kf_partition_record_t *a, const kf_partition_record_t *b)
{
    for (size_t i = 0; i < KF_SKETCH_LISTS; i++) {
        kf_int32_array_t left = *list_of(a, i), right = *list_of(b, i);

        if (left.count != right.count
            || (left.count > 0
                && memcmp(left.items, right.items, left.count * sizeof(int32_t)) != 0)) {
            return false;
        }
    }

    return a->leader == b->leader && a->min_isr == b->min_isr
           && a->kept_small == b->kept_small;
}

static bool
make_room(kf_ruling_t *ruling, kf_changed_partition_array_t *changes)
{
    kf_changed_partition_array_t more = {0};

    if (changes->count < ruling->room) {
        return true;
    }

    ruling->room = (int32_t) MIN(MAX(ruling->room * 4LL, 16),
                                 (int64_t) ruling->image->partition_count);

    if (!KF_RULING_RESERVE(ruling, more, ruling->room)) {
        return false;
    }

    KF_EACH (changed, *changes) {
        *KF_PUSH(more) = *changed;
    }

    *changes = more;

    return true;
}

bool
kf_sketch_close(kf_ruling_t *ruling, kf_sketch_t *sketch)
{
    kf_changed_partition_array_t *changes = &ruling->decision->change.changed_partitions;
    kf_partition_record_t        *next = &sketch->next;
    size_t bytes = CHANGE_BYTES + count_ids(next) * sizeof(int32_t);

    if (are_equal(next, sketch->old) && !sketch->new_leader_epoch
        && !sketch->new_partition_epoch) {
        return true;
    }

    ruling->entry_full |= ruling->entry_bytes + bytes > KF_MAX_PARTITION_CHANGE_BYTES;

    if (ruling->entry_full || ruling->no_memory || !make_room(ruling, changes)) {
        return false;
    }

    next->leader_epoch += sketch->new_leader_epoch || next->leader != sketch->old->leader;
    next->partition_epoch++;
    *KF_PUSH(*changes) = (kf_changed_partition_t){sketch->topic_id, sketch->index,
                                                  kf_sketch_record(ruling, sketch)};

    ruling->no_memory |= tsearch(sketch->old, &ruling->changed, by_address) == NULL;
    ruling->entry_bytes += bytes;
    ruling->decision->changes = true;

    return true;
}

static void
keep(void *partition)
{
    (void) partition;
}

void
kf_ruling_finish(kf_ruling_t *ruling)
{
    tdestroy(ruling->changed, keep);
    ruling->changed = NULL;
}
