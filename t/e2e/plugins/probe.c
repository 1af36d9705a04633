/*
 * A plugin that does as a client's message or a topic's name says, to test the host.  It
 * is built against the first release's header, which must never be edited.
 *
 * Whatever is "held" goes on once a file of that name is in the folder `gates=`.
 */

#include "v1/kafka_plugin.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define TEXT(string) ((kafka_text_t){string, strlen(string)})
#define NOTE(probe, ...)                                                                 \
    (probe)->host->log((probe)->context, KAFKA_LOG_NOTICE, __VA_ARGS__)

typedef struct {
    const kafka_host_t *host;
    kafka_context_t    *context;
    const char         *gates;
    bool                starts;
    atomic_int          threads;
    atomic_bool         is_stopping;
} probe_t;

typedef struct {
    probe_t       *probe;
    kafka_ticket_t ticket;
    char           order[256];
    unsigned       rounds;
} task_t;

static bool
says(const task_t *task, const char *word)
{
    return strstr(task->order, word) != NULL;
}

static void
pass_gate(const task_t *task)
{
    char path[4096];

    snprintf(path, sizeof(path), "%s/%s", task->probe->gates, task->order);

    while (says(task, "held") && access(path, F_OK) != 0 && !task->probe->is_stopping) {
        nanosleep(&(struct timespec){.tv_nsec = 5000000}, NULL);
    }
}

static void
answer(const task_t *task)
{
    char           text[KAFKA_MAX_NAME_LEN + 2] = "alice";
    kafka_answer_t out = {.size = sizeof(out), .verdict = KAFKA_ALLOW};

    if (says(task, "round")) {
        snprintf(text, sizeof(text), "round %u", task->rounds);
        out.verdict = KAFKA_CONTINUE;
        out.reply = TEXT(text);
    } else if (says(task, "long")) {
        memset(text, 'x', sizeof(text) - 1);
    }

    out.name = TEXT(says(task, "nameless") ? "" : text);
    out.cache_ms = says(task, "cached") ? 3600000 : 0;
    out.expires_ms = says(task, "expired") ? 1 : 0;
    out.verdict = says(task, "deny") ? KAFKA_DENY : out.verdict;
    out.verdict = says(task, "fail") ? KAFKA_FAIL : out.verdict;
    out.verdict = says(task, "strange") ? (kafka_verdict_t) 99 : out.verdict;
    out.reason = says(task, "fail") ? "told\nto fail" : NULL;
    out.size = says(task, "older") ? offsetof(kafka_answer_t, expires_ms) : out.size;
    out.size = says(task, "sizeless") ? 0 : out.size;

    if (says(task, "zero")) {
        memset(&out, 0, sizeof(out));
    }

    if (!says(task, "silent")) {
        task->probe->host->complete(task->ticket, &out);
    }

    /* The host must have copied it. */
    explicit_bzero(text, sizeof(text));

    if (says(task, "twice")) {
        task->probe->host->complete(
            task->ticket, KAFKA_ANSWER(.verdict = KAFKA_ALLOW, .name = TEXT("mallory")));
    }

    NOTE(task->probe, "answered %s.", task->order);
}

static void *
answer_later(void *data)
{
    task_t *task = data;

    pass_gate(task);
    answer(task);
    task->probe->threads--;
    free(task);

    return NULL;
}

static atomic_int lingering;

static void
linger(void *data)
{
    (void) data;
    nanosleep(&(struct timespec){.tv_nsec = 100000000}, NULL);
    lingering--;
}

/* As libraries do, it leaves the thread something to clean up at its very end. */
static void
delay_thread_end(void)
{
    pthread_key_t key;

    if (pthread_key_create(&key, linger) == 0
        && pthread_setspecific(key, &lingering) == 0) {
        lingering++;
    }
}

static void
work(void *self, void *state, kafka_ticket_t ticket)
{
    task_t *task = state;

    NOTE((probe_t *) self, "working %s.", task->order);
    task->ticket = ticket;

    if (says(task, "linger")) {
        delay_thread_end();
    }

    pass_gate(task);
    answer(task);
}

