/*
 * The controller duty, on the event loop.  It runs the quorum.  While that leads, it
 * takes commands through kf_decide() and the metadata log, one at a time; otherwise it
 * passes its workers' commands to the node that does.
 *
 *   controller.c  the duty, the quorum's life, and the queue of commands
 *   lead.c        what a leader decides, asked or not
 *   forward.c     what the others do with a command
 */

#ifndef KF_CONTROLLER_H
#define KF_CONTROLLER_H

#include "controller/decide.h"
#include "controller/fellows.h"
#include "node/mailbox.h"

/* All monotonic. */
typedef struct {
    int64_t  leading_since_ms;
    int64_t  housekeeping_ms;
    int64_t  thorough_ms;
    int64_t  rebalance_ms;
    int64_t  membership_ms;
    int64_t  kept_index; /* of the image that housekeeping has been through */
    uint32_t refusal;    /* a checksum of the last that was logged */
    int64_t  quiet_until_ms;
} kf_agenda_t;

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
    bool         broken; /* the quorum failed, and has not worked since */

    kf_fellows_t fellows;
    uint64_t     leader; /* the raft id of another that leads, or 0 */
    int64_t      led_ms; /* when a leader was last in reach */
    int64_t      forward_ms;
    bool         reported_leaderless;
    kf_agenda_t  agenda;

    kf_desk_t     desk;
    bool          proposing;
    kf_letter_t  *letter; /* whose change is proposed; NULL for one of its own */
    kf_decision_t decision;
    size_t        waiting_count;
    STAILQ_HEAD(, kf_letter) waiting;
} kf_controller_t;

/* A command between nodes, on the peer port. */
extern const kf_api_t kf_command_api;

/* Takes the duty if it is free, and acts on what has happened. */
void kf_controller_tend(kf_controller_t *controller);

/* For an exiting worker, until it gives true. */
bool kf_controller_retire(kf_controller_t *controller);

/* The process is about to end: waits for the quorum's thread. */
void kf_controller_halt(kf_controller_t *controller);

/* The rest is for the three files. */

kf_letter_t *kf_controller_next_letter(kf_controller_t *controller);
void         kf_controller_put_back(kf_controller_t *controller, kf_letter_t *letter);
void         kf_controller_turn_away(kf_letter_t *letter, const char *problem);
void         kf_controller_break_down(kf_controller_t *controller, const char *problem);
void         kf_controller_mend(kf_controller_t *controller);

/* Each works through the queue, as far as it can now. */
void kf_controller_lead(kf_controller_t *controller);
void kf_controller_forward(kf_controller_t *controller);

void kf_controller_begin_leading(kf_controller_t *controller);
void kf_controller_follow(kf_controller_t *controller, uint64_t leader);

#endif
