/*
 * The janitor duty: everything about the logs that no request asks for.  It loads them
 * after a start, syncs and checkpoints them when they are due, forgets expired producers,
 * removes the files of deleted topics, and makes a stop clean.  Its patrols see to
 * retention and compaction.
 *
 * The event loop calls; the work is a round through all partitions, in a thread.
 */

#ifndef KF_JANITOR_H
#define KF_JANITOR_H

#include "node/janitor_patrol.h"
#include "node/progress.h"

typedef struct {
    kf_node_t *node;
    bool       on_duty;
    bool       working;
    bool       finished; /* the last round is over */
    int64_t    seen_index;
    int64_t    next_round_ms; /* this and the next two are by the wall clock */
    int64_t    next_sweep_ms;
    int64_t    next_expiry_ms;
    int64_t    stop_by_ms;

    bool              loaded; /* a round has been through the logs */
    kf_patrol_t       patrols[KF_PATROLS];
    kf_progress_log_t progress;

    /* The round in progress. */
    kf_task_t    task;
    kf_image_t  *image;
    bool         sweep;
    bool         expire;
    bool         last;
    bool         settled; /* the file system was synced as a whole */
    int64_t      settle_by_ms;
    bool         overdue;   /* so the remaining logs are only synced */
    kf_uuid_t    clean_run; /* to put on record if the last round leaves nothing undone */
    int64_t      retry_ms;  /* 0 if nothing was left undone */
    _Atomic bool interrupted;
} kf_janitor_t;

/* Takes the duty if it is free, and starts a round if one is due. */
void kf_janitor_tend(kf_janitor_t *janitor);

/*
 * For an exiting worker, until it gives true.  `drained` says that its requests are over.
 * With no successor, the duty's holder waits for the other workers and syncs everything.
 */
bool kf_janitor_retire(kf_janitor_t *janitor, bool drained);

#endif