static void *
must(void *pointer)
{
    if (pointer == NULL) {
        abort();
    }

    return pointer;
}

static void
obey(probe_t *probe, kafka_exchange_t *exchange, kafka_text_t order)
{
    task_t *task = exchange->state ? exchange->state : must(calloc(1, sizeof(*task)));

    exchange->state = task;
    *task =
        (task_t){.probe = probe, .ticket = exchange->ticket, .rounds = task->rounds + 1};
    snprintf(task->order, sizeof(task->order), "%.*s", (int) order.len,
             order.len ? order.data : "");
    NOTE(probe, "asked %s.", task->order);

    if (says(task, "offload")) {
        probe->host->offload(exchange, work);
        return;
    }

    if (!says(task, "later") && !says(task, "held")) {
        task_t copy = *task;

        answer(&copy);
        return;
    }

    pthread_t thread;

    probe->threads++;

    if (pthread_create(&thread, NULL, answer_later,
                       memcpy(must(malloc(sizeof(*task))), task, sizeof(*task)))
        != 0) {
        abort();
    }

    pthread_detach(thread);
}

static void
login(void *self, kafka_exchange_t *exchange, const char *mechanism, kafka_text_t message)
{
    (void) mechanism;

    obey(self, exchange, message);
}

static void
identify(void *self, kafka_exchange_t *exchange, const kafka_certificate_t *certificate)
{
    NOTE((probe_t *) self, "certificate of %zu bytes, verified %d", certificate->der.len,
         certificate->verified);
    obey(self, exchange, certificate->subject);
}

static void
authorize(void *self, kafka_exchange_t *exchange, const kafka_access_t *access)
{
    NOTE((probe_t *) self, "principal %.*s at %s", (int) access->principal.len,
         access->principal.data, exchange->client->address);
    obey(self, exchange, access->name);
}

static void
end(void *self, void *state)
{
    NOTE((probe_t *) self, "ended %s.", ((task_t *) state)->order);
    free(state);
}

static void *
configure(kafka_setup_t *setup)
{
    static const char *const mechanisms[] = {"PROBE", NULL};

    probe_t *probe = must(calloc(1, sizeof(*probe)));

    probe->host = setup->host;
    probe->context = setup->context;
    probe->starts = true;

    for (size_t i = 0; i < setup->option_count; i++) {
        if (strcmp(setup->options[i].key, "gates") == 0) {
            probe->gates =
                setup->host->full_path(setup->context, setup->options[i].value);
        } else if (strcmp(setup->options[i].key, "start") == 0) {
            probe->starts = false;
        } else {
            free(probe);
            return NULL;
        }
    }

    setup->mechanisms = mechanisms;
    setup->maps_certificates = setup->authorizes = true;

#ifdef OLDER
    setup->maps_certificates = setup->authorizes = false;
#endif

    return probe;
}

static bool
start(void *self)
{
    return ((probe_t *) self)->starts;
}

static void
stop(void *self)
{
    probe_t *probe = self;

    NOTE(probe, "stopping with %d lingering", lingering);
    probe->is_stopping = true;

    while (probe->threads > 0) {
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    }
}

#ifndef SYMBOL
#define SYMBOL kafka_plugin
#endif

#ifndef MAJOR
#define MAJOR KAFKA_PLUGIN_MAJOR
#endif

#ifndef SIZE
#define SIZE sizeof(kafka_plugin_t)
#endif

#ifdef OLDER
#undef SIZE
#define SIZE offsetof(kafka_plugin_t, identify)
#endif

KAFKA_PLUGIN_EXPORT const kafka_plugin_t SYMBOL = {
    .size = SIZE,
    .major = MAJOR,
    .configure = configure,
    .release = free,
    .start = start,
    .stop = stop,
    .login = login,
    .identify = identify,
    .authorize = authorize,
    .end = end,
};
