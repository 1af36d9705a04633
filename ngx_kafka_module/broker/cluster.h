/* What several replies say about the cluster.  The texts are in the request's memory. */

#ifndef KF_CLUSTER_H
#define KF_CLUSTER_H

#include "broker/call.h"

/* With no authorizer, every operation that applies to the resource; a bit for each. */
#define KF_ALL_TOPIC_OPERATIONS   3576
#define KF_ALL_CLUSTER_OPERATIONS 8096

kf_str_t kf_cluster_id(kf_call_t *call);

/* The node, at the address that this client should use. */
kf_node_endpoint_t kf_node_endpoint(kf_call_t *call, const kf_node_record_t *node);

/* The same for every node that is not fenced, or only just.  False ends the call. */
bool kf_list_nodes(kf_call_t *call, kf_node_endpoint_array_t *nodes);

/* Adds a leader that a response names, unless it is -1 or there.  False ends the call. */
bool kf_list_leader(kf_call_t *call, kf_node_endpoint_array_t *nodes, int32_t leader);

/* Where clients send admin writes: one of that list, since every node takes them. */
int32_t kf_advertised_controller(const kf_call_t *call);

/* Those of `replicas` whose nodes are fenced, or those that are not.  False ends the
 * call. */
bool kf_pick_replicas(kf_call_t *call, kf_int32_array_t replicas, bool offline,
                      kf_int32_array_t *picked);

#endif
