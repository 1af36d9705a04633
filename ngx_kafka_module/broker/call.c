#include "broker/call.h"

#include "storage/compress.h"

#define LOG_WAIT_MS     30000 /* for a partition that is busy */
#define HURRIED_WAIT_MS 1000
#define BUSY_RETRY_MS   50 /* in case its owner dies */
#define LOCKED_RETRY_MS 1
#define MAX_HEAVY       2
#define LARGE_BYTES     ((size_t) 1 << 20)

/*
 * The one call with a large arena that may go on after it has yielded.  Side by side,
 * every connection could build a reply of 64 MiB before the budget saw the first.
 */
static const kf_call_t *builder;

static void
enqueue(kf_call_t *call, kf_call_queue_t *queue)
{
    if (call->queue != NULL) {
        TAILQ_REMOVE(call->queue, call, link);
    }

    if ((call->queue = queue) != NULL) {
        TAILQ_INSERT_TAIL(queue, call, link);
    }
}

static void
run_step(kf_timer_t *timer)
{
    kf_call_t *call = KF_OWNER(timer, kf_call_t, timer);

    builder = builder == call ? NULL : builder;

    /* A client that has merely closed is still owed its writes with acks=0. */
    if (call->req->session->closing) {
        call->deadline_ms = MIN(call->deadline_ms, kf_now_ms() + HURRIED_WAIT_MS);
    }

    if (call->threads > 0) {
        call->woken_meanwhile = true;
        return;
    }

    kf_session_t *session = call->req->session;

    call->image = kf_node_image(&call->broker->node);
    call->spent = 0;
    kf_quota_clock_start(session);
    call->step(call);
    kf_quota_clock_stop(session);
}

static void
begin(kf_call_t *call)
{
    kf_request_t *req = call->req;

    switch (req->api->key) {
#define GROUP_API(key, kafka_name, ...) case KF_API_##kafka_name:
#define API(...)
#include "protocol/apis.def"
#undef API
        kf_group_request(call);
        break;
#define GROUP_API(...)
#define TXN_API(...)
#define SESSION_API(...)
#define RELAYED_API(...)
#define API(key, kafka_name, name, ...)                                                  \
    case KF_API_##kafka_name:                                                            \
        kf_##name(call, req->in, req->out);                                              \
        break;
#include "protocol/apis.def"
#undef API
    default:
        kf_transaction_request(call);
    }
}

static void
free_call(kf_request_t *req)
{
    kf_call_t *call = req->state;

    if (call->clean_up != NULL) {
        call->clean_up(call);
    }
}

void
kf_call_dispatch(kf_service_t *service, kf_request_t *req)
{
    kf_call_t *call = kf_arena_alloc(&req->arena, 1, sizeof(*call));

    if (call == NULL) {
        kf_request_fail(req, "out of memory");
        return;
    }

    call->req = req;
    call->broker = KF_OWNER(service, kf_broker_t, service);
    call->step = begin;
    call->deadline_ms = kf_now_ms() + LOG_WAIT_MS;
    call->timer.fire = run_step;
    req->state = call;
    req->wake = &call->timer;
    req->on_free = free_call;
    run_step(&call->timer);
}

static void
stop_waiting(kf_call_t *call)
{
    kf_call_watch_t *watch;

    SLIST_FOREACH (watch, &call->watches, link) {
        kf_watch_disarm(&watch->watch);
    }

    builder = builder == call ? NULL : builder;
    enqueue(call, NULL);
    kf_mailbox_withdraw(&call->question);
    kf_timer_stop(&call->timer);
    call->req->wake = NULL;
    call->req->cost += call->spent;
}

void
kf_call_reply(kf_call_t *call)
{
    stop_waiting(call);
    kf_request_reply(call->req);
}

void
kf_call_finish(kf_call_t *call)
{
    stop_waiting(call);
    kf_request_finish(call->req);
}

void
kf_call_fail(kf_call_t *call, const char *reason)
{
    stop_waiting(call);
    kf_request_fail(call->req, reason);
}

static void *
or_fail(kf_call_t *call, void *memory)
{
    if (memory == NULL) {
        kf_call_fail(call, KF_OVER_MEMORY);
    }

    return memory;
}

void *
kf_call_alloc(kf_call_t *call, size_t count, size_t size)
{
    return or_fail(call, kf_arena_alloc(&call->req->arena, count, size));
}

void *
kf_call_items(kf_call_t *call, const kf_schema_t *schema, size_t count)
{
    return or_fail(call, kf_schema_new(&call->req->arena, schema, count));
}

bool
kf_call_yield(kf_call_t *call, size_t cost)
{
    bool is_large = call->req->arena.used >= LARGE_BYTES;

    if (call->spent >= KF_TURN_BUDGET || (is_large && builder != NULL)) {
        builder = is_large && builder == NULL ? call : builder;
        kf_timer_yield(&call->timer);
        return true;
    }

    call->spent += cost;

    return false;
}

void
kf_call_wait_until(kf_call_t *call, int64_t when_ms)
{
    kf_timer_start(&call->timer, MAX(when_ms - kf_now_ms(), 1));

    /* What the thread found may be older than that wake-up. */
    if (call->woken_meanwhile) {
        call->woken_meanwhile = false;
        kf_timer_yield(&call->timer);
    }
}

bool
kf_call_abandoned(const kf_call_t *call)
{
    return call->req->hurry && kf_now_ms() >= call->deadline_ms;
}

