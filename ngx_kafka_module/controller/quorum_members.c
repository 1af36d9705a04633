/* Changes of membership, one of libraft's at a time, and handing leadership over. */

#include <sys/param.h>

#include "controller/quorum_private.h"

struct raft_server *
kf_quorum_server(kf_quorum_t *quorum, raft_id id)
{
    const struct raft_configuration *configuration = &quorum->raft.configuration;

    for (unsigned i = 0; i < configuration->n; i++) {
        if (configuration->servers[i].id == id) {
            return &configuration->servers[i];
        }
    }

    return NULL;
}

static kf_quorum_role_t
role_of(const struct raft_server *server)
{
    return server->role == RAFT_VOTER     ? KF_ROLE_VOTER
           : server->role == RAFT_STANDBY ? KF_ROLE_STANDBY
                                          : KF_ROLE_NONE;
}

/* Only while libraft leads. */
static kf_quorum_member_t
observe(kf_quorum_t *quorum, const struct raft_server *server)
{
    kf_quorum_member_t member = {server->id, role_of(server), 0, 0, 0};
    raft_index         match_index = 0;

    raft_match_index(&quorum->raft, server->id, &match_index);
    member.match_index = match_index;

    if (server->id != quorum->id) {
        const kf_quorum_peer_t *peer = kf_quorum_peer(quorum, server->id);
        bool heard = peer != NULL && peer->heard_term == raft_current_term(&quorum->raft);

        member.heard_ago_ms =
            heard ? (int64_t) kf_quorum_age_ms(quorum, peer->heard_ms) : -1;
        member.caught_up_ago_ms =
            heard && peer->caught_up_ms != 0
                ? (int64_t) kf_quorum_age_ms(quorum, peer->caught_up_ms)
                : -1;
    }

    return member;
}

void
kf_quorum_share_members(kf_quorum_t *quorum)
{
    struct raft        *raft = &quorum->raft;
    bool                leader = raft_state(raft) == RAFT_LEADER;
    kf_quorum_members_t view = {
        .term = raft_current_term(raft),
        .leader = leader ? quorum->id : kf_quorum_other_leader(quorum),
        .commit_index = raft_commit_index(raft),
        .last_index = raft_last_index(raft),
        .count = MIN(raft->configuration.n, KF_QUORUM_MAX_MEMBERS),
    };

    for (size_t i = 0; i < view.count; i++) {
        const struct raft_server *server = &raft->configuration.servers[i];

        view.members[i] =
            leader ? observe(quorum, server)
                   : (kf_quorum_member_t){server->id, role_of(server), 0, -1, -1};
    }

    kf_quorum_share(quorum, &view);
}

static bool
answers(kf_quorum_t *quorum, const struct raft_server *server)
{
    int64_t age_ms = observe(quorum, server).heard_ago_ms;

    return age_ms >= 0 && age_ms < quorum->options.election_timeout_ms;
}

static bool
has_whole_log(kf_quorum_t *quorum, const struct raft_server *server)
{
    return answers(quorum, server)
           && observe(quorum, server).match_index == raft_last_index(&quorum->raft);
}

/* Of the other voters that pass the test, the one that was heard last. */
static raft_id
find_heir(kf_quorum_t *quorum, bool (*test)(kf_quorum_t *, const struct raft_server *))
{
    const struct raft_configuration *configuration = &quorum->raft.configuration;
    kf_quorum_member_t               best = {.heard_ago_ms = INT64_MAX};

    for (unsigned i = 0; i < configuration->n; i++) {
        const struct raft_server *server = &configuration->servers[i];
        kf_quorum_member_t        member = observe(quorum, server);

        if (server->id != quorum->id && server->role == RAFT_VOTER && test(quorum, server)
            && member.heard_ago_ms < best.heard_ago_ms) {
            best = member;
        }
    }

    return best.raft_id;
}

bool
kf_quorum_has_heir(kf_quorum_t *quorum)
{
    return find_heir(quorum, answers) != 0;
}

