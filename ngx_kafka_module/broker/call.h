/*
 * A request in the broker's hands.  A handler is a step.  A step either ends the call or
 * arranges to wait, and then `step` runs again when something may have changed; so steps
 * look at the world afresh and bear being run too often.  No step runs while a thread
 * works for the call.  `image` is valid for one step.
 *
 * A call lives in its request's memory.  Only the event loop may use these functions.
 */

#ifndef KF_CALL_H
#define KF_CALL_H

#include "broker/broker.h"

#define KF_CALL_MAX_JOBS 8

/* The most that one batch may inflate to. */
#define KF_MAX_INFLATED_BYTES ((size_t) 64 << 20)

typedef void (*kf_step_t)(kf_call_t *call);

typedef struct kf_call_watch {
    kf_watch_t watch;
    bool       listed;
    SLIST_ENTRY(kf_call_watch) link;
} kf_call_watch_t;

typedef struct {
    kf_task_t       task;
    kf_call_t      *call;
    kf_log_t        log;
    kf_log_rules_t  rules;
    kf_log_job_t    job;
    kf_log_status_t status;
} kf_call_job_t;

struct kf_call {
    kf_request_t *req;
    kf_broker_t  *broker;
    kf_image_t   *image;
    kf_step_t     step;
    void         *state;       /* the handler's own */
    kf_step_t     clean_up;    /* when the request is freed, after its reply was sent */
    int64_t       deadline_ms; /* for waits on logs and on the controller */

    kf_timer_t       timer;
    size_t           spent;
    unsigned         threads; /* at work for it, or waited for */
    kf_task_t        task;
    kf_step_t        work;
    bool             heavy;
    bool             woken_meanwhile;
    kf_call_job_t   *jobs;
    kf_question_t    question;
    kf_call_watch_t  watch;
    kf_call_queue_t *queue;

    SLIST_HEAD(, kf_call_watch) watches;
    TAILQ_ENTRY(kf_call) link;
};

#define GROUP_API(...)
#define TXN_API(...)
#define SESSION_API(...)
#define RELAYED_API(...)
#define API(key, kafka_name, name, ...)                                                  \
    void kf_##name(kf_call_t *call, const kf_##name##_request_t *in,                     \
                   kf_##name##_response_t *out);
#include "protocol/apis.def"
#undef API

/* The handlers of every GROUP_API and of every TXN_API. */
void kf_group_request(kf_call_t *call);
void kf_transaction_request(kf_call_t *call);

void kf_call_dispatch(kf_service_t *service, kf_request_t *req);

/* Each of these ends the call. */
void kf_call_reply(kf_call_t *call);
void kf_call_finish(kf_call_t *call);                   /* with no reply */
void kf_call_fail(kf_call_t *call, const char *reason); /* and closes the connection */

/* Zeroed memory of the request.  NULL ends the call, and the step must return. */
void *kf_call_alloc(kf_call_t *call, size_t count, size_t size);
void *kf_call_items(kf_call_t *call, const kf_schema_t *schema, size_t count);

/* Gives an empty array room for `n` structs with their defaults.  False ends the call. */
#define KF_RESERVE(call, array, type, n)                                                 \
    (((array).items = kf_call_items(call, &type##_schema, n)) != NULL)

/* Counts work.  True if the turn is used up: the step returns, and runs again soon. */
bool kf_call_yield(kf_call_t *call, size_t cost);

/* Its connection is going or gone, and has had its time: the step should start nothing.
 */
bool kf_call_abandoned(const kf_call_t *call);

/* Waits until then, by the monotonic clock. */
void kf_call_wait_until(kf_call_t *call, int64_t when_ms);

/* Also wakes the call when the log changes.  `watch` is in the request's memory. */
void kf_call_watch(kf_call_t *call, kf_call_watch_t *watch, const kf_log_t *log);

/*
 * Runs `work` in a thread, then the step.  Only a few `heavy` ones run at a time, so that
 * they leave threads for the disk.  Such work is skipped once the call
 * is abandoned.  If the pool refuses, the call ends.
 */
void kf_call_offload(kf_call_t *call, kf_step_t work, bool heavy);

/*
 * Deals with a status that says "ask again later", and gives true: the step returns.
 * Otherwise it leaves a final `status`, which is BUSY if the deadline has passed.
 */
bool kf_call_awaits(kf_call_t *call, const kf_log_t *log, const kf_log_rules_t *rules,
                    kf_log_status_t *status);

/*
 * Starts a job, or waits for whoever runs it, and gives OK: the step returns, though it
 * may start more jobs first.  Any other status is final, such as that of the job's
 * last run for this call if it failed.
 */
kf_log_status_t kf_call_job(kf_call_t *call, const kf_log_t *log,
                            const kf_log_rules_t *rules, kf_log_job_t job,
                            kf_call_watch_t *watch);

/* Puts `call->question` to a duty's holder; its answer wakes the call.  False ends the
 * call. */
bool kf_call_ask(kf_call_t *call, kf_duty_t duty, const kf_schema_t *schema,
                 const void *question, const kf_schema_t *answer_schema);

/* Asks the controller, and goes on with `then`, whose step calls kf_call_outcome(). */
void kf_call_command(kf_call_t *call, const kf_command_t *command, int32_t timeout_ms,
                     kf_step_t then);

/* NULL while the step must wait.  This worker's image shows what the outcome says. */
const kf_outcome_t *kf_call_outcome(kf_call_t *call);

/* Gives an error to each result that has none yet. */
#define KF_REFUSE_REST(results, error, text)                                             \
    KF_EACH (result, results) {                                                          \
        if (result->error_code == KF_NONE) {                                             \
            result->error_code = (error);                                                \
            result->error_message = (text);                                              \
        }                                                                                \
    }

#endif
