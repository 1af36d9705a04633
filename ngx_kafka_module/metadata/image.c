#include "metadata/image.h"

#include <stdlib.h>

#include "metadata/sorted.h"
#include "metadata/soundness.h"

typedef int (*order_t)(const void *a, const void *b);

kf_image_t *
kf_image_new(void)
{
    kf_image_t *image = malloc(sizeof(*image));

    if (image != NULL) {
        *image = (kf_image_t){
            .revision = 1, .arena = {.limit = SIZE_MAX, .maps = true}, .references = 1};
    }

    return image;
}

kf_image_t *
kf_image_hold(kf_image_t *image)
{
    image->references++;

    return image;
}

void
kf_image_drop(kf_image_t *image)
{
    if (image != NULL && --image->references == 0) {
        kf_arena_free(&image->arena);
        free(image->nodes.items);
        free(image->retired.items);
        free(image->topics.items);
        free(image->by_id.items);
        free(image->catalog.credentials.items);
        free(image->catalog.acls.items);
        free(image->catalog.quotas.items);
        free(image);
    }
}

int
kf_topic_name_order(kf_str_t a, kf_str_t b)
{
    for (size_t i = 0; i < a.len && i < b.len; i++) {
        int left = a.data[i] == '.' ? '_' : (unsigned char) a.data[i];
        int right = b.data[i] == '.' ? '_' : (unsigned char) b.data[i];

        if (left != right) {
            return left - right;
        }
    }

    return (a.len > b.len) - (a.len < b.len);
}

static int
by_name(const void *a, const void *b)
{
    return kf_topic_name_order(((const kf_topic_t *) a)->record->name,
                               ((const kf_topic_t *) b)->record->name);
}

static int
by_id(const void *a, const void *b)
{
    return kf_uuid_compare(((const kf_topic_t *) a)->record->id,
                           ((const kf_topic_t *) b)->record->id);
}

static kf_topic_t *
find(kf_topic_array_t topics, kf_topic_record_t wanted, order_t order)
{
    kf_topic_t key = {.record = &wanted};

    return topics.count ? bsearch(&key, topics.items, topics.count, sizeof(key), order)
                        : NULL;
}

const kf_topic_t *
kf_image_similar_topic(const kf_image_t *image, kf_str_t name)
{
    return find(image->topics, (kf_topic_record_t){.name = name}, by_name);
}

const kf_topic_t *
kf_image_topic(const kf_image_t *image, kf_str_t name)
{
    const kf_topic_t *topic = kf_image_similar_topic(image, name);

    return topic && kf_str_compare(topic->record->name, name) == 0 ? topic : NULL;
}

const kf_topic_t *
kf_image_topic_by_id(const kf_image_t *image, kf_uuid_t id)
{
    return find(image->by_id, (kf_topic_record_t){.id = id}, by_id);
}

const kf_partition_record_t *
kf_topic_partition(const kf_topic_t *topic, int32_t index)
{
    return topic != NULL && index >= 0 && index < topic->record->partitions.count
               ? &topic->record->partitions.items[index]
               : NULL;
}

static int
by_node_id(const void *a, const void *b)
{
    int32_t left = ((const kf_node_record_t *) a)->node_id;
    int32_t right = ((const kf_node_record_t *) b)->node_id;

    return (left > right) - (left < right);
}

static const kf_node_record_t *
find_node(kf_node_record_array_t nodes, int32_t node_id)
{
    KF_EACH (node, nodes) {
        if (node->node_id == node_id) {
            return node;
        }
    }

    return NULL;
}

const kf_node_record_t *
kf_image_node(const kf_image_t *image, int32_t node_id)
{
    return find_node(image->nodes, node_id);
}

const kf_node_record_t *
kf_image_retired_node(const kf_image_t *image, int32_t node_id)
{
    return find_node(image->retired, node_id);
}

bool
kf_image_is_unfenced(const kf_image_t *image, int32_t node_id)
{
    const kf_node_record_t *node = kf_image_node(image, node_id);

    return node != NULL && !node->fenced;
}

bool
kf_image_is_retired(const kf_image_t *image, int32_t node_id, kf_uuid_t run_id)
{
    const kf_node_record_t *node = kf_image_retired_node(image, node_id);

    return node != NULL && kf_uuid_equal(node->run_id, run_id);
}

kf_config_pair_array_t
kf_image_node_settings(const kf_image_t *image, int32_t node_id)
{
    KF_EACH (settings, image->node_settings) {
        if (settings->node_id == node_id) {
            return settings->configs;
        }
    }

    return (kf_config_pair_array_t){0};
}

static void
renew_leader_epochs(kf_image_t *image, int32_t node_id)
{
    KF_EACH (topic, image->topics) {
        KF_EACH (partition, topic->record->partitions) {
            if (partition->leader == node_id) {
                partition->leader_epoch++;
                partition->partition_epoch++;
            }
        }
    }
}

