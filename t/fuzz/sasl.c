/*
 * SASL messages through a session's login: PLAIN and SCRAM with the password plugin, and
 * OAUTHBEARER with the JWT plugin's judge.
 *
 * Nobody gets in without the password or the signing key, and no request is served before
 * that.  An input is a mode and then messages, each with its kind and its length.
 */

#include <openssl/hmac.h>

#include "jwt/token.h"
#include "proxy/scram.h"
#include "session/exchange.h"
#include "session/plugin_text.h"
#include "support/listeners.h"
#include "support/stage.h"

#define PASSWORD "secret"
#define KEY      "0123456789abcdef0123456789abcdef"
#define KEYS                                                                             \
    "{\"keys\":[{\"kty\":\"oct\",\"kid\":\"k\","                                         \
    "\"k\":\"MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY\"}]}"
#define MAX_MESSAGES 8

enum {
    SEND_TOKEN,
    SEND_PROOF, /* SCRAM's, for the last challenge, with the message as its password */
    SEND_JWT,   /* the message is a header, a newline and claims, and gets signed */
    SEND_HANDSHAKE,
    SEND_REQUEST,
    SEND_KINDS
};

static kf_plugin_t    passwords, tokens;
static kf_mechanism_t mechanisms[] = {{"PLAIN", &passwords},
                                      {"SCRAM-SHA-256", &passwords},
                                      {"SCRAM-SHA-512", &passwords},
                                      {"OAUTHBEARER", &tokens}};
static jwt_rules_t    rules = {.claim = "sub", .leeway_ms = 1000};
static jwt_keys_t    *keys;
static kf_listener_t *listener;

static struct {
    const char *mechanism;
    int16_t     version; /* of the handshake: with 0, tokens are bare */
    kf_str_t    first;
    kf_str_t    challenge;
    bool        entitled;
    bool        signed_token;
} client;

static void *
configure_tokens(kafka_setup_t *setup)
{
    static const char *const offered[] = {"OAUTHBEARER", NULL};
    char                     error[JWT_ERROR_LEN];

    setup->mechanisms = offered;
    rules.issuers = json_pack("[s]", "issuer");
    rules.audiences = json_pack("[s]", "kafka");
    rules.algorithms = jwt_algorithm("HS256", 5) | jwt_asymmetric_algorithms();
    return keys = jwt_keys_parse(kf_text(TEXT(KEYS)), rules.algorithms,
                                 &(jwt_log_t){setup->host, setup->context}, error);
}

/* The plugin itself would wait for a thread that reads the keys again. */
static void
judge_token(void *self, kafka_exchange_t *exchange, const char *mechanism,
            kafka_text_t message)
{
    kafka_text_t token, authzid;
    jwt_result_t result;

    if (exchange->state != NULL || !kf_split_bearer(message, &token, &authzid)) {
        kf_exchange_complete(exchange->ticket, KAFKA_ANSWER(.reason = mechanism));
        return;
    }

    exchange->state = self;
    jwt_judge(&rules, keys, KF_JOIN(&fuzz_arena, {token.data, token.len}, {"", 1}).data,
              kf_wall_ms(), &result);
    CHECK(result.flaw != NULL || result.expires_ms > kf_wall_ms() - rules.leeway_ms);
    kf_exchange_complete(
        exchange->ticket,
        KAFKA_ANSWER(.verdict = result.flaw ? KAFKA_CONTINUE : KAFKA_ALLOW,
                     .name = kf_text(kf_str(result.name)), .reason = result.flaw,
                     .expires_ms = result.expires_ms));
}

static bool
refresh(kf_service_t *service)
{
    return service != NULL;
}

static const kf_catalog_t *
catalog(kf_service_t *service)
{
    static const kf_catalog_t empty = {.secret = {{1}}};

    (void) service;
    return &empty;
}

static void
dispatch(kf_service_t *service, kf_request_t *req)
{
    (void) service;
    CHECK(client.entitled || req->api->key == KF_API_ApiVersions);

    if (req->too_new) {
        ((kf_api_versions_response_t *) req->out)->error_code = KF_UNSUPPORTED_VERSION;
    }

    kf_request_reply(req);
}

static void *
serve(kf_session_t *session, uint8_t number)
{
    static kf_service_t service = {
        .name = "fuzzed", .refresh = refresh, .catalog = catalog, .dispatch = dispatch};

    (void) number;
    session->listener = listener;
    session->service = &service;
    return NULL;
}

