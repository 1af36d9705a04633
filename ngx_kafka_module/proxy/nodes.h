/*
 * Where an upstream's brokers are, as its Metadata replies say.  Workers share the table,
 * and it outlives reloads.  Each reads a copy of its own, on the event loop.
 *
 * Nobody takes a lock.  A table that two wrote at once, or whose writer died, fails its
 * checksum; then workers keep what they had, and the next Metadata mends it.
 */

#ifndef KF_NODES_H
#define KF_NODES_H

#include "protocol/apis.h"
#include "session/advertise.h"

#define KF_MAX_NODES 1024

typedef struct kf_nodes kf_nodes_t;

typedef enum {
    KF_NODE_UNKNOWN,
    KF_NODE_GONE, /* it was listed once */
    KF_NODE_LISTED
} kf_standing_t;

/* In the master.  NULL with `errno` set. */
kf_nodes_t *kf_nodes_create(void);
void        kf_nodes_destroy(kf_nodes_t *nodes);

void kf_nodes_learn(kf_nodes_t *nodes, kf_node_endpoint_array_t brokers);

/* Gives the last known address, unless the node is unknown. */
kf_standing_t kf_nodes_find(kf_nodes_t *nodes, int32_t node_id, kf_address_t *address);

size_t kf_nodes_listed(kf_nodes_t *nodes);
bool   kf_nodes_have_host(kf_nodes_t *nodes, kf_str_t host);

/* These two count the replies that it has learnt from, and those that changed it. */
uint64_t kf_nodes_lessons(const kf_nodes_t *nodes);
uint64_t kf_nodes_changes(const kf_nodes_t *nodes);

/* Gives one caller in each interval the turn to ask the upstream. */
bool kf_nodes_take_turn(kf_nodes_t *nodes, int64_t now_ms, int64_t interval_ms);

/* Whether the upstream was last seen to want SASL. */
bool kf_nodes_want_logins(const kf_nodes_t *nodes);
void kf_nodes_note_logins(kf_nodes_t *nodes, bool wanted);

#endif
