/*
 * One answer of kafka_status.  The event loop has each broker canvassed, and then a
 * thread makes the view and writes it out.
 */

#ifndef KF_STATUS_H
#define KF_STATUS_H

#include "status/view.h"

typedef enum {
    KF_STATUS_METRICS,
    KF_STATUS_JSON
} kf_status_format_t;

/* A broker or a proxy, as the host finds it now. */
typedef struct {
    const char       *name;
    const kf_tally_t *tally;
    const char       *problem; /* NULL if it is ready */

    bool               is_proxy;
    kf_upstream_view_t upstream;

    /* Zero unless it is a broker that serves. */
    kf_node_t    *node;
    kf_mailbox_t *groups;
    size_t       *visits; /* the node does not leave while this is above 0 */

    kf_canvass_t canvass;
} kf_watched_t;

typedef struct kf_status kf_status_t;

/* The host zeroes it, sets the first group of fields, and keeps it until `done`. */
struct kf_status {
    kf_status_format_t format;
    kf_threads_t      *threads;
    KF_ARRAY_OF(kf_watched_t) services;
    void (*done)(kf_status_t *status);

    char       *text; /* the host's to free(); NULL if it has failed */
    size_t      len;
    const char *failure;

    int64_t    now_ms;
    int64_t    wall_ms;
    kf_timer_t timer;
    kf_task_t  task;
};

/* `done` never comes from inside this call. */
void kf_status_start(kf_status_t *status);

#endif
