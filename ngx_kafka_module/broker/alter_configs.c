#include "broker/catch_up.h"
#include "broker/configs.h"

void
kf_alter_configs(kf_call_t *call, const kf_alter_configs_request_t *in,
                 kf_alter_configs_response_t *out)
{
    kf_edited_resource_array_t resources = {0};

    if (!kf_call_catch_up(call)
        || !KF_RESERVE(call, resources, kf_edited_resource, in->resources.count)) {
        return;
    }

    KF_EACH (wanted, in->resources) {
        kf_edited_resource_t *resource = KF_PUSH(resources);

        resource->resource_type = wanted->resource_type;
        resource->resource_name = wanted->resource_name;

        if (!KF_RESERVE(call, resource->configs, kf_config_edit, wanted->configs.count)) {
            return;
        }

        KF_EACH (pair, wanted->configs) {
            *KF_PUSH(resource->configs) =
                (kf_config_edit_t){pair->name, KF_EDIT_SET, pair->value};
        }
    }

    kf_alter_resources(call, resources, true, in->validate_only, &out->responses);
}
