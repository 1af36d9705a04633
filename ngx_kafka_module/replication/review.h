/*
 * Goes through the partitions that this node leads, and asks the controller for the ISRs
 * that they want.  On the event loop.  A proposal stands until the image shows a later
 * partition epoch, so no verdict is needed, and a lost one is simply made again.
 * It also takes this node out of the ISR wherever its own replica cannot be used.
 */

#ifndef KF_REVIEW_H
#define KF_REVIEW_H

#include "node/mailbox.h"

/* The owner zeroes it and sets the first two fields. */
typedef struct {
    kf_node_t    *node;
    kf_mailbox_t *controller;

    kf_question_t question;
    kf_arena_t    arena;
    int64_t       seen_index;
    int64_t       earliest_ms;
    int64_t       due_ms;
} kf_review_t;

void kf_review_tend(kf_review_t *review);
void kf_review_stop(kf_review_t *review);

/* For any worker: a follower could join an ISR. */
void kf_review_request(kf_node_t *node);

#endif
