/*
 * The cluster's metadata at one index of its log: nodes, topics, partitions, and the
 * catalog of credentials, ACLs and quotas.
 *
 * Applying a change touches nothing but the image, so the log can be replayed at will.
 * A worker's image is never changed once it is loaded, and any thread may read it; one
 * thread counts the references.
 */

#ifndef KF_IMAGE_H
#define KF_IMAGE_H

#include "metadata/records.h"
#include "protocol/names.h"

typedef struct {
    kf_topic_record_t       *record;
    const kf_topic_config_t *config; /* after kf_image_resolve() */
} kf_topic_t;

typedef KF_ARRAY_OF(kf_topic_t) kf_topic_array_t;

typedef struct {
    int64_t   index;
    int64_t   revision; /* counts changes, where `index` also counts elections */
    kf_uuid_t cluster_id;
    int64_t   next_producer_id;
    kf_node_record_array_t nodes;   /* by id */
    kf_node_record_array_t retired; /* the last runs of unregistered nodes */
    kf_topic_array_t       topics;  /* by name */
    size_t                 partition_count;
    size_t                 applied_bytes;

    kf_node_settings_array_t  node_settings;
    const kf_broker_config_t *config; /* with those; after kf_image_resolve() */

    kf_catalog_t catalog;

    kf_topic_array_t by_id;
    kf_arena_t       arena;
    unsigned         references;
} kf_image_t;

kf_image_t *kf_image_new(void);
kf_image_t *kf_image_hold(kf_image_t *image);
void        kf_image_drop(kf_image_t *image);

/*
 * Applies an encoded change, which it copies.  What no longer holds (a topic that exists,
 * one that is gone) is passed over.  False if it is malformed or memory runs out.
 */
bool kf_image_apply(kf_image_t *image, int64_t index, int16_t version,
                    const uint8_t *bytes, size_t len);

bool kf_image_encode(const kf_image_t *image, kf_arena_t *arena, int16_t version,
                     kf_encoded_t *out);

/* Works out the node's and each topic's settings.  `broker` outlives the image. */
bool kf_image_resolve(kf_image_t *image, const kf_broker_config_t *broker);

/* Each gives NULL if there is none. */
const kf_topic_t       *kf_image_topic(const kf_image_t *image, kf_str_t name);
const kf_topic_t       *kf_image_topic_by_id(const kf_image_t *image, kf_uuid_t id);
const kf_node_record_t *kf_image_node(const kf_image_t *image, int32_t node_id);
const kf_node_record_t *kf_image_retired_node(const kf_image_t *image, int32_t node_id);
const kf_partition_record_t *kf_topic_partition(const kf_topic_t *topic, int32_t index);

/* Registered, and not fenced: it may lead, join an ISR and be shown to clients. */
bool kf_image_is_unfenced(const kf_image_t *image, int32_t node_id);

/* Whether that run was unregistered.  Only another run of the node registers again. */
bool kf_image_is_retired(const kf_image_t *image, int32_t node_id, kf_uuid_t run_id);

/* What clients have set for one node, or for KF_ALL_NODES. */
kf_config_pair_array_t kf_image_node_settings(const kf_image_t *image, int32_t node_id);

/* Kafka lets no two names differ only in '.' against '_'.  This finds either. */
const kf_topic_t *kf_image_similar_topic(const kf_image_t *image, kf_str_t name);
int               kf_topic_name_order(kf_str_t a, kf_str_t b);

#endif
