#include "group/group.h"

#include "group/offsets.h"

#define REPLACEMENT_CHARACTER 0xfffd

/* The next character of UTF-8 text. */
static uint32_t
take_character(kf_str_t *text)
{
    const uint8_t *bytes = (const uint8_t *) text->data;
    size_t   len = bytes[0] < 0xc2 ? 1 : bytes[0] < 0xe0 ? 2 : bytes[0] < 0xf0 ? 3 : 4;
    uint32_t code = len == 1 ? bytes[0] : bytes[0] & (0x7fU >> len);
    size_t   taken = 1;

    while (taken < len && taken < text->len && (bytes[taken] & 0xc0) == 0x80) {
        code = code << 6 | (bytes[taken++] & 0x3f);
    }

    *text = (kf_str_t){text->data + taken, text->len - taken};

    return taken < len || (len == 1 && code >= 0x80) ? REPLACEMENT_CHARACTER : code;
}

int32_t
kf_group_partition(kf_str_t group_id, int32_t partition_count)
{
    uint32_t hash = 0;

    /* Java hashes UTF-16. */
    while (group_id.len > 0) {
        uint32_t code = take_character(&group_id);

        if (code > 0xffff) {
            hash = hash * 31 + 0xd800 + ((code - 0x10000) >> 10);
            code = 0xdc00 + (code & 0x3ff);
        }

        hash = hash * 31 + code;
    }

    /* Kafka takes the absolute value, and 0 for the one number that has none. */
    uint32_t magnitude = hash > INT32_MAX ? -hash : hash;

    return (int32_t) (magnitude & INT32_MAX) % partition_count;
}

kf_error_t
kf_group_status(kf_coordinator_t *c, kf_ask_t *ask, kf_str_t id)
{
    if (c->partition_count == 0) {
        return KF_NOT_COORDINATOR;
    }

    int32_t partition = kf_group_partition(id, c->partition_count);

    ask->partition = ask->partition == KF_NO_PARTITION || ask->partition == partition
                         ? partition
                         : KF_SEVERAL_PARTITIONS;
    c->consulted[partition] = c->events;

    return c->statuses[partition];
}

kf_group_t *
kf_group_find(const kf_coordinator_t *c, kf_str_t id)
{
    return kf_map_find(&c->groups, id);
}

kf_group_t *
kf_group_get(kf_coordinator_t *c, kf_str_t id)
{
    kf_group_t *group = kf_group_find(c, id);

    if (group == NULL) {
        group = kf_state_alloc(c, 1, sizeof(*group));
        group->entry.key = kf_state_copy(c, id);
        group->partition = kf_group_partition(id, c->partition_count);
        group->ops = &kf_classic_ops;
        group->deadline_ms = INT64_MAX;
        kf_map_add(&c->groups, &group->entry);
    }

    return group;
}

void
kf_group_destroy(kf_coordinator_t *c, kf_group_t *group, kf_error_t error)
{
    group->ops->release(c, group, error);
    kf_offsets_release(c, group);
    kf_map_remove(&c->groups, &group->entry);
    kf_state_free(c, group->entry.key.data);
    kf_state_free(c, group);
}

void
kf_group_delete(kf_coordinator_t *c, kf_group_t *group)
{
    kf_offsets_erase(c, group);
    group->ops->erase(c, group);
    kf_group_destroy(c, group, KF_UNKNOWN_MEMBER_ID);
}

void
kf_group_wake_at(kf_coordinator_t *c, kf_group_t *group, int64_t when_ms)
{
    group->deadline_ms = MIN(group->deadline_ms, when_ms);
    c->deadline_ms = MIN(c->deadline_ms, when_ms);
}

void
kf_answer(kf_coordinator_t *c, kf_ask_t *ask, const void *out)
{
    kf_format_t  format = kf_api_format(ask->api, ask->version);
    size_t       limit = ask->arena->limit;
    kf_encoded_t encoded;

    ask->arena->limit = ask->arena->used + KF_MAX_ANSWER_BYTES;
    ask->answer =
        out && kf_encode(ask->arena, format, ask->api->response, out, 0, &encoded)
            ? (kf_str_t){(char *) encoded.bytes, encoded.len}
            : KF_NULL_STR;
    ask->arena->limit = limit;
    STAILQ_INSERT_TAIL(&c->answered, ask, link);
}
