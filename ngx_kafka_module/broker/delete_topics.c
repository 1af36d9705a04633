#include "broker/catch_up.h"
#include "broker/partition.h"
#include "broker/repeats.h"

static void
refuse(kf_deleted_topic_t *result, kf_error_t error, const char *message)
{
    result->error_code = error;
    result->error_message = kf_str(message);
}

/* Fills in whichever of name and id the request left out. */
static void
identify(kf_call_t *call, kf_deleted_topic_t *result)
{
    bool              named = result->name.data != NULL;
    const kf_topic_t *topic = kf_find_topic(call, result->name, result->topic_id);

    if (named != kf_uuid_is_zero(result->topic_id)) {
        refuse(result, KF_INVALID_REQUEST, "give either a topic's name or its id");

    } else if (topic == NULL) {
        refuse(result, named ? KF_UNKNOWN_TOPIC_OR_PARTITION : KF_UNKNOWN_TOPIC_ID,
               "there is no such topic");

    } else {
        result->name = kf_arena_copy(&call->req->arena, topic->record->name);
        result->topic_id = topic->record->id;
    }
}

/* Leaves one refusal for each topic that is there twice.  False ends the call. */
static bool
merge_repeats(kf_call_t *call, kf_deleted_topic_array_t *results)
{
    int32_t       count = results->count;
    kf_mention_t *mentions = kf_call_alloc(call, count, sizeof(*mentions));

    for (int32_t i = 0; mentions != NULL && i < count; i++) {
        mentions[i] = (kf_mention_t){.name = results->items[i].name,
                                     .id = results->items[i].topic_id};
    }

    if (mentions == NULL || !kf_mark_repeats(call, mentions, count)) {
        return false;
    }

    results->count = 0;

    for (int32_t i = 0; i < count; i++) {
        if (mentions[i].repeated) {
            refuse(&results->items[i], KF_INVALID_REQUEST,
                   "the request names this topic more than once");
        }

        if (!mentions[i].again) {
            *KF_PUSH(*results) = results->items[i];
        }
    }

    return true;
}

static void
answer(kf_call_t *call)
{
    kf_delete_topics_response_t *out = call->req->out;
    const kf_outcome_t          *outcome = kf_call_outcome(call);

    if (outcome != NULL) {
        KF_REFUSE_REST(out->responses, outcome->error_code, outcome->message);
        kf_call_reply(call);
    }
}

void
kf_delete_topics(kf_call_t *call, const kf_delete_topics_request_t *in,
                 kf_delete_topics_response_t *out)
{
    if (!kf_call_catch_up(call)) {
        return;
    }

    int32_t      count = in->topics.count + in->topic_names.count;
    kf_command_t command = {.doomed_topics.items =
                                kf_call_alloc(call, count, sizeof(kf_uuid_t))};

    if (command.doomed_topics.items == NULL
        || !KF_RESERVE(call, out->responses, kf_deleted_topic, count)) {
        return;
    }

    KF_EACH (name, in->topic_names) {
        KF_PUSH(out->responses)->name = *name;
    }

    KF_EACH (topic, in->topics) {
        *KF_PUSH(out->responses) =
            (kf_deleted_topic_t){.name = topic->name, .topic_id = topic->topic_id};
    }

    if (!merge_repeats(call, &out->responses)) {
        return;
    }

    KF_EACH (result, out->responses) {
        if (!call->broker->node.options.config->delete_topic_enable) {
            refuse(result,
                   call->req->version < 3 ? KF_INVALID_REQUEST
                                          : KF_TOPIC_DELETION_DISABLED,
                   "delete.topic.enable is false");

        } else if (result->error_code == KF_NONE) {
            identify(call, result);
        }
    }

    /* Again, for a topic that is there once by its name and once by its id. */
    if (!merge_repeats(call, &out->responses)) {
        return;
    }

    KF_EACH (result, out->responses) {
        if (result->error_code == KF_NONE) {
            *KF_PUSH(command.doomed_topics) = result->topic_id;
        }
    }

    if (command.doomed_topics.count > 0) {
        kf_call_command(call, &command, in->timeout_ms, answer);
    } else {
        kf_call_reply(call);
    }
}
