/*
 * How libraft reaches its peers: a socketpair for each stream, whose other end a worker
 * holds.  A write to a closed one raises SIGPIPE in this thread only, where it is
 * blocked.
 */

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "controller/quorum_private.h"

/* A peer's queue takes no further message at this size.  libraft sends them again. */
#define MAX_QUEUED_BYTES ((size_t) 1 << 20)
#define MESSAGE_COST     1024

/* A message is cut after the entry that reaches this size. */
#define MAX_ENTRIES_BYTES ((size_t) 1 << 20)

#define KNOCKS_PER_TURN 64

typedef struct {
    struct raft_io_send  request;
    struct raft_message  message; /* its entries or snapshot are libraft's until `done` */
    struct raft_io_send *original;
    raft_io_send_cb      done;
    kf_quorum_t         *quorum;
    kf_quorum_peer_t    *peer;
    size_t               cost;
    bool                 repeated;
} send_t;

typedef union {
    char           bytes[CMSG_SPACE(sizeof(int))];
    struct cmsghdr header;
} control_t;

kf_quorum_peer_t *
kf_quorum_peer(kf_quorum_t *quorum, raft_id id)
{
    kf_quorum_peer_t *peer = quorum->network.peers;

    while (peer != NULL && peer->id != id) {
        peer = peer->next;
    }

    if (peer == NULL && (peer = calloc(1, sizeof(*peer))) != NULL) {
        peer->id = id;
        snprintf(peer->address, sizeof(peer->address), "%llu", id);
        peer->next = quorum->network.peers;
        quorum->network.peers = peer;
    }

    return peer;
}

static size_t
cut_to_size(struct raft_message *message)
{
    size_t size = 0;

    if (message->type == RAFT_INSTALL_SNAPSHOT) {
        size = message->install_snapshot.data.len;

    } else if (message->type == RAFT_APPEND_ENTRIES) {
        struct raft_append_entries *append = &message->append_entries;
        unsigned                    count = 0;

        while (count < append->n_entries && size < MAX_ENTRIES_BYTES) {
            size += append->entries[count++].buf.len;
        }

        append->n_entries = count;
    }

    return size;
}

static void
sent(struct raft_io_send *request, int status)
{
    send_t      *send = request->data;
    kf_quorum_t *quorum = send->quorum;

    /*
     * Only a write shows that the worker has closed a stream, perhaps long ago.  Losing
     * the message would cost an election timeout, if it is a vote.
     */
    if (status == RAFT_IOERR && !send->repeated && !quorum->disk.closing) {
        send->repeated = true;

        if (quorum->inner.send(&quorum->io, request, &send->message, sent) == 0) {
            return;
        }
    }

    quorum->network.send_count--;
    send->peer->queued_bytes -= send->cost;
    send->done(send->original, status);
    free(send);
}

/* libraft asserts on an error from here, so a message that is not sent counts as lost. */
int
kf_quorum_send(struct raft_io *io, struct raft_io_send *request,
               const struct raft_message *message, raft_io_send_cb done)
{
    kf_quorum_t        *quorum = KF_QUORUM_OF(io, io);
    kf_quorum_peer_t   *peer = kf_quorum_peer(quorum, message->server_id);
    struct raft_message amended = *message;
    send_t             *send = NULL;

    if (peer == NULL || peer->queued_bytes >= MAX_QUEUED_BYTES
        || !kf_quorum_amend(quorum, &amended) || (send = malloc(sizeof(*send))) == NULL) {
        done(request, RAFT_NOCONNECTION);
        return 0;
    }

    /* libraft's own address may have been freed with an earlier configuration. */
    amended.server_address = peer->address;

    size_t cost = MESSAGE_COST + cut_to_size(&amended);

    *send = (send_t){{.data = send}, amended, request, done, quorum, peer, cost, false};
    peer->queued_bytes += cost;
    quorum->network.send_count++;

    if (quorum->inner.send(io, &send->request, &send->message, sent) != 0) {
        sent(&send->request, RAFT_NOCONNECTION);
    }

    return 0;
}

static void
free_stream(uv_handle_t *stream)
{
    raft_free(stream);
}

/* A stream for libraft to close and free.  Takes the descriptor, also if it fails. */
static uv_stream_t *
open_stream(kf_quorum_t *quorum, int fd)
{
    uv_pipe_t *pipe = raft_malloc(sizeof(*pipe));

    if (pipe != NULL) {
        uv_pipe_init(&quorum->loop, pipe, 0);

        if (uv_pipe_open(pipe, fd) == 0) {
            return (uv_stream_t *) pipe;
        }

        uv_close((uv_handle_t *) pipe, free_stream);
    }

    close(fd);

    return NULL;
}

static uint32_t
redial_ms(const kf_quorum_t *quorum)
{
    return quorum->options.election_timeout_ms / 10;
}

