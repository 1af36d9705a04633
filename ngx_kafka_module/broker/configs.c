#include "broker/configs.h"

#include "base/report.h"
#include "broker/repeats.h"

#define ALTER_TIMEOUT_MS 30000

typedef struct {
    kf_altered_resource_array_t *results;
    bool                         validate_only;
} state_t;

kf_verdict_t
kf_resource_scope(const kf_call_t *call, int8_t type, kf_str_t name,
                  kf_config_scope_t *scope)
{
    const char *problem;
    int64_t     node_id;

    switch (type) {
    case KF_RESOURCE_TOPIC:
        *scope = KF_SCOPE_TOPIC;
        problem = kf_topic_name_problem(name);
        return kf_refusal(problem ? KF_INVALID_TOPIC_EXCEPTION : KF_NONE, problem);
    case KF_RESOURCE_BROKER:
        *scope = name.len == 0 ? KF_SCOPE_CLUSTER : KF_SCOPE_NODE;

        if (name.len > 0
            && (!kf_config_parse_integer(name, &node_id)
                || node_id != call->broker->node.options.node_id)) {
            return kf_refusal(
                KF_INVALID_REQUEST,
                "name this broker by its node id, or the cluster by an empty name");
        }

        return (kf_verdict_t){0};
    case KF_RESOURCE_LOGGER:
        return kf_refusal(KF_INVALID_REQUEST,
                          "this broker has no loggers; use nginx's error_log directive");
    case KF_RESOURCE_CLIENT_METRICS:
        return kf_refusal(KF_INVALID_REQUEST, "this broker collects no client metrics");
    case KF_RESOURCE_GROUP:
        return kf_refusal(KF_INVALID_REQUEST,
                          "groups have no settings of their own here; "
                          "use the broker's group.* settings");
    default:
        return kf_refusal(KF_INVALID_REQUEST, "the resource's type is unknown");
    }
}

static void
answer(kf_call_t *call)
{
    const state_t      *state = call->state;
    const kf_outcome_t *outcome = kf_call_outcome(call);
    int32_t             next = 0;
    bool                warned = state->validate_only;

    if (outcome == NULL) {
        return;
    }

    KF_EACH (result, *state->results) {
        if (result->error_code != KF_NONE) {
            continue;
        }

        kf_verdict_t verdict = kf_outcome_verdict(outcome, next++);

        if (verdict.error_code != KF_NONE) {
            result->error_code = verdict.error_code;
            result->error_message = verdict.message;

        } else if (verdict.message.data != NULL && !warned) {
            kf_report(KF_WARN, "%s \"%.*s\": %.*s",
                      result->resource_type == KF_RESOURCE_TOPIC ? "topic" : "node",
                      KF_EXCERPT(result->resource_name), KF_STR_ARGS(verdict.message));
            warned = true;
        }
    }

    kf_call_reply(call);
}

/* `keys` has a mention for each edit of the resource. */
static kf_verdict_t
check_form(const kf_edited_resource_t *resource, const kf_mention_t *keys)
{
    for (int32_t i = 0; i < resource->configs.count; i++) {
        const kf_config_edit_t *edit = &resource->configs.items[i];

        if (keys[i].repeated) {
            return kf_refusal(KF_INVALID_REQUEST,
                              "the request names a setting more than once");
        }

        if (edit->value.data == NULL && edit->config_operation != KF_EDIT_DELETE) {
            return kf_refusal(KF_INVALID_REQUEST, "a setting's value cannot be null");
        }
    }

    if (resource->resource_type == KF_RESOURCE_TOPIC
        && resource->resource_name.len == 0) {
        return kf_refusal(
            KF_INVALID_REQUEST,
            "topics take their defaults from the broker's settings; name a topic");
    }

    return (kf_verdict_t){0};
}

/* A mention for each resource, then for each edit.  NULL ends the call. */
static kf_mention_t *
find_repeats(kf_call_t *call, kf_edited_resource_array_t resources, size_t edit_count)
{
    kf_mention_t *mentions =
        kf_call_alloc(call, resources.count + edit_count, sizeof(*mentions));
    size_t next = resources.count;

    for (int32_t i = 0; mentions != NULL && i < resources.count; i++) {
        const kf_edited_resource_t *resource = &resources.items[i];
        kf_config_scope_t           scope;

        /* "1" and "01" are the same broker. */
        bool by_id = kf_resource_scope(call, resource->resource_type,
                                       resource->resource_name, &scope)
                             .error_code
                         == KF_NONE
                     && scope == KF_SCOPE_NODE;

        mentions[i] = (kf_mention_t){by_id ? kf_str("this") : resource->resource_name,
                                     .number = resource->resource_type};

        KF_EACH (edit, resource->configs) {
            mentions[next++] = (kf_mention_t){edit->name, .number = INT8_MAX + 1 + i};
        }
    }

    return mentions && kf_mark_repeats(call, mentions, next) ? mentions : NULL;
}

static kf_verdict_t
add_alteration(kf_call_t *call, const kf_edited_resource_t *resource, bool replace,
               kf_command_t *command)
{
    kf_config_scope_t scope = KF_SCOPE_TOPIC;
    kf_verdict_t      verdict =
        kf_resource_scope(call, resource->resource_type, resource->resource_name, &scope);
    const kf_topic_t *topic = kf_image_topic(call->image, resource->resource_name);

    if (verdict.error_code == KF_NONE) {
        *KF_PUSH(command->alterations) =
            (kf_alteration_t){.scope = (int8_t) scope,
                              .topic_id = topic ? topic->record->id : (kf_uuid_t){{0}},
                              .node_id = call->broker->node.options.node_id,
                              .replaces = replace,
                              .edits = resource->configs};
    }

    return verdict;
}

void
kf_alter_resources(kf_call_t *call, kf_edited_resource_array_t resources, bool replace,
                   bool validate_only, kf_altered_resource_array_t *results)
{
    kf_command_t command = {.validate_only = validate_only};
    state_t     *state = call->state = kf_call_alloc(call, 1, sizeof(*state));
    size_t       edit_count = 0;

    if (state == NULL
        || !KF_RESERVE(call, *results, kf_altered_resource, resources.count)) {
        return;
    }

    KF_EACH (resource, resources) {
        edit_count += resource->configs.count;
        *KF_PUSH(*results) = (kf_altered_resource_t){
            KF_POLICY_VIOLATION, kf_str("the request alters too much at once; split it"),
            resource->resource_type, resource->resource_name};
    }

    if (resources.count > KF_MAX_CONFIG_RESOURCES || edit_count > KF_MAX_CONFIG_EDITS) {
        kf_call_reply(call);
        return;
    }

    const kf_mention_t *mentions = find_repeats(call, resources, edit_count);

    if (mentions == NULL
        || !KF_RESERVE(call, command.alterations, kf_alteration, resources.count)) {
        return;
    }

    for (int32_t i = 0, key = resources.count; i < resources.count;
         key += resources.items[i++].configs.count) {
        kf_verdict_t verdict =
            mentions[i].repeated ? kf_refusal(
                KF_INVALID_REQUEST, "the request names this resource more than once")
                                 : check_form(&resources.items[i], &mentions[key]);

        verdict = verdict.error_code
                      ? verdict
                      : add_alteration(call, &resources.items[i], replace, &command);
        results->items[i].error_code = verdict.error_code;
        results->items[i].error_message = verdict.message;
    }

    *state = (state_t){results, validate_only};
    kf_call_command(call, &command, ALTER_TIMEOUT_MS, answer);
}
