/* A client's connection, from nginx's content phase to the end of its session. */

#include "ngx_kafka.h"

typedef struct {
    kf_session_t          session;
    ngx_stream_session_t *s;
} ngx_kafka_ctx_t;

/* In this worker, on all Kafka listeners. */
static ngx_int_t ngx_kafka_connections;

static void
ngx_kafka_event_handler(ngx_event_t *ev)
{
    ngx_connection_t     *c = ev->data;
    ngx_stream_session_t *s = c->data;
    ngx_kafka_ctx_t      *ctx = ngx_stream_get_module_ctx(s, ngx_stream_kafka_module);

    if (c->close) {
        kf_session_drain(&ctx->session);
    }

    /* The session would not read as far as the end while a request waits. */
    if (c->read->pending_eof) {
        kf_session_hurry(&ctx->session);
    }

    ctx->session.socket.ready(&ctx->session.socket);
}

static void
ngx_kafka_closed(kf_session_t *session)
{
    ngx_stream_session_t *s = KF_OWNER(session, ngx_kafka_ctx_t, session)->s;

#if (NGX_SSL)
    /* nginx would wait three seconds to say goodbye to a client that does not read. */
    if (s->connection->ssl != NULL && session->muted) {
        s->connection->ssl->no_send_shutdown = s->connection->ssl->no_wait_shutdown = 1;
    }
#endif

    ngx_kafka_connections--;
    s->received = session->bytes_received;
    ngx_stream_finalize_session(s, session->refused ? NGX_STREAM_BAD_REQUEST
                                                    : NGX_STREAM_OK);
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

static ngx_uint_t
ngx_kafka_admit(ngx_connection_t *c, const ngx_kafka_srv_conf_t *kscf)
{
    ngx_int_t limit = kscf->max_connections == NGX_CONF_UNSET
                          ? (ngx_int_t) ngx_cycle->connection_n / 2
                          : kscf->max_connections;

    /* Why a broker cannot run has been logged once already. */
    if (kscf->broker->broker == NULL || ngx_exiting) {
        return NGX_STREAM_SERVICE_UNAVAILABLE;
    }

    if (ngx_kafka_connections >= limit) {
        ngx_log_error(NGX_LOG_ERR, c->log, 0,
                      "kafka: this worker has %i Kafka connections, which is the limit; "
                      "raise kafka_max_connections or worker_connections",
                      limit);
        return NGX_STREAM_SERVICE_UNAVAILABLE;
    }

    return NGX_STREAM_OK;
}

void
ngx_kafka_connection_handler(ngx_stream_session_t *s)
{
    ngx_connection_t     *c = s->connection;
    ngx_kafka_srv_conf_t *kscf =
        ngx_stream_get_module_srv_conf(s, ngx_stream_kafka_module);

    c->log->action = NULL;

    ngx_uint_t status = ngx_kafka_admit(c, kscf);

    if (status != NGX_STREAM_OK) {
        ngx_stream_finalize_session(s, status);
        return;
    }

    ngx_kafka_ctx_t *ctx = ngx_pcalloc(c->pool, sizeof(*ctx));

    if (ctx == NULL || ngx_kafka_dialled(c, &ctx->session.dialled) != NGX_OK) {
        ngx_stream_finalize_session(s, NGX_STREAM_INTERNAL_SERVER_ERROR);
        return;
    }

    ngx_stream_set_ctx(s, ctx, ngx_stream_kafka_module);
    ngx_snprintf((u_char *) ctx->session.peer, sizeof(ctx->session.peer) - 1, "%V",
                 &c->addr_text);
    ctx->s = s;
    ctx->session.listener = &kscf->listener;
    ctx->session.service = &kscf->broker->broker->service;
    ctx->session.closed = ngx_kafka_closed;
    ctx->session.socket.sends_files = true;

#if (NGX_SSL)
    ctx->session.socket.sends_files = c->ssl == NULL;
#endif

    /* A corked socket would hold back the end of a reply. */
    c->tcp_nopush = NGX_TCP_NOPUSH_DISABLED;

    /* An exiting worker tells idle connections so, and this one always wants to know. */
    c->idle = 1;

    ngx_kafka_connections++;
    ngx_kafka_socket_attach(&ctx->session.socket, c, ngx_kafka_event_handler);
    kf_session_start(&ctx->session);
}
