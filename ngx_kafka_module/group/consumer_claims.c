#include <stdlib.h>

#include "group/consumer_claims.h"

static int
claim_order(const void *a, const void *b)
{
    const kf_claim_t *x = a, *y = b;
    int               order = kf_uuid_compare(x->topic_id, y->topic_id);

    return order ? order : (x->partition > y->partition) - (x->partition < y->partition);
}

/* Sorts, drops repeats, and gives the new count. */
static int32_t
make_set(void *items, int32_t count, size_t size,
         int (*order)(const void *, const void *))
{
    char   *bytes = items;
    int32_t kept = MIN(count, 1);

    if (count > 1) {
        qsort(items, count, size, order);
    }

    for (int32_t i = 1; i < count; i++) {
        if (order(bytes + (kept - 1) * size, bytes + i * size) != 0) {
            memmove(bytes + kept++ * size, bytes + i * size, size);
        }
    }

    return kept;
}

static kf_claims_t
sorted(kf_claims_t set)
{
    set.count = make_set(set.items, set.count, sizeof(*set.items), claim_order);

    return set;
}

kf_claims_t
kf_claims_new(kf_coordinator_t *c, size_t room)
{
    return (kf_claims_t){.items = kf_scratch(c, room, sizeof(kf_claim_t))};
}

const kf_claim_t *
kf_claims_find(kf_claims_t set, const kf_claim_t *claim)
{
    return set.count ? bsearch(claim, set.items, set.count, sizeof(*claim), claim_order)
                     : NULL;
}

bool
kf_claims_equal(kf_claims_t a, kf_claims_t b)
{
    for (int32_t i = 0; a.count == b.count && i < a.count; i++) {
        if (claim_order(&a.items[i], &b.items[i]) != 0) {
            return false;
        }
    }

    return a.count == b.count;
}

bool
kf_claims_overlap(kf_claims_t a, kf_claims_t b)
{
    KF_EACH (claim, a) {
        if (kf_claims_find(b, claim) != NULL) {
            return true;
        }
    }

    return false;
}

static kf_claims_t
filter(kf_coordinator_t *c, kf_claims_t a, kf_claims_t b, bool in_b)
{
    kf_claims_t result = kf_claims_new(c, a.count);

    KF_EACH (claim, a) {
        if ((kf_claims_find(b, claim) != NULL) == in_b) {
            *KF_PUSH(result) = *claim;
        }
    }

    return result;
}

kf_claims_t
kf_claims_common(kf_coordinator_t *c, kf_claims_t a, kf_claims_t b)
{
    return filter(c, a, b, true);
}

kf_claims_t
kf_claims_minus(kf_coordinator_t *c, kf_claims_t a, kf_claims_t b)
{
    return filter(c, a, b, false);
}

kf_claims_t
kf_claims_union(kf_coordinator_t *c, kf_claims_t a, kf_claims_t b)
{
    kf_claims_t result = kf_claims_new(c, (size_t) a.count + b.count);

    KF_EACH (claim, a) {
        *KF_PUSH(result) = *claim;
    }

    KF_EACH (claim, b) {
        *KF_PUSH(result) = *claim;
    }

    return sorted(result);
}

kf_claims_t
kf_claims_since(kf_coordinator_t *c, kf_claims_t set, int32_t epoch)
{
    kf_claims_t result = kf_claims_new(c, set.count);

    KF_EACH (claim, set) {
        *KF_PUSH(result) = (kf_claim_t){claim->topic_id, claim->partition, epoch};
    }

    return result;
}

kf_claims_t
kf_claims_from_record(kf_coordinator_t *c, kf_claimed_topic_array_t topics)
{
    size_t count = 0;

    KF_EACH (topic, topics) {
        count += topic->partitions.count;
    }

    kf_claims_t set = kf_claims_new(c, count);

    KF_EACH (topic, topics) {
        kf_int32_array_t epochs = topic->assignment_epochs;

        for (int32_t i = 0; i < topic->partitions.count; i++) {
            *KF_PUSH(set) = (kf_claim_t){topic->topic_id, topic->partitions.items[i],
                                         i < epochs.count ? epochs.items[i] : 0};
        }
    }

    return sorted(set);
}

static bool
starts_topic(kf_claims_t set, int32_t i)
{
    return i == 0 || !kf_uuid_equal(set.items[i - 1].topic_id, set.items[i].topic_id);
}

