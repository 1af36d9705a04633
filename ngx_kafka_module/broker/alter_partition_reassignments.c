#include "broker/catch_up.h"

static void
answer(kf_call_t *call)
{
    kf_alter_partition_reassignments_response_t *out = call->req->out;
    const kf_outcome_t                          *outcome = kf_call_outcome(call);
    int32_t                                      next = 0;

    if (outcome == NULL) {
        return;
    }

    out->error_code = outcome->error_code;
    out->error_message = outcome->message;

    KF_EACH (topic, out->responses) {
        KF_EACH (result, topic->partitions) {
            kf_verdict_t verdict = kf_outcome_verdict(outcome, next++);

            result->error_code = verdict.error_code;
            result->error_message = verdict.message;
        }
    }

    kf_call_reply(call);
}

void
kf_alter_partition_reassignments(kf_call_t                                        *call,
                                 const kf_alter_partition_reassignments_request_t *in,
                                 kf_alter_partition_reassignments_response_t      *out)
{
    kf_command_t command = {0};
    size_t       count = 0;

    if (!kf_call_catch_up(call)) {
        return;
    }

    KF_EACH (wanted, in->topics) {
        count += wanted->partitions.count;
    }

    if (!KF_RESERVE(call, command.reassignments, kf_move, count)
        || !KF_RESERVE(call, out->responses, kf_reassigned_topic, in->topics.count)) {
        return;
    }

    KF_EACH (wanted, in->topics) {
        const kf_topic_t      *topic = kf_image_topic(call->image, wanted->name);
        kf_reassigned_topic_t *results = KF_PUSH(out->responses);

        results->name = wanted->name;

        if (!KF_RESERVE(call, results->partitions, kf_explained_partition,
                        wanted->partitions.count)) {
            return;
        }

        KF_EACH (move, wanted->partitions) {
            KF_PUSH(results->partitions)->partition_index = move->partition_index;
            *KF_PUSH(command.reassignments) = (kf_move_t){
                topic ? topic->record->id : (kf_uuid_t){{0}}, move->partition_index,
                move->replicas, !in->allow_replication_factor_change};
        }
    }

    out->allow_replication_factor_change = in->allow_replication_factor_change;
    kf_call_command(call, &command, in->timeout_ms, answer);
}
