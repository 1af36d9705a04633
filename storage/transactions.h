/*
 * Transactions in one partition: who may write in one, the markers that end them, and
 * what a read_committed consumer may see.
 *
 * Everything here may be called on the event loop, and gives the "ask again later"
 * statuses of log.h.
 */

#ifndef KF_TRANSACTIONS_H
#define KF_TRANSACTIONS_H

#include "log.h"

typedef struct {
    int64_t producer_id;
    int16_t producer_epoch;
    int32_t coordinator_epoch;
    bool    commit;
    bool    bumped; /* KIP-890: its epoch is above that of the records; not stored */
} kf_marker_t;

/*
 * Ends the producer's transaction, if it has one.  As kf_log_append(), and also
 * OLD_PRODUCER_EPOCH and OLD_COORDINATOR_EPOCH.  It bears repeating, and no holder's
 * share stands in its way.  One that is `bumped` and comes again after the producer's
 * next transaction has begun gets OLD_PRODUCER_EPOCH.
 */
kf_log_status_t kf_log_append_marker(const kf_log_t *log, const kf_log_rules_t *rules,
                                     const kf_marker_t *marker, kf_appended_t *out);

/* Reads a control batch.  False if it is no marker, or compaction has emptied it. */
bool kf_marker_parse(const uint8_t *bytes, const kf_batch_t *batch, kf_marker_t *marker);

/* Before it, every transaction has its marker below the high watermark. */
int64_t kf_view_stable_offset(const kf_view_t *view);

/* With this view, kf_log_locate() reads up to the stable offset. */
kf_view_t kf_view_to_stable(kf_view_t view);

typedef struct {
    int64_t producer_id;
    int64_t first_offset;
    int64_t last_offset; /* the marker's */
} kf_aborted_t;

/*
 * Calls `visit`, in the order of their markers, for the aborted transactions that may
 * have records in the first `len` bytes of `slice`, which was located for `offset`.
 * `visit` returns false if it has no memory, which gives FAILED.  Unless the result is
 * OK, forget what was visited.
 */
kf_log_status_t kf_log_each_aborted(const kf_log_t *log, const kf_log_rules_t *rules,
                                    const kf_view_t *view, int64_t offset,
                                    const kf_slice_t *slice, size_t len,
                                    bool (*visit)(void *context, const kf_aborted_t *),
                                    void *context);

#endif
