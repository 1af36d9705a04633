#include "broker/cluster.h"

enum {
    BROKER_ENDPOINTS = 1,
    CONTROLLER_ENDPOINTS = 2
};

void
kf_describe_cluster(kf_call_t *call, const kf_describe_cluster_request_t *in,
                    kf_describe_cluster_response_t *out)
{
    if (in->endpoint_type != BROKER_ENDPOINTS) {
        out->error_code = in->endpoint_type == CONTROLLER_ENDPOINTS
                              ? KF_MISMATCHED_ENDPOINT_TYPE
                              : KF_UNSUPPORTED_ENDPOINT_TYPE;
        out->error_message = kf_str("this listener describes brokers only");
        kf_call_reply(call);
        return;
    }

    if (!KF_RESERVE(call, out->brokers, kf_described_broker, call->image->nodes.count)) {
        return;
    }

    KF_EACH (node, call->image->nodes) {
        if (!node->fenced || in->include_fenced_brokers) {
            kf_node_endpoint_t at = kf_node_endpoint(call, node);

            *KF_PUSH(out->brokers) = (kf_described_broker_t){at.node_id, at.host, at.port,
                                                             at.rack, node->fenced};
        }
    }

    out->cluster_id = kf_cluster_id(call);
    out->controller_id = kf_advertised_controller(call);

    if (in->include_cluster_authorized_operations) {
        out->cluster_authorized_operations = KF_ALL_CLUSTER_OPERATIONS;
    }

    kf_call_reply(call);
}
