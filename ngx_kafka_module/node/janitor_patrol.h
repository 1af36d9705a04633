/*
 * A patrol takes retention, or compaction, through all partitions.  Each has a task of
 * its own beside the janitor's round, and gives its thread back every 50 ms or so.  So it
 * delays no sync or load however small the pool is, and can be stopped at once.
 *
 * The event loop calls, while it holds the janitor duty.
 */

#ifndef KF_JANITOR_PATROL_H
#define KF_JANITOR_PATROL_H

#include "node/node.h"
#include "storage/trim.h"

typedef enum {
    KF_PATROL_RETENTION,
    KF_PATROL_COMPACTION,
    KF_PATROLS
} kf_patrol_kind_t;

typedef struct {
    kf_node_t       *node;
    kf_patrol_kind_t kind;
    bool             working;
    int64_t          ended_ms; /* the last tour; monotonic */
    _Atomic bool     stopping;

    /* The tour in progress: the thread's while it is `working`. */
    kf_task_t      task;
    kf_image_t    *image;
    bool           touring;
    bool           waiting; /* for a busy log, until the next call of kf_patrol_tend() */
    bool           again;   /* a pass was made, and may have left more to do */
    int32_t        topic;
    int32_t        partition;
    unsigned       tries;
    kf_cleaning_t *cleaning;
    kf_uuid_t      cleaning_topic;
    size_t         map_bytes;
} kf_patrol_t;

/* Starts a tour if one is due, or goes on with one that waited. */
void kf_patrol_tend(kf_patrol_t *patrol, kf_node_t *node, kf_patrol_kind_t kind);

/* For an exiting worker, until it gives true. */
bool kf_patrol_stop(kf_patrol_t *patrol);

#endif
