#include "line.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <sys/param.h>
#include <unistd.h>

#define READ_SIZE       ((size_t) 128 << 10)
#define TLS_BUFFER_SIZE (132 << 10)
#define LOW_WATER       (256 << 10)
#define LOOKAHEAD       4096

void
fail(const char *what)
{
    fprintf(stderr, "%s: failed: %s (errno %d)\n", program_invocation_short_name, what,
            errno);
    ERR_print_errors_fp(stderr);
    exit(1);
}

SSL_CTX *
line_context(const SSL_METHOD *method)
{
    SSL_CTX *context = SSL_CTX_new(method);

    must(context && SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION)
             && SSL_CTX_set_ciphersuites(context, "TLS_AES_256_GCM_SHA384"),
         "set up TLS");
    SSL_CTX_set_read_ahead(context, 1);
    SSL_CTX_set_default_read_buffer_len(context, TLS_BUFFER_SIZE);

    return context;
}

void
line_open(line_t *line, int fd, SSL_CTX *context, bool is_server)
{
    *line =
        (line_t){fd, .bytes = aligned_alloc(64, 2 * MAX_FRAME), .is_server = is_server};
    must(line->bytes != NULL, "allocate");
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));

    if (context == NULL) {
        return;
    }

    /* Several records go in one write. */
    BIO *buffer = BIO_new(BIO_f_buffer());

    must((line->ssl = SSL_new(context)) != NULL
             && BIO_set_write_buffer_size(buffer, TLS_BUFFER_SIZE),
         "start TLS");
    SSL_set_bio(line->ssl, BIO_new_socket(fd, BIO_NOCLOSE),
                BIO_push(buffer, BIO_new_socket(fd, BIO_NOCLOSE)));
    must((is_server ? SSL_accept : SSL_connect)(line->ssl) == 1, "shake hands");
}

void
line_close(line_t *line)
{
    SSL_free(line->ssl);
    close(line->fd);
    free(line->bytes);
}

static size_t
missing(const line_t *line)
{
    size_t len = line->end - line->start;
    size_t whole = len < 4 ? 4 : 4 + (uint32_t) kf_get32(line->bytes + line->start);

    must(whole <= MAX_FRAME, "a frame of at most 2 MiB");

    return whole > len ? whole - len : 0;
}

/* As the broker does. */
static void
wake_seldom(line_t *line, bool seldom)
{
    if (line->is_server && line->wakes_seldom != seldom) {
        line->wakes_seldom = seldom;
        setsockopt(line->fd, SOL_SOCKET, SO_RCVLOWAT, &(int){seldom ? LOW_WATER : 1},
                   sizeof(int));
    }
}

bool
line_fill(line_t *line)
{
    line->end -= line->start;
    memmove(line->bytes, line->bytes + line->start, line->end);
    line->start = 0;

    while (missing(line) > 0) {
        wake_seldom(line, missing(line) > LOW_WATER + 2 * TLS_BUFFER_SIZE);

        uint8_t *to = line->bytes + line->end;
        size_t   len = missing(line) > READ_SIZE ? missing(line) + LOOKAHEAD : READ_SIZE;
        ssize_t  n =
            line->ssl ? SSL_read(line->ssl, to, (int) len) : recv(line->fd, to, len, 0);

        if (n <= 0) {
            return false;
        }

        line->end += n;
    }

    return true;
}

bool
line_has_more(const line_t *line)
{
    return line->ssl != NULL && SSL_has_pending(line->ssl);
}

uint8_t *
line_frame(line_t *line, size_t *len)
{
    uint8_t *frame = line->bytes + line->start;

    if (missing(line) > 0) {
        return NULL;
    }

    *len = kf_get32(frame);
    line->start += 4 + *len;

    return frame + 4;
}

void
line_send(line_t *line, const void *bytes, size_t len, bool more)
{
    if (line->ssl != NULL) {
        must(SSL_write(line->ssl, bytes, (int) len) == (int) len
                 && (more || BIO_flush(SSL_get_wbio(line->ssl)) == 1),
             "send");

    } else {
        must(send(line->fd, bytes, len, more ? MSG_MORE : 0) == (ssize_t) len, "send");
    }
}
