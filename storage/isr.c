#include "isr.h"

#include <sys/param.h>

kf_follower_t
kf_follower_new(int32_t node_id)
{
    return (kf_follower_t){.node_id = node_id,
                           .broker_epoch = -1,
                           .end_offset = -1,
                           .log_start_offset = -1,
                           .fetch_broker_epoch = -1,
                           .leader_end_offset = -1};
}

int
kf_isr_find(const kf_leadership_t *leadership, int32_t node_id)
{
    for (int i = 0; i < leadership->count; i++) {
        if (leadership->followers[i].node_id == node_id) {
            return i;
        }
    }

    return -1;
}

/*
 * It stands still below min_isr, so that whoever leaves the ISR then has all that is
 * committed.  It waits for those who are joining, or under load none would ever reach it.
 */
int64_t
kf_isr_high_watermark(const kf_leadership_t *leadership)
{
    kf_isr_t isr = leadership->isr;
    int64_t  reached = kf_isr_is_enough(isr) ? leadership->vouched_offset : -1;

    for (int i = 0; i < leadership->count; i++) {
        if (kf_followers_have(isr.members | isr.joining | isr.proposed, i)) {
            reached = MIN(reached, leadership->followers[i].end_offset);
        }
    }

    return MAX(reached, leadership->high_watermark);
}

int64_t
kf_isr_low_watermark(const kf_leadership_t *leadership)
{
    int64_t least = leadership->log_start_offset;

    for (int i = 0; i < leadership->count; i++) {
        if (leadership->followers[i].eligible) {
            least = MIN(least, leadership->followers[i].log_start_offset);
        }
    }

    return least;
}

/* What another run of the node fetched says nothing of this one's log. */
static bool
may_join(const kf_follower_t *follower)
{
    return follower->eligible && follower->fetch_broker_epoch == follower->broker_epoch;
}

static bool
lags(const kf_leadership_t *leadership, const kf_follower_t *follower, kf_lag_rules_t lag)
{
    return follower->end_offset != leadership->end_offset
           && lag.now_ms - follower->caught_up_ms > lag.max_lag_ms;
}

/* The first look after the log has grown starts the clock. */
static void
credit_rest(const kf_leadership_t *leadership, kf_follower_t *follower)
{
    if (follower->heard_ms == NULL || follower->end_offset < 0) {
        return;
    }

    int64_t heard_ms = *follower->heard_ms;

    follower->caught_up_ms = MAX(follower->caught_up_ms, heard_ms);

    if (follower->end_offset != leadership->end_offset) {
        follower->heard_ms = NULL;
    }
}

bool
kf_isr_note_fetch(kf_leadership_t *leadership, int index, int64_t broker_epoch,
                  int64_t offset, int64_t log_start_offset, kf_lag_rules_t lag)
{
    kf_follower_t *follower = &leadership->followers[index];
    kf_isr_t      *isr = &leadership->isr;
    bool           caught_up = true;

    if (broker_epoch < MAX(follower->broker_epoch, follower->fetch_broker_epoch)) {
        return false;
    }

    if (broker_epoch != follower->fetch_broker_epoch) {
        follower->leader_end_offset = -1;
        follower->heard_ms = NULL;
        isr->joining &= ~(1U << index);
    }

    credit_rest(leadership, follower);

    /* Under load a follower never asks for the very end, only for what was the end. */
    if (offset >= leadership->end_offset) {
        follower->caught_up_ms = lag.now_ms;

    } else if (follower->leader_end_offset >= 0
               && offset >= follower->leader_end_offset) {
        follower->caught_up_ms = MAX(follower->caught_up_ms, follower->fetched_ms);

    } else {
        caught_up = false;
    }

    follower->end_offset = offset;
    follower->log_start_offset = log_start_offset;
    follower->fetch_broker_epoch = broker_epoch;
    follower->fetched_ms = lag.now_ms;
    follower->leader_end_offset = leadership->end_offset;

    if (caught_up && may_join(follower) && !lags(leadership, follower, lag)) {
        isr->joining |= 1U << index & ~isr->members;
    }

    return true;
}

/* A new leader's high watermark may be short of what is committed; its end was not. */
static bool
has_all_committed(const kf_leadership_t *leadership, int index)
{
    return kf_followers_have(leadership->isr.joining, index)
           && leadership->followers[index].end_offset
                  >= MAX(leadership->high_watermark, leadership->lead_offset);
}

bool
kf_isr_could_join(const kf_leadership_t *leadership, int index)
{
    return has_all_committed(leadership, index)
           && !kf_followers_have(leadership->isr.proposed, index);
}

bool
kf_isr_review(kf_leadership_t *leadership, kf_lag_rules_t lag, kf_followers_t *wanted)
{
    kf_isr_t *isr = &leadership->isr;

    *wanted = 0;

    for (int i = 0; i < leadership->count; i++) {
        kf_follower_t *follower = &leadership->followers[i];
        bool           member = kf_followers_have(isr->members, i);

        credit_rest(leadership, follower);

        if (member && follower->caught_up_ms == 0) {
            follower->caught_up_ms = lag.now_ms;
        }

        if (lags(leadership, follower, lag)
            || !(member ? follower->eligible : may_join(follower))) {
            isr->joining &= ~(1U << i);

        } else if (member || has_all_committed(leadership, i)) {
            *wanted |= 1U << i;
        }
    }

    isr->proposed |= *wanted & ~isr->members;

    return *wanted != isr->members || isr->proposed != 0;
}
