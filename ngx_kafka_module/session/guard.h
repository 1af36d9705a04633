/*
 * Authorization of whole requests, the same for every service.  access.def has a row for
 * each API, with two functions.
 *
 * The screen runs before the service sees the request.  It takes what is denied out of
 * `in`, and puts the refusals in `refused`.  The mender runs on the service's response,
 * after the items of the arrays at the top of `refused` have been added to its own: it
 * filters listings, and says which operations are authorized.
 *
 * Both run in passes (verdicts.h), on shallow copies of `in` and `out`.  So they may set
 * the copy's own fields, but never write to what it points at: they make a new array.
 * Both run only where the listener has an authorizer.
 */

#ifndef KF_GUARD_H
#define KF_GUARD_H

#include "session/service.h"
#include "session/verdicts.h"

typedef enum {
    KF_GUARD_PASS,   /* the service gets what is left of `in` */
    KF_GUARD_ANSWER, /* `refused` is the whole response */
    KF_GUARD_WAIT,   /* for `wake`; only guard.c gives this and the next */
    KF_GUARD_FAIL
} kf_guard_status_t;

typedef struct kf_guard {
    kf_request_t *req;
    kf_service_t *service;
    const void   *asked;   /* the request as it came */
    void         *refused; /* a response */
    void         *state;   /* from the screen to the mender; in the request's memory */
    bool          out_of_memory;

    /* The only topics that a Metadata may create. */
    kf_string_array_t creatable;
} kf_guard_t;

/* On KF_GUARD_PASS `req->in` is what was allowed; on KF_GUARD_ANSWER `req->out` is set.
 */
kf_guard_status_t kf_guard_screen(kf_request_t *req, kf_timer_t *wake);

/* On KF_GUARD_PASS `req->out` is ready.  While it waits, `out` borrows from nothing. */
kf_guard_status_t kf_guard_mend(kf_request_t *req, kf_timer_t *wake);

/* Whether the screen refused any part. */
bool kf_guard_refused_some(const kf_request_t *req);

/* Whether the API's row marks it as an admin change, for the audit log. */
bool kf_guard_is_change(const kf_api_t *api);

/* Whether a Metadata may create that topic.  True with no authorizer. */
bool kf_guard_may_create(const kf_request_t *req, kf_str_t topic);

#endif
