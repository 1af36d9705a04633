#include "broker/catalog.h"

enum {
    MATCH_NAME,
    MATCH_DEFAULT,
    MATCH_EITHER
};

/* Each is NULL unless the request has a component of that type. */
typedef struct {
    const kf_quota_component_t *user, *client_id, *ip;
    bool                        strict;
} filter_t;

static kf_verdict_t
add_component(filter_t *filter, const kf_quota_component_t *component)
{
    kf_str_t                     type = component->entity_type;
    const kf_quota_component_t **place = kf_str_is(type, KF_ENTITY_USER) ? &filter->user
                                         : kf_str_is(type, KF_ENTITY_CLIENT_ID)
                                             ? &filter->client_id
                                         : kf_str_is(type, KF_ENTITY_IP) ? &filter->ip
                                                                         : NULL;

    if (place == NULL) {
        return kf_refusal(type.len ? KF_UNSUPPORTED_VERSION : KF_INVALID_REQUEST,
                          "an entity type is none of user, client-id and ip");
    }

    if (*place != NULL) {
        return kf_refusal(KF_INVALID_REQUEST, "the filter has an entity type twice");
    }

    if (component->match_type < MATCH_NAME || component->match_type > MATCH_EITHER) {
        return kf_refusal(KF_INVALID_REQUEST, "a match type is unknown");
    }

    if ((component->match_type == MATCH_NAME) != (component->match.data != NULL)) {
        return kf_refusal(KF_INVALID_REQUEST,
                          "an exact match needs a name, and no other match takes one");
    }

    *place = component;

    return (kf_verdict_t){0};
}

static kf_verdict_t
read_filter(filter_t *filter, kf_quota_component_array_t components)
{
    KF_EACH (component, components) {
        kf_verdict_t verdict = add_component(filter, component);

        if (verdict.error_code != KF_NONE) {
            return verdict;
        }
    }

    if (filter->ip != NULL && components.count > 1) {
        return kf_refusal(KF_INVALID_REQUEST,
                          "a filter cannot have ip together with user or client-id");
    }

    return (kf_verdict_t){0};
}

static bool
part_matches(const kf_quota_component_t *wanted, bool strict, int8_t part, kf_str_t name)
{
    if (wanted == NULL) {
        return !strict || part == KF_ENTITY_ABSENT;
    }

    switch (wanted->match_type) {
    case MATCH_NAME:
        return part == KF_ENTITY_NAMED && kf_str_compare(name, wanted->match) == 0;
    case MATCH_DEFAULT:
        return part == KF_ENTITY_DEFAULT;
    default:
        return part != KF_ENTITY_ABSENT;
    }
}

static bool
matches(const filter_t *filter, const kf_quota_t *quota)
{
    return filter->ip == NULL
           && part_matches(filter->user, filter->strict, quota->user_part, quota->user)
           && part_matches(filter->client_id, filter->strict, quota->client_part,
                           quota->client_id);
}

/* False ends the call. */
static bool
describe(kf_call_t *call, kf_quota_t *quota, kf_described_quota_t *entry)
{
    if (!kf_quota_entity(call, quota, &entry->entity)
        || !KF_RESERVE(call, entry->values, kf_quota_value, KF_QUOTA_KEY_COUNT)) {
        return false;
    }

    for (const kf_quota_key_t *rate = kf_quota_keys;
         rate < kf_quota_keys + KF_QUOTA_KEY_COUNT; rate++) {
        if (*kf_rate_of(quota, rate) != 0) {
            *KF_PUSH(entry->values) =
                (kf_quota_value_t){kf_str(rate->key), *kf_rate_of(quota, rate)};
        }
    }

    return true;
}

void
kf_describe_client_quotas(kf_call_t *call, const kf_describe_client_quotas_request_t *in,
                          kf_describe_client_quotas_response_t *out)
{
    kf_quota_array_t quotas = call->image->catalog.quotas;
    filter_t         filter = {.strict = in->strict};
    kf_verdict_t     verdict = read_filter(&filter, in->components);
    int32_t          count = 0;

    if (verdict.error_code != KF_NONE) {
        out->error_code = verdict.error_code;
        out->error_message = verdict.message;
        out->entries.is_null = true;
        kf_call_reply(call);
        return;
    }

    KF_EACH (quota, quotas) {
        count += matches(&filter, quota);
    }

    if (!KF_RESERVE(call, out->entries, kf_described_quota, count)) {
        return;
    }

    KF_EACH (quota, quotas) {
        if (matches(&filter, quota) && !describe(call, quota, KF_PUSH(out->entries))) {
            return;
        }
    }

    out->error_message = kf_str("");
    call->spent += quotas.count * sizeof(kf_quota_t);
    kf_call_reply(call);
}
