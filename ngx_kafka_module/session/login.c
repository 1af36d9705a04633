#include "session/login.h"

#include "session/audit.h"
#include "session/session.h"

#define MAX_ROUNDS     16
#define MAX_GREETINGS  64   /* requests before the handshake */
#define MIN_RENEWAL_MS 1000 /* between two, as in Kafka */
#define CERTIFICATE    "certificate"

/* One question to the plugin, in the memory of the request that waits for it. */
typedef struct {
    kf_request_t  *req;
    int64_t        began_ms;
    bool           answered;
    bool           overloaded;
    kafka_answer_t answer;
} round_t;

static const char *
mechanism_of(const kf_login_t *login)
{
    return login->stage == KF_LOGIN_CERTIFICATE ? CERTIFICATE
           : login->mechanism                   ? login->mechanism->name
                                                : NULL;
}

static void
note_failure(kf_session_t *session, kf_str_t user, const char *reason)
{
    if (!session->login.failed) {
        session->login.failed = true;
        kf_session_blame(session, KF_CLOSED_LOGIN_FAILED);
        kf_audit_failed_login(session, mechanism_of(&session->login), user, reason);
    }
}

void
kf_login_end(kf_session_t *session)
{
    kf_exchange_close(session->login.exchange);
    session->login.exchange = NULL;
    session->login.rounds = 0;
}

static bool
starts_with(kf_str_t text, kf_str_t prefix)
{
    return text.len >= prefix.len && memcmp(text.data, prefix.data, prefix.len) == 0;
}

/* NULL once the session has that principal, or else why it may not. */
static const char *
become(kf_session_t *session, const kf_plugin_t *plugin, kf_str_t name)
{
    kf_str_t prefix = plugin ? plugin->prefix : kf_str("User:");
    char     bytes[KAFKA_MAX_NAME_LEN];
    kf_str_t principal = {bytes, prefix.len + name.len};

    if (name.len == 0 || principal.len > sizeof(bytes)
        || memchr(name.data, 0, name.len)) {
        return "the name is empty, has a NUL, or is over 1024 bytes with its prefix";
    }

    memcpy(mempcpy(bytes, prefix.data, prefix.len), name.data, name.len);

    if (plugin != NULL && kf_str_is(principal, KF_ANONYMOUS)) {
        return KF_ANONYMOUS " is kept for clients without a login";
    }

    for (int32_t i = 0; plugin != NULL && i < plugin->foreign_prefixes.count; i++) {
        if (starts_with(principal, plugin->foreign_prefixes.items[i])) {
            return "the name is under another plugin's principal_prefix";
        }
    }

    if (session->principal.data && kf_str_compare(session->principal, principal) != 0) {
        return "a connection cannot change its principal";
    }

    session->principal =
        (kf_str_t){memcpy(session->login.principal, bytes, principal.len), principal.len};

    return NULL;
}

const char *
kf_login_vouch(kf_session_t *session, kf_str_t name)
{
    kf_str_t before = session->principal;

    /* SASL says who the client is, whatever its certificate said. */
    session->principal = session->login.vouched ? before : KF_NULL_STR;

    const char *problem = become(session, NULL, name);

    session->principal = problem ? before : session->principal;
    session->login.vouched |= problem == NULL;

    return problem;
}

static void
succeed(kf_session_t *session)
{
    kf_audit_login(session, mechanism_of(&session->login));
    kf_login_end(session);
    session->login.stage = KF_LOGIN_DONE;
    session->known(session);
}

static void
map_certificate(kf_session_t *session)
{
    kf_arena_t  arena = {.limit = SIZE_MAX};
    kf_str_t    subject = kf_certificate_subject(&arena, session->certificate);
    kf_str_t    name = subject.data
                           ? kf_mapping_apply(session->listener->mapping, &arena, subject)
                           : KF_NULL_STR;
    const char *problem = name.data ? become(session, NULL, name)
                                    : "no principal mapping rule applies to that subject";

    if (problem == NULL) {
        succeed(session);
    } else {
        note_failure(session, subject, problem);
        kf_session_refuse(session);
    }

    kf_arena_free(&arena);
}

void
kf_login_begin(kf_session_t *session)
{
    const kf_listener_t *listener = session->listener;

    if (listener->mechanisms.count > 0) {
        session->login.stage = KF_LOGIN_HANDSHAKE;

    } else if (session->certificate.data != NULL && listener->identifier != NULL) {
        /* That waits for the first request, by when the service has its catalog. */
        if (session->certificate_verified) {
            session->known(session);
        }

    } else if (session->certificate_verified) {
        map_certificate(session);

    } else {
        session->principal = kf_str(KF_ANONYMOUS);
        session->login.stage = KF_LOGIN_DONE;
        session->known(session);
    }
}

