/*
 * Asks a request's authorizer, on the event loop.  With no authorizer all is allowed.
 *
 * An authorizer may answer later, so callers work in passes.  In a pass, a question that
 * has no answer yet counts as allowed.  kf_verdicts_settled() ends the pass: if it gives
 * false, throw away all that the pass concluded, and run it again when `wake` fires.  The
 * request remembers every answer that came late.
 */

#ifndef KF_VERDICTS_H
#define KF_VERDICTS_H

#include "kafka_plugin.h"
#include "session/request.h"

#define KF_CLUSTER_NAME kf_str("kafka-cluster")

/* A denial goes to the audit log. */
bool kf_may(kf_request_t *req, kafka_operation_t operation, kafka_resource_t resource,
            kf_str_t name);

/* A denial does not: for filtering a listing, and for the first of two ways in. */
bool kf_may_quietly(kf_request_t *req, kafka_operation_t operation,
                    kafka_resource_t resource, kf_str_t name);

/* On any resource of that type?  A denial goes to the audit log. */
bool kf_may_any(kf_request_t *req, kafka_operation_t operation,
                kafka_resource_t resource);

/*
 * If the connection is closing, the request may be given up instead: `wake` fires, and
 * kf_verdicts_abandoned() says that the caller must fail the request.
 */
bool kf_verdicts_settled(kf_request_t *req, kf_timer_t *wake);
bool kf_verdicts_abandoned(const kf_request_t *req);

void kf_verdicts_free(kf_request_t *req);

#endif
