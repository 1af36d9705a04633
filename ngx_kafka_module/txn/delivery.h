/*
 * One order for markers, on its way to the leaders of its partitions, on the event loop.
 * It goes in rounds: each asks the leader of every partition that still lacks its marker.
 */

#ifndef KF_DELIVERY_H
#define KF_DELIVERY_H

#include "peer/switchboard.h"
#include "txn/machine.h"
#include "txn/marking.h"

/* What all deliveries of a duty use. */
typedef struct {
    kf_node_t       *node;
    kf_mailbox_t    *groups;
    kf_switchboard_t peers;
    kf_timer_t      *wake; /* posted when a leader has answered */
} kf_depot_t;

typedef struct kf_leg kf_leg_t;

typedef struct kf_delivery {
    kf_arena_t     arena; /* which holds the delivery */
    kf_txn_order_t order; /* with the partitions that are left */

    /* The duty's own. */
    int64_t ticket;
    int64_t decided_offset;
    int64_t next_round_ms;
    int64_t pause_ms;
    TAILQ_ENTRY(kf_delivery) link;

    bool in_doubt; /* a marker of some round may yet be written; the duty clears it */
    bool in_round;
    kf_arena_t round;
    KF_ARRAY_OF(kf_leg_t) legs;
} kf_delivery_t;

/* Copies the order.  NULL without memory. */
kf_delivery_t *kf_delivery_new(const kf_txn_order_t *order);
void           kf_delivery_free(kf_delivery_t *delivery); /* not in a round */

void kf_delivery_start_round(kf_delivery_t *delivery, kf_depot_t *depot);

/* Ends the round if every leader has answered, and says so. */
bool kf_delivery_end_round(kf_delivery_t *delivery);

/* Cuts this node's part of the round short. */
void kf_delivery_cancel(kf_delivery_t *delivery);

/* Between rounds: whether every partition has its marker, or is gone. */
bool kf_delivery_is_done(const kf_delivery_t *delivery);

#endif
