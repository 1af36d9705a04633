/*
 * The partitions that a connection fetches, and what it was last told about each.  A
 * session belongs to its connection, which runs one Fetch at a time.  A request that
 * wants no session uses the same set, until its reply is encoded.
 *
 * An entry wakes when a request names it.  The broker puts to sleep those that have
 * nothing to tell, and looks only at the others.
 *
 * A set for which the worker's budget has no room is no session, and its request loses
 * its `max_wait_ms`, so that the memory is free again at once.
 */

#ifndef KF_FETCH_SESSION_H
#define KF_FETCH_SESSION_H

#include "base/watch.h"
#include "session/request.h"

typedef struct kf_fetch_source {
    kf_str_t   name; /* null if the request goes by ids */
    kf_uuid_t  id;
    kf_error_t refusal; /* the guard's, for the request in hand */
    void      *tree;
    TAILQ_ENTRY(kf_fetch_source) link;
} kf_fetch_source_t;

typedef struct kf_fetch_entry {
    kf_fetch_partition_t wanted;
    kf_fetch_source_t   *topic;
    int64_t    told_high_watermark; /* -1 until it is told, and after an error */
    int64_t    told_log_start_offset;
    int64_t    turn; /* rises along `entries` */
    kf_watch_t watch;
    TAILQ_ENTRY(kf_fetch_entry) link;
} kf_fetch_entry_t;

/*
 * What the verdict that an entry has nothing to tell rests on, beside its log.  It is
 * compared as bytes, so it must have no padding.
 */
typedef struct {
    int64_t  image_index;
    int64_t  replica_epoch;
    int32_t  replica_id;
    int16_t  version;
    int16_t  isolation_level;
    uint64_t lost_peers;
} kf_fetch_terms_t;

typedef struct {
    int32_t    id; /* 0 if there is no session */
    int32_t    next_epoch;
    bool       by_id;
    bool       incremental; /* the request in hand is */
    kf_error_t error;       /* for its reply as a whole */
    bool       old_version_reported;
    size_t     count;
    size_t     bytes;
    size_t     counted; /* of those, in the budget */
    bool       crowded; /* the budget has no room for the request in hand */
    int64_t    turns;
    void      *tree; /* of its topics */

    kf_roster_t      roster;
    kf_fetch_terms_t terms;
    TAILQ_HEAD(, kf_fetch_source) topics;
    TAILQ_HEAD(, kf_fetch_entry) entries; /* in the order in which they are served */
} kf_fetch_session_t;

/*
 * The connection's set, brought up to date with a Fetch on the first call for it.  NULL
 * without memory.  An `error` of KF_INVALID_REQUEST means that the request has more
 * partitions than we hold.
 */
kf_fetch_session_t *kf_fetch_session_enter(kf_request_t *req);
void                kf_fetch_session_free(kf_fetch_session_t *session);

void kf_fetch_session_rouse(kf_fetch_session_t *session); /* every entry */

/* A partition that has had records goes to the back, so that the others get their turn.
 */
void kf_fetch_session_rotate(kf_fetch_session_t *session, kf_fetch_entry_t *entry);

/* After the reply: drops the set unless it is a session. */
void kf_fetch_session_rest(kf_fetch_session_t *session);

#endif
