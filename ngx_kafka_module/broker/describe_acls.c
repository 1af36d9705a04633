#include "broker/call.h"

/* Tools that find no such API give up, where this error lets them go on. */
void
kf_describe_acls(kf_call_t *call, const kf_describe_acls_request_t *in,
                 kf_describe_acls_response_t *out)
{
    (void) in;

    out->error_code = KF_SECURITY_DISABLED;
    out->error_message = kf_str("this listener has no authorizer");
    kf_call_reply(call);
}
