/*
 * A log as one of several replicas: its role, what a leader knows of its followers, and
 * how a follower copies the leader.
 *
 * Everything here may be called on the event loop, and gives the "ask again later"
 * statuses of log.h.  The slow parts (a truncation, too) are done by KF_JOB_PREPARE. What
 * it keeps is under the head's mutex, and survives a rebuild of the head.
 */

#ifndef KF_REPLICA_H
#define KF_REPLICA_H

#include "log.h"

typedef struct {
    int32_t node_id;
    int64_t broker_epoch;
    bool    in_isr;
    bool    eligible; /* registered and not fenced */
} kf_other_replica_t;

/* What an image says of a partition, as one node sees it. */
typedef struct {
    kf_log_role_t      role;
    int32_t            leader_epoch;
    int32_t            partition_epoch;
    int32_t            min_isr;
    int                count; /* of the other replicas, whatever the role */
    kf_other_replica_t others[KF_MAX_FOLLOWERS];
} kf_casting_t;

/*
 * For the publisher, at each image and before that is shown; it may block.  One with a
 * lower leader or partition epoch than the head's is ignored.  If the zone has no room
 * for a leader's followers, that is reported and the role is KF_LOG_IDLE until the next
 * call.
 */
void kf_head_take_role(const kf_log_t *log, const kf_casting_t *casting);

/* Where a follower's log ends: the fields of its Fetch. */
typedef struct {
    int32_t leader_epoch; /* current_leader_epoch */
    int32_t last_epoch;   /* last_fetched_epoch, or -1 */
    int64_t offset;       /* fetch_offset */
    int64_t log_start_offset;
} kf_position_t;

/* A Fetch response's diverging_epoch.  Both are -1 if the logs agree. */
typedef struct {
    int32_t epoch;
    int64_t end_offset;
} kf_divergence_t;

/* The leader. */

/*
 * Whether an append may be acknowledged with acks=all.  It takes no lock.
 *   OK
 *   UNSYNCED        run KF_JOB_FLUSH, and ask again
 *   UNREPLICATED    ask again after `changed`
 *   NOT_LEADER      the role or the leader epoch has changed
 *   LOST_REPLICAS   the ISR has fallen below min_isr (error 20)
 *   or what kf_log_view() gives.
 * With acks=1 only UNSYNCED is waited for: the last three count as OK.
 */
kf_log_status_t kf_log_acknowledged(const kf_log_t *log, const kf_appended_t *appended);

/* Until then a new leader's high watermark may be lower than one that clients have seen.
 */
static inline bool
kf_view_watermark_is_current(const kf_view_t *view)
{
    return view->high_watermark.offset >= view->lead_offset;
}

/* With this view, kf_log_locate() reads up to the log's end, as followers do. */
static inline kf_view_t
kf_view_to_end(kf_view_t view)
{
    view.high_watermark = kf_segment_end(&view.active);

    return view;
}

/*
 * Compares a log that ends at `offset`, in `last_epoch` (or -1), with this one.  It takes
 * no lock.  OK, with or without a divergence; OUT_OF_RANGE; or LOCKED if `view` is stale.
 */
kf_log_status_t kf_log_compare(const kf_log_t *log, const kf_view_t *view,
                               int32_t last_epoch, int64_t offset,
                               kf_divergence_t *divergence);

typedef struct {
    int32_t       node_id;
    int64_t       broker_epoch;
    kf_position_t position;

    const _Atomic int64_t *heard_ms; /* in shared memory, or NULL; see kf_follower_t */
} kf_replica_fetch_t;

/*
 * Notes a follower's fetch, and moves the high watermark.  Call it once for each
 * partition of each request before reading, not again after parking.  With `heard_ms`,
 * a follower that was noted at the log's end need not be again until the log changes.
 *
 * It compares the logs itself, and notes nothing unless they agree; the read finds a
 * divergence or an offset out of range, so those give OK.  NOT_LEADER is for another
 * leader epoch, and NOT_FOLLOWER for a node with no replica or with a later run.
 * `could_join` asks for a prompt kf_log_review_isr().
 */
kf_log_status_t kf_log_note_fetch(const kf_log_t *log, const kf_log_rules_t *rules,
                                  kf_lag_rules_t lag, const kf_replica_fetch_t *fetch,
                                  bool *could_join);

typedef struct {
    bool    wanted; /* or there is nothing to propose */
    int32_t leader_epoch;
    int32_t partition_epoch;
    int     count; /* the caller adds the leader itself */

    struct {
        int32_t node_id;
        int64_t broker_epoch;
    } followers[KF_MAX_FOLLOWERS];
} kf_isr_proposal_t;

/*
 * The ISR to propose, if any.  OK or NOT_LEADER.  Call it regularly; it also starts the
 * followers' clocks.  There is no verdict to report back (see isr.h): whoever asks gets a
 * proposal until the image's partition epoch moves, so pause between tries.  To take back
 * an addition it proposes the ISR as it is, and the controller raises that epoch for it.
 */
kf_log_status_t kf_log_review_isr(const kf_log_t *log, const kf_log_rules_t *rules,
                                  kf_lag_rules_t lag, kf_isr_proposal_t *proposal);

/* A copy, to choose a replica for a consumer or for the low watermark.  Or NOT_LEADER. */
kf_log_status_t kf_log_leadership(const kf_log_t *log, kf_leadership_t *leadership);

/* The follower. */

/*
 * What to put in the next Fetch.  It takes no lock.  NOT_FOLLOWER; or UNSYNCED, if the
 * topic wants the records synced before they are reported: run KF_JOB_FLUSH.
 */
kf_log_status_t kf_log_position(const kf_log_t *log, kf_position_t *position);

/*
 * The next three each take the position that was `asked`.  They change nothing and give
 * NOT_FOLLOWER if the role or leader epoch is another by now, and OUT_OF_ORDER if the log
 * ends elsewhere: drop the response, and fetch again.
 */

/* A response with no error and no divergence.  Zero the rest. */
typedef struct {
    kf_position_t  asked;
    int64_t        high_watermark;
    int64_t        log_start_offset;
    const uint8_t *records; /* a last batch that is cut short is ignored */
    size_t         len;
    bool           checked;
} kf_fetched_t;

/*
 * Appends the leader's batches as they are, and takes its high watermark.  Its log start
 * is taken by the next checkpoint, which this makes due.  It advances `fetched` past what
 * it has written, so after "ask again later" pass the same one.  DAMAGED, reported, if
 * the records are no sound run of batches.
 */
kf_log_status_t kf_log_replicate(const kf_log_t *log, const kf_log_rules_t *rules,
                                 kf_fetched_t *fetched);

/*
 * For a response with a divergence: cuts the log back to where it may agree.  After OK
 * the log is UNPREPARED, and the next KF_JOB_PREPARE of any worker does the work.
 */
kf_log_status_t kf_log_truncate(const kf_log_t *log, const kf_position_t *asked,
                                kf_divergence_t divergence);

/*
 * For OFFSET_OUT_OF_RANGE, on either side: empties the log, to go on from the leader's
 * log start.  The work is done as above.
 */
kf_log_status_t kf_log_start_over(const kf_log_t *log, const kf_position_t *asked,
                                  int64_t log_start_offset);

#endif
