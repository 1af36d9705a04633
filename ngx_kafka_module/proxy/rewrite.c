#include "proxy/rewrite.h"

#include "base/report.h"
#include "protocol/names.h"

#define HIDDEN_CLIENT "/0.0.0.0"

typedef struct {
    kf_proxy_t *proxy;
    kf_arena_t *arena;
    bool        out_of_memory;
    bool        reported;
} rewriter_t;

/* NULL, or why clients cannot reach that node. */
static const char *
advertise(kf_proxy_t *proxy, int32_t node_id, kf_address_t *address)
{
    const kf_pattern_t *pattern = kf_patterns_find(proxy->patterns, node_id);
    kf_address_t        real;

    if (pattern == NULL || node_id < 0) {
        return "no kafka_advertise is for it";
    }

    if (!kf_patterns_address(proxy->patterns, node_id, address)) {
        return "its port would be above 65535";
    }

    if (pattern->node_id == KF_ANY_NODE && kf_pattern_is_fixed(pattern)) {
        return kf_nodes_listed(proxy->nodes) > 1
                       || (kf_nodes_listed(proxy->nodes) == 1
                           && kf_nodes_find(proxy->nodes, node_id, &real)
                                  != KF_NODE_LISTED)
                   ? "kafka_advertise has no $kafka_node_id to tell the brokers apart"
                   : NULL;
    }

    if (kf_patterns_node(proxy->patterns, address) != node_id) {
        return "its address is that of another node";
    }

    return pattern->port_per_node && !kf_ports_have(&proxy->ports, address->port)
               ? "nginx does not listen on its port"
               : NULL;
}

/* Once for each state of the cluster, in each worker. */
static void
report(rewriter_t *r, int32_t node_id, const char *problem)
{
    uint64_t changes = kf_nodes_changes(r->proxy->nodes) + 1;

    if (r->reported || r->proxy->reported_changes != changes) {
        r->reported = true;
        r->proxy->reported_changes = changes;
        kf_report(
            KF_ERROR,
            "node %d of upstream \"%s\" is hidden from clients, since %s; give it "
            "an address with \"kafka_advertise HOST:PORT node=%d\", and a \"listen\" "
            "for that",
            node_id, r->proxy->name, problem, node_id);
    }
}

static void
set_address(rewriter_t *r, const kf_address_t *address, kf_str_t *host, int32_t *port)
{
    *host = kf_arena_copy(r->arena, kf_str(address->host));
    *port = address->port;
    r->out_of_memory |= host->data == NULL;
}

static bool
move(rewriter_t *r, int32_t node_id, kf_str_t *host, int32_t *port)
{
    kf_address_t address;
    const char  *problem = advertise(r->proxy, node_id, &address);

    if (problem == NULL) {
        set_address(r, &address, host, port);
    } else {
        report(r, node_id, problem);
    }

    return problem == NULL;
}

static void
move_coordinator(rewriter_t *r, kf_error_t *error, int32_t *node_id, kf_str_t *host,
                 int32_t *port)
{
    if (*node_id < 0 ? host->len > 0 : !move(r, *node_id, host, port)) {
        *error = (kf_error_t) (*error ?: KF_COORDINATOR_NOT_AVAILABLE);
        *node_id = *port = -1;
        *host = kf_str("");
    }
}

/* A controller that is no broker has no address for clients, and needs none. */
static void
move_voter(rewriter_t *r, kf_quorum_node_t *node)
{
    kf_address_t address;
    int32_t      port;

    if (advertise(r->proxy, node->node_id, &address) != NULL) {
        node->listeners.count = 0;
    }

    KF_EACH (listener, node->listeners) {
        set_address(r, &address, &listener->host, &port);
        listener->port = (uint16_t) port;
    }
}

static bool
ends_with(kf_str_t text, const char *end)
{
    size_t len = strlen(end);

    return text.len >= len && memcmp(text.data + text.len - len, end, len) == 0;
}

static bool
redact(rewriter_t *r, kf_str_t text)
{
    return kf_redact(r->proxy->nodes, (char *) text.data, text.len);
}

