#include "broker/cluster.h"

kf_str_t
kf_cluster_id(kf_call_t *call)
{
    return kf_arena_copy(&call->req->arena,
                         kf_str(kf_uuid_format(call->image->cluster_id).text));
}

bool
kf_list_nodes(kf_call_t *call, kf_node_endpoint_array_t *nodes)
{
    if (!KF_RESERVE(call, *nodes, kf_node_endpoint, call->image->nodes.count)) {
        return false;
    }

    KF_EACH (node, call->image->nodes) {
        kf_address_t address = kf_session_advertise(call->req->session, node->node_id);

        *KF_PUSH(*nodes) = (kf_node_endpoint_t){
            .node_id = node->node_id,
            .host = kf_arena_copy(&call->req->arena, kf_str(address.host)),
            .port = address.port};
    }

    return true;
}
