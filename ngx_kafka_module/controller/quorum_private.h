/*
 * What the parts of the quorum share:
 *
 *   quorum.c            the thread, and the mailbox between it and the worker
 *   quorum_host.c       runs libraft: start, proposals, deadlines, snapshots, stop
 *   quorum_state.c      libraft's state machine: framing around the caller's callbacks
 *   quorum_io.c         hooks on libraft's disk requests
 *   quorum_folder.c     probes, and founding
 *   quorum_recovery.c   tells a torn write from damage before libraft reads the log
 *   quorum_transport.c  the way to peers
 *
 * Everything but the mailbox belongs to the quorum's thread.  A function that returns
 * false has called kf_quorum_fail().
 */

#ifndef KF_QUORUM_PRIVATE_H
#define KF_QUORUM_PRIVATE_H

#include <pthread.h>
#include <raft.h>
#include <raft/uv.h>
#include <uv.h>

#include "controller/quorum.h"

#if !defined(RAFT_VERSION_NUMBER) || RAFT_VERSION_NUMBER < 2200
#error "libraft 0.22 or newer is needed: older versions lose acknowledged entries"
#endif

/* LEADING, the outcome of one proposal, FAILED and STOPPED. */
#define KF_QUORUM_MAX_EVENTS 4

typedef struct {
    pthread_mutex_t    mutex;     /* over the rest, and never held across file work */
    bool               wakeable;  /* the `wake` handle is open */
    bool               stop;      /* asked for by the worker */
    bool               accepting; /* leading, and not yet stopping */
    bool               owed;      /* a proposal has no outcome yet */
    bool               busy;      /* or its outcome has not been polled */
    struct raft_buffer proposal;  /* until the quorum's thread takes it */
    kf_quorum_event_t  events[KF_QUORUM_MAX_EVENTS];
    size_t             event_count;
} kf_quorum_mailbox_t;

typedef struct {
    struct raft_io  inner; /* the functions that the hooks replaced */
    raft_io_tick_cb tick;
    bool            closing;

    /* Each request is set while it is under way, or held back after a failure. */
    struct raft_io_append       *append;
    raft_io_append_cb            append_done;
    bool                         append_held;
    struct raft_io_snapshot_put *put;
    raft_io_snapshot_put_cb      put_done;
    bool                         put_held;
} kf_quorum_hooks_t;

struct kf_quorum {
    kf_quorum_options_t options;
    kf_quorum_mailbox_t mailbox;
    pthread_t           thread;
    uv_loop_t           loop;
    uv_async_t          wake;

    bool failed;
    char message[KF_QUORUM_MESSAGE_SIZE]; /* never changes once `failed` */

    int      folder_fd;
    char     folder_path[32]; /* through /proc, so it stays right across a rename */
    bool     founding;        /* the folder still has its temporary name */
    int      mark_fd;
    uint64_t marked_index; /* the log is known to have reached it */

    struct raft              raft;
    struct raft_io           io;
    struct raft_fsm          fsm;
    struct raft_uv_transport transport;
    kf_quorum_hooks_t        hooks;
    size_t                   bytes_since_snapshot;

    /* The one request under way: the barrier, then each proposal. */
    struct raft_barrier barrier;
    struct raft_apply   apply;
    bool                leading;
    bool                waiting;
    bool                finished;
    int                 status;
    uv_timer_t          timer; /* the request's deadline, then that of a stop */
    bool                timed_out;
};

/* quorum.c */

/* Records and reports the first failure; the host then stops.  Always false. */
bool kf_quorum_fail(kf_quorum_t *quorum, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
void kf_quorum_post(kf_quorum_t *quorum, kf_quorum_event_type_t type, uint64_t index);
bool kf_quorum_stop_asked(kf_quorum_t *quorum);

/* The waiting proposal, which the caller then owns.  Its `base` is NULL for none. */
struct raft_buffer kf_quorum_take_proposal(kf_quorum_t *quorum);

/* quorum_host.c: returns after a stop or a failure, with its handles and files closed. */

void kf_quorum_run(kf_quorum_t *quorum);

/* quorum_state.c */

void kf_quorum_state_init(kf_quorum_t *quorum);

/* Any thread.  The bytes as an entry of the log; `base` is NULL without memory. */
struct raft_buffer kf_quorum_frame_entry(const void *bytes, size_t len);

/* quorum_io.c */

void kf_quorum_io_hook(kf_quorum_t *quorum);

/* After each turn of the loop: fails the quorum if a write to the log has failed. */
void kf_quorum_io_check(kf_quorum_t *quorum);
bool kf_quorum_io_busy(const kf_quorum_t *quorum);

/* Closes libraft.  The loop must then run until it is empty. */
void kf_quorum_io_close(kf_quorum_t *quorum);

/* quorum_folder.c */

/* Opens the log's folder, or makes an empty one and sets `founding`. */
bool kf_quorum_folder_open(kf_quorum_t *quorum, bool may_found);

/* Gives a folder that was being founded its name, and makes the name durable. */
bool kf_quorum_folder_publish(kf_quorum_t *quorum);

/* Calls `visit` for each file until it returns false. */
bool kf_quorum_folder_each(kf_quorum_t *quorum,
                           bool (*visit)(kf_quorum_t *, const char *name, void *data),
                           void *data);

/* quorum_recovery.c */

/* Checks an existing log and cuts a torn write.  A damaged log is left as it is. */
bool kf_quorum_recover(kf_quorum_t *quorum);

/* Notes that the log durably holds the committed entries up to `index`. */
bool kf_quorum_mark(kf_quorum_t *quorum, uint64_t index);

/* kf_quorum_fail() with the remedy for a damaged log. */
bool kf_quorum_damaged(kf_quorum_t *quorum, const char *cause);

/* quorum_transport.c */

void kf_quorum_transport_init(struct raft_uv_transport *transport);

#endif
