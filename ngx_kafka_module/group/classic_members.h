/* The members of a classic group, for the classic protocol's own files. */

#ifndef KF_CLASSIC_MEMBERS_H
#define KF_CLASSIC_MEMBERS_H

#include "group/classic.h"

#define KF_MAX_PROTOCOLS 64 /* of one member */

/* An id that was given out with MEMBER_ID_REQUIRED. */
typedef struct {
    kf_entry_t entry;
    int64_t    expires_ms;
} kf_invitation_t;

kf_classic_t *kf_classic_new(kf_coordinator_t *c, kf_group_t *group);
void          kf_classic_enter(kf_coordinator_t *c, kf_classic_t *classic,
                               kf_classic_state_t state);

/* Writes the group's record.  False, with nothing written, above KF_MAX_RECORD_BYTES. */
bool kf_classic_save(kf_coordinator_t *c, const kf_group_t *group);
void kf_classic_release(kf_coordinator_t *c, kf_group_t *group, kf_error_t error);

kf_classic_member_t *kf_member_add(kf_coordinator_t *c, kf_classic_t *classic,
                                   kf_str_t id, kf_str_t instance_id);

/* Its parked requests get `error`. */
void kf_member_remove(kf_coordinator_t *c, kf_classic_t *classic,
                      kf_classic_member_t *member, kf_error_t error);
void kf_member_dismiss(kf_coordinator_t *c, kf_classic_t *classic,
                       kf_classic_member_t *member, kf_error_t error);

void kf_member_set_protocols(kf_coordinator_t *c, kf_classic_t *classic,
                             kf_classic_member_t     *member,
                             kf_join_protocol_array_t protocols);

/* Starts its session anew. */
void kf_member_touch(kf_coordinator_t *c, kf_group_t *group, kf_classic_member_t *member);

/* The member that a request names.  `classic` may be NULL. */
kf_error_t kf_member_find(const kf_classic_t *classic, kf_str_t id, kf_str_t instance_id,
                          kf_classic_member_t **member);

void kf_invitation_remove(kf_coordinator_t *c, kf_classic_t *classic,
                          kf_invitation_t *invitation);

/* Whether every member has that protocol. */
bool kf_classic_supports(const kf_classic_t *classic, kf_str_t protocol);

/* Of those, the one that most members like best. */
kf_str_t kf_classic_elect_protocol(const kf_classic_t *classic);

/* classic_join.c */

void kf_classic_join(kf_coordinator_t *c, kf_group_t *group, kf_ask_t *ask);

/* After a member or an invitation has come or gone: starts or ends the wait for joins. */
void kf_classic_reconsider(kf_coordinator_t *c, kf_group_t *group, bool members_changed);

/* Ends that wait now. */
void kf_classic_complete_join(kf_coordinator_t *c, kf_group_t *group);

/* Answers the parked SyncGroup requests. */
void kf_classic_answer_syncs(kf_coordinator_t *c, kf_group_t *group, kf_error_t error);

#endif
