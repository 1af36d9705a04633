/*
 * A client logs in at the upstream, and we follow along to learn as whom.  Upstream it is
 * always framed, also for a client that sends bare tokens.
 *
 * Where rights or quotas go by the name, only an exchange whose name we can read for sure
 * may pass: PLAIN or SCRAM, with no second identity and no extension.
 */

#include <stdio.h>

#include "base/report.h"
#include "proxy/relay.h"
#include "session/audit.h"

#define FRAMED_HANDSHAKE 1

static const kf_str_t readable[] = {
    {"PLAIN", 5}, {"SCRAM-SHA-256", 13}, {"SCRAM-SHA-512", 13}};

static bool
is_readable(kf_str_t mechanism)
{
    return kf_str_is(mechanism, "PLAIN") || kf_scram_digest(mechanism) != NULL;
}

/* Whether we can tell when the exchange is over. */
static bool
is_familiar(kf_str_t mechanism)
{
    return is_readable(mechanism) || kf_str_is(mechanism, "OAUTHBEARER");
}

static bool
needs_name(const kf_relay_t *relay)
{
    KF_EACH (quota, relay->session->listener->quotas.configured) {
        if (quota->user_part != KF_ENTITY_ABSENT) {
            return true;
        }
    }

    return kf_relay_authorizes(relay);
}

static kf_str_t
user_of(const kf_passthrough_t *exchange)
{
    return (kf_str_t){exchange->user_len ? exchange->user : NULL, exchange->user_len};
}

static void
refuse(kf_relay_t *relay, kf_request_t *req, const char *reason)
{
    const kf_passthrough_t *exchange = &relay->passthrough;

    kf_audit_failed_login(relay->session,
                          *exchange->mechanism ? exchange->mechanism : NULL,
                          user_of(exchange), reason);
    kf_session_blame(relay->session, KF_CLOSED_LOGIN_FAILED);
    kf_session_refuse(relay->session);

    if (req->raw) {
        kf_request_fail(req, NULL);
    } else {
        kf_request_reply(req);
    }
}

static void
refuse_token(kf_relay_t *relay, kf_request_t *req, const char *reason)
{
    *(kf_sasl_authenticate_response_t *) req->out = (kf_sasl_authenticate_response_t){
        .error_code = KF_SASL_AUTHENTICATION_FAILED,
        .error_message =
            kf_arena_format(&req->arena, "Authentication failed: %s", reason)};
    refuse(relay, req, reason);
}

static void
heard_handshake(kf_relay_t *relay, kf_request_t *req)
{
    const kf_sasl_handshake_request_t  *in = req->in;
    const kf_sasl_handshake_response_t *out = req->out;
    kf_passthrough_t                   *exchange = &relay->passthrough;

    if (out->error_code == KF_UNSUPPORTED_SASL_MECHANISM) {
        refuse(relay, req, "the upstream does not offer that mechanism");
        return;
    }

    if (out->error_code == KF_NONE) {
        *exchange = (kf_passthrough_t){.under_way = true};
        snprintf(exchange->mechanism, sizeof(exchange->mechanism), "%.*s",
                 KF_EXCERPT(in->mechanism));
        kf_nodes_note_logins(relay->proxy->nodes, true);
        relay->session->login.stage = req->version == 0 ? KF_LOGIN_RAW : KF_LOGIN_DONE;
    }

    kf_request_reply(req);
}

void
kf_relay_handshake(kf_relay_t *relay, kf_request_t *req)
{
    const kf_sasl_handshake_request_t *in = req->in;
    kf_sasl_handshake_response_t      *out = req->out;

    if (needs_name(relay) ? is_readable(in->mechanism)
                          : req->version > 0 || is_familiar(in->mechanism)) {
        kf_forward(relay, req, FRAMED_HANDSHAKE, in, heard_handshake);
        return;
    }

    out->error_code = KF_UNSUPPORTED_SASL_MECHANISM;
    out->mechanisms.items = (kf_str_t *) readable;
    out->mechanisms.count = KF_COUNT(readable);
    refuse(relay, req,
           needs_name(relay)
               ? "only PLAIN and SCRAM can pass where kafka_authorize or a user's "
                 "kafka_quota needs the name; end other mechanisms here with kafka_sasl"
               : "that mechanism cannot pass with SaslHandshake v0");
}

