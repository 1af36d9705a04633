/*
 * Waiting for logs to change, on the event loop.  node/wake.c arms and fires watches.
 *
 * A lone watch posts a timer.  One who has many keeps them in a roster, which lists those
 * that are awake, so that the others cost it nothing.
 */

#ifndef KF_WATCH_H
#define KF_WATCH_H

#include "base/each.h"
#include "base/loop.h"

typedef struct kf_watch kf_watch_t;

typedef struct {
    kf_timer_t *timer; /* posted when one of its logs changes, or NULL */
    size_t      count;
    TAILQ_HEAD(kf_watch_queue, kf_watch) awake; /* the latest last */
} kf_roster_t;

/* Zeroed, it is not armed, and asleep. */
struct kf_watch {
    void *head; /* of the log; NULL while it is not armed */
    LIST_ENTRY(kf_watch) link;

    union {
        kf_timer_t  *timer;
        kf_roster_t *roster;
    };

    bool     in_roster;
    bool     awake;
    uint32_t stamp; /* the log's, as its owner saw it last */
    TAILQ_ENTRY(kf_watch) awake_link;
};

static inline void
kf_roster_init(kf_roster_t *roster)
{
    *roster = (kf_roster_t){0};
    TAILQ_INIT(&roster->awake);
}

static inline void
kf_watch_rouse(kf_watch_t *watch)
{
    if (!watch->awake) {
        watch->awake = true;
        watch->roster->count++;
        TAILQ_INSERT_TAIL(&watch->roster->awake, watch, awake_link);
    }
}

/* It starts awake. */
static inline void
kf_roster_add(kf_roster_t *roster, kf_watch_t *watch)
{
    *watch = (kf_watch_t){.roster = roster, .in_roster = true};
    kf_watch_rouse(watch);
}

/* Only for one that is armed, or is about to go. */
static inline void
kf_watch_sleep(kf_watch_t *watch)
{
    if (watch->awake) {
        watch->awake = false;
        watch->roster->count--;
        TAILQ_REMOVE(&watch->roster->awake, watch, awake_link);
    }
}

static inline void
kf_watch_disarm(kf_watch_t *watch)
{
    if (watch->head != NULL) {
        LIST_REMOVE(watch, link);
        watch->head = NULL;
    }
}

#endif
