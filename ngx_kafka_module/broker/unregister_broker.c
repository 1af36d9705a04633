#include "broker/catch_up.h"

#define TIMEOUT_MS 30000

static void
answer(kf_call_t *call)
{
    kf_unregister_broker_response_t *out = call->req->out;
    const kf_outcome_t              *outcome = kf_call_outcome(call);

    if (outcome != NULL) {
        kf_verdict_t verdict = kf_outcome_verdict(outcome, 0);

        out->error_code = verdict.error_code;
        out->error_message = verdict.message;
        kf_call_reply(call);
    }
}

void
kf_unregister_broker(kf_call_t *call, const kf_unregister_broker_request_t *in,
                     kf_unregister_broker_response_t *out)
{
    (void) out;

    if (kf_call_catch_up(call)) {
        const kf_node_record_t *node = kf_image_node(call->image, in->broker_id);
        kf_node_run_t run = {in->broker_id, node ? node->run_id : (kf_uuid_t){{0}}};

        kf_call_command(call,
                        &(kf_command_t){.doomed_nodes = {.items = &run, .count = 1}},
                        TIMEOUT_MS, answer);
    }
}
