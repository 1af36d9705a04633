/*
 * The replicator duty, on the event loop: a fetcher for each peer, and the review of
 * ISRs. All that it knows is in the heads, so the next holder goes on where it stopped.
 */

#ifndef KF_REPLICATION_DUTY_H
#define KF_REPLICATION_DUTY_H

#include "replication/fetcher.h"
#include "replication/review.h"

/* The owner zeroes it and sets up `review`. */
typedef struct {
    kf_review_t review;
    bool        on_duty;
    int64_t     seen_index;
    KF_ARRAY_OF(kf_fetcher_t) fetchers;
} kf_replicator_t;

/* Takes the duty if it is free, and acts on what has happened. */
void kf_replicator_tend(kf_replicator_t *replicator);

/* For an exiting worker, until it gives true. */
bool kf_replicator_retire(kf_replicator_t *replicator);

#endif
