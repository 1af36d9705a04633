/*
 * The coordinator duty: the host of the state machine (coordinator.h), on the event loop.
 * It loads the partitions of __consumer_offsets that this node leads, takes requests from
 * the mailbox, and holds each answer until the records before it are replicated.  Threads
 * do the reading and the writing; the wait for followers is a watch for each partition.
 *
 * All its state comes from the log, so a reload, a crash and a failover are alike.
 */

#ifndef KF_GROUP_DUTY_H
#define KF_GROUP_DUTY_H

#include "group/coordinator.h"
#include "group/shard.h"
#include "node/mailbox.h"
#include "node/node.h"

typedef TAILQ_HEAD(, kf_visit) kf_visit_queue_t;

typedef struct {
    kf_node_t *node;
    bool       on_duty;
    bool       retiring;
    int64_t    retire_by_ms;
    bool       stale; /* the machine must be made anew, once no thread works for it */
    kf_desk_t  desk;
    kf_timer_t timer;

    kf_coordinator_t *machine;
    kf_uuid_t         topic_id; /* of __consumer_offsets; zero while there is none */
    int64_t           image_index;
    int64_t           hold_until_ms; /* requests wait for the first load until then */
    int64_t           full_reported_ms;
    kf_shard_array_t  shards;

    kf_visit_queue_t early;       /* not yet put to the machine */
    kf_visit_queue_t parked;      /* in the machine */
    kf_visit_queue_t held;        /* answered, and waiting for the high watermark */
    size_t           visit_bytes; /* of all three */

    kf_task_t    writer;
    bool         writing;
    size_t       unwritten; /* bytes */
    kf_task_t    loader;
    kf_shard_t  *loading;
    _Atomic bool cancelled;
} kf_group_duty_t;

/* Takes the duty if it is free, and acts on what has happened. */
void kf_group_duty_tend(kf_group_duty_t *duty);

/* For an exiting worker, until it gives true. */
bool kf_group_duty_retire(kf_group_duty_t *duty);

#endif