bool
kf_quorum_hand_over(kf_quorum_t *quorum)
{
    raft_id heir = find_heir(quorum, has_whole_log);

    if (heir == 0
        || raft_transfer(&quorum->raft, &quorum->lead.transfer, heir, NULL) != 0) {
        return false;
    }

    kf_quorum_step_down(quorum, "leadership is being handed over");

    return true;
}

/* Otherwise the change would never commit, and could not be taken back. */
static bool
majority_would_answer(kf_quorum_t *quorum)
{
    const struct raft_configuration *configuration = &quorum->raft.configuration;
    unsigned                         voters = 0, answering = 0;

    for (unsigned i = 0; i < configuration->n; i++) {
        const struct raft_server *server = &configuration->servers[i];
        bool                      changed = server->id == quorum->lead.member;

        if ((changed ? quorum->lead.role : role_of(server)) == KF_ROLE_VOTER) {
            voters++;
            answering += answers(quorum, server);
        }
    }

    return answering > voters / 2;
}

static void
refuse(kf_quorum_t *quorum, const char *reason)
{
    quorum->lead.member = 0;
    kf_quorum_post(quorum, (kf_quorum_event_t){.type = KF_QUORUM_PROPOSAL_FAILED,
                                               .message = reason});
}

static void
wait_or_refuse(kf_quorum_t *quorum, const char *reason)
{
    if (kf_quorum_age_ms(quorum, quorum->lead.since_ms)
        >= quorum->options.election_timeout_ms) {
        refuse(quorum, reason);
    }
}

static void
changed(struct raft_change *request, int status)
{
    kf_quorum_finished(KF_QUORUM_OF(request, lead.change), status);
}

static void
add(kf_quorum_t *quorum)
{
    kf_quorum_lead_t       *lead = &quorum->lead;
    const kf_quorum_peer_t *peer = kf_quorum_peer(quorum, lead->member);

    if (quorum->raft.configuration.n >= KF_QUORUM_MAX_MEMBERS) {
        refuse(quorum, "the metadata log has as many members as it can");

    } else if (peer == NULL) {
        refuse(quorum, "out of memory");

    } else if (kf_quorum_folder_enrol(quorum)) {
        kf_quorum_requested(quorum, raft_add(&quorum->raft, &lead->change, peer->id,
                                             peer->address, changed));
    }
}

static void
assign(kf_quorum_t *quorum, int role)
{
    kf_quorum_requested(quorum, raft_assign(&quorum->raft, &quorum->lead.change,
                                            quorum->lead.member, role, changed));
}

void
kf_quorum_pursue_role(kf_quorum_t *quorum)
{
    kf_quorum_lead_t         *lead = &quorum->lead;
    const struct raft_server *server = kf_quorum_server(quorum, lead->member);

    if (lead->role == KF_ROLE_NONE ? server == NULL
                                   : server != NULL && role_of(server) == lead->role) {
        lead->member = 0;
        kf_quorum_report(quorum, KF_QUORUM_COMMITTED);

    } else if (server == NULL) {
        add(quorum);

    } else if (server->id == quorum->id) {
        if (!kf_quorum_hand_over(quorum)) {
            wait_or_refuse(quorum, "no other voter can take leadership over");
        }

    } else if (server->role == RAFT_SPARE && lead->role != KF_ROLE_NONE) {
        assign(quorum, RAFT_STANDBY);

    } else if (lead->role == KF_ROLE_VOTER && !has_whole_log(quorum, server)) {
        wait_or_refuse(quorum, "the member has not caught up");

    } else if (!majority_would_answer(quorum)) {
        wait_or_refuse(quorum, "too few of the voters would answer");

    } else if (lead->role == KF_ROLE_NONE) {
        kf_quorum_requested(
            quorum, raft_remove(&quorum->raft, &lead->change, lead->member, changed));

    } else {
        assign(quorum, lead->role == KF_ROLE_VOTER ? RAFT_VOTER : RAFT_STANDBY);
    }
}