void
kf_call_watch(kf_call_t *call, kf_call_watch_t *watch, const kf_log_t *log)
{
    if (!watch->listed) {
        watch->listed = true;
        SLIST_INSERT_HEAD(&call->watches, watch, link);
    }

    if (kf_node_watch(&call->broker->node, &watch->watch, log->head, &call->timer)) {
        kf_timer_yield(&call->timer);
    }
}

static void
thread_done(kf_call_t *call)
{
    if (--call->threads == 0) {
        kf_timer_post(&call->timer);
    }
}

static void
run_work(kf_task_t *task)
{
    kf_call_t *call = KF_OWNER(task, kf_call_t, task);

    call->work(call);
    kf_codecs_release();
}

static void submit_work(kf_call_t *call);

static void
work_done(kf_task_t *task)
{
    kf_call_t   *call = KF_OWNER(task, kf_call_t, task);
    kf_broker_t *broker = call->broker;

    broker->heavy_running -= call->heavy;
    thread_done(call);

    while (broker->heavy_running < MAX_HEAVY && !TAILQ_EMPTY(&broker->heavy)) {
        kf_call_t *next = TAILQ_FIRST(&broker->heavy);

        if (kf_call_abandoned(next)) {
            enqueue(next, NULL);
            thread_done(next);
        } else {
            submit_work(next);
        }
    }
}

static void
submit_work(kf_call_t *call)
{
    enqueue(call, NULL);
    call->task.run = run_work;
    call->task.done = work_done;

    if (kf_task_submit(call->broker->service.threads, &call->task)) {
        call->broker->heavy_running += call->heavy;
    } else {
        kf_call_fail(call, "the thread pool's queue is full; raise its max_queue");
    }
}

void
kf_call_offload(kf_call_t *call, kf_step_t work, bool heavy)
{
    call->work = work;
    call->heavy = heavy;
    call->threads++;

    if (heavy && call->broker->heavy_running >= MAX_HEAVY) {
        enqueue(call, &call->broker->heavy);
    } else {
        submit_work(call);
    }
}

static void
run_job(kf_task_t *task)
{
    kf_call_job_t *job = KF_OWNER(task, kf_call_job_t, task);

    job->status = kf_log_run(&job->log, &job->rules, job->job);
}

static void
job_done(kf_task_t *task)
{
    thread_done(KF_OWNER(task, kf_call_job_t, task)->call);
}

static void
wait_for_log(kf_call_t *call, kf_call_watch_t *watch, const kf_log_t *log,
             kf_log_status_t status)
{
    kf_timer_start(&call->timer,
                   status == KF_LOG_LOCKED ? LOCKED_RETRY_MS : BUSY_RETRY_MS);
    kf_call_watch(call, watch, log);
}

static kf_log_status_t
take_failure(kf_call_t *call, const kf_log_t *log)
{
    for (unsigned i = 0; call->jobs != NULL && i < KF_CALL_MAX_JOBS; i++) {
        kf_call_job_t *job = &call->jobs[i];

        /* One that this step has started is the thread's until it is done. */
        if (i >= call->threads && job->log.head == log->head
            && job->status == KF_LOG_FAILED) {
            job->status = KF_LOG_OK;
            return KF_LOG_FAILED;
        }
    }

    return KF_LOG_OK;
}

kf_log_status_t
kf_call_job(kf_call_t *call, const kf_log_t *log, const kf_log_rules_t *rules,
            kf_log_job_t kind, kf_call_watch_t *watch)
{
    kf_log_status_t status = take_failure(call, log);

    if (status != KF_LOG_OK || call->threads == KF_CALL_MAX_JOBS) {
        return status;
    }

    if (kf_now_ms() >= call->deadline_ms) {
        return KF_LOG_BUSY;
    }

    if (call->jobs == NULL) {
        call->jobs =
            kf_arena_alloc(&call->req->arena, KF_CALL_MAX_JOBS, sizeof(*call->jobs));
    }

    status = call->jobs ? kf_log_claim(log, kind) : KF_LOG_FAILED;

    if (status == KF_LOG_LOCKED || status == KF_LOG_BUSY) {
        wait_for_log(call, watch, log, status);
        return KF_LOG_OK;
    }

    if (status != KF_LOG_OK) {
        return status;
    }

    kf_call_job_t *job = &call->jobs[call->threads];

    *job = (kf_call_job_t){
        {.run = run_job, .done = job_done}, call, *log, *rules, .job = kind};

    if (!kf_task_submit(call->broker->service.threads, &job->task)) {
        kf_log_abandon(log, kind);
        return KF_LOG_FAILED;
    }

    call->threads++;

    return KF_LOG_OK;
}

bool
kf_call_awaits(kf_call_t *call, const kf_log_t *log, const kf_log_rules_t *rules,
               kf_log_status_t *status)
{
    if (*status == KF_LOG_UNPREPARED) {
        *status = kf_call_job(call, log, rules, KF_JOB_PREPARE, &call->watch);
        return *status == KF_LOG_OK;
    }

    if (*status != KF_LOG_LOCKED && *status != KF_LOG_BUSY) {
        return false;
    }

    if (kf_now_ms() >= call->deadline_ms) {
        *status = KF_LOG_BUSY;
        return false;
    }

    wait_for_log(call, &call->watch, log, *status);

    return true;
}
