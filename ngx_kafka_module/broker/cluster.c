#include <stdlib.h>

#include "broker/cluster.h"

/*
 * If one reply both moves a partition and drops its old leader, librdkafka forgets the
 * new leader until its next scan, which comes once a second.
 */
#define STILL_LISTED_MS 1500

kf_str_t
kf_cluster_id(kf_call_t *call)
{
    return kf_arena_copy(&call->req->arena,
                         kf_str(kf_uuid_format(call->image->cluster_id).text));
}

kf_node_endpoint_t
kf_node_endpoint(kf_call_t *call, const kf_node_record_t *node)
{
    kf_arena_t  *arena = &call->req->arena;
    kf_address_t address = kf_session_advertise(call->req->session, node->node_id);

    return (kf_node_endpoint_t){.node_id = node->node_id,
                                .host = kf_arena_copy(arena, kf_str(address.host)),
                                .port = address.port,
                                .rack = kf_arena_copy(arena, node->rack)};
}

bool
kf_list_nodes(kf_call_t *call, kf_node_endpoint_array_t *nodes)
{
    if (!KF_RESERVE(call, *nodes, kf_node_endpoint, call->image->nodes.count)) {
        return false;
    }

    KF_EACH (node, call->image->nodes) {
        if (!node->fenced
            || llabs(kf_wall_ms() - node->fenced_wall_ms) < STILL_LISTED_MS) {
            *KF_PUSH(*nodes) = kf_node_endpoint(call, node);
        }
    }

    return true;
}

int32_t
kf_advertised_controller(const kf_call_t *call)
{
    int32_t chosen = -1;

    KF_EACH (node, call->image->nodes) {
        if (!node->fenced
            && (chosen == -1 || node->node_id == call->broker->node.options.node_id)) {
            chosen = node->node_id;
        }
    }

    return chosen;
}

bool
kf_pick_replicas(kf_call_t *call, kf_int32_array_t replicas, bool offline,
                 kf_int32_array_t *picked)
{
    *picked = (kf_int32_array_t){0};

    KF_EACH (id, replicas) {
        if (kf_image_is_unfenced(call->image, *id) == offline) {
            continue;
        }

        if (picked->items == NULL
            && (picked->items = kf_call_alloc(call, replicas.count, sizeof(*id)))
                   == NULL) {
            return false;
        }

        *KF_PUSH(*picked) = *id;
    }

    return true;
}

bool
kf_list_leader(kf_call_t *call, kf_node_endpoint_array_t *nodes, int32_t leader)
{
    const kf_node_record_t *node =
        leader >= 0 ? kf_image_node(call->image, leader) : NULL;

    KF_EACH (listed, *nodes) {
        node = listed->node_id == leader ? NULL : node;
    }

    if (node == NULL) {
        return true;
    }

    kf_node_endpoint_array_t earlier = *nodes;

    if (!KF_RESERVE(call, *nodes, kf_node_endpoint, earlier.count + 1)) {
        return false;
    }

    if (earlier.count > 0) {
        memcpy(nodes->items, earlier.items, earlier.count * sizeof(*earlier.items));
    }

    *KF_PUSH(*nodes) = kf_node_endpoint(call, node);

    return true;
}
