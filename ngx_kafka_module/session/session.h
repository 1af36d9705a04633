/*
 * One client connection, on the event loop: frames in, replies out in the same order.
 *
 * Requests take effect one at a time.  The only overlap is that a Produce may start while
 * earlier ones wait for their acknowledgement, so that they can share a sync.
 */

#ifndef KF_SESSION_H
#define KF_SESSION_H

#include "session/advertise.h"
#include "session/inbox.h"
#include "session/request.h"

/* The work that a connection may do before others get a turn, in bytes. */
#define KF_TURN_BUDGET ((size_t) 1 << 20)

/* What answers the requests. */
typedef struct kf_service kf_service_t;

struct kf_service {
    kf_threads_t *threads;
    size_t        sessions; /* open ones */
    void (*dispatch)(kf_service_t *service, kf_request_t *req);
    void (*forget)(kf_session_t *session); /* frees its `state` */
};

typedef struct {
    size_t             max_request_bytes;
    int64_t            idle_timeout_ms;
    kf_pattern_array_t advertise;
} kf_listener_t;

/* The host zeroes it, sets the first six fields, and keeps it until `closed`. */
struct kf_session {
    kf_socket_t          socket;
    const kf_listener_t *listener;
    kf_service_t        *service;
    kf_address_t         dialled;
    char                 peer[48]; /* the client's address */
    void (*closed)(kf_session_t *session);

    void   *state; /* the service's own */
    int64_t bytes_received;
    bool    refused; /* a frame or a request was; nothing after it is served */

    kf_inbox_t    inbox;
    kf_outbox_t   outbox;
    kf_timer_t    turn;
    kf_timer_t    deadline;
    int64_t       active_ms;
    kf_request_t *current; /* the request that is taking effect */
    size_t        pending_count;
    bool          running;
    bool          closing;    /* only a Produce that wants no reply is still served */
    bool          input_done; /* the client has closed, or we have stopped reading */
    bool          muted;      /* replies are dropped */
    bool          reply_missing;
    bool          hurried;
    bool          shut_down;

    STAILQ_HEAD(, kf_request) pending;
};

void kf_session_start(kf_session_t *session);

/* The worker is exiting: finish what has begun, answer it, and close within a second. */
void kf_session_drain(kf_session_t *session);

/* No request of it waits any longer than it must, as when the client has closed. */
void kf_session_hurry(kf_session_t *session);

/* The address at which this client should reach a node. */
kf_address_t kf_session_advertise(const kf_session_t *session, int32_t node_id);

/* For request.c. */
void kf_session_release(kf_session_t *session, kf_request_t *req);
void kf_session_refuse(kf_session_t *session);

#endif
