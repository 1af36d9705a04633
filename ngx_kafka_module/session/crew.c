#include "session/crew.h"

#include <signal.h>
#include <time.h>
#include <unistd.h>

#define STOP_WAIT_S 1
#define NICENESS    5 /* strangers' passwords yield to the event loop */

void
kf_crew_init(kf_crew_t *crew, unsigned max_threads)
{
    *crew = (kf_crew_t){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER,
                        .max_threads = max_threads};
    TAILQ_INIT(&crew->waiting);
}

static void
take_out(kf_crew_t *crew, kf_chore_t *chore)
{
    TAILQ_REMOVE(&crew->waiting, chore, link);
    crew->waiting_count--;
    chore->waiting = false;
}

static void *
work(void *data)
{
    kf_crew_t *crew = data;

    /* On Linux this is for the calling thread alone. */
    (void) !nice(NICENESS);
    pthread_mutex_lock(&crew->mutex);

    while (!crew->stopping) {
        kf_chore_t *chore = TAILQ_FIRST(&crew->waiting);

        if (chore == NULL) {
            pthread_cond_wait(&crew->changed, &crew->mutex);
            continue;
        }

        take_out(crew, chore);
        crew->busy++;
        pthread_mutex_unlock(&crew->mutex);
        chore->run(chore);
        pthread_mutex_lock(&crew->mutex);
        crew->busy--;
    }

    pthread_mutex_unlock(&crew->mutex);

    return NULL;
}

static void
hire(kf_crew_t *crew)
{
    sigset_t all, before;

    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);

    if (pthread_create(&crew->ids[crew->threads], NULL, work, crew) == 0) {
        crew->threads++;
    }

    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

bool
kf_crew_add(kf_crew_t *crew, kf_chore_t *chore, size_t max_waiting)
{
    pthread_mutex_lock(&crew->mutex);

    if (crew->busy + crew->waiting_count >= crew->threads
        && crew->threads < crew->max_threads) {
        hire(crew);
    }

    bool added = crew->threads > 0 && crew->waiting_count < max_waiting;

    if (added) {
        TAILQ_INSERT_TAIL(&crew->waiting, chore, link);
        crew->waiting_count++;
        chore->waiting = true;
        pthread_cond_signal(&crew->changed);
    }

    pthread_mutex_unlock(&crew->mutex);

    return added;
}

bool
kf_crew_cancel(kf_crew_t *crew, kf_chore_t *chore)
{
    pthread_mutex_lock(&crew->mutex);

    bool waiting = chore->waiting;

    if (waiting) {
        take_out(crew, chore);
    }

    pthread_mutex_unlock(&crew->mutex);

    return waiting;
}

bool
kf_crew_stop(kf_crew_t *crew)
{
    struct timespec deadline;

    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec += STOP_WAIT_S;
    pthread_mutex_lock(&crew->mutex);
    crew->stopping = true;
    pthread_cond_broadcast(&crew->changed);
    pthread_mutex_unlock(&crew->mutex);

    /* Only a join proves that a thread has left this code, which nginx then unloads. */
    while (crew->threads > 0
           && pthread_clockjoin_np(crew->ids[crew->threads - 1], NULL, CLOCK_MONOTONIC,
                                   &deadline)
                  == 0) {
        crew->threads--;
    }

    return crew->threads == 0;
}
