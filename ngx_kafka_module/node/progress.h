/* Lines in the error log while logs load or partitions move.  The janitor duty calls. */

#ifndef KF_PROGRESS_H
#define KF_PROGRESS_H

#include "node/node.h"

typedef struct {
    int64_t began_ms; /* 0 while there is no such work */
    int64_t reported_ms;
} kf_spell_t;

/* The owner zeroes it. */
typedef struct {
    int64_t    look_ms;
    kf_spell_t loading;
    int64_t    bytes_seen;
    int64_t    bytes_before; /* the spell */
    kf_spell_t moving;
    int64_t    index_seen;
} kf_progress_log_t;

/* On the event loop.  It is `starting` until it has been through the logs once. */
void kf_progress_tend(kf_progress_log_t *progress, kf_node_t *node, bool starting);

#endif
