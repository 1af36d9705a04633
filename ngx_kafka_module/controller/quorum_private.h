/*
 * What the parts of the quorum share:
 *
 *   quorum.c            the thread, and the mailbox between it and the worker
 *   quorum_host.c       runs libraft: start, the loop, stop
 *   quorum_lead.c       after each turn: leading or following, proposals, snapshots
 *   quorum_members.c    changes of membership, and handing leadership over
 *   quorum_state.c      libraft's state machine: framing around the caller's callbacks
 *   quorum_io.c         hooks on libraft's disk requests
 *   quorum_guards.c     hooks on libraft's messages, against its bugs
 *   quorum_transport.c  streams to and from peers
 *   quorum_folder.c     probes, founding and joining
 *   quorum_recovery.c   tells a torn write from damage before libraft reads the log
 *   quorum_discard.c    makes the dropping of entries safe against a crash
 *
 * Everything but the mailbox belongs to the quorum's thread.  A function that returns
 * false has called kf_quorum_fail(), unless it asks a question.  Times are uv_now()'s.
 */

#ifndef KF_QUORUM_PRIVATE_H
#define KF_QUORUM_PRIVATE_H

#include <pthread.h>
#include <raft.h>
#include <raft/uv.h>
#include <uv.h>

#include "base/each.h"
#include "controller/quorum.h"

#if !defined(RAFT_VERSION_NUMBER) || RAFT_VERSION_NUMBER < 2200
#error "libraft 0.22 or newer is needed: older versions lose acknowledged entries"
#endif

/* The dials, and FOLLOWING, LEADING, the outcome of a proposal, FAILED and STOPPED. */
#define KF_QUORUM_MAX_EVENTS (KF_QUORUM_MAX_MEMBERS + 5)

#define KF_QUORUM_MAX_APPENDS  64
#define KF_QUORUM_SEGMENT_SIZE ((size_t) 1 << 20)

/* Peers are found by raft id, but libraft wants a distinct address for each server. */
#define KF_QUORUM_ADDRESS_SIZE 24

#define KF_QUORUM_OF(pointer, member) KF_OWNER(pointer, kf_quorum_t, member)

/* An entry, a role for a member, or with both fields 0 nothing. */
typedef struct {
    struct raft_buffer entry;
    raft_id            member;
    kf_quorum_role_t   role;
} kf_quorum_proposal_t;

typedef struct {
    pthread_mutex_t      mutex;     /* over the rest, and never held across file work */
    bool                 wakeable;  /* the `wake` handle is open */
    bool                 stop;      /* asked for by the worker, or by a failure */
    bool                 accepting; /* LEADING was polled, and still holds */
    bool                 owed;      /* a proposal has no outcome yet */
    bool                 busy;      /* or its outcome has not been polled */
    kf_quorum_proposal_t proposal;  /* until the quorum's thread takes it */
    kf_quorum_event_t    events[KF_QUORUM_MAX_EVENTS];
    size_t               event_count;
    size_t               dial_count; /* among the events */
    kf_quorum_members_t  members;
    uint64_t             members_ms; /* when their ages were right */
} kf_quorum_mailbox_t;

typedef struct {
    struct raft_io_append *request;
    bool                   held; /* it failed, or came after a failure */
} kf_quorum_append_t;

typedef struct {
    bool closing;

    kf_quorum_append_t appends[KF_QUORUM_MAX_APPENDS]; /* under way */
    size_t             append_count;
    raft_io_append_cb  append_done;
    uint64_t           append_ms;  /* since when none has ended */
    raft_index         next_index; /* on disk, once they have */
    raft_index         cut_index;  /* the first of them follows a truncation from here */

    struct raft_io_snapshot_put *put; /* under way */
    raft_io_snapshot_put_cb      put_done;
    raft_index                   put_index;
    uint64_t                     put_ms;
    bool                         put_held;
    bool                         put_installs; /* the snapshot is a leader's */
    bool                         put_awaited;  /* the log cannot go on without it */
    raft_index                   snapshot_index;

    raft_io_snapshot_get_cb get_done;
    bool                    getting;
    raft_term               got_term; /* of the snapshot being passed on; 0 for a dummy */
} kf_quorum_disk_t;

/* A node that this one has written to or heard from.  It lasts as long as the quorum. */
typedef struct kf_quorum_peer {
    struct kf_quorum_peer *next;
    raft_id                id;
    char                   address[KF_QUORUM_ADDRESS_SIZE];
    uint64_t               dialled_ms; /* 0 for never */
    size_t                 queued_bytes;
    raft_term              heard_term; /* in which we led; the next two are of it */
    uint64_t               heard_ms;
    uint64_t               caught_up_ms; /* 0 for never */
} kf_quorum_peer_t;

