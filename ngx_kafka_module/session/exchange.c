#include "session/exchange.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "base/map.h"
#include "session/session.h"

#define MAX_REASON_LEN 512

/* From another thread: an answer, or word that the work of `worked` has returned. */
typedef struct notice {
    kf_exchange_t *worked;
    kafka_ticket_t ticket;
    kafka_answer_t answer;
    STAILQ_ENTRY(notice) link;
} notice_t;

typedef STAILQ_HEAD(, notice) notice_queue_t;

struct kf_exchange {
    kf_entry_t       entry; /* by ticket, while its answer is to come later */
    kafka_exchange_t shown;
    kf_plugin_t     *plugin;
    kf_answered_t    answered; /* NULL once it is closed */
    void            *owner;
    bool             asking;
    bool             listed;
    bool             for_stranger;

    void (*work)(void *self, void *state, kafka_ticket_t ticket);
    bool       working;
    kf_chore_t chore;
    notice_t   worked;
    notice_t  *held; /* an answer waits for its work, so that rounds never overlap */
};

static kafka_ticket_t last_ticket;
static kf_map_t       tickets;
static kf_socket_t    bell;

static _Thread_local kf_exchange_t *in_callback;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static notice_queue_t  notices = STAILQ_HEAD_INITIALIZER(notices);
static int             bell_fd = -1; /* never closed, so a late thread harms nothing */

static void
post(notice_t *notice)
{
    pthread_mutex_lock(&mutex);
    STAILQ_INSERT_TAIL(&notices, notice, link);
    pthread_mutex_unlock(&mutex);
    eventfd_write(bell_fd, 1);
}

static void
stop_asking(kf_exchange_t *exchange)
{
    exchange->asking = false;

    if (exchange->listed) {
        exchange->listed = false;
        exchange->plugin->open_questions--;
        kf_map_remove(&tickets, &exchange->entry);
    }
}

static void
conclude(kf_exchange_t *exchange, const kafka_answer_t *answer)
{
    stop_asking(exchange);
    exchange->answered(exchange->owner, answer);
}

static kafka_answer_t
checked(const kafka_answer_t *given)
{
    kafka_answer_t answer = {0};

    if (given != NULL) {
        memcpy(&answer, given, MIN(given->size, sizeof(answer)));
    }

    if (answer.verdict > KAFKA_FAIL) {
        return *KAFKA_ANSWER(.verdict = KAFKA_FAIL, .reason = "its verdict is unknown");
    }

    answer.name.len = answer.name.data ? MIN(answer.name.len, KAFKA_MAX_NAME_LEN + 1) : 0;
    answer.reply.len = answer.reply.data ? answer.reply.len : 0;

    return answer.reply.len <= KAFKA_MAX_REPLY_LEN
               ? answer
               : *KAFKA_ANSWER(.verdict = KAFKA_FAIL, .reason = "its reply is too long");
}

static const char *
append(char **to, const char *bytes, size_t len)
{
    char *start = *to;

    *to += len + 1;

    return len > 0 ? memcpy(start, bytes, len) : start;
}

void
kf_exchange_complete(kafka_ticket_t ticket, const kafka_answer_t *given)
{
    kafka_answer_t answer = checked(given);

    if (in_callback != NULL && in_callback->shown.ticket == ticket) {
        if (in_callback->asking) {
            conclude(in_callback, &answer);
        }

        return;
    }

    size_t    reason_len = answer.reason ? strnlen(answer.reason, MAX_REASON_LEN) : 0;
    notice_t *notice =
        calloc(1, sizeof(*notice) + answer.name.len + answer.reply.len + reason_len + 3);

    if (notice != NULL) {
        char *to = (char *) (notice + 1);

        answer.name.data = append(&to, answer.name.data, answer.name.len);
        answer.reply.data = append(&to, answer.reply.data, answer.reply.len);
        answer.reason = answer.reason ? append(&to, answer.reason, reason_len) : NULL;
        notice->ticket = ticket;
        notice->answer = answer;
        post(notice);
    }
}

void
kf_exchange_offload(kafka_exchange_t *shown,
                    void (*work)(void *self, void *state, kafka_ticket_t ticket))
{
    if (in_callback != NULL && shown == &in_callback->shown) {
        in_callback->work = work;
    }
}

static void
run_work(kf_chore_t *chore)
{
    kf_exchange_t *exchange = KF_OWNER(chore, kf_exchange_t, chore);

    exchange->work(exchange->plugin->self, exchange->shown.state, exchange->shown.ticket);
    post(&exchange->worked);
}

static void
destroy(kf_exchange_t *exchange)
{
    kf_plugin_t *plugin = exchange->plugin;

    if (exchange->shown.state != NULL && plugin->calls.end != NULL) {
        plugin->calls.end(plugin->self, exchange->shown.state);
    }

    free(exchange->held);
    free(exchange);
}

static void
take_answer(notice_t *notice)
{
    kf_exchange_t *exchange = kf_map_find(
        &tickets, (kf_str_t){(char *) &notice->ticket, sizeof(notice->ticket)});

    if (exchange != NULL && exchange->working && exchange->held == NULL) {
        exchange->held = notice;
        return;
    }

    if (exchange != NULL && !exchange->working) {
        conclude(exchange, &notice->answer);
    }

    free(notice);
}

