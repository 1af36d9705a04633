/*
 * The memory that a worker gives to large requests, from their first bytes until they
 * have taken effect and their replies have left.  When it is spent, connections stop
 * reading and wait their turn.  One at a time may go beyond it, so that some request
 * always gets through; and while any wait, one that sits on its share is closed.
 *
 * A short request may leave much behind, which no pause in reading would stop.  So fetch
 * sessions and unsent replies each have a bound of their own as well.
 *
 * Only the event loop calls.
 */

#ifndef KF_BUDGET_H
#define KF_BUDGET_H

#include "base/each.h"
#include "base/loop.h"

#define KF_FREE_BYTES ((size_t) 68 << 10) /* a connection may hold, uncounted */
#define KF_STALL_MS   10000

/* Unsent replies may pass the budget by this, which is the largest one. */
#define KF_REPLY_SLACK ((size_t) 64 << 20)

typedef struct kf_share kf_share_t;

/* The owner zeroes it and sets the first three fields. */
struct kf_share {
    kf_timer_t *wake; /* posted when it may read again */
    void (*stalled)(kf_share_t *share);
    void (*evicted)(kf_share_t *share); /* it must drop its replies at once */

    size_t  bytes;
    int64_t since_ms; /* when it could last begin to read */
    bool    waiting;
    TAILQ_ENTRY(kf_share) link;

    size_t unsent;
    TAILQ_ENTRY(kf_share) unsent_link;
};

void kf_budget_set(size_t bytes);

/* Says how much the connection holds now; 0 at its end. */
void kf_budget_hold(kf_share_t *share, size_t bytes);

bool kf_budget_may_read(kf_share_t *share);

/* Says how much of that is unsent replies.  Others that are longest behind may go. */
void kf_budget_hold_replies(kf_share_t *share, size_t bytes);

/*
 * For a set of partitions to fetch, whose last size is in `counted`.  False, with nothing
 * changed, if sets would take more than half of the budget.  One may always shrink.
 */
bool kf_budget_hold_set(size_t *counted, size_t bytes);

#endif
