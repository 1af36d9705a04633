/*
 * The partitions that a connection fetches, and what it was last told about each.  A
 * session belongs to its connection, which runs one Fetch at a time.  A request that
 * wants no session uses the same set, until its reply is encoded.
 */

#ifndef KF_FETCH_SESSION_H
#define KF_FETCH_SESSION_H

#include "session/request.h"

typedef struct kf_fetch_entry {
    kf_str_t             topic; /* null if the request goes by ids */
    kf_uuid_t            topic_id;
    kf_fetch_partition_t wanted;
    int64_t    told_high_watermark; /* -1 until it is told, and after an error */
    int64_t    told_log_start_offset;
    kf_error_t refusal;   /* the guard's, for the request in hand */
    bool       throttled; /* a follower's, as of the image with that index */
    int64_t    judged_index;
    TAILQ_ENTRY(kf_fetch_entry) link;
} kf_fetch_entry_t;

typedef struct {
    int32_t    id; /* 0 if there is no session */
    int32_t    next_epoch;
    bool       by_id;
    bool       incremental; /* the request in hand is */
    kf_error_t error;       /* for its reply as a whole */
    bool       old_version_reported;
    size_t     count;
    size_t     bytes;
    void      *tree;
    TAILQ_HEAD(, kf_fetch_entry) entries; /* in the order in which they are served */
} kf_fetch_session_t;

/*
 * The connection's set, brought up to date with a Fetch on the first call for it.  NULL
 * without memory.  An `error` of KF_INVALID_REQUEST means that the request has more
 * partitions than we hold.
 */
kf_fetch_session_t *kf_fetch_session_enter(kf_request_t *req);
void                kf_fetch_session_free(kf_fetch_session_t *session);

/* A partition that has had records goes to the back, so that the others get their turn.
 */
void kf_fetch_session_rotate(kf_fetch_session_t *session, kf_fetch_entry_t *entry);

/* After the reply: drops the set unless it is a session. */
void kf_fetch_session_rest(kf_fetch_session_t *session);

#endif