static void
take_back(kf_exchange_t *exchange)
{
    notice_t *held = exchange->held;

    exchange->working = false;

    if (exchange->answered == NULL) {
        destroy(exchange);

    } else if (held != NULL) {
        exchange->held = NULL;
        take_answer(held);
    }
}

void
kf_exchanges_deliver(void)
{
    notice_queue_t taken = STAILQ_HEAD_INITIALIZER(taken);

    pthread_mutex_lock(&mutex);
    STAILQ_CONCAT(&taken, &notices);
    pthread_mutex_unlock(&mutex);

    for (notice_t *notice = STAILQ_FIRST(&taken), *next; notice != NULL; notice = next) {
        next = STAILQ_NEXT(notice, link);

        if (notice->worked != NULL) {
            take_back(notice->worked);
        } else {
            take_answer(notice);
        }
    }
}

/* Every write is an edge, so the counter need never be read. */
static void
bell_rang(kf_socket_t *socket)
{
    (void) socket;
    kf_exchanges_deliver();
}

bool
kf_exchanges_start(void)
{
    bell_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    bell.ready = bell_rang;

    return kf_socket_adopt(&bell, fcntl(bell_fd, F_DUPFD_CLOEXEC, 0));
}

void
kf_exchanges_stop(void)
{
    kf_socket_close(&bell);
}

kf_exchange_t *
kf_exchange_open(kf_plugin_t *plugin, kf_answered_t answered, void *owner)
{
    kf_exchange_t *exchange = malloc(sizeof(*exchange));

    if (exchange != NULL) {
        *exchange = (kf_exchange_t){
            .entry.key = {(char *) &exchange->shown.ticket, sizeof(kafka_ticket_t)},
            .shown.size = sizeof(kafka_exchange_t),
            .plugin = plugin,
            .answered = answered,
            .owner = owner,
            .chore.run = run_work,
            .worked.worked = exchange};
    }

    return exchange;
}

void
kf_exchange_hand_over(kf_exchange_t *exchange, void *owner)
{
    exchange->owner = owner;
}

void
kf_exchange_close(kf_exchange_t *exchange)
{
    if (exchange == NULL) {
        return;
    }

    stop_asking(exchange);
    exchange->answered = NULL;

    if (!exchange->working || kf_crew_cancel(&exchange->plugin->crew, &exchange->chore)) {
        destroy(exchange);
    }
}

/* Strangers leave a quarter, or a flood of them would get those who are in denied. */
static size_t
share_of(const kf_exchange_t *exchange, size_t limit)
{
    return exchange->for_stranger ? limit - limit / 4 : limit;
}

/* False if it has been answered in the plugin's stead. */
static bool
before_callback(kf_exchange_t *exchange, const kf_request_t *req, kafka_client_t *client)
{
    const kf_session_t *session = req->session;

    if (!exchange->plugin->running) {
        conclude(exchange,
                 KAFKA_ANSWER(.verdict = KAFKA_FAIL, .reason = "it did not start"));
        return false;
    }

    exchange->for_stranger = session->principal.data == NULL;

    if (exchange->plugin->open_questions >= share_of(exchange, KF_MAX_OPEN_QUESTIONS)) {
        conclude(exchange, NULL);
        return false;
    }

    *client = (kafka_client_t){
        .size = sizeof(*client),
        .address = session->peer,
        .server_name = kf_text(kf_str(session->dialled.host)),
        .client_id = kf_text(req->client_id),
        .tls = session->tls,
        .store = (const kafka_store_t *) session->service->catalog(session->service)};

    exchange->shown.ticket = ++last_ticket;
    exchange->shown.client = client;
    exchange->asking = true;
    exchange->work = NULL;
    in_callback = exchange;

    return true;
}

static void
after_callback(kf_exchange_t *exchange)
{
    in_callback = NULL;
    exchange->shown.client = NULL;

    if (!exchange->asking) {
        return;
    }

    if (exchange->work != NULL) {
        exchange->working = kf_crew_add(&exchange->plugin->crew, &exchange->chore,
                                        share_of(exchange, KF_MAX_WAITING_CHORES));

        if (!exchange->working) {
            conclude(exchange, NULL);
            return;
        }
    }

    exchange->listed = kf_map_add(&tickets, &exchange->entry);
    exchange->plugin->open_questions++;
}

void
kf_exchange_login(kf_exchange_t *exchange, const kf_request_t *req, const char *mechanism,
                  kf_str_t message)
{
    kf_plugin_t   *plugin = exchange->plugin;
    kafka_client_t client;

    if (before_callback(exchange, req, &client)) {
        plugin->calls.login(plugin->self, &exchange->shown, mechanism, kf_text(message));
        after_callback(exchange);
    }
}

void
kf_exchange_identify(kf_exchange_t *exchange, const kf_request_t *req,
                     const kafka_certificate_t *certificate)
{
    kf_plugin_t   *plugin = exchange->plugin;
    kafka_client_t client;

    if (before_callback(exchange, req, &client)) {
        plugin->calls.identify(plugin->self, &exchange->shown, certificate);
        after_callback(exchange);
    }
}

void
kf_exchange_authorize(kf_exchange_t *exchange, const kf_request_t *req,
                      const kafka_access_t *access)
{
    kf_plugin_t   *plugin = exchange->plugin;
    kafka_client_t client;

    if (before_callback(exchange, req, &client)) {
        plugin->calls.authorize(plugin->self, &exchange->shown, access);
        after_callback(exchange);
    }
}
