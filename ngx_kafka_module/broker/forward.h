/* A request's way to one of this node's coordinators, and its answer's way back. */

#ifndef KF_BROKER_FORWARD_H
#define KF_BROKER_FORWARD_H

#include "broker/call.h"

/* Completes the envelope with the request, and goes on with `then`. */
void kf_call_forward(kf_call_t *call, kf_duty_t duty, kf_envelope_t envelope,
                     kf_step_t then);

/* For that step.  NULL while it must wait, or if it has ended the call. */
const kf_return_envelope_t *kf_forward_returned(kf_call_t *call);

/* Makes the envelope's body the response.  False ends the call. */
bool kf_forward_take(kf_call_t *call, const kf_return_envelope_t *envelope);

/* A step that replies with whatever comes back. */
void kf_forward_reply(kf_call_t *call);

#endif