typedef struct {
    struct raft_uv_transport   transport;
    raft_uv_accept_cb          accepted;
    raft_uv_transport_close_cb closed;
    uv_poll_t                  door;
    bool                       door_open;
    kf_quorum_peer_t          *peers;
    size_t                     send_count; /* under way */
} kf_quorum_network_t;

typedef struct {
    raft_io_recv_cb receive;
    bool            deaf; /* about to close */

    raft_id   leader; /* the last one heard */
    raft_term leader_term;
    uint64_t  leader_ms;

    bool       answering; /* libraft's answer is to say `answer_index` instead */
    raft_index answer_index;
} kf_quorum_guards_t;

typedef struct {
    bool      leading;  /* LEADING was the last word to the worker */
    raft_id   followed; /* else this was */
    raft_term term;     /* of either */

    raft_index goal_index; /* no `settled` below it; 0 until a leader has told it */
    raft_index settled_index;
    raft_index snapshot_tried_index;

    /* The one request that libraft has: a barrier, an entry or a change of members. */
    struct raft_barrier  barrier;
    struct raft_apply    apply;
    struct raft_change   change;
    struct raft_transfer transfer;
    bool                 waiting;
    bool                 finished;
    int                  status;
    raft_term            barrier_term; /* 0 unless the request is a barrier */
    uint64_t             since_ms;     /* of the request, or of waiting to make it */

    raft_id          member; /* whose role is being changed, or 0 */
    kf_quorum_role_t role;
} kf_quorum_lead_t;

struct kf_quorum {
    kf_quorum_options_t options;
    kf_quorum_mailbox_t mailbox;
    pthread_t           thread;
    uv_loop_t           loop;
    uv_async_t          wake;
    uv_timer_t          ticker;
    uv_timer_t          alarm; /* ends a stage of a stop */
    bool                stopping;

    bool failed;
    char message[KF_QUORUM_MESSAGE_SIZE]; /* never changes once `failed` */

    raft_id  id;
    int      folder_fd;
    char     folder_path[32]; /* through /proc, so it stays right across a rename */
    bool     founding;        /* the folder still has its temporary name */
    bool     clustered;       /* the log has been shared with other nodes */
    int      mark_fd;
    uint64_t marked_index; /* the log is known to have reached it */

    struct raft     raft;
    struct raft_io  io;
    struct raft_io  inner; /* the functions that the hooks replaced */
    struct raft_fsm fsm;
    raft_io_tick_cb tick; /* set once the log is loaded */
    size_t          bytes_since_snapshot;

    kf_quorum_disk_t    disk;
    kf_quorum_network_t network;
    kf_quorum_guards_t  guards;
    kf_quorum_lead_t    lead;
};

static inline uint64_t
kf_quorum_age_ms(const kf_quorum_t *quorum, uint64_t time_ms)
{
    return uv_now(&quorum->loop) - time_ms;
}

/* quorum.c */