static bool
may_renew(const kf_login_t *login)
{
    return login->mechanism != NULL && login->expires_ms != 0
           && (login->renewed_ms == 0
               || kf_now_ms() - login->renewed_ms >= MIN_RENEWAL_MS);
}

bool
kf_login_admits(const kf_request_t *req)
{
    kf_session_t     *session = req->session;
    const kf_login_t *login = &session->login;
    int16_t           key = req->api->key;

    if (login->stage == KF_LOGIN_DONE && login->expires_ms != 0
        && kf_now_ms() >= login->expires_ms
        && !(key == KF_API_SaslHandshake && may_renew(login))) {
        kf_request_report(req, "the login of \"%.*s\" has expired, and was not renewed",
                          KF_EXCERPT(session->principal));
        kf_session_blame(session, KF_CLOSED_LOGIN_EXPIRED);
        return false;
    }

    /* It has changed its mechanism, for which Kafka closes without a reply. */
    if (login->failed && login->rounds == 0) {
        return false;
    }

    if (login->stage == KF_LOGIN_HANDSHAKE && session->request_count >= MAX_GREETINGS) {
        kf_request_report(req, "the client has sent %d requests without logging in",
                          MAX_GREETINGS);
        kf_session_blame(session, KF_CLOSED_LOGIN_FAILED);
        return false;
    }

    if (login->stage == KF_LOGIN_DONE || login->stage == KF_LOGIN_CERTIFICATE
        || key == KF_API_SaslHandshake
        || (login->stage == KF_LOGIN_HANDSHAKE
                ? key == KF_API_ApiVersions && !login->has_versions
                : key == KF_API_SaslAuthenticate)) {
        return true;
    }

    if (!login->failed) {
        kf_request_report(req, "the client has not logged in; this listener needs SASL, "
                               "so give it SASL_SSL or SASL_PLAINTEXT");
    }

    kf_session_blame(session, KF_CLOSED_LOGIN_FAILED);

    return false;
}

static round_t *
round_of(kf_request_t *req)
{
    if (req->round == NULL
        && (req->round = kf_arena_alloc(&req->arena, 1, sizeof(round_t))) != NULL) {
        *(round_t *) req->round = (round_t){req, .began_ms = kf_now_ms()};
    }

    return req->round;
}

/* It counts from the round's start, so it also hides how long the plugin took. */
static bool
delay_is_over(const round_t *round)
{
    kf_request_t *req = round->req;
    int64_t       left_ms =
        round->began_ms + req->session->listener->auth_delay_ms - kf_now_ms();

    if (left_ms > 0 && req->hurry) {
        kf_request_fail(req, NULL);

    } else if (left_ms > 0) {
        kf_timer_start(&req->gate, left_ms + 1);
    }

    return left_ms <= 0;
}

static void
reply_and_close(kf_request_t *req)
{
    kf_session_refuse(req->session);
    kf_request_reply(req);
}

static const kf_mechanism_t *
find_mechanism(const kf_listener_t *listener, kf_str_t name)
{
    KF_EACH (mechanism, listener->mechanisms) {
        if (kf_str_is(name, mechanism->name)) {
            return mechanism;
        }
    }

    return NULL;
}

static void
shake_hands(kf_request_t *req, round_t *round)
{
    const kf_sasl_handshake_request_t *in = req->in;
    kf_sasl_handshake_response_t      *out = req->out;
    kf_session_t                      *session = req->session;
    kf_login_t                        *login = &session->login;
    const kf_mechanism_t *mechanism = find_mechanism(session->listener, in->mechanism);
    bool                  renews = login->stage == KF_LOGIN_DONE;

    if (renews && !may_renew(login)) {
        out->error_code = KF_ILLEGAL_SASL_STATE;
        kf_request_reply(req);
        return;
    }

    if (login->stage == KF_LOGIN_FRAMED) {
        out->error_code = KF_ILLEGAL_SASL_STATE;
        note_failure(session, KF_NULL_STR, "it sent a second SaslHandshake");

    } else if (mechanism == NULL) {
        out->error_code = KF_UNSUPPORTED_SASL_MECHANISM;
        note_failure(session, KF_NULL_STR,
                     "it asked for a mechanism that no kafka_sasl here names");
    }

    if (out->error_code != KF_NONE && !delay_is_over(round)) {
        return;
    }

    /* Kafka tells only a first login which mechanisms there are. */
    if (renews && mechanism == NULL) {
        kf_request_fail(req, NULL);
        return;
    }

    out->mechanisms.items = kf_arena_alloc(
        &req->arena, session->listener->mechanisms.count, sizeof(kf_str_t));

    KF_EACH (offered, session->listener->mechanisms) {
        if (out->mechanisms.items && out->error_code != KF_ILLEGAL_SASL_STATE) {
            *KF_PUSH(out->mechanisms) = kf_str(offered->name);
        }
    }

    if (out->error_code != KF_NONE) {
        reply_and_close(req);
        return;
    }

    if (renews && mechanism != login->mechanism) {
        note_failure(session, KF_NULL_STR, "a connection cannot change its mechanism");
    }

    login->renewed_ms = renews ? kf_now_ms() : 0;
    login->mechanism = mechanism;
    login->stage = req->version == 0 ? KF_LOGIN_RAW : KF_LOGIN_FRAMED;
    kf_request_reply(req);
}

