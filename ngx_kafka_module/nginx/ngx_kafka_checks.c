/* What can be checked of Kafka servers only once the whole configuration is read. */

#include "ngx_kafka.h"

typedef struct {
    ngx_log_t              *log;
    ngx_kafka_main_conf_t  *kmcf;
    ngx_kafka_srv_conf_t   *kscf;
    ngx_stream_conf_ctx_t  *ctx;
    ngx_listening_t        *ls;
    ngx_stream_addr_conf_t *addr;
    bool                    loopback;
} ngx_kafka_listen_t;

/* The value of ssl_verify_client, where 0 is "off". */
static ngx_uint_t
ngx_kafka_verify_client(const ngx_kafka_listen_t *l)
{
#if (NGX_STREAM_SSL)
    ngx_stream_ssl_srv_conf_t *ssl =
        ngx_stream_get_module_srv_conf(l->ctx, ngx_stream_ssl_module);

    return l->addr->ssl ? ssl->verify : 0;
#else
    (void) l;

    return 0;
#endif
}

/* "on" is 1; the other values let in a client without a certificate. */
static bool
ngx_kafka_demands_certificates(const ngx_kafka_listen_t *l)
{
    return ngx_kafka_verify_client(l) == 1;
}

/* Whether a listener gives all that its broker's config_file asks for. */
static ngx_int_t
ngx_kafka_check_needs(const ngx_kafka_listen_t *l)
{
    const kf_listener_t *listener = &l->kscf->listener;
    const struct {
        bool        given;
        const char *what, *remedy;
    } needs[KF_NEED_COUNT] = {
        [KF_NEEDS_TLS] = {l->addr->ssl, "TLS", "add \"ssl\" to its \"listen\""},
        [KF_NEEDS_CLIENT_CERTIFICATES] = {ngx_kafka_demands_certificates(l),
                                          "client certificates",
                                          "give it \"ssl\" and \"ssl_verify_client on\""},
        [KF_NEEDS_SASL] = {listener->mechanisms.count > 0, "SASL",
                           "give it \"kafka_sasl\""},
        [KF_NEEDS_AUTHORIZER] = {listener->authorizer != NULL, "an authorizer",
                                 "give it \"kafka_authorize\""},
    };

    for (kf_need_t need = 0; l->kscf->broker != NULL && need < KF_NEED_COUNT; need++) {
        unsigned line = l->kscf->broker->loaded.needs[need];

        if (line != 0 && !needs[need].given) {
            ngx_kafka_conf_error(l->log, l->kscf,
                                 "%V:%ud asks for %s, which the listener on %V lacks; %s",
                                 &l->kscf->broker->config_file, line, needs[need].what,
                                 &l->ls->addr_text, needs[need].remedy);
            return NGX_ERROR;
        }
    }

    return NGX_OK;
}

static void
ngx_kafka_warn_of_exposure(const ngx_kafka_listen_t *l)
{
    const kf_listener_t *listener = &l->kscf->listener;

    bool open = !l->loopback && listener->mechanisms.count == 0
                && !ngx_kafka_demands_certificates(l);

    /* Only the upstream can tell whether it wants a login. */
    if (open && listener->relays_sasl && !l->kscf->proxy->has_certificate) {
        l->kscf->proxy->warns_if_open = true;

    } else if (open) {
        ngx_kafka_conf_warn(l->log, l->kscf,
                            "the Kafka listener on %V is public and has no "
                            "authentication; add \"kafka_sasl\" or \"ssl_verify_client "
                            "on\", or listen on 127.0.0.1",
                            &l->ls->addr_text);
    }

    KF_EACH (mechanism, listener->mechanisms) {
        if (!l->addr->ssl
            && (strcmp(mechanism->name, "PLAIN") == 0
                || strcmp(mechanism->name, "OAUTHBEARER") == 0)) {
            ngx_kafka_conf_warn(l->log, l->kscf,
                                "the Kafka listener on %V takes %s without TLS, so "
                                "secrets cross the network in the clear; add \"ssl\" to "
                                "its \"listen\"",
                                &l->ls->addr_text, mechanism->name);
        }
    }
}

