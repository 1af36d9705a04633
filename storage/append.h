/* What a leader's and a follower's appends share.  Under the mutex of an idle head. */

#ifndef KF_APPEND_H
#define KF_APPEND_H

#include "log.h"

/* Whether `batch` has to go into a new segment. */
bool kf_segment_is_full(const kf_head_t *head, const kf_log_rules_t *rules,
                        const kf_segment_t *active, const kf_batch_t *batch);

/*
 * Writes whole batches of one leader epoch that have their offsets, and notes them in
 * `view`, the epochs and the indexes.  0 or an errno value, and then nothing is noted.
 * Only the first may be an abort marker.
 */
int kf_log_write(const kf_log_t *log, const kf_log_rules_t *rules, kf_view_t *view,
                 const uint8_t *bytes, size_t len);

/* Publishes what has been written. */
void kf_log_commit(const kf_log_t *log, const kf_log_rules_t *rules, kf_view_t *view);

#endif
