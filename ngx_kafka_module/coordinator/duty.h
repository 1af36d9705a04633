/*
 * A coordinator's duty: the host of its state machine (coordinator.h), on the event loop.
 * It loads the partitions of the machine's topic that this node leads, takes requests
 * from the mailbox, and holds each answer until the records before it are replicated.
 * Threads do the reading and the writing; the wait for followers is a watch for each
 * partition.
 *
 * All its state comes from the log, so a reload, a crash and a failover are alike.
 */

#ifndef KF_COORDINATOR_DUTY_H
#define KF_COORDINATOR_DUTY_H

#include "coordinator/coordinator.h"
#include "coordinator/shard.h"
#include "node/mailbox.h"
#include "node/node.h"

typedef TAILQ_HEAD(, kf_visit) kf_visit_queue_t;

typedef struct kf_coordinator_duty kf_coordinator_duty_t;

/* The owner zeroes it, and sets the first group of fields. */
struct kf_coordinator_duty {
    kf_node_t          *node;
    kf_duty_t           office;
    const kf_machine_t *kind;

    /* May be NULL.  In each turn, when the machine can take events; gives a deadline. */
    int64_t (*attend)(kf_coordinator_duty_t *duty);

    bool       on_duty;
    bool       retiring;
    int64_t    retire_by_ms;
    bool       stale; /* the machine must be made anew, once no thread works for it */
    kf_desk_t  desk;
    kf_timer_t timer;

    kf_coordinator_t *machine;
    kf_uuid_t         topic_id; /* zero while there is none */
    int64_t           image_index;
    int64_t           hold_until_ms; /* requests wait for the first load until then */
    int64_t           quiet_until_ms[KF_SHORTAGE_COUNT];
    kf_shard_array_t  shards;

    kf_visit_queue_t early;       /* not yet put to the machine */
    kf_visit_queue_t parked;      /* in the machine */
    kf_visit_queue_t held;        /* answered, and waiting for the high watermark */
    size_t           visit_bytes; /* of all three */
    kf_holdings_t    visit_holdings;

    kf_task_t    writer;
    bool         writing;
    size_t       unwritten; /* bytes */
    kf_task_t    loader;
    kf_shard_t  *loading;
    _Atomic bool cancelled;
};

/* Takes the duty if it is free, and acts on what has happened. */
void kf_coordinator_duty_tend(kf_coordinator_duty_t *duty);

/* After an event of `attend`'s own: takes its effects.  It may leave the duty `stale`. */
void kf_coordinator_duty_settle(kf_coordinator_duty_t *duty, bool succeeded);

/* For an exiting worker, until it gives true. */
bool kf_coordinator_duty_retire(kf_coordinator_duty_t *duty);

#endif
