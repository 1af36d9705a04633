/*
 * Kafka's broker and topic settings, under Kafka 4.4's names.  The facts stand in
 * config_broker.def and config_topic.def, whose rows also give the two structs their
 * fields: the key with underscores, as in `max_message_bytes`.
 *
 * Nothing here allocates, and both structs may be copied.  Each borrows the texts
 * that it is given.  Any thread may call.  `message` has KF_CONFIG_MESSAGE_SIZE bytes and
 * comes back terminated, with printable ASCII only, and empty for KF_CONFIG_ACCEPTED.
 */

#ifndef KF_CONFIG_H
#define KF_CONFIG_H

#include <stdbool.h>
#include <stdint.h>

#include "base/str.h"
#include "storage/batch.h"

#define KF_CONFIG_MESSAGE_SIZE    384
#define KF_CONFIG_MAX_VALUE_SIZE  32767
#define KF_CONFIG_PRINTED_SIZE    32
#define KF_CONFIG_MAX_BROKER_KEYS 512

typedef enum {
    KF_CONFIG_ACCEPTED,
    KF_CONFIG_NO_EFFECT, /* accepted; the message says why it changes nothing */
    KF_CONFIG_REFUSED    /* nothing was changed; the message names cause and remedy */
} kf_config_result_t;

/* `compression_type` is a kf_codec_t, or this: keep what the producer sent. */
#define KF_COMPRESSION_PRODUCER (-1)

typedef enum {
    KF_TIMESTAMP_CREATE_TIME,
    KF_TIMESTAMP_LOG_APPEND_TIME
} kf_timestamp_type_t;

/* Bits of `cleanup_policy`.  Neither is set for the empty list. */
#define KF_CLEANUP_DELETE  0x1
#define KF_CLEANUP_COMPACT 0x2

/* Bits of `group_consumer_assignors`.  The first of the list is the default assignor. */
#define KF_ASSIGNORS_UNIFORM     0x1
#define KF_ASSIGNORS_RANGE       0x2
#define KF_ASSIGNORS_RANGE_FIRST 0x4

/* Bits of `group_consumer_migration_policy`.  Neither is set for "disabled". */
#define KF_MIGRATION_UPGRADE   0x1
#define KF_MIGRATION_DOWNGRADE 0x2

/* `replica_selector_class`: where a consumer that names its rack reads. */
typedef enum {
    KF_SELECTOR_RACK_AWARE,
    KF_SELECTOR_LEADER
} kf_selector_t;

/* The C type of a field, by the type in its row. */
#define KF_CONFIG_FIELD_BOOLEAN        bool
#define KF_CONFIG_FIELD_SHORT          int32_t
#define KF_CONFIG_FIELD_INT            int32_t
#define KF_CONFIG_FIELD_LONG           int64_t
#define KF_CONFIG_FIELD_DOUBLE         double
#define KF_CONFIG_FIELD_GZIP_LEVEL     int32_t
#define KF_CONFIG_FIELD_COMPRESSION    int32_t
#define KF_CONFIG_FIELD_TIMESTAMP_TYPE int32_t /* a kf_timestamp_type_t */
#define KF_CONFIG_FIELD_CLEANUP_POLICY int32_t
#define KF_CONFIG_FIELD_ASSIGNORS      int32_t
#define KF_CONFIG_FIELD_MIGRATION      int32_t
#define KF_CONFIG_FIELD_SELECTOR       int32_t /* a kf_selector_t */
#define KF_CONFIG_FIELD_REPLICAS       kf_str_t
#define KF_CONFIG_FIELD_TEXT           kf_str_t

/*
 * A topic's effective settings.  Three need a word:
 *
 * - `segment_bytes` is the size to roll at: internal.segment.bytes, if set, replaces it.
 * - `max_decompressed_message_bytes` limits ONE RECORD of a compressed batch after
 *   decompression, not the batch.  Produce answers a larger one with INVALID_RECORD.  The
 *   default, 2147483639, is no protection against a compression bomb.
 * - `min_insync_replicas` is for the controller.  Others go by kf_partition_min_isr().
 */
typedef struct {
#define STORED(field, name, type, ...) KF_CONFIG_FIELD_##type field;
#include "metadata/config_topic.def"
    bool min_insync_replicas_set; /* by the topic or the broker */
} kf_topic_config_t;

/* A NULL `value.data` is Kafka's null. */
typedef struct {
    kf_str_t name, value;
} kf_setting_t;

typedef struct {
    const kf_setting_t *items;
    size_t              count;
} kf_settings_t;

/* Whose settings. */
typedef enum {
    KF_SCOPE_TOPIC,
    KF_SCOPE_NODE,
    KF_SCOPE_CLUSTER /* the defaults of all nodes */
} kf_config_scope_t;

