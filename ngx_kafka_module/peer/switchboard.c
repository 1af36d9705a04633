#include "peer/switchboard.h"

#include <stdlib.h>

#define TIMEOUT_MS 1000

bool
kf_switchboard_send(kf_switchboard_t *board, kf_node_t *node, int32_t node_id,
                    kf_errand_t *errand, const void *in)
{
    const kf_peer_t *peer = kf_node_peer(node, node_id);

    if (peer != NULL && board->channels.items == NULL) {
        board->channels.items = calloc(node->options.peers.count, sizeof(kf_channel_t));
        board->channels.count = node->options.peers.count;
    }

    if (peer == NULL || board->channels.items == NULL) {
        return false;
    }

    kf_channel_t *channel = &board->channels.items[peer - node->options.peers.items];

    if (channel->peer == NULL) {
        *channel = (kf_channel_t){node, peer, TIMEOUT_MS, .news = board->news};
        kf_channel_open(channel);
    }

    return kf_channel_send(channel, errand, in);
}

void
kf_switchboard_close(kf_switchboard_t *board)
{
    KF_EACH (channel, board->channels) {
        if (channel->peer != NULL) {
            kf_channel_close(channel);
        }
    }

    free(board->channels.items);
    *board = (kf_switchboard_t){.news = board->news};
}
