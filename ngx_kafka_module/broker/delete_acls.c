#include "broker/call.h"

void
kf_delete_acls(kf_call_t *call, const kf_delete_acls_request_t *in,
               kf_delete_acls_response_t *out)
{
    if (!KF_RESERVE(call, out->filter_results, kf_acl_filter_result, in->filters.count)) {
        return;
    }

    while (out->filter_results.count < in->filters.count) {
        KF_PUSH(out->filter_results)->error_code = KF_SECURITY_DISABLED;
    }

    kf_call_reply(call);
}
