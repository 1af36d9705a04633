#include "metadata/config_file.h"

#include <ctype.h>
#include <stdio.h>
#include <strings.h>

#include "base/arena.h"
#include "base/each.h"
#include "base/map.h"
#include "metadata/config_private.h"
#include "metadata/properties.h"

#define MORE_KEYS ", and more"

typedef struct {
    kf_entry_t entry;
    kf_str_t   value;
    unsigned   line;
} property_t;

typedef struct {
    kf_config_file_t *file;
    kf_arena_t        arena;
    kf_map_t          properties;
    bool              list_is_full;
} loader_t;

static bool
fail(loader_t *l, unsigned line, const char *problem)
{
    l->file->line = line;
    kf_config_refuse(l->file->message, "%s", problem);

    return false;
}

static bool
read_all(loader_t *l, char *text, size_t len)
{
    kf_properties_t reader = kf_properties_open(text, len);
    kf_property_t   found;

    while (kf_properties_next(&reader, &found)) {
        property_t *property = kf_map_find(&l->properties, found.key);

        if (property == NULL) {
            if ((property = kf_arena_alloc(&l->arena, 1, sizeof(*property))) == NULL) {
                return fail(l, found.line, "out of memory");
            }

            property->entry.key = found.key;
            kf_map_add(&l->properties, &property->entry);
        }

        property->value = found.value;
        property->line = found.line;
    }

    return reader.problem == NULL || fail(l, reader.line, reader.problem);
}

/* With a null value and line 0, if the file leaves it out or empty. */
static property_t
look_up(const loader_t *l, kf_str_t key)
{
    const property_t *property = kf_map_find(&l->properties, key);

    return property && property->value.len > 0 ? *property : (property_t){0};
}

static bool
take_node_id(loader_t *l, const char *key)
{
    property_t             property = look_up(l, kf_str(key));
    const kf_config_row_t *row = kf_broker_config_row(kf_str(key));
    kf_config_value_t      id = {.integer = -1}; /* Kafka's "not set" */

    if (property.line != 0 && !kf_config_parse(row, property.value, &id)) {
        l->file->line = property.line;
        kf_config_judge(row, kf_str(key), property.value, &id, l->file->message);
        return false;
    }

    if (id.integer >= 0 && l->file->node_id >= 0 && id.integer != l->file->node_id) {
        return fail(l, property.line, "\"broker.id\" and \"node.id\" differ; remove one");
    }

    l->file->node_id = MAX(l->file->node_id, (int32_t) id.integer);

    return true;
}

static void
note_ignored(loader_t *l, kf_str_t key)
{
    char  *list = l->file->ignored, shown[KF_CONFIG_MESSAGE_SIZE];
    size_t len = strlen(list), room = sizeof(l->file->ignored) - len;

    if (l->list_is_full) {
        return;
    }

    kf_config_refuse(shown, "%s%.*s", len > 0 ? ", " : "", KF_CONFIG_EXCERPT(key));
    l->list_is_full = strlen(shown) + sizeof(MORE_KEYS) > room;
    snprintf(list + len, room, "%s", l->list_is_full ? MORE_KEYS : shown);
}

static bool
is_overruled(const kf_broker_config_t *directives, const kf_config_row_t *row)
{
    const kf_config_row_t *family[KF_CONFIG_MAX_FAMILY];

    for (size_t i = kf_broker_config_family(row, family); i-- > 0;) {
        if (directives->texts[family[i] - kf_broker_rows.items].data != NULL) {
            return true;
        }
    }

    return false;
}

static bool
take_settings(loader_t *l, kf_broker_config_t *config)
{
    kf_broker_config_t directives = *config;

    KF_MAP_EACH (property_t, property, &l->properties) {
        kf_str_t               key = property->entry.key;
        const kf_config_row_t *row = kf_broker_config_row(key);
        kf_config_result_t     result = KF_CONFIG_NO_EFFECT;

        if (row != NULL
            && (row->effect == KF_EFFECT_USE_NODE_ID || is_overruled(&directives, row))) {
            continue;
        }

        /* Remote storage holds records that could not be served. */
        if (row != NULL
            && (!kf_config_is_refused(row) || row->effect == KF_EFFECT_REFUSE_TIERING)) {
            result = kf_broker_config_set(config, key, property->value, l->file->message);
        }

        if (result == KF_CONFIG_REFUSED) {
            l->file->line = property->line;
            return false;
        }

        if (result == KF_CONFIG_NO_EFFECT) {
            note_ignored(l, key);
        }
    }

    return true;
}

static bool
is_same_name(kf_str_t a, kf_str_t b)
{
    return a.len == b.len && strncasecmp(a.data, b.data, a.len) == 0;
}

