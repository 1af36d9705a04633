/* A log's operations for a duty's thread, which may wait where the event loop may not. */

#ifndef KF_BLOCKING_H
#define KF_BLOCKING_H

#include "storage/log.h"

typedef struct {
    kf_log_t            log;
    kf_log_rules_t      rules;
    const _Atomic bool *cancelled; /* ends a wait, as five seconds of it do, with BUSY */
} kf_blocking_log_t;

/* Returns once the high watermark has passed the batch. */
kf_log_status_t kf_blocking_append(const kf_blocking_log_t *target, uint8_t *bytes,
                                   const kf_batch_t *batch);

/*
 * Batches from `offset` on, from malloc: about `max_bytes`, and at least one whole one
 * unless the log ends there.  It first waits for the high watermark to reach the log's
 * end.
 */
kf_log_status_t kf_blocking_read(const kf_blocking_log_t *source, int64_t offset,
                                 size_t max_bytes, uint8_t **bytes, size_t *len);

#endif
