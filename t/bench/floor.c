/*
 * The least that any broker must do: receive, checksum and write, or send from the page
 * cache.  It answers only the requests of load.c, with one thread and a file for each
 * partition, and keeps no index, no metadata and no producers.
 *
 *     floor FOLDER PORT TLS_PORT CERTIFICATE KEY [sync]
 */

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "line.h"
#include "storage/batch.h"

#define MAX_CLIENTS 256
#define MAX_BATCHES (1 << 20)
#define MAX_LOGS    16
#define CHUNK_SIZE  ((size_t) 127 << 10)

typedef struct {
    int64_t offset;
    off_t   position;
} point_t;

typedef struct {
    int     file;
    bool    unsynced;
    size_t  count;
    point_t points[MAX_BATCHES]; /* where each batch begins, and the next will */
} log_t;

typedef struct {
    line_t   line;
    uint8_t  replies[4096];
    uint8_t *at;

    log_t  *fetching;
    int64_t offset;
    size_t  max_bytes;
} client_t;

static client_t  clients[MAX_CLIENTS];
static client_t *parked;
static log_t     logs[MAX_LOGS];

/* Copies the correlation id, topic and partition, and leaves `in` after them. */
static log_t *
begin_reply(client_t *client, const uint8_t *frame, size_t between, const uint8_t **in)
{
    const uint8_t *topic = *in;

    *in += 4;
    skip_text(in);
    *in += 8;
    client->at = mempcpy(client->at + 4, frame + 4, 4);
    client->at = (uint8_t *) memset(client->at, 0, between) + between;
    client->at = mempcpy(client->at, topic, *in - topic);
    kf_give16(&client->at, 0);

    return &logs[(uint32_t) kf_get32(*in - 4) % MAX_LOGS];
}

static void
produce(client_t *client, uint8_t *frame, const uint8_t *in)
{
    uint8_t   *reply = client->at;
    kf_batch_t batch;

    skip_text(&in);
    in += 6; /* acks, timeout */

    log_t   *log = begin_reply(client, frame, 0, &in);
    point_t *end = &log->points[log->count];
    uint8_t *bytes = frame + (in + 4 - frame);

    kf_batch_decode(bytes, &batch);
    must(kf_batch_intact(bytes, &batch) && ++log->count < MAX_BATCHES, "take a batch");
    kf_batch_place(bytes, end->offset, 0);
    must(pwrite(log->file, bytes, batch.size, end->position) == batch.size, "write");

    kf_give64(&client->at, end->offset);
    kf_give64(&client->at, -1); /* append time */
    kf_give64(&client->at, 0);  /* log start */
    kf_give32(&client->at, 0);  /* record errors */
    kf_give16(&client->at, -1); /* message */
    kf_give32(&client->at, 0);  /* throttle */
    kf_put32(reply, (int32_t) (client->at - reply - 4));

    end[1] = (point_t){end->offset + batch.record_count, end->position + batch.size};
    log->unsynced = true;
}

static void
fetch(client_t *client, const uint8_t *frame, const uint8_t *in)
{
    in += 25; /* replica, wait, limits, isolation, session */
    client->fetching = begin_reply(client, frame, 10, &in);
    client->offset = kf_get64(in + 4);
    client->max_bytes = kf_get32(in + 20);
    parked = client;
}

static int
by_offset(const void *offset, const void *point)
{
    int64_t a = *(const int64_t *) offset, b = ((const point_t *) point)->offset;

    return (a > b) - (a < b);
}

static void
send_records(line_t *line, int file, off_t position, size_t len)
{
    static uint8_t chunk[CHUNK_SIZE] __attribute__((aligned(64)));

    for (ssize_t n; len > 0; len -= n, position += n) {
        n = line->ssl ? pread(file, chunk, MIN(len, sizeof(chunk)), position)
                      : sendfile(line->fd, file, &(off_t){position}, len);
        must(n > 0, "read");

        if (line->ssl != NULL) {
            line_send(line, chunk, n, false);
        }
    }
}

