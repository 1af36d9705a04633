/* A topic's settings: its own overrides, over the defaults that the broker gives. */

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>

#include "metadata/config_private.h"

static const kf_config_row_t rows[] = {
#define STORED(field, ...) KF_CONFIG_ROW(offsetof(kf_topic_config_t, field), __VA_ARGS__)
#define UNSTORED(...)      KF_CONFIG_ROW(KF_CONFIG_NO_FIELD, __VA_ARGS__)
#include "metadata/config_topic.def"
};

static_assert(KF_COUNT(rows) == KF_TOPIC_CONFIG_KEYS, "config.h has the count");

const kf_config_rows_t kf_topic_rows = {rows, KF_COUNT(rows)};

static int
compare_name(const void *name, const void *row)
{
    return kf_str_compare(*(const kf_str_t *) name,
                          kf_str(((const kf_config_row_t *) row)->name));
}

const kf_config_row_t *
kf_topic_config_row(kf_str_t name)
{
    return bsearch(&name, rows, KF_COUNT(rows), sizeof(rows[0]), compare_name);
}

kf_config_value_t
kf_topic_config_default(const kf_broker_config_t *broker, const kf_config_row_t *row)
{
    kf_config_value_t value = kf_config_load(row, &broker->topic_defaults);

    value.delete_first = broker->cleanup_delete_first;

    return value;
}

kf_str_t
kf_config_list_default(kf_config_scope_t scope, kf_str_t name)
{
    const kf_config_row_t *row =
        scope == KF_SCOPE_TOPIC ? kf_topic_config_row(name) : kf_broker_config_row(name);

    return row && kf_config_is_list(row->type) ? kf_str(row->fallback) : KF_NULL_STR;
}

static bool
parse_override(const kf_config_row_t *row, kf_str_t text, kf_config_value_t *value)
{
    return text.data != NULL && kf_config_parse(row, text, value)
           && !(row->effect == KF_EFFECT_REFUSE_TIERING && value->integer);
}

void
kf_topic_config_resolve(const kf_broker_config_t *broker, const kf_setting_t *overrides,
                        size_t count, kf_topic_config_t *out)
{
    *out = broker->topic_defaults;

    for (size_t i = 0; i < count; i++) {
        const kf_config_row_t *row = kf_topic_config_row(overrides[i].name);
        kf_config_value_t      value;

        if (row != NULL && parse_override(row, overrides[i].value, &value)) {
            kf_config_store(row, out, value);
            out->min_insync_replicas_set |=
                row->offset == offsetof(kf_topic_config_t, min_insync_replicas);
        }
    }

    if (out->internal_segment_bytes > 0) {
        out->segment_bytes = out->internal_segment_bytes;
    }
}

static kf_config_result_t
check_together(const kf_broker_config_t *broker, const kf_setting_t *overrides,
               size_t count, char *message)
{
    kf_topic_config_t config;

    kf_topic_config_resolve(broker, overrides, count, &config);

    /* Layers of the broker's settings may clash, which must not stop every new topic. */
    bool own =
        config.min_compaction_lag_ms != broker->topic_defaults.min_compaction_lag_ms
        || config.max_compaction_lag_ms != broker->topic_defaults.max_compaction_lag_ms;

    if (own && config.min_compaction_lag_ms > config.max_compaction_lag_ms) {
        return kf_config_refuse(message,
                                "\"min.compaction.lag.ms\" (%" PRId64 ") is above "
                                "\"max.compaction.lag.ms\" (%" PRId64 "); change either",
                                config.min_compaction_lag_ms,
                                config.max_compaction_lag_ms);
    }

    return KF_CONFIG_ACCEPTED;
}

kf_config_result_t
kf_topic_config_check(const kf_broker_config_t *broker, const kf_setting_t *overrides,
                      size_t count, char *message)
{
    bool               seen[KF_TOPIC_CONFIG_KEYS] = {false};
    kf_config_result_t result = KF_CONFIG_ACCEPTED;
    char               note[KF_CONFIG_MESSAGE_SIZE];

    message[0] = '\0';

    /* Backwards, since the last value of a name counts.  A null is never allowed. */
    for (size_t i = count; i-- > 0;) {
        const kf_setting_t    *setting = &overrides[i];
        const kf_config_row_t *row = kf_topic_config_row(setting->name);
        kf_config_value_t      value;

        if (row == NULL) {
            return kf_config_refuse(message,
                                    "\"%.*s\" is not a topic setting of Kafka 4.4; check "
                                    "its spelling, or remove it",
                                    KF_CONFIG_EXCERPT(setting->name));
        }

        if (seen[row - rows] && setting->value.data != NULL) {
            continue;
        }

        seen[row - rows] = true;

        kf_config_result_t verdict =
            kf_config_judge(row, setting->name, setting->value, &value, note);

        if (verdict != KF_CONFIG_ACCEPTED) {
            memcpy(message, note, strlen(note) + 1);
            result = verdict;
        }

        if (verdict == KF_CONFIG_REFUSED) {
            return verdict;
        }
    }

    return check_together(broker, overrides, count, message) == KF_CONFIG_REFUSED
               ? KF_CONFIG_REFUSED
               : result;
}

static const kf_setting_t *
find_override(const kf_config_row_t *row, const kf_setting_t *overrides, size_t count,
              kf_config_value_t *value)
{
    kf_str_t name = kf_str(row->name);

    for (size_t i = count; i-- > 0;) {
        if (kf_str_compare(overrides[i].name, name) == 0
            && parse_override(row, overrides[i].value, value)) {
            return &overrides[i];
        }
    }

    return NULL;
}

/* Kafka lists its one internal setting, which has no default, only where it is set. */
static const kf_config_row_t *
listed_row(const kf_setting_t *overrides, size_t count, size_t index)
{
    kf_config_value_t value;

    for (const kf_config_row_t *row = rows; row < rows + KF_COUNT(rows); row++) {
        if ((row->fallback != NULL
             || find_override(row, overrides, count, &value) != NULL)
            && index-- == 0) {
            return row;
        }
    }

    return NULL;
}

bool
kf_topic_config_describe(const kf_broker_config_t *broker, const kf_setting_t *overrides,
                         size_t count, size_t index, kf_config_entry_t *entry)
{
    const kf_config_row_t *row = listed_row(overrides, count, index);
    kf_config_value_t      value;

    if (row == NULL) {
        return false;
    }

    const kf_setting_t *override = find_override(row, overrides, count, &value);

    entry->name = kf_str(row->name);

    if (override != NULL) {
        entry->source = KF_CONFIG_SOURCE_TOPIC;
        entry->value = override->value;
        return true;
    }

    value = kf_topic_config_default(broker, row);
    entry->source = kf_broker_config_source(broker, row);
    entry->value = (kf_str_t){entry->text, kf_config_print(row, value, entry->text)};

    return true;
}