/* After an error libraft calls again, in redial_ms(). */
static int
transport_connect(struct raft_uv_transport *transport, struct raft_uv_connect *request,
                  raft_id id, const char *address, raft_uv_connect_cb connected)
{
    kf_quorum_t      *quorum = transport->impl;
    kf_quorum_peer_t *peer = kf_quorum_peer(quorum, id);
    int               ends[2];

    (void) address;

    if (peer == NULL || quorum->failed
        || (peer->dialled_ms != 0
            && kf_quorum_age_ms(quorum, peer->dialled_ms) < redial_ms(quorum))
        || !kf_quorum_may_dial(quorum)
        || socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends)
               != 0) {
        return RAFT_NOCONNECTION;
    }

    uv_stream_t *stream = open_stream(quorum, ends[0]);

    if (stream == NULL) {
        close(ends[1]);
        return RAFT_NOCONNECTION;
    }

    peer->dialled_ms = uv_now(&quorum->loop);
    kf_quorum_post(quorum, (kf_quorum_event_t){
                               .type = KF_QUORUM_DIAL, .raft_id = id, .fd = ends[1]});
    connected(request, stream, 0);

    return 0;
}

static struct msghdr
knock_message(struct iovec *body, control_t *control)
{
    return (struct msghdr){.msg_iov = body,
                           .msg_iovlen = 1,
                           .msg_control = control,
                           .msg_controllen = sizeof(*control)};
}

bool
kf_quorum_knock(int door, uint64_t raft_id, int fd)
{
    control_t     control = {0};
    struct iovec  body = {&raft_id, sizeof(raft_id)};
    struct msghdr message = knock_message(&body, &control);

    control.header.cmsg_len = CMSG_LEN(sizeof(fd));
    control.header.cmsg_level = SOL_SOCKET;
    control.header.cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(&control.header), &fd, sizeof(fd));

    return sendmsg(door, &message, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0;
}

/* Whether anybody had knocked. */
static bool
let_in(kf_quorum_t *quorum)
{
    uint64_t      id = 0;
    control_t     control = {0};
    struct iovec  body = {&id, sizeof(id)};
    struct msghdr message = knock_message(&body, &control);
    int           fd;

    if (recvmsg(quorum->options.door_fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC)
        <= 0) {
        return false;
    }

    /* At the limit of open files the kernel closes the stream; the peer dials again. */
    if (message.msg_controllen < CMSG_LEN(sizeof(fd))) {
        return true;
    }

    memcpy(&fd, CMSG_DATA(&control.header), sizeof(fd));

    /* libraft asserts that nobody has the id 0, or its own. */
    kf_quorum_peer_t *peer =
        id != 0 && id != quorum->id ? kf_quorum_peer(quorum, id) : NULL;

    if (peer == NULL) {
        close(fd);
        return true;
    }

    uv_stream_t *stream = open_stream(quorum, fd);

    if (stream != NULL) {
        quorum->network.accepted(&quorum->network.transport, id, peer->address, stream);
    }

    return true;
}

static void
door_readable(uv_poll_t *door, int status, int events)
{
    kf_quorum_t *quorum = KF_QUORUM_OF(door, network.door);

    (void) status;
    (void) events;

    for (int i = 0; i < KNOCKS_PER_TURN && let_in(quorum); i++) {
    }
}

static int
transport_init(struct raft_uv_transport *transport, raft_id id, const char *address)
{
    kf_quorum_t *quorum = transport->impl;

    (void) id;
    (void) address;

    raft_uv_set_connect_retry_delay(&quorum->io, redial_ms(quorum));

    return 0;
}

static int
transport_listen(struct raft_uv_transport *transport, raft_uv_accept_cb accepted)
{
    kf_quorum_t         *quorum = transport->impl;
    kf_quorum_network_t *network = &quorum->network;

    if (quorum->options.door_fd < 0) {
        return 0;
    }

    int error = uv_poll_init(&quorum->loop, &network->door, quorum->options.door_fd);

    if (error != 0) {
        kf_quorum_fail(quorum, "cannot wait for the metadata log's peers: %s",
                       uv_strerror(error));
        return 0;
    }

    network->accepted = accepted;
    network->door_open = true;
    uv_poll_start(&network->door, UV_READABLE, door_readable);

    return 0;
}

static void
door_closed(uv_handle_t *door)
{
    kf_quorum_network_t *network = &KF_QUORUM_OF(door, network.door)->network;

    network->closed(&network->transport);
}

static void
transport_close(struct raft_uv_transport *transport, raft_uv_transport_close_cb closed)
{
    kf_quorum_network_t *network = &((kf_quorum_t *) transport->impl)->network;

    if (network->door_open) {
        network->closed = closed;
        uv_close((uv_handle_t *) &network->door, door_closed);
    } else {
        closed(transport);
    }
}

void
kf_quorum_transport_init(kf_quorum_t *quorum)
{
    quorum->network.transport = (struct raft_uv_transport){
        .version = 1,
        .impl = quorum,
        .init = transport_init,
        .listen = transport_listen,
        .connect = transport_connect,
        .close = transport_close,
    };
}

void
kf_quorum_transport_free(kf_quorum_t *quorum)
{
    kf_quorum_peer_t *peer;

    while ((peer = quorum->network.peers) != NULL) {
        quorum->network.peers = peer->next;
        free(peer);
    }
}
