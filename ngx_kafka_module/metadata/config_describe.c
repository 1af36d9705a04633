#include "metadata/config_describe.h"

#include "metadata/config_private.h"

/* The topic's own, and each broker setting that can stand behind it in each layer. */
#define MAX_SYNONYMS (1 + KF_CONFIG_MAX_FAMILY * KF_CONFIG_LAYERS)

typedef struct {
    const kf_config_query_t *query;
    kf_arena_t              *arena;
    kf_config_synonym_t      synonyms[MAX_SYNONYMS];
    int32_t                  synonym_count;
    bool                     no_memory;
} lister_t;

static int8_t
wire_type(kf_config_type_t type)
{
    enum {
        BOOLEAN = 1,
        STRING,
        INT,
        SHORT,
        LONG,
        DOUBLE,
        LIST
    };

    switch (type) {
    case KF_CONFIG_BOOLEAN:
        return BOOLEAN;
    case KF_CONFIG_INT:
    case KF_CONFIG_GZIP_LEVEL:
        return INT;
    case KF_CONFIG_SHORT:
        return SHORT;
    case KF_CONFIG_LONG:
        return LONG;
    case KF_CONFIG_DOUBLE:
        return DOUBLE;
    default:
        return kf_config_is_list(type) ? LIST : STRING;
    }
}

static kf_str_t
keep(lister_t *l, kf_str_t text)
{
    kf_str_t copy = text.data ? kf_arena_copy(l->arena, text) : text;

    l->no_memory |= text.data != NULL && copy.data == NULL;

    return copy;
}

static kf_str_t
printed(lister_t *l, const kf_config_row_t *row, kf_config_value_t value)
{
    char text[KF_CONFIG_PRINTED_SIZE];

    return keep(l, (kf_str_t){text, kf_config_print(row, value, text)});
}

static kf_str_t
joined(lister_t *l, kf_str_t list)
{
    char    *text = kf_arena_reserve(l->arena, list.len + 1);
    size_t   len = 0;
    kf_str_t item;

    if (text == NULL) {
        l->no_memory = true;
        return KF_NULL_STR;
    }

    while (kf_config_next_item(&list, &item)) {
        memcpy(text + len, item.data, item.len);
        len += item.len;
        text[len++] = ',';
    }

    return (kf_str_t){text, len - 1};
}

/* What Kafka prints once it has parsed the text. */
static kf_str_t
plain_form(lister_t *l, const kf_config_row_t *row, kf_str_t text)
{
    kf_config_value_t value;

    if (text.data == NULL || row->type == KF_CONFIG_TEXT
        || row->type == KF_CONFIG_SELECTOR || !kf_config_parse(row, text, &value)) {
        return keep(l, text);
    }

    return row->type == KF_CONFIG_REPLICAS || row->type == KF_CONFIG_LIST
               ? joined(l, text)
               : printed(l, row, value);
}

static void
add_synonym(lister_t *l, const kf_config_row_t *row, kf_str_t value,
            kf_config_source_t source)
{
    l->synonyms[l->synonym_count++] =
        (kf_config_synonym_t){kf_str(row->name), value, (int8_t) source};
}

/*
 * Layer by layer, the values of a broker setting and of those that it outranks.  Kafka
 * leaves out whatever precedes the first value of the setting itself.
 */
static void
add_broker_synonyms(lister_t *l, const kf_config_row_t *row)
{
    const kf_config_row_t *family[KF_CONFIG_MAX_FAMILY];
    size_t                 count = kf_broker_config_family(row, family);
    bool                   begun = false;

    for (kf_config_source_t source = KF_CONFIG_SOURCE_NODE;
         source <= KF_CONFIG_SOURCE_DEFAULT; source++) {
        if (l->query->scope == KF_SCOPE_CLUSTER && source != KF_CONFIG_SOURCE_CLUSTER) {
            continue;
        }

        for (size_t i = 0; i < count; i++) {
            kf_str_t text = kf_broker_config_text(l->query->broker, family[i], source);

            if (text.data != NULL && (begun || family[i] == row)) {
                add_synonym(l, family[i], keep(l, text), source);
                begun = true;
            }
        }
    }
}

