/*
 * A group of KIP-848's protocol, in which the coordinator assigns.  Every change of the
 * members, their subscriptions or the topics raises the group's epoch and gives each
 * member a target.  A member then moves there by itself: it gives up what it must, takes
 * the new epoch, and gets each new partition once its last owner has let go.
 *
 * Only consumer_records.c changes the state, timers and marks apart.  A commit frees
 * what it replaces, and a tombstone may free the member or the whole group.
 */

#ifndef KF_CONSUMER_H
#define KF_CONSUMER_H

#include "group/consumer_claims.h"

#define KF_MAX_SUBSCRIPTION_BYTES                                                        \
    (512 << 10) /* a member's names and classic protocols                                \
                 */

/* Of the names that a guarded regex matches, which go from one worker to another. */
#define KF_MAX_PERMIT_BYTES ((size_t) 8 << 20)

/* The group's id times its members: each has records whose keys repeat that. */
#define KF_MAX_MEMBER_KEY_BYTES ((size_t) 4 << 20)

/* Topics in a group's subscriptions: counting equal ones once, and for every member. */
#define KF_MAX_DISTINCT_SUBSCRIBED (1 << 20)
#define KF_MAX_TOTAL_SUBSCRIBED    (1 << 24)

/* Past this much work in one event, groups catch up with the topics in later ones. */
#define KF_MAX_EVENT_STEPS 500000
#define KF_CATCH_UP_MS     5

#define KF_FIRST_EPOCH 1 /* of a group */
#define KF_JOIN_EPOCH  0
#define KF_LEAVE_EPOCH (-1)
#define KF_AWAY_EPOCH  (-2) /* a static member that will be back */

/* The numbers are those of the record. */
typedef enum {
    KF_MEMBER_STABLE,
    KF_MEMBER_UNREVOKED, /* it has partitions to give up */
    KF_MEMBER_UNRELEASED /* it waits for others to give up theirs */
} kf_member_state_t;

/* How far a member is on the way to its target. */
typedef struct {
    int32_t           epoch;
    int32_t           previous_epoch;
    kf_member_state_t state;
    kf_claims_t       assigned;
    kf_claims_t       revoking;
} kf_progress_t;

/* What the permitted topics of a guarded member rest on.  A load zeroes it. */
typedef struct {
    uint64_t asker; /* a hash of the principal and its address */
    int64_t  image_index;
    int64_t  ends_ms;
} kf_clearance_t;

typedef struct {
    kf_entry_t entry;    /* by member id */
    kf_entry_t instance; /* by instance id; a null key while it is not listed */

    kf_consumer_details_t *details; /* names are sorted; NULL only during a load */
    uint64_t               digest;  /* of its subscription; 0 for an empty one */
    kf_claims_t            target;
    kf_progress_t          progress;
    bool                   has_target; /* whether the record exists */
    bool                   has_progress;
    kf_clearance_t         clearance;
    void *reserve; /* counts the part of its target that it has yet to be assigned */

    /* It is removed at the first of these.  0 is never. */
    int64_t session_ends_ms;
    int64_t revoke_by_ms; /* a classic member does that by joining */
    int64_t sync_by_ms;
} kf_consumer_t;

typedef struct {
    kf_entry_t        entry;   /* by pattern */
    kf_regex_value_t *matches; /* sorted */
    bool              is_stale;
    bool              is_used; /* while the subscriptions are surveyed */
} kf_regex_t;

struct kf_consumer_group {
    int32_t  epoch;
    int32_t  target_epoch;
    uint64_t hash;      /* of all that the target depends on */
    bool     has_epoch; /* whether the record exists */
    bool     has_target_epoch;
    bool     is_stale; /* the topics may have changed */
    size_t   granted;  /* partitions that it has had room for; a load zeroes it */
    kf_map_t members;
    kf_map_t instances;
    kf_map_t regexes;
};

/* Why a request is refused; zeroed if it is not. */
typedef struct {
    kf_error_t  error;
    const char *message;
} kf_refusal_t;

extern const kf_group_ops_t kf_consumer_ops;

/* consumer_records.c.  NULL commits a tombstone.  Any other makes it a consumer group. */

void kf_commit_epoch(kf_coordinator_t *c, kf_group_t *group, int32_t epoch,
                     uint64_t hash);
void kf_commit_target_epoch(kf_coordinator_t *c, kf_group_t *group);
void kf_commit_details(kf_coordinator_t *c, kf_group_t *group, kf_str_t member_id,
                       const kf_consumer_details_t *details);
void kf_commit_target(kf_coordinator_t *c, kf_group_t *group, kf_str_t member_id,
                      kf_claims_t target);
void kf_commit_progress(kf_coordinator_t *c, kf_group_t *group, kf_str_t member_id,
                        const kf_progress_t *progress);
void kf_commit_regex(kf_coordinator_t *c, kf_group_t *group, kf_str_t pattern,
                     const kf_string_array_t *topics);
void kf_commit_removal(kf_coordinator_t *c, kf_group_t *group, kf_consumer_t *member);

void kf_consumer_erase(kf_coordinator_t *c, kf_group_t *group);
void kf_consumer_release(kf_coordinator_t *c, kf_group_t *group, kf_error_t error);

uint64_t kf_subscription_digest(const kf_consumer_details_t *details);

/* consumer_members.c */

