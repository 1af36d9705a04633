/*
 * Guards on the messages of libraft 0.22.1.  Each keeps it from a bug of its own, which
 * the guard's comment names and t/unit/test_quorum_guards.c shows.  Raft allows for lost,
 * shortened and repeated messages, so most guards only drop or divide one.
 */

#include <string.h>
#include <sys/param.h>

#include "controller/quorum_private.h"

static void
drop_entries(struct raft_append_entries *append)
{
    if (append->n_entries > 0) {
        raft_free(append->entries[0].batch);
        raft_free(append->entries);
    }

    append->entries = NULL;
    append->n_entries = 0;
}

static void
drop(struct raft_message *message)
{
    if (message->type == RAFT_APPEND_ENTRIES) {
        drop_entries(&message->append_entries);

    } else if (message->type == RAFT_INSTALL_SNAPSHOT) {
        raft_configuration_close(&message->install_snapshot.conf);
        raft_free(message->install_snapshot.data.base);
    }
}

static void
deliver(kf_quorum_t *quorum, struct raft_message *message)
{
    if (quorum->failed) {
        drop(message);
    } else {
        quorum->guards.receive(&quorum->io, message);
    }
}

/* Has libraft take note of the leader's term, and answer that our log has `index`. */
static void
answer_only(kf_quorum_t *quorum, struct raft_message *message, raft_term term,
            raft_index index)
{
    drop(message);
    message->type = RAFT_APPEND_ENTRIES;
    message->append_entries = (struct raft_append_entries){.term = term};

    quorum->guards.answering = true;
    quorum->guards.answer_index = index;
    deliver(quorum, message);
    quorum->guards.answering = false;
}

/*
 * libraft forgets an uncommitted change of members when the next arrives, and if that one
 * is truncated falls back on the voters of before both.  A change is made only once the
 * previous one is committed, so say that first.
 */
static void
commit_previous_change(kf_quorum_t *quorum, const struct raft_message *message)
{
    raft_index          previous = quorum->raft.configuration_uncommitted_index;
    struct raft_message heartbeat = *message;

    if (previous != 0 && previous <= message->append_entries.prev_log_index) {
        heartbeat.append_entries.entries = NULL;
        heartbeat.append_entries.n_entries = 0;
        heartbeat.append_entries.leader_commit = previous;
        deliver(quorum, &heartbeat);
    }
}

/* Whether these entries have to wait for the disk.  The leader sends them again. */
static bool
must_wait(kf_quorum_t *quorum, const struct raft_append_entries *append)
{
    kf_quorum_disk_t *disk = &quorum->disk;

    /* They may truncate the log, which quorum_discard.c needs to find at rest. */
    if (append->prev_log_index < raft_last_index(&quorum->raft)
        && kf_quorum_io_busy(quorum)) {
        disk->put_awaited = true;
        return true;
    }

    /* A new leader adds two of its own. */
    return disk->append_count >= KF_QUORUM_MAX_APPENDS / 2
           || (disk->append_count > 0 && kf_quorum_snapshot_overdue(quorum));
}

static void
deliver_entries(kf_quorum_t *quorum, struct raft_message *message)
{
    struct raft_append_entries *append = &message->append_entries;

    if (append->n_entries > 0 && must_wait(quorum, append)) {
        drop_entries(append);
    }

    if (append->n_entries > 0 && append->entries[0].type == RAFT_CHANGE) {
        commit_previous_change(quorum, message);
    }

    /* libraft would move its commit index back to the end of a short message. */
    if (append->prev_log_index + append->n_entries < raft_commit_index(&quorum->raft)) {
        append->leader_commit = 0;
    }

    deliver(quorum, message);
}

/* Moves the first `count` entries to `head`, or without memory drops all. */
static void
split(struct raft_append_entries *append, unsigned count,
      struct raft_append_entries *head)
{
    uint8_t *start = append->entries[0].buf.base;
    size_t   size = (size_t) ((uint8_t *) append->entries[count].buf.base - start);
    uint8_t *batch = raft_malloc(size);

    head->entries = raft_calloc(count, sizeof(struct raft_entry));
    head->n_entries = count;

    if (batch == NULL || head->entries == NULL) {
        raft_free(batch);
        raft_free(head->entries);
        drop_entries(append);
        *head = *append;
        return;
    }

    memcpy(batch, start, size);

