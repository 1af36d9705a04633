#include "broker/catalog.h"

static bool
is_resource_of(const kf_acl_resource_t *resource, const kf_acl_t *acl)
{
    return resource != NULL && resource->resource_type == acl->resource_type
           && resource->pattern_type == acl->pattern_type
           && kf_str_compare(resource->resource_name, acl->name) == 0;
}

/* The ACLs of a resource lie side by side.  False ends the call. */
static bool
list(kf_call_t *call, const kf_acl_query_t *query, kf_acl_resource_array_t *resources)
{
    kf_acl_array_t           acls = kf_acl_candidates(call->image->catalog.acls, query);
    kf_described_acl_array_t all = {0};
    kf_acl_resource_t       *resource = NULL;
    int32_t                  count = 0;

    KF_EACH (acl, acls) {
        count += kf_acl_matches(acl, query);
    }

    if (!KF_RESERVE(call, *resources, kf_acl_resource, count)
        || !KF_RESERVE(call, all, kf_described_acl, count)) {
        return false;
    }

    KF_EACH (acl, acls) {
        if (!kf_acl_matches(acl, query)) {
            continue;
        }

        if (!is_resource_of(resource, acl)) {
            resource = KF_PUSH(*resources);
            *resource =
                (kf_acl_resource_t){acl->resource_type, acl->name, acl->pattern_type,
                                    .acls.items = all.items + all.count};
        }

        *KF_PUSH(all) = (kf_described_acl_t){acl->principal, acl->host, acl->operation,
                                             acl->permission_type};
        resource->acls.count++;
    }

    call->spent += acls.count * sizeof(kf_acl_t);

    return true;
}

void
kf_describe_acls(kf_call_t *call, const kf_describe_acls_request_t *in,
                 kf_describe_acls_response_t *out)
{
    kf_acl_query_t query = KF_ACL_QUERY(in);

    /* Tools that find no such API give up, where this error lets them go on. */
    if (!kf_call_serves_acls(call)) {
        out->error_code = KF_SECURITY_DISABLED;
        out->error_message = kf_str(KF_NO_STORED_ACLS);
        kf_call_reply(call);

    } else if (kf_acl_has_number(&query, KF_ACL_UNKNOWN)) {
        kf_call_fail(call, KF_UNKNOWN_ACL_NUMBER);

    } else if (list(call, &query, &out->resources)) {
        out->error_message = kf_str("");
        kf_call_reply(call);
    }
}
