/*
 * Taking records out of a log: DeleteRecords, retention and compaction.
 *
 * Threads only, with a log that `may_block`.  Appends and reads go on meanwhile.  Nothing
 * here waits for another job, which may be queued behind the caller: KF_LOG_BUSY and
 * KF_LOG_UNPREPARED ask for another call later.
 */

#ifndef KF_TRIM_H
#define KF_TRIM_H

#include "compress.h"
#include "log.h"

#define KF_HIGH_WATERMARK (-1)

/* Raises the log start, on disk first.  The next retention pass frees the space. */
kf_log_status_t kf_log_delete_records(const kf_log_t *log, const kf_log_rules_t *rules,
                                      int64_t offset, int64_t *log_start_offset);

/* Negative for no limit. */
typedef struct {
    int64_t ms;
    int64_t bytes;
} kf_retention_t;

/*
 * Removes the oldest segments that are beyond a limit or below the log start.  Freeing
 * space is slow, so it stops after some 256 MiB and sets `more`.
 */
kf_log_status_t kf_log_retain(const kf_log_t *log, const kf_log_rules_t *rules,
                              kf_retention_t retention, bool *more);

typedef struct {
    int64_t           delete_retention_ms;
    int64_t           min_lag_ms;
    int64_t           max_lag_ms;
    double            min_dirty_ratio;
    size_t            map_bytes;
    kf_codec_levels_t levels;
} kf_compaction_t;

/* One pass of compaction over one log.  One thread at a time, not always the same. */
typedef struct kf_cleaning kf_cleaning_t;

/* Leaves NULL unless a pass is due.  Retention leaves the log alone until it is freed. */
kf_log_status_t kf_cleaning_start(const kf_log_t *log, const kf_log_rules_t *rules,
                                  const kf_compaction_t *compaction,
                                  kf_cleaning_t        **cleaning);

/*
 * Works through about `budget` bytes, or does one step of a swap.  Call it again after
 * KF_LOG_BUSY, and after KF_LOG_OK until it is `done`; anything else ends the pass.
 */
kf_log_status_t kf_cleaning_step(kf_cleaning_t *cleaning, size_t budget, bool *done);

/* At any point.  The segments that were swapped stay so. */
void kf_cleaning_free(kf_cleaning_t *cleaning);

#endif
