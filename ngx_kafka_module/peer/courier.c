#include "peer/courier.h"

#include <stdlib.h>
#include <unistd.h>

#define PIECE_SIZE                                                                       \
    ((size_t) 60 << 10) /* which the peer does not count as a large request */

static void
end(kf_courier_t *courier)
{
    courier->ended = true;
    kf_socket_close(&courier->socket);
    kf_channel_close(&courier->channel);
    kf_timer_stop(&courier->turn);
}

static void
sent(kf_errand_t *errand, bool ok)
{
    kf_courier_t *courier = KF_OWNER(errand, kf_courier_t, errand);

    (void) ok; /* a failure is the channel's loss */
    courier->sending = false;
    kf_arena_free(&courier->arena);
    kf_timer_post(&courier->turn);
}

/* False once the stream is over. */
static bool
send_piece(kf_courier_t *courier)
{
    static uint8_t piece[PIECE_SIZE];

    ssize_t n = kf_socket_recv(&courier->socket, piece, sizeof(piece));

    if (n <= 0) {
        return n == KF_SOCKET_AGAIN;
    }

    kf_raft_request_t in = {
        (int64_t) courier->sender, (int64_t) courier->receiver, {(char *) piece, n}};

    courier->arena = (kf_arena_t){.limit = SIZE_MAX};
    courier->errand = (kf_errand_t){&kf_raft_api, 0, &courier->arena, .done = sent};

    if (!(courier->sending = kf_channel_send(&courier->channel, &courier->errand, &in))) {
        kf_arena_free(&courier->arena);
    }

    return courier->sending;
}

static void
take_turn(kf_timer_t *turn)
{
    kf_courier_t *courier = KF_OWNER(turn, kf_courier_t, turn);

    if (courier->channel.losses > 0
        || (courier->channel.ready && !courier->sending && !send_piece(courier))) {
        end(courier);
    }
}

static void
socket_ready(kf_socket_t *socket)
{
    kf_timer_post(&KF_OWNER(socket, kf_courier_t, socket)->turn);
}

kf_courier_t *
kf_courier_new(int fd, uint64_t sender, uint64_t receiver)
{
    kf_courier_t *courier = malloc(sizeof(*courier));

    if (courier == NULL) {
        close(fd);
        return NULL;
    }

    *courier = (kf_courier_t){sender, receiver, kf_now_ms(), .socket.ready = socket_ready,
                              .turn.fire = take_turn};
    courier->ended = !kf_socket_adopt(&courier->socket, fd);

    return courier;
}

void
kf_courier_start(kf_courier_t *courier, kf_node_t *node, const kf_peer_t *peer,
                 int64_t timeout_ms)
{
    courier->channel.node = node;
    courier->channel.peer = peer;
    courier->channel.timeout_ms = timeout_ms;
    courier->channel.news = &courier->turn;
    kf_channel_open(&courier->channel);
}

void
kf_courier_free(kf_courier_t *courier)
{
    end(courier);
    free(courier);
}
