#include "broker/catch_up.h"

#define PATIENCE_MS 1000

bool
kf_call_catch_up(kf_call_t *call)
{
    if (call->question.arena == NULL) {
        if (!kf_node_is_clustered(&call->broker->node)) {
            return true;
        }

        kf_call_command(call, &(kf_command_t){0}, PATIENCE_MS, call->step);
        return false;
    }

    if (kf_call_outcome(call) == NULL) {
        return false;
    }

    kf_mailbox_withdraw(&call->question);

    return true;
}
