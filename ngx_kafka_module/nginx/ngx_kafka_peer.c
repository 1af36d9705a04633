/* The directives that make a broker a node of a cluster, and what they must agree on. */

#include "ngx_kafka.h"

#define NGX_KAFKA_PEER_CONNECT_TIMEOUT 2000
#define NGX_KAFKA_PEER_IDLE_TIMEOUT    30000 /* a live peer greets more often */

/* A peer needs three, and twice that during its reload. */
#define NGX_KAFKA_CONNECTIONS_PER_PEER 8
#define NGX_KAFKA_SPARE_CONNECTIONS    64

static const char *
ngx_kafka_parse_peer(ngx_conf_t *cf, kf_peer_t *peer)
{
    ngx_str_t   *value = cf->args->elts;
    ngx_int_t    id = ngx_atoi(value[1].data, value[1].len);
    size_t       prefix = sizeof("rack=") - 1;
    kf_pattern_t pattern;
    const char  *problem =
        kf_pattern_parse(ngx_kafka_str(value[2]), KF_ANY_NODE, &pattern);

    if (id == NGX_ERROR || id > INT32_MAX) {
        return "the id must be a number from 0";
    }

    if (problem != NULL || !kf_pattern_is_fixed(&pattern)) {
        return problem ? problem : "the address takes no variable";
    }

    *peer = (kf_peer_t){.node_id = (int32_t) id};
    kf_patterns_address((kf_pattern_array_t){.items = &pattern, .count = 1},
                        peer->node_id, &peer->address);

    if (cf->args->nelts == 3) {
        return NULL;
    }

    if (ngx_strncmp(value[3].data, "rack=", prefix) != 0 || value[3].len == prefix
        || ngx_kafka_is_quoted(value[3].data + prefix)) {
        return "only rack=NAME may follow the address, with any quotes around all of it";
    }

    peer->rack = (kf_str_t){(char *) value[3].data + prefix, value[3].len - prefix};

    return peer->rack.len > KF_MAX_RACK_LEN || !kf_is_catalog_text(peer->rack)
               ? "a rack's name must be UTF-8, of 255 bytes at most"
               : NULL;
}

char *
ngx_kafka_peer_line(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_kafka_broker_conf_t *kbcf = conf;
    kf_peer_t                peer, *slot;
    const char              *problem = ngx_kafka_parse_peer(cf, &peer);

    (void) cmd;

    KF_EACH (other, NGX_KAFKA_ITEMS(kf_peer_t, &kbcf->peers)) {
        if (problem == NULL && other->node_id == peer.node_id) {
            problem = "another has that id";

        } else if (problem == NULL && other->address.port == peer.address.port
                   && strcasecmp(other->address.host, peer.address.host) == 0) {
            problem = "another has that address";
        }
    }

    if (problem == NULL && kbcf->peers.nelts == KF_MAX_PEERS) {
        problem = "a cluster may have 64 nodes at most";
    }

    if (problem != NULL) {
        ngx_conf_log_error(NGX_LOG_EMERG, cf, 0, "invalid \"peer\": %s", problem);
        return NGX_CONF_ERROR;
    }

    if ((slot = ngx_array_push(&kbcf->peers)) == NULL) {
        return NGX_CONF_ERROR;
    }

    *slot = peer;

    return NGX_CONF_OK;
}

const kf_peer_t *
ngx_kafka_own_peer(const ngx_kafka_broker_conf_t *kbcf)
{
    KF_EACH (peer, NGX_KAFKA_ITEMS(kf_peer_t, &kbcf->peers)) {
        if (peer->node_id == kbcf->node_id) {
            return peer;
        }
    }

    return NULL;
}

