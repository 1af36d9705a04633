/* What the two tables of settings share: a row, and the parsing and printing of values.
 */

#ifndef KF_CONFIG_PRIVATE_H
#define KF_CONFIG_PRIVATE_H

#include <math.h>

#include "base/each.h"
#include "metadata/config.h"

typedef enum {
    KF_CONFIG_BOOLEAN,
    KF_CONFIG_SHORT,
    KF_CONFIG_INT,
    KF_CONFIG_LONG,
    KF_CONFIG_DOUBLE,
    KF_CONFIG_GZIP_LEVEL,
    KF_CONFIG_COMPRESSION,
    KF_CONFIG_TIMESTAMP_TYPE,
    KF_CONFIG_CLEANUP_POLICY,
    KF_CONFIG_ASSIGNORS,
    KF_CONFIG_MIGRATION,
    KF_CONFIG_SELECTOR,
    KF_CONFIG_REPLICAS,
    KF_CONFIG_LIST, /* not checked */
    KF_CONFIG_TEXT  /* not checked */
} kf_config_type_t;

typedef enum {
#define EFFECT(id, ...) KF_EFFECT_##id,
#include "metadata/config_effect.def"
} kf_config_effect_t;

#define KF_CONFIG_NO_FIELD (-1)

typedef struct {
    const char        *name;
    const char        *fallback; /* the default, or NULL */
    double             min, max; /* small enough to be exact; NAN is no limit */
    kf_config_type_t   type;
    kf_config_effect_t effect;
    int                offset; /* of the field, or KF_CONFIG_NO_FIELD */
} kf_config_row_t;

typedef struct {
    const kf_config_row_t *items;
    size_t                 count;
} kf_config_rows_t;

static inline bool
kf_config_is_list(kf_config_type_t type)
{
    return type == KF_CONFIG_CLEANUP_POLICY || type == KF_CONFIG_ASSIGNORS
           || type == KF_CONFIG_REPLICAS || type == KF_CONFIG_LIST;
}

/* The words that the .def files use, and the initializer that their rows become. */
#define ANY           NAN
#define LONG_MAX_TEXT "9223372036854775807"
#define KF_CONFIG_ROW(offset, name, type, fallback, min, max, effect)                    \
    {name, fallback, min, max, KF_CONFIG_##type, KF_EFFECT_##effect, offset},

typedef struct {
    int64_t  integer; /* every type that has a field, but for DOUBLE and TEXT */
    double   real;
    kf_str_t text;
    bool     delete_first; /* the order of a cleanup policy */
} kf_config_value_t;

/* config_value.c */

kf_str_t kf_config_trim(kf_str_t text);

/* As Kafka parses, with the range.  The text must not be null. */
bool kf_config_parse(const kf_config_row_t *row, kf_str_t text, kf_config_value_t *value);

/* Both act on the row's field within `config`, and do nothing for a row without one. */
void kf_config_store(const kf_config_row_t *row, void *config, kf_config_value_t value);
kf_config_value_t kf_config_load(const kf_config_row_t *row, const void *config);

/* As Kafka prints it; `out` has KF_CONFIG_PRINTED_SIZE bytes.  Returns the length. */
size_t kf_config_print(const kf_config_row_t *row, kf_config_value_t value, char *out);

/* Says what the row takes, as in "a whole number from 1 to 9". */
void kf_config_expectation(const kf_config_row_t *row, char *out, size_t size);

/* config_verdict.c */

/* Parses one setting, and says what its effect will be. */
kf_config_result_t kf_config_judge(const kf_config_row_t *row, kf_str_t name,
                                   kf_str_t text, kf_config_value_t *value,
                                   char *message);

/* Whether its effect is one of the refusals. */
bool kf_config_is_refused(const kf_config_row_t *row);

/* Writes the message and returns KF_CONFIG_REFUSED. */
kf_config_result_t kf_config_refuse(char *message, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* The two arguments of a "%.*s" for text from outside, which may be long. */
#define KF_CONFIG_EXCERPT(s) (int) ((s).len < 80 ? (s).len : 80), (s).data ? (s).data : ""

/* config_topic.c */

extern const kf_config_rows_t kf_topic_rows;

/* What a topic that does not set it gets. */
kf_config_value_t kf_topic_config_default(const kf_broker_config_t *broker,
                                          const kf_config_row_t    *row);

/* The row of a topic setting, or NULL. */
const kf_config_row_t *kf_topic_config_row(kf_str_t name);

/* config_broker.c */

#define KF_CONFIG_MAX_FAMILY 3
#define KF_CONFIG_LAYERS     4 /* the node's, the cluster's, nginx's and the default */

extern const kf_config_rows_t kf_broker_rows;

/* The row of a broker setting, or NULL. */
const kf_config_row_t *kf_broker_config_row(kf_str_t key);

/* For the row of a topic setting: its broker setting of the highest rank, or NULL. */
const kf_config_row_t *kf_broker_config_synonym(const kf_config_row_t *topic_row);

/* The settings that give the same default as `row`, itself included, by rank. */
size_t kf_broker_config_family(const kf_config_row_t  *row,
                               const kf_config_row_t **family);

/* Kafka describes these only where they are set. */
bool kf_broker_config_is_throttle(const kf_config_row_t *row);

/* Whether clients may set it while the broker runs. */
bool kf_broker_config_is_dynamic(const kf_config_row_t *row);

/* Its value in one layer, or null. */
kf_str_t kf_broker_config_text(const kf_broker_config_t *config,
                               const kf_config_row_t *row, kf_config_source_t layer);

/* The highest layer that gives the topic setting its default. */
kf_config_source_t kf_broker_config_source(const kf_broker_config_t *config,
                                           const kf_config_row_t    *topic_row);

#endif
