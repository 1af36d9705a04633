/* The coordinator's handlers, one for each API.  Each answers its ask, at once or later.
 */

#ifndef KF_ASKS_H
#define KF_ASKS_H

#include "group/group.h"

#define GROUP_API(key, kafka_name, name, ...)                                            \
    void kf_ask_##name(kf_coordinator_t *c, kf_ask_t *ask);
#define API(...)
#include "protocol/apis.def"
#undef API

/* For an ask whose `in` is an OffsetCommit's.  The results are in scratch. */
kf_committed_topic_array_t kf_commit_offsets(kf_coordinator_t *c, kf_ask_t *ask);

void kf_ask_txn_offset_commit(kf_coordinator_t *c, kf_ask_t *ask);
void kf_ask_write_txn_markers(kf_coordinator_t *c, kf_ask_t *ask);
void kf_ask_summary(kf_coordinator_t *c, kf_ask_t *ask);

#endif