static ngx_int_t
ngx_kafka_check_peer_port(const ngx_kafka_listen_t *l)
{
    const ngx_kafka_broker_conf_t *kbcf = l->kscf->broker;

    if (!kbcf->peers_insecure && !ngx_kafka_demands_certificates(l)) {
        ngx_kafka_conf_error(
            l->log, l->kscf,
            "the peer port %V needs mutual TLS; give it \"ssl\" and \"ssl_verify_client "
            "on\", or the broker \"peer_insecure on\"",
            &l->ls->addr_text);
        return NGX_ERROR;
    }

    if (kbcf->peers.nelts > 1 && l->addr->ssl != (bool) kbcf->dial.tls) {
        ngx_kafka_conf_warn(
            l->log, l->kscf,
            "the peer port %V %s \"ssl\", but the broker dials its peers "
            "%s TLS; \"ssl\" and the \"peer_ssl_\" directives go together",
            &l->ls->addr_text, l->addr->ssl ? "has" : "lacks",
            l->addr->ssl ? "without" : "with");
    }

    if (kbcf->peers_insecure && !l->loopback) {
        ngx_kafka_conf_warn(
            l->log, l->kscf,
            "with \"peer_insecure on\", whoever reaches %V can read and change all data",
            &l->ls->addr_text);
    }

    return NGX_OK;
}

static ngx_int_t
ngx_kafka_check_listener(ngx_kafka_listen_t *l)
{
#if (nginx_version >= 1025005)
    l->ctx = l->addr->default_server->ctx;
#else
    l->ctx = l->addr->ctx;
#endif
    l->kscf = ngx_stream_get_module_srv_conf(l->ctx, ngx_stream_kafka_module);

    if (l->kscf->file == NULL) {
        return NGX_OK;
    }

    if (l->ls->type != SOCK_STREAM) {
        ngx_kafka_conf_error(l->log, l->kscf,
                             "Kafka does not run over UDP; remove \"udp\" from %V",
                             &l->ls->addr_text);
        return NGX_ERROR;
    }

    if (l->kscf->for_peers) {
        return ngx_kafka_check_peer_port(l);
    }

    if (l->kscf->patterns == NULL
        && (l->addr->proxy_protocol || l->ls->sockaddr->sa_family == AF_UNIX)) {
        ngx_kafka_conf_error(l->log, l->kscf,
                             "clients reach %V through a proxy, so the server needs "
                             "\"kafka_advertise\" with the address that they dial",
                             &l->ls->addr_text);
        return NGX_ERROR;
    }

    KF_EACH (other, NGX_KAFKA_ITEMS(ngx_kafka_srv_conf_t *, &l->kmcf->servers)) {
        if ((*other)->proxy != NULL
            && (*other)->pass.upstream == l->kscf->pass.upstream) {
            kf_ports_add(&(*other)->proxy->ports, ngx_inet_get_port(l->ls->sockaddr));
        }
    }

    l->kscf->has_tls |= l->addr->ssl;
    l->kscf->checked = true;
    l->kscf->asks_for_certificates |= ngx_kafka_verify_client(l) != 0;
    ngx_kafka_warn_of_exposure(l);

    return ngx_kafka_check_needs(l);
}