void
fuzz_set_up(void)
{
    static const kafka_plugin_t calls = {KAFKA_PLUGIN_HEAD, .configure = configure_tokens,
                                         .login = judge_token};

    /* All have the same password. */
    CHECK(plugin_open(
        &passwords, kf_plugin_built_in(TEXT("password")),
        KF_JOIN(&fuzz_arena, users_line("alice", KAFKA_SCRAM_SHA_256, PASSWORD),
                users_line("alice", KAFKA_SCRAM_SHA_512, PASSWORD),
                users_line("a,=b", KAFKA_SCRAM_SHA_256, PASSWORD),
                users_line("locked", KAFKA_SCRAM_SHA_256, PASSWORD),
                TEXT("locked:!\ncarol:{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ=\n"))));
    CHECK(plugin_open(&tokens, &calls, TEXT("")));
    stage.serve = serve;
}

static kf_str_t
ask(int16_t key, int16_t version, const void *in)
{
    const kf_api_t *api = kf_api_find(key);
    kf_str_t        body = sample_encode(kf_api_format(api, version), api->request, in);

    return stage_converse(0, stage_request(api, version, body));
}

static void
send_token(kf_str_t token)
{
    kf_str_t reply = client.version == 0 ? stage_converse(0, stage_frame(TEXT(""), token))
                                         : ask(KF_API_SaslAuthenticate, 0,
                                               &(kf_sasl_authenticate_request_t){token});

    /* Its length; and else the correlation id, no error, no message and a length. */
    fuzz_take_bytes(&reply, client.version == 0 ? 4 : 16);
    client.first = token;
    client.challenge = reply;
}

static kf_str_t
prove(kf_str_t password)
{
    kf_scram_t        scram = {kf_scram_digest(kf_str(client.mechanism)), &fuzz_arena,
                               .first = client.first};
    kf_scram_secret_t secret = {0};

    if (scram.digest == NULL || client.first.len < 3
        || client.challenge.len < 2 + KF_SCRAM_NONCE_LEN) {
        return password;
    }

    memcpy(scram.nonce, client.challenge.data + 2, KF_SCRAM_NONCE_LEN);

    if (kf_scram_take_challenge(&scram, client.challenge) != NULL) {
        return password;
    }

    while (!kf_scram_derive(&scram, &secret, password, NULL)) {
        loop_run(0);
    }

    return kf_scram_final(&scram, &secret);
}

static kf_str_t
base64url(kf_str_t bytes)
{
    char  *text;
    size_t len;

    CHECK(cjose_base64url_encode((const uint8_t *) bytes.data, bytes.len, &text, &len,
                                 NULL));
    bytes = kf_arena_copy(&fuzz_arena, (kf_str_t){text, len});
    free(text);
    return bytes;
}

static kf_str_t
sign(kf_str_t message)
{
    const char *newline = memchr(message.data, '\n', message.len);
    kf_str_t    header = fuzz_take_bytes(&message, newline ? newline - message.data : 0);
    kf_str_t    text =
        KF_JOIN(&fuzz_arena, base64url(header), TEXT("."), base64url(message));
    uint8_t mac[32];

    CHECK(HMAC(EVP_sha256(), KEY, strlen(KEY), (const uint8_t *) text.data, text.len, mac,
               NULL));
    return KF_JOIN(&fuzz_arena, TEXT("n,,\1auth=Bearer "), text, TEXT("."),
                   base64url((kf_str_t){(char *) mac, sizeof(mac)}), TEXT("\1\1"));
}

static void
shake_hands(void)
{
    ask(KF_API_SaslHandshake, client.version,
        &(kf_sasl_handshake_request_t){kf_str(client.mechanism)});
}

static void
take_message(int kind, kf_str_t message)
{
    fuzz_trace("> %d: %.*s", kind, KF_STR_ARGS(message));

    /* JSON could spell the two claims with escapes. */
    client.entitled |= kind == SEND_JWT ? (fuzz_contains(message, TEXT("\"issuer\""))
                                           && fuzz_contains(message, TEXT("\"kafka\"")))
                                              || fuzz_contains(message, TEXT("\\u00"))
                                        : fuzz_contains(message, TEXT(PASSWORD));

    client.signed_token |= kind == SEND_JWT;

    if (kind == SEND_HANDSHAKE) {
        client.mechanism = mechanisms[fuzz_take(&message, 1) % KF_COUNT(mechanisms)].name;
        loop_run((int64_t) fuzz_take(&message, 2));
        shake_hands();

    } else if (kind == SEND_REQUEST) {
        int16_t key = message.len % 2 ? KF_API_ApiVersions : KF_API_ListGroups;

        ask(key, 0, sample_new(kf_api_find(key)->request));

    } else {
        send_token(kind == SEND_PROOF ? prove(message)
                   : kind == SEND_JWT ? sign(message)
                                      : message);
    }
}

