/*
 * Several TLS records in one system call.  Left to itself, OpenSSL makes a call for each
 * 16 KiB, and those cost more than the cipher.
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

#endif
