/*
 * Whether a node can still trust its image.  Nobody tells one that is cut off that its
 * partitions have other leaders, so it goes by how long its peers have been silent.
 */

#ifndef KF_STANDING_H
#define KF_STANDING_H

#include "node/node.h"

typedef uint64_t kf_peer_set_t; /* bit i stands for options.peers.items[i] */

/* It keeps its address through reloads, for as long as that node is a peer. */
kf_bearing_t *kf_bearing_of(const kf_node_t *node, int32_t peer_id);

/* For the controller duty: that peer knew no more than this node at `asked_ms`. */
void kf_standing_note(kf_node_t *node, const kf_peer_t *peer, int64_t asked_ms);

/*
 * Those that have not shown it for half a session.  This node is fenced only after a
 * whole one.
 */
kf_peer_set_t kf_doubted_peers(const kf_node_t *node);

/*
 * Those that have neither shown it nor fetched for two sessions.  A controller in reach
 * would have taken a dead one out of every ISR by then.
 */
kf_peer_set_t kf_lost_peers(const kf_node_t *node);

/* Whether one of them may have been elected to lead it. */
bool kf_has_heir_among(const kf_node_t *node, const kf_partition_record_t *partition,
                       kf_peer_set_t set);

#endif
