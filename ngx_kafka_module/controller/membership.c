#include "controller/membership.h"

#include "storage/bytes.h"

#define CAUGHT_UP_MS 500

uint64_t
kf_raft_id(kf_uuid_t directory_id)
{
    return (uint64_t) kf_get64(directory_id.bytes) | 1;
}

const kf_node_record_t *
kf_member_node(const kf_image_t *image, uint64_t raft_id)
{
    KF_EACH (node, image->nodes) {
        if (kf_raft_id(node->directory_id) == raft_id) {
            return node;
        }
    }

    return NULL;
}

/* A full quorum must first be rid of the member that a wiped node has left behind. */
static bool
is_to_be_added(const kf_quorum_members_t *now, uint64_t raft_id)
{
    for (size_t i = 0; i < now->count; i++) {
        if (now->members[i].raft_id == raft_id) {
            return now->members[i].role == KF_ROLE_NONE;
        }
    }

    return now->count < KF_QUORUM_MAX_MEMBERS;
}

kf_role_change_t
kf_membership_step(const kf_image_t *image, const kf_quorum_members_t *now)
{
    kf_role_change_t removal = {0}, promotion = {0};
    size_t           voters = 0;

    /* First, since it needs no more than the quorum that there is. */
    KF_EACH (node, image->nodes) {
        if (is_to_be_added(now, kf_raft_id(node->directory_id))) {
            return (kf_role_change_t){kf_raft_id(node->directory_id), KF_ROLE_STANDBY};
        }
    }

    for (const kf_quorum_member_t *m = now->members; m < now->members + now->count; m++) {
        const kf_node_record_t *node = kf_member_node(image, m->raft_id);

        voters += m->role == KF_ROLE_VOTER;

        if (node == NULL) {
            removal = (kf_role_change_t){m->raft_id, KF_ROLE_NONE};

        } else if (m->role == KF_ROLE_STANDBY && promotion.raft_id == 0 && !node->stopping
                   && m->caught_up_ago_ms >= 0 && m->caught_up_ago_ms < CAUGHT_UP_MS) {
            promotion = (kf_role_change_t){m->raft_id, KF_ROLE_VOTER};
        }
    }

    /* A dead voter would count against the majority that a promotion needs. */
    return removal.raft_id != 0 || voters >= KF_MAX_VOTERS ? removal : promotion;
}
