/* Why a client's connection ended. */

#ifndef KF_CLOSE_REASON_H
#define KF_CLOSE_REASON_H

/* The first cause counts. */
typedef enum {
    KF_CLOSED_BY_CLIENT,
    KF_CLOSED_IDLE,
    KF_CLOSED_SHUTDOWN,
    KF_CLOSED_REFUSED,
    KF_CLOSED_LOGIN_FAILED,
    KF_CLOSED_LOGIN_TIMEOUT,
    KF_CLOSED_LOGIN_EXPIRED,
    KF_CLOSED_CROWDED,
    KF_CLOSED_STALLED,
    KF_CLOSED_UPSTREAM,
    KF_CLOSED_UPSTREAM_IDLE /* no request was waiting for it */
} kf_close_reason_t;

#define KF_NAMED_CLOSE_REASONS KF_CLOSED_UPSTREAM_IDLE

/* Users see both of the upstream's reasons as one. */
static inline kf_close_reason_t
kf_close_reason_shown(kf_close_reason_t reason)
{
    return reason == KF_CLOSED_UPSTREAM_IDLE ? KF_CLOSED_UPSTREAM : reason;
}

static inline const char *
kf_close_reason_name(kf_close_reason_t reason)
{
    static const char *const names[KF_NAMED_CLOSE_REASONS] = {
        [KF_CLOSED_BY_CLIENT] = "client",
        [KF_CLOSED_IDLE] = "idle",
        [KF_CLOSED_SHUTDOWN] = "shutdown",
        [KF_CLOSED_REFUSED] = "refused",
        [KF_CLOSED_LOGIN_FAILED] = "login_failed",
        [KF_CLOSED_LOGIN_TIMEOUT] = "login_timeout",
        [KF_CLOSED_LOGIN_EXPIRED] = "login_expired",
        [KF_CLOSED_CROWDED] = "crowded",
        [KF_CLOSED_STALLED] = "stalled",
        [KF_CLOSED_UPSTREAM] = "upstream",
    };

    return names[kf_close_reason_shown(reason)];
}

#endif
