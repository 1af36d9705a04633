#include "proxy/topics.h"

#include <stdlib.h>

#include "protocol/names.h"

typedef struct {
    kf_entry_t entry;
    kf_uuid_t  id;
    size_t     len;
    char       name[];
} named_t;

static kf_str_t
key_of(const kf_uuid_t *id)
{
    return (kf_str_t){(const char *) id->bytes, sizeof(id->bytes)};
}

static bool
exists(const kf_metadata_topic_t *topic)
{
    return (topic->error_code == KF_NONE || topic->error_code == KF_LEADER_NOT_AVAILABLE)
           && kf_topic_name_problem(topic->name) == NULL;
}

void
kf_topic_ids_learn(kf_topic_ids_t *ids, kf_metadata_topic_array_t topics)
{
    if (ids->arena.used >= KF_MAX_TOPIC_ID_BYTES) {
        kf_arena_free(&ids->arena);
        *ids = (kf_topic_ids_t){0};
    }

    ids->arena.limit = 2 * KF_MAX_TOPIC_ID_BYTES;

    KF_EACH (topic, topics) {
        named_t *named;

        if (!kf_uuid_is_zero(topic->topic_id)
            && kf_map_find(&ids->names, key_of(&topic->topic_id)) == NULL && exists(topic)
            && (named =
                    kf_arena_alloc(&ids->arena, 1, sizeof(*named) + topic->name.len))) {
            named->id = topic->topic_id;
            named->len = topic->name.len;
            named->entry.key = key_of(&named->id);
            memcpy(named->name, topic->name.data, named->len);
            kf_map_add(&ids->names, &named->entry);
        }
    }
}

kf_str_t
kf_topic_ids_find(const kf_topic_ids_t *ids, kf_uuid_t id)
{
    const named_t *named = kf_map_find(&ids->names, key_of(&id));

    return named ? (kf_str_t){named->name, named->len} : KF_NULL_STR;
}

bool
kf_listing_fill(kf_listing_t *listing, kf_metadata_topic_array_t topics, int64_t now_ms)
{
    kf_string_array_t *names = &listing->names;

    kf_listing_clear(listing);
    listing->arena.limit = SIZE_MAX;
    names->items = kf_arena_alloc(&listing->arena, topics.count + 1, sizeof(kf_str_t));

    bool whole = names->items != NULL;

    KF_EACH (topic, topics) {
        if (whole && exists(topic)) {
            whole = (*KF_PUSH(*names) = kf_arena_copy(&listing->arena, topic->name)).data;
        }
    }

    if (!whole) {
        kf_listing_clear(listing);
        return false;
    }

    qsort(names->items, names->count, sizeof(kf_str_t), kf_str_order);
    listing->made_ms = now_ms;

    return true;
}

bool
kf_listing_has(const kf_listing_t *listing, kf_str_t name)
{
    return listing->names.count > 0
           && bsearch(&name, listing->names.items, listing->names.count, sizeof(name),
                      kf_str_order);
}

void
kf_listing_clear(kf_listing_t *listing)
{
    kf_arena_free(&listing->arena);
    *listing = (kf_listing_t){0};
}
