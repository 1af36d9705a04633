/*
 * A client that costs less than the servers that it loads.  It sends ready-made batches,
 * and checks every reply and every batch that it reads.
 *
 *     load produce|fetch|relay PORT TOPIC BATCHES COUNT [-t] [-c N] [-d N] [-p N] [-r N]
 *
 * `produce` sends the file's batch COUNT times with acks=all, to -p partitions, over -c
 * connections that each keep -d requests in flight.  `fetch` reads COUNT copies of that
 * batch from the start of each partition.  Both print the seconds taken.  -t is TLS.
 *
 * `relay` has COUNT records fall due, -r a second, and reads them on a second connection.
 * The file's nth batch has n records, for those that waited for a free request.  It
 * prints each record's delay in nanoseconds, from when it fell due until it was read.
 */

#include <fcntl.h>
#include <inttypes.h>
#include <netinet/in.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "line.h"
#include "storage/batch.h"

#define MAX_CONNECTIONS 200
#define MAX_BATCHES     256
#define HEADROOM        512 /* for a request's fields, before its batch */
#define FETCH_BYTES     (1 << 20)
#define SECOND_NS       1000000000LL
#define PATIENCE_MS     60000

static struct {
    int         port;
    const char *topic;
    int64_t     count;
    SSL_CTX    *tls;
    int         connections, depth, partitions, rate;
} options = {.connections = 1, .depth = 5, .partitions = 1, .rate = 10000};

/* Each has HEADROOM before it. */
static uint8_t *batches[MAX_BATCHES];
static int      batch_count;

static line_t lines[MAX_CONNECTIONS];
static int    poller;

static int64_t
now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);

    return now.tv_sec * SECOND_NS + now.tv_nsec;
}

static size_t
size_of(const uint8_t *batch)
{
    return KF_BATCH_PREFIX_SIZE + kf_get32(batch + KF_BATCH_LENGTH_AT);
}

static void
read_batches(const char *path)
{
    static uint8_t bytes[2 * MAX_FRAME];
    int            fd = open(path, O_RDONLY);
    ssize_t        len = read(fd, bytes, sizeof(bytes));

    must(len > 0, "read the batches");
    close(fd);

    for (uint8_t *at = bytes; at < bytes + len && batch_count < MAX_BATCHES;
         at += size_of(at)) {
        uint8_t *copy = malloc(HEADROOM + size_of(at));

        must(copy != NULL, "allocate");
        batches[batch_count++] = memcpy(copy + HEADROOM, at, size_of(at));
    }
}

static void
dial(int index)
{
    struct sockaddr_in address = {AF_INET, htons(options.port),
                                  .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int                fd = socket(AF_INET, SOCK_STREAM, 0);

    must(connect(fd, (struct sockaddr *) &address, sizeof(address)) == 0, "connect");
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO,
               &(struct timeval){.tv_sec = PATIENCE_MS / 1000}, sizeof(struct timeval));
    line_open(&lines[index], fd, options.tls, false);
    epoll_ctl(poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.fd = index}});
}

static uint8_t *
begin_request(uint8_t *fields, int16_t key, int16_t version)
{
    uint8_t *at = fields + 4;

    kf_give16(&at, key);
    kf_give16(&at, version);
    kf_give32(&at, 0);
    give_text(&at, "load", 4);

    return at;
}

static void
give_partition(uint8_t **at, int32_t partition)
{
    kf_give32(at, 1);
    give_text(at, options.topic, strlen(options.topic));
    kf_give32(at, 1);
    kf_give32(at, partition);
}

/* Leaves `at` after the one partition's error code. */
static void
take_partition(const uint8_t **at)
{
    must(kf_take32(at) == 1, "one topic in the reply");
    skip_text(at);
    *at += 8;

    int16_t error = kf_take16(at);

    if (error != 0) {
        fprintf(stderr, "load: the server answered with error %d\n", error);
        exit(1);
    }
}

