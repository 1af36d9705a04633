/*
 * The proxy logs in before it sends anything else.  It renews that session before the
 * first request after three quarters of its lifetime, which a broker allows even once
 * the lifetime is over.
 */

#include "proxy/relay.h"

#define SASL_VERSION   1
#define MIN_RENEWAL_MS 1000 /* between two, in Kafka */
#define POLL_MS        2
#define MAX_BYTES      ((size_t) 64 << 10)

void
kf_signin_reset(kf_relay_t *relay)
{
    kf_arena_free(&relay->signin.arena);
    relay->signin = (kf_signin_t){.arena.limit = MAX_BYTES};
}

static void
fail(kf_relay_t *relay, const char *problem, kf_str_t detail)
{
    const kf_proxy_t *proxy = relay->proxy;

    kf_relay_end(relay, KF_CLOSED_UPSTREAM,
                 "cannot log in to upstream \"%s\" as \"%.*s\" with %s: %s%s%.*s; check "
                 "kafka_proxy_sasl",
                 proxy->name, KF_STR_ARGS(proxy->login.user), proxy->login.mechanism,
                 problem, detail.len ? ": " : "", KF_EXCERPT(detail));
}

static void
send_token(kf_relay_t *relay, kf_str_t token, kf_heard_t *heard)
{
    if (token.data == NULL) {
        fail(relay, "out of memory", KF_NULL_STR);
    } else {
        kf_relay_ask(relay, KF_API_SaslAuthenticate, SASL_VERSION,
                     &(kf_sasl_authenticate_request_t){token}, heard);
    }
}

static bool
is_accepted(kf_relay_t *relay, const kf_sasl_authenticate_response_t *out)
{
    if (out->error_code != KF_NONE) {
        fail(relay, "it refused the login", out->error_message);
    }

    return out->error_code == KF_NONE;
}

static void
heard_verdict(kf_relay_t *relay, void *reply)
{
    const kf_sasl_authenticate_response_t *out = reply;
    const kf_scram_t                      *scram = &relay->signin.scram;
    int64_t lifetime_ms = MIN(out->session_lifetime_ms, INT64_MAX / 4);

    if (!is_accepted(relay, out)) {
        return;
    }

    const char *problem =
        scram->digest ? kf_scram_take_signature(scram, out->auth_bytes) : NULL;

    if (problem != NULL) {
        fail(relay, problem, KF_NULL_STR);
        return;
    }

    int64_t earliest_ms = relay->signin.renew_ms ? kf_now_ms() + MIN_RENEWAL_MS : 0;

    kf_signin_reset(relay);
    relay->signin.begun = true;

    if (lifetime_ms > 0) {
        relay->signin.renew_ms = MAX(kf_now_ms() + lifetime_ms / 4 * 3, earliest_ms);
    }
}

static void
heard_challenge(kf_relay_t *relay, void *reply)
{
    const kf_sasl_authenticate_response_t *out = reply;

    if (!is_accepted(relay, out)) {
        return;
    }

    const char *problem = kf_scram_take_challenge(&relay->signin.scram, out->auth_bytes);

    if (problem != NULL) {
        fail(relay, problem, KF_NULL_STR);
    } else {
        relay->signin.deriving = true;
    }
}

static void
heard_handshake(kf_relay_t *relay, void *reply)
{
    const kf_sasl_handshake_response_t *out = reply;
    const kf_proxy_t                   *proxy = relay->proxy;
    kf_signin_t                        *signin = &relay->signin;

    if (out->error_code != KF_NONE) {
        fail(relay,
             out->error_code == KF_UNSUPPORTED_SASL_MECHANISM
                 ? "it does not offer that mechanism"
                 : "that listener takes no SASL",
             KF_NULL_STR);
        return;
    }

    signin->scram =
        (kf_scram_t){.digest = kf_scram_digest(kf_str(proxy->login.mechanism)),
                     .arena = &signin->arena};

    if (signin->scram.digest != NULL) {
        send_token(relay, kf_scram_first(&signin->scram, proxy->login.user),
                   heard_challenge);
    } else {
        send_token(relay,
                   KF_JOIN(&signin->arena, {"", 1}, proxy->login.user, {"", 1},
                           proxy->login.password),
                   heard_verdict);
    }
}

static void
prove(kf_relay_t *relay)
{
    kf_proxy_t  *proxy = relay->proxy;
    kf_signin_t *signin = &relay->signin;

    if (kf_scram_derive(&signin->scram, &proxy->secret, proxy->login.password,
                        proxy->threads)) {
        signin->deriving = false;
        send_token(relay, kf_scram_final(&signin->scram, &proxy->secret), heard_verdict);

    } else if (kf_now_ms() - signin->began_ms < proxy->timeout_ms) {
        kf_timer_start(&relay->resume, POLL_MS);

    } else {
        fail(relay, "no thread was free to hash the password", KF_NULL_STR);
    }
}

bool
kf_signin_is_done(kf_relay_t *relay)
{
    kf_signin_t *signin = &relay->signin;

    if (signin->deriving) {
        prove(relay);
        return false;
    }

    if (relay->proxy->login.mechanism == NULL
        || (signin->begun && (signin->renew_ms == 0 || kf_now_ms() < signin->renew_ms))) {
        return true;
    }

    signin->begun = true;
    signin->began_ms = kf_now_ms();
    kf_relay_ask(relay, KF_API_SaslHandshake, SASL_VERSION,
                 &(kf_sasl_handshake_request_t){kf_str(relay->proxy->login.mechanism)},
                 heard_handshake);

    return false;
}
