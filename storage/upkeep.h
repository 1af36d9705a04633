/* What retention and compaction share, for the library's own files.  Threads only. */

#ifndef KF_UPKEEP_H
#define KF_UPKEEP_H

#include "log.h"

/* A log as of one moment. */
typedef struct {
    kf_view_t     view;
    kf_bounds_t   bounds;
    int64_t       active_since_ms;
    int64_t       saved_segment;
    kf_segment_t *segments; /* oldest first, the active one last; from malloc */
    size_t        count;
} kf_outline_t;

/* Replaces what `outline` held, which is zeros at first.  The caller frees `segments`. */
kf_log_status_t kf_log_outline(const kf_log_t *log, kf_outline_t *outline);

/* `office` is the head's `cleaner` or `bounder`. */
kf_log_status_t kf_log_take_office(const kf_log_t *log, kf_owner_t *office);
void            kf_log_leave_office(const kf_log_t *log, kf_owner_t *office);

/* Seals the active segment, if it is still the one at `base_offset` and has records. */
kf_log_status_t kf_log_roll(const kf_log_t *log, const kf_log_rules_t *rules,
                            int64_t base_offset);

/*
 * Makes the segments before `segment` free to change: no sync will visit them again, and
 * a synced log-state has their producers and epochs.  BUSY while that waits for the high
 * watermark.
 */
kf_log_status_t kf_log_release_before(const kf_log_t *log, const kf_log_rules_t *rules,
                                      int64_t segment);

/* Raises the bounds on disk, and then in the head. */
kf_log_status_t kf_log_raise_bounds(const kf_log_t *log, int folder, kf_bounds_t to);

/* Moves the view's points out of the segments before `segment`, which have changed. */
void kf_view_leave_segments(kf_view_t *view, int64_t segment);

/* The largest timestamp, or else the time of the last write, or else INT64_MAX. */
int64_t kf_log_segment_time(const kf_log_t *log, const kf_segment_t *segment);

#endif