/* As from a real producer, the time moves on, and the time index has work to do. */
static void
restamp(uint8_t *bytes)
{
    struct timespec now;
    kf_batch_t      batch;

    clock_gettime(CLOCK_REALTIME, &now);
    kf_batch_decode(bytes, &batch);

    int64_t now_ms = now.tv_sec * 1000 + now.tv_nsec / 1000000;

    if (batch.max_timestamp != now_ms) {
        batch.base_timestamp = batch.max_timestamp = now_ms;
        kf_batch_seal(bytes, &batch);
    }
}

static void
send_batch(line_t *line, int32_t partition, uint8_t *batch)
{
    uint8_t fields[HEADROOM], *at = begin_request(fields, PRODUCE_KEY, PRODUCE_VERSION);

    restamp(batch);
    kf_give16(&at, -1); /* transactional id */
    kf_give16(&at, -1); /* acks */
    kf_give32(&at, PATIENCE_MS);
    give_partition(&at, partition);
    kf_give32(&at, (int32_t) size_of(batch));

    size_t len = at - fields;

    kf_put32(fields, (int32_t) (len - 4 + size_of(batch)));
    line_send(line, memcpy(batch - len, fields, len), len + size_of(batch), false);
}

/* Reads at least one, and gives their number. */
static int
take_acknowledgements(line_t *line)
{
    const uint8_t *at;
    size_t         len;
    int            count = 0;

    do {
        must(line_fill(line), "read a reply");

        for (; (at = line_frame(line, &len)) != NULL; count++) {
            at += 4;
            take_partition(&at);
        }
    } while (line_has_more(line));

    return count;
}

static void
produce(void)
{
    struct epoll_event events[MAX_CONNECTIONS];
    int64_t            sent = 0, acknowledged = 0;

    for (; sent < MIN(options.count, (int64_t) options.connections * options.depth);
         sent++) {
        send_batch(&lines[sent % options.connections],
                   (int32_t) (sent % options.partitions), batches[0]);
    }

    while (acknowledged < options.count) {
        int ready = epoll_wait(poller, events, MAX_CONNECTIONS, PATIENCE_MS);

        must(ready > 0, "wait for a reply");

        for (int i = 0; i < ready; i++) {
            line_t *line = &lines[events[i].data.fd];

            for (int n = take_acknowledgements(line); n > 0; n--, acknowledged++) {
                if (sent < options.count) {
                    send_batch(line, (int32_t) (sent++ % options.partitions), batches[0]);
                }
            }
        }
    }
}

static void
send_fetch(line_t *line, int32_t partition, int64_t offset)
{
    uint8_t fields[HEADROOM], *at = begin_request(fields, FETCH_KEY, FETCH_VERSION);

    kf_give32(&at, -1);  /* replica */
    kf_give32(&at, 500); /* wait */
    kf_give32(&at, 1);   /* least bytes */
    kf_give32(&at, FETCH_BYTES);
    *at++ = 0;          /* isolation */
    kf_give32(&at, 0);  /* session */
    kf_give32(&at, -1); /* its epoch */
    give_partition(&at, partition);
    kf_give32(&at, -1); /* leader epoch */
    kf_give64(&at, offset);
    kf_give64(&at, -1); /* log start */
    kf_give32(&at, FETCH_BYTES);
    kf_give32(&at, 0); /* forgotten topics */
    kf_give16(&at, 0); /* rack */
    kf_put32(fields, (int32_t) (at - fields - 4));
    line_send(line, fields, at - fields, false);
}

/* The offset after the reply's whole batches, each of which must be one of the file's. */
static int64_t
take_records(line_t *line, int64_t offset)
{
    size_t len;

    must(line_fill(line), "read a reply");

    const uint8_t *at = line_frame(line, &len) + 14;
    kf_batch_t     batch;

    take_partition(&at);
    at += 32; /* three offsets, no aborted transactions, the preferred replica */

    for (len = kf_take32(&at); len >= KF_BATCH_HEADER_SIZE && size_of(at) <= len;
         len -= batch.size, at += batch.size) {
        kf_batch_decode(at, &batch);

        const uint8_t *sent = batches[MAX(MIN(batch.record_count, batch_count), 1) - 1];

        must(batch.base_offset == offset && batch.size == size_of(sent)
                 && memcmp(at + KF_BATCH_HEADER_SIZE, sent + KF_BATCH_HEADER_SIZE,
                           batch.size - KF_BATCH_HEADER_SIZE)
                        == 0,
             "read what was written");
        offset += batch.record_count;
    }

    return offset;
}

