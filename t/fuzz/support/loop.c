#include "loop.h"

#include <stdarg.h>

#include "base/report.h"
#include "session/crew.h"

#define MAX_EVENTS    200000 /* with no pause between them */
#define EVENTS_PER_MS 500
#define STRIDES       3

typedef struct alarm {
    kf_timer_t *timer;
    int64_t     at_ms;
    bool        timed;
    bool        posted;
    TAILQ_ENTRY(alarm) by_time;
    TAILQ_ENTRY(alarm) by_turn;
} alarm_t;

typedef struct job {
    kf_task_t *task;
    TAILQ_ENTRY(job) link;
} job_t;

static TAILQ_HEAD(, alarm) timed = TAILQ_HEAD_INITIALIZER(timed);
static TAILQ_HEAD(, alarm) posted = TAILQ_HEAD_INITIALIZER(posted);
static TAILQ_HEAD(, job) waiting = TAILQ_HEAD_INITIALIZER(waiting);
static TAILQ_HEAD(, job) finished = TAILQ_HEAD_INITIALIZER(finished);
static TAILQ_HEAD(, kf_chore) chores = TAILQ_HEAD_INITIALIZER(chores);

bool loop_threads_stall;
void (*loop_on_error)(const char *message);

int64_t
kf_now_ms(void)
{
    return fuzz_moment.now_ms;
}

int64_t
kf_wall_ms(void)
{
    return fuzz_moment.now_ms;
}

void
kf_report(kf_level_t level, const char *format, ...)
{
    char    message[1024];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    fuzz_trace("log: %s", message);

    if (level == KF_ERROR && loop_on_error != NULL) {
        loop_on_error(message);
    }
}

static alarm_t *
alarm_of(kf_timer_t *timer)
{
    alarm_t *alarm = (alarm_t *) timer->host;

    /* nginx would be left with pointers to the old place. */
    CHECK(alarm->timer == timer || !(alarm->timed || alarm->posted));
    alarm->timer = timer;
    return alarm;
}

void
kf_timer_start(kf_timer_t *timer, int64_t delay_ms)
{
    alarm_t *alarm = alarm_of(timer), *later;

    if (alarm->timed) {
        TAILQ_REMOVE(&timed, alarm, by_time);
    }

    alarm->timed = true;
    alarm->at_ms = kf_now_ms() + MIN(MAX(delay_ms, 0), INT32_MAX);

    TAILQ_FOREACH (later, &timed, by_time) {
        if (later->at_ms > alarm->at_ms) {
            TAILQ_INSERT_BEFORE(later, alarm, by_time);
            return;
        }
    }

    TAILQ_INSERT_TAIL(&timed, alarm, by_time);
}

void
kf_timer_post(kf_timer_t *timer)
{
    alarm_t *alarm = alarm_of(timer);

    if (!alarm->posted) {
        alarm->posted = true;
        TAILQ_INSERT_TAIL(&posted, alarm, by_turn);
    }
}

void
kf_timer_yield(kf_timer_t *timer)
{
    kf_timer_post(timer);
}

void
kf_timer_stop(kf_timer_t *timer)
{
    alarm_t *alarm = alarm_of(timer);

    if (alarm->timed) {
        TAILQ_REMOVE(&timed, alarm, by_time);
    }

    if (alarm->posted) {
        TAILQ_REMOVE(&posted, alarm, by_turn);
    }

    alarm->timed = alarm->posted = false;
}

bool
kf_task_submit(kf_threads_t *threads, kf_task_t *task)
{
    job_t *job = (job_t *) task->host;

    (void) threads;
    job->task = task;
    TAILQ_INSERT_TAIL(&waiting, job, link);
    return true;
}

bool
loop_run_task(void)
{
    job_t *job = TAILQ_FIRST(&waiting);

    if (job != NULL) {
        TAILQ_REMOVE(&waiting, job, link);
        job->task->run(job->task);
        TAILQ_INSERT_TAIL(&finished, job, link);
    }

    return job != NULL;
}

static bool
finish_task(void)
{
    job_t *job = TAILQ_FIRST(&finished);

    if (job != NULL) {
        TAILQ_REMOVE(&finished, job, link);
        job->task->done(job->task);
    }

    return job != NULL;
}

void
kf_crew_init(kf_crew_t *crew, unsigned max_threads)
{
    crew->max_threads = max_threads;
}

bool
kf_crew_add(kf_crew_t *crew, kf_chore_t *chore, size_t max_waiting)
{
    (void) crew;
    (void) max_waiting;
    TAILQ_INSERT_TAIL(&chores, chore, link);
    return chore->waiting = true;
}

bool
kf_crew_cancel(kf_crew_t *crew, kf_chore_t *chore)
{
    bool was_waiting = chore->waiting;

    (void) crew;

    if (was_waiting) {
        TAILQ_REMOVE(&chores, chore, link);
        chore->waiting = false;
    }

    return was_waiting;
}

bool
kf_crew_stop(kf_crew_t *crew)
{
    (void) crew;
    return TAILQ_EMPTY(&chores);
}

static bool
run_chore(void)
{
    kf_chore_t *chore = TAILQ_FIRST(&chores);

    if (chore != NULL) {
        kf_crew_cancel(NULL, chore);
        chore->run(chore);
    }

    return chore != NULL;
}

static bool
fire(alarm_t *alarm)
{
    if (alarm != NULL) {
        kf_timer_stop(alarm->timer);
        alarm->timer->fire(alarm->timer);
    }

    return alarm != NULL;
}

/* Sockets and threads get their turns also while timers keep posting each other. */
static bool
take_turn(void)
{
    alarm_t *due = TAILQ_FIRST(&timed);
    bool     busy = fire(due != NULL && due->at_ms <= kf_now_ms() ? due : NULL);

    for (int i = 0; i < 16 && fire(TAILQ_FIRST(&posted)); i++) {
        busy = true;
    }

    busy |= finish_task();
    busy |= wire_poll();
    return (!loop_threads_stall && (loop_run_task() || run_chore())) || busy;
}

void
loop_run(int64_t ms)
{
    for (int64_t until_ms = kf_now_ms() + ms;;) {
        for (int events = 1; take_turn(); events++) {
            CHECK(events < MAX_EVENTS);
            fuzz_moment.now_ms += events % EVENTS_PER_MS == 0;
        }

        const alarm_t *next = TAILQ_FIRST(&timed);

        if (next == NULL || next->at_ms > until_ms) {
            fuzz_moment.now_ms = MAX(kf_now_ms(), until_ms);
            return;
        }

        fuzz_moment.now_ms = MAX(kf_now_ms(), next->at_ms);
    }
}

void
loop_leap(int64_t ms)
{
    for (int i = 0; i < STRIDES; i++) {
        fuzz_moment.now_ms += ms / STRIDES;
        loop_run(100);
    }
}

void
loop_check_idle(void)
{
    loop_run(0);
    CHECK(TAILQ_EMPTY(&timed) && TAILQ_EMPTY(&waiting) && TAILQ_EMPTY(&chores));
}
