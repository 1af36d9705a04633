/*
 * The controller duty, on the event loop: it runs the quorum, registers the node, and
 * takes the workers' commands through kf_decide() and the metadata log, one at a time.
 */

#ifndef KF_CONTROLLER_H
#define KF_CONTROLLER_H

#include "controller/decide.h"
#include "controller/replica.h"
#include "node/mailbox.h"

typedef struct {
    kf_node_t   *node;
    bool         on_duty;
    bool         leading;
    bool         retiring;
    kf_quorum_t *quorum;
    kf_replica_t replica;
    int64_t      committed_index;
    int64_t      term;
    int64_t      restart_ms;
    bool         broken; /* the quorum failed, and has not led since */

    kf_desk_t     desk;
    bool          proposing;
    kf_letter_t  *letter; /* whose change is proposed; NULL for the registration */
    kf_decision_t decision;
    size_t        waiting_count;
    STAILQ_HEAD(, kf_letter) waiting;
} kf_controller_t;

/* Takes the duty if it is free, and acts on what has happened. */
void kf_controller_tend(kf_controller_t *controller);

/* For an exiting worker, until it gives true. */
bool kf_controller_retire(kf_controller_t *controller);

/* The process is about to end: waits for the quorum's thread. */
void kf_controller_halt(kf_controller_t *controller);

#endif