static ngx_int_t
ngx_kafka_check_port(ngx_kafka_main_conf_t *kmcf, ngx_listening_t *ls, ngx_log_t *log)
{
    ngx_stream_port_t *port = ls->servers;

    for (ngx_uint_t a = 0; a < port->naddrs; a++) {
        ngx_stream_in_addr_t *in = &((ngx_stream_in_addr_t *) port->addrs)[a];
        ngx_kafka_listen_t    l = {log, kmcf, .ls = ls, .addr = &in->conf,
                                   .loopback = ls->sockaddr->sa_family == AF_UNIX
                                               || ntohl(in->addr) >> 24 == IN_LOOPBACKNET};

#if (NGX_HAVE_INET6)
        if (ls->sockaddr->sa_family == AF_INET6) {
            ngx_stream_in6_addr_t *in6 = &((ngx_stream_in6_addr_t *) port->addrs)[a];

            l.addr = &in6->conf;
            l.loopback = IN6_IS_ADDR_LOOPBACK(&in6->addr6);
        }
#endif

        if (ngx_kafka_check_listener(&l) != NGX_OK) {
            return NGX_ERROR;
        }
    }

    return NGX_OK;
}

/* Since 1.25.5 a server may be reached by name alone, where the checks above miss it. */
static ngx_int_t
ngx_kafka_check_named_server(ngx_kafka_srv_conf_t *kscf, ngx_log_t *log)
{
    for (int need = 0; kscf->broker != NULL && !kscf->checked && need < KF_NEED_COUNT;
         need++) {
        if (kscf->broker->loaded.needs[need] != 0) {
            ngx_kafka_conf_error(log, kscf,
                                 "%V asks for security, so this server must be the "
                                 "default one of its address",
                                 &kscf->broker->config_file);
            return NGX_ERROR;
        }
    }

    return NGX_OK;
}

/* Without TLS a client does not say which name it has dialled. */
static ngx_int_t
ngx_kafka_check_routing(ngx_kafka_srv_conf_t *kscf, ngx_log_t *log)
{
    const kf_pattern_t *general = kf_patterns_find(kscf->listener.advertise, KF_ANY_NODE);
    kf_address_t        address;

    if (kscf->proxy == NULL || !kscf->checked || kscf->has_tls || general == NULL
        || general->host_rest.data == NULL || general->port_per_node
        || (kf_patterns_address((kf_pattern_array_t){.items = general, .count = 1}, 1,
                                &address)
            && ngx_inet_addr((u_char *) address.host, ngx_strlen(address.host))
                   != INADDR_NONE)) {
        return NGX_OK;
    }

    ngx_kafka_conf_error(
        log, kscf, "%s",
        "\"kafka_advertise\" tells nodes apart by name, which needs TLS for its SNI; "
        "add \"ssl\" to \"listen\", or give each node a port with PORT+$kafka_node_id");

    return NGX_ERROR;
}

static bool
ngx_kafka_logs_in_with(const kf_listener_t *listener, const kf_plugin_t *plugin)
{
    KF_EACH (mechanism, listener->mechanisms) {
        if (mechanism->plugin == plugin) {
            return true;
        }
    }

    return listener->identifier == plugin;
}

/* Stored ACLs make one authorizer of all that read a broker's. */
static bool
ngx_kafka_same_authorizer(const ngx_kafka_srv_conf_t *a, const ngx_kafka_srv_conf_t *b)
{
    const kf_plugin_t *first = a->listener.authorizer, *second = b->listener.authorizer;

    return first != NULL && second != NULL
           && (first == second
               || (a->broker != NULL && a->broker == b->broker
                   && first->setup.reads_stored_acls && second->setup.reads_stored_acls));
}

static bool
ngx_kafka_share_an_authorizer(ngx_kafka_main_conf_t *kmcf, const kf_plugin_t *first,
                              const kf_plugin_t *second)
{
    KF_EACH (a, NGX_KAFKA_ITEMS(ngx_kafka_srv_conf_t *, &kmcf->servers)) {
        KF_EACH (b, NGX_KAFKA_ITEMS(ngx_kafka_srv_conf_t *, &kmcf->servers)) {
            if (ngx_kafka_same_authorizer(*a, *b)
                && ngx_kafka_logs_in_with(&(*a)->listener, first)
                && ngx_kafka_logs_in_with(&(*b)->listener, second)) {
                return true;
            }
        }
    }

    return false;
}