/* These three take a group of any kind, or NULL. */
kf_consumer_t *kf_consumer_find(const kf_group_t *group, kf_str_t member_id);
kf_consumer_t *kf_consumer_find_static(const kf_group_t *group, kf_str_t instance_id);
kf_refusal_t   kf_consumer_identify(const kf_group_t *group, kf_str_t member_id,
                                    kf_str_t instance_id, kf_consumer_t **member);

/* What a request of that member starts from.  `member` may be NULL. */
kf_consumer_details_t kf_consumer_details(const kf_consumer_t *member,
                                          const kf_ask_t      *ask);

/* A member as a request would have it. */
typedef struct {
    kf_str_t              id;
    kf_consumer_t        *member; /* itself or the one that it replaces; NULL if new */
    kf_consumer_details_t details;
    kf_string_array_t     matches; /* of its regex; admission fills it in */
} kf_candidate_t;

size_t kf_names_bytes(kf_string_array_t names);

/* Whether it takes more memory than the member that it has. */
bool kf_candidate_grows(const kf_candidate_t *candidate);

#define KF_NO_ROOM                                                                       \
    ((kf_refusal_t){                                                                     \
        KF_FULL_JOIN_ERROR,                                                              \
        "the coordinator has no room for it; delete groups, or raise coordinator_size"})

bool kf_consumer_keys_fit(const kf_group_t *group, size_t member_count);

/* Checks every limit and changes nothing.  The group may be of any kind, or NULL. */
kf_refusal_t kf_consumer_admit(kf_coordinator_t *c, const kf_group_t *group,
                               kf_candidate_t *candidate);

/* Enters an admitted member, and moves it on.  `owned` is null if it does not say.
 * `reassigned` tells whether its assigned partitions changed. */
kf_consumer_t *kf_consumer_enter(kf_coordinator_t *c, kf_group_t *group,
                                 const kf_candidate_t *candidate, kf_claims_t owned,
                                 bool *reassigned);

/* After kf_commit_removal(): gives out what they had, or makes the group classic. */
void kf_consumer_departed(kf_coordinator_t *c, kf_group_t *group, kf_str_t last_id);

/* Sets one of a member's timers. */
void kf_consumer_wait(kf_coordinator_t *c, kf_group_t *group, int64_t *timer,
                      int32_t timeout_ms);
void kf_consumer_touch(kf_coordinator_t *c, kf_group_t *group, kf_consumer_t *member);

/*
 * consumer_permit.c.  Gives the candidate the topics that its asker may reach by regex.
 * If those must be authorized first, it sets the ask's `draft`, and the request stops.
 */
kf_refusal_t kf_consumer_permit(kf_coordinator_t *c, kf_ask_t *ask,
                                kf_candidate_t *candidate, kf_clearance_t *clearance);

/* consumer_reconcile.c */

/* Gives whether its assigned partitions changed. */
bool kf_consumer_reconcile(kf_coordinator_t *c, kf_group_t *group, kf_consumer_t *member,
                           kf_claims_t owned, bool resubscribed);

/* Whether a part of its target is still another member's. */
bool kf_consumer_is_blocked(kf_coordinator_t *c, const kf_group_t *group,
                            const kf_consumer_t *member);
bool kf_consumer_group_is_stable(const kf_consumer_group_t *g);

/* consumer_target.c */

/* Makes a bare group an empty consumer group. */
void kf_consumer_create(kf_coordinator_t *c, kf_group_t *group);

/*
 * Starts a new epoch if the target is out of date, or in any case with `force`.  Without
 * room the group gets no more partitions than it had, and stays stale.
 */
void kf_consumer_retarget(kf_coordinator_t *c, kf_group_t *group, bool force);

const char *kf_consumer_assignor(const kf_coordinator_t *c, const kf_consumer_group_t *g);
bool        kf_assignor_is_offered(const kf_coordinator_t *c, kf_str_t name);

/* What its regex matches and may reach; empty if it has none. */
kf_string_array_t kf_consumer_matches(const kf_consumer_group_t *g,
                                      const kf_consumer_t       *member);
bool kf_consumer_subscribes(const kf_consumer_group_t *g, const kf_consumer_t *member,
                            kf_str_t topic);

/* consumer_classic.c: members of the classic protocol. */

void       kf_mixed_join(kf_coordinator_t *c, kf_group_t *group, kf_ask_t *ask);
void       kf_mixed_sync(kf_coordinator_t *c, kf_group_t *group, kf_ask_t *ask);
kf_error_t kf_mixed_heartbeat(kf_coordinator_t *c, kf_group_t *group,
                              const kf_heartbeat_request_t *in);
void       kf_mixed_leave(kf_coordinator_t *c, kf_group_t *group,
                          kf_left_member_array_t members);

/* The first of these protocols that every classic member has; NULL if there is none. */
const kf_join_protocol_t *kf_mixed_protocol(const kf_consumer_group_t *g,
                                            kf_join_protocol_array_t   protocols);

/* As SyncGroup would give them to that member, in scratch. */
kf_str_t kf_mixed_assignment(kf_coordinator_t *c, const kf_consumer_t *member,
                             kf_claims_t claims);

/* consumer_migrate.c */

/* Makes a classic group that has members a consumer group, or changes nothing. */
kf_refusal_t kf_consumer_upgrade(kf_coordinator_t *c, kf_group_t *group,
                                 kf_str_t joining_instance_id);

/*
 * Makes the group classic if all its members are, and if that is allowed.  With
 * `departed`, the id of a member that is gone, it then rebalances.
 */
bool kf_consumer_downgrade(kf_coordinator_t *c, kf_group_t *group, kf_str_t departed);

#endif