/* Puts the node in `to`, in place of its old record, and takes it out of `from`. */
static bool
move_node(kf_node_record_array_t *from, kf_node_record_array_t *to, kf_node_record_t node)
{
    kf_sorted_t source = KF_SORTED(*from, by_node_id),
                target = KF_SORTED(*to, by_node_id);
    kf_sorted_t one = {&node, 1, sizeof(node), by_node_id};
    kf_sorted_t none = {NULL, 0, sizeof(node), by_node_id};
    bool        moved =
        kf_sorted_update(&target, none, one) && kf_sorted_update(&source, one, none);

    *from = (kf_node_record_array_t){.items = source.items, .count = source.count};
    *to = (kf_node_record_array_t){.items = target.items, .count = target.count};

    return moved;
}

static bool
register_node(kf_image_t *image, kf_node_record_t node)
{
    const kf_node_record_t *known = kf_image_node(image, node.node_id);

    if (known != NULL && kf_uuid_equal(known->run_id, node.run_id)) {
        node.broker_epoch = known->broker_epoch;

    } else if (node.unclean) {
        renew_leader_epochs(image, node.node_id);
    }

    node.unclean = false;
    node.broker_epoch = node.broker_epoch ? node.broker_epoch : image->index;

    return move_node(&image->retired, &image->nodes, node);
}

static void
change_partition(kf_image_t *image, const kf_changed_partition_t *changed)
{
    kf_partition_record_t *old = (kf_partition_record_t *) kf_topic_partition(
        kf_image_topic_by_id(image, changed->topic_id), changed->index);

    if (old != NULL && changed->partition.partition_epoch - 1 == old->partition_epoch) {
        *old = changed->partition;
    }
}

static void
cut(kf_topic_array_t *topics, kf_topic_t *topic)
{
    topics->count--;
    memmove(topic, topic + 1, (topics->items + topics->count - topic) * sizeof(*topic));
}

static void
remove_topic(kf_image_t *image, kf_uuid_t id)
{
    kf_topic_t *topic = find(image->by_id, (kf_topic_record_t){.id = id}, by_id);

    if (topic != NULL) {
        image->partition_count -= topic->record->partitions.count;
        cut(&image->topics, find(image->topics, *topic->record, by_name));
        cut(&image->by_id, topic);
    }
}

static bool
merge(kf_topic_array_t *topics, kf_topic_array_t added, order_t order)
{
    int32_t     old = topics->count, rest = added.count;
    kf_topic_t *items = reallocarray(topics->items, old + rest, sizeof(*items));

    if (items == NULL) {
        return false;
    }

    qsort(added.items, added.count, sizeof(*items), order);
    *topics = (kf_topic_array_t){.items = items, .count = old + rest};

    while (rest > 0) {
        kf_topic_t *to = &items[old + rest - 1];

        *to = old > 0 && order(&items[old - 1], &added.items[rest - 1]) > 0
                  ? items[--old]
                  : added.items[--rest];
    }

    return true;
}

static bool
add_topics(kf_image_t *image, kf_topic_record_array_t records)
{
    kf_topic_array_t added = {
        .items = kf_arena_alloc(&image->arena, records.count, sizeof(kf_topic_t))};

    if (added.items == NULL) {
        return false;
    }

    KF_EACH (record, records) {
        if (!kf_image_similar_topic(image, record->name)
            && !kf_image_topic_by_id(image, record->id)) {
            added.items[added.count++].record = record;
        }
    }

    added.count = kf_sorted_make(KF_SORTED(added, by_name));
    added.count = kf_sorted_make(KF_SORTED(added, by_id));

    KF_EACH (topic, added) {
        image->partition_count += topic->record->partitions.count;
    }

    return added.count == 0
           || (merge(&image->topics, added, by_name)
               && merge(&image->by_id, added, by_id));
}

static bool
add_partitions(kf_image_t *image, const kf_added_partitions_t *added)
{
    const kf_topic_t *topic = kf_image_topic_by_id(image, added->topic_id);

    if (topic == NULL || topic->record->partitions.count != added->first_index) {
        return true;
    }

    kf_partition_record_array_t all = {
        .items = kf_arena_alloc(&image->arena,
                                (size_t) added->first_index + added->partitions.count,
                                sizeof(*all.items))};

    if (all.items == NULL) {
        return false;
    }

    KF_EACH (partition, topic->record->partitions) {
        *KF_PUSH(all) = *partition;
    }

    KF_EACH (partition, added->partitions) {
        *KF_PUSH(all) = *partition;
    }

    topic->record->partitions = all;
    image->partition_count += added->partitions.count;

    return true;
}

static bool
set_node_settings(kf_image_t *image, const kf_node_settings_t *settings)
{
    kf_node_settings_array_t all = {
        .items = kf_arena_alloc(&image->arena, image->node_settings.count + 1,
                                sizeof(*all.items))};

    if (all.items == NULL) {
        return false;
    }

    KF_EACH (other, image->node_settings) {
        if (other->node_id != settings->node_id) {
            *KF_PUSH(all) = *other;
        }
    }

    if (settings->configs.count > 0) {
        *KF_PUSH(all) = *settings;
    }

    image->node_settings = all;

    return true;
}

