#include "replication/duty.h"

#include <stdlib.h>

static bool
take_duty(kf_replicator_t *replicator)
{
    kf_node_t *node = replicator->review.node;

    if (replicator->on_duty || !kf_node_is_clustered(node)
        || !kf_node_take_duty(node, KF_DUTY_REPLICATOR)) {
        return replicator->on_duty;
    }

    replicator->fetchers.items = calloc(node->options.peers.count, sizeof(kf_fetcher_t));

    if (replicator->fetchers.items == NULL) {
        kf_node_drop_duty(node, KF_DUTY_REPLICATOR);
        return false;
    }

    KF_EACH (peer, node->options.peers) {
        if (peer->node_id != node->options.node_id) {
            *KF_PUSH(replicator->fetchers) = (kf_fetcher_t){.node = node, .leader = peer};
        }
    }

    return replicator->on_duty = true;
}

void
kf_replicator_tend(kf_replicator_t *replicator)
{
    if (!take_duty(replicator)) {
        return;
    }

    int64_t index = kf_node_image(replicator->review.node)->index;

    if (index != replicator->seen_index) {
        replicator->seen_index = index;

        KF_EACH (fetcher, replicator->fetchers) {
            kf_fetcher_wake(fetcher);
        }
    }

    kf_review_tend(&replicator->review);
}

bool
kf_replicator_retire(kf_replicator_t *replicator)
{
    bool stopped = true;

    if (!replicator->on_duty) {
        return true;
    }

    kf_review_stop(&replicator->review);

    KF_EACH (fetcher, replicator->fetchers) {
        stopped &= kf_fetcher_stop(fetcher);
    }

    if (stopped) {
        free(replicator->fetchers.items);
        kf_node_drop_duty(replicator->review.node, KF_DUTY_REPLICATOR);
        *replicator = (kf_replicator_t){.review = replicator->review};
    }

    return stopped;
}
