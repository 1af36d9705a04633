/* session/dial.h, with nginx's upstreams and TLS.  It also feeds $upstream_*. */

#include "ngx_kafka.h"

#define NGX_KAFKA_DIAL_POOL_SIZE 1024
#define NGX_KAFKA_VERIFY_DEPTH   10

/* The host's side of a kf_dial_t.  Without a session it has a pool for each connection.
 */
typedef struct {
    kf_dial_t             *dial;
    const kf_dial_rules_t *rules;
    ngx_stream_session_t  *s;
    const int64_t         *bytes_received; /* with a session */
    ngx_pool_t            *pool;
    ngx_log_t             *log;
    ngx_stream_upstream_t  upstream;
    ngx_kafka_lookup_t     lookup;
    kf_timer_t             timer;
    char                   problem[256];
} ngx_kafka_dialler_t;

static void ngx_kafka_try_next(ngx_kafka_dialler_t *d);

static ngx_kafka_pass_conf_t *
ngx_kafka_pass_of(const ngx_kafka_dialler_t *d)
{
    ngx_kafka_srv_conf_t *kscf =
        ngx_stream_get_module_srv_conf(d->s, ngx_stream_kafka_module);

    return &kscf->pass;
}

static void
ngx_kafka_hang_up(ngx_kafka_dialler_t *d, ngx_uint_t state)
{
    ngx_stream_upstream_t *u = &d->upstream;
    ngx_connection_t      *pc = u->peer.connection;

    if (u->peer.free != NULL && u->peer.sockaddr != NULL) {
        u->peer.free(&u->peer, u->peer.data, state);
    }

    if (u->state != NULL) {
        u->state->response_time = ngx_current_msec - u->start_time;
        u->state->bytes_sent = pc ? pc->sent : 0;
        u->state->bytes_received = *d->bytes_received - u->received;
        u->received = *d->bytes_received;
    }

    if (u->connected) {
        kf_socket_shutdown(&d->dial->socket);
    }

#if (NGX_STREAM_SSL)
    if (pc != NULL && pc->ssl != NULL) {
        pc->ssl->no_wait_shutdown = pc->ssl->no_send_shutdown = 1;
        (void) ngx_ssl_shutdown(pc);
    }
#endif

    if (pc != NULL) {
        ngx_close_connection(pc);
    }

    u->state = NULL;
    u->connected = 0;
    u->peer.sockaddr = NULL;
    u->peer.connection = d->dial->socket.host = NULL;
}

void
kf_dial_close(kf_dial_t *dial)
{
    ngx_kafka_dialler_t *d = dial->host;

    ngx_kafka_cancel_lookup(&d->lookup);
    ngx_kafka_hang_up(d, 0);
    kf_timer_stop(&d->timer);

    if (d->s == NULL) {
        ngx_reset_pool(d->pool);
    }
}

static void
ngx_kafka_report_outcome(kf_timer_t *timer)
{
    ngx_kafka_dialler_t *d = KF_OWNER(timer, ngx_kafka_dialler_t, timer);

    d->dial->done(d->dial, d->upstream.connected);
}

static void
ngx_kafka_end_dial(ngx_kafka_dialler_t *d)
{
    kf_timer_stop(&d->timer);
    d->timer.fire = ngx_kafka_report_outcome;
    kf_timer_post(&d->timer);
}

static void __attribute__((format(printf, 2, 3)))
ngx_kafka_note_problem(ngx_kafka_dialler_t *d, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(d->problem, sizeof(d->problem), format, arguments);
    va_end(arguments);

    if (d->s != NULL) {
        kf_socket_report(&(kf_socket_t){.host = d->s->connection}, "%s", d->problem);
    }
}

static void
ngx_kafka_try_failed(ngx_kafka_dialler_t *d, const char *problem, const char *remedy)
{
    ngx_kafka_note_problem(d, "cannot connect to %s:%d: %s%s", d->dial->peer.host,
                           d->dial->peer.port, problem, remedy);
    ngx_kafka_hang_up(d, NGX_PEER_FAILED);
    ngx_kafka_try_next(d);
}

static void
ngx_kafka_try_timed_out(kf_timer_t *timer)
{
    ngx_kafka_dialler_t *d = KF_OWNER(timer, ngx_kafka_dialler_t, timer);

    ngx_kafka_try_failed(d, "timed out", d->rules->if_slow);
}

static void
ngx_kafka_link_handler(ngx_event_t *ev)
{
    ngx_kafka_dialler_t *d = ((ngx_connection_t *) ev->data)->data;
    kf_socket_t         *socket = &d->dial->socket;

    socket->ready(socket);
}