/* Finds NAME or NAME:VALUE in a list, and gives VALUE, which may be empty, or null. */
static kf_str_t
find_named(kf_str_t list, kf_str_t name)
{
    kf_str_t item;

    while (kf_config_next_item(&list, &item)) {
        const char *colon = memchr(item.data, ':', item.len);
        size_t      len = colon ? (size_t) (colon - item.data) : item.len;
        size_t      skip = len + (colon != NULL);

        if (is_same_name(kf_config_trim((kf_str_t){item.data, len}), name)) {
            return kf_config_trim((kf_str_t){item.data + skip, item.len - skip});
        }
    }

    return KF_NULL_STR;
}

static void
need(loader_t *l, kf_need_t what, unsigned line)
{
    l->file->needs[what] = l->file->needs[what] ? l->file->needs[what] : line;
}

/* False if it is none of Kafka's. */
static bool
need_protocol(loader_t *l, kf_str_t protocol, unsigned line)
{
    bool both = is_same_name(protocol, kf_str("SASL_SSL"));
    bool tls = both || is_same_name(protocol, kf_str("SSL"));
    bool sasl = both || is_same_name(protocol, kf_str("SASL_PLAINTEXT"));

    need(l, KF_NEEDS_TLS, tls ? line : 0);
    need(l, KF_NEEDS_SASL, sasl ? line : 0);

    return tls || sasl || is_same_name(protocol, kf_str("PLAINTEXT"));
}

static void
need_certificates(loader_t *l, kf_str_t listener)
{
    char key[KF_CONFIG_MESSAGE_SIZE];

    snprintf(key, sizeof(key), "listener.name.%.*s.ssl.client.auth",
             KF_CONFIG_EXCERPT(listener));

    for (char *c = key; *c != '\0'; c++) {
        *c = (char) tolower((unsigned char) *c);
    }

    property_t own = look_up(l, kf_str(key));
    property_t auth = own.line ? own : look_up(l, kf_str("ssl.client.auth"));

    /* What we cannot read, such as a provider's variable, may well mean "required". */
    if (auth.line != 0 && !is_same_name(auth.value, kf_str("none"))
        && !is_same_name(auth.value, kf_str("requested"))) {
        need(l, KF_NEEDS_CLIENT_CERTIFICATES, auth.line);
    }
}

/* The controller's listeners do not count, since no client uses them. */
static bool
need_as_listeners(loader_t *l, property_t listeners)
{
    kf_str_t controllers = look_up(l, kf_str("controller.listener.names")).value;
    kf_str_t map = look_up(l, kf_str("listener.security.protocol.map")).value;
    kf_str_t item;

    while (kf_config_next_item(&listeners.value, &item)) {
        const char *colon = memchr(item.data, ':', item.len);
        kf_str_t    name = {item.data, colon ? (size_t) (colon - item.data) : item.len};
        kf_str_t    protocol = find_named(map, name);

        if (item.len == 0 || find_named(controllers, name).data != NULL) {
            continue;
        }

        protocol = protocol.data ? protocol : name;

        if (!need_protocol(l, protocol, listeners.line)) {
            l->file->line = listeners.line;
            kf_config_refuse(
                l->file->message,
                "listener \"%.*s\" has no known security protocol; give it one in "
                "\"listener.security.protocol.map\"",
                KF_CONFIG_EXCERPT(name));
            return false;
        }

        if (is_same_name(protocol, kf_str("SSL"))) {
            need_certificates(l, name);
        }
    }

    return true;
}

/* Its listeners say what a file asks for.  Without any, other settings hint at it. */
static bool
take_needs(loader_t *l)
{
    property_t listeners = look_up(l, kf_str("listeners"));
    property_t between = look_up(l, kf_str("security.inter.broker.protocol"));

    need(l, KF_NEEDS_AUTHORIZER, look_up(l, kf_str("authorizer.class.name")).line);

    if (listeners.line == 0) {
        need(l, KF_NEEDS_TLS, look_up(l, kf_str("ssl.keystore.location")).line);
        need(l, KF_NEEDS_TLS, look_up(l, kf_str("ssl.keystore.key")).line);
        need(l, KF_NEEDS_SASL, look_up(l, kf_str("sasl.enabled.mechanisms")).line);
        need_protocol(l, between.value, between.line);
        need_certificates(l, kf_str("SSL"));
    }

    return need_as_listeners(l, listeners)
           && need_as_listeners(l, look_up(l, kf_str("advertised.listeners")));
}

bool
kf_config_file_load(kf_broker_config_t *config, char *text, size_t len,
                    kf_config_file_t *file)
{
    loader_t l = {.file = file, .arena.limit = SIZE_MAX};

    *file = (kf_config_file_t){.node_id = -1};

    bool loaded = read_all(&l, text, len) && take_node_id(&l, "node.id")
                  && take_node_id(&l, "broker.id") && take_settings(&l, config)
                  && take_needs(&l);

    kf_arena_free(&l.arena);

    return loaded;
}
