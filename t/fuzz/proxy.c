/*
 * An upstream's responses in the proxy, whole and streamed, with the requests that draw
 * them: routing, rewriting, the proxy's own login, and logins that pass through.
 *
 * Besides what stage.h checks: no broker's own address reaches a client, and records
 * pass unchanged.
 */

#include "proxy/relay.h"
#include "support/listeners.h"
#include "support/stage.h"

const grammar_t fuzz_grammar = {.has_answers = true, .has_relayed = true};

enum {
    RELAYS_SASL,
    NO_LOGIN,
    PLAIN,
    SCRAM,
    LOGINS
};

static kf_proxy_t     proxy;
static kf_listener_t *listener;

/* Client 0 wants a bootstrap server, and the others a node. */
static void *
serve(kf_session_t *session, uint8_t client)
{
    kf_relay_t *relay = calloc(1, sizeof(*relay));

    CHECK(relay != NULL);
    CHECK(client == 0 || kf_patterns_address(proxy.patterns, client, &session->dialled));
    session->listener = listener;
    kf_relay_init(relay, &proxy, session);
    return relay;
}

static bool
has_field(const kf_schema_t *schema, const char *name)
{
    const kf_field_t *field = schema->fields();

    while (field->name != NULL && strcmp(field->name, name) != 0) {
        field++;
    }

    return field->name != NULL;
}

static void
inspect(void *unused, site_t site)
{
    const kf_str_t     *host = site.value;
    const kf_payload_t *records = site.value;

    (void) unused;

    /* A streams application's endpoints are its own. */
    if (!site.is_array && strcmp(site.field->name, "host") == 0
        && has_field(site.parent, "port") && site.parent != &kf_streams_endpoint_schema) {
        CHECK(host->len == 0 || fuzz_ends_with(*host, ".front"));
    }

    if (site.field->kind == KF_KIND_records && records->len == BULK_BYTES
        && !far_spoiled) {
        CHECK(records->data[0] == BULK_BYTE
              && memcmp(records->data, records->data + 1, BULK_BYTES - 1) == 0);
    }
}

static kf_str_t
prove(const kf_relay_t *relay, kf_str_t token)
{
    const kf_scram_t *scram = &relay->signin.scram;

    return scram->digest == NULL ? TEXT("")
           : fuzz_contains(token, TEXT(",p="))
               ? KF_JOIN(&fuzz_arena, TEXT("v="), kf_str(scram->signature))
               : KF_JOIN(&fuzz_arena, TEXT("r="), kf_str(scram->nonce),
                         TEXT("x,s=c2FsdA==,i=4096"));
}

/* It is silent on SyncGroup, so that timeouts are reached too. */
static void *
answer(kf_dial_t *dial, const kf_api_t *api, const void *in)
{
    void *out = api->key == KF_API_SyncGroup ? NULL : sample_new(api->response);

    if (api->key == KF_API_SaslAuthenticate) {
        ((kf_sasl_authenticate_response_t *) out)->auth_bytes =
            prove(KF_OWNER(dial, kf_relay_t, link.dial),
                  ((const kf_sasl_authenticate_request_t *) in)->auth_bytes);
    }

    return out;
}

void
fuzz_set_up(void)
{
    stage = (stage_t){.serve = serve, .inspect = inspect, .answer = answer};
}

static void
close_proxy(void)
{
    kf_versions_clear(&proxy.versions);
    kf_arena_free(&proxy.topic_ids.arena);
    kf_listing_clear(&proxy.all_topics);
    kf_nodes_destroy(proxy.nodes);
}

void
fuzz_one(kf_str_t input)
{
    static const char *const mechanisms[LOGINS] = {[PLAIN] = "PLAIN", "SCRAM-SHA-256"};
    script_t                 script;

    script_parse(input, &script);
    listener = listener_new(script.mode / LOGINS % 3);
    listener->relays_sasl = script.mode % LOGINS == RELAYS_SASL;
    listener->serves_acls = false;
    proxy = (kf_proxy_t){
        .name = "fuzzed",
        .nodes = kf_nodes_create(),
        .patterns = listener->advertise,
        .connect_timeout_ms = 1000,
        .timeout_ms = 5000,
        .login = {mechanisms[script.mode % LOGINS], TEXT("proxy"), TEXT("secret")}};
    CHECK(proxy.nodes != NULL);
    stage_play(&script);
    stage_dismiss();
    stage_clear();
    CHECK(kf_relay_count() == 0);
    close_proxy();
    listeners_clear();
}

static void
exchange(script_t *script, uint8_t client, int16_t key, int16_t version, uint8_t flags)
{
    script_answer(script, key);
    script_last(script)->version = version;
    script_last(script)->flags = flags;
    script_request(script, client, key);
    script_last(script)->version = version;
}

static void
seed_logins(uint8_t mode)
{
    for (int scram = 0; scram < 2; scram++) {
        script_t script = {.mode = mode};

        exchange(&script, 1, KF_API_ApiVersions, 3, 0);
        exchange(&script, 1, KF_API_SaslHandshake, 1, 0);
        ((kf_sasl_handshake_request_t *) script_last(&script)->value)->mechanism =
            kf_str(scram ? "SCRAM-SHA-256" : "PLAIN");

        for (int round = 0; round <= scram; round++) {
            exchange(&script, 1, KF_API_SaslAuthenticate, 1, 0);

            if (scram) {
                ((kf_sasl_authenticate_request_t *) script_last(&script)->value)
                    ->auth_bytes = kf_str(round ? "c=biws,r=x,p=AAAA" : "n,,n=alice,r=x");
            }
        }

        exchange(&script, 1, KF_API_Metadata, 12, 0);
        script_seed(&script);
    }
}

static void
seed_fetches(uint8_t mode, int16_t key, int16_t version)
{
    script_t script = {.mode = mode};

    exchange(&script, 1, key, version, STEP_BULKY);
    exchange(&script, 1, key, version, STEP_BULKY | STEP_PIECES);
    script_add(&script, STEP_WAIT, 0, WAIT_TICK);
    script_seed(&script);
    script.count = 0;

    for (int32_t epoch = 0; key == KF_API_Fetch && epoch < 3; epoch++) {
        exchange(&script, 1, key, version, 0);

        kf_fetch_request_t *in = script_last(&script)->value;

        in->session_id = epoch ? ECHO : 0;
        in->session_epoch = epoch;
        script_add(&script, STEP_WAIT, 0, 0);
    }

    script_seed(&script);
}

void
fuzz_make_seeds(void)
{
    for (int mode = 0; mode < 3 * LOGINS; mode++) {
        seed_logins(mode);
        seed_fetches(mode, KF_API_Fetch, (int16_t) (18 - mode));
        seed_fetches(mode, KF_API_ShareFetch, 2);
    }

    KF_EACH (api, kf_apis) {
        for (int guard = GUARD_NONE; guard <= GUARD_ACL; guard++) {
            script_t script = {.mode = guard * LOGINS + NO_LOGIN};

            exchange(&script, guard, api->key, api->max_version, 0);
            exchange(&script, guard, api->key, api->min_version, 0);
            script_seed(&script);
        }
    }
}
