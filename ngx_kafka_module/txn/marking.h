/*
 * Writes one marker into partitions that this node leads, and waits until it is
 * replicated.  A thread appends; those of __consumer_offsets go by way of the group
 * coordinator, which alone writes there.  Only the event loop calls.
 */

#ifndef KF_MARKING_H
#define KF_MARKING_H

#include "coordinator/coordinator.h"
#include "node/mailbox.h"

#define KF_MARKING_MS 5000 /* as long as it waits for followers */

typedef struct kf_target kf_target_t;

/* The owner zeroes it and sets the first group of fields.  They last until it is `done`.
 */
typedef struct {
    kf_node_t             *node;
    kf_mailbox_t          *groups;
    kf_arena_t            *arena;
    const kf_txn_marker_t *marker;
    kf_timer_t            *wake; /* posted when it is done */

    bool               done;
    kf_marker_result_t result; /* in the marker's order */

    KF_ARRAY_OF(kf_target_t) targets;
    KF_ARRAY_OF(kf_error_t *) asked; /* the results that the group coordinator owes */
    kf_question_t question;
    kf_task_t     writer;
    bool          writing;
    _Atomic bool  cancelled;
    int64_t       give_up_ms;
    kf_timer_t    turn;
} kf_marking_t;

/* By the node's image as it is.  False without memory, and then it is over. */
bool kf_marking_start(kf_marking_t *marking);

/* It is done as soon as its thread is.  What is not known to be replicated gets error 7.
 */
void kf_marking_cancel(kf_marking_t *marking);

#endif
