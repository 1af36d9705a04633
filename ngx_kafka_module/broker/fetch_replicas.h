/* What a Fetch has to do with other replicas: a follower's, or a consumer's in a rack. */

#ifndef KF_FETCH_REPLICAS_H
#define KF_FETCH_REPLICAS_H

#include "broker/fetch.h"
#include "storage/replica.h"

/* Once for each Fetch of a follower; it speaks for the partitions that sleep. */
void kf_hear_follower(const kf_call_t *call);

/* Tells the log where the follower is, and sets `throttled` and `may_sleep`. */
kf_log_status_t kf_note_follower(kf_call_t *call, kf_fetch_part_t *part,
                                 const kf_partition_t *partition);

/* Whether the high watermark waits for a follower that is not yet in the ISR. */
bool kf_is_joining(const kf_log_t *log, const kf_view_t *view, int32_t node_id);

/* Whether a consumer may be sent to a follower. */
bool kf_fetch_has_rack(const kf_call_t *call);

/* The follower in the consumer's rack that it should read from, or -1. */
int32_t kf_preferred_replica(const kf_call_t *call, const kf_fetch_entry_t *entry,
                             const kf_log_t *log);

#endif
