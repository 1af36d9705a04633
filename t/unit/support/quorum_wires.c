/* What workers and the network do between quorums: carry streams, or fail to. */

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "quorum_rig.h"

#define MAX_STREAMS 256
#define IDLE_MS     2

typedef struct {
    wire_state_t state;
    size_t       budget; /* 0 for none */
} wire_t;

typedef struct {
    wire_t *wire; /* NULL for a free one */
    int     source, sink;
    size_t  start, end;
    uint8_t bytes[65536];
} stream_t;

static wire_t   wires[MEMBERS][MEMBERS];
static stream_t streams[MAX_STREAMS];

static wire_t *
wire_of(const member_t *from, const member_t *to)
{
    return &wires[from - members][to - members];
}

static void
close_stream(stream_t *stream)
{
    close(stream->source);
    close(stream->sink);
    stream->wire = NULL;
}

void
wire_set(const member_t *from, const member_t *to, wire_state_t state)
{
    wire_of(from, to)->state = state;

    for (stream_t *stream = streams; stream < streams + MAX_STREAMS; stream++) {
        if (stream->wire == wire_of(from, to) && state == WIRE_CUT) {
            close_stream(stream);
        }
    }
}

void
wire_set_all(const member_t *member, wire_state_t state)
{
    for (const member_t *other = members; other < members + MEMBERS; other++) {
        wire_set(member, other, state);
        wire_set(other, member, state);
    }
}

void
wire_cut_after(const member_t *from, const member_t *to, size_t bytes)
{
    wire_of(from, to)->budget = bytes;
}

void
wires_dial(member_t *from, uint64_t to_id, int fd)
{
    member_t *to = &members[(to_id - 1) % MEMBERS];
    stream_t *stream = streams;
    int       ends[2];

    if (to->scripted) {
        close(to->inbox);
        to->inbox = fd;
        return;
    }

    if (to->id != to_id || to->quorum == NULL || wire_of(from, to)->state == WIRE_CUT) {
        close(fd);
        return;
    }

    while (stream->wire != NULL) {
        assert_true(++stream < streams + MAX_STREAMS);
    }

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    assert_true(kf_quorum_knock(to->door[1], from->id, ends[0]));
    close(ends[0]);

    stream->wire = wire_of(from, to);
    stream->source = fd;
    stream->sink = ends[1];
    stream->start = stream->end = 0;
}

/* Whether the stream goes on. */
static bool
carry(stream_t *stream)
{
    wire_t *wire = stream->wire;

    if (stream->start == stream->end) {
        ssize_t len = read(stream->source, stream->bytes, sizeof(stream->bytes));

        if (len <= 0) {
            return len < 0 && errno == EAGAIN;
        }

        stream->start = 0;
        stream->end = (size_t) len;
    }

    size_t  len = stream->end - stream->start;
    bool    last = wire->budget != 0 && wire->budget <= len;
    ssize_t sent = send(stream->sink, stream->bytes + stream->start,
                        last ? wire->budget : len, MSG_NOSIGNAL);

    if (last) {
        wire->budget = 0;
        return false;
    }

    if (sent < 0) {
        return errno == EAGAIN;
    }

    stream->start += (size_t) sent;
    wire->budget -= wire->budget != 0 ? (size_t) sent : 0;

    return true;
}

void
wires_carry(int event_fd)
{
    struct pollfd watched[MAX_STREAMS + 1];
    eventfd_t     count;

    for (size_t i = 0; i < MAX_STREAMS; i++) {
        const stream_t *stream = &streams[i];

        if (stream->wire == NULL || stream->wire->state != WIRE_OPEN) {
            watched[i] = (struct pollfd){-1, 0, 0};
        } else if (stream->start == stream->end) {
            watched[i] = (struct pollfd){stream->source, POLLIN, 0};
        } else {
            watched[i] = (struct pollfd){stream->sink, POLLOUT, 0};
        }
    }

    watched[MAX_STREAMS] = (struct pollfd){event_fd, POLLIN, 0};
    poll(watched, MAX_STREAMS + 1, IDLE_MS);
    eventfd_read(event_fd, &count);

    for (size_t i = 0; i < MAX_STREAMS; i++) {
        if (watched[i].revents != 0 && !carry(&streams[i])) {
            close_stream(&streams[i]);
        }
    }
}

void
wires_close(void)
{
    for (const member_t *member = members; member < members + MEMBERS; member++) {
        wire_set_all(member, WIRE_CUT);
    }

    for (size_t i = 0; i < (size_t) MEMBERS * MEMBERS; i++) {
        wires[i / MEMBERS][i % MEMBERS] = (wire_t){WIRE_OPEN, 0};
    }
}