static void
ngx_kafka_established(ngx_kafka_dialler_t *d)
{
    ngx_stream_upstream_t *u = &d->upstream;

    u->connected = 1;

    if (u->state != NULL) {
        u->state->connect_time = ngx_current_msec - u->start_time;
    }

    if (u->peer.notify != NULL) {
        u->peer.notify(&u->peer, u->peer.data, NGX_STREAM_UPSTREAM_NOTIFY_CONNECT);
    }

    ngx_kafka_socket_attach(&d->dial->socket, u->peer.connection, ngx_kafka_link_handler);
    ngx_kafka_end_dial(d);
}

#if (NGX_STREAM_SSL)

static void
ngx_kafka_handshake_handler(ngx_connection_t *pc)
{
    ngx_kafka_dialler_t *d = pc->data;
    long                 verdict = SSL_get_verify_result(pc->ssl->connection);
    X509                *certificate = SSL_get_peer_certificate(pc->ssl->connection);
    bool                 presented = certificate != NULL;

    X509_free(certificate);

    if (!pc->ssl->handshaked) {
        ngx_kafka_try_failed(d, "the TLS handshake failed", "; is that a TLS listener?");

    } else if (d->rules->verify && (verdict != X509_V_OK || !presented)) {
        ngx_kafka_try_failed(d,
                             presented ? X509_verify_cert_error_string(verdict)
                                       : "it has no certificate",
                             d->rules->if_unverified);

    } else {
        ngx_kafka_established(d);
    }
}

/*
 * An address is checked as one, and is no name for SNI.  Nor is a name with a last dot or
 * an underscore, at which Java ends the handshake.
 */
static bool
ngx_kafka_expect_name(SSL *ssl, const char *given)
{
    char   name[KF_MAX_HOST_LEN + 1];
    size_t len = ngx_strlen(given);

    len -= len > 1 && given[len - 1] == '.';

    if (len >= sizeof(name)) {
        return false;
    }

    *ngx_cpymem(name, given, len) = '\0';

    return X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), name)
           || (SSL_set1_host(ssl, name)
               && (ngx_strchr(name, '_') != NULL || SSL_set_tlsext_host_name(ssl, name)));
}

static void
ngx_kafka_shake_hands(ngx_kafka_dialler_t *d, ngx_connection_t *pc)
{
    const kf_dial_rules_t *rules = d->rules;
    char *name = rules->name.len ? (char *) rules->name.data : d->dial->peer.host;

    if (ngx_ssl_create_connection((ngx_ssl_t *) &rules->ssl, pc, NGX_SSL_CLIENT)
        != NGX_OK) {
        ngx_kafka_try_failed(d, "out of memory", "");
        return;
    }

    if (!ngx_kafka_expect_name(pc->ssl->connection, name)) {
        ngx_kafka_try_failed(d, "that name cannot be used for TLS", "");

    } else if (ngx_ssl_handshake(pc) == NGX_AGAIN) {
        pc->ssl->handler = ngx_kafka_handshake_handler;

    } else {
        ngx_kafka_handshake_handler(pc);
    }
}

#endif

static void
ngx_kafka_connect_handler(ngx_event_t *ev)
{
    ngx_connection_t    *pc = ev->data;
    ngx_kafka_dialler_t *d = pc->data;
    int                  err = 0;
    socklen_t            len = sizeof(err);

    if (getsockopt(pc->fd, SOL_SOCKET, SO_ERROR, &err, &len) != 0 || err != 0) {
        ngx_kafka_try_failed(d, strerrordesc_np(err ? err : ngx_socket_errno), "");
        return;
    }

    (void) ngx_tcp_nodelay(pc);

#if (NGX_STREAM_SSL)
    if (d->rules->tls) {
        ngx_kafka_shake_hands(d, pc);
        return;
    }
#endif

    ngx_kafka_established(d);
}

/* The name in the "server" line from which the balancer has taken its address. */
static void
ngx_kafka_name_server(ngx_kafka_dialler_t *d)
{
    ngx_stream_upstream_srv_conf_t *uscf = ngx_kafka_pass_of(d)->upstream;
    ngx_peer_connection_t          *peer = &d->upstream.peer;
    kf_address_t                   *address = &d->dial->peer;
    ngx_str_t                       name = uscf->host;

    for (ngx_uint_t i = 0; uscf->servers != NULL && i < uscf->servers->nelts; i++) {
        ngx_stream_upstream_server_t *server =
            &((ngx_stream_upstream_server_t *) uscf->servers->elts)[i];
        u_char *colon =
            server->name.len ? memrchr(server->name.data, ':', server->name.len) : NULL;

        for (ngx_uint_t a = 0; colon != NULL && a < server->naddrs; a++) {
            if (ngx_cmp_sockaddr(server->addrs[a].sockaddr, server->addrs[a].socklen,
                                 peer->sockaddr, peer->socklen, 1)
                == NGX_OK) {
                name = (ngx_str_t){colon - server->name.data, server->name.data};
            }
        }
    }

    if (name.len > 2 && name.data[0] == '[') {
        name = (ngx_str_t){name.len - 2, name.data + 1};
    }

    *ngx_snprintf((u_char *) address->host, KF_MAX_HOST_LEN, "%V", &name) = '\0';
    address->port = ngx_inet_get_port(peer->sockaddr);
}

