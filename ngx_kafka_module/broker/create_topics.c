#include "base/report.h"
#include "broker/repeats.h"

static bool
list_configs(kf_call_t *call, kf_config_pair_array_t overrides,
             kf_created_topic_t *result)
{
    kf_config_entry_t entry;
    kf_topic_config_t config;

    kf_topic_config_resolve(call->image->config, KF_OVERRIDES(overrides), &config);

    if (!KF_RESERVE(call, result->configs, kf_created_config, KF_TOPIC_CONFIG_KEYS)) {
        return false;
    }

    while (kf_topic_config_describe(call->image->config, KF_OVERRIDES(overrides),
                                    result->configs.count, &entry)) {
        entry.value = kf_topic_config_shown(&config, result->replication_factor,
                                            entry.name, entry.value);
        *KF_PUSH(result->configs) =
            (kf_created_config_t){.name = entry.name,
                                  .value = kf_arena_copy(&call->req->arena, entry.value),
                                  .config_source = (int8_t) entry.source};
    }

    return true;
}

static bool
report_verdict(kf_call_t *call, const kf_command_t *command, const kf_new_topic_t *topic,
               const kf_verdict_t *verdict, kf_created_topic_t *result)
{
    kf_str_t name = topic->wanted.name;

    if (verdict->error_code == KF_POLICY_VIOLATION) {
        kf_request_report(call->req, "cannot create topic \"%.*s\": %.*s",
                          KF_EXCERPT(name), KF_STR_ARGS(verdict->message));
    }

    if (verdict->error_code != KF_NONE) {
        result->error_code = verdict->error_code;
        result->error_message = verdict->message;
        return true;
    }

    if (verdict->message.data != NULL && !command->validate_only) {
        kf_report(KF_WARN, "topic \"%.*s\": %.*s", KF_EXCERPT(name),
                  KF_STR_ARGS(verdict->message));
    }

    result->topic_id = topic->id;
    result->num_partitions = verdict->num_partitions;
    result->replication_factor = verdict->replication_factor;

    return call->req->version < 5 || list_configs(call, topic->wanted.configs, result);
}

static void
answer(kf_call_t *call)
{
    kf_create_topics_response_t *out = call->req->out;
    const kf_command_t          *command = call->state;
    const kf_outcome_t          *outcome = kf_call_outcome(call);

    if (outcome == NULL) {
        return;
    }

    for (int32_t i = 0; i < command->new_topics.count; i++) {
        const kf_new_topic_t *topic = &command->new_topics.items[i];
        kf_created_topic_t   *result = KF_PUSH(out->topics);

        result->name = topic->wanted.name;
        result->error_code = outcome->error_code;
        result->error_message = outcome->message;

        if (outcome->error_code == KF_NONE
            && !report_verdict(call, command, topic, &outcome->verdicts.items[i],
                               result)) {
            return;
        }
    }

    kf_call_reply(call);
}

void
kf_create_topics(kf_call_t *call, const kf_create_topics_request_t *in,
                 kf_create_topics_response_t *out)
{
    int32_t       count = in->topics.count;
    kf_command_t *command = call->state = kf_call_alloc(call, 1, sizeof(*command));
    kf_mention_t *mentions =
        command ? kf_call_alloc(call, count, sizeof(*mentions)) : NULL;

    if (mentions == NULL || !KF_RESERVE(call, command->new_topics, kf_new_topic, count)
        || !KF_RESERVE(call, out->topics, kf_created_topic, count)) {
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
            kf_new_topic_t *topic = KF_PUSH(command->new_topics);

            topic->wanted = in->topics.items[i];

            /* An id costs a system call, and the controller refuses any more as a whole.
             */
            if (command->new_topics.count <= KF_MAX_PARTITIONS_PER_COMMAND) {
                topic->id = kf_uuid_random();
            }

        } else if (!mentions[i].again) {
            kf_created_topic_t *result = KF_PUSH(out->topics);

            result->name = mentions[i].name;
            result->error_code = KF_INVALID_REQUEST;
            result->error_message = kf_str("the request names this topic more than once");
        }
    }

    command->validate_only = in->validate_only;
    kf_call_command(call, command, in->timeout_ms, answer);
}
