/* kafka_jwt.so: OAUTHBEARER logins with signed JSON Web Tokens. */

#include "options.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#define THREADS 2

/* All that a client learns of why it failed. */
#define REFUSAL "{\"status\":\"invalid_token\"}"

typedef struct {
    const kafka_host_t *host;
    jwt_rules_t         rules;
    jwt_keyring_t       ring;
} plugin_t;

/* The exchange and a check each hold it, since one that waits for keys can outlast it. */
typedef struct {
    jwt_waiter_t   waiter; /* first, so that it can be cast back */
    atomic_uint    references;
    kafka_ticket_t ticket;
    const char    *authzid; /* after the token */
    size_t         authzid_len;
    char           token[];
} login_t;

static void
release(void *self)
{
    plugin_t *plugin = self;

    json_decref(plugin->rules.issuers);
    json_decref(plugin->rules.audiences);
    jwt_keyring_free(&plugin->ring);
    free(plugin);
}

static void
drop_login(void *self, void *state)
{
    login_t *login = state;

    (void) self;

    if (atomic_fetch_sub(&login->references, 1) == 1) {
        explicit_bzero(login->token, strlen(login->token));
        free(login);
    }
}

static int64_t
now_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);

    return (int64_t) now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void
answer(const plugin_t *plugin, const login_t *login, const jwt_result_t *result,
       bool had_keys)
{
    kafka_answer_t out = {.size = sizeof(out),
                          .name = {result->name, strlen(result->name)}};

    if (result->needs_key && !had_keys) {
        out.verdict = KAFKA_FAIL;
        out.reason = "there are no keys to check the token with";
    } else if (result->flaw) {
        out.verdict = KAFKA_CONTINUE;
        out.reply = (kafka_text_t){REFUSAL, strlen(REFUSAL)};
        out.reason = result->flaw;
    } else if (login->authzid_len > 0
               && (login->authzid_len != out.name.len
                   || memcmp(login->authzid, out.name.data, out.name.len) != 0)) {
        out.reason = "the authorization id is not the token's user";
    } else {
        out.verdict = KAFKA_ALLOW;
        out.expires_ms = result->expires_ms;
    }

    plugin->host->complete(login->ticket, &out);
}

/* Answers and drops the login, or leaves it with the keyring, which calls this again. */
static void
check(void *self, jwt_waiter_t *waiter)
{
    plugin_t    *plugin = self;
    login_t     *login = (login_t *) waiter;
    jwt_result_t result;
    jwt_wait_t   next;
    bool         had_keys;

    do {
        jwt_keys_t *keys = jwt_keyring_keys(&plugin->ring, waiter);

        had_keys = keys != NULL;
        jwt_judge(&plugin->rules, keys, login->token, now_ms(), &result);
        jwt_keys_drop(keys);

        next = result.needs_key ? jwt_keyring_wait(&plugin->ring, waiter) : JWT_GIVE_UP;
    } while (next == JWT_TRY_AGAIN);

    if (next != JWT_WAITING) {
        answer(plugin, login, &result, had_keys);
        drop_login(plugin, login);
    }
}

static void
begin_check(void *self, void *state, kafka_ticket_t ticket)
{
    login_t *login = state;

    login->ticket = ticket;
    atomic_fetch_add(&login->references, 1);
    check(self, &login->waiter);
}

static login_t *
new_login(kafka_text_t token, kafka_text_t authzid)
{
    login_t *login = calloc(1, sizeof(*login) + token.len + 1 + authzid.len);

    if (login) {
        atomic_init(&login->references, 1);
        memcpy(login->token, token.data, token.len);
        login->authzid = memcpy(login->token + token.len + 1, authzid.data, authzid.len);
        login->authzid_len = authzid.len;
    }

    return login;
}

static void
log_in(void *self, kafka_exchange_t *exchange, const char *mechanism,
       kafka_text_t message)
{
    const kafka_host_t *host = ((plugin_t *) self)->host;
    const char         *reason;
    kafka_text_t        token, authzid;

    (void) mechanism;

    if (exchange->state) {
        reason = "the token was refused";
    } else if (!host->split_bearer(message, &token, &authzid)) {
        reason = "the OAUTHBEARER message is malformed";
    } else if (token.len > JWT_MAX_TOKEN_LEN || authzid.len > KAFKA_MAX_NAME_LEN) {
        reason = "the token or the authorization id is too long";
    } else if ((exchange->state = new_login(token, authzid)) == NULL) {
        reason = "out of memory";
    } else {
        host->offload(exchange, begin_check);
        return;
    }

    host->complete(exchange->ticket, KAFKA_ANSWER(.reason = reason));
}

static void *
configure(kafka_setup_t *setup)
{
    static const char *const mechanisms[] = {"OAUTHBEARER", NULL};

    plugin_t *plugin = calloc(1, sizeof(*plugin));

    if (plugin == NULL) {
        return NULL;
    }

    jwt_keyring_t *ring = &plugin->ring;

    plugin->host = setup->host;
    jwt_keyring_init(ring);
    ring->log = (jwt_log_t){setup->host, setup->context};
    ring->resume = check;
    ring->owner = plugin;

    if (!jwt_read_options(setup, &plugin->rules, ring)
        || (!ring->source.is_url && !jwt_keyring_load(ring))) {
        release(plugin);
        return NULL;
    }

    setup->mechanisms = mechanisms;
    setup->threads = THREADS;

    return plugin;
}

static bool
start(void *self)
{
    return jwt_keyring_start(&((plugin_t *) self)->ring);
}

static void
stop(void *self)
{
    jwt_keyring_stop(&((plugin_t *) self)->ring);
}

KAFKA_PLUGIN_EXPORT const kafka_plugin_t kafka_plugin = {
    KAFKA_PLUGIN_HEAD, .configure = configure, .release = release, .start = start,
    .stop = stop,      .login = log_in,        .end = drop_login,
};
