/*
 * One client connection, on the event loop: frames in, replies out in the same order.
 *
 * Requests take effect one at a time.  A Produce may start while earlier ones wait for
 * their acknowledgement, so that they can share a sync.  Where the service overlaps, so
 * may any request but SASL.
 */

#ifndef KF_SESSION_H
#define KF_SESSION_H

#include "session/budget.h"
#include "session/fetch_session.h"
#include "session/inbox.h"
#include "session/login.h"
#include "session/service.h"

/* The work that a connection may do before others get a turn, in bytes. */
#define KF_TURN_BUDGET ((size_t) 1 << 20)

#define KF_MAX_LABEL_LEN 255 /* of a client's id and software, in logs */

/* The host zeroes it, sets the first group of fields, and keeps it until `closed`. */
struct kf_session {
    kf_socket_t          socket;
    const kf_listener_t *listener;
    kf_service_t        *service;
    kf_address_t         dialled;
    char                 peer[48]; /* the client's address */
    bool                 tls;
    kf_str_t             certificate; /* the client's, in DER, or null */
    bool                 certificate_verified;
    void (*known)(kf_session_t *session); /* it is no stranger; this may come again */
    void (*closed)(kf_session_t *session);

    kf_str_t          principal;                   /* null until it has logged in */
    char              client_id[KF_MAX_LABEL_LEN]; /* of its last request */
    size_t            client_id_len;
    char              software[KF_MAX_LABEL_LEN + 1];
    int64_t           request_count;
    int64_t           bytes_received;
    kf_close_reason_t close_reason;
    bool              refused; /* a frame or a request was; nothing after it is served */

    bool    from_peer; /* a node of this cluster, on the peer port */
    int32_t peer_id;

    kf_login_t          login;
    kf_usage_t          usage;
    kf_share_t          share;
    kf_fetch_session_t *fetches;

    kf_inbox_t    inbox;
    kf_outbox_t   outbox;
    kf_timer_t    turn;
    kf_timer_t    deadline;
    kf_timer_t    drain;
    int64_t       started_ms;
    int64_t       active_ms;
    kf_request_t *current; /* the request that is taking effect */
    size_t        pending_count;
    size_t        replying_bytes; /* the memory of requests in the outbox */
    bool          running;
    bool          closing;    /* only a Produce that wants no reply is still served */
    bool          input_done; /* the client has closed, or we have stopped reading */
    bool          aborted;
    bool          muted; /* replies are dropped */
    bool          reply_missing;
    bool          hurried;
    bool          shut_down;

    STAILQ_HEAD(, kf_request) pending;
};

void kf_session_start(kf_session_t *session);

/* Its client should try another node.  It is closed, unless it has just connected. */
void kf_session_dismiss(kf_session_t *session);

/* The worker is exiting.  Once the service allows: finish, answer, and close. */
void kf_session_drain(kf_session_t *session);

/* No request of it waits any longer than it must, as when the client has closed. */
void kf_session_hurry(kf_session_t *session);

/* The address at which this client should reach a node. */
kf_address_t kf_session_advertise(const kf_session_t *session, int32_t node_id);

/* Closes it without another byte either way. */
void kf_session_abort(kf_session_t *session, kf_close_reason_t reason);

static inline kf_str_t
kf_session_client_id(const kf_session_t *session)
{
    return (kf_str_t){session->client_id, session->client_id_len};
}

/* Its principal, or null: those who have not said who they are may be any number. */
static inline kf_str_t
kf_session_owner(const kf_session_t *session)
{
    return session->login.mechanism == NULL && kf_str_is(session->principal, KF_ANONYMOUS)
               ? KF_NULL_STR
               : session->principal;
}

/* The node that it has proved to be, or -1 for a client. */
static inline int32_t
kf_peer_of(const kf_session_t *session)
{
    return session->from_peer ? session->peer_id : -1;
}

/* For the rest of session/, and for a service that belongs to the session. */
void kf_session_wake(kf_session_t *session);
bool kf_session_is_behind(const kf_session_t *session); /* with reading its replies */
void kf_session_blame(kf_session_t *session, kf_close_reason_t reason);
void kf_session_note_client_id(kf_session_t *session, kf_str_t client_id);
void kf_session_note_versions(kf_session_t *session, const kf_api_versions_request_t *in);
void kf_session_release(kf_session_t *session, kf_request_t *req);
void kf_session_refuse(kf_session_t *session);

#endif