/* Records and reports the first failure; the host then stops.  Always false. */
bool kf_quorum_fail(kf_quorum_t *quorum, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* FOLLOWING also fails the proposal under way, with its `message`. */
void kf_quorum_post(kf_quorum_t *quorum, kf_quorum_event_t event);
bool kf_quorum_may_dial(kf_quorum_t *quorum);
bool kf_quorum_stop_asked(kf_quorum_t *quorum);
void kf_quorum_share(kf_quorum_t *quorum, const kf_quorum_members_t *members);

/* The waiting proposal, whose entry the caller then owns. */
kf_quorum_proposal_t kf_quorum_take_proposal(kf_quorum_t *quorum);

/* quorum_host.c: returns after a stop or a failure, with its handles and files closed. */

void kf_quorum_run(kf_quorum_t *quorum);

/* quorum_lead.c */

/* Acts on all that has happened.  Only between turns of the loop. */
void kf_quorum_review(kf_quorum_t *quorum);

/* Tells the worker that leadership is over, and why its proposal has failed. */
void kf_quorum_step_down(kf_quorum_t *quorum, const char *reason);

/* libraft's request has been made, or has ended, with this status. */
void kf_quorum_requested(kf_quorum_t *quorum, int status);
void kf_quorum_finished(kf_quorum_t *quorum, int status);

/* Settles what is new, and posts LEADING or COMMITTED. */
void kf_quorum_report(kf_quorum_t *quorum, kf_quorum_event_type_t type);

/* The other node that leads, as far as this one can tell, or 0. */
raft_id kf_quorum_other_leader(kf_quorum_t *quorum);

/* Whether appends must pause, so that a snapshot finds the disk idle. */
bool kf_quorum_snapshot_overdue(kf_quorum_t *quorum);

/* quorum_members.c */

/* NULL if `id` is not in libraft's latest configuration. */
struct raft_server *kf_quorum_server(kf_quorum_t *quorum, raft_id id);

/* While leading with no request: the next step towards `lead.role`, or its outcome. */
void kf_quorum_pursue_role(kf_quorum_t *quorum);

/* While libraft leads: whether another voter answers. */
bool kf_quorum_has_heir(kf_quorum_t *quorum);

/* With no request: steps down for a voter that has the whole log.  Whether one has. */
bool kf_quorum_hand_over(kf_quorum_t *quorum);

void kf_quorum_share_members(kf_quorum_t *quorum);

/* quorum_state.c */

void kf_quorum_state_init(kf_quorum_t *quorum);

/* Any thread.  The bytes as an entry of the log; `base` is NULL without memory. */
struct raft_buffer kf_quorum_frame_entry(const void *bytes, size_t len);

/* quorum_io.c */

void kf_quorum_io_hook(kf_quorum_t *quorum);

/* After each turn of the loop: fails the quorum if a write has failed or is overdue. */
void kf_quorum_io_check(kf_quorum_t *quorum);
bool kf_quorum_io_busy(const kf_quorum_t *quorum);

/* Closes libraft.  The loop must then run until it is empty. */
void kf_quorum_io_close(kf_quorum_t *quorum);

/* quorum_guards.c */

/* Passes a peer's message on to libraft, amended, in parts or not at all. */
void kf_quorum_receive(struct raft_io *io, struct raft_message *message);

/* Amends a message of libraft's.  Whether it is to be sent. */
bool kf_quorum_amend(kf_quorum_t *quorum, struct raft_message *message);

/* quorum_transport.c */

void kf_quorum_transport_init(kf_quorum_t *quorum);
void kf_quorum_transport_free(kf_quorum_t *quorum);
int  kf_quorum_send(struct raft_io *io, struct raft_io_send *request,
                    const struct raft_message *message, raft_io_send_cb done);

/* Finds or adds the peer.  NULL without memory. */
kf_quorum_peer_t *kf_quorum_peer(kf_quorum_t *quorum, raft_id id);

/* quorum_folder.c */

/* Opens the log's folder, or makes an empty one and sets `founding`. */
bool kf_quorum_folder_open(kf_quorum_t *quorum, const kf_quorum_identity_t *identity);

/* Gives a folder that was being founded its name, and makes the name durable. */
bool kf_quorum_folder_publish(kf_quorum_t *quorum);

/* Calls `visit` for each file until it returns false. */
bool kf_quorum_folder_each(kf_quorum_t *quorum,
                           bool (*visit)(kf_quorum_t *, const char *name, void *data),
                           void *data);

/* Durably makes or removes the empty file whose name is `prefix` and `number`. */
bool kf_quorum_folder_flag(kf_quorum_t *quorum, const char *prefix, uint64_t number,
                           bool raised);

/* Sets `clustered`, for good. */
bool kf_quorum_folder_enrol(kf_quorum_t *quorum);

/* kf_quorum_fail() with errno, about a file of the folder. */
bool kf_quorum_cannot(kf_quorum_t *quorum, const char *verb, const char *name);

/* quorum_recovery.c */

/* Checks an existing log and cuts a torn write.  A damaged log is left as it is. */
bool kf_quorum_recover(kf_quorum_t *quorum);

/* Notes that the log durably holds the committed entries up to `index`. */
bool kf_quorum_mark(kf_quorum_t *quorum, uint64_t index);

/* kf_quorum_fail() with the remedy for a damaged log. */
bool kf_quorum_damaged(kf_quorum_t *quorum, const char *cause);

/* quorum_discard.c */

/* After the append that follows a truncation: checks that, and lowers its flag. */
bool kf_quorum_end_truncation(kf_quorum_t *quorum, uint64_t index);

/* Before recovery: ends a truncation or an installation that a crash interrupted. */
bool kf_quorum_resume_discard(kf_quorum_t *quorum);

#endif
