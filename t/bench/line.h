/*
 * A blocking loopback connection that carries Kafka's frames, for the floor and the load
 * generator.  Any failure ends the program with a message.
 */

#ifndef LINE_H
#define LINE_H

#include <openssl/ssl.h>
#include <stdbool.h>

#include "storage/bytes.h"

/* The last versions whose fields have fixed sizes. */
#define PRODUCE_KEY     0
#define PRODUCE_VERSION 8
#define FETCH_KEY       1
#define FETCH_VERSION   11

#define MAX_FRAME ((size_t) 2 << 20)

typedef struct {
    int      fd;
    SSL     *ssl;
    uint8_t *bytes;
    size_t   start;
    size_t   end;
    bool     is_server;
    bool     wakes_seldom;
} line_t;

_Noreturn void fail(const char *what);

static inline void
must(bool ok, const char *what)
{
    if (!ok) {
        fail(what);
    }
}

/* TLS 1.3 with one cipher, so that all servers do the same work. */
SSL_CTX *line_context(const SSL_METHOD *method);

/* Takes over a connected socket.  `context` is NULL for plaintext. */
void line_open(line_t *line, int fd, SSL_CTX *context, bool is_server);
void line_close(line_t *line);

/* Waits until a frame is whole.  False at the end. */
bool line_fill(line_t *line);

/* Whether bytes wait where epoll cannot see them. */
bool line_has_more(const line_t *line);

/* The next frame after its length, or NULL.  It stays in place until the next fill. */
uint8_t *line_frame(line_t *line, size_t *len);

/* With `more`, the bytes may be held back until the next call. */
void line_send(line_t *line, const void *bytes, size_t len, bool more);

static inline void
give_text(uint8_t **at, const void *text, size_t len)
{
    kf_give16(at, (int16_t) len);
    *at = mempcpy(*at, text, len);
}

static inline void
skip_text(const uint8_t **at)
{
    int16_t len = kf_take16(at);

    *at += len > 0 ? len : 0;
}

#endif
