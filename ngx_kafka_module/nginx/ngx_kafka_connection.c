/* A client's connection, from nginx's content phase to the end of its session. */

#include "ngx_kafka.h"

static void
ngx_kafka_event_handler(ngx_event_t *ev)
{
    ngx_connection_t     *c = ev->data;
    ngx_stream_session_t *s = c->data;
    ngx_kafka_ctx_t      *ctx = ngx_stream_get_module_ctx(s, ngx_stream_kafka_module);

    if (c->close) {
        kf_session_drain(&ctx->session);
    }

    /* That is worker_shutdown_timeout. */
    if (c->close && c->error) {
        kf_session_abort(&ctx->session, KF_CLOSED_SHUTDOWN);
    }

    /* The session would not read as far as the end while a request waits. */
    if (c->read->pending_eof) {
        kf_session_hurry(&ctx->session);
    }

    ctx->session.socket.ready(&ctx->session.socket);
}

/* OpenSSL frees its plaintext unwiped.  Wiping after the login would cost time. */
static void
ngx_kafka_wipe_during_logins(ngx_connection_t *c, const ngx_kafka_ctx_t *ctx)
{
#if (NGX_SSL && defined SSL_OP_CLEANSE_PLAINTEXT)
    const kf_session_t *session = &ctx->session;

    bool logs_in =
        ctx->stranger || session->login.stage != KF_LOGIN_DONE
        || (session->service->relays
            && KF_OWNER(session->service, kf_relay_t, service)->passthrough.under_way);

    if (c->ssl != NULL) {
        (logs_in ? SSL_set_options : SSL_clear_options)(c->ssl->connection,
                                                        SSL_OP_CLEANSE_PLAINTEXT);
    }
#else
    (void) c;
    (void) ctx;
#endif
}

static ssize_t
ngx_kafka_recv(ngx_connection_t *c, u_char *bytes, size_t len)
{
    ngx_stream_session_t *s = c->data;
    ngx_kafka_ctx_t      *ctx = ngx_stream_get_module_ctx(s, ngx_stream_kafka_module);

    ngx_kafka_wipe_during_logins(c, ctx);

    ssize_t n = ctx->recv(c, bytes, len);

    if (n > 0) {
        ngx_kafka_weigh(ctx, ctx->session.bytes_received + n);
    }

    return n;
}

static void
ngx_kafka_known(kf_session_t *session)
{
    if (!session->login.awaited) {
        ngx_kafka_know(KF_OWNER(session, ngx_kafka_ctx_t, session));
    }
}

static ngx_uint_t
ngx_kafka_status(const kf_session_t *session)
{
    switch (session->close_reason) {
    case KF_CLOSED_LOGIN_FAILED:
    case KF_CLOSED_LOGIN_TIMEOUT:
    case KF_CLOSED_LOGIN_EXPIRED:
        return NGX_STREAM_FORBIDDEN;
    case KF_CLOSED_CROWDED:
    case KF_CLOSED_STALLED:
        return NGX_STREAM_SERVICE_UNAVAILABLE;
    case KF_CLOSED_UPSTREAM:
        return NGX_STREAM_BAD_GATEWAY;
    case KF_CLOSED_REFUSED:
        return NGX_STREAM_BAD_REQUEST;
    default:
        /* A proxy also fails the requests that a client has left behind. */
        return session->refused && !session->service->relays ? NGX_STREAM_BAD_REQUEST
                                                             : NGX_STREAM_OK;
    }
}

/*
 * nginx would wait three seconds to say goodbye to a client that does not read, and take
 * one that goes on writing for a fault of its own.  Meanwhile a stranger's deadline could
 * end the session a second time.
 */
static void
ngx_kafka_cut(ngx_stream_session_t *s, ngx_uint_t status)
{
#if (NGX_SSL)
    if (s->connection->ssl != NULL) {
        s->connection->ssl->no_send_shutdown = s->connection->ssl->no_wait_shutdown = 1;
    }
#endif

    ngx_stream_finalize_session(s, status);
}

static void
ngx_kafka_closed(kf_session_t *session)
{
    ngx_stream_session_t *s = KF_OWNER(session, ngx_kafka_ctx_t, session)->s;

    s->received = session->bytes_received;
    ngx_kafka_cut(s, ngx_kafka_status(session));
}

