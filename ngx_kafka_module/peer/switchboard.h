/*
 * A channel to each peer, opened when it is first needed.  On the event loop.  Replies
 * come in order, so errands that could wait for each other need switchboards apart.
 */

#ifndef KF_SWITCHBOARD_H
#define KF_SWITCHBOARD_H

#include "peer/channel.h"

/* The owner zeroes it and sets `news`. */
typedef struct {
    kf_timer_t *news; /* posted when a channel is ready, or lost */
    KF_ARRAY_OF(kf_channel_t) channels;
} kf_switchboard_t;

/* As kf_channel_send(). */
bool kf_switchboard_send(kf_switchboard_t *board, kf_node_t *node, int32_t node_id,
                         kf_errand_t *errand, const void *in);

/* Its errands fail.  Not from an errand's callback. */
void kf_switchboard_close(kf_switchboard_t *board);

#endif
