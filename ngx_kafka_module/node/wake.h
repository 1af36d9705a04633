/* Wake-ups between workers, for node.c. */

#ifndef KF_WAKE_H
#define KF_WAKE_H

#include "node/node.h"

/* The store's `changed`. */
void kf_wake_watchers(kf_store_t *store, kf_head_t *head);

/* The `ready` of the seat's eventfd. */
void kf_wake_receive(kf_socket_t *waker);

/* After a worker's death: delivers what it was in the middle of. */
void kf_wake_catch_up(kf_node_t *node);

#endif
