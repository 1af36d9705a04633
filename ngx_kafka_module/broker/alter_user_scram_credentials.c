#include "broker/call.h"

void
kf_alter_user_scram_credentials(kf_call_t *call,
    const kf_alter_user_scram_credentials_request_t *in,
    kf_alter_user_scram_credentials_response_t *out)
{
    (void) in;
    (void) out;

    kf_call_fail(call, "this broker does not store credentials or quotas");
}