    for (unsigned i = 0; i < count; i++) {
        head->entries[i] = append->entries[i];
        head->entries[i].buf.base =
            batch + ((uint8_t *) append->entries[i].buf.base - start);
        head->entries[i].batch = batch;
    }

    append->prev_log_index += count;
    append->prev_log_term = append->entries[count - 1].term;
    append->n_entries -= count;
    memmove(append->entries, append->entries + count,
            append->n_entries * sizeof(struct raft_entry));
}

/*
 * libraft gives a change of members the index of the first entry of its message, never
 * sees it committed, and puts the old voters in its snapshots.  So a change comes first.
 */
static void
deliver_in_parts(kf_quorum_t *quorum, struct raft_message *message)
{
    struct raft_append_entries *append = &message->append_entries;

    for (unsigned i = 1; i < append->n_entries; i++) {
        if (append->entries[i].type == RAFT_CHANGE) {
            struct raft_message head = *message;

            split(append, i, &head.append_entries);
            deliver_entries(quorum, &head);
            i = 0;
        }
    }

    deliver_entries(quorum, message);
}

/* A leader knows all that is committed only once an entry of its own term is. */
static void
note_goal(kf_quorum_t *quorum, const struct raft_append_entries *append)
{
    raft_index index = append->prev_log_index;
    raft_term  term = append->prev_log_term;

    for (unsigned i = 0; i < append->n_entries && term != append->term; i++) {
        index++;
        term = append->entries[i].term;
    }

    if (quorum->lead.goal_index == 0 && term == append->term
        && index <= append->leader_commit) {
        quorum->lead.goal_index = append->leader_commit;
    }
}

/* 0 if the log does not have the entry. */
static raft_term
term_of(const struct raft_trail *trail, raft_index index)
{
    if (index <= trail->offset) {
        return index == trail->snapshot.index ? trail->snapshot.term : 0;
    }

    for (unsigned i = trail->front; i != trail->back; i = (i + 1) % trail->size) {
        if (index <= trail->records[i].index) {
            return trail->records[i].term;
        }
    }

    return 0;
}

/* libraft forgets its commit index at a restart, and the mark does not. */
static bool
contradicts(kf_quorum_t *quorum, raft_index index, raft_term term)
{
    if (index > MAX(raft_commit_index(&quorum->raft), quorum->marked_index)) {
        return false;
    }

    raft_term committed_term = term_of(&quorum->raft.trail, index);

    return committed_term != 0 && committed_term != term;
}

/*
 * Only voters that have lost what they had stored can elect such a leader, so this log
 * may be the last with those entries.  libraft would drop them, or free the message
 * twice.
 */
static bool
lacks_committed(kf_quorum_t *quorum, const struct raft_message *message)
{
    const struct raft_append_entries *append = &message->append_entries;

    if (message->type == RAFT_INSTALL_SNAPSHOT) {
        return contradicts(quorum, message->install_snapshot.last_index,
                           message->install_snapshot.last_term);
    }

    bool lacks = contradicts(quorum, append->prev_log_index, append->prev_log_term);

    for (unsigned i = 0; i < append->n_entries && !lacks; i++) {
        lacks =
            contradicts(quorum, append->prev_log_index + 1 + i, append->entries[i].term);
    }

    return lacks;
}

static void
receive_from_leader(kf_quorum_t *quorum, struct raft_message *message, raft_term term)
{
    /*
     * libraft answers an old term with an index that it has not set.  The sender believes
     * it if it has meanwhile come to lead our term.
     */
    if (term < raft_current_term(&quorum->raft)) {
        answer_only(quorum, message, term, 0);
        return;
    }

    if (lacks_committed(quorum, message)) {
        kf_quorum_fail(quorum,
                       "the controller lacks changes that were committed to the metadata "
                       "log, as when a voter is restored from a backup; they are kept in "
                       "\"" KF_QUORUM_FOLDER "\"; to accept their loss, start this node "
                       "with an empty data directory");
        drop(message);
        return;
    }

    quorum->guards.leader = message->server_id;
    quorum->guards.leader_term = term;
    quorum->guards.leader_ms = uv_now(&quorum->loop);

    if (message->type == RAFT_INSTALL_SNAPSHOT) {
        /* libraft crashes if it is writing a snapshot of its own. */
        if (kf_quorum_io_busy(quorum)) {
            quorum->disk.put_awaited = true;
            answer_only(quorum, message, term, 0);
        } else {
            deliver(quorum, message);
        }

        return;
    }

    note_goal(quorum, &message->append_entries);

    /*
     * libraft takes entries that it has compacted for missing ones, and rejects them for
     * ever or appends them again.  They are committed, so every leader has the same.
     */
    if (message->append_entries.prev_log_index < quorum->disk.snapshot_index) {
        answer_only(quorum, message, term, quorum->disk.snapshot_index);
    } else {
        deliver_in_parts(quorum, message);
    }
}

