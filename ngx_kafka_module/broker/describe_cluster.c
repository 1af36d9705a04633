#include "broker/cluster.h"

enum {
    BROKER_ENDPOINTS = 1,
    CONTROLLER_ENDPOINTS = 2
};

void
kf_describe_cluster(kf_call_t *call, const kf_describe_cluster_request_t *in,
                    kf_describe_cluster_response_t *out)
{
    kf_node_endpoint_array_t nodes = {0};

    if (in->endpoint_type != BROKER_ENDPOINTS) {
        out->error_code = in->endpoint_type == CONTROLLER_ENDPOINTS
                              ? KF_MISMATCHED_ENDPOINT_TYPE
                              : KF_UNSUPPORTED_ENDPOINT_TYPE;
        out->error_message = kf_str("this listener describes brokers only");
        kf_call_reply(call);
        return;
    }

    if (!kf_list_nodes(call, &nodes)
        || !KF_RESERVE(call, out->brokers, kf_described_broker, nodes.count)) {
        return;
    }

    KF_EACH (node, nodes) {
        *KF_PUSH(out->brokers) = (kf_described_broker_t){node->node_id, node->host,
                                                         node->port, .rack = node->rack};
    }

    out->cluster_id = kf_cluster_id(call);
    out->controller_id = call->broker->node.options.node_id;

    if (in->include_cluster_authorized_operations) {
        out->cluster_authorized_operations = KF_ALL_CLUSTER_OPERATIONS;
    }

    kf_call_reply(call);
}
