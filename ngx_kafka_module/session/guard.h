/*
 * Authorization of whole requests, the same for every service.  access.def has a row for
 * each API, with two functions.
 *
 * The screen runs before the service sees the request, and takes out what is denied.  The
 * mender runs on the service's response: it filters listings, and says which operations
 * are authorized.  Then the screen's refusals are added to the response.  Both run only
 * where the listener has an authorizer.  screen.h says how to write them.
 */

#ifndef KF_GUARD_H
#define KF_GUARD_H

#include "session/service.h"
#include "session/verdicts.h"

typedef enum {
    KF_GUARD_PASS,   /* the service gets what is left of `in` */
    KF_GUARD_ANSWER, /* the refusals are the whole response */
    KF_GUARD_WAIT,   /* for `wake`; only guard.c gives this and the next */
    KF_GUARD_FAIL    /* the cause has been reported */
} kf_guard_status_t;

/*
 * On KF_GUARD_PASS `req->in` is what was allowed; on KF_GUARD_ANSWER `req->out` is set.
 * After KF_GUARD_WAIT, call again when `wake` fires.
 */
kf_guard_status_t kf_guard_screen(kf_request_t *req, kf_timer_t *wake);

/* On KF_GUARD_PASS `req->out` is ready.  While it waits, `out` borrows from nothing. */
kf_guard_status_t kf_guard_mend(kf_request_t *req, kf_timer_t *wake);

/* Whether the screen refused any part. */
bool kf_guard_refused_some(const kf_request_t *req);

/* Whether the API has a row.  One that has none is denied. */
bool kf_guard_knows(const kf_api_t *api);

/* Whether the API's row marks it as an admin change, for the audit log. */
bool kf_guard_is_change(const kf_api_t *api);

/* Whether a Metadata may create that topic.  True with no authorizer. */
bool kf_guard_may_create(const kf_request_t *req, kf_str_t topic);

#endif
