/*
 * The audit trail: one JSON object a line, in one write.  Failed logins and denials go to
 * the error log too, and logins and denials to the tally.  Only the event loop calls.
 */

#ifndef KF_AUDIT_H
#define KF_AUDIT_H

#include "kafka_plugin.h"
#include "session/request.h"

void kf_audit_login(kf_session_t *session, const char *mechanism);

/* `user` is who the client claimed to be, if that is known. */
void kf_audit_failed_login(kf_session_t *session, const char *mechanism, kf_str_t user,
                           const char *reason);

/* `more` denials of this request get no line. */
void kf_audit_denial(const kf_request_t *req, const kafka_access_t *access, size_t more);

/* What was allowed of a request, and its response if it has one, without secrets. */
void kf_audit_change(const kf_request_t *req);

/* A topic that was made because a request named it. */
void kf_audit_creation(const kf_request_t *req, kf_str_t topic);

#endif
