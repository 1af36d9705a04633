#include "session/verdicts.h"

#include <xxhash.h>

#include "session/audit.h"
#include "session/exchange.h"
#include "session/session.h"

#define MAX_ASKED_AT_ONCE 16 /* by one request, so that it leaves room for the others */
#define MAX_DENIALS       64 /* in the logs, for one request */
#define HURRIED_WAIT_MS   1000
#define MAX_CACHE_MS      86400000
#define MAX_CACHED_ID     1024 /* a client id is copied and hashed for each question */
#define QUESTION_COST     1024 /* in bytes of a turn's work */

typedef enum {
    UNANSWERED,
    ALLOWED,
    DENIED
} state_t;

typedef struct question {
    kf_entry_t     entry;
    kf_request_t  *req;
    kafka_access_t access;
    int64_t        version; /* of the stored ACLs when it was first met */
    state_t        state;
    kf_exchange_t *exchange;
    STAILQ_ENTRY(question) link;
} question_t;

/* Only a request with a denial or a late answer has one. */
struct kf_inquiry {
    kf_request_t *req;
    kf_map_t      questions; /* those that were not answered at once */
    STAILQ_HEAD(, question) unasked;
    question_t *asked[MAX_ASKED_AT_ONCE];
    size_t      unanswered;

    kf_timer_t  timer;
    kf_timer_t *wake;
    int64_t     deadline_ms; /* 0 unless it waits */
    bool        hurried;
    bool        overdue;
    bool        abandoned;

    /* Of this pass. */
    bool            guessed;
    kafka_access_t *denials;
    size_t          denial_count;
};

typedef struct {
    uint64_t digest; /* first, so that most comparisons end in it */
    uint8_t  bytes[2 * (size_t) INT16_MAX + 4 * (size_t) KAFKA_MAX_NAME_LEN];
} key_space_t;

static uint8_t *
put_text(uint8_t *to, kf_str_t text)
{
    to = mempcpy(to, &(uint16_t){text.len}, sizeof(uint16_t));

    return text.len > 0 ? mempcpy(to, text.data, text.len) : to;
}

static uint8_t *
put_question(uint8_t *to, const kafka_access_t *access)
{
    to = put_text(to, (kf_str_t){access->name.data, access->name.len});
    *to++ = access->operation;
    *to++ = access->resource;
    *to++ = access->any;

    return to;
}

/* It lasts until the next call.  A cache's key has all that the authorizer is shown. */
static kf_str_t
key_of(const kf_request_t *req, const kafka_access_t *access, bool for_cache)
{
    static key_space_t  key;
    const kf_session_t *session = req->session;
    uint8_t            *to = put_question(key.bytes, access);

    if (!for_cache) {
        return (kf_str_t){(char *) key.bytes, to - key.bytes};
    }

    to = mempcpy(to, &session->service, sizeof(void *));
    *to++ = session->tls;
    to = put_text(put_text(to, session->principal), req->client_id);
    to = put_text(put_text(to, kf_str(session->peer)), kf_str(session->dialled.host));
    key.digest = XXH3_64bits(key.bytes, to - key.bytes);

    return (kf_str_t){(char *) &key, to - (uint8_t *) &key};
}

static void
report_fault(kf_request_t *req, const char *problem)
{
    if (!req->authorizer_failed) {
        req->authorizer_failed = true;
        kf_request_report(req, "denied, since plugin \"%s\" failed: %s",
                          req->session->listener->authorizer->name, problem);
    }
}

static void
answered(void *owner, const kafka_answer_t *answer)
{
    question_t   *question = owner;
    kf_request_t *req = question->req;

    question->state = answer && answer->verdict == KAFKA_ALLOW ? ALLOWED : DENIED;

    if (answer == NULL || answer->verdict == KAFKA_FAIL) {
        report_fault(req, answer == NULL   ? "it is overloaded"
                          : answer->reason ? answer->reason
                                           : "it gave no reason");

    } else if (answer->cache_ms > 0 && req->client_id.len <= MAX_CACHED_ID) {
        kf_verdict_cache_put(&req->session->listener->authorizer->cache,
                             key_of(req, &question->access, true), question->version,
                             kf_now_ms() + MIN(answer->cache_ms, MAX_CACHE_MS),
                             question->state == ALLOWED);
    }

    if (question->entry.key.data != NULL) {
        kf_timer_post(&req->inquiry->timer);
    }
}

