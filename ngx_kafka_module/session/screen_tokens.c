/*
 * Delegation tokens, which no right allows: a token belongs to whoever the service logs
 * in as, and its holder would bypass the authorizer.  The error is Kafka's own for a
 * connection that may not ask for tokens.
 */

#include "session/screen.h"

#define REFUSAL KF_DELEGATION_TOKEN_REQUEST_NOT_ALLOWED

kf_guard_status_t
kf_screen_create_delegation_token(kf_guard_t                            *guard,
                                  kf_create_delegation_token_request_t  *in,
                                  kf_create_delegation_token_response_t *refused)
{
    (void) guard, (void) in;
    refused->issue_timestamp_ms = -1;
    refused->expiry_timestamp_ms = -1;
    refused->max_timestamp_ms = -1;

    return kf_pass_unless(refused->error_code = REFUSAL);
}

kf_guard_status_t
kf_screen_renew_delegation_token(kf_guard_t                           *guard,
                                 kf_renew_delegation_token_request_t  *in,
                                 kf_renew_delegation_token_response_t *refused)
{
    (void) guard, (void) in;
    refused->expiry_timestamp_ms = -1;

    return kf_pass_unless(refused->error_code = REFUSAL);
}

kf_guard_status_t
kf_screen_expire_delegation_token(kf_guard_t                            *guard,
                                  kf_expire_delegation_token_request_t  *in,
                                  kf_expire_delegation_token_response_t *refused)
{
    (void) guard, (void) in;
    refused->expiry_timestamp_ms = -1;

    return kf_pass_unless(refused->error_code = REFUSAL);
}

kf_guard_status_t
kf_screen_describe_delegation_token(kf_guard_t                              *guard,
                                    kf_describe_delegation_token_request_t  *in,
                                    kf_describe_delegation_token_response_t *refused)
{
    (void) guard, (void) in;

    return kf_pass_unless(refused->error_code = REFUSAL);
}
