/* The APIs that read and alter settings. */

#include "protocol/names.h"
#include "session/screen.h"

#define UNKNOWN_TYPE kf_str("a resource's type is unknown")

/* The resource whose ACLs decide on settings of that type, or 0. */
static kafka_resource_t
keeper_of(int8_t type)
{
    switch (type) {
    case KF_RESOURCE_TOPIC:
        return KAFKA_TOPIC;
    case KF_RESOURCE_GROUP:
        return KAFKA_GROUP;
    case KF_RESOURCE_BROKER:
    case KF_RESOURCE_LOGGER:
    case KF_RESOURCE_CLIENT_METRICS:
        return KAFKA_CLUSTER;
    default:
        return 0;
    }
}

static kf_error_t
check_resource(kf_guard_t *guard, kafka_operation_t operation, int8_t type, kf_str_t name)
{
    kafka_resource_t keeper = keeper_of(type);

    if (keeper == 0) {
        return KF_INVALID_REQUEST;
    }

    return kf_check(guard, operation, keeper,
                    keeper == KAFKA_CLUSTER ? KF_CLUSTER_NAME : name);
}

kf_guard_status_t
kf_screen_describe_configs(kf_guard_t *guard, kf_describe_configs_request_t *in,
                           kf_describe_configs_response_t *refused)
{
    kf_error_t whole = KF_NONE;

    KF_EACH (resource, in->resources) {
        if (keeper_of(resource->resource_type) == 0) {
            whole = KF_INVALID_REQUEST;
        }
    }

    KF_SIFT (guard, resource, in->resources) {
        kf_error_t error =
            (kf_error_t) (whole
                              ?: check_resource(guard, KAFKA_DESCRIBE_CONFIGS,
                                                resource->resource_type,
                                                resource->resource_name));

        if (error != KF_NONE) {
            KF_REFUSE(resource, refused->results, error, whole ? UNKNOWN_TYPE : KF_DENIED,
                      resource->resource_type, .resource_name = resource->resource_name);
        }
    }

    return kf_pass_rest(guard, in->resources.count);
}

typedef struct {
    kf_altered_resource_array_t *results;
    kf_map_t                     seen[KF_RESOURCE_GROUP + 1]; /* by type */
} refusals_t;

static bool
refuses_change(kf_guard_t *guard, int8_t type, kf_str_t name, refusals_t *refusals)
{
    kf_altered_resource_array_t *results = refusals->results;
    kf_error_t                   error = KF_INVALID_REQUEST;

    /* Loggers can only be altered incrementally. */
    if (type != KF_RESOURCE_LOGGER || guard->req->api->key != KF_API_AlterConfigs) {
        error = check_resource(guard, KAFKA_ALTER_CONFIGS, type, name);
    }

    if (error == KF_NONE) {
        return false;
    }

    guard->refused_some = true;

    if (error == KF_INVALID_REQUEST) {
        KF_APPEND(guard, *results, error, UNKNOWN_TYPE, type, name);
        return true;
    }

    int32_t *place = kf_note(guard, &refusals->seen[type], name);

    if (*place == 0) {
        KF_APPEND(guard, *results, error, KF_DENIED, type, name);
        *place = results->count;
        return true;
    }

    kf_str_t twice = kf_str("the request names this resource more than once");

    results->items[*place - 1] =
        (kf_altered_resource_t){KF_INVALID_REQUEST, twice, type, name};
    KF_APPEND(guard, *results, KF_INVALID_REQUEST, twice, type, name);

    return true;
}

kf_guard_status_t
kf_screen_alter_configs(kf_guard_t *guard, kf_alter_configs_request_t *in,
                        kf_alter_configs_response_t *refused)
{
    refusals_t refusals = {.results = &refused->responses};

    KF_SIFT (guard, item, in->resources) {
        if (refuses_change(guard, item->resource_type, item->resource_name, &refusals)) {
            KF_DROP(item);
        }
    }

    return kf_pass_rest(guard, in->resources.count);
}

kf_guard_status_t
kf_screen_incremental_alter_configs(kf_guard_t                              *guard,
                                    kf_incremental_alter_configs_request_t  *in,
                                    kf_incremental_alter_configs_response_t *refused)
{
    refusals_t refusals = {.results = &refused->responses};

    KF_SIFT (guard, item, in->resources) {
        if (refuses_change(guard, item->resource_type, item->resource_name, &refusals)) {
            KF_DROP(item);
        }
    }

    return kf_pass_rest(guard, in->resources.count);
}

kf_guard_status_t
kf_screen_list_config_resources(kf_guard_t *guard, kf_list_config_resources_request_t *in,
                                kf_list_config_resources_response_t *refused)
{
    (void) in;
    refused->error_code = kf_check_cluster(guard, KAFKA_DESCRIBE_CONFIGS);

    return kf_pass_unless(refused->error_code);
}
