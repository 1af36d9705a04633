#include "broker/call.h"

void
kf_create_acls(kf_call_t *call, const kf_create_acls_request_t *in,
               kf_create_acls_response_t *out)
{
    if (!KF_RESERVE(call, out->results, kf_created_acl, in->creations.count)) {
        return;
    }

    while (out->results.count < in->creations.count) {
        KF_PUSH(out->results)->error_code = KF_SECURITY_DISABLED;
    }

    kf_call_reply(call);
}
