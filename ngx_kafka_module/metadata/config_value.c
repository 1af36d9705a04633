/* The values of settings, read and written the way Kafka's Java does it. */

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "metadata/config_private.h"

#define MAX_REAL_LENGTH 127
#define ASSIGNOR_CLASS(name)                                                             \
    "org.apache.kafka.coordinator.group.assignor." name "Assignor"

/* In the order of kf_codec_t, after KF_COMPRESSION_PRODUCER. */
static const char *const compressions[] = {"producer", "uncompressed", "gzip", "snappy",
                                           "lz4",      "zstd",         NULL};
static const char *const timestamp_types[] = {"CreateTime", "LogAppendTime", NULL};

/* In the order of kf_selector_t. */
static const char *const selectors[] = {
    "org.apache.kafka.common.replica.RackAwareReplicaSelector",
    "org.apache.kafka.common.replica.LeaderSelector", NULL};

/* By their KF_MIGRATION_ bits. */
static const char *const migrations[] = {"disabled", "upgrade", "downgrade",
                                         "bidirectional", NULL};

/* Around a whole value, every control character counts as white space. */
static bool
is_blank(char c)
{
    return (unsigned char) c <= ' ';
}

static bool
is_space(char c)
{
    return c == ' ' || (c >= '\t' && c <= '\r');
}

static kf_str_t
trim(kf_str_t text, bool (*drop)(char))
{
    while (text.len > 0 && drop(text.data[0])) {
        text.data++;
        text.len--;
    }

    while (text.len > 0 && drop(text.data[text.len - 1])) {
        text.len--;
    }

    return text;
}

kf_str_t
kf_config_trim(kf_str_t text)
{
    return trim(text, is_blank);
}

bool
kf_config_next_item(kf_str_t *list, kf_str_t *item)
{
    if (list->data == NULL) {
        return false;
    }

    const char *comma = memchr(list->data, ',', list->len);
    size_t      len = comma ? (size_t) (comma - list->data) : list->len;

    *item = trim((kf_str_t){list->data, len}, is_space);
    *list = comma ? (kf_str_t){comma + 1, list->len - len - 1} : KF_NULL_STR;

    return true;
}

static size_t
count_digits(kf_str_t text, size_t from)
{
    size_t end = from;

    while (end < text.len && text.data[end] >= '0' && text.data[end] <= '9') {
        end++;
    }

    return end - from;
}

bool
kf_config_parse_integer(kf_str_t text, int64_t *value)
{
    size_t sign = text.len > 0 && (text.data[0] == '-' || text.data[0] == '+');

    if (text.len == sign || count_digits(text, sign) != text.len - sign) {
        return false;
    }

    *value = 0;

    for (size_t i = sign; i < text.len; i++) {
        int digit = text.data[i] - '0';

        if (__builtin_mul_overflow(*value, 10, value)
            || __builtin_add_overflow(*value, text.data[0] == '-' ? -digit : digit,
                                      value)) {
            return false;
        }
    }

    return true;
}

/* Java allows a type suffix, and wants the exponent of a hexadecimal number. */
static bool
parse_real(kf_str_t text, double *value)
{
    char copy[MAX_REAL_LENGTH + 1], *end;

    if (text.len == 0 || text.len > MAX_REAL_LENGTH) {
        return false;
    }

    memcpy(copy, text.data, text.len);
    copy[text.len] = '\0';
    *value = strtod(copy, &end);

    if (end == copy || (strpbrk(copy, "xX") != NULL && strpbrk(copy, "pP") == NULL)) {
        return false;
    }

    end += *end != '\0' && strchr("dDfF", *end) != NULL;

    return end == copy + text.len && isfinite(*value);
}

static bool
is_in_any_case(kf_str_t text, const char *word)
{
    return text.len == strlen(word) && strncasecmp(text.data, word, text.len) == 0;
}