static bool
alter(kf_image_t *image, const kf_change_t *change)
{
    KF_EACH (added, change->added_partitions) {
        if (!add_partitions(image, added)) {
            return false;
        }
    }

    KF_EACH (settings, change->topic_settings) {
        const kf_topic_t *topic = kf_image_topic_by_id(image, settings->topic_id);

        if (topic != NULL) {
            topic->record->configs = settings->configs;
        }
    }

    KF_EACH (settings, change->node_settings) {
        if (!set_node_settings(image, settings)) {
            return false;
        }
    }

    return true;
}

static bool
update_catalog(kf_catalog_t *catalog, const kf_change_t *change)
{
    bool updated = true;

#define UPDATE(kind, order)                                                              \
    kf_sorted_t kind = KF_SORTED(catalog->kind, order);                                  \
    updated &= kf_sorted_update(&(kind), KF_SORTED(change->removed_##kind, order),       \
                                KF_SORTED(change->kind, order));                         \
    catalog->kind.items = (kind).items;                                                  \
    catalog->kind.count = (kind).count

    UPDATE(credentials, kf_credential_order);
    UPDATE(acls, kf_acl_order);
    UPDATE(quotas, kf_quota_order);
#undef UPDATE

    if (kf_uuid_is_zero(catalog->secret)) {
        catalog->secret = change->secret;
    }

    return updated;
}

bool
kf_image_apply(kf_image_t *image, int64_t index, int16_t version, const uint8_t *bytes,
               size_t len)
{
    kf_str_t copy = kf_arena_copy(&image->arena, (kf_str_t){(const char *) bytes, len});
    kf_change_t  change = {0};
    kf_decoder_t decoder = {.next = (uint8_t *) copy.data,
                            .end = (uint8_t *) copy.data + copy.len,
                            .format = {version, true},
                            .arena = &image->arena};

    if (copy.data == NULL || !kf_decode(&decoder, &kf_change_schema, &change)
        || change.reader_version > KF_READER_VERSION
        || (version == KF_IMAGE_ON_DISK && !kf_change_is_sound(&change))) {
        return false;
    }

    image->index = image->catalog.version = index;
    image->revision = change.revision ? change.revision : image->revision + 1;
    image->applied_bytes += len;
    image->next_producer_id = MAX(image->next_producer_id, change.next_producer_id);

    if (kf_uuid_is_zero(image->cluster_id)) {
        image->cluster_id = change.cluster_id;
    }

    KF_EACH (node, change.nodes) {
        if (!register_node(image, *node)) {
            return false;
        }
    }

    KF_EACH (node, change.retired_nodes) {
        if (!move_node(&image->nodes, &image->retired, *node)) {
            return false;
        }
    }

    KF_EACH (changed, change.changed_partitions) {
        change_partition(image, changed);
    }

    KF_EACH (id, change.removed_topics) {
        remove_topic(image, *id);
    }

    return add_topics(image, change.topics) && alter(image, &change)
           && update_catalog(&image->catalog, &change);
}

bool
kf_image_encode(const kf_image_t *image, kf_arena_t *arena, int16_t version,
                kf_encoded_t *out)
{
    kf_change_t change = {.cluster_id = image->cluster_id,
                          .nodes = image->nodes,
                          .topics.items = kf_arena_alloc(arena, image->topics.count,
                                                         sizeof(kf_topic_record_t)),
                          .next_producer_id = image->next_producer_id,
                          .revision = image->revision,
                          .node_settings = image->node_settings,
                          .secret = image->catalog.secret,
                          .credentials = image->catalog.credentials,
                          .acls = image->catalog.acls,
                          .quotas = image->catalog.quotas,
                          .retired_nodes = image->retired};

    if (change.topics.items == NULL) {
        return false;
    }

    KF_EACH (topic, image->topics) {
        change.topics.items[change.topics.count++] = *topic->record;
    }

    change.reader_version = kf_change_reader(&change);

    return kf_change_encode(arena, &change, version, out);
}

bool
kf_image_resolve(kf_image_t *image, const kf_broker_config_t *broker)
{
    if (image->node_settings.count > 0) {
        kf_broker_config_t *layered = kf_arena_alloc(&image->arena, 1, sizeof(*layered));

        if (layered == NULL) {
            return false;
        }

        *layered = *broker;
        kf_broker_config_overlay(
            layered, KF_SETTINGS(kf_image_node_settings(image, KF_ALL_NODES)),
            KF_SETTINGS(kf_image_node_settings(image, broker->node_id)));
        broker = layered;
    }

    image->config = broker;

    KF_EACH (topic, image->topics) {
        topic->config = &broker->topic_defaults;

        if (topic->record->configs.count > 0) {
            kf_topic_config_t *config = kf_arena_alloc(&image->arena, 1, sizeof(*config));

            if (config == NULL) {
                return false;
            }

            kf_topic_config_resolve(broker, KF_OVERRIDES(topic->record->configs), config);
            topic->config = config;
        }

        *find(image->by_id, *topic->record, by_id) = *topic;
    }

    return true;
}
