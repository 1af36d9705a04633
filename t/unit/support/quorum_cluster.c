/* Members together: their roles, their leader and their agreement. */

#include "quorum_rig.h"

kf_quorum_event_type_t
member_assign(member_t *leader, uint64_t id, kf_quorum_role_t role)
{
    assert_true(kf_quorum_assign(leader->quorum, id, role));

    return member_next_event(leader).type;
}

kf_quorum_members_t
member_view(member_t *member)
{
    kf_quorum_members_t view;

    kf_quorum_members(member->quorum, &view);

    return view;
}

const char *
member_roles(member_t *member)
{
    static char         roles[KF_QUORUM_MAX_MEMBERS + 1];
    kf_quorum_members_t view = member_view(member);

    for (size_t i = 0; i < view.count; i++) {
        roles[i] = "nsv"[view.members[i].role];
    }

    roles[view.count] = '\0';

    return roles;
}

member_t *
cluster_leader(void)
{
    member_t *leader = NULL;

    for (member_t *member = members; member < members + MEMBERS; member++) {
        if (member->leading && (leader == NULL || member->term > leader->term)) {
            leader = member;
        }
    }

    if (leader != NULL) {
        leader->event_count = 0;
    }

    return leader;
}

member_t *
cluster_await_leader(void)
{
    AWAIT(cluster_leader() != NULL);

    return cluster_leader();
}

void
cluster_set_election_ms(uint32_t election_ms)
{
    for (member_t *member = members; member < members + MEMBERS; member++) {
        member->election_ms = election_ms;
    }
}

member_t *
cluster_await_other_leader(const member_t *old)
{
    AWAIT(cluster_leader() != NULL && cluster_leader() != old);

    return cluster_leader();
}

static bool
assigned(uint64_t id, kf_quorum_role_t role)
{
    member_t *leader = cluster_await_leader();

    return kf_quorum_assign(leader->quorum, id, role)
           && member_next_event(leader).type == KF_QUORUM_COMMITTED;
}

void
cluster_form(const char *roles)
{
    for (size_t i = 0; roles[i] != '\0'; i++) {
        if (members[i].quorum == NULL) {
            member_start(&members[i]);
        }

        /* A busy machine can keep a new member from catching up at the first try. */
        AWAIT(assigned(members[i].id, roles[i] == 'v' ? KF_ROLE_VOTER : KF_ROLE_STANDBY));
    }
}

/* Its index, or 0. */
static uint64_t
try_commit(void)
{
    member_t *leader = cluster_await_leader();

    if (!kf_quorum_propose(leader->quorum, "agree", 5)) {
        return 0;
    }

    kf_quorum_event_t event = member_next_event(leader);

    return event.type == KF_QUORUM_COMMITTED ? event.index : 0;
}

void
cluster_assert_agreement(void)
{
    uint64_t index;

    AWAIT((index = try_commit()) != 0);

    /* Each has then checked its state against the ledger. */
    for (member_t *member = members; member < members + MEMBERS; member++) {
        AWAIT(member->quorum == NULL || member->settled_index >= index);
    }
}
