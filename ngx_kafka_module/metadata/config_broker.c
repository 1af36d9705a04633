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

static_assert(KF_CONFIG_COUNT(rows) <= KF_CONFIG_MAX_BROKER_KEYS, "`given` is too small");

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
    for (size_t i = 0; i < KF_CONFIG_COUNT(synonyms); i++) {
        if (synonyms[i].topic_offset == topic_offset
            && (config == NULL || is_given(config, synonyms[i].broker_row))) {
            return &synonyms[i];
        }
    }

    return NULL;
}

const char *
kf_broker_config_synonym(const kf_config_row_t *topic_row)
{
    const synonym_t *synonym = find_synonym(topic_row->offset, NULL);

    return synonym ? rows[synonym->broker_row].name : NULL;
}

bool
kf_broker_config_gives(const kf_broker_config_t *config, const kf_config_row_t *topic_row)
{
    return find_synonym(topic_row->offset, config) != NULL;
}

static void
update_topic_defaults(kf_broker_config_t *config)
{
    kf_topic_config_t *defaults = &config->topic_defaults;

    for (size_t i = 0; i < KF_CONFIG_COUNT(synonyms); i++) {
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

void
kf_broker_config_init(kf_broker_config_t *config)
{
    kf_config_value_t value;

    memset(config, 0, sizeof(*config));

    for (const kf_config_row_t *row = rows; row->offset != KF_CONFIG_NO_FIELD; row++) {
        if (row->fallback != NULL
            && kf_config_parse(row, kf_str(row->fallback), &value)) {
            kf_config_store(row, config, value);
        }
    }

    kf_topic_config_init(&config->topic_defaults);
}

static const kf_config_row_t *
find_row(kf_str_t key)
{
    for (size_t i = 0; i < KF_CONFIG_COUNT(rows); i++) {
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

    const char *synonym = kf_broker_config_synonym(topic_row);

    if (synonym == NULL) {
        return kf_config_refuse(
            message, "\"%s\" is a topic setting; give it when creating a topic",
            topic_row->name);
    }

    return kf_config_refuse(message,
                            "\"%s\" is a topic setting; for the broker use \"%s\"",
                            topic_row->name, synonym);
}

kf_config_result_t
kf_broker_config_set(kf_broker_config_t *config, kf_str_t key, kf_str_t value,
                     char *message)
{
    const kf_config_row_t *row = find_row(key);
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

    if (position == ROW_log_cleanup_policy) {
        config->cleanup_delete_first = parsed.delete_first;
    }

    config->given[position / 8] |= 1U << position % 8;
    kf_config_store(row, config, parsed);
    update_topic_defaults(config);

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

    for (size_t i = 0; i < KF_CONFIG_COUNT(orders); i++) {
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