static void
admit(kf_session_t *session)
{
    if (session->login.awaited) {
        session->login.awaited = false;
        session->known(session);
    }
}

static bool
is_over(const kf_passthrough_t *exchange, kf_str_t reply)
{
    kf_str_t mechanism = kf_str(exchange->mechanism);

    if (kf_scram_digest(mechanism) != NULL) {
        return exchange->rounds == 2 && reply.len > 0 && reply.data[0] == 'v';
    }

    return is_familiar(mechanism) && reply.len == 0;
}

static void
heard_token(kf_relay_t *relay, kf_request_t *req)
{
    const kf_sasl_authenticate_response_t *out = req->out;
    kf_passthrough_t                      *exchange = &relay->passthrough;
    kf_session_t                          *session = relay->session;

    if (exchange->under_way && out->error_code != KF_NONE) {
        refuse(relay, req, "the upstream refused it");
        return;
    }

    if (exchange->under_way && is_over(exchange, out->auth_bytes)) {
        const char *problem =
            exchange->user_len ? kf_login_vouch(session, user_of(exchange)) : NULL;

        if (problem != NULL) {
            refuse_token(relay, req, problem);
            return;
        }

        exchange->under_way = false;
        session->login.stage = KF_LOGIN_DONE;
        kf_audit_login(session, exchange->mechanism);
        admit(session);

    } else if (exchange->under_way && !is_familiar(kf_str(exchange->mechanism))) {
        /* For all we know, the token that the upstream has just taken was the last. */
        admit(session);
    }

    kf_request_reply(req);
}

static kf_str_t
plain_user(kf_str_t token)
{
    const char *end = token.data + token.len;
    const char *name = token.len ? memchr(token.data, 0, token.len) : NULL;
    const char *after = name ? memchr(name + 1, 0, end - name - 1) : NULL;

    if (after == NULL) {
        return KF_NULL_STR;
    }

    kf_str_t identity = {token.data, name - token.data};
    kf_str_t user = {name + 1, after - name - 1};

    return identity.len == 0 || kf_str_compare(identity, user) == 0 ? user : KF_NULL_STR;
}

void
kf_relay_token(kf_relay_t *relay, kf_request_t *req)
{
    kf_passthrough_t *exchange = &relay->passthrough;
    kf_str_t          mechanism = kf_str(exchange->mechanism);
    kf_str_t          token = ((kf_sasl_authenticate_request_t *) req->in)->auth_bytes;

    if (exchange->under_way && ++exchange->rounds == 1 && is_readable(mechanism)) {
        kf_str_t user = kf_scram_digest(mechanism) ? kf_scram_user(&req->arena, token)
                                                   : plain_user(token);

        if (user.len > 0 && user.len <= sizeof(exchange->user)) {
            exchange->user_len = user.len;
            memcpy(exchange->user, user.data, user.len);

        } else if (needs_name(relay)) {
            refuse_token(relay, req,
                         "the proxy needs a user's name, with no other identity and no "
                         "extension");
            return;
        }
    }

    kf_forward(relay, req, req->version, req->in, heard_token);
}

void
kf_passthrough_note_served(kf_relay_t *relay)
{
    kf_proxy_t *proxy = relay->proxy;

    relay->served = true;

    if (!relay->session->listener->relays_sasl) {
        return;
    }

    relay->passthrough.under_way = false;
    admit(relay->session);

    if (relay->passthrough.mechanism[0] != '\0') {
        return;
    }

    kf_nodes_note_logins(proxy->nodes, false);

    if (proxy->warns_if_open) {
        proxy->warns_if_open = false;
        kf_report(
            KF_WARN,
            "upstream \"%s\" serves clients that have not logged in, and its Kafka "
            "listener here is public and has no authentication; add \"kafka_sasl\" or "
            "\"ssl_verify_client on\"",
            proxy->name);
    }
}
