/* The broker's settings, and the defaults that they give to topics. */

#include <assert.h>
#include <inttypes.h>

#include "metadata/config_private.h"

static const kf_config_row_t rows[] = {
#define STORED(field, ...)    KF_CONFIG_ROW(offsetof(kf_broker_config_t, field), __VA_ARGS__)
#define UNSTORED(...)         KF_CONFIG_ROW(KF_CONFIG_NO_FIELD, __VA_ARGS__)
#define REFUSED(name, effect) UNSTORED(name, TEXT, NULL, ANY, ANY, effect)
#include "metadata/config_broker.def"
};

static_assert(KF_COUNT(rows) <= KF_CONFIG_MAX_BROKER_KEYS, "`given` is too small");

const kf_config_rows_t kf_broker_rows = {rows, KF_COUNT(rows)};

/* The rows with a field come first, so these are their positions. */
enum {
#define STORED(field, ...) ROW_##field,
#include "metadata/config_broker.def"
};

typedef struct {
    int     topic_offset;
    size_t  broker_row;
    int64_t factor;
} synonym_t;

static const synonym_t synonyms[] = {
#define SYNONYM(field, broker_field, factor)                                             \
    {offsetof(kf_topic_config_t, field), ROW_##broker_field, factor},
#include "metadata/config_topic.def"
};

/* Pairs of settings of which the first must be at least `gap` below the second. */
static const struct {
    size_t low, high;
    int    gap;
} orders[] = {
    {ROW_log_cleaner_min_compaction_lag_ms, ROW_log_cleaner_max_compaction_lag_ms, 0},
    {ROW_group_min_session_timeout_ms, ROW_group_max_session_timeout_ms, 0},
    {ROW_group_consumer_min_session_timeout_ms, ROW_group_consumer_session_timeout_ms, 0},
    {ROW_group_consumer_session_timeout_ms, ROW_group_consumer_max_session_timeout_ms, 0},
    {ROW_group_consumer_min_heartbeat_interval_ms,
     ROW_group_consumer_heartbeat_interval_ms, 0},
    {ROW_group_consumer_heartbeat_interval_ms,
     ROW_group_consumer_max_heartbeat_interval_ms, 0},
    {ROW_group_consumer_heartbeat_interval_ms, ROW_group_consumer_session_timeout_ms, 1},
    {ROW_broker_heartbeat_interval_ms, ROW_broker_session_timeout_ms, 1},
    {ROW_replica_fetch_wait_max_ms, ROW_replica_lag_time_max_ms, 0},
    {ROW_replica_fetch_wait_max_ms, ROW_replica_socket_timeout_ms, 0},
};

static bool
is_given(const kf_broker_config_t *config, size_t row)
{
    return config->given[row / 8] & (1U << row % 8);
}

/* The first synonym of a topic's field that is set in `config`, or the first of all. */
static const synonym_t *
find_synonym(int topic_offset, const kf_broker_config_t *config)
{
    for (size_t i = 0; i < KF_COUNT(synonyms); i++) {
        if (synonyms[i].topic_offset == topic_offset
            && (config == NULL || is_given(config, synonyms[i].broker_row))) {
            return &synonyms[i];
        }
    }

    return NULL;
}

const kf_config_row_t *
kf_broker_config_synonym(const kf_config_row_t *topic_row)
{
    const synonym_t *synonym = find_synonym(topic_row->offset, NULL);

    return synonym ? &rows[synonym->broker_row] : NULL;
}

static const synonym_t *
synonym_with(const kf_config_row_t *row)
{
    for (size_t i = 0; i < KF_COUNT(synonyms); i++) {
        if (&rows[synonyms[i].broker_row] == row) {
            return &synonyms[i];
        }
    }

    return NULL;
}

size_t
kf_broker_config_family(const kf_config_row_t *row, const kf_config_row_t **family)
{
    const synonym_t *own = synonym_with(row);
    size_t           count = 0;

    family[0] = row;

    for (size_t i = 0; own != NULL && i < KF_COUNT(synonyms); i++) {
        if (synonyms[i].topic_offset == own->topic_offset) {
            assert(count < KF_CONFIG_MAX_FAMILY);
            family[count++] = &rows[synonyms[i].broker_row];
        }
    }

    return count > 0 ? count : 1;
}

bool
kf_broker_config_is_throttle(const kf_config_row_t *row)
{
    return row == &rows[ROW_leader_replication_throttled_rate]
           || row == &rows[ROW_follower_replication_throttled_rate]
           || strcmp(row->name, "replica.alter.log.dirs.io.max.bytes.per.second") == 0;
}

bool
kf_broker_config_is_dynamic(const kf_config_row_t *row)
{
    const synonym_t *own = synonym_with(row);

    return (own != NULL && find_synonym(own->topic_offset, NULL) == own)
           || kf_broker_config_is_throttle(row);
}

static bool
is_factor(const kf_config_row_t *row)
{
    return row == &rows[ROW_default_replication_factor]
           || row == &rows[ROW_offsets_topic_replication_factor]
           || row == &rows[ROW_transaction_state_log_replication_factor];
}

static int32_t
default_factor(const kf_broker_config_t *config)
{
    return MIN(config->peer_count, 3);
}

kf_str_t
kf_broker_config_text(const kf_broker_config_t *config, const kf_config_row_t *row,
                      kf_config_source_t layer)
{
    kf_str_t configured = config->texts[row - rows], text;

    switch (layer) {
    case KF_CONFIG_SOURCE_NODE:
        return kf_settings_find(config->of_node, row->name);
    case KF_CONFIG_SOURCE_CLUSTER:
        text = kf_settings_find(config->of_cluster, row->name);

        /* As in Kafka, this one is always the whole cluster's. */
        if (text.data == NULL && row == &rows[ROW_min_insync_replicas]) {
            return configured.data ? configured : kf_str(row->fallback);
        }

        return text;
    case KF_CONFIG_SOURCE_STATIC_BROKER:
        return configured;
    default:
        if (is_factor(row)) {
            return (kf_str_t){&"0123"[default_factor(config)], 1};
        }

        return kf_broker_config_is_throttle(row) ? KF_NULL_STR : kf_str(row->fallback);
    }
}

kf_config_source_t
kf_broker_config_source(const kf_broker_config_t *config,
                        const kf_config_row_t    *topic_row)
{
    const kf_config_row_t *row = kf_broker_config_synonym(topic_row),
                          *family[KF_CONFIG_MAX_FAMILY];
    size_t count = row ? kf_broker_config_family(row, family) : 0;

    for (kf_config_source_t layer = KF_CONFIG_SOURCE_NODE;
         layer < KF_CONFIG_SOURCE_DEFAULT; layer++) {
        for (size_t i = 0; i < count; i++) {
            if (kf_broker_config_text(config, family[i], layer).data != NULL) {
                return layer;
            }
        }
    }

    return KF_CONFIG_SOURCE_DEFAULT;
}

static void
update_topic_defaults(kf_broker_config_t *config)
{
    kf_topic_config_t *defaults = &config->topic_defaults;

    for (size_t i = 0; i < KF_COUNT(synonyms); i++) {
        const synonym_t *synonym = &synonyms[i];

        if (find_synonym(synonym->topic_offset, config) != synonym) {
            continue;
        }

        kf_config_row_t   row = rows[synonym->broker_row];
        kf_config_value_t value = kf_config_load(&row, config);

        /* Hours and minutes have 32 bits, and their milliseconds 64. */
        if (synonym->factor != 1) {
            value.integer *= synonym->factor;
            row.type = KF_CONFIG_LONG;
        }

        row.offset = synonym->topic_offset;
        kf_config_store(&row, defaults, value);
    }

    /* For the broker, any negative time means for ever. */
    if (defaults->retention_ms < 0) {
        defaults->retention_ms = -1;
    }

    defaults->min_insync_replicas_set = is_given(config, ROW_min_insync_replicas);
}

static void
store_defaults(kf_config_rows_t table, void *config)
{
    kf_config_value_t value;

    KF_EACH (row, table) {
        if (row->offset != KF_CONFIG_NO_FIELD && row->fallback != NULL
            && kf_config_parse(row, kf_str(row->fallback), &value)) {
            kf_config_store(row, config, value);
        }
    }
}

void
kf_broker_config_init(kf_broker_config_t *config)
{
    memset(config, 0, sizeof(*config));
    store_defaults(kf_broker_rows, config);
    store_defaults(kf_topic_rows, &config->topic_defaults);
    config->node_id = 1;
    config->peer_count = 1;
}

const kf_config_row_t *
kf_broker_config_row(kf_str_t key)
{
    for (size_t i = 0; i < KF_COUNT(rows); i++) {
        kf_str_t name = kf_str(rows[i].name), start = key;

        if (name.data[name.len - 1] == '*' && key.len >= name.len) {
            start.len = --name.len;
        }

        if (kf_str_compare(start, name) == 0) {
            return &rows[i];
        }
    }

    return NULL;
}

static kf_config_result_t
refuse_unknown(kf_str_t key, char *message)
{
    const kf_config_row_t *topic_row = kf_topic_config_row(key);

    if (topic_row == NULL) {
        return kf_config_refuse(
            message,
            "\"%.*s\" is not a broker setting of Kafka 4.4; check its "
            "spelling, or remove it",
            KF_CONFIG_EXCERPT(key));
    }

    const kf_config_row_t *synonym = kf_broker_config_synonym(topic_row);

    if (synonym == NULL) {
        return kf_config_refuse(
            message, "\"%s\" is a topic setting; give it when creating a topic",
            topic_row->name);
    }

    return kf_config_refuse(message,
                            "\"%s\" is a topic setting; for the broker use \"%s\"",
                            topic_row->name, synonym->name);
}

static void
store(kf_broker_config_t *config, const kf_config_row_t *row, kf_config_value_t value)
{
    size_t position = (size_t) (row - rows);

    if (position == ROW_log_cleanup_policy) {
        config->cleanup_delete_first = value.delete_first;
    }

    config->given[position / 8] |= 1U << position % 8;
    kf_config_store(row, config, value);
    update_topic_defaults(config);
}

kf_config_result_t
kf_broker_config_set(kf_broker_config_t *config, kf_str_t key, kf_str_t value,
                     char *message)
{
    const kf_config_row_t *row = kf_broker_config_row(key);
    kf_config_value_t      parsed = {0};

    if (row == NULL) {
        return refuse_unknown(key, message);
    }

    size_t position = (size_t) (row - rows);

    if (is_given(config, position)) {
        return kf_config_refuse(message, "\"%s\" is set twice; remove one", row->name);
    }

    kf_config_result_t result = kf_config_judge(row, key, value, &parsed, message);

    if (result == KF_CONFIG_REFUSED) {
        return result;
    }

    config->texts[position] = value;
    store(config, row, parsed);

    return result;
}

kf_config_result_t
kf_broker_config_check(const kf_broker_config_t *config, char *message)
{
    message[0] = '\0';

    if (config->topic_defaults.retention_ms == 0) {
        const synonym_t *synonym =
            find_synonym(offsetof(kf_topic_config_t, retention_ms), config);

        return kf_config_refuse(message,
                                "\"%s\" cannot be 0; give a time, or -1 for no limit",
                                rows[synonym->broker_row].name);
    }

    for (size_t i = 0; i < KF_COUNT(orders); i++) {
        const kf_config_row_t *low = &rows[orders[i].low], *high = &rows[orders[i].high];
        int64_t limit = kf_config_load(high, config).integer - orders[i].gap;

        if (kf_config_load(low, config).integer > limit) {
            return kf_config_refuse(
                message,
                "\"%s\" is %s \"%s\"; make it at most %" PRId64 ", or raise the other",
                low->name, orders[i].gap ? "not below" : "above", high->name, limit);
        }
    }

    return KF_CONFIG_ACCEPTED;
}

void
kf_broker_config_identify(kf_broker_config_t *config, int32_t node_id, kf_str_t id_text,
                          kf_str_t path, int32_t peer_count, kf_str_t rack)
{
    config->node_id = node_id;
    config->peer_count = MAX(peer_count, 1);
    config->rack = rack.len > 0 ? rack : KF_NULL_STR;

    KF_EACH (row, kf_broker_rows) {
        if (is_factor(row) && !is_given(config, (size_t) (row - rows))) {
            kf_config_store(row, config,
                            (kf_config_value_t){.integer = default_factor(config)});
        }
    }

    config->texts[kf_broker_config_row(kf_str("broker.rack")) - rows] = config->rack;
    config->texts[kf_broker_config_row(kf_str("node.id")) - rows] = id_text;
    config->texts[kf_broker_config_row(kf_str("broker.id")) - rows] = id_text;
    config->texts[kf_broker_config_row(kf_str("log.dirs")) - rows] = path;
}

static void
store_layer(kf_broker_config_t *config, kf_settings_t layer)
{
    KF_EACH (setting, layer) {
        const kf_config_row_t *row = kf_broker_config_row(setting->name);
        kf_config_value_t      value;

        if (row != NULL && kf_broker_config_is_dynamic(row) && setting->value.data != NULL
            && kf_config_parse(row, setting->value, &value)) {
            store(config, row, value);
        }
    }
}

void
kf_broker_config_overlay(kf_broker_config_t *config, kf_settings_t of_cluster,
                         kf_settings_t of_node)
{
    config->of_cluster = of_cluster;
    config->of_node = of_node;
    store_layer(config, of_cluster);
    store_layer(config, of_node);
}

static kf_config_result_t
judge_dynamic(const kf_setting_t *setting, char *message)
{
    const kf_config_row_t *row = kf_broker_config_row(setting->name),
                          *family[KF_CONFIG_MAX_FAMILY];
    kf_config_value_t value;

    if (row == NULL) {
        return refuse_unknown(setting->name, message);
    }

    if (kf_broker_config_is_dynamic(row)
        || (kf_config_is_refused(row) && row->type != KF_CONFIG_BOOLEAN)) {
        return kf_config_judge(row, setting->name, setting->value, &value, message);
    }

    if (kf_broker_config_family(row, family) > 1) {
        return kf_config_refuse(message,
                                "\"%s\" cannot change while the broker runs; use \"%s\"",
                                row->name, family[0]->name);
    }

    return kf_config_refuse(message,
                            "\"%s\" cannot change while the broker runs; set it in "
                            "nginx's configuration and reload",
                            row->name);
}

kf_config_result_t
kf_broker_config_check_layer(const kf_broker_config_t *configured, kf_settings_t below,
                             kf_settings_t layer, char *message)
{
    kf_broker_config_t config = *configured;
    kf_config_result_t result = KF_CONFIG_ACCEPTED;
    char               note[KF_CONFIG_MESSAGE_SIZE];

    message[0] = '\0';

    KF_EACH (setting, layer) {
        kf_config_result_t verdict = judge_dynamic(setting, note);

        if (verdict != KF_CONFIG_ACCEPTED) {
            memcpy(message, note, strlen(note) + 1);
            result = verdict;
        }

        if (verdict == KF_CONFIG_REFUSED) {
            return verdict;
        }
    }

    kf_broker_config_overlay(&config, below, layer);

    return kf_broker_config_check(&config, note) == KF_CONFIG_REFUSED
               ? kf_config_refuse(message, "%s", note)
               : result;
}