static kf_str_t
principal(void)
{
    return stage_session(0) ? stage_session(0)->principal : KF_NULL_STR;
}

/* Gives whether it ended logged in. */
static bool
converse(kf_str_t input)
{
    uint64_t mode = fuzz_take(&input, 1);

    memset(&client, 0, sizeof(client));
    client.mechanism = mechanisms[mode % KF_COUNT(mechanisms)].name;
    client.version = mode & 4 ? 0 : 1;
    listener = listener_new(GUARD_ACL);
    listener->authorizer = NULL;
    listener->mechanisms.items = mechanisms;
    listener->mechanisms.count = KF_COUNT(mechanisms);
    listener->auth_lifetime_ms = mode & 8 ? 5000 : 0;
    listener->auth_delay_ms = mode & 16 ? 100 : 0;
    shake_hands();

    for (int i = 0; i < MAX_MESSAGES && input.len > 0 && stage_session(0); i++) {
        int kind = (int) (fuzz_take(&input, 1) % SEND_KINDS);

        take_message(kind, fuzz_take_bytes(&input, fuzz_take(&input, 2)));
        CHECK(principal().data == NULL || client.entitled);
        CHECK(principal().data == NULL || !kf_str_is(principal(), "User:locked")
              || client.signed_token);
    }

    bool logged_in = principal().data != NULL;

    stage_dismiss();
    stage_clear();
    listeners_clear();
    return logged_in;
}

void
fuzz_one(kf_str_t input)
{
    converse(input);
}

static kf_str_t
message(int kind, kf_str_t text)
{
    return KF_JOIN(&fuzz_arena, fuzz_number(kind, 1), fuzz_number(text.len, 2), text);
}

static void
seed(uint8_t mechanism, kf_str_t login, bool succeeds)
{
    kf_str_t request = message(SEND_REQUEST, TEXT(""));
    kf_str_t again = message(SEND_HANDSHAKE, fuzz_number(2000 << 8 | mechanism, 3));

    for (uint8_t mode = mechanism; mode < 32; mode += 12) {
        kf_str_t input = KF_JOIN(&fuzz_arena, fuzz_number(mode, 1), login);

        CHECK(converse(input) == succeeds);
        fuzz_seed(KF_JOIN(&fuzz_arena, input, request, again, login, request));
    }
}

static kf_str_t
scram(const char *first, kf_str_t password)
{
    return KF_JOIN(&fuzz_arena, message(SEND_TOKEN, kf_str(first)),
                   message(SEND_PROOF, password));
}

void
fuzz_make_seeds(void)
{
    kf_str_t jwt =
        TEXT("{\"alg\":\"HS256\",\"kid\":\"k\"}\n{\"sub\":\"bob\",\"iss\":\"issuer\","
             "\"aud\":[\"kafka\"],\"nbf\":1,\"exp\":1700000009}");

    seed(0, message(SEND_TOKEN, TEXT("\0alice\0" PASSWORD)), true);
    seed(0, message(SEND_TOKEN, TEXT("carol\0carol\0" PASSWORD)), true);
    seed(0, message(SEND_TOKEN, TEXT("\0locked\0" PASSWORD)), false);
    seed(0, message(SEND_TOKEN, TEXT("\0alice\0wrong")), false);
    seed(1, scram("n,,n=a=2C=3Db,r=nonce", TEXT(PASSWORD)), true);
    seed(2, scram("n,,n=alice,r=nonce,x=y", TEXT(PASSWORD)), true);
    seed(2, scram("n,a=nobody,n=nobody,r=nonce,tokenauth=false", TEXT(PASSWORD)), false);
    seed(1,
         KF_JOIN(&fuzz_arena, message(SEND_TOKEN, TEXT("n,,n=alice,r=n")),
                 message(SEND_TOKEN,
                         TEXT("c=biws,r=nn00000000000000000000000000000000,x=y,p=AAAA"))),
         false);
    seed(3, message(SEND_JWT, jwt), true);
    seed(3,
         KF_JOIN(
             &fuzz_arena,
             message(SEND_TOKEN, KF_JOIN(&fuzz_arena, TEXT("n,a=bob,\1x=y\1auth=Bearer "),
                                         base64url(TEXT("{\"alg\":\"RS256\"}")),
                                         TEXT(".e30.AAAA\1\1"))),
             message(SEND_TOKEN, TEXT("\1"))),
         false);
}
