/*
 * A leader's rules: how far the high watermark may go, who is caught up, and which ISR to
 * propose.  Pure functions on a copy of what the head holds.
 *
 * Nothing here waits for the controller's verdict.  Of all proposals made at one
 * partition epoch at most one is accepted, perhaps late and after a copy of it was
 * refused.  So the high watermark waits for every follower that any of them adds, until
 * that epoch moves.
 */

#ifndef KF_ISR_H
#define KF_ISR_H

#include <stdbool.h>
#include <stdint.h>

#define KF_MAX_FOLLOWERS 15

typedef uint16_t kf_followers_t; /* a set: bit i stands for followers[i] */

typedef struct {
    int16_t        min_size; /* with the leader */
    kf_followers_t members;  /* as the image has it */
    kf_followers_t joining;  /* not members, but caught up */
    kf_followers_t proposed; /* not members, unless the controller has made them so */
} kf_isr_t;

typedef struct {
    int32_t node_id;
    bool    eligible;
    int64_t broker_epoch; /* as the image has it */

    /* From its last fetch in this leadership.  The offsets are -1 before the first. */
    int64_t end_offset;
    int64_t log_start_offset;
    int64_t fetch_broker_epoch;
    int64_t fetched_ms;
    int64_t leader_end_offset; /* at that time */
    int64_t caught_up_ms;      /* 0 until it is, or until a review starts its clock */

    /* While it has all the log it is not noted again, but is caught up as of then. */
    const _Atomic int64_t *heard_ms; /* its last fetch of any partition; or NULL */
} kf_follower_t;

typedef struct {
    int64_t       log_start_offset;
    int64_t       high_watermark;
    int64_t       lead_offset;    /* where the log ended when this leadership began */
    int64_t       vouched_offset; /* the end, less what still has to be synced */
    int64_t       end_offset;
    kf_isr_t      isr;
    int           count;
    kf_follower_t followers[KF_MAX_FOLLOWERS];
} kf_leadership_t;

typedef struct {
    int64_t now_ms;     /* monotonic and above 0, the same in all workers */
    int64_t max_lag_ms; /* replica.lag.time.max.ms */
} kf_lag_rules_t;

static inline bool
kf_followers_have(kf_followers_t set, int index)
{
    return set >> index & 1;
}

static inline bool
kf_isr_is_enough(kf_isr_t isr)
{
    return 1 + __builtin_popcount(isr.members) >= isr.min_size;
}

kf_follower_t kf_follower_new(int32_t node_id);

/* Its index, or -1. */
int kf_isr_find(const kf_leadership_t *leadership, int32_t node_id);

/* Where the high watermark should be.  It never falls. */
int64_t kf_isr_high_watermark(const kf_leadership_t *leadership);

/* The least log start among the leader and the eligible followers, for DeleteRecords. */
int64_t kf_isr_low_watermark(const kf_leadership_t *leadership);

/*
 * Notes that a follower's log agrees with the leader's and ends at `offset`.  False, with
 * nothing noted, if a later run of that node is known.
 */
bool kf_isr_note_fetch(kf_leadership_t *leadership, int index, int64_t broker_epoch,
                       int64_t offset, int64_t log_start_offset, kf_lag_rules_t lag);

/* Whether a review would add the follower, and none has yet. */
bool kf_isr_could_join(const kf_leadership_t *leadership, int index);

/* Whether to propose an ISR.  If so, it is noted as proposed. */
bool kf_isr_review(kf_leadership_t *leadership, kf_lag_rules_t lag,
                   kf_followers_t *wanted);

#endif
