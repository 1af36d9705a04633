/*
 * A folder's segments, and how much of each is known to have been written whole.  That
 * decides whether bad bytes are a torn tail or damage, for recovery and for
 * `ngx-kafka verify` alike.  It only reads, and it blocks: threads and tools call it.
 */

#ifndef KF_SURVEY_H
#define KF_SURVEY_H

#include "head.h"
#include "scan.h"

typedef struct {
    int          mark_error;   /* 0, or ENOENT or EBADMSG with an empty `mark` */
    bool         never_synced; /* its mark is unwritten, and any sync begins with that */
    kf_segment_t mark;
    kf_point_t   whole; /* no torn tail begins before it */
} kf_surveyed_t;

typedef struct {
    kf_surveyed_t *segments; /* oldest first, from malloc */
    size_t         count;
    size_t         whole_count;    /* so many segments are whole to their ends */
    size_t         first_unsynced; /* of those scanned, the first that passes its mark */
    int64_t        stray;          /* the base of an empty .log inside another, or 0 */
    int64_t        gaps_end;       /* the caller sets it, from the log's bounds */
} kf_survey_t;

/* It leaves strays out.  0 or an errno value.  The caller frees `segments` either way. */
int kf_survey_take(int folder, kf_survey_t *survey);

/* Adds that the log was once whole up to `point`. */
void kf_survey_vouch(kf_survey_t *survey, kf_point_t point);

/* The same for the point of log-state, which counts only where a mark is lost. */
void kf_survey_vouch_unmarked(kf_survey_t *survey, kf_point_t point);

/* A scan from the start of a segment's .log.  Take the segments in order. */
kf_scan_t kf_survey_scan(kf_survey_t *survey, size_t index, int fd, int64_t size);

/* Whether the bad bytes at which `scan` stopped with `status` may be cut. */
bool kf_survey_is_torn(const kf_survey_t *survey, size_t index, const kf_scan_t *scan,
                       kf_scan_status_t status);

/* Whether a power cut explains a gap between the end of `scan` and the next segment. */
bool kf_survey_may_end_early(const kf_survey_t *survey, size_t index,
                             const kf_scan_t *scan);

#endif
