/*
 * Client quotas, as in Kafka: bytes produced, bytes fetched and request time, by user and
 * client id.  All workers count in the same meters.  All of it is on the event loop.
 */

#ifndef KF_QUOTA_H
#define KF_QUOTA_H

#include "session/catalog.h"
#include "session/meters.h"
#include "session/request.h"

/* A listener's. */
typedef struct {
    kf_meters_t     *meters;
    kf_quota_array_t configured; /* sorted; a stored rate of the same entity wins */
} kf_quota_rules_t;

/* A session's.  Zeroed, it is ready. */
typedef struct {
    int64_t throttled_until_ms; /* no request starts before then; monotonic */

    int64_t  spent_ns; /* since the last request that was counted */
    int64_t  since_ns;
    uint32_t depth;
    bool     untimed;  /* the last request had no request quota */
    bool     withheld; /* the Fetch in hand is */
} kf_usage_t;

/* Around work for a session.  They nest, and cost nothing without a request quota. */
void kf_quota_clock_start(kf_session_t *session);
void kf_quota_clock_stop(kf_session_t *session);

/*
 * Counts a request that has ended, after the login and other than SASL.  If that
 * throttles the session, it sets the response's throttle time too.  `req->out` is about
 * to be encoded, unless there is no reply.
 */
void kf_quota_settle(kf_request_t *req);

/* The most bytes of records that a Fetch should gather, if it is ever to be admitted. */
size_t kf_quota_fetch_limit(const kf_request_t *req);

/*
 * Before a Fetch is answered with so many bytes of records.  If false, the session is
 * throttled, and the reply must name no partition; it does not count as fetched.
 */
bool kf_quota_admits_fetch(kf_request_t *req, size_t record_bytes);

#endif
