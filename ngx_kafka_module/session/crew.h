/*
 * A plugin's threads, made as they are needed.  They are not nginx's pool, so that a
 * flood of logins or a service that hangs takes no thread from the disk, and holds up no
 * exiting worker.  Only the event loop calls.
 */

#ifndef KF_CREW_H
#define KF_CREW_H

#include <pthread.h>
#include <stdbool.h>

#include "base/each.h"

#define KF_MAX_WAITING_CHORES 1024
#define KF_MAX_CREW_THREADS   64

typedef struct kf_chore kf_chore_t;

struct kf_chore {
    void (*run)(kf_chore_t *chore); /* the crew does not touch the chore afterwards */
    bool waiting;
    TAILQ_ENTRY(kf_chore) link;
};

typedef struct {
    pthread_mutex_t mutex;
    pthread_cond_t  changed;
    unsigned        max_threads;
    unsigned        threads;
    pthread_t       ids[KF_MAX_CREW_THREADS];
    unsigned        busy;
    size_t          waiting_count;
    bool            stopping;
    TAILQ_HEAD(, kf_chore) waiting;
} kf_crew_t;

void kf_crew_init(kf_crew_t *crew, unsigned max_threads);

/* False if `max_waiting` wait already, or if there is no thread. */
bool kf_crew_add(kf_crew_t *crew, kf_chore_t *chore, size_t max_waiting);

/* False if it has begun. */
bool kf_crew_cancel(kf_crew_t *crew, kf_chore_t *chore);

/* Waits a moment for the threads to end, and gives whether they have. */
bool kf_crew_stop(kf_crew_t *crew);

#endif
