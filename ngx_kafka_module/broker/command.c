/* A call's question to the controller. */

#include "broker/call.h"

#define MIN_TIMEOUT_MS 1000
#define MAX_TIMEOUT_MS 60000
#define IMAGE_RETRY_MS 5

void
kf_call_command(kf_call_t *call, const kf_command_t *command, int32_t timeout_ms,
                kf_step_t then)
{
    call->step = then;
    call->deadline_ms =
        kf_now_ms() + MIN(MAX(timeout_ms, MIN_TIMEOUT_MS), MAX_TIMEOUT_MS);
    call->question = (kf_question_t){.arena = &call->req->arena,
                                     .answer_schema = &kf_outcome_schema,
                                     .wake = &call->timer};

    if (kf_mailbox_ask(&call->broker->mailbox, &call->question, &kf_command_schema,
                       command)) {
        kf_call_wait_until(call, call->deadline_ms);
    } else {
        kf_call_fail(call, "it is too large to put to the controller; split it");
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
