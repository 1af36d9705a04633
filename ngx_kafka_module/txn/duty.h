/*
 * The transaction coordinator's duty, on the event loop: a coordinator's host, which also
 * carries out the machine's orders for markers.
 */

#ifndef KF_TXN_DUTY_H
#define KF_TXN_DUTY_H

#include "coordinator/duty.h"
#include "txn/delivery.h"

typedef struct {
    kf_coordinator_duty_t host; /* tend it as any other */
    kf_depot_t            depot;
    int64_t               last_ticket;
    bool                  stopping;
    TAILQ_HEAD(, kf_delivery) deliveries;
} kf_txn_duty_t;

/* `duty` is zeroed.  `groups` reaches this node's group coordinator. */
void kf_txn_duty_init(kf_txn_duty_t *duty, kf_node_t *node, kf_mailbox_t *groups);

/* For an exiting worker, until it gives true. */
bool kf_txn_duty_retire(kf_txn_duty_t *duty);

#endif
