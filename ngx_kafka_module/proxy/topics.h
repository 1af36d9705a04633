/* What a worker knows of an upstream's topics, from its Metadata.  On the event loop. */

#ifndef KF_TOPICS_H
#define KF_TOPICS_H

#include "base/map.h"
#include "protocol/apis.h"

#define KF_MAX_TOPIC_ID_BYTES ((size_t) 32 << 20) /* then all are forgotten */

/* An id never changes its name, so none is ever stale.  Zeroed, it is empty. */
typedef struct {
    kf_map_t   names;
    kf_arena_t arena;
} kf_topic_ids_t;

/* The topics that existed at one time.  Zeroed, it is empty. */
typedef struct {
    kf_string_array_t names; /* sorted */
    kf_arena_t        arena;
    int64_t           made_ms;
} kf_listing_t;

void     kf_topic_ids_learn(kf_topic_ids_t *ids, kf_metadata_topic_array_t topics);
kf_str_t kf_topic_ids_find(const kf_topic_ids_t *ids, kf_uuid_t id); /* null if unknown */

/* False without memory, and then it is empty. */
bool kf_listing_fill(kf_listing_t *listing, kf_metadata_topic_array_t topics,
                     int64_t now_ms);
bool kf_listing_has(const kf_listing_t *listing, kf_str_t name);
void kf_listing_clear(kf_listing_t *listing);

#endif
