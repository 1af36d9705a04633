#include "session/budget.h"

#define PATROL_MS 1000

typedef TAILQ_HEAD(, kf_share) share_queue_t;

static void patrol(kf_timer_t *timer);

static size_t        limit = SIZE_MAX, total, in_replies, in_sets;
static kf_share_t   *favoured; /* may go beyond the limit */
static share_queue_t reading = TAILQ_HEAD_INITIALIZER(reading);
static share_queue_t waiting = TAILQ_HEAD_INITIALIZER(waiting);
static share_queue_t behind = TAILQ_HEAD_INITIALIZER(behind);
static kf_timer_t    patrol_timer = {.fire = patrol};
static bool          patrolling;

void
kf_budget_set(size_t bytes)
{
    limit = bytes;
}

static void
patrol(kf_timer_t *timer)
{
    kf_share_t *share;

    if (!(patrolling = !TAILQ_EMPTY(&waiting))) {
        return;
    }

    TAILQ_FOREACH (share, &reading, link) {
        if (kf_now_ms() - share->since_ms >= KF_STALL_MS) {
            share->stalled(share);
        }
    }

    kf_timer_start(timer, PATROL_MS);
}

static void
begin_reading(kf_share_t *share)
{
    share->waiting = false;
    share->since_ms = kf_now_ms();
    TAILQ_INSERT_TAIL(&reading, share, link);
}

static void
admit_waiting(void)
{
    kf_share_t *next;

    while ((next = TAILQ_FIRST(&waiting)) != NULL
           && (total < limit || favoured == NULL)) {
        favoured = favoured ? favoured : next;
        TAILQ_REMOVE(&waiting, next, link);
        begin_reading(next);
        kf_timer_post(next->wake);
    }
}

void
kf_budget_hold(kf_share_t *share, size_t bytes)
{
    size_t before = share->bytes;

    share->bytes = bytes > KF_FREE_BYTES ? bytes : 0;
    total += share->bytes - before;

    if (before == 0 && share->bytes > 0) {
        begin_reading(share);

    } else if (before > 0 && share->bytes == 0) {
        TAILQ_REMOVE(share->waiting ? &waiting : &reading, share, link);
        share->waiting = false;
        favoured = favoured == share ? NULL : favoured;
    }

    if (share->bytes < before) {
        admit_waiting();
    }

    /* Not as soon as none waits: a run of short waits would put it off for ever. */
    if (patrolling && TAILQ_EMPTY(&reading) && TAILQ_EMPTY(&waiting)) {
        patrolling = false;
        kf_timer_stop(&patrol_timer);
    }
}

bool
kf_budget_may_read(kf_share_t *share)
{
    if (share->waiting) {
        return false;
    }

    if (share->bytes == 0 || total < limit || favoured == share) {
        return true;
    }

    if (favoured == NULL) {
        favoured = share;
        return true;
    }

    TAILQ_REMOVE(&reading, share, link);
    TAILQ_INSERT_TAIL(&waiting, share, link);
    share->waiting = true;

    if (!patrolling) {
        patrolling = true;
        kf_timer_start(&patrol_timer, PATROL_MS);
    }

    return false;
}

static void
count_replies(kf_share_t *share, size_t bytes)
{
    if (share->unsent == 0 && bytes > 0) {
        TAILQ_INSERT_TAIL(&behind, share, unsent_link);

    } else if (share->unsent > 0 && bytes == 0) {
        TAILQ_REMOVE(&behind, share, unsent_link);
    }

    in_replies += bytes - share->unsent;
    share->unsent = bytes;
}

void
kf_budget_hold_replies(kf_share_t *share, size_t bytes)
{
    count_replies(share, bytes);

    for (kf_share_t *other = TAILQ_FIRST(&behind), *next;
         other != NULL && in_replies - MIN(in_replies, KF_REPLY_SLACK) > limit;
         other = next) {
        next = TAILQ_NEXT(other, unsent_link);

        if (other != share) {
            count_replies(other, 0);
            other->evicted(other);
        }
    }
}

bool
kf_budget_hold_set(size_t *counted, size_t bytes)
{
    size_t before = *counted, after = bytes > KF_FREE_BYTES ? bytes : 0;

    if (after > before && in_sets - before + after > limit / 2) {
        return false;
    }

    *counted = after;
    in_sets += after - before;
    total += after - before;

    if (after < before) {
        admit_waiting();
    }

    return true;
}