static ngx_int_t
ngx_kafka_next_address(ngx_peer_connection_t *peer, void *data)
{
    ngx_kafka_dialler_t          *d = data;
    __typeof__(&*d->lookup.items) next =
        &d->lookup.items[d->lookup.count - peer->tries--];
    ngx_str_t *name = ngx_palloc(d->pool, sizeof(*name) + NGX_SOCKADDR_STRLEN);

    if (name == NULL) {
        return NGX_ERROR;
    }

    peer->sockaddr = &next->sockaddr.sockaddr;
    peer->socklen = next->socklen;
    peer->name = name;
    ngx_inet_set_port(peer->sockaddr, (in_port_t) d->dial->peer.port);
    name->data = (u_char *) (name + 1);
    name->len =
        ngx_sock_ntop(peer->sockaddr, peer->socklen, name->data, NGX_SOCKADDR_STRLEN, 1);

    return NGX_OK;
}

/* A copy, since a server of a shared zone may go before the session is logged. */
static bool
ngx_kafka_record_try(ngx_kafka_dialler_t *d)
{
    ngx_stream_upstream_t *u = &d->upstream;
    ngx_pool_t            *pool = d->pool;
    ngx_str_t             *name = u->peer.name ? ngx_palloc(pool, sizeof(*name)) : NULL;

    if (name == NULL || (name->data = ngx_pstrdup(pool, u->peer.name)) == NULL
        || (u->state = ngx_array_push(d->s->upstream_states)) == NULL) {
        return false;
    }

    name->len = u->peer.name->len;
    u->start_time = ngx_current_msec;
    *u->state = (ngx_stream_upstream_state_t){.peer = name,
                                              .connect_time = (ngx_msec_t) -1,
                                              .first_byte_time = (ngx_msec_t) -1,
                                              .response_time = (ngx_msec_t) -1};

    return true;
}

static void
ngx_kafka_try_next(ngx_kafka_dialler_t *d)
{
    ngx_peer_connection_t *peer = &d->upstream.peer;
    ngx_int_t rc = peer->tries > 0 ? ngx_event_connect_peer(peer) : NGX_ERROR;

    if (rc == NGX_BUSY) {
        ngx_kafka_note_problem(
            d, "every server of upstream \"%s\" is down or has just failed",
            (char *) ngx_kafka_pass_of(d)->name.data);
    }

    if (rc == NGX_ERROR || (d->s != NULL && !ngx_kafka_record_try(d)) || rc == NGX_BUSY) {
        ngx_kafka_hang_up(d, 0);
        ngx_kafka_end_dial(d);
        return;
    }

    if (d->s != NULL && peer->get != ngx_kafka_next_address) {
        ngx_kafka_name_server(d);
    }

    if (rc == NGX_DECLINED) {
        ngx_kafka_try_failed(d, "there is no way there", "");
        return;
    }

    ngx_connection_t *pc = peer->connection;

    pc->data = d;
    pc->pool = d->pool;
    pc->read->handler = pc->write->handler = ngx_kafka_connect_handler;
    d->timer.fire = ngx_kafka_try_timed_out;
    kf_timer_start(&d->timer, (int64_t) d->rules->timeout);

    if (rc != NGX_AGAIN) {
        ngx_kafka_connect_handler(pc->write);
    }
}

static void
ngx_kafka_looked_up(kf_timer_t *timer)
{
    ngx_kafka_dialler_t *d = KF_OWNER(timer, ngx_kafka_dialler_t, timer);
    ngx_kafka_lookup_t  *lookup = &d->lookup;

    if (lookup->count == 0) {
        ngx_kafka_note_problem(d, "cannot resolve \"%s\": %s", d->dial->peer.host,
                               lookup->resolving || lookup->queued
                                       || lookup->problem == NULL
                                   ? "timed out"
                                   : lookup->problem);
    }

    ngx_kafka_cancel_lookup(lookup);
    d->upstream.peer.get = ngx_kafka_next_address;
    d->upstream.peer.data = d;
    d->upstream.peer.tries = lookup->count;
    ngx_kafka_try_next(d);
}

