/*
 * The other nodes as the controller duty sees them, on the event loop.  It greets each a
 * few times a second, and carries libraft's streams to them.
 */

#ifndef KF_FELLOWS_H
#define KF_FELLOWS_H

#include "controller/replica.h"
#include "peer/courier.h"

/* A card that this node has yet to catch up with. */
typedef struct {
    int64_t index;
    int64_t since_ms; /* 0 if there is none */
    bool    for_all;
} kf_goal_t;

typedef struct {
    kf_channel_t channel;
    kf_goal_t    goal;
    int64_t      ready_ms; /* when it last was */
    int64_t      awake_ms; /* when a card last said so */
    uint32_t     reported; /* a checksum of its problem, or 0 */
    kf_uuid_t    refused_run_id;
    size_t       commands; /* that it has yet to answer */
} kf_fellow_t;

/* Zeroed, it is closed. */
typedef struct {
    kf_node_t *node;
    KF_ARRAY_OF(kf_fellow_t) all;
    int64_t opened_ms;
    bool    reported_foreign;
    bool    reported_tie;
    LIST_HEAD(, kf_courier) couriers;
} kf_fellows_t;

/*
 * Opens the channels once the directory is known, greets, logs, and vets the node.
 * The controller is this node if it `leads`, and otherwise has that raft id.
 */
void kf_fellows_tend(kf_fellows_t *fellows, kf_node_t *node, bool leads,
                     uint64_t leader_id);
void kf_fellows_close(kf_fellows_t *fellows);

/* NULL unless one that is ready has that raft id. */
kf_fellow_t *kf_fellows_find(kf_fellows_t *fellows, uint64_t raft_id);

/* Takes `fd`, and carries its bytes to that member. */
void kf_fellows_dial(kf_fellows_t *fellows, kf_node_t *node, uint64_t raft_id, int fd);

/* For an empty node.  False while it can neither found a cluster nor join one. */
bool kf_fellows_plan(kf_fellows_t *fellows, kf_plan_t *plan);

#endif