static kafka_text_t
copy_of(kf_request_t *req, kafka_text_t text)
{
    return kf_text(kf_arena_copy(&req->arena, (kf_str_t){text.data, text.len}));
}

static void
answered(void *owner, const kafka_answer_t *answer)
{
    round_t      *round = owner;
    kf_request_t *req = round->req;

    round->answered = true;
    round->overloaded = answer == NULL;
    kf_timer_post(&req->gate);

    if (answer != NULL) {
        round->answer = *answer;
        round->answer.name = copy_of(req, answer->name);
        round->answer.reply = copy_of(req, answer->reply);
        round->answer.reason =
            answer->reason
                ? copy_of(req, (kafka_text_t){answer->reason, strlen(answer->reason) + 1})
                      .data
                : NULL;
    }
}

static bool
open_round(round_t *round, kf_plugin_t *plugin)
{
    kf_login_t *login = &round->req->session->login;

    if (login->exchange == NULL) {
        login->exchange = kf_exchange_open(plugin, answered, round);
    }

    if (login->exchange == NULL) {
        answered(round, NULL);
        return false;
    }

    kf_exchange_hand_over(login->exchange, round);

    return true;
}

/*
 * False while it waits, or if it has ended the request.  Clients take a refusal as final,
 * so where the plugin has said nothing they get only a close, and try again.
 */
static bool
has_answer(round_t *round)
{
    kf_request_t *req = round->req;
    kf_session_t *session = req->session;
    int64_t left_ms = round->began_ms + session->listener->auth_timeout_ms - kf_now_ms();

    if (round->answered && !round->overloaded) {
        return true;
    }

    if (!round->answered && left_ms > 0 && !req->hurry) {
        kf_timer_start(&req->gate, left_ms);
        return false;
    }

    if (!req->hurry || session->close_reason == KF_CLOSED_LOGIN_TIMEOUT) {
        note_failure(session, KF_NULL_STR,
                     round->overloaded ? "the plugin is overloaded"
                                       : "the plugin did not answer in time");
    }

    kf_login_end(session);
    kf_request_fail(req, NULL);

    return false;
}

/* Acts on the plugin's answer, and leaves `failed` set unless that was good. */
static void
judge(kf_session_t *session, const kf_plugin_t *plugin, const kafka_answer_t *answer)
{
    kf_str_t    name = {answer->name.len ? answer->name.data : NULL, answer->name.len};
    const char *problem = answer->reason;

    if (session->login.failed) {
        return;
    }

    if (answer->verdict == KAFKA_ALLOW) {
        problem = answer->expires_ms != 0 && answer->expires_ms <= kf_wall_ms()
                      ? "the credential has expired"
                      : become(session, plugin, name);

    } else if (problem == NULL
               && (answer->verdict != KAFKA_CONTINUE
                   || session->login.stage == KF_LOGIN_CERTIFICATE)) {
        problem = "the plugin denied it";
    }

    if (problem != NULL) {
        note_failure(session, name, problem);
    }
}

static int64_t
set_lifetime(kf_session_t *session, int64_t limit_ms, int64_t credential_ends_ms)
{
    int64_t left_ms = credential_ends_ms ? credential_ends_ms - kf_wall_ms() : 0;
    int64_t lifetime_ms =
        limit_ms && left_ms ? MIN(limit_ms, left_ms) : limit_ms + left_ms;

    /* Java counts it in nanoseconds. */
    lifetime_ms = MIN(lifetime_ms, INT64_MAX / 4000000);
    session->login.expires_ms = lifetime_ms ? kf_now_ms() + lifetime_ms : 0;

    return lifetime_ms;
}

