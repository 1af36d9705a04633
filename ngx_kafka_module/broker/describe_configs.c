#include "broker/configs.h"
#include "metadata/config_describe.h"

#define MAX_KEYS      1000 /* asked of one resource */
#define RESOURCE_COST 4096
#define KEY_COST      1024

static kf_verdict_t
make_query(kf_call_t *call, const kf_wanted_resource_t *wanted, kf_config_query_t *query)
{
    kf_verdict_t      verdict = kf_resource_scope(call, wanted->resource_type,
                                                  wanted->resource_name, &query->scope);
    const kf_topic_t *topic = kf_image_topic(call->image, wanted->resource_name);

    if (verdict.error_code != KF_NONE) {
        return verdict;
    }

    if (wanted->configuration_keys.count > MAX_KEYS) {
        return kf_refusal(KF_INVALID_REQUEST, "ask for 1000 keys at most, or for all");
    }

    if (query->scope == KF_SCOPE_TOPIC && topic == NULL) {
        return kf_refusal(KF_UNKNOWN_TOPIC_OR_PARTITION, "");
    }

    if (query->scope == KF_SCOPE_TOPIC) {
        query->overrides = topic->record->configs;
    }

    return verdict;
}

static void
show_in_force(const kf_topic_t *topic, kf_described_config_array_t entries)
{
    const kf_partition_record_t *first = kf_topic_partition(topic, 0);
    int32_t                      replicas = first->replicas.count - first->adding.count;

    KF_EACH (entry, entries) {
        entry->value =
            kf_topic_config_shown(topic->config, replicas, entry->name, entry->value);

        KF_EACH (synonym, entry->synonyms) {
            synonym->value = kf_topic_config_shown(topic->config, replicas, synonym->name,
                                                   synonym->value);
        }
    }
}

static bool
describe(kf_call_t *call, const kf_wanted_resource_t *wanted,
         kf_described_resource_t *result)
{
    const kf_describe_configs_request_t *in = call->req->in;
    kf_config_query_t                    query = {.broker = call->image->config,
                                                  .keys = wanted->configuration_keys,
                                                  .with_synonyms = in->include_synonyms};

    *result = (kf_described_resource_t){KF_NONE, kf_str(""),
                                        .resource_type = wanted->resource_type,
                                        .resource_name = wanted->resource_name};

    /* These can be given no settings, so they have none. */
    if ((wanted->resource_type == KF_RESOURCE_GROUP
         || wanted->resource_type == KF_RESOURCE_CLIENT_METRICS)
        && wanted->resource_name.len > 0) {
        return true;
    }

    kf_verdict_t verdict = make_query(call, wanted, &query);

    if (verdict.error_code != KF_NONE) {
        result->error_code = verdict.error_code;
        result->error_message = verdict.message;
        return true;
    }

    if (!kf_config_describe(&query, &call->req->arena, &result->configs)) {
        return false;
    }

    if (query.scope == KF_SCOPE_TOPIC) {
        show_in_force(kf_image_topic(call->image, wanted->resource_name),
                      result->configs);
    }

    return true;
}

static void
describe_all(kf_call_t *call)
{
    const kf_describe_configs_request_t *in = call->req->in;
    kf_describe_configs_response_t      *out = call->req->out;

    while (out->results.count < in->resources.count) {
        const kf_wanted_resource_t *wanted = &in->resources.items[out->results.count];
        size_t                      used = call->req->arena.used;

        if (kf_call_yield(call,
                          RESOURCE_COST
                              + KEY_COST * (size_t) wanted->configuration_keys.count)) {
            return;
        }

        if (!describe(call, wanted, KF_PUSH(out->results))) {
            kf_call_fail(call, KF_OVER_MEMORY);
            return;
        }

        call->spent += call->req->arena.used - used;
    }

    kf_call_reply(call);
}

void
kf_describe_configs(kf_call_t *call, const kf_describe_configs_request_t *in,
                    kf_describe_configs_response_t *out)
{
    if (KF_RESERVE(call, out->results, kf_described_resource, in->resources.count)) {
        call->step = describe_all;
        describe_all(call);
    }
}