static void
fetch(void)
{
    kf_batch_t batch;

    kf_batch_decode(batches[0], &batch);

    for (int32_t partition = 0; partition < options.partitions; partition++) {
        for (int64_t offset = 0, before; offset < options.count * batch.record_count;) {
            send_fetch(lines, partition, before = offset);
            must((offset = take_records(lines, offset)) > before, "read every record");
        }
    }
}

static void
relay(void)
{
    int64_t *delays = calloc(options.count + 1, sizeof(*delays));
    int64_t  period = SECOND_NS / options.rate, began = now_ns(), sent = 0, offset = 0;
    int      in_flight = 0;

    must(delays != NULL, "allocate");
    prctl(PR_SET_TIMERSLACK, 1);
    send_fetch(&lines[1], 0, 0);

    while (offset < options.count || in_flight > 0) {
        int64_t due = MIN((now_ns() - began) / period + 1, options.count) - sent;

        if (due > 0 && in_flight < options.depth) {
            due = MIN(due, batch_count);
            send_batch(lines, 0, batches[due - 1]);
            sent += due;
            in_flight++;
        }

        bool    paced = sent < options.count && in_flight < options.depth;
        int64_t wait = paced ? MAX(began + sent * period - now_ns(), 0) : 60 * SECOND_NS;
        struct epoll_event event;

        if (epoll_pwait2(poller, &event, 1,
                         &(struct timespec){wait / SECOND_NS, wait % SECOND_NS}, NULL)
            != 1) {
            must(paced, "wait for a reply");

        } else if (event.data.fd == 0) {
            in_flight -= take_acknowledgements(lines);

        } else {
            int64_t next = take_records(&lines[1], offset), now = now_ns();

            for (; offset < MIN(next, options.count); offset++) {
                delays[offset] = now - began - offset * period;
            }

            send_fetch(&lines[1], 0, offset);
        }
    }

    for (offset = 0; offset < options.count; offset++) {
        printf("%" PRId64 "\n", delays[offset]);
    }

    free(delays);
}

static void
read_options(int argc, char **argv)
{
    for (int letter; (letter = getopt(argc, argv, "tc:d:p:r:")) != -1;) {
        must(letter != '?', "read the options");

        if (letter == 't') {
            options.tls = line_context(TLS_client_method());
        } else {
            *(letter == 'c'   ? &options.connections
              : letter == 'd' ? &options.depth
              : letter == 'p' ? &options.partitions
                              : &options.rate) = (int) strtol(optarg, NULL, 10);
        }
    }

    must(argc - optind == 5 && options.connections <= MAX_CONNECTIONS,
         "usage: load produce|fetch|relay PORT TOPIC BATCHES COUNT [options]");
    options.port = (int) strtol(argv[optind + 1], NULL, 10);
    options.topic = argv[optind + 2];
    read_batches(argv[optind + 3]);
    options.count = strtoll(argv[optind + 4], NULL, 10);
}

int
main(int argc, char **argv)
{
    read_options(argc, argv);

    bool relays = strcmp(argv[optind], "relay") == 0;

    poller = epoll_create1(0);

    for (int i = 0; i < (relays ? 2 : options.connections); i++) {
        dial(i);
    }

    int64_t began = now_ns();

    if (relays) {
        relay();
        return 0;
    }

    (strcmp(argv[optind], "fetch") == 0 ? fetch : produce)();
    printf("%.6f\n", (double) (now_ns() - began) / SECOND_NS);

    return 0;
}
