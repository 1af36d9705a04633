#include "group/offsets.h"

#include "group/pending.h"
#include "storage/bytes.h"

#define MS_PER_MINUTE 60000

static kf_offset_t *
find_in(const kf_offset_topic_t *topic, int32_t partition)
{
    char key[sizeof(partition)];

    kf_put32(key, partition);

    return topic ? kf_map_find(&topic->offsets, (kf_str_t){key, sizeof(key)}) : NULL;
}

const kf_offset_t *
kf_offset_find(const kf_group_t *group, kf_str_t topic, int32_t partition)
{
    return group ? find_in(kf_map_find(&group->topics, topic), partition) : NULL;
}

static void
remove_offset(kf_coordinator_t *c, kf_group_t *group, kf_offset_topic_t *topic,
              kf_offset_t *offset)
{
    kf_map_remove(&topic->offsets, &offset->entry);
    kf_state_free(c, offset);

    if (topic->offsets.count == 0) {
        kf_map_remove(&group->topics, &topic->entry);
        kf_state_free(c, topic->entry.key.data);
        kf_state_free(c, topic);
    }
}

void
kf_offset_set(kf_coordinator_t *c, const kf_offset_key_t *key,
              const kf_offset_value_t *value)
{
    kf_group_t *group =
        value ? kf_group_get(c, key->group) : kf_group_find(c, key->group);
    kf_offset_topic_t *topic = group ? kf_map_find(&group->topics, key->topic) : NULL;
    kf_offset_t       *offset = find_in(topic, key->partition);

    if (value == NULL) {
        if (offset != NULL) {
            remove_offset(c, group, topic, offset);
        }

        return;
    }

    if (topic == NULL) {
        topic = kf_state_alloc(c, 1, sizeof(*topic));
        topic->entry.key = kf_state_copy(c, key->topic);
        kf_map_add(&group->topics, &topic->entry);

    } else if (offset != NULL) {
        kf_map_remove(&topic->offsets, &offset->entry);
        kf_state_free(c, offset);
    }

    offset = kf_state_alloc(c, 1, sizeof(*offset) + value->metadata.len);
    kf_state_charge(c, offset, key->group.len + key->topic.len);
    kf_put32(offset->key, key->partition);
    offset->entry.key = (kf_str_t){(char *) offset->key, sizeof(offset->key)};
    offset->partition = key->partition;
    offset->value = *value;
    offset->value.metadata.data =
        memcpy(offset->metadata, value->metadata.data, value->metadata.len);
    kf_map_add(&topic->offsets, &offset->entry);
}

static void
apply(kf_coordinator_t *c, const void *key_struct, const void *value)
{
    const kf_offset_key_t *key = key_struct;

    kf_offset_set(c, key, value);
    kf_pending_supersede(c, kf_group_find(c, key->group), key->topic, key->partition);
}

const kf_record_kind_t kf_offset_record = {.type = 1,
                                           &kf_offset_key_schema,
                                           &kf_offset_value_schema,
                                           .version = 4,
                                           .flexible_since = 4,
                                           apply};

void
kf_offset_store(kf_coordinator_t *c, const kf_group_t *group, kf_str_t topic,
                int32_t partition, const kf_offset_value_t *value)
{
    kf_record_kind_t kind = kf_offset_record;

    /* Only this version has room for a retention that the client chose. */
    if (value != NULL && value->expire_timestamp >= 0) {
        kind.version = 1;
    }

    kf_record_commit(c, &kind, &(kf_offset_key_t){group->entry.key, topic, partition},
                     value);
}

/* The topic goes with its last offset. */
static void
erase_topic(kf_coordinator_t *c, kf_group_t *group, kf_offset_topic_t *topic)
{
    KF_MAP_EACH (kf_offset_t, offset, &topic->offsets) {
        kf_offset_store(c, group, topic->entry.key, offset->partition, NULL);
    }
}

void
kf_offsets_erase(kf_coordinator_t *c, kf_group_t *group)
{
    KF_MAP_EACH (kf_offset_topic_t, topic, &group->topics) {
        erase_topic(c, group, topic);
    }

    kf_pending_erase(c, group, true);
}

static bool
has_expired(const kf_coordinator_t *c, const kf_group_t *group,
            const kf_offset_value_t *value)
{
    int64_t since_ms = group->ops->idle_since_ms(group);

    if (value->expire_timestamp >= 0) {
        return c->wall_ms >= value->expire_timestamp;
    }

    return (since_ms < 0 ? value->commit_timestamp : since_ms)
           <= c->wall_ms - (int64_t) c->config->offsets_retention_minutes * MS_PER_MINUTE;
}

void
kf_offsets_expire(kf_coordinator_t *c, kf_group_t *group)
{
    KF_MAP_EACH (kf_offset_topic_t, topic, &group->topics) {
        if (group->ops->subscribes(c, group, topic->entry.key)) {
            continue;
        }

        KF_MAP_EACH (kf_offset_t, offset, &topic->offsets) {
            if (has_expired(c, group, &offset->value)
                && !kf_offset_is_pending(group, topic->entry.key, offset->partition)) {
                kf_offset_store(c, group, topic->entry.key, offset->partition, NULL);
            }
        }
    }
}

/* No commit comes between a change of the image and this, so one id speaks for all. */
static kf_uuid_t
topic_id_of(const kf_offset_topic_t *topic)
{
    KF_MAP_EACH (kf_offset_t, offset, &topic->offsets) {
        if (!kf_uuid_is_zero(offset->value.topic_id)) {
            return offset->value.topic_id;
        }
    }

    return (kf_uuid_t){{0}};
}

void
kf_offsets_follow_topics(kf_coordinator_t *c, kf_group_t *group)
{
    KF_MAP_EACH (kf_offset_topic_t, topic, &group->topics) {
        const kf_topic_t *current = kf_image_topic(c->image, topic->entry.key);
        kf_uuid_t         id = topic_id_of(topic);

        if (current == NULL
            || !(kf_uuid_is_zero(id) || kf_uuid_equal(id, current->record->id))) {
            erase_topic(c, group, topic);
        }
    }

    kf_pending_erase(c, group, false);
}

void
kf_offsets_release(kf_coordinator_t *c, kf_group_t *group)
{
    KF_MAP_EACH (kf_offset_topic_t, topic, &group->topics) {
        KF_MAP_EACH (kf_offset_t, offset, &topic->offsets) {
            remove_offset(c, group, topic, offset);
        }
    }
}
