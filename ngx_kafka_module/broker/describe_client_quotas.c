#include "broker/call.h"

void
kf_describe_client_quotas(kf_call_t *call,
    const kf_describe_client_quotas_request_t *in,
    kf_describe_client_quotas_response_t *out)
{
    (void) in;
    (void) out;

    kf_call_fail(call, "this broker does not store credentials or quotas");
}
