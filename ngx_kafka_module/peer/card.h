/* The peers' own APIs, and who a node is to its peers.  Only the event loop calls. */

#ifndef KF_CARD_H
#define KF_CARD_H

#include "node/node.h"

#include "protocol/schema_structs.h"
#include "peer/messages.def"
#include "protocol/schema_end.h"

/* Far from Kafka's keys. */
enum {
    KF_API_Hello = 20000,
    KF_API_Raft,
    KF_API_Command,
    KF_API_Enlist,
    KF_API_Census
};

extern const kf_api_t kf_hello_api, kf_raft_api;

kf_card_t kf_own_card(const kf_node_t *node);

/* Whether that is this node's cluster.  No node is in the zero one. */
bool kf_is_own_cluster(const kf_node_t *node, kf_uuid_t cluster_id);

/* Whether a certificate, in DER, is valid for the peer's host. */
bool kf_peer_owns(const kf_peer_t *peer, kf_str_t certificate);

#endif