/* The name from SNI or else the local address, and the local port. */
static ngx_int_t
ngx_kafka_dialled(ngx_connection_t *c, kf_address_t *address)
{
    ngx_str_t host = {KF_MAX_HOST_LEN, (u_char *) address->host};

    if (ngx_connection_local_sockaddr(c, &host, 0) != NGX_OK) {
        return NGX_ERROR;
    }

    address->port = ngx_inet_get_port(c->local_sockaddr);

#if (NGX_SSL)
    const char *name =
        c->ssl ? SSL_get_servername(c->ssl->connection, TLSEXT_NAMETYPE_host_name) : NULL;

    if (name != NULL && name[0] != '\0') {
        ngx_cpystrn(host.data, (u_char *) name, sizeof(address->host));
    }
#endif

    return NGX_OK;
}

static ngx_int_t
ngx_kafka_note_tls(ngx_connection_t *c, kf_session_t *session)
{
#if (NGX_SSL)
    X509 *certificate = c->ssl ? SSL_get_peer_certificate(c->ssl->connection) : NULL;

    session->tls = c->ssl != NULL;

    if (certificate != NULL) {
        int     len = i2d_X509(certificate, NULL);
        u_char *der = len > 0 ? ngx_pnalloc(c->pool, len) : NULL;

        session->certificate = (kf_str_t){(char *) der, len};
        session->certificate_verified =
            SSL_get_verify_result(c->ssl->connection) == X509_V_OK;
        len = der ? i2d_X509(certificate, &der) : 0;

        bool good = len > 0 && ngx_kafka_check_resumption(c, certificate);

        X509_free(certificate);

        return good ? NGX_OK : NGX_ERROR;
    }
#else
    (void) c;
    (void) session;
#endif

    return NGX_OK;
}

static ngx_int_t
ngx_kafka_give_service(ngx_stream_session_t *s, ngx_kafka_srv_conf_t *kscf,
                       kf_session_t *session)
{
    session->listener = &kscf->listener;

    if (kscf->proxy != NULL) {
        kf_relay_t *relay = ngx_pcalloc(s->connection->pool, sizeof(*relay));

        if (relay == NULL || !ngx_kafka_dial_for(s, &relay->link, &kscf->pass.dial)) {
            return NGX_ERROR;
        }

        kf_relay_init(relay, kscf->proxy, session);

    } else if (kscf->for_peers) {
        kf_peer_visit_t *visit = ngx_pcalloc(s->connection->pool, sizeof(*visit));

        if (visit == NULL) {
            return NGX_ERROR;
        }

        kf_peer_visit_init(visit, kscf->broker->broker, session);

    } else {
        session->service = &kscf->broker->broker->service;
    }

    return NGX_OK;
}

void
ngx_kafka_connection_handler(ngx_stream_session_t *s)
{
    ngx_connection_t     *c = s->connection;
    ngx_kafka_srv_conf_t *kscf =
        ngx_stream_get_module_srv_conf(s, ngx_stream_kafka_module);

    c->log->action = NULL;

    /* Again, for a server that was chosen by its name. */
    ngx_int_t        rc = ngx_kafka_admit(s);
    ngx_kafka_ctx_t *ctx = ngx_stream_get_module_ctx(s, ngx_stream_kafka_module);

    /* Why a broker cannot run has been logged once already. */
    if (rc != NGX_DECLINED || ctx->expelled
        || (kscf->proxy == NULL && kscf->broker->broker == NULL) || ngx_exiting) {
        ngx_kafka_cut(s, NGX_STREAM_SERVICE_UNAVAILABLE);
        return;
    }

    ngx_snprintf((u_char *) ctx->session.peer, sizeof(ctx->session.peer) - 1, "%V",
                 &c->addr_text);

    if (ngx_kafka_dialled(c, &ctx->session.dialled) != NGX_OK
        || ngx_kafka_note_tls(c, &ctx->session) != NGX_OK
        || ngx_kafka_give_service(s, kscf, &ctx->session) != NGX_OK) {
        ngx_kafka_cut(s, NGX_STREAM_INTERNAL_SERVER_ERROR);
        return;
    }

    ctx->session.known = ngx_kafka_known;
    ctx->session.closed = ngx_kafka_closed;
    ctx->session.socket.sends_files = !ctx->session.tls;

    /* A corked socket would hold back the end of a reply. */
    c->tcp_nopush = NGX_TCP_NOPUSH_DISABLED;

    /* An exiting worker tells idle connections so, and this one always wants to know. */
    c->idle = 1;

    ctx->recv = c->recv;
    c->recv = ngx_kafka_recv;
    ngx_kafka_socket_attach(&ctx->session.socket, c, ngx_kafka_event_handler);
    kf_session_start(&ctx->session);
}