static void
answer_fetch(client_t *client)
{
    const log_t   *log = client->fetching;
    const point_t *end = &log->points[log->count];
    const point_t *from =
        bsearch(&client->offset, log->points, log->count, sizeof(*from), by_offset);

    must(from != NULL, "find the offset");

    size_t len = MIN((size_t) (end->position - from->position), client->max_bytes);

    kf_give64(&client->at, end->offset); /* high watermark */
    kf_give64(&client->at, end->offset); /* stable offset */
    kf_give64(&client->at, 0);           /* log start */
    kf_give32(&client->at, -1);          /* aborted transactions */
    kf_give32(&client->at, -1);          /* preferred replica */
    kf_give32(&client->at, (int32_t) len);
    kf_put32(client->replies, (int32_t) (client->at - client->replies - 4 + len));
    line_send(&client->line, client->replies, client->at - client->replies, true);
    send_records(&client->line, log->file, from->position, len);
    client->at = client->replies;
    client->fetching = NULL;
}

static void
serve(client_t *client)
{
    uint8_t *frame;
    size_t   len;

    do {
        if (!line_fill(&client->line)) {
            line_close(&client->line);
            parked = parked == client ? NULL : parked;
            client->at = NULL;
            return;
        }

        while ((frame = line_frame(&client->line, &len)) != NULL) {
            const uint8_t *in = frame + 8;

            skip_text(&in);

            if (kf_get16(frame) == PRODUCE_KEY) {
                produce(client, frame, in);
            } else {
                fetch(client, frame, in);
            }
        }
    } while (line_has_more(&client->line));
}

static void
watch(int poller, int fd)
{
    must(fd >= 0 && fd < MAX_CLIENTS
             && epoll_ctl(poller, EPOLL_CTL_ADD, fd,
                          &(struct epoll_event){EPOLLIN, {.fd = fd}})
                    == 0,
         "watch a socket");
}

static int
listen_on(int poller, const char *port)
{
    struct sockaddr_in address = {AF_INET, htons(strtol(port, NULL, 10)),
                                  .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int                fd = socket(AF_INET, SOCK_STREAM, 0);

    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    must(bind(fd, (struct sockaddr *) &address, sizeof(address)) == 0
             && listen(fd, MAX_CLIENTS) == 0,
         "listen");
    watch(poller, fd);

    return fd;
}

static int
welcome(int poller, int listener, SSL_CTX *context)
{
    int fd = accept(listener, NULL, NULL);

    watch(poller, fd);
    clients[fd].at = clients[fd].replies;
    clients[fd].fetching = NULL;
    line_open(&clients[fd].line, fd, context, true);

    if (line_has_more(&clients[fd].line)) {
        serve(&clients[fd]);
    }

    return fd;
}

static void
send_replies(const struct epoll_event *events, int count)
{
    if (parked != NULL
        && parked->offset < parked->fetching->points[parked->fetching->count].offset) {
        answer_fetch(parked);
        parked = NULL;
    }

    for (int i = 0; i < count; i++) {
        client_t *client = &clients[events[i].data.fd];

        if (client->at != NULL && client->at != client->replies && !client->fetching) {
            line_send(&client->line, client->replies, client->at - client->replies,
                      false);
            client->at = client->replies;
        }
    }
}

static void
make_files(const char *folder)
{
    for (int i = 0; i < MAX_LOGS; i++) {
        char path[PATH_MAX];

        snprintf(path, sizeof(path), "%s/%d", folder, i);
        logs[i].file = open(path, O_RDWR | O_CREAT | O_EXCL, 0600);
        must(logs[i].file >= 0, "make a file");
    }
}

int
main(int argc, char **argv)
{
    must(argc == 6 || argc == 7,
         "usage: floor FOLDER PORT TLS_PORT CERTIFICATE KEY [sync]");

    SSL_CTX *context = line_context(TLS_server_method());
    int      poller = epoll_create1(0);

    must(SSL_CTX_use_certificate_chain_file(context, argv[4])
             && SSL_CTX_use_PrivateKey_file(context, argv[5], SSL_FILETYPE_PEM),
         "load the certificate");
    make_files(argv[1]);

    int secure = listen_on(poller, argv[3]), plain = listen_on(poller, argv[2]);

    for (;;) {
        struct epoll_event events[MAX_CLIENTS];
        int                count = epoll_wait(poller, events, MAX_CLIENTS, -1);

        for (int i = 0; i < count; i++) {
            int fd = events[i].data.fd;

            if (fd == plain || fd == secure) {
                events[i].data.fd = welcome(poller, fd, fd == secure ? context : NULL);
            } else {
                serve(&clients[fd]);
            }
        }

        for (log_t *log = logs; argc == 7 && log < logs + MAX_LOGS; log++) {
            must(!log->unsynced || fdatasync(log->file) == 0, "sync");
            log->unsynced = false;
        }

        send_replies(events, count);
    }
}
