/*
 * The quorum's members follow the image: each registered node is one, under the raft id
 * of its directory, and five at most vote.  Pure functions.
 */

#ifndef KF_MEMBERSHIP_H
#define KF_MEMBERSHIP_H

#include "controller/quorum.h"
#include "metadata/image.h"

#define KF_MAX_VOTERS 5

typedef struct {
    uint64_t         raft_id; /* 0 if there is nothing to do */
    kf_quorum_role_t role;
} kf_role_change_t;

/* A wiped node is a new member, so the id goes with the directory. */
uint64_t kf_raft_id(kf_uuid_t directory_id);

/* NULL if no registered node has that raft id. */
const kf_node_record_t *kf_member_node(const kf_image_t *image, uint64_t raft_id);

/* The next step, for a leader whose own node is registered. */
kf_role_change_t kf_membership_step(const kf_image_t          *image,
                                    const kf_quorum_members_t *now);

#endif