static void
withdraw(question_t *question)
{
    kf_exchange_close(question->exchange);
    question->exchange = NULL;
    question->state = question->state == ALLOWED ? ALLOWED : DENIED;
}

static void
put(question_t *question)
{
    question->exchange = kf_exchange_open(question->req->session->listener->authorizer,
                                          answered, question);

    if (question->exchange != NULL) {
        kf_exchange_authorize(question->exchange, question->req, &question->access);
    }

    if (question->exchange == NULL || question->state != UNANSWERED) {
        withdraw(question);
    }
}

static void
deny_the_rest(kf_inquiry_t *inquiry)
{
    KF_MAP_EACH (question_t, question, &inquiry->questions) {
        withdraw(question);
    }

    memset(inquiry->asked, 0, sizeof(inquiry->asked));
    STAILQ_INIT(&inquiry->unasked);
    inquiry->unanswered = 0;
    inquiry->overdue = true;
}

/* Gives the places of answered questions to those that wait. */
static void
advance(kf_timer_t *timer)
{
    kf_inquiry_t *inquiry = KF_OWNER(timer, kf_inquiry_t, timer);

    for (question_t **place = inquiry->asked; place < inquiry->asked + MAX_ASKED_AT_ONCE;
         place++) {
        while (*place == NULL || (*place)->state != UNANSWERED) {
            if (*place != NULL) {
                withdraw(*place);
                inquiry->unanswered--;
            }

            if ((*place = STAILQ_FIRST(&inquiry->unasked)) == NULL) {
                break;
            }

            STAILQ_REMOVE_HEAD(&inquiry->unasked, link);
            put(*place);
        }
    }

    if (inquiry->unanswered > 0 && kf_now_ms() < inquiry->deadline_ms) {
        kf_timer_start(timer, inquiry->deadline_ms - kf_now_ms());
        return;
    }

    /* A client takes a denial as final, so one that is only leaving gets none. */
    if (inquiry->unanswered > 0) {
        if (!(inquiry->abandoned = inquiry->hurried)) {
            report_fault(inquiry->req, "it did not answer within kafka_auth_timeout");
        }

        deny_the_rest(inquiry);
    }

    kf_timer_stop(timer);
    kf_timer_post(inquiry->wake);
}

static kf_inquiry_t *
inquiry_of(kf_request_t *req)
{
    if (req->inquiry == NULL
        && (req->inquiry = kf_arena_alloc(&req->arena, 1, sizeof(kf_inquiry_t)))
               != NULL) {
        req->inquiry->req = req;
        req->inquiry->timer.fire = advance;
        STAILQ_INIT(&req->inquiry->unasked);
    }

    return req->inquiry;
}

static question_t **
free_place(kf_inquiry_t *inquiry)
{
    for (size_t i = 0; i < MAX_ASKED_AT_ONCE; i++) {
        if (inquiry->asked[i] == NULL) {
            return &inquiry->asked[i];
        }
    }

    return NULL;
}

/* Moves a question that has no answer yet into the request's memory. */
static bool
keep(kf_request_t *req, const question_t *fleeting)
{
    kf_inquiry_t *inquiry = inquiry_of(req);
    kf_str_t      key = kf_arena_copy(&req->arena, key_of(req, &fleeting->access, false));
    question_t   *question = kf_arena_alloc(&req->arena, 1, sizeof(*question));

    if (inquiry == NULL || inquiry->overdue || key.data == NULL || question == NULL) {
        return false;
    }

    *question = *fleeting;
    question->entry.key = key;
    question->access.name.data = key.data + sizeof(uint16_t);
    kf_map_add(&inquiry->questions, &question->entry);
    inquiry->unanswered++;

    if (question->exchange != NULL) {
        kf_exchange_hand_over(question->exchange, question);
        *free_place(inquiry) = question;
    } else {
        STAILQ_INSERT_TAIL(&inquiry->unasked, question, link);
    }

    return true;
}

