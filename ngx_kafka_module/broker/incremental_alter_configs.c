#include "broker/catch_up.h"
#include "broker/configs.h"

void
kf_incremental_alter_configs(kf_call_t                                    *call,
                             const kf_incremental_alter_configs_request_t *in,
                             kf_incremental_alter_configs_response_t      *out)
{
    if (kf_call_catch_up(call)) {
        kf_alter_resources(call, in->resources, false, in->validate_only,
                           &out->responses);
    }
}
