/*
 * One run of kf_log_recover(), private to recover.c and recover_segments.c.  It runs in a
 * thread, on a head that is marked busy.  The pass frees the segment in hand, and
 * recover.c the rest.
 */

#ifndef KF_RECOVER_H
#define KF_RECOVER_H

#include "log.h"
#include "survey.h"

typedef struct {
    const kf_log_t       *log;
    const kf_log_rules_t *rules;
    int                   folder;
    kf_survey_t           survey;
    int64_t               known_offset; /* the log once reached it */
    kf_point_t            replay_from;
    int64_t               replay_offset; /* the head knows the batches before it */
    bool                  damaged;
    bool                  wants_checkpoint;
    bool                  being_cleaned;
    bool                  replicated;
    int64_t               high_watermark; /* as the files know it */
    int64_t               shown_offset;   /* as the zone does */
    kf_buffer_t           large_batch;

    /* The segment in hand. */
    size_t               index;
    const kf_surveyed_t *found;
    kf_segment_t         segment;
    int                  fds[KF_DATA_FILES];
    int64_t              modified_ms;
    kf_scan_t            scan;
    bool                 from_mark; /* its start is taken on trust */
    bool                 after_damage;
    bool                 aborts_lost; /* its .txnindex needs more than the replay */
} recovery_t;

/*
 * Mends the surveyed segments, lists the sealed ones in the head, and replays the batches
 * from `replay_from` on.  It leaves the last in `segment`.  0 or an errno value.
 */
int kf_recover_segments(recovery_t *r);

void kf_recover_report_missing(const recovery_t *r, int64_t from, int64_t to);

#endif
