/*
 * A group of the classic protocol, in which the members' leader assigns.  As in Kafka its
 * record is written when a generation has its assignment, or has no members; a rebalance
 * in progress is not, and starts again after a load.
 */

#ifndef KF_CLASSIC_H
#define KF_CLASSIC_H

#include "group/group.h"

typedef enum {
    KF_CLASSIC_EMPTY,
    KF_CLASSIC_PREPARING,  /* waits for every member to join */
    KF_CLASSIC_COMPLETING, /* waits for the leader's assignment */
    KF_CLASSIC_STABLE
} kf_classic_state_t;

typedef struct kf_classic_member kf_classic_member_t;

typedef struct {
    kf_entry_t           entry; /* by instance id; a null key for a dynamic member */
    kf_classic_member_t *member;
} kf_instance_t;

/* It owns its texts and protocols. */
struct kf_classic_member {
    kf_entry_t               entry; /* by member id */
    kf_instance_t            instance;
    kf_str_t                 client_id;
    kf_str_t                 client_host;
    int32_t                  session_timeout_ms;
    int32_t                  rebalance_timeout_ms;
    kf_join_protocol_array_t protocols; /* the one that it likes best comes first */
    kf_str_t                 assignment;

    kf_ask_t *joining; /* its parked requests */
    kf_ask_t *syncing;
    int64_t   expires_ms;
    int64_t   seniority; /* lower for those that joined earlier */
    bool      is_new;    /* it has been in no generation yet */
    bool      owes_sync;
    bool unconfirmed; /* loaded, and not heard from: its id may have changed unrecorded */
};

struct kf_classic {
    kf_classic_state_t state;
    int64_t            state_since_ms; /* by the wall clock, or -1 */
    int32_t            generation;
    kf_str_t           protocol_type;
    kf_str_t           protocol; /* null while it is empty */
    kf_str_t           leader;
    kf_map_t           members;
    kf_map_t           instances;
    kf_map_t           invited;    /* ids that were given out and have not joined */
    kf_map_t           supporters; /* for each protocol's name, how many have it */
    size_t             joining_count;
    kf_map_t           subscribed; /* in scratch, during `subscribed_event` */
    int64_t            subscribed_event;
    bool               subscribed_to_all;
    int64_t            joins;
    int64_t phase_ends_ms; /* the wait for joins or syncs; 0 if there is none */
    int64_t delay_ends_ms; /* group.initial.rebalance.delay.ms; likewise */
};

/* The first of that name, or NULL. */
const kf_join_protocol_t *kf_protocol_find(kf_join_protocol_array_t protocols,
                                           kf_str_t                 name);

bool   kf_protocols_equal(kf_join_protocol_array_t a, kf_join_protocol_array_t b);
size_t kf_protocols_bytes(kf_join_protocol_array_t protocols);

/* Whether its members take no more than KF_MAX_RECORD_BYTES. */
bool kf_classic_value_fits(const kf_classic_value_t *value);

/* Its metadata for one protocol; empty if it does not have that. */
kf_str_t kf_classic_metadata(const kf_classic_member_t *member, kf_str_t protocol);

/* Makes a group that has members start a rebalance, unless it is in one. */
void kf_classic_rebalance(kf_coordinator_t *c, kf_group_t *group);

/* An id for a new member: the instance id or else the client id, and a random part. */
kf_str_t kf_new_member_id(kf_coordinator_t *c, const kf_ask_t *ask); /* in scratch */

#endif
