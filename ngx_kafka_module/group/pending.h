/*
 * Offsets that were committed in a transaction, and wait for its marker.  Of all records
 * for one offset, the last in the log that is not aborted counts, as after a compaction.
 */

#ifndef KF_PENDING_H
#define KF_PENDING_H

#include "group/group.h"

/* The machine's `own`: what each partition knows of the producers that commit in it. */
typedef struct {
    kf_map_t known;
    int64_t  guard_base;
    int64_t  unkept; /* markers, of producers that stayed unknown */
} kf_committers_t;

/* Takes note of a transaction's record or marker. */
void kf_pending_apply(kf_coordinator_t *c, const kf_write_t *write);

/* As kf_offset_store(), in the transaction of a TxnOffsetCommit. */
void kf_pending_store(kf_coordinator_t *c, const kf_ask_t *ask,
                      const kf_offset_key_t *key, const kf_offset_value_t *value);

/*
 * Whether that request may write.  One that would open a transaction here gets
 * INVALID_TXN_STATE and is `unverified`, unless its guard shows that it was verified
 * since the producer's last marker.
 */
kf_error_t kf_pending_admit(kf_coordinator_t *c, kf_ask_t *ask);

/* After a load, which may have brought markers that no guard has counted. */
void kf_pending_spoil_guards(kf_coordinator_t *c);

/* Writes the marker and applies it, unless its producer or coordinator is fenced. */
kf_error_t kf_pending_mark(kf_coordinator_t *c, int32_t partition,
                           const kf_marker_t *marker);

/* `group` may be NULL. */
bool kf_offset_is_pending(const kf_group_t *group, kf_str_t topic, int32_t partition);

/* A record outside any transaction has come after them. */
void kf_pending_supersede(kf_coordinator_t *c, kf_group_t *group, kf_str_t topic,
                          int32_t partition);

/* Deletes them all, or those of topics that are gone. */
void kf_pending_erase(kf_coordinator_t *c, kf_group_t *group, bool all);

/* These free with no record: a group's offsets, a partition's producers, idle ones. */
void kf_pending_release(kf_coordinator_t *c, kf_group_t *group);
void kf_pending_unload(kf_coordinator_t *c, int32_t partition);
void kf_pending_expire(kf_coordinator_t *c);

#endif
