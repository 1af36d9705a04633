/*
 * Carries one of libraft's streams from a local socket to a peer, on the event loop.  At
 * any trouble it closes the socket, and libraft opens another.
 */

#ifndef KF_COURIER_H
#define KF_COURIER_H

#include "peer/channel.h"

typedef struct kf_courier {
    uint64_t sender;
    uint64_t receiver;
    int64_t  made_ms;
    unsigned losses; /* the owner's note */
    bool     ended;

    kf_socket_t  socket;
    kf_channel_t channel; /* has no peer until it starts */
    kf_timer_t   turn;
    kf_errand_t  errand;
    kf_arena_t   arena;
    bool         sending;
    LIST_ENTRY(kf_courier) link;
} kf_courier_t;

/* Owns `fd`, even if it gives NULL. */
kf_courier_t *kf_courier_new(int fd, uint64_t sender, uint64_t receiver);

void kf_courier_start(kf_courier_t *courier, kf_node_t *node, const kf_peer_t *peer,
                      int64_t timeout_ms);
void kf_courier_free(kf_courier_t *courier);

#endif
