#include "broker/catalog.h"

static void
answer_rest(kf_call_t *call, kf_error_t error, kf_str_t message)
{
    kf_create_acls_response_t *out = call->req->out;

    KF_REFUSE_REST(out->results, error, error ? message : kf_str(""));
    kf_call_reply(call);
}

static void
answer(kf_call_t *call)
{
    const kf_outcome_t *outcome = kf_call_outcome(call);

    if (outcome != NULL) {
        answer_rest(call, outcome->error_code, outcome->message);
    }
}

static kf_acl_t
acl_of(const kf_acl_creation_t *creation)
{
    return (kf_acl_t){creation->resource_type,  creation->resource_pattern_type,
                      creation->resource_name,  creation->principal,
                      creation->host,           creation->operation,
                      creation->permission_type};
}

/* What Kafka holds against the whole request.  False ends the call. */
static bool
check_request(kf_call_t *call, kf_acl_creation_array_t creations)
{
    bool has_filter = false;

    if (!kf_call_serves_acls(call)) {
        answer_rest(call, KF_SECURITY_DISABLED, kf_str(KF_NO_STORED_ACLS));
        return false;
    }

    KF_EACH (creation, creations) {
        kf_acl_t acl = acl_of(creation);

        if (kf_acl_has_number(&acl, KF_ACL_UNKNOWN)) {
            kf_call_fail(call, KF_UNKNOWN_ACL_NUMBER);
            return false;
        }

        has_filter |=
            kf_acl_has_number(&acl, KF_ACL_ANY) || acl.pattern_type == KF_ACL_MATCH;
    }

    if (has_filter) {
        answer_rest(call, KF_UNKNOWN_SERVER_ERROR,
                    kf_str("an ACL of the request has ANY or MATCH, which are only for "
                           "filters"));
        return false;
    }

    if (creations.count > KF_MAX_CATALOG_EDITS) {
        answer_rest(call, KF_POLICY_VIOLATION, kf_str(KF_TOO_MANY_EDITS));
        return false;
    }

    return true;
}

void
kf_create_acls(kf_call_t *call, const kf_create_acls_request_t *in,
               kf_create_acls_response_t *out)
{
    int32_t      count = in->creations.count;
    kf_command_t command = {0};

    if (!KF_RESERVE(call, out->results, kf_created_acl, count)) {
        return;
    }

    out->results.count = count;

    if (!check_request(call, in->creations)
        || !KF_RESERVE(call, command.acls, kf_acl, count)) {
        return;
    }

    for (int32_t i = 0; i < count; i++) {
        kf_acl_t    acl = acl_of(&in->creations.items[i]);
        const char *problem = kf_acl_problem(&acl);

        if (problem == NULL) {
            *KF_PUSH(command.acls) = acl;
        } else {
            out->results.items[i] =
                (kf_created_acl_t){KF_INVALID_REQUEST, kf_str(problem)};
        }
    }

    kf_call_command(call, &command, KF_CATALOG_TIMEOUT_MS, answer);
}