static bool
names_addresses(kf_str_t name)
{
    static const char *const endings[] = {
        "listeners",     "host.name", "zookeeper.connect", "bootstrap.servers",
        "quorum.voters", ".url",      "per.ip.overrides"};

    for (size_t i = 0; i < KF_COUNT(endings); i++) {
        if (ends_with(name, endings[i])) {
            return true;
        }
    }

    return false;
}

/* They look as a password does. */
static void
hide_configs(rewriter_t *r, kf_described_resource_t *resource)
{
    KF_EACH (config, resource->configs) {
        bool hidden = (config->value.len > 0 && names_addresses(config->name))
                      || redact(r, config->value);

        KF_EACH (synonym, config->synonyms) {
            hidden = hidden || redact(r, synonym->value);
        }

        if (hidden) {
            config->is_sensitive = true;
            config->value = KF_NULL_STR;

            KF_EACH (synonym, config->synonyms) {
                synonym->value = KF_NULL_STR;
            }
        }
    }
}

static bool
is_loopback(kf_str_t client_host)
{
    return kf_str_is(client_host, "/127.0.0.1")
           || kf_str_is(client_host, "/0:0:0:0:0:0:0:1");
}

static void
visit_text(rewriter_t *r, const kf_field_t *field, kf_str_t *text)
{
    if (ends_with(kf_str(field->name), "error_message")
        || strcmp(field->name, "status_detail") == 0) {
        redact(r, *text);

    } else if (strcmp(field->name, "client_host") == 0 && !is_loopback(*text)) {
        *text = kf_str(HIDDEN_CLIENT);
    }
}

static bool
visit(void *data, const kf_field_t *field, void *value)
{
    rewriter_t *r = data;

    if (field->kind == KF_KIND_string && ((kf_str_t *) value)->len > 0) {
        visit_text(r, field, value);

    } else if (field->schema == &kf_node_endpoint_schema) {
        kf_node_endpoint_t *node = value;

        return move(r, node->node_id, &node->host, &node->port);

    } else if (field->schema == &kf_described_broker_schema) {
        kf_described_broker_t *node = value;

        return move(r, node->broker_id, &node->host, &node->port);

    } else if (field->schema == &kf_found_coordinator_schema) {
        kf_found_coordinator_t *c = value;

        move_coordinator(r, &c->error_code, &c->node_id, &c->host, &c->port);

    } else if (field->schema == &kf_quorum_node_schema) {
        move_voter(r, value);

    } else if (field->schema == &kf_described_resource_schema
               && ((kf_described_resource_t *) value)->resource_type
                      == KF_RESOURCE_BROKER) {
        hide_configs(r, value);
    }

    return true;
}

/* Admin clients wait for ever on a controller that is not listed. */
static void
keep_controller(rewriter_t *r, int32_t *controller_id, int32_t listed_id)
{
    kf_address_t address;

    if (*controller_id >= 0 && advertise(r->proxy, *controller_id, &address) != NULL) {
        *controller_id = listed_id;
    }
}

bool
kf_rewrite(kf_proxy_t *proxy, kf_arena_t *arena, const kf_schema_t *schema, void *out)
{
    rewriter_t r = {.proxy = proxy, .arena = arena};

    kf_walk(schema, out, visit, &r);

    if (schema == &kf_metadata_response_schema) {
        kf_metadata_response_t *m = out;

        keep_controller(&r, &m->controller_id,
                        m->brokers.count ? m->brokers.items->node_id : -1);

    } else if (schema == &kf_describe_cluster_response_schema) {
        kf_describe_cluster_response_t *c = out;

        keep_controller(&r, &c->controller_id,
                        c->brokers.count ? c->brokers.items->broker_id : -1);

    } else if (schema == &kf_find_coordinator_response_schema) {
        kf_find_coordinator_response_t *c = out;

        /* Only the single form has one. */
        if (c->host.data != NULL) {
            move_coordinator(&r, &c->error_code, &c->node_id, &c->host, &c->port);
        }
    }

    return !r.out_of_memory;
}
