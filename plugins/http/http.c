/* kafka_http.so: an HTTP service decides who logs in, and what they may do. */

#include "messages.h"

#include <stdlib.h>
#include <string.h>

#define TOKEN_REFUSAL "{\"status\":\"invalid_token\"}"

typedef struct {
    const kafka_host_t *host;
    kafka_context_t    *context;
    http_options_t      options;
    http_client_t       client;

    /* Counted apart, on the event loop, so that strangers cannot starve those inside. */
    size_t open_logins;
    size_t open_accesses;
} plugin_t;

static kafka_text_t
name_of(const http_call_t *call)
{
    return (kafka_text_t){call->name, call->name ? strlen(call->name) : 0};
}

static void
finish(void *self, http_call_t *call, const char *error)
{
    const plugin_t *plugin = self;
    kafka_answer_t  answer = {.size = sizeof(answer), .name = name_of(call)};
    char            reason[CURL_ERROR_SIZE + 64];

    if (error) {
        snprintf(reason, sizeof(reason), "cannot ask the service: %s", error);
        answer.verdict = KAFKA_FAIL;
        answer.reason = reason;
    } else {
        http_read_reply(call, &plugin->options, &answer);
    }

    /* A client can tell KAFKA_FAIL, and a 404 or a 500 may strike only unknown users. */
    if (call->is_login && answer.verdict == KAFKA_FAIL && !error
        && !http_is_outage(call)) {
        plugin->host->log(plugin->context, KAFKA_LOG_ERROR, "%s", answer.reason);
        answer.verdict = KAFKA_DENY;
    }

    if (call->is_bearer && answer.verdict == KAFKA_DENY) {
        answer.verdict = KAFKA_CONTINUE;
        answer.reply = (kafka_text_t){TOKEN_REFUSAL, strlen(TOKEN_REFUSAL)};
    }

    if (!call->is_login && answer.verdict != KAFKA_FAIL) {
        answer.cache_ms = answer.verdict == KAFKA_ALLOW ? plugin->options.cache_ms
                                                        : plugin->options.deny_cache_ms;
    }

    plugin->host->complete(call->ticket, &answer);
}

/* Gives the exchange a call, or fails it and gives NULL. */
static http_call_t *
open_call(plugin_t *plugin, kafka_exchange_t *exchange, bool is_login)
{
    const http_options_t *options = &plugin->options;
    size_t      *count = is_login ? &plugin->open_logins : &plugin->open_accesses;
    bool         is_full = *count >= options->max_requests;
    http_call_t *call = is_full ? NULL : calloc(1, sizeof(*call));

    if (call == NULL) {
        plugin->host->complete(
            exchange->ticket,
            KAFKA_ANSWER(.verdict = KAFKA_FAIL,
                         .reason = is_full ? "too many requests wait for the service; "
                                             "raise max_requests="
                                           : "out of memory"));
        return NULL;
    }

    call->url = is_login ? options->login_url : options->authorize_url;
    call->ticket = exchange->ticket;
    call->is_login = is_login;

    exchange->state = call;
    ++*count;

    return call;
}

static void
send_call(plugin_t *plugin, http_call_t *call, const char *refusal)
{
    for (const struct curl_slist *header = plugin->options.headers; header && !refusal;
         header = header->next) {
        refusal = http_add_header(&call->headers, header->data) ? NULL : "out of memory";
    }

    if (refusal) {
        plugin->host->complete(call->ticket,
                               KAFKA_ANSWER(.name = name_of(call), .reason = refusal));
    } else {
        http_client_begin(&plugin->client, call);
    }
}

static void
log_in(void *self, kafka_exchange_t *exchange, const char *mechanism,
       kafka_text_t message)
{
    plugin_t *plugin = self;

    /* Only a refused token has a second round. */
    if (exchange->state) {
        plugin->host->complete(exchange->ticket,
                               KAFKA_ANSWER(.reason = "the token was refused"));
        return;
    }

    http_call_t *call = open_call(plugin, exchange, true);

    if (call) {
        send_call(
            plugin, call,
            http_ask_login(call, plugin->host, exchange->client, mechanism, message));
    }
}

static void
authorize(void *self, kafka_exchange_t *exchange, const kafka_access_t *access)
{
    plugin_t    *plugin = self;
    http_call_t *call = open_call(plugin, exchange, false);

    if (call) {
        send_call(plugin, call,
                  http_ask_access(call, plugin->host, exchange->client, access));
    }
}

static void
end(void *self, void *state)
{
    plugin_t    *plugin = self;
    http_call_t *call = state;

    --*(call->is_login ? &plugin->open_logins : &plugin->open_accesses);
    http_client_end(&plugin->client, call);
}

static void
release(void *self)
{
    http_free_options(&((plugin_t *) self)->options);
    free(self);
}

static void *
configure(kafka_setup_t *setup)
{
    static const char *const mechanisms[] = {"PLAIN", "OAUTHBEARER", NULL};

    if (!http_client_prepare()) {
        setup->host->log(setup->context, KAFKA_LOG_ERROR, "cannot start libcurl");
        return NULL;
    }

    plugin_t *plugin = calloc(1, sizeof(*plugin));

    if (plugin == NULL) {
        return NULL;
    }

    if (!http_read_options(setup, &plugin->options)) {
        release(plugin);
        return NULL;
    }

    plugin->host = setup->host;
    plugin->context = setup->context;
    plugin->client =
        (http_client_t){.options = &plugin->options, .finish = finish, .owner = plugin};

    setup->mechanisms = plugin->options.login_url ? mechanisms : NULL;
    setup->authorizes = plugin->options.authorize_url != NULL;

    return plugin;
}

static bool
start(void *self)
{
    plugin_t *plugin = self;

    if (!http_client_start(&plugin->client)) {
        plugin->host->log(plugin->context, KAFKA_LOG_ERROR,
                          "cannot start the HTTP client");
        return false;
    }

    return true;
}

static void
stop(void *self)
{
    http_client_stop(&((plugin_t *) self)->client);
}

KAFKA_PLUGIN_EXPORT const kafka_plugin_t kafka_plugin = {
    KAFKA_PLUGIN_HEAD, .configure = configure, .release = release,     .start = start,
    .stop = stop,      .login = log_in,        .authorize = authorize, .end = end,
};
