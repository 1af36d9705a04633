/*
 * Turns libraft's state into the worker's events, and its proposals into requests.
 * Callbacks from libraft and libuv only take notes; they are acted on here, between turns
 * of the loop, where libraft may be entered freely.
 */

#include <limits.h>
#include <sys/param.h>

#include "controller/quorum_private.h"

/* Each start adds an entry and a segment, so the counts also bound the folder's files. */
#define SNAPSHOT_AFTER_ENTRIES 64
#define SNAPSHOT_AFTER_BYTES   ((size_t) 4 << 20)
#define ENTRIES_KEPT           8

/* So that a member that was away for a moment needs no snapshot. */
#define ENTRIES_KEPT_FOR_PEERS 64

void
kf_quorum_finished(kf_quorum_t *quorum, int status)
{
    quorum->lead.finished = true;
    quorum->lead.status = status;
    uv_stop(&quorum->loop);
}

void
kf_quorum_requested(kf_quorum_t *quorum, int status)
{
    quorum->lead.waiting = true;
    quorum->lead.since_ms = uv_now(&quorum->loop);

    if (status != 0) {
        kf_quorum_fail(quorum, "cannot commit to the metadata log: %s",
                       raft_strerror(status));
    }
}

static void
barrier_finished(struct raft_barrier *request, int status)
{
    kf_quorum_finished(KF_QUORUM_OF(request, lead.barrier), status);
}

static void
apply_finished(struct raft_apply *request, int status, void *result)
{
    (void) result;
    kf_quorum_finished(KF_QUORUM_OF(request, lead.apply), status);
}

static bool
settle(kf_quorum_t *quorum, bool leading)
{
    raft_index index = raft_last_applied(&quorum->raft);
    char       message[KF_QUORUM_MESSAGE_SIZE] = "";

    quorum->lead.settled_index = index;

    return quorum->options.settled(quorum->options.data, index, leading, message)
           || kf_quorum_fail(quorum, "%s", message);
}

void
kf_quorum_report(kf_quorum_t *quorum, kf_quorum_event_type_t type)
{
    kf_quorum_lead_t *lead = &quorum->lead;

    if (raft_last_applied(&quorum->raft) == lead->settled_index || settle(quorum, true)) {
        kf_quorum_post(quorum, (kf_quorum_event_t){.type = type,
                                                   .index = lead->settled_index,
                                                   .term = lead->term});
    }
}

raft_id
kf_quorum_other_leader(kf_quorum_t *quorum)
{
    const kf_quorum_guards_t *guards = &quorum->guards;

    /* libraft's own idea outlasts a new term, and on a standby any silence. */
    bool current = raft_state(&quorum->raft) == RAFT_FOLLOWER
                   && guards->leader_term == raft_current_term(&quorum->raft)
                   && kf_quorum_age_ms(quorum, guards->leader_ms)
                          < 2 * (uint64_t) quorum->options.election_timeout_ms;

    return current ? guards->leader : 0;
}

void
kf_quorum_step_down(kf_quorum_t *quorum, const char *reason)
{
    kf_quorum_lead_t *lead = &quorum->lead;

    lead->leading = false;
    lead->member = 0;
    lead->followed = kf_quorum_other_leader(quorum);
    lead->term = raft_current_term(&quorum->raft);

    kf_quorum_share_members(quorum);
    kf_quorum_post(quorum, (kf_quorum_event_t){.type = KF_QUORUM_FOLLOWING,
                                               .message = reason,
                                               .term = lead->term,
                                               .raft_id = lead->followed});
}

static bool
leads_in(kf_quorum_t *quorum, raft_term term)
{
    return raft_state(&quorum->raft) == RAFT_LEADER
           && raft_current_term(&quorum->raft) == term;
}

/* Whether the request was committed. */
static bool
end_request(kf_quorum_t *quorum)
{
    kf_quorum_lead_t *lead = &quorum->lead;
    raft_term         barrier_term = lead->barrier_term;

    lead->waiting = false;
    lead->finished = false;
    lead->barrier_term = 0;
    lead->since_ms = uv_now(&quorum->loop);

    if (lead->status != 0) {
        if (lead->leading) {
            kf_quorum_step_down(quorum, "leadership was lost");
        }

        return false;
    }

    if (leads_in(quorum, barrier_term)) {
        lead->leading = true;
        lead->term = barrier_term;
        lead->goal_index = raft_last_applied(&quorum->raft);
        kf_quorum_report(quorum, KF_QUORUM_LEADING);

    } else if (lead->leading && lead->member == 0) {
        kf_quorum_report(quorum, KF_QUORUM_COMMITTED);
    }

    return true;
}

static bool
snapshot_due(kf_quorum_t *quorum, unsigned times)
{
    return quorum->bytes_since_snapshot >= times * SNAPSHOT_AFTER_BYTES
           || raft_last_applied(&quorum->raft)
                  >= quorum->disk.snapshot_index
                         + (raft_index) times * SNAPSHOT_AFTER_ENTRIES;
}