/* A topic reads its settings from kf_topic_config_resolve(), not from the log_ fields. */
typedef struct { /* NOLINT(clang-analyzer-optin.performance.Padding): the table's order */
#define STORED(field, name, type, ...) KF_CONFIG_FIELD_##type field;
#include "metadata/config_broker.def"
    kf_topic_config_t topic_defaults;       /* what a topic without overrides gets */
    bool              cleanup_delete_first; /* the order in log.cleanup.policy */
    uint8_t           given[KF_CONFIG_MAX_BROKER_KEYS / 8]; /* a bit for each row */

    /* What describes it: the texts of nginx's configuration, and the layers over them. */
    int32_t       node_id;
    int32_t       peer_count;                       /* with this node */
    kf_str_t      rack;                             /* or null */
    kf_str_t      texts[KF_CONFIG_MAX_BROKER_KEYS]; /* by row; null if not set */
    kf_settings_t of_cluster;
    kf_settings_t of_node;
} kf_broker_config_t;

/* The numbers are those of the wire. */
typedef enum {
    KF_CONFIG_SOURCE_TOPIC = 1,
    KF_CONFIG_SOURCE_NODE = 2,
    KF_CONFIG_SOURCE_CLUSTER = 3,
    KF_CONFIG_SOURCE_STATIC_BROKER = 4,
    KF_CONFIG_SOURCE_DEFAULT = 5
} kf_config_source_t;

/* No topic setting is read-only or sensitive. */
typedef struct {
    kf_str_t           name;  /* static */
    kf_str_t           value; /* the override as it was sent, or else in `text` */
    kf_config_source_t source;
    char               text[KF_CONFIG_PRINTED_SIZE];
} kf_config_entry_t;

void kf_broker_config_init(kf_broker_config_t *config);

kf_config_result_t kf_broker_config_set(kf_broker_config_t *config, kf_str_t key,
                                        kf_str_t value, char *message);

/* After the last kf_broker_config_set(): refuses settings that contradict each other. */
kf_config_result_t kf_broker_config_check(const kf_broker_config_t *config,
                                          char                     *message);

/* After that too: whose settings they are.  `id_text` spells `node_id`. */
void kf_broker_config_identify(kf_broker_config_t *config, int32_t node_id,
                               kf_str_t id_text, kf_str_t path, int32_t peer_count,
                               kf_str_t rack);

/* Lays what clients have set over nginx's configuration.  It skips what it cannot use. */
void kf_broker_config_overlay(kf_broker_config_t *config, kf_settings_t of_cluster,
                              kf_settings_t of_node);

/* Checks what clients want to set, as it would lie over `configured` and then `below`. */
kf_config_result_t kf_broker_config_check_layer(const kf_broker_config_t *configured,
                                                kf_settings_t below, kf_settings_t layer,
                                                char *message);

/*
 * Checks a topic's overrides as CreateTopics does; a refusal is INVALID_CONFIG.  Of a
 * name that is repeated the last value counts, here and below.  The message of
 * KF_CONFIG_NO_EFFECT is about the first such setting.
 */
kf_config_result_t kf_topic_config_check(const kf_broker_config_t *broker,
                                         const kf_setting_t *overrides, size_t count,
                                         char *message);

/* A copy, plus one parse for each override.  It skips any that the check would refuse. */
void kf_topic_config_resolve(const kf_broker_config_t *broker,
                             const kf_setting_t *overrides, size_t count,
                             kf_topic_config_t *out);

/*
 * Entry `index` of the list that CreateTopics answers with, which is sorted by name.
 * False past its end.  It has at most KF_TOPIC_CONFIG_KEYS entries.
 */
bool kf_topic_config_describe(const kf_broker_config_t *broker,
                              const kf_setting_t *overrides, size_t count, size_t index,
                              kf_config_entry_t *entry);

#define KF_TOPIC_CONFIG_KEYS 38

/* The last value of that name, or null. */
kf_str_t kf_settings_find(kf_settings_t settings, const char *name);

/* The default of a setting that is a list.  Null for any other name. */
kf_str_t kf_config_list_default(kf_config_scope_t scope, kf_str_t name);

/* Takes the next item off a list.  A list that is used up is null. */
bool kf_config_next_item(kf_str_t *list, kf_str_t *item);

/* Whether a topic's list of throttled replicas has that one.  It reads the whole list. */
bool kf_config_throttles(kf_str_t list, int32_t partition, int32_t node_id);

/* As Java reads one: decimal digits, with a sign if it likes. */
bool kf_config_parse_integer(kf_str_t text, int64_t *value);

/* Unless it was set, min.insync.replicas is 2 for a partition with three replicas. */
static inline int32_t
kf_topic_min_insync_replicas(const kf_topic_config_t *config, int32_t replicas)
{
    return config->min_insync_replicas_set || replicas < 3 ? config->min_insync_replicas
                                                           : 2;
}

/* What a topic's setting is described as, given `value` from the layers: that too shows.
 */
static inline kf_str_t
kf_topic_config_shown(const kf_topic_config_t *config, int32_t replicas, kf_str_t name,
                      kf_str_t value)
{
    return kf_topic_min_insync_replicas(config, replicas) != config->min_insync_replicas
                   && kf_str_is(name, "min.insync.replicas")
               ? kf_str("2")
               : value;
}

#endif