static state_t
ask(kf_request_t *req, const kafka_access_t *access)
{
    kf_verdict_cache_t *cache = &req->session->listener->authorizer->cache;
    kf_inquiry_t       *inquiry = req->inquiry;
    question_t          question = {.req = req, .access = *access};
    bool                allowed;

    if (access->name.len > INT16_MAX) {
        return DENIED;
    }

    if (inquiry != NULL && inquiry->questions.count > 0) {
        question_t *known = kf_map_find(&inquiry->questions, key_of(req, access, false));

        if (known != NULL) {
            return known->state;
        }
    }

    if (req->session->listener->authorizer->setup.reads_stored_acls) {
        question.version = req->session->service->catalog(req->session->service)->version;
    }

    if (cache->entries.count > 0 && req->client_id.len <= MAX_CACHED_ID
        && kf_verdict_cache_get(cache, key_of(req, access, true), question.version,
                                kf_now_ms(), &allowed)) {
        return allowed ? ALLOWED : DENIED;
    }

    if (inquiry == NULL || inquiry->unanswered == 0 || free_place(inquiry) != NULL) {
        put(&question);
    }

    if (question.state == UNANSWERED && !keep(req, &question)) {
        withdraw(&question);
    }

    return question.state;
}

static void
note_denial(kf_request_t *req, const kafka_access_t *access)
{
    kf_inquiry_t *inquiry = inquiry_of(req);

    if (inquiry == NULL) {
        return;
    }

    if (inquiry->denials == NULL) {
        inquiry->denials = kf_arena_reserve(&req->arena, MAX_DENIALS * sizeof(*access));
    }

    if (inquiry->denials != NULL && inquiry->denial_count++ < MAX_DENIALS) {
        inquiry->denials[inquiry->denial_count - 1] = *access;
    }
}

static bool
may(kf_request_t *req, kafka_access_t access, bool audited)
{
    if (req->session->listener->authorizer == NULL) {
        return true;
    }

    req->cost += QUESTION_COST;
    access.size = sizeof(access);
    access.principal = kf_text(req->session->principal);

    state_t state = ask(req, &access);

    if (state == UNANSWERED) {
        req->inquiry->guessed = true;

    } else if (state == DENIED && audited) {
        note_denial(req, &access);
    }

    return state != DENIED;
}

bool
kf_may(kf_request_t *req, kafka_operation_t operation, kafka_resource_t resource,
       kf_str_t name)
{
    return may(req,
               (kafka_access_t){
                   .operation = operation, .resource = resource, .name = kf_text(name)},
               true);
}

bool
kf_may_quietly(kf_request_t *req, kafka_operation_t operation, kafka_resource_t resource,
               kf_str_t name)
{
    return may(req,
               (kafka_access_t){
                   .operation = operation, .resource = resource, .name = kf_text(name)},
               false);
}

bool
kf_may_any(kf_request_t *req, kafka_operation_t operation, kafka_resource_t resource)
{
    return may(req,
               (kafka_access_t){.operation = operation,
                                .resource = resource,
                                .name = kf_text(KF_NULL_STR),
                                .any = true},
               true);
}

static void
wait_for_answers(kf_inquiry_t *inquiry, kf_timer_t *wake)
{
    const kf_request_t *req = inquiry->req;

    if (inquiry->deadline_ms == 0) {
        inquiry->deadline_ms = kf_now_ms() + req->session->listener->auth_timeout_ms;
    }

    /* A client that has merely closed is still owed its writes with acks=0. */
    if (req->session->closing || (req->hurry && !kf_request_wants_no_reply(req))) {
        inquiry->hurried = true;
        inquiry->deadline_ms = MIN(inquiry->deadline_ms, kf_now_ms() + HURRIED_WAIT_MS);
    }

    inquiry->wake = wake;
    kf_timer_post(&inquiry->timer);
}

bool
kf_verdicts_settled(kf_request_t *req, kf_timer_t *wake)
{
    kf_inquiry_t *inquiry = req->inquiry;

    if (inquiry == NULL) {
        return true;
    }

    size_t denied = inquiry->denial_count, logged = MIN(denied, MAX_DENIALS);
    bool   waits = inquiry->guessed || inquiry->unanswered > 0;

    inquiry->guessed = false;
    inquiry->denial_count = 0;

    if (waits) {
        wait_for_answers(inquiry, wake);
        return false;
    }

    for (size_t i = 0; i < logged && !inquiry->abandoned; i++) {
        kf_audit_denial(req, &inquiry->denials[i], i + 1 == logged ? denied - logged : 0);
    }

    inquiry->deadline_ms = 0;
    kf_timer_stop(&inquiry->timer);

    return true;
}

bool
kf_verdicts_abandoned(const kf_request_t *req)
{
    return req->inquiry != NULL && req->inquiry->abandoned;
}

void
kf_verdicts_free(kf_request_t *req)
{
    if (req->inquiry != NULL) {
        deny_the_rest(req->inquiry);
        kf_timer_stop(&req->inquiry->timer);
    }
}
