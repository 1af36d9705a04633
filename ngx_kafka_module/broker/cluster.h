/* What several replies say about the cluster.  The texts are in the request's memory. */

#ifndef KF_CLUSTER_H
#define KF_CLUSTER_H

#include "broker/call.h"

/* With no authorizer, every operation that applies to the resource; a bit for each. */
#define KF_ALL_TOPIC_OPERATIONS   3576
#define KF_ALL_CLUSTER_OPERATIONS 8096

kf_str_t kf_cluster_id(kf_call_t *call);

/* Every node, at the address that this client should use.  False ends the call. */
bool kf_list_nodes(kf_call_t *call, kf_node_endpoint_array_t *nodes);

#endif
