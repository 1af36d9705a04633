/*
 * A link to one peer that keeps itself open, on the event loop.  It is ready once the
 * peer has shown that it is the right node of our cluster, and then it takes errands.
 * When it is lost they fail, and it dials again.  It greets every few seconds at least.
 */

#ifndef KF_CHANNEL_H
#define KF_CHANNEL_H

#include "peer/card.h"
#include "session/link.h"

typedef struct kf_channel kf_channel_t;

/* The owner zeroes it, sets the first group of fields, and keeps it until it is closed.
 */
struct kf_channel {
    kf_node_t       *node;
    const kf_peer_t *peer;
    int64_t     timeout_ms; /* that the peer may be silent, beyond an errand's patience */
    kf_timer_t *news;       /* posted for a card, and for a loss */
    kf_uuid_t   retired_run_id; /* for the next greeting */

    bool      ready;
    unsigned  losses;
    bool      has_card; /* from this connection */
    kf_card_t card;     /* the last, also after a loss */
    int64_t   asked_ms; /* when that card was asked for */
    int64_t   heard_ms;
    char      problem[384]; /* why it is not ready; empty if nothing is known */

    kf_link_t          link;
    kf_timer_t         turn;
    kf_timer_t         retry;
    int64_t            pause_ms;
    int64_t            greeted_ms; /* 0 unless a greeting is out */
    bool               greeted;    /* on this connection */
    int64_t            dialled_ms;
    kf_hello_request_t hello;
    kf_errand_t        greeting;
    kf_arena_t         arena;
    char               rack[KF_MAX_RACK_LEN];
};

void kf_channel_open(kf_channel_t *channel);

/* Its errands fail.  Not from an errand's callback. */
void kf_channel_close(kf_channel_t *channel);

/* Asks for a fresh card, unless that is under way or the link is down. */
void kf_channel_greet(kf_channel_t *channel);

/* As kf_link_send(); also false unless it is ready. */
bool kf_channel_send(kf_channel_t *channel, kf_errand_t *errand, const void *in);

#endif
