/*
 * Members that a test plays by hand, in libraft's wire format, to put a real quorum
 * through an exact order of messages.  A member becomes scripted with its first message,
 * and talks to one quorum.  It hears it whatever the wires' state.
 *
 * Messages are held back, and sent in one write when the test next listens or flushes.
 * So the quorum reads the first few in one turn, before its disk can finish anything.
 */

#ifndef QUORUM_SCRIPT_H
#define QUORUM_SCRIPT_H

#include <raft.h>

#include "quorum_rig.h"

/*
 * `entries` is words like "2:x" and "2:vs-v": a term, and an entry for the state machine
 * or the role of each id from 1, where "-" is no member.  "2:x*70" repeats.
 */
typedef struct {
    uint64_t    term, prev_index, prev_term, commit;
    const char *entries;
} script_append_t;

typedef struct {
    uint64_t    term, last_index, last_term;
    const char *roles;
} script_snapshot_t;

typedef struct {
    uint64_t term, last_index, last_term;
    bool     pre_vote;
} script_ballot_t;

/* The fields in their order. */
#define APPEND(...)   ((script_append_t){__VA_ARGS__})
#define SNAPSHOT(...) ((script_snapshot_t){__VA_ARGS__})
#define BALLOT(...)   ((script_ballot_t){__VA_ARGS__})

void script_append(member_t *from, member_t *to, script_append_t append);
void script_install(member_t *from, member_t *to, script_snapshot_t snapshot);
void script_canvass(member_t *from, member_t *to, script_ballot_t ballot);
void script_answer(member_t *from, member_t *to, uint64_t rejected, uint64_t last_index);
void script_flush(void);

/* The next message to `member` if it has come, without its entries or its snapshot. */
bool script_poll(member_t *member, struct raft_message *message);

/* Waits for an answer to entries or a snapshot, and passes over other messages. */
struct raft_append_entries_result script_hear_answer(member_t *member);

/* Waits for the answer that says so.  None before it may be a rejection. */
void script_await_stored(member_t *member, uint64_t index);

/* The entries, and that wait. */
void script_store(member_t *from, member_t *to, script_append_t append);

/* The request, and its answer. */
struct raft_request_vote_result script_vote(member_t *from, member_t *to,
                                            script_ballot_t ballot);

/* Stops a quorum and starts it again, with new streams. */
void script_restart(member_t *member);

#endif
