/* What the group coordinator's own files share: groups, and their records. */

#ifndef KF_GROUP_H
#define KF_GROUP_H

#include "coordinator/state.h"
#include "group/machine.h"

#include "protocol/schema_structs.h"
#include "group/records.def"
#include "protocol/schema_end.h"

#define KF_CONSUMER_PROTOCOL_TYPE "consumer"

/* With no authorizer: read, delete, describe, and describe and alter configs. */
#define KF_ALL_GROUP_OPERATIONS 3400

typedef struct kf_group          kf_group_t;
typedef struct kf_classic        kf_classic_t;
typedef struct kf_consumer_group kf_consumer_group_t;

/* What differs between the two protocols. */
typedef struct {
    const char *type; /* as ListGroups names it */

    const char *(*state)(const kf_group_t *group); /* likewise */
    kf_str_t (*protocol_type)(const kf_group_t *group);
    bool (*is_empty)(const kf_group_t *group);

    /* The classic protocol's requests.  Each answers its ask, at once or later. */
    void (*join)(kf_coordinator_t *c, kf_group_t *group, kf_ask_t *ask);
    void (*sync)(kf_coordinator_t *c, kf_group_t *group, kf_ask_t *ask);
    kf_error_t (*heartbeat)(kf_coordinator_t *c, kf_group_t *group,
                            const kf_heartbeat_request_t *in);

    /* Sets each `error_code`; the members of an old request are in `members` too. */
    void (*leave)(kf_coordinator_t *c, kf_group_t *group, kf_left_member_array_t members);

    /* Asked once with no topic, then for each partition.  `in` is an OffsetCommit's. */
    kf_error_t (*check_commit)(kf_coordinator_t *c, kf_group_t *group,
                               const kf_ask_t *ask, const kf_topic_record_t *topic,
                               int32_t partition);
    kf_error_t (*check_fetch)(const kf_group_t *group, kf_str_t member_id, int32_t epoch);

    /* Whether its offsets of the topic are in use, so that they neither expire nor go. */
    bool (*subscribes)(kf_coordinator_t *c, const kf_group_t *group, kf_str_t topic);

    /* Since when its offsets count as unused, by the wall clock; -1: since their commit.
     */
    int64_t (*idle_since_ms)(const kf_group_t *group);

    /* After a load: starts its members' timers. */
    void (*resume)(kf_coordinator_t *c, kf_group_t *group);

    /* At or after the time given to kf_group_wake_at(), which it must give again. */
    void (*expire)(kf_coordinator_t *c, kf_group_t *group);
    void (*topics_changed)(kf_coordinator_t *c, kf_group_t *group); /* may be NULL */

    /* Commits the tombstones of all its records but the offsets.  The group is then bare.
     */
    void (*erase)(kf_coordinator_t *c, kf_group_t *group);

    /* Frees its state with no record, and answers parked asks with `error`.  Likewise. */
    void (*release)(kf_coordinator_t *c, kf_group_t *group, kf_error_t error);
} kf_group_ops_t;

/*
 * A bare group has only offsets: kf_classic_ops, and neither state.  Applying a record
 * never destroys a group; bare ones with no offsets are removed later.
 */
struct kf_group {
    kf_entry_t            entry; /* by id */
    int32_t               partition;
    const kf_group_ops_t *ops;
    kf_classic_t         *classic;
    kf_consumer_group_t  *consumer;
    kf_map_t              topics;  /* offsets.c */
    kf_map_t              pending; /* pending.c */
    int64_t               deadline_ms;
};

extern const kf_group_ops_t kf_classic_ops;

static inline bool
kf_group_has_offsets(const kf_group_t *group)
{
    return group->topics.count + group->pending.count > 0;
}

/* groups.c */

kf_group_t *kf_group_find(const kf_coordinator_t *c, kf_str_t id); /* or NULL */
kf_group_t *kf_group_get(kf_coordinator_t *c, kf_str_t id);        /* or a new bare one */
void        kf_group_destroy(kf_coordinator_t *c, kf_group_t *group, kf_error_t error);

void kf_group_delete(kf_coordinator_t *c, kf_group_t *group); /* from the log too */

/* Asks for `expire` by then, by the monotonic clock.  The earliest wish counts. */
void kf_group_wake_at(kf_coordinator_t *c, kf_group_t *group, int64_t when_ms);

/* records.c */

extern const kf_record_kind_t kf_offset_record;
extern const kf_record_kind_t kf_classic_record;

/* Passes over a record of an unknown kind, or a malformed one. */
void kf_record_replay(kf_coordinator_t *c, kf_str_t key, kf_str_t value);

/* The bytes that consumers put in the classic protocol, after a version of their own. */
const kf_subscription_t      *kf_subscription_decode(kf_coordinator_t *c, kf_str_t bytes);
const kf_member_assignment_t *kf_assignment_decode(kf_coordinator_t *c, kf_str_t bytes);

/* consumer*.c: the protocol of KIP-848. */

extern const kf_record_kind_t *const kf_consumer_records[]; /* NULL ends it */

#endif
