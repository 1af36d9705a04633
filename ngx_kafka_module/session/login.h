/*
 * Who a session is: by SASL, with re-authentication, or else by its certificate.  All of
 * it is on the event loop.
 */

#ifndef KF_LOGIN_H
#define KF_LOGIN_H

#include "session/exchange.h"
#include "session/listener.h"

#define KF_MAX_LOGIN_FRAME ((size_t) 64 << 10)
#define KF_ANONYMOUS       "User:ANONYMOUS"

typedef enum {
    KF_LOGIN_CERTIFICATE, /* a plugin is to say who it is */
    KF_LOGIN_HANDSHAKE,
    KF_LOGIN_FRAMED, /* SaslAuthenticate follows */
    KF_LOGIN_RAW,    /* bare tokens follow */
    KF_LOGIN_DONE
} kf_login_stage_t;

typedef struct {
    kf_login_stage_t stage;
    bool             has_versions;
    bool             vouched;
    bool     awaited; /* by the service, so it is a stranger whatever `stage` says */
    bool     failed;  /* and has been logged; no verdict can mend that */
    unsigned rounds;
    const kf_mechanism_t *mechanism;
    kf_exchange_t        *exchange;
    int64_t               expires_ms; /* monotonic; 0 is never */
    int64_t               renewed_ms;
    char                  principal[KAFKA_MAX_NAME_LEN];
    char                  complaint[256]; /* what a round has said of the failure */
} kf_login_t;

/* As the session starts.  It may refuse the session. */
void kf_login_begin(kf_session_t *session);
void kf_login_end(kf_session_t *session);

/* From a request's header: whether it may be sent now.  A refusal has been logged. */
bool kf_login_admits(const kf_request_t *req);

/* True if the request goes on to the service.  If not, the login ends it or waits. */
bool kf_login_step(kf_request_t *req);

/* Where SASL is relayed: the service has accepted that name.  NULL, or why we do not. */
const char *kf_login_vouch(kf_session_t *session, kf_str_t name);

#endif