/* Or a token for "admin" would be the super user. */
static ngx_int_t
ngx_kafka_check_prefix(ngx_cycle_t *cycle, ngx_kafka_main_conf_t *kmcf,
                       ngx_kafka_plugin_t *kp)
{
    kf_string_array_t *foreign = &kp->plugin.foreign_prefixes;
    kf_str_t           own = kp->plugin.prefix;

    foreign->items = ngx_palloc(cycle->pool, kmcf->plugins.nelts * sizeof(kf_str_t));

    if (foreign->items == NULL) {
        return NGX_ERROR;
    }

    KF_EACH (other, NGX_KAFKA_ITEMS(ngx_kafka_plugin_t *, &kmcf->plugins)) {
        kf_str_t prefix = (*other)->plugin.prefix;

        if (*other == kp
            || !ngx_kafka_share_an_authorizer(kmcf, &kp->plugin, &(*other)->plugin)) {
            continue;
        }

        if (prefix.len > own.len) {
            *KF_PUSH(*foreign) = prefix;

        } else if (kf_str_compare(prefix, own) == 0 && !kp->prefix_stated
                   && !(*other)->prefix_stated) {
            ngx_kafka_conf_error(
                cycle->log, kp,
                "plugins \"%s\" and \"%s\" log in behind one authorizer, so a user of "
                "one "
                "would have the rights of the same name in the other; give one its own "
                "principal_prefix, or principal_prefix=User: if that is meant",
                kp->plugin.name, (*other)->plugin.name);
            return NGX_ERROR;
        }
    }

    return NGX_OK;
}

/* Of a server that is reached by name alone it is not known, and so assumed. */
static bool
ngx_kafka_may_name_certificates(const ngx_kafka_srv_conf_t *kscf)
{
    return kscf->listener.mechanisms.count == 0
           && (kscf->asks_for_certificates || !kscf->checked);
}

/* A directive at the stream level has its effect if it has it in one server. */
static void
ngx_kafka_warn_of_idle_mapping(ngx_log_t *log, ngx_kafka_main_conf_t *kmcf,
                               const ngx_kafka_srv_conf_t *kscf)
{
    const u_char *plugin = kscf->identifier.name.data, *rules = kscf->rules.name.data;
    bool          plugin_idle = plugin != NULL && ngx_strcmp(plugin, "off") != 0;
    bool          rules_idle = rules != NULL, earlier = true;

    KF_EACH (other, NGX_KAFKA_ITEMS(ngx_kafka_srv_conf_t *, &kmcf->servers)) {
        bool names = ngx_kafka_may_name_certificates(*other);

        /* Only the first server with the directive warns. */
        earlier &= *other != kscf;
        plugin_idle &= (*other)->identifier.name.data != plugin || !(earlier || names);
        rules_idle &= (*other)->rules.name.data != rules
                      || !(earlier || (names && (*other)->listener.identifier == NULL));
    }

    if (plugin_idle) {
        ngx_kafka_conf_warn(
            log, &kscf->identifier, "%s",
            "\"kafka_ssl_principal\" has no effect; it needs a server with "
            "\"ssl\" and \"ssl_verify_client\", and without \"kafka_sasl\"");
    }

    if (rules_idle) {
        ngx_kafka_conf_warn(
            log, &kscf->rules, "%s",
            "\"kafka_ssl_principal_rules\" has no effect; it needs a server "
            "with \"ssl\" and \"ssl_verify_client\", and with neither "
            "\"kafka_sasl\" nor \"kafka_ssl_principal\"");
    }
}