static const char *
ngx_kafka_peers_problem(ngx_conf_t *cf, ngx_kafka_broker_conf_t *kbcf)
{
    kf_dial_rules_t *dial = &kbcf->dial;
    int              files = (dial->certificate.len > 0) + (dial->certificate_key.len > 0)
                + (dial->trusted_certificate.len > 0);

    dial->tls = dial->verify = files > 0;

    if (kbcf->peers.nelts > 0 && ngx_kafka_own_peer(kbcf) == NULL) {
        return "has no \"peer\" line for its own node_id; list every node, this one too";
    }

    if (kbcf->peers.nelts == 0 && (files > 0 || kbcf->peers_insecure)) {
        ngx_kafka_conf_warn(cf->log, kbcf, "%s",
                            "the \"peer_\" directives do nothing without \"peer\" lines");
    }

    if (files < 3 && (files > 0 || (kbcf->peers.nelts > 1 && !kbcf->peers_insecure))) {
        return "needs mutual TLS between its peers: give it peer_ssl_certificate, "
               "peer_ssl_certificate_key and peer_ssl_trusted_certificate, or none of "
               "them and \"peer_insecure on\"";
    }

    return dial->tls && !ngx_kafka_prepare_tls(cf, dial)
               ? "cannot use the files of its \"peer_ssl_\" directives"
               : NULL;
}

/* The peers would refuse it, though not before it runs. */
static void
ngx_kafka_warn_of_certificate(ngx_conf_t *cf, const ngx_kafka_broker_conf_t *kbcf)
{
#if (NGX_STREAM_SSL)
    const kf_peer_t *own = ngx_kafka_own_peer(kbcf);
    u_char          *der = NULL;
    int              len = own != NULL && kbcf->dial.tls
                               ? i2d_X509(SSL_CTX_get0_certificate(kbcf->dial.ssl.ctx), &der)
                               : 0;

    if (len > 0 && !kf_peer_owns(own, (kf_str_t){(char *) der, len})) {
        ngx_kafka_conf_warn(cf->log, kbcf,
                            "\"peer_ssl_certificate\" is not valid for %s, the host in "
                            "this node's \"peer\" line; mend it or \"node_id\"",
                            own->address.host);
    }

    OPENSSL_free(der);
#else
    (void) cf;
    (void) kbcf;
#endif
}

char *
ngx_kafka_finish_peers(ngx_conf_t *cf, ngx_kafka_broker_conf_t *kbcf)
{
    ngx_conf_init_value(kbcf->peers_insecure, 0);

    const char *problem = ngx_kafka_peers_problem(cf, kbcf);

    if (problem != NULL) {
        ngx_kafka_conf_error(cf->log, kbcf, "broker \"%V\" %s", &kbcf->name, problem);
        return NGX_CONF_ERROR;
    }

    ngx_kafka_warn_of_certificate(cf, kbcf);

    kbcf->dial.timeout = NGX_KAFKA_PEER_CONNECT_TIMEOUT;
    kbcf->dial.threads = kbcf->threads;
    kbcf->dial.if_slow = "";
    kbcf->dial.if_unverified = "; its certificate must verify with "
                               "peer_ssl_trusted_certificate, and be for that host";

    return NGX_CONF_OK;
}

char *
ngx_kafka_peer_port(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_kafka_srv_conf_t *kscf = conf;
    char                 *rv = ngx_kafka_take_server(cf, kscf);

    kscf->for_peers = true;

    return rv == NGX_CONF_OK ? ngx_conf_set_str_slot(cf, cmd, conf) : rv;
}

/* NULL, or a directive of the server itself that means nothing for peers. */
static const char *
ngx_kafka_client_directive(const ngx_kafka_srv_conf_t *conf)
{
    const struct {
        bool        given;
        const char *name;
    } directives[] = {
        {conf->sasl != NGX_CONF_UNSET_PTR, "kafka_sasl"},
        {conf->authorizer.name.data != NULL, "kafka_authorize"},
        {conf->identifier.name.data != NULL, "kafka_ssl_principal"},
        {conf->rules.name.data != NULL, "kafka_ssl_principal_rules"},
        {conf->auth_lifetime != NGX_CONF_UNSET_MSEC, "kafka_auth_lifetime"},
        {conf->auth_delay != NGX_CONF_UNSET_MSEC, "kafka_auth_delay"},
        {conf->audit_log != NGX_CONF_UNSET_PTR, "kafka_audit_log"},
        {conf->quotas != NGX_CONF_UNSET_PTR, "kafka_quota"},
        {conf->patterns != NGX_CONF_UNSET_PTR, "kafka_advertise"},
        {conf->max_request_size != NGX_CONF_UNSET_SIZE, "kafka_max_request_size"},
    };

    for (size_t i = 0; i < KF_COUNT(directives); i++) {
        if (directives[i].given) {
            return directives[i].name;
        }
    }

    return NULL;
}

