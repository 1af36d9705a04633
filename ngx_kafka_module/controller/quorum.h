/*
 * The replicated log that holds the cluster's metadata: libraft, on a thread of its own,
 * so that no sync stalls the worker.  Entries and snapshots are opaque bytes.  The log
 * lives in the folder "metadata" of the data directory.
 *
 * One thread (the worker's) calls every kf_quorum_ function but kf_quorum_knock().  The
 * callbacks run on the quorum's thread, one at a time, with all signals blocked.  The
 * caller makes sure that a directory has one quorum at a time, from kf_quorum_start() to
 * KF_QUORUM_STOPPED.
 *
 * Members know each other by raft id alone, and the quorum opens no network socket.  It
 * writes to each peer through a stream that it hands out (KF_QUORUM_DIAL), and reads the
 * streams that are handed in (kf_quorum_knock()).  Bytes go one way in a stream.  Whoever
 * carries them delivers a prefix of one stream into one stream, may cut both at any byte,
 * and vouches for the sender: libraft trusts what it reads.
 */

#ifndef KF_QUORUM_H
#define KF_QUORUM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "controller/quorum_layout.h"

#define KF_QUORUM_FOUNDING       "metadata.new" /* a crash may leave it; it is cleared */
#define KF_QUORUM_MESSAGE_SIZE   512
#define KF_QUORUM_MAX_ENTRY_SIZE ((size_t) 16 << 20)
#define KF_QUORUM_MAX_MEMBERS    64

typedef struct kf_quorum kf_quorum_t;

/*
 * The flags start as false, and matter only while KF_QUORUM_FOLDER is missing.  With
 * neither, the quorum fails; with both, it founds.  A joiner gets that folder only when a
 * member first speaks to it, so until then it can be started again as a founder.
 */
typedef struct {
    uint64_t raft_id;   /* not 0; starts as the option of that name */
    bool     may_found; /* create a log, as its only voter */
    bool     may_join;  /* start with an empty log, and wait to be added */
} kf_quorum_identity_t;

/*
 * A callback that returns false stops the quorum, and no other but `notify` runs after
 * it.  It writes the reason to `message`, which has KF_QUORUM_MESSAGE_SIZE bytes.  Bytes
 * passed to a callback are valid until it returns.
 */
typedef struct {
    int      directory_fd; /* borrowed until KF_QUORUM_STOPPED, and never duplicated */
    int      door_fd;      /* borrowed likewise; see kf_quorum_knock(); -1 for none */
    uint64_t raft_id;
    uint32_t commit_timeout_ms;   /* for each proposal and each write; above 0 */
    uint32_t election_timeout_ms; /* 0 for 500; heartbeats and retries scale with it */
    void    *data;                /* the first argument of every callback */

    /* Runs first, before anything in the directory is touched. */
    bool (*prepare)(void *data, kf_quorum_identity_t *identity, char *message);

    /* A committed entry.  Indexes rise, with gaps.  Every start replays the log. */
    bool (*apply)(void *data, uint64_t index, const uint8_t *bytes, size_t len,
                  char *message);

    /* The state after the last apply, in memory from malloc() that the quorum frees. */
    bool (*snapshot)(void *data, uint8_t **bytes, size_t *len, char *message);

    /* Replaces the whole state with a snapshot: our own at a start, or a leader's. */
    bool (*restore)(void *data, const uint8_t *bytes, size_t len, char *message);

    /*
     * The state is the log's up to `index`.  The first call waits until the state has all
     * that a leader had committed when this quorum first heard from it, so with no leader
     * there is no call.  `index` is at least that of any call before a restart, unless
     * that leader had been deposed and a crash has set our own log back.  Within one
     * quorum `index` is higher at each call.
     *
     * With `leading`, the call comes just before LEADING or COMMITTED; between a LEADING
     * and the next FOLLOWING there is no other.  Without, it comes after a run of
     * applies, at most once in a turn of the quorum's loop.
     */
    bool (*settled)(void *data, uint64_t index, bool leading, char *message);

    /* kf_quorum_poll() has something.  Any thread, until kf_quorum_free() returns. */
    void (*notify)(void *data);
} kf_quorum_options_t;

/*
 * A quorum starts as if it had said FOLLOWING with no leader.  A FOLLOWING replaces any
 * LEADING or FOLLOWING that has not been polled.  When leadership ends, FOLLOWING comes
 * before the PROPOSAL_FAILED of the proposal under way.
 */
typedef enum {
    KF_QUORUM_LEADING,         /* caught up; proposals are taken once this is polled */
    KF_QUORUM_FOLLOWING,       /* not leading, or the leader or its term has changed */
    KF_QUORUM_COMMITTED,       /* the proposal is durable, applied and settled */
    KF_QUORUM_PROPOSAL_FAILED, /* outcome unknown: it may still be applied, here too */
    KF_QUORUM_DIAL,            /* carry the bytes of `fd` to the member `raft_id` */
    KF_QUORUM_FAILED,          /* our disk, a callback, or a leader that lacks commits */
    KF_QUORUM_STOPPED          /* always the last: files are closed, callbacks are over */
} kf_quorum_event_type_t;