/* Mapped subjects are all under "User:", and no option moves them. */
static void
ngx_kafka_warn_of_shared_names(ngx_log_t *log, ngx_kafka_main_conf_t *kmcf,
                               const ngx_kafka_plugin_t *kp)
{
    KF_EACH (a, NGX_KAFKA_ITEMS(ngx_kafka_srv_conf_t *, &kmcf->servers)) {
        KF_EACH (b, NGX_KAFKA_ITEMS(ngx_kafka_srv_conf_t *, &kmcf->servers)) {
            if (!kp->prefix_stated && ngx_kafka_same_authorizer(*a, *b)
                && ngx_kafka_logs_in_with(&(*a)->listener, &kp->plugin)
                && (*b)->asks_for_certificates && (*b)->listener.mechanisms.count == 0
                && (*b)->listener.identifier == NULL) {
                ngx_kafka_conf_warn(
                    log, kp,
                    "plugin \"%s\" and client certificates give names "
                    "behind one authorizer, so the same name has the same "
                    "rights; give the plugin its own principal_prefix, or "
                    "principal_prefix=User: if that is meant",
                    kp->plugin.name);
                return;
            }
        }
    }
}

static void
ngx_kafka_warn_of_back_door(ngx_log_t *log, ngx_kafka_main_conf_t *kmcf,
                            const ngx_kafka_srv_conf_t *kscf)
{
    KF_EACH (other, NGX_KAFKA_ITEMS(ngx_kafka_srv_conf_t *, &kmcf->servers)) {
        if (kscf->authorizer.name.data == NULL && (*other)->broker == kscf->broker
            && (*other)->pass.upstream == kscf->pass.upstream
            && (*other)->listener.authorizer != NULL) {
            ngx_kafka_conf_warn(log, kscf,
                                "another server of %s \"%V\" authorizes, but this one "
                                "lets its clients do anything; add \"kafka_authorize\", "
                                "with \"off\" if that is meant",
                                kscf->broker ? "broker" : "upstream",
                                kscf->broker ? &kscf->broker->name : &kscf->pass.name);
            return;
        }
    }
}

static void
ngx_kafka_find_acl_readers(ngx_kafka_main_conf_t *kmcf, ngx_kafka_srv_conf_t *kscf)
{
    KF_EACH (other, NGX_KAFKA_ITEMS(ngx_kafka_srv_conf_t *, &kmcf->servers)) {
        const kf_plugin_t *authorizer = (*other)->listener.authorizer;

        kscf->listener.serves_acls |= (*other)->broker == kscf->broker
                                      && authorizer != NULL
                                      && authorizer->setup.reads_stored_acls;
    }
}

ngx_int_t
ngx_kafka_check_servers(ngx_cycle_t *cycle, ngx_kafka_main_conf_t *kmcf)
{
    KF_EACH (ls, NGX_KAFKA_ITEMS(ngx_listening_t, &cycle->listening)) {
        if (ls->handler == ngx_stream_init_connection
            && ngx_kafka_check_port(kmcf, ls, cycle->log) != NGX_OK) {
            return NGX_ERROR;
        }
    }

    KF_EACH (kscf, NGX_KAFKA_ITEMS(ngx_kafka_srv_conf_t *, &kmcf->servers)) {
        ngx_kafka_find_acl_readers(kmcf, *kscf);
        ngx_kafka_warn_of_idle_mapping(cycle->log, kmcf, *kscf);
        ngx_kafka_warn_of_back_door(cycle->log, kmcf, *kscf);

        if (ngx_kafka_check_named_server(*kscf, cycle->log) != NGX_OK
            || ngx_kafka_check_routing(*kscf, cycle->log) != NGX_OK) {
            return NGX_ERROR;
        }
    }

    KF_EACH (kp, NGX_KAFKA_ITEMS(ngx_kafka_plugin_t *, &kmcf->plugins)) {
        if (!(*kp)->used) {
            ngx_kafka_conf_warn(cycle->log, *kp,
                                "no Kafka server uses plugin \"%s\"; name it in "
                                "\"kafka_sasl\" or \"kafka_authorize\"",
                                (*kp)->plugin.name);
        }

        ngx_kafka_warn_of_shared_names(cycle->log, kmcf, *kp);

        if (ngx_kafka_check_prefix(cycle, kmcf, *kp) != NGX_OK) {
            return NGX_ERROR;
        }
    }

    return NGX_OK;
}