/* Nothing that is set for clients at the "stream" level holds for peers. */
char *
ngx_kafka_merge_peer_port(ngx_conf_t *cf, ngx_kafka_srv_conf_t *conf)
{
    ngx_kafka_broker_conf_t *kbcf = conf->broker;
    const char              *stray = ngx_kafka_client_directive(conf);

    if (stray != NULL) {
        ngx_kafka_conf_error(cf->log, conf,
                             "\"%s\" is for clients; remove it from the \"kafka_peer\" "
                             "server, where only a certificate counts",
                             stray);
        return NGX_CONF_ERROR;
    }

    if (kbcf->peers.nelts == 0) {
        ngx_kafka_conf_warn(cf->log, conf,
                            "broker \"%V\" has no \"peer\" lines, so \"kafka_peer\" lets "
                            "nobody in",
                            &kbcf->name);
    }

    kbcf->dial.core = ngx_stream_conf_get_module_srv_conf(cf, ngx_stream_core_module);

    ngx_conf_init_value(conf->max_connections, NGX_KAFKA_SPARE_CONNECTIONS
                                                   + NGX_KAFKA_CONNECTIONS_PER_PEER
                                                         * (ngx_int_t) kbcf->peers.nelts);
    ngx_conf_init_value(conf->max_pending_logins, NGX_KAFKA_DEFAULT_MAX_PENDING_LOGINS);
    ngx_conf_init_msec_value(conf->idle_timeout, NGX_KAFKA_PEER_IDLE_TIMEOUT);
    ngx_conf_init_msec_value(conf->auth_timeout, NGX_KAFKA_DEFAULT_AUTH_TIMEOUT);

    conf->listener.max_request_bytes = 2 * KF_MAX_LETTER_BYTES;
    conf->listener.idle_timeout_ms = (int64_t) conf->idle_timeout;
    conf->listener.auth_timeout_ms = (int64_t) conf->auth_timeout;

    return NGX_CONF_OK;
}

/* NULL, or what is wrong with a client listener's addresses for the nodes. */
static const char *
ngx_kafka_advertise_problem(const ngx_kafka_srv_conf_t *kscf, int32_t *node_id)
{
    const kf_peer_t *peers = kscf->broker->peers.elts;
    kf_address_t     address, other;

    for (ngx_uint_t i = 0; i < kscf->broker->peers.nelts; i++) {
        if (!kf_patterns_address(kscf->listener.advertise, *node_id = peers[i].node_id,
                                 &address)) {
            return "no address";
        }

        for (ngx_uint_t j = 0; j < i; j++) {
            kf_patterns_address(kscf->listener.advertise, peers[j].node_id, &other);

            if (other.port == address.port && strcasecmp(other.host, address.host) == 0) {
                return "the address of another";
            }
        }
    }

    return NULL;
}

ngx_int_t
ngx_kafka_check_clusters(ngx_cycle_t *cycle, ngx_kafka_main_conf_t *kmcf)
{
    KF_EACH (kbcf, NGX_KAFKA_ITEMS(ngx_kafka_broker_conf_t *, &kmcf->brokers)) {
        if ((*kbcf)->peers.nelts > 1 && (*kbcf)->dial.core == NULL) {
            ngx_kafka_conf_error(cycle->log, *kbcf,
                                 "broker \"%V\" has peers but no port for them; add a "
                                 "server with \"kafka_peer %V\"",
                                 &(*kbcf)->name, &(*kbcf)->name);
            return NGX_ERROR;
        }
    }

    KF_EACH (entry, NGX_KAFKA_ITEMS(ngx_kafka_srv_conf_t *, &kmcf->servers)) {
        const ngx_kafka_srv_conf_t *kscf = *entry;
        const char                 *problem;
        int32_t                     node_id;

        if (kscf->broker != NULL && kscf->broker->peers.nelts > 1
            && (problem = ngx_kafka_advertise_problem(kscf, &node_id)) != NULL) {
            ngx_kafka_conf_error(
                cycle->log, kscf,
                "in a cluster \"kafka_advertise\" must give each node an "
                "address of its own, as b$kafka_node_id.example.com:9093 "
                "does, but node %D gets %s from the server",
                node_id, problem);
            return NGX_ERROR;
        }
    }

    return NGX_OK;
}
