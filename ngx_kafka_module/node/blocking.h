/*
 * A leader's log for a duty's thread, which may wait for locks and the disk, but never
 * for followers.  Outside `rules.leader_epoch` each call gives KF_LOG_NOT_LEADER.
 */

#ifndef KF_BLOCKING_H
#define KF_BLOCKING_H

#include "storage/replica.h"
#include "storage/transactions.h"

typedef struct {
    kf_log_t            log;
    kf_log_rules_t      rules;
    const _Atomic bool *cancelled; /* ends a wait, as five seconds of it do, with BUSY */
} kf_blocking_log_t;

/* Appends as acks=all does, and syncs if the topic asks.  Gives kf_log_acknowledged(). */
kf_log_status_t kf_blocking_append(const kf_blocking_log_t *target, uint8_t *bytes,
                                   const kf_batch_t *batch, kf_appended_t *appended);
kf_log_status_t kf_blocking_mark(const kf_blocking_log_t *target,
                                 const kf_marker_t *marker, kf_appended_t *appended);

typedef struct {
    uint8_t *bytes; /* from malloc */
    size_t   len;
    int64_t  end_offset; /* of the log */
} kf_chunk_t;

/*
 * Batches from `offset` on: about `max_bytes`, and at least one whole one unless the log
 * ends there.  KF_LOG_UNREPLICATED until the high watermark is at the log's end.
 */
kf_log_status_t kf_blocking_read(const kf_blocking_log_t *source, int64_t offset,
                                 size_t max_bytes, kf_chunk_t *chunk);

#endif
