/*
 * Quorums in one process, on real file systems.  The test's thread plays all their
 * workers whenever it waits: it takes their events and carries their streams.
 *
 * The state machine is a count and a digest of the entries.  A ledger, which children
 * share, holds the digest at each index and at each count.  A member that disagrees with
 * it fails, so no entry that was applied anywhere can be lost or replaced unnoticed.
 */

#ifndef QUORUM_RIG_H
#define QUORUM_RIG_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <stdatomic.h>
#include <sys/types.h>

#include "controller/quorum.h"

#define PATIENCE_MS 30000
#define MIB         ((size_t) 1 << 20)
#define MEMBERS     7
#define KEPT_EVENTS 16

/* With this election timeout nothing in a test is a timeout's doing, nor a heartbeat's.
 */
#define NEVER_MS 1000000000

typedef struct {
    uint64_t count;
    uint64_t digest;
} quorum_state_t;

/* An entry of this size may be applied only to the state that it names. */
typedef struct {
    quorum_state_t state;
    uint64_t       serial;
} quorum_decision_t;

typedef struct {
    /* For the next start. */
    uint64_t id; /* from 1, by position */
    size_t   snapshot_padding;
    uint32_t timeout_ms;
    uint32_t election_ms;
    bool     may_found;
    bool     may_join;

    bool         scripted; /* it has no quorum; see quorum_script.h */
    char         path[96]; /* the data directory */
    int          directory_fd;
    int          door[2];
    kf_quorum_t *quorum;

    const char *_Atomic failing; /* the callback that is to fail */

    /* Written by callbacks, since the start. */
    quorum_state_t   state;
    uint64_t         applied_index;
    _Atomic uint64_t settled_index; /* this one across restarts */
    atomic_uint      applies, restores, snapshots, settles;
    bool             signals_blocked;

    /* From events.  All but DIAL and FOLLOWING are also kept, the latest few. */
    bool              leading, failed, stopped;
    uint64_t          leader, term;
    char              message[KF_QUORUM_MESSAGE_SIZE]; /* the last of any */
    kf_quorum_event_t events[KEPT_EVENTS];
    size_t            event_count;

    int inbox, outbox; /* of a scripted member */
} member_t;

/* The first may found, the others may join. */
extern member_t members[MEMBERS];
extern char     quorum_root[64];

/* What was last proposed. */
extern uint8_t quorum_entry[3 * MIB];

int quorum_set_up(void **unused);
int quorum_tear_down(void **unused);

#define QUORUM_TEST(name) static void name(void **unused __attribute__((unused)))
#define QUORUM_CASE(name)                                                                \
    cmocka_unit_test_setup_teardown(name, quorum_set_up, quorum_tear_down)

/* After entries were lost on purpose. */
void quorum_clear_ledger(void);

/* Whether any member has had this state. */
bool quorum_was_reached(quorum_state_t state);

int64_t quorum_now_ms(void);

/* Plays the workers for one round, or for a time. */
void quorum_step(void);
void quorum_run_for(int64_t duration_ms);
void quorum_check_patience(int64_t since_ms, const char *what);

#define AWAIT(condition)                                                                 \
    for (int64_t since_ms = quorum_now_ms(); !(condition); quorum_step())                \
    quorum_check_patience(since_ms, #condition)

void member_use_directory(member_t *member, const char *name);
void member_start(member_t *member);
void member_lead(member_t *member);
void member_stop(member_t *member);
void member_restart(member_t *member);

/* Stops it if it runs, and gives it a new id and an empty directory. */
void member_wipe(member_t *member);

kf_quorum_event_t member_next_event(member_t *member);
uint64_t          member_expect(member_t *member, kf_quorum_event_type_t type);

/* STOPPED, and then the quorum is freed. */
void member_finish(member_t *member);
void member_expect_failure(member_t *member, const char *words);

/* An entry's bytes follow from its number, so any run can check any other's. */
void member_propose(member_t *member, size_t len);
void member_commit(member_t *member, unsigned count, size_t len);
void member_assert_state(const member_t *member, uint64_t count, size_t len);
void quorum_absorb(quorum_state_t *state, const uint8_t *bytes, size_t len);

/* The outcome. */
kf_quorum_event_type_t member_assign(member_t *leader, uint64_t id,
                                     kf_quorum_role_t role);

/* One letter for each, in the log's order: v, s, or n for one half added. */
const char         *member_roles(member_t *member);
kf_quorum_members_t member_view(member_t *member);

/* Starts the first members and gives them those roles, under the first as leader. */
void cluster_form(const char *roles);

/* The running member that leads in the highest term, or NULL.  Its events are cleared. */
member_t *cluster_leader(void);
member_t *cluster_await_leader(void);
member_t *cluster_await_other_leader(const member_t *old);

/* For the next start of every member. */
void cluster_set_election_ms(uint32_t election_ms);

/* Commits an entry, under whatever leader, and waits until all that run settle it. */
void cluster_assert_agreement(void);

/* quorum_wires.c */

typedef enum {
    WIRE_OPEN,
    WIRE_CUT,    /* streams are closed */
    WIRE_STALLED /* or not read */
} wire_state_t;

void wire_set(const member_t *from, const member_t *to, wire_state_t state);

/* To and from all others. */
void wire_set_all(const member_t *member, wire_state_t state);

/* The next stream to carry bytes is cut after that many more. */
void wire_cut_after(const member_t *from, const member_t *to, size_t bytes);

void wires_dial(member_t *from, uint64_t to_id, int fd);
void wires_carry(int event_fd);
void wires_close(void);

/* quorum_files.c.  A pattern is inside the member's directory, or absolute. */

size_t member_find(const member_t *member, const char *pattern);

/* The last match, in the order of names, until the next call. */
const char *member_file(const member_t *member, const char *pattern);
void        member_scribble(const member_t *member, const char *pattern, off_t offset);
void        member_assert_refused_untouched(member_t *member, const char *words);
void        member_remove_directory(member_t *member);
size_t      quorum_descriptors(void);

/* Copies the files that match a glob into a folder, which is made if it is missing. */
void quorum_copy(const char *pattern, const char *folder);

/* The same, from one of a member's folders to another. */
void member_copy(const member_t *member, const char *pattern, const char *folder);
void member_remove(const member_t *member, const char *pattern);

/* While held, libuv's threads do no file work: no snapshot, truncation or new segment. */
void quorum_hold_disks(bool held);

/* For main(): mounts then go into a namespace of our own, and vanish with it. */
void quorum_allow_mounts(void);

/* Moves a member that has not run to a disk of 8 MiB, or skips the test. */
void member_use_tmpfs(member_t *member);
void member_fill_disk(const member_t *member);
void member_free_disk(const member_t *member);
int  quorum_remove_root(void);

/* fork(), while no quorum runs.  A failed assertion ends the child. */
pid_t quorum_spawn(void);
void  quorum_assert_child_ends(pid_t pid, int expected_status);

/* Leaves the barrier and the entries in the segment "open-1". */
void member_crash_after(member_t *member, unsigned count, size_t len);

#endif
