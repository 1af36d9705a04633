/* A call's question to a duty's holder. */

#include "broker/call.h"

#define MIN_TIMEOUT_MS 1000
#define MAX_TIMEOUT_MS 60000
#define IMAGE_RETRY_MS 5

bool
kf_call_ask(kf_call_t *call, kf_duty_t duty, const kf_schema_t *schema,
            const void *question, const kf_schema_t *answer_schema)
{
    call->question = (kf_question_t){
        .arena = &call->req->arena, .answer_schema = answer_schema, .wake = &call->timer};

    bool asked =
        kf_mailbox_ask(&call->broker->mailboxes[duty], &call->question, schema, question);

    if (!asked) {
        kf_call_fail(
            call, "it is above the 12 MiB that one worker may pass to another; split it");
    }

    return asked;
}

void
kf_call_command(kf_call_t *call, const kf_command_t *command, int32_t timeout_ms,
                kf_step_t then)
{
    call->step = then;
    call->deadline_ms =
        kf_now_ms() + MIN(MAX(timeout_ms, MIN_TIMEOUT_MS), MAX_TIMEOUT_MS);
    if (kf_call_ask(call, KF_DUTY_CONTROLLER, &kf_command_schema, command,
                    &kf_outcome_schema)) {
        kf_call_wait_until(call, call->deadline_ms);
    }
}

const kf_outcome_t *
kf_call_outcome(kf_call_t *call)
{
    static const char         text[] = "the controller did not answer in time";
    static const kf_outcome_t late = {KF_REQUEST_TIMED_OUT,
                                      .message = {text, sizeof(text) - 1}};
    const kf_outcome_t       *outcome = call->question.answer;

    if (outcome != NULL && outcome->index <= call->image->index) {
        return outcome;
    }

    if (kf_now_ms() >= call->deadline_ms) {
        return &late;
    }

    kf_call_wait_until(call, outcome ? kf_now_ms() + IMAGE_RETRY_MS : call->deadline_ms);

    return NULL;
}