static void
describe_of_topic(lister_t *l, const kf_config_row_t *row, kf_described_config_t *entry)
{
    const kf_broker_config_t *broker = l->query->broker;
    const kf_config_row_t    *behind = kf_broker_config_synonym(row);
    kf_str_t own = kf_settings_find(KF_SETTINGS(l->query->overrides), row->name);

    if (own.data != NULL) {
        entry->value = plain_form(l, row, own);
        add_synonym(l, row, entry->value, KF_CONFIG_SOURCE_TOPIC);

    } else if (row->fallback != NULL) {
        entry->value = printed(l, row, kf_topic_config_default(broker, row));
    }

    if (behind != NULL) {
        add_broker_synonyms(l, behind);
    }
}

static void
describe_of_broker(lister_t *l, const kf_config_row_t *row, kf_described_config_t *entry)
{
    add_broker_synonyms(l, row);
    entry->read_only = !kf_broker_config_is_dynamic(row);

    if (l->synonym_count > 0) {
        entry->value = l->query->scope == KF_SCOPE_CLUSTER
                           ? l->synonyms[0].value
                           : plain_form(l, row, l->synonyms[0].value);
    }
}

/* False for a setting that Kafka does not list, or that means nothing here. */
static bool
describe(lister_t *l, const kf_config_row_t *row, kf_described_config_t *entry)
{
    kf_config_scope_t scope = l->query->scope;

    *entry = (kf_described_config_t){.name = kf_str(row->name),
                                     .config_type = wire_type(row->type)};
    l->synonym_count = 0;
    (scope == KF_SCOPE_TOPIC ? describe_of_topic : describe_of_broker)(l, row, entry);

    entry->config_source = (int8_t) (l->synonym_count > 0 ? l->synonyms[0].source
                                                          : KF_CONFIG_SOURCE_DEFAULT);
    entry->is_default = entry->config_source == KF_CONFIG_SOURCE_DEFAULT;

    if (l->query->with_synonyms) {
        entry->synonyms.items =
            kf_arena_alloc(l->arena, l->synonym_count, sizeof(l->synonyms[0]));
        l->no_memory |= entry->synonyms.items == NULL;
    }

    for (int32_t i = 0; entry->synonyms.items != NULL && i < l->synonym_count; i++) {
        *KF_PUSH(entry->synonyms) = l->synonyms[i];
    }

    return entry->value.data != NULL
           || (scope == KF_SCOPE_NODE && !kf_config_is_refused(row)
               && !kf_broker_config_is_throttle(row));
}

static bool
is_wanted(kf_string_array_t keys, kf_str_t name)
{
    KF_EACH (key, keys) {
        if (key->len == name.len && kf_str_compare(*key, name) == 0) {
            return true;
        }
    }

    return keys.count == 0;
}

bool
kf_config_describe(const kf_config_query_t *query, kf_arena_t *arena,
                   kf_described_config_array_t *entries)
{
    kf_config_rows_t rows =
        query->scope == KF_SCOPE_TOPIC ? kf_topic_rows : kf_broker_rows;
    size_t room =
        query->keys.count > 0 ? MIN((size_t) query->keys.count, rows.count) : rows.count;
    lister_t l = {.query = query, .arena = arena};

    *entries = (kf_described_config_array_t){
        .items = kf_arena_alloc(arena, room, sizeof(*entries->items))};

    if (entries->items == NULL) {
        return false;
    }

    KF_EACH (row, rows) {
        if (is_wanted(query->keys, kf_str(row->name))) {
            entries->count += describe(&l, row, &entries->items[entries->count]);
        }
    }

    return !l.no_memory;
}
