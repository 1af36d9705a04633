/* What a leader asks of transactional batches and of markers.  Under the mutex. */

#ifndef KF_FENCING_H
#define KF_FENCING_H

#include "transactions.h"

/*
 * For a batch that kf_producer_judge() found new: OK, OUT_OF_ORDER, WRONG_TRANSACTION, or
 * UNVERIFIED with a guard in `out`, whose leader epoch the caller has set.
 */
kf_log_status_t kf_fence_batch(const kf_log_t *log, const kf_log_rules_t *rules,
                               kf_producer_t *producer, const kf_batch_t *batch,
                               kf_appended_t *out);

/* OK, OLD_PRODUCER_EPOCH or OLD_COORDINATOR_EPOCH. */
kf_log_status_t kf_fence_marker(const kf_producer_t *producer, const kf_marker_t *marker);

#endif
