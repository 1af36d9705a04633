/*
 * Takes this node's census.  The event loop asks the group coordinator, and then a thread
 * looks at every log, with no lock.
 */

#ifndef KF_CENSUS_H
#define KF_CENSUS_H

#include "group/summary.h"
#include "node/mailbox.h"

#include "protocol/schema_structs.h"
#include "status/census.def"
#include "protocol/schema_end.h"

#define KF_MAX_GROUP_ROWS 10000

typedef struct kf_census_taker kf_census_taker_t;

/* The owner zeroes it and sets the first group of fields.  Until `done` it keeps the node
 * from leaving, and lets the arena alone. */
struct kf_census_taker {
    kf_node_t    *node;
    kf_mailbox_t *groups; /* NULL if they are not wanted */
    kf_arena_t   *arena;
    void (*done)(kf_census_taker_t *taker);

    kf_census_t *census; /* NULL without memory or a thread */

    kf_question_t question;
    kf_timer_t    timer;
    kf_task_t     task;
    kf_image_t   *image;
};

/* On the peer port. */
extern const kf_api_t kf_census_api;

/* `done` comes within a second or so, and never from inside this call. */
void kf_census_take(kf_census_taker_t *taker);

#endif