kf_claimed_topic_array_t
kf_claims_to_record(kf_coordinator_t *c, kf_claims_t set, bool with_epochs)
{
    int32_t *partitions = kf_scratch(c, set.count, sizeof(*partitions));
    int32_t *epochs = kf_scratch(c, set.count, sizeof(*epochs));
    size_t   count = 0;

    kf_claimed_topic_array_t topics = {0};

    for (int32_t i = 0; i < set.count; i++) {
        count += starts_topic(set, i);
    }

    KF_SCRATCH(c, topics, kf_claimed_topic, count);

    for (int32_t i = 0; i < set.count; i++) {
        if (starts_topic(set, i)) {
            *KF_PUSH(topics) =
                (kf_claimed_topic_t){.topic_id = set.items[i].topic_id,
                                     .partitions.items = partitions + i,
                                     .assignment_epochs.items = epochs + i};
        }

        partitions[i] = set.items[i].partition;
        epochs[i] = set.items[i].epoch;
        topics.items[topics.count - 1].partitions.count++;
        topics.items[topics.count - 1].assignment_epochs.count += with_epochs;
    }

    return topics;
}

kf_claims_t
kf_claims_from_ids(kf_coordinator_t *c, kf_topic_partitions_array_t topics)
{
    size_t count = 0;

    if (topics.is_null) {
        return (kf_claims_t){.is_null = true};
    }

    KF_EACH (topic, topics) {
        count += topic->partitions.count;
    }

    kf_claims_t set = kf_claims_new(c, count);

    KF_EACH (topic, topics) {
        KF_EACH (partition, topic->partitions) {
            *KF_PUSH(set) = (kf_claim_t){topic->topic_id, *partition, 0};
        }
    }

    return sorted(set);
}

kf_topic_partitions_array_t
kf_claims_to_ids(kf_coordinator_t *c, kf_claims_t set)
{
    kf_claimed_topic_array_t    topics = kf_claims_to_record(c, set, false);
    kf_topic_partitions_array_t result = {0};

    KF_SCRATCH(c, result, kf_topic_partitions, topics.count);

    KF_EACH (topic, topics) {
        *KF_PUSH(result) = (kf_topic_partitions_t){topic->topic_id, topic->partitions};
    }

    return result;
}

kf_claims_t
kf_claims_from_names(kf_coordinator_t *c, kf_owned_partitions_array_t topics)
{
    size_t count = 0;

    KF_EACH (topic, topics) {
        count += topic->partitions.count;
    }

    kf_claims_t set = kf_claims_new(c, count);

    KF_EACH (topic, topics) {
        const kf_topic_t *known = kf_image_topic(c->image, topic->topic);

        KF_EACH (partition, topic->partitions) {
            if (known && *partition >= 0
                && *partition < known->record->partitions.count) {
                *KF_PUSH(set) = (kf_claim_t){known->record->id, *partition, 0};
            }
        }
    }

    return sorted(set);
}

kf_named_partitions_array_t
kf_claims_to_names(kf_coordinator_t *c, kf_claims_t set)
{
    kf_claimed_topic_array_t    topics = kf_claims_to_record(c, set, false);
    kf_named_partitions_array_t result = {0};

    KF_SCRATCH(c, result, kf_named_partitions, topics.count);

    KF_EACH (topic, topics) {
        const kf_topic_t *known = kf_image_topic_by_id(c->image, topic->topic_id);

        if (known != NULL) {
            *KF_PUSH(result) = (kf_named_partitions_t){
                topic->topic_id, known->record->name, topic->partitions};
        }
    }

    return result;
}

kf_str_t
kf_name_copy(kf_coordinator_t *c, kf_str_t name)
{
    return (kf_str_t){memcpy(kf_scratch(c, name.len + 1, 1), name.data, name.len),
                      name.len};
}

kf_string_array_t
kf_names_sorted(kf_coordinator_t *c, kf_string_array_t names)
{
    kf_string_array_t set = {.items = kf_scratch(c, names.count, sizeof(kf_str_t))};

    KF_EACH (name, names) {
        *KF_PUSH(set) = *name;
    }

    set.count = make_set(set.items, set.count, sizeof(kf_str_t), kf_str_order);

    return set;
}

bool
kf_names_have(kf_string_array_t sorted, kf_str_t name)
{
    return sorted.count > 0
           && bsearch(&name, sorted.items, sorted.count, sizeof(name), kf_str_order)
                  != NULL;
}

bool
kf_names_equal(kf_string_array_t a, kf_string_array_t b)
{
    for (int32_t i = 0; a.count == b.count && a.items != b.items && i < a.count; i++) {
        if (kf_str_compare(a.items[i], b.items[i]) != 0) {
            return false;
        }
    }

    return a.count == b.count;
}