static bool
parse_boolean(kf_str_t text, int64_t *value)
{
    *value = is_in_any_case(text, "true");

    return *value || is_in_any_case(text, "false");
}

static bool
parse_migration(kf_str_t text, int64_t *value)
{
    for (*value = 0; migrations[*value] != NULL; (*value)++) {
        if (is_in_any_case(text, migrations[*value])) {
            return true;
        }
    }

    return false;
}

static bool
parse_word(kf_str_t text, const char *const *words, int64_t first, int64_t *value)
{
    for (*value = first; *words != NULL; words++, (*value)++) {
        if (kf_str_is(text, *words)) {
            return true;
        }
    }

    return false;
}

static bool
parse_policy(kf_str_t list, kf_config_value_t *value)
{
    kf_str_t item;

    if (list.len == 0) {
        return true;
    }

    while (kf_config_next_item(&list, &item)) {
        if (kf_str_is(item, "delete")) {
            value->delete_first |= value->integer == 0;
            value->integer |= KF_CLEANUP_DELETE;

        } else if (kf_str_is(item, "compact")) {
            value->integer |= KF_CLEANUP_COMPACT;

        } else {
            return false;
        }
    }

    return true;
}

/* Kafka also takes its built-in assignors by the names of their classes. */
static bool
parse_assignors(kf_str_t list, int64_t *value)
{
    kf_str_t item;

    while (kf_config_next_item(&list, &item)) {
        if (kf_str_is(item, "uniform") || kf_str_is(item, ASSIGNOR_CLASS("Uniform"))) {
            *value |= KF_ASSIGNORS_UNIFORM;

        } else if (kf_str_is(item, "range") || kf_str_is(item, ASSIGNOR_CLASS("Range"))) {
            *value |= KF_ASSIGNORS_RANGE | (*value == 0 ? KF_ASSIGNORS_RANGE_FIRST : 0);

        } else {
            return false;
        }
    }

    return true;
}

/* Pairs of partition:broker, or one star.  Empty items do not count. */
static bool
check_replicas(kf_str_t list)
{
    kf_str_t item;
    size_t   stars = 0, pairs = 0;

    while (kf_config_next_item(&list, &item)) {
        item = trim(item, is_blank);

        size_t colon = count_digits(item, 0);

        if (kf_str_is(item, "*")) {
            stars++;

        } else if (colon > 0 && colon + 1 < item.len && item.data[colon] == ':'
                   && count_digits(item, colon + 1) == item.len - colon - 1) {
            pairs++;

        } else if (item.len > 0) {
            return false;
        }
    }

    return stars == 0 || (stars == 1 && pairs == 0);
}

bool
kf_config_throttles(kf_str_t list, int32_t partition, int32_t node_id)
{
    kf_str_t item;
    int64_t  left, right;

    while (kf_config_next_item(&list, &item)) {
        item = trim(item, is_blank);

        size_t colon = count_digits(item, 0);

        if (kf_str_is(item, "*")
            || (colon < item.len
                && kf_config_parse_integer((kf_str_t){item.data, colon}, &left)
                && left == partition
                && kf_config_parse_integer(
                    (kf_str_t){item.data + colon + 1, item.len - colon - 1}, &right)
                && right == node_id)) {
            return true;
        }
    }

    return false;
}

static int64_t
highest(const kf_config_row_t *row)
{
    if (!isnan(row->max)) {
        return (int64_t) row->max;
    }

    return row->type == KF_CONFIG_SHORT  ? INT16_MAX
           : row->type == KF_CONFIG_LONG ? INT64_MAX
                                         : INT32_MAX;
}

static int64_t
lowest(const kf_config_row_t *row)
{
    if (!isnan(row->min)) {
        return (int64_t) row->min;
    }

    return row->type == KF_CONFIG_SHORT  ? INT16_MIN
           : row->type == KF_CONFIG_LONG ? INT64_MIN
                                         : INT32_MIN;
}

