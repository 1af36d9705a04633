/*
 * The replicated log that holds the cluster's metadata: libraft with one voter, on a
 * thread of its own, so that no sync stalls the worker.  Entries and snapshots are opaque
 * bytes.  The log lives in the folder "metadata" of the data directory.
 *
 * One thread (the worker's) calls every kf_quorum_ function.  The callbacks run on the
 * quorum's thread, one at a time, with all signals blocked.  The caller makes sure that a
 * directory has one quorum at a time, from kf_quorum_start() to KF_QUORUM_STOPPED.
 */

#ifndef KF_QUORUM_H
#define KF_QUORUM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KF_QUORUM_FOLDER         "metadata"
#define KF_QUORUM_FOUNDING       "metadata.new" /* a crash may leave it; it is cleared */
#define KF_QUORUM_MESSAGE_SIZE   512
#define KF_QUORUM_MAX_ENTRY_SIZE ((size_t) 16 << 20)

typedef struct kf_quorum kf_quorum_t;

typedef struct {
    uint64_t raft_id;   /* not 0; starts as the option of that name */
    bool     may_found; /* whether a missing log may be created; starts as false */
} kf_quorum_identity_t;

/*
 * A callback that returns false stops the quorum, and no other but `notify` runs after
 * it.  It writes the reason to `message`, which has KF_QUORUM_MESSAGE_SIZE bytes.  Bytes
 * passed to a callback are valid until it returns.
 */
typedef struct {
    int      directory_fd; /* borrowed until KF_QUORUM_STOPPED, and never duplicated */
    uint64_t raft_id;
    uint32_t commit_timeout_ms; /* for each proposal and for the barrier; above 0 */
    void    *data;              /* the first argument of every callback */

    /* Runs first, before anything in the directory is touched. */
    bool (*prepare)(void *data, kf_quorum_identity_t *identity, char *message);

    /* A committed entry.  Indexes rise, with gaps.  Every start replays the log. */
    bool (*apply)(void *data, uint64_t index, const uint8_t *bytes, size_t len,
                  char *message);

    /* The state after the last apply, in memory from malloc() that the quorum frees. */
    bool (*snapshot)(void *data, uint8_t **bytes, size_t *len, char *message);

    /* Replaces the whole state with a snapshot. */
    bool (*restore)(void *data, const uint8_t *bytes, size_t len, char *message);

    /*
     * The state is the log's up to `index`: once before KF_QUORUM_LEADING, and after each
     * later run of applies, before its KF_QUORUM_COMMITTED.  `index` is higher at each
     * call, also across restarts.
     */
    bool (*settled)(void *data, uint64_t index, char *message);

    /* kf_quorum_poll() has something.  Any thread, until kf_quorum_free() returns. */
    void (*notify)(void *data);
} kf_quorum_options_t;

typedef enum {
    KF_QUORUM_LEADING,         /* caught up; proposals are taken from here on */
    KF_QUORUM_COMMITTED,       /* the proposal is durable, applied and settled */
    KF_QUORUM_PROPOSAL_FAILED, /* outcome unknown: a later replay may still apply it */
    KF_QUORUM_FAILED,          /* the quorum is stopping itself; see `message` */
    KF_QUORUM_STOPPED          /* always the last: files are closed, callbacks are over */
} kf_quorum_event_type_t;

typedef struct {
    kf_quorum_event_type_t type;
    uint64_t               index; /* LEADING and COMMITTED: the one given to `settled` */
    const char            *message; /* FAILED: valid until kf_quorum_free() */
    uint64_t               term;    /* LEADING */
} kf_quorum_event_t;

/* Copies the options and returns at once.  NULL, with errno, if no thread can start. */
kf_quorum_t *kf_quorum_start(const kf_quorum_options_t *options);

/*
 * Copies the bytes.  True promises exactly one COMMITTED or PROPOSAL_FAILED, before any
 * STOPPED.  False, with errno, promises none: EAGAIN if the quorum is not leading or is
 * stopping, EBUSY until the previous proposal's event has been polled, EMSGSIZE above
 * KF_QUORUM_MAX_ENTRY_SIZE, ENOMEM.
 *
 * A proposal that misses its deadline, as on a full disk, also fails the quorum.  Free it
 * after STOPPED and start another after a pause, until one leads.
 */
bool kf_quorum_propose(kf_quorum_t *quorum, const void *bytes, size_t len);

/* Takes the next event, if there is one.  After `notify`, call it until it is false. */
bool kf_quorum_poll(kf_quorum_t *quorum, kf_quorum_event_t *event);

/* Asks the quorum to stop and returns at once.  It may be called more than once. */
void kf_quorum_stop(kf_quorum_t *quorum);

/* Stops the quorum and joins its thread, which takes no time after KF_QUORUM_STOPPED. */
void kf_quorum_free(kf_quorum_t *quorum);

#endif