void
kf_dial_next(kf_dial_t *dial)
{
    ngx_kafka_try_next(dial->host);
}

void
kf_dial_start(kf_dial_t *dial, const kf_address_t *address)
{
    ngx_kafka_dialler_t *d = dial->host;

    dial->peer = address ? *address : (kf_address_t){0};
    d->upstream.peer = (ngx_peer_connection_t){.type = SOCK_STREAM,
                                               .log = d->log,
                                               .log_error = NGX_ERROR_INFO,
                                               .start_time = ngx_current_msec,
                                               .so_keepalive = 1};

    if (address != NULL) {
        d->timer.fire = ngx_kafka_looked_up;
        d->lookup.done = &d->timer;
        kf_timer_start(&d->timer, (int64_t) d->rules->timeout);
        ngx_kafka_look_up(&d->lookup, d->rules, d->pool, dial->peer.host);
        return;
    }

    ngx_stream_upstream_srv_conf_t *uscf = ngx_kafka_pass_of(d)->upstream;

    if (uscf->peer.init(d->s, uscf) == NGX_OK) {
        ngx_kafka_try_next(d);
    } else {
        ngx_kafka_end_dial(d);
    }
}

const char *
kf_dial_problem(const kf_dial_t *dial)
{
    return ((ngx_kafka_dialler_t *) dial->host)->problem;
}

bool
ngx_kafka_dial_for(ngx_stream_session_t *s, kf_link_t *link, const kf_dial_rules_t *rules)
{
    ngx_connection_t    *c = s->connection;
    ngx_kafka_dialler_t *d = link->dial.host = ngx_palloc(c->pool, sizeof(*d));

    s->upstream_states =
        ngx_array_create(c->pool, 1, sizeof(ngx_stream_upstream_state_t));

    if (d == NULL || s->upstream_states == NULL) {
        return false;
    }

    *d = (ngx_kafka_dialler_t){&link->dial,           rules,   s,
                               &link->bytes_received, c->pool, .log = c->log};
    s->upstream = &d->upstream;

    return true;
}

bool
kf_dial_init(kf_dial_t *dial, const kf_dial_rules_t *rules)
{
    /* A peer that is down is dialled again and again; its caller logs that once. */
    static ngx_log_t quiet;

    quiet = *ngx_cycle->log;
    quiet.log_level = ngx_min(quiet.log_level, NGX_LOG_ALERT);

    ngx_kafka_dialler_t *d = ngx_alloc(sizeof(*d), &quiet);
    ngx_pool_t *pool = d ? ngx_create_pool(NGX_KAFKA_DIAL_POOL_SIZE, &quiet) : NULL;

    if (pool == NULL) {
        ngx_free(d);
        return false;
    }

    *d = (ngx_kafka_dialler_t){dial, rules, .pool = pool, .log = &quiet};
    dial->host = d;

    return true;
}

void
kf_dial_free(kf_dial_t *dial)
{
    ngx_kafka_dialler_t *d = dial->host;

    if (d != NULL) {
        ngx_destroy_pool(d->pool);
        ngx_free(d);
        dial->host = NULL;
    }
}

bool
ngx_kafka_prepare_tls(ngx_conf_t *cf, kf_dial_rules_t *rules)
{
#if (NGX_STREAM_SSL)
    ngx_pool_cleanup_t *cleanup = ngx_pool_cleanup_add(cf->pool, 0);

    rules->ssl.log = cf->log;

    if (cleanup == NULL
        || ngx_ssl_create(&rules->ssl, NGX_SSL_TLSv1_2 | NGX_SSL_TLSv1_3, NULL)
               != NGX_OK) {
        return false;
    }

    cleanup->handler = ngx_ssl_cleanup_ctx;
    cleanup->data = &rules->ssl;

    return (rules->certificate.len == 0
            || ngx_ssl_certificate(cf, &rules->ssl, &rules->certificate,
                                   &rules->certificate_key, NULL)
                   == NGX_OK)
           && ngx_ssl_trusted_certificate(cf, &rules->ssl, &rules->trusted_certificate,
                                          NGX_KAFKA_VERIFY_DEPTH)
                  == NGX_OK
           && (rules->trusted_certificate.len > 0
               || SSL_CTX_set_default_verify_paths(rules->ssl.ctx));
#else
    (void) rules;
    ngx_log_error(NGX_LOG_EMERG, cf->log, 0, "TLS needs nginx --with-stream_ssl_module");

    return false;
#endif
}
