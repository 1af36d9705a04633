#include "metadata/config_file.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <strings.h>

#include "base/arena.h"
#include "base/each.h"
#include "base/map.h"
#include "metadata/config_private.h"
#include "metadata/properties.h"

#define MORE_KEYS ", and more"
#define DEFAULT_PRINCIPAL_BUILDER                                                        \
    "org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder"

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

/* A listener's own value of a setting. */
static property_t
look_up_own(const loader_t *l, kf_str_t listener, const char *setting)
{
    char key[KF_CONFIG_MESSAGE_SIZE];

    snprintf(key, sizeof(key), "listener.name.%.*s.%s", KF_CONFIG_EXCERPT(listener),
             setting);

    for (char *c = key; *c != '\0'; c++) {
        *c = (char) tolower((unsigned char) *c);
    }

    return look_up(l, kf_str(key));
}

/* A listener with SASL heeds only its own setting. */
static void
need_certificates(loader_t *l, kf_str_t listener, bool has_sasl)
{
    property_t own = look_up_own(l, listener, "ssl.client.auth");
    property_t auth = own.line || has_sasl ? own : look_up(l, kf_str("ssl.client.auth"));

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

        bool has_sasl = is_same_name(protocol, kf_str("SASL_SSL"));

        if (has_sasl || is_same_name(protocol, kf_str("SSL"))) {
            need_certificates(l, name, has_sasl);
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
        need_certificates(l, kf_str("SSL"), false);
        need_certificates(l, kf_str("SASL_SSL"), true);
    }

    return need_as_listeners(l, listeners)
           && need_as_listeners(l, look_up(l, kf_str("advertised.listeners")));
}

/* Whether the key is that setting, for all listeners or for one that clients use. */
static bool
is_for_clients(const loader_t *l, kf_str_t key, const char *setting)
{
    static const char prefix[] = "listener.name.";
    size_t            skip = sizeof(prefix) - 1, len = strlen(setting);

    if (key.len <= skip + len || memcmp(key.data, prefix, skip) != 0) {
        return kf_str_is(key, setting);
    }

    const char *name = key.data + skip, *dot = memchr(name, '.', key.len - skip);
    kf_str_t    controllers = look_up(l, kf_str("controller.listener.names")).value;

    return dot != NULL && memcmp(key.data + key.len - len, setting, len) == 0
           && find_named(controllers, (kf_str_t){name, dot - name}).data == NULL;
}

/* To pass over one of these would lengthen logins, or let a client escape a deny. */
static bool
check_unheeded(loader_t *l, const kf_broker_config_t *config)
{
    char reauth_ms[KF_CONFIG_PRINTED_SIZE];
    bool authorizes = l->file->needs[KF_NEEDS_AUTHORIZER] != 0;

    snprintf(reauth_ms, sizeof(reauth_ms), "%" PRId64, config->connections_max_reauth_ms);

    const struct {
        const char *setting;
        bool        matters;
        kf_str_t    in_force;
        const char *directive;
    } risks[] = {
        {"connections.max.reauth.ms", true, kf_str(reauth_ms), "kafka_auth_lifetime"},
        {"ssl.principal.mapping.rules", authorizes, config->ssl_principal_mapping_rules,
         "kafka_ssl_principal_rules"},
        {"principal.builder.class", authorizes, kf_str(DEFAULT_PRINCIPAL_BUILDER),
         "kafka_ssl_principal"},
    };

    KF_MAP_EACH (property_t, property, &l->properties) {
        kf_str_t               key = property->entry.key;
        const kf_config_row_t *row = kf_broker_config_row(key);

        for (size_t i = 0; row && kf_config_is_refused(row) && i < KF_COUNT(risks); i++) {
            if (risks[i].matters && property->value.len > 0
                && is_for_clients(l, key, risks[i].setting)
                && kf_str_compare(property->value, risks[i].in_force) != 0) {
                l->file->line = property->line;
                kf_config_refuse(l->file->message,
                                 "\"%.*s\" would be lost; say it with the %s directive, "
                                 "and remove it",
                                 KF_CONFIG_EXCERPT(key), risks[i].directive);
                return false;
            }
        }
    }

    return true;
}

bool
kf_config_file_load(kf_broker_config_t *config, char *text, size_t len,
                    kf_config_file_t *file)
{
    loader_t l = {.file = file, .arena.limit = SIZE_MAX};

    *file = (kf_config_file_t){.node_id = -1};

    bool loaded = read_all(&l, text, len) && take_node_id(&l, "node.id")
                  && take_node_id(&l, "broker.id") && take_settings(&l, config)
                  && take_needs(&l) && check_unheeded(&l, config);

    kf_arena_free(&l.arena);

    return loaded;
}