static void
receive_result(kf_quorum_t *quorum, struct raft_message *message)
{
    struct raft_append_entries_result *result = &message->append_entries_result;
    kf_quorum_peer_t                  *peer = kf_quorum_peer(quorum, message->server_id);
    raft_index                         match_index;

    if (peer == NULL || result->term != raft_current_term(&quorum->raft)
        || raft_match_index(&quorum->raft, peer->id, &match_index) != 0) {
        deliver(quorum, message);
        return;
    }

    /* libraft asserts that no rejection, however late, is of entries already stored. */
    if (result->rejected != 0) {
        if (result->rejected <= match_index) {
            return;
        }

        result->last_log_index = MAX(result->last_log_index, match_index);
    }

    if (peer->heard_term != result->term) {
        peer->heard_term = result->term;
        peer->caught_up_ms = 0;
    }

    peer->heard_ms = uv_now(&quorum->loop);

    if (result->rejected == 0
        && result->last_log_index >= raft_commit_index(&quorum->raft)) {
        peer->caught_up_ms = peer->heard_ms;
    }

    deliver(quorum, message);
}

/*
 * A candidate asks those who are voters in its own log.  libraft refuses if the member
 * has not got that entry, or ever had a leader as a standby.  So a lone voter that
 * restarts while it promotes the second would never lead again.  Raft has any member
 * vote, unless it has heard a leader within the election timeout.
 */
static void
receive_vote_request(kf_quorum_t *quorum, struct raft_message *message)
{
    struct raft_server *self = kf_quorum_server(quorum, quorum->id);

    if (self == NULL || raft_state(&quorum->raft) != RAFT_FOLLOWER) {
        deliver(quorum, message);
        return;
    }

    int role = self->role;

    message->request_vote.disrupt_leader |=
        kf_quorum_age_ms(quorum, quorum->guards.leader_ms)
        >= quorum->options.election_timeout_ms;

    self->role = RAFT_VOTER;
    deliver(quorum, message);
    self->role = role;
}

void
kf_quorum_receive(struct raft_io *io, struct raft_message *message)
{
    kf_quorum_t *quorum = KF_QUORUM_OF(io, io);

    if (quorum->guards.deaf) {
        drop(message);
        return;
    }

    switch (message->type) {
    case RAFT_APPEND_ENTRIES:
        receive_from_leader(quorum, message, message->append_entries.term);
        break;
    case RAFT_INSTALL_SNAPSHOT:
        receive_from_leader(quorum, message, message->install_snapshot.term);
        break;
    case RAFT_APPEND_ENTRIES_RESULT:
        receive_result(quorum, message);
        break;
    case RAFT_REQUEST_VOTE:
        receive_vote_request(quorum, message);
        break;
    default:
        deliver(quorum, message);
    }
}

bool
kf_quorum_amend(kf_quorum_t *quorum, struct raft_message *message)
{
    struct raft_request_vote_result *vote = &message->request_vote_result;

    /* The term or the vote that it stands on may not have reached the disk. */
    if (quorum->failed || quorum->disk.closing) {
        return false;
    }

    switch (message->type) {
    case RAFT_APPEND_ENTRIES_RESULT:
        if (quorum->guards.answering) {
            message->append_entries_result.last_log_index = quorum->guards.answer_index;
        }
        return true;

    case RAFT_REQUEST_VOTE_RESULT:
        /*
         * libraft refuses a pre-vote of an old term without telling its own.  If that
         * candidate has the longer log, neither could ever win.
         */
        if (!vote->vote_granted) {
            vote->term = MAX(vote->term, raft_current_term(&quorum->raft));
        }
        return true;

    case RAFT_INSTALL_SNAPSHOT:
        /* libraft may load a later snapshot than it meant to, and keep the old term. */
        message->install_snapshot.last_term = quorum->disk.got_term;
        return quorum->disk.got_term != 0;

    default:
        return true;
    }
}
