/*
 * A request's way between the session and its service.  Going in, it waits for the
 * service, the login and the guard.  Coming out, it passes the guard, the quotas and the
 * audit log.
 */

#ifndef KF_GATE_H
#define KF_GATE_H

#include "session/request.h"

void kf_gate_enter(kf_request_t *req);

#endif
