#include "broker/catch_up.h"
#include "broker/repeats.h"

static void
answer(kf_call_t *call)
{
    kf_create_partitions_response_t *out = call->req->out;
    const kf_outcome_t              *outcome = kf_call_outcome(call);
    int32_t                          next = 0;

    if (outcome == NULL) {
        return;
    }

    KF_EACH (result, out->results) {
        if (result->error_code == KF_NONE) {
            kf_verdict_t verdict = kf_outcome_verdict(outcome, next++);

            result->error_code = verdict.error_code;
            result->error_message = verdict.message;
        }
    }

    kf_call_reply(call);
}

static kf_grown_topic_t
add_growth(kf_call_t *call, const kf_growing_topic_t *wanted, kf_command_t *command)
{
    const kf_topic_t *topic = kf_image_topic(call->image, wanted->name);

    if (topic == NULL) {
        return (kf_grown_topic_t){wanted->name,
                                  .error_code = KF_UNKNOWN_TOPIC_OR_PARTITION};
    }

    *KF_PUSH(command->growths) =
        (kf_growth_t){topic->record->id, topic->record->partitions.count, *wanted};

    return (kf_grown_topic_t){.name = wanted->name};
}

void
kf_create_partitions(kf_call_t *call, const kf_create_partitions_request_t *in,
                     kf_create_partitions_response_t *out)
{
    if (!kf_call_catch_up(call)) {
        return;
    }

    int32_t       count = in->topics.count;
    kf_command_t  command = {.validate_only = in->validate_only};
    kf_mention_t *mentions = kf_call_alloc(call, count, sizeof(*mentions));

    if (mentions == NULL || !KF_RESERVE(call, command.growths, kf_growth, count)
        || !KF_RESERVE(call, out->results, kf_grown_topic, count)) {
        return;
    }

    for (int32_t i = 0; i < count; i++) {
        mentions[i].name = in->topics.items[i].name;
    }

    if (!kf_mark_repeats(call, mentions, count)) {
        return;
    }

    for (int32_t i = 0; i < count; i++) {
        if (!mentions[i].repeated) {
            *KF_PUSH(out->results) = add_growth(call, &in->topics.items[i], &command);

        } else if (!mentions[i].again) {
            *KF_PUSH(out->results) =
                (kf_grown_topic_t){mentions[i].name, KF_INVALID_REQUEST,
                                   kf_str("the request names this topic more than once")};
        }
    }

    kf_call_command(call, &command, in->timeout_ms, answer);
}