typedef struct {
    kf_quorum_event_type_t type;

    uint64_t    index;   /* LEADING and COMMITTED: the last one given to `settled` */
    const char *message; /* FAILED and PROPOSAL_FAILED: valid until kf_quorum_free() */
    uint64_t    term;    /* LEADING and FOLLOWING */
    uint64_t raft_id; /* FOLLOWING: the leader, never this node, or 0; DIAL: the peer */

    /*
     * DIAL: a non-blocking stream socket that the caller now owns and only reads.  Close
     * it when the peer is unknown or its connection fails, and at its end.  The quorum
     * dials again when it has something to say, at most every 50 ms for each peer.  A
     * stream that nobody reads costs a bounded amount of memory, and is never redialled.
     */
    int fd;
} kf_quorum_event_t;

typedef enum {
    KF_ROLE_NONE,    /* not a member */
    KF_ROLE_STANDBY, /* gets the log */
    KF_ROLE_VOTER
} kf_quorum_role_t;

/* Ages are -1 for never, and 0 for the leader itself.  A follower has -1 and index 0. */
typedef struct {
    uint64_t         raft_id;
    kf_quorum_role_t role;         /* NONE: half added; assign it any role, NONE too */
    uint64_t         match_index;  /* it has the leader's log on disk up to here */
    int64_t          heard_ago_ms; /* its last answer in this term */
    int64_t          caught_up_ago_ms; /* its last with all that was committed */
} kf_quorum_member_t;

typedef struct {
    uint64_t           term;
    uint64_t           leader; /* a raft id, perhaps this node's, or 0 */
    uint64_t           commit_index;
    uint64_t           last_index; /* of this node's log */
    size_t             count;      /* 0 until the log is read, or a joiner gets one */
    kf_quorum_member_t members[KF_QUORUM_MAX_MEMBERS];
} kf_quorum_members_t;

/* Copies the options and returns at once.  NULL, with errno, if no thread can start. */
kf_quorum_t *kf_quorum_start(const kf_quorum_options_t *options);

/*
 * Copies the bytes.  True promises exactly one COMMITTED or PROPOSAL_FAILED, before any
 * STOPPED.  False, with errno, promises none: EAGAIN if the quorum is not leading or is
 * stopping, EBUSY until the previous proposal's event has been polled, EMSGSIZE above
 * KF_QUORUM_MAX_ENTRY_SIZE, ENOMEM.
 *
 * An entry is only ever appended right after the state of the last LEADING or COMMITTED
 * that was polled, so a decision made on that state is never applied to another.
 *
 * A proposal that misses its deadline for want of other voters ends leadership: FOLLOWING
 * with no leader, and perhaps LEADING again in the same term.  A write to our own disk
 * that misses it, as on a full disk, fails the quorum.  Free it after STOPPED and start
 * another after a pause.
 */
bool kf_quorum_propose(kf_quorum_t *quorum, const void *bytes, size_t len);

/*
 * Gives a member a role, adding or removing it.  It counts as a proposal and ends as one,
 * with the same errno values and EINVAL for id 0.  A member that has the role already is
 * COMMITTED at once, with no `settled`.
 *
 * A new member is a standby first.  To become a voter it must answer and hold the whole
 * log within an election timeout, while other proposals wait; otherwise the outcome is
 * PROPOSAL_FAILED, it stays a standby and leadership goes on.  So ask when it has just
 * been caught up.  A member beyond KF_QUORUM_MAX_MEMBERS fails likewise, and so does the
 * removal of a voter if those that would remain lack a majority that answers.
 *
 * A leader asked to give up its own vote hands leadership to another voter instead.  That
 * ends in PROPOSAL_FAILED, whether it works or not; the next leader can make the change.
 */
bool kf_quorum_assign(kf_quorum_t *quorum, uint64_t raft_id, kf_quorum_role_t role);

/*
 * Copies the latest membership in this node's log, which may be uncommitted.  The copy is
 * at least as new as the last event polled.  Its changes cause no `notify`.
 */
void kf_quorum_members(kf_quorum_t *quorum, kf_quorum_members_t *members);

/*
 * Hands a node's quorum a stream socket from which to read what `raft_id` sent.  The door
 * is a socketpair(AF_UNIX, SOCK_DGRAM): the quorum has one end as `door_fd`, and `door`
 * is the other.  Any thread or process may call, and it never blocks.  The caller closes
 * `fd` either way, and writes to its other end, with MSG_NOSIGNAL, until that fails.
 * While no quorum runs, streams wait for the next.  False with errno: EAGAIN if too many
 * wait.
 */
bool kf_quorum_knock(int door, uint64_t raft_id, int fd);

/* Takes the next event, if there is one.  After `notify`, call it until it is false. */
bool kf_quorum_poll(kf_quorum_t *quorum, kf_quorum_event_t *event);

/*
 * Asks the quorum to stop and returns at once.  It may be called more than once.  A
 * leader of several voters first hands leadership over, for 300 ms at most.  So go on
 * carrying streams, new ones too, until STOPPED, and then pass on what is left in them.
 */
void kf_quorum_stop(kf_quorum_t *quorum);

/*
 * Stops the quorum and joins its thread, which takes no time after KF_QUORUM_STOPPED.
 * Closes the streams of DIAL events that were never polled.
 */
void kf_quorum_free(kf_quorum_t *quorum);

#endif
