/*
 * The coordinator duty's requests, from the mailbox to the machine: how much memory they
 * may take while they wait, and how many get in at a turn.  Only the event loop calls.
 */

#ifndef KF_INTAKE_H
#define KF_INTAKE_H

#include "coordinator/duty.h"

/* The desk's `deliver`.  It queues the letter as `early`, or answers or drops it. */
void kf_intake_deliver(kf_desk_t *desk, kf_letter_t *letter);

/* Puts early ones to the machine.  True if it has left some for its next turn. */
bool kf_intake_put(kf_coordinator_duty_t *duty);

/* Drops the early ones.  Their askers turn to the next holder. */
void kf_intake_drop(kf_coordinator_duty_t *duty);

#endif