bool
kf_config_parse(const kf_config_row_t *row, kf_str_t text, kf_config_value_t *value)
{
    *value = (kf_config_value_t){0};

    if (text.len > KF_CONFIG_MAX_VALUE_SIZE) {
        return false;
    }

    text = trim(text, is_blank);

    switch (row->type) {
    case KF_CONFIG_BOOLEAN:
        return parse_boolean(text, &value->integer);
    case KF_CONFIG_DOUBLE:
        return parse_real(text, &value->real) && !(value->real < row->min)
               && !(value->real > row->max);
    case KF_CONFIG_COMPRESSION:
        return parse_word(text, compressions, KF_COMPRESSION_PRODUCER, &value->integer);
    case KF_CONFIG_TIMESTAMP_TYPE:
        return parse_word(text, timestamp_types, 0, &value->integer);
    case KF_CONFIG_CLEANUP_POLICY:
        return parse_policy(text, value);
    case KF_CONFIG_ASSIGNORS:
        return parse_assignors(text, &value->integer);
    case KF_CONFIG_MIGRATION:
        return parse_migration(text, &value->integer);
    case KF_CONFIG_SELECTOR:
        return parse_word(text, selectors, 0, &value->integer);
    case KF_CONFIG_REPLICAS:
        value->text = text;
        return check_replicas(text);
    case KF_CONFIG_LIST:
    case KF_CONFIG_TEXT:
        value->text = text;
        return true;
    default:
        return kf_config_parse_integer(text, &value->integer)
               && value->integer >= lowest(row) && value->integer <= highest(row)
               && (row->type != KF_CONFIG_GZIP_LEVEL || value->integer != 0);
    }
}

void
kf_config_expectation(const kf_config_row_t *row, char *out, size_t size)
{
    static const char *const fixed[] = {
        [KF_CONFIG_BOOLEAN] = "true or false",
        [KF_CONFIG_GZIP_LEVEL] = "a whole number from 1 to 9, or -1",
        [KF_CONFIG_COMPRESSION] = "producer, uncompressed, gzip, snappy, lz4 or zstd",
        [KF_CONFIG_TIMESTAMP_TYPE] = "CreateTime or LogAppendTime",
        [KF_CONFIG_CLEANUP_POLICY] = "a list of delete, compact, both or neither",
        [KF_CONFIG_ASSIGNORS] = "a list of uniform, range or both",
        [KF_CONFIG_MIGRATION] = "bidirectional, upgrade, downgrade or disabled",
        [KF_CONFIG_SELECTOR] =
            "org.apache.kafka.common.replica.RackAwareReplicaSelector or .LeaderSelector",
        [KF_CONFIG_REPLICAS] = "a list of partition:broker pairs, or *",
        [KF_CONFIG_LIST] = "a list",
        [KF_CONFIG_TEXT] = "text",
    };

    if (fixed[row->type] != NULL) {
        snprintf(out, size, "%s", fixed[row->type]);

    } else if (row->type != KF_CONFIG_DOUBLE) {
        snprintf(out, size, "a whole number from %" PRId64 " to %" PRId64, lowest(row),
                 highest(row));

    } else if (isnan(row->max)) {
        snprintf(out, size, "a number");

    } else {
        snprintf(out, size, "a number from %g to %g", row->min, row->max);
    }
}

void
kf_config_store(const kf_config_row_t *row, void *config, kf_config_value_t value)
{
    if (row->offset == KF_CONFIG_NO_FIELD) {
        return;
    }

    void *field = (char *) config + row->offset;

    switch (row->type) {
    case KF_CONFIG_BOOLEAN:
        *(bool *) field = value.integer != 0;
        break;
    case KF_CONFIG_LONG:
        *(int64_t *) field = value.integer;
        break;
    case KF_CONFIG_DOUBLE:
        *(double *) field = value.real;
        break;
    case KF_CONFIG_REPLICAS:
    case KF_CONFIG_TEXT:
        *(kf_str_t *) field = value.text;
        break;
    default:
        *(int32_t *) field = (int32_t) value.integer;
    }
}

