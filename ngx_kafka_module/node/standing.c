#include "node/standing.h"

#define MIN_HEARTBEATS 3

kf_bearing_t *
kf_bearing_of(const kf_node_t *node, int32_t peer_id)
{
    kf_bearing_t *bearings = node->options.zone->shared->bearings;
    uint32_t      wanted = (uint32_t) peer_id + 1;

    for (uint32_t i = 0; i < KF_BEARINGS; i++) {
        if (bearings[(wanted + i) % KF_BEARINGS].owner == wanted) {
            return &bearings[(wanted + i) % KF_BEARINGS];
        }
    }

    for (uint32_t i = 0;; i++) {
        kf_bearing_t *bearing = &bearings[(wanted + i) % KF_BEARINGS];
        uint32_t      owner = bearing->owner;

        if (owner != wanted
            && (owner == 0 || kf_node_peer(node, (int32_t) (owner - 1)) == NULL)
            && atomic_compare_exchange_strong(&bearing->owner, &owner, wanted)) {
            bearing->abreast_ms = bearing->fetched_ms = bearing->greeted_ms = 0;
        }

        if (bearing->owner == wanted) {
            return bearing;
        }
    }
}

void
kf_standing_note(kf_node_t *node, const kf_peer_t *peer, int64_t asked_ms)
{
    kf_bearing_t *bearing = kf_bearing_of(node, peer->node_id);

    bearing->abreast_ms = MAX(bearing->abreast_ms, asked_ms);
}

static kf_peer_set_t
silent_for(const kf_node_t *node, int64_t span_ms, bool counts_fetches)
{
    int64_t heartbeat_ms = node->options.config->broker_heartbeat_interval_ms;
    int64_t since_ms = MAX(kf_now_ms() - MAX(span_ms, MIN_HEARTBEATS * heartbeat_ms), 0);
    kf_peer_set_t set = 0;

    for (int32_t i = 0; i < node->options.peers.count; i++) {
        int32_t             id = node->options.peers.items[i].node_id;
        const kf_bearing_t *bearing = kf_bearing_of(node, id);
        bool heard = id == node->options.node_id || bearing->abreast_ms > since_ms
                     || (counts_fetches && bearing->fetched_ms > since_ms);

        set |= (kf_peer_set_t) !heard << i;
    }

    return set;
}

kf_peer_set_t
kf_doubted_peers(const kf_node_t *node)
{
    return silent_for(node, node->options.config->broker_session_timeout_ms / 2, false);
}

kf_peer_set_t
kf_lost_peers(const kf_node_t *node)
{
    return silent_for(node, 2 * (int64_t) node->options.config->broker_session_timeout_ms,
                      true);
}

bool
kf_has_heir_among(const kf_node_t *node, const kf_partition_record_t *partition,
                  kf_peer_set_t set)
{
    for (; set != 0; set &= set - 1) {
        int32_t id = node->options.peers.items[__builtin_ctzll(set)].node_id;

        if (kf_ids_have(partition->isr, id) || kf_ids_have(partition->elr, id)
            || kf_ids_have(partition->last_known_elr, id)) {
            return true;
        }
    }

    return false;
}
