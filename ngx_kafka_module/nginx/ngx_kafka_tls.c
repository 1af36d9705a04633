/*
 * What is asked of OpenSSL beyond nginx's own calls.
 *
 * Several TLS records go in one system call.  Left to itself, OpenSSL makes a call for
 * each 16 KiB, and those cost more than the cipher.
 *
 * A client that resumes a session gets the verdict of that session's first handshake,
 * whichever server gave it and however long ago.
 */

#include "ngx_kafka.h"

#if (NGX_SSL)

#define NGX_KAFKA_TLS_OVERHEAD 4096 /* of the records of one write */

/* A connection keeps it only while its socket is full. */
static BIO *ngx_kafka_spare_buffer;

static bool
ngx_kafka_add_buffer(SSL *ssl)
{
    BIO *socket = SSL_get_wbio(ssl);
    BIO *buffer = ngx_kafka_spare_buffer;

    if (buffer == NULL
        && ((buffer = BIO_new(BIO_f_buffer())) == NULL
            || !BIO_set_write_buffer_size(buffer,
                                          KF_SOCKET_BULK + NGX_KAFKA_TLS_OVERHEAD))) {
        BIO_free(buffer);
        return false;
    }

    ngx_kafka_spare_buffer = NULL;
    BIO_up_ref(socket);
    SSL_set0_wbio(ssl, BIO_push(buffer, socket));

    return true;
}

static void
ngx_kafka_remove_buffer(SSL *ssl)
{
    BIO *buffer = SSL_get_wbio(ssl);

    /*
     * OpenSSL gives up a reference to what it finds in the chain, where it may have a
     * buffer of its own on top of ours.  So ours leaves the chain only afterwards.
     */
    BIO_up_ref(buffer);
    SSL_set0_wbio(ssl, BIO_next(buffer));
    BIO_pop(buffer);
    BIO_free(ngx_kafka_spare_buffer);
    ngx_kafka_spare_buffer = buffer;
}

static ssize_t
ngx_kafka_flush(kf_socket_t *socket)
{
    ngx_connection_t *c = socket->host;
    BIO              *buffer = SSL_get_wbio(c->ssl->connection);
    size_t            len = socket->encrypted;

    if (BIO_flush(buffer) == 1) {
        ngx_kafka_remove_buffer(c->ssl->connection);
        socket->encrypted = 0;
        return (ssize_t) len;
    }

    if (BIO_should_retry(buffer)) {
        c->write->ready = 0;
        return NGX_AGAIN;
    }

    c->write->error = 1;
    c->ssl->no_wait_shutdown = c->ssl->no_send_shutdown = 1;
    ngx_connection_error(c, ngx_socket_errno, "send() failed");

    return NGX_ERROR;
}

ssize_t
ngx_kafka_send_in_bulk(kf_socket_t *socket, u_char *bytes, size_t len)
{
    ngx_connection_t *c = socket->host;

    if (c->ssl == NULL) {
        return c->send(c, bytes, len);
    }

    SSL *ssl = c->ssl->connection;
    BIO *out = SSL_get_wbio(ssl);

    if (BIO_method_type(out) != BIO_TYPE_BUFFER) {
        /* With kernel TLS, OpenSSL must see the socket itself. */
        if (len <= SSL3_RT_MAX_PLAIN_LENGTH || BIO_get_ktls_send(out)) {
            return c->send(c, bytes, len);
        }

        if (!ngx_kafka_add_buffer(ssl)) {
            return NGX_ERROR;
        }

        /* Or nginx would take the buffer for OpenSSL's at a KeyUpdate, and resize it. */
        c->ssl->handshake_buffer_set = 1;
        socket->encrypted = 0;
    }

    if (socket->encrypted == 0) {
        ssize_t n = c->send(c, bytes, ngx_min(len, KF_SOCKET_BULK));

        if (n <= 0) {
            return n;
        }

        socket->encrypted = n;
    }

    return ngx_kafka_flush(socket);
}

/* nginx's own context leaves out ssl_crl, and caches and ticket keys outlive a reload. */
bool
ngx_kafka_confine_sessions(ngx_conf_t *cf)
{
#if (NGX_STREAM_SSL)
    ngx_stream_ssl_srv_conf_t *sscf =
        ngx_stream_conf_get_module_srv_conf(cf, ngx_stream_ssl_module);
    kf_uuid_t context = kf_uuid_random();

    return sscf->ssl.ctx == NULL || sscf->verify == 0
           || SSL_CTX_set_session_id_context(sscf->ssl.ctx, context.bytes,
                                             sizeof(context.bytes));
#else
    (void) cf;

    return true;
#endif
}

/* Under TLS 1.3 each resumption brings a new ticket, so a session may never end. */
bool
ngx_kafka_check_resumption(ngx_connection_t *c, X509 *certificate)
{
    SSL *ssl = c->ssl->connection;

    if (!SSL_session_reused(ssl)
        || X509_cmp_current_time(X509_get0_notAfter(certificate)) > 0) {
        return true;
    }

    ngx_log_error(NGX_LOG_INFO, c->log, 0,
                  "kafka: client resumed a TLS session whose certificate has expired");
    ngx_ssl_remove_cached_session(c->ssl->session_ctx, SSL_get0_session(ssl));

    return false;
}

#endif