bool
kf_quorum_snapshot_overdue(kf_quorum_t *quorum)
{
    return quorum->disk.put == NULL && snapshot_due(quorum, 2);
}

/*
 * Left alone, libraft starts a snapshot along with the next append.  If that append
 * hangs, so does the snapshot, and closing libraft then leaks its two descriptors.
 * Returns whether libraft has had a tick.
 */
static bool
snapshot_if_due(kf_quorum_t *quorum)
{
    struct raft *raft = &quorum->raft;
    raft_index   index = raft_last_applied(raft);

    if (!snapshot_due(quorum, 1) || kf_quorum_io_busy(quorum)
        || index != quorum->lead.settled_index
        || index == quorum->lead.snapshot_tried_index) {
        return false;
    }

    bool generous =
        raft->configuration.n > 1 && quorum->bytes_since_snapshot < SNAPSHOT_AFTER_BYTES;

    quorum->lead.snapshot_tried_index = index;
    raft_set_snapshot_trailing(raft, generous ? ENTRIES_KEPT_FOR_PEERS : ENTRIES_KEPT);
    raft_set_snapshot_threshold(raft, 1);
    quorum->tick(&quorum->io);
    raft_set_snapshot_threshold(raft, UINT_MAX);

    return true;
}

static void
submit_proposal(kf_quorum_t *quorum)
{
    kf_quorum_lead_t    *lead = &quorum->lead;
    kf_quorum_proposal_t proposal = kf_quorum_take_proposal(quorum);

    if (proposal.entry.base != NULL) {
        kf_quorum_requested(quorum, raft_apply(&quorum->raft, &lead->apply,
                                               &proposal.entry, 1, apply_finished));

    } else if (proposal.member != 0) {
        lead->member = proposal.member;
        lead->role = proposal.role;
        lead->since_ms = uv_now(&quorum->loop);
        kf_quorum_pursue_role(quorum);
    }
}

static void
make_request(kf_quorum_t *quorum)
{
    kf_quorum_lead_t *lead = &quorum->lead;

    if (!lead->leading) {
        lead->barrier_term = raft_current_term(&quorum->raft);
        kf_quorum_requested(
            quorum, raft_barrier(&quorum->raft, &lead->barrier, barrier_finished));
        return;
    }

    /* The others may commit without us, but our own disk is not left behind. */
    if (quorum->disk.append_count > 0) {
        return;
    }

    if (lead->member != 0) {
        kf_quorum_pursue_role(quorum);
    } else {
        submit_proposal(quorum);
    }
}

static void
check_leadership(kf_quorum_t *quorum)
{
    kf_quorum_lead_t *lead = &quorum->lead;

    if (!lead->leading) {
        if (lead->followed != kf_quorum_other_leader(quorum)
            || lead->term != raft_current_term(&quorum->raft)) {
            kf_quorum_step_down(quorum, NULL);
        }

    } else if (!leads_in(quorum, lead->term)) {
        kf_quorum_step_down(quorum, "leadership was lost");

    } else if (lead->waiting && quorum->disk.append_count == 0
               && kf_quorum_age_ms(quorum, lead->since_ms)
                      >= quorum->options.commit_timeout_ms) {
        /* The entry may yet commit, so only a new barrier says what the state is. */
        kf_quorum_step_down(quorum, "too few voters have stored the change in time");
    }
}

static void
follow(kf_quorum_t *quorum)
{
    const kf_quorum_lead_t *lead = &quorum->lead;
    raft_index              index = raft_last_applied(&quorum->raft);

    if (!lead->leading && raft_state(&quorum->raft) != RAFT_LEADER
        && lead->goal_index != 0 && index >= MAX(lead->goal_index, quorum->marked_index)
        && index > lead->settled_index) {
        settle(quorum, false);
    }
}

void
kf_quorum_review(kf_quorum_t *quorum)
{
    struct raft *raft = &quorum->raft;

    /* An entry can be committed, by others, before it is on our disk. */
    raft_index durable = MIN(raft_last_applied(raft), raft->last_stored);

    if (durable > quorum->marked_index && !kf_quorum_mark(quorum, durable)) {
        return;
    }

    kf_quorum_share_members(quorum);

    bool committed = quorum->lead.finished && end_request(quorum);

    if (!quorum->failed) {
        check_leadership(quorum);
        follow(quorum);
    }

    if (quorum->failed) {
        return;
    }

    /* A tick sends heartbeats, which tell the followers of the commit at once. */
    if ((quorum->stopping || !snapshot_if_due(quorum)) && committed) {
        quorum->tick(&quorum->io);
    }

    if (quorum->failed || quorum->stopping) {
        return;
    }

    check_leadership(quorum);

    if (raft_state(raft) == RAFT_LEADER && raft_transferee(raft) == 0
        && !quorum->lead.waiting) {
        make_request(quorum);
    }
}
