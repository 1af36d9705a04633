/*
 * The filters are matched here, and the controller is told which ACLs to delete.  So the
 * list of matches is the same however often the controller has to be asked.
 */

#include "broker/catalog.h"
#include "broker/catch_up.h"

/* Filters may overlap, and each lists all that it matches. */
#define MAX_LISTED (10 * KF_MAX_CATALOG_EDITS)

typedef struct {
    kf_image_t    *image; /* held, since the reply borrows from it */
    bool          *is_doomed;
    kf_acl_array_t doomed;
    int32_t        listed;
    int32_t        next; /* filter */
} state_t;

static void
refuse_all(kf_call_t *call, kf_error_t error, kf_str_t message)
{
    kf_delete_acls_response_t *out = call->req->out;

    KF_EACH (result, out->filter_results) {
        *result = (kf_acl_filter_result_t){error, .error_message = message};
    }

    kf_call_reply(call);
}

static void
answer(kf_call_t *call)
{
    const kf_outcome_t *outcome = kf_call_outcome(call);

    if (outcome != NULL && outcome->error_code != KF_NONE) {
        refuse_all(call, outcome->error_code, outcome->message);

    } else if (outcome != NULL) {
        kf_call_reply(call);
    }
}

/* False ends the call. */
static bool
match(kf_call_t *call, const kf_acl_query_t *query, kf_deleted_acl_array_t *matches)
{
    state_t       *state = call->state;
    kf_acl_array_t all = state->image->catalog.acls, acls = kf_acl_candidates(all, query);
    int32_t        count = 0, more_doomed = 0;

    KF_EACH (acl, acls) {
        if (kf_acl_matches(acl, query)) {
            count++;
            more_doomed += !state->is_doomed[acl - all.items];
        }
    }

    state->listed += count;
    call->spent += acls.count * sizeof(kf_acl_t);

    if (state->doomed.count + more_doomed > KF_MAX_CATALOG_EDITS
        || state->listed > MAX_LISTED) {
        refuse_all(call, KF_INVALID_REQUEST,
                   kf_str("a request may delete 10,000 ACLs at most, and match 100,000; "
                          "narrow its filters"));
        return false;
    }

    if (!KF_RESERVE(call, *matches, kf_deleted_acl, count)) {
        return false;
    }

    KF_EACH (acl, acls) {
        if (!kf_acl_matches(acl, query)) {
            continue;
        }

        *KF_PUSH(*matches) = (kf_deleted_acl_t){.resource_type = acl->resource_type,
                                                .resource_name = acl->name,
                                                .pattern_type = acl->pattern_type,
                                                .principal = acl->principal,
                                                .host = acl->host,
                                                .operation = acl->operation,
                                                .permission_type = acl->permission_type};

        if (!state->is_doomed[acl - all.items]) {
            state->is_doomed[acl - all.items] = true;
            *KF_PUSH(state->doomed) = *acl;
        }
    }

    return true;
}

static void
match_filters(kf_call_t *call)
{
    const kf_delete_acls_request_t *in = call->req->in;
    kf_delete_acls_response_t      *out = call->req->out;
    state_t                        *state = call->state;

    for (; state->next < in->filters.count; state->next++) {
        kf_acl_query_t          query = KF_ACL_QUERY(&in->filters.items[state->next]);
        kf_acl_filter_result_t *result = &out->filter_results.items[state->next];

        if (kf_call_abandoned(call)) {
            kf_call_fail(call, NULL);
            return;
        }

        if (kf_call_yield(call, sizeof(query))) {
            return;
        }

        if (!kf_acl_query_is_known(&query)) {
            result->error_code = KF_INVALID_REQUEST;
            result->error_message = kf_str("the filter's resource type, pattern type, "
                                           "operation or permission is unknown");

        } else if (!match(call, &query, &result->matching_acls)) {
            return;
        }
    }

    kf_call_command(call, &(kf_command_t){.doomed_acls = state->doomed},
                    KF_CATALOG_TIMEOUT_MS, answer);
}

static void
drop_image(kf_call_t *call)
{
    kf_image_drop(((state_t *) call->state)->image);
}

static void
start(kf_call_t *call)
{
    int32_t  count = call->image->catalog.acls.count;
    state_t *state = call->state = kf_call_alloc(call, 1, sizeof(*state));

    if (state == NULL
        || (state->is_doomed = kf_call_alloc(call, count, sizeof(bool))) == NULL
        || !KF_RESERVE(call, state->doomed, kf_acl, MIN(count, KF_MAX_CATALOG_EDITS))) {
        return;
    }

    state->image = kf_image_hold(call->image);
    call->clean_up = drop_image;
    call->step = match_filters;
    match_filters(call);
}

void
kf_delete_acls(kf_call_t *call, const kf_delete_acls_request_t *in,
               kf_delete_acls_response_t *out)
{
    if (!kf_call_catch_up(call)
        || !KF_RESERVE(call, out->filter_results, kf_acl_filter_result,
                       in->filters.count)) {
        return;
    }

    out->filter_results.count = in->filters.count;

    if (!kf_call_serves_acls(call)) {
        refuse_all(call, KF_SECURITY_DISABLED, kf_str(KF_NO_STORED_ACLS));
        return;
    }

    KF_EACH (filter, in->filters) {
        if (kf_acl_has_number(&KF_ACL_QUERY(filter), KF_ACL_UNKNOWN)) {
            kf_call_fail(call, KF_UNKNOWN_ACL_NUMBER);
            return;
        }
    }

    if (in->filters.count > KF_MAX_CATALOG_EDITS) {
        refuse_all(call, KF_POLICY_VIOLATION, kf_str(KF_TOO_MANY_EDITS));
    } else {
        start(call);
    }
}