kf_config_value_t
kf_config_load(const kf_config_row_t *row, const void *config)
{
    if (row->offset == KF_CONFIG_NO_FIELD) {
        return (kf_config_value_t){0};
    }

    const void *field = (const char *) config + row->offset;

    switch (row->type) {
    case KF_CONFIG_BOOLEAN:
        return (kf_config_value_t){.integer = *(const bool *) field};
    case KF_CONFIG_LONG:
        return (kf_config_value_t){.integer = *(const int64_t *) field};
    case KF_CONFIG_DOUBLE:
        return (kf_config_value_t){.real = *(const double *) field};
    case KF_CONFIG_REPLICAS:
    case KF_CONFIG_TEXT:
        return (kf_config_value_t){.text = *(const kf_str_t *) field};
    default:
        return (kf_config_value_t){.integer = *(const int32_t *) field};
    }
}

/* The fewest digits that read back the same, with an exponent where Java has one. */
static int
print_real(double real, char *out)
{
    bool plain = real == 0 || (fabs(real) >= 1e-3 && fabs(real) < 1e7);
    int  len = 0;

    for (int decimals = 1; decimals <= 20; decimals++) {
        len = snprintf(out, KF_CONFIG_PRINTED_SIZE, plain ? "%.*f" : "%.*E", decimals,
                       real);

        if (strtod(out, NULL) == real) {
            break;
        }
    }

    /* C gives the exponent a sign and two digits. */
    if (!plain) {
        char *exponent = strchr(out, 'E') + 1;

        len = (int) (exponent - out);
        len += snprintf(exponent, KF_CONFIG_PRINTED_SIZE - len, "%ld",
                        strtol(exponent, NULL, 10));
    }

    return len;
}

static const char *
word_for(const kf_config_row_t *row, kf_config_value_t value)
{
    static const char *const policies[] = {"", "delete", "compact", "compact,delete"};

    switch (row->type) {
    case KF_CONFIG_BOOLEAN:
        return value.integer ? "true" : "false";
    case KF_CONFIG_COMPRESSION:
        return compressions[value.integer - KF_COMPRESSION_PRODUCER];
    case KF_CONFIG_TIMESTAMP_TYPE:
        return timestamp_types[value.integer];
    case KF_CONFIG_CLEANUP_POLICY:
        return value.delete_first && (value.integer & KF_CLEANUP_COMPACT)
                   ? "delete,compact"
                   : policies[value.integer];
    case KF_CONFIG_ASSIGNORS:
        if (value.integer & KF_ASSIGNORS_RANGE_FIRST) {
            return value.integer & KF_ASSIGNORS_UNIFORM ? "range,uniform" : "range";
        }

        return value.integer & KF_ASSIGNORS_RANGE ? "uniform,range" : "uniform";
    case KF_CONFIG_MIGRATION:
        return migrations[value.integer];
    case KF_CONFIG_REPLICAS:
        return "";
    default:
        return NULL;
    }
}

size_t
kf_config_print(const kf_config_row_t *row, kf_config_value_t value, char *out)
{
    const char *word = word_for(row, value);

    if (word != NULL) {
        return (size_t) snprintf(out, KF_CONFIG_PRINTED_SIZE, "%s", word);
    }

    if (row->type == KF_CONFIG_DOUBLE) {
        return (size_t) print_real(value.real, out);
    }

    return (size_t) snprintf(out, KF_CONFIG_PRINTED_SIZE, "%" PRId64, value.integer);
}

kf_str_t
kf_settings_find(kf_settings_t settings, const char *name)
{
    for (size_t i = settings.count; i-- > 0;) {
        if (kf_str_is(settings.items[i].name, name)) {
            return settings.items[i].value;
        }
    }

    return KF_NULL_STR;
}
