/*
 * One request, from its decoded frame to its reply.  All of it is on the event loop.
 *
 * A service ends every request exactly once, sooner or later, with kf_request_reply(),
 * _finish() or _fail(), and must not touch it afterwards.  Nothing is ever cancelled: a
 * request whose connection is going away is told to hurry.
 */

#ifndef KF_REQUEST_H
#define KF_REQUEST_H

#include "protocol/apis.h"
#include "session/outbox.h"

#define KF_MAX_DECODED_BYTES ((size_t) 8 << 20)  /* of the arrays in one request */
#define KF_MAX_REQUEST_BYTES ((size_t) 64 << 20) /* of all its memory, less records */
#define KF_OVER_MEMORY       "it needs more than the 64 MiB that one request may have"

/* For a client's text in a log line. */
#define KF_EXCERPT(s) (int) MIN((s).len, 255), (s).data ? (s).data : ""

typedef struct kf_session kf_session_t;
typedef struct kf_request kf_request_t;
typedef struct kf_inquiry kf_inquiry_t;

struct kf_request {
    kf_session_t   *session;
    kf_arena_t      arena; /* lives until the reply is sent */
    const kf_api_t *api;
    int16_t         version;
    int32_t         correlation_id;
    kf_str_t        client_id;
    void           *in;
    void           *out;     /* the response, with its defaults */
    bool            too_new; /* ApiVersions only: `in` is empty, and `version` is 0 */
    bool            raw;     /* a bare SASL token, as a SaslAuthenticate */
    bool            hurry;
    uint8_t        *frame; /* of a Produce, until it passes */
    size_t          frame_len;
    size_t          cost; /* bytes of work, for the connection's budget */

    /* The service's own.  `wake` is posted when `hurry` is set. */
    kf_timer_t *wake;
    void (*on_free)(kf_request_t *req);
    void *state;

    /* On its way through the gate. */
    kf_timer_t       gate;
    int64_t          began_ms;
    int64_t          began_ns; /* by the clock itself, not by the loop's */
    void            *round;    /* of a login */
    struct kf_guard *guard;
    kf_inquiry_t    *inquiry;
    bool             authorizer_failed; /* and that has been logged */
    bool             in_fetch_session;
    bool             dispatched;

    bool        ended;
    bool        has_reply;
    bool        failed;
    kf_parcel_t parcel;
    int32_t     flow_items; /* of the response's first array, in the parcel's flow */
    STAILQ_ENTRY(kf_request) link;
};

/*
 * Decodes a frame.  Produce borrows from it, and the rest copy it.  NULL if the frame is
 * no request that we serve; the cause has been reported.
 */
kf_request_t *kf_request_decode(kf_session_t *session, uint8_t *frame, size_t len);
void          kf_request_free(kf_request_t *req);

static inline kf_format_t
kf_request_format(const kf_request_t *req)
{
    return kf_api_format(req->api, req->version);
}

static inline bool
kf_request_is_sasl(const kf_request_t *req)
{
    return req->api->key == KF_API_SaslHandshake
           || req->api->key == KF_API_SaslAuthenticate;
}

static inline bool
kf_request_wants_no_reply(const kf_request_t *req)
{
    return req->api->key == KF_API_Produce
           && ((const kf_produce_request_t *) req->in)->acks == 0;
}

/* For gate.c, which has the next three.  False without memory. */
bool kf_request_encode_reply(kf_request_t *req);

void kf_request_reply(kf_request_t *req);  /* with `out` */
void kf_request_finish(kf_request_t *req); /* with no reply */

/* Closes the connection after the earlier replies, and logs the reason if there is one.
 */
void kf_request_fail(kf_request_t *req, const char *reason);

/* An error line that names the API, its version and the client. */
void kf_request_report(const kf_request_t *req, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/*
 * It has taken effect and only waits for its answer.  A Produce gives up its frame, and
 * the requests behind it may start, as far as session.h lets them overlap.
 */
void kf_request_pass(kf_request_t *req);

#endif
