/* The slow jobs' parts, for the library's own files.  They run in threads. */

#ifndef KF_JOBS_H
#define KF_JOBS_H

#include "log.h"

/*
 * Rebuilds an emptied head, which the caller has marked busy, from the files.  It fills
 * in the view's active segment and log start offset, and sets the high watermark's offset
 * to what the files know of it.  BUSY while a job of an earlier head is in the folder.
 */
kf_log_status_t kf_log_recover(const kf_log_t *log, const kf_log_rules_t *rules,
                               kf_view_t *view);

/* Syncs a log that is being recovered, before anyone else can see it. */
kf_log_status_t kf_log_sync_recovered(const kf_log_t *log, kf_view_t view);

kf_log_status_t kf_log_sync(const kf_log_t *log, const kf_log_rules_t *rules,
                            kf_log_job_t job);

/* Under the mutex: when records that are not synced now should have been. */
int64_t kf_log_next_due(const kf_head_t *head, const kf_log_rules_t *rules);

#endif