static void
ask_about_token(round_t *round)
{
    kf_request_t *req = round->req;
    kf_login_t   *login = &req->session->login;
    kf_str_t      token = ((kf_sasl_authenticate_request_t *) req->in)->auth_bytes;

    if (login->failed || ++login->rounds > MAX_ROUNDS) {
        answered(round, KAFKA_ANSWER(.reason = "the login takes over 16 rounds"));

    } else if (open_round(round, login->mechanism->plugin)) {
        kf_exchange_login(login->exchange, req, login->mechanism->name, token);
    }

    explicit_bzero((char *) token.data, token.len);
}

/* Clients show only the final error's message, so Kafka repeats the complaint in it. */
static void
keep_complaint(kf_login_t *login, kafka_text_t reply)
{
    for (size_t i = 0; i < reply.len; i++) {
        if (reply.data[i] < ' ' || reply.data[i] > '~') {
            return;
        }
    }

    if (reply.len > 0 && reply.len < sizeof(login->complaint)) {
        memcpy(login->complaint, reply.data, reply.len);
        login->complaint[reply.len] = '\0';
    }
}

static const char *
refusal_of(const kf_login_t *login, kafka_verdict_t verdict)
{
    if (login->complaint[0] != '\0') {
        return login->complaint;
    }

    return verdict == KAFKA_FAIL
               ? "Authentication failed: the credentials could not be checked"
               : "Authentication failed: the credentials are not valid";
}

static void
authenticate(kf_request_t *req, round_t *round)
{
    kf_sasl_authenticate_response_t *out = req->out;
    kf_session_t                    *session = req->session;
    const kafka_answer_t            *answer = &round->answer;

    judge(session, session->login.mechanism->plugin, answer);

    if (session->login.failed && !delay_is_over(round)) {
        return;
    }

    if (session->login.failed && answer->verdict != KAFKA_CONTINUE) {
        kf_login_end(session);
        out->error_code = KF_SASL_AUTHENTICATION_FAILED;
        out->error_message = kf_str(refusal_of(&session->login, answer->verdict));

        if (req->raw) {
            kf_request_fail(req, NULL);
        } else {
            reply_and_close(req);
        }

        return;
    }

    out->auth_bytes = (kf_str_t){answer->reply.data, answer->reply.len};

    if (session->login.failed) {
        keep_complaint(&session->login, answer->reply);
    }

    if (answer->verdict == KAFKA_ALLOW) {
        out->session_lifetime_ms = set_lifetime(
            session, session->listener->auth_lifetime_ms, answer->expires_ms);
        succeed(session);
    }

    kf_request_reply(req);
}

static void
ask_about_certificate(round_t *round)
{
    kf_request_t       *req = round->req;
    const kf_session_t *session = req->session;
    kafka_certificate_t certificate = {
        sizeof(certificate), kf_text(session->certificate),
        kf_text(kf_certificate_subject(&req->arena, session->certificate)),
        session->certificate_verified};

    if (open_round(round, session->listener->identifier)) {
        kf_exchange_identify(session->login.exchange, req, &certificate);
    }
}

/* True once the session has its principal. */
static bool
identify(kf_request_t *req, round_t *round)
{
    kf_session_t *session = req->session;

    if (!has_answer(round)) {
        return false;
    }

    judge(session, session->listener->identifier, &round->answer);

    if (session->login.failed) {
        kf_request_fail(req, NULL);
        return false;
    }

    set_lifetime(session, 0, round->answer.expires_ms);
    succeed(session);

    return true;
}

bool
kf_login_step(kf_request_t *req)
{
    kf_login_t *login = &req->session->login;
    bool        is_sasl = kf_request_is_sasl(req) && !req->session->listener->relays_sasl;
    bool        fresh = req->round == NULL;

    if (!is_sasl && login->stage != KF_LOGIN_CERTIFICATE) {
        return true;
    }

    round_t *round = round_of(req);

    if (round == NULL) {
        kf_request_fail(req, "out of memory");
        return false;
    }

    if (login->stage == KF_LOGIN_CERTIFICATE) {
        if (fresh) {
            ask_about_certificate(round);
        }

        if (!identify(req, round)) {
            return false;
        }
    }

    if (is_sasl && req->api->key == KF_API_SaslHandshake) {
        shake_hands(req, round);

    } else if (is_sasl && login->stage == KF_LOGIN_DONE) {
        kf_sasl_authenticate_response_t *out = req->out;

        out->error_code = KF_ILLEGAL_SASL_STATE;
        out->error_message = kf_str("no SASL exchange is under way");
        kf_request_reply(req);

    } else if (is_sasl) {
        if (fresh) {
            ask_about_token(round);
        }

        if (has_answer(round)) {
            authenticate(req, round);
        }
    }

    return !is_sasl;
}
