/* The clock, the network and each node's event loop, as one queue of events. */

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/report.h"
#include "sim.h"

#define WALL_START_MS    1700000000000
#define MAX_STEPS_PER_MS 10000

sim_t sim;

static TAILQ_HEAD(queue, sim_event) events = TAILQ_HEAD_INITIALIZER(events);

uint32_t
sim_random(uint32_t below)
{
    sim.random = sim.random * 6364136223846793005U + 1442695040888963407U;

    return (uint32_t) ((sim.random >> 32) * below >> 32);
}

bool
sim_chance(uint32_t percent)
{
    return sim_random(100) < percent;
}

sim_node_t *
sim_any_node(void)
{
    return &sim.nodes[sim_random(SIM_NODES)];
}

void
sim_trace(const char *format, ...)
{
    char    text[512];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    sim.digest = kf_crc32c(sim.digest + (uint32_t) sim.now_ms, text, strlen(text));

    if (sim.tracing) {
        fprintf(stderr, "%6" PRId64 " %s\n", sim.now_ms, text);
    }
}

void
sim_fail(const char *format, ...)
{
    char    text[512];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    fail_msg("at %" PRId64 " ms: %s", sim.now_ms, text);
    abort();
}

/* No disk here refuses or spoils anything. */
void
kf_report(kf_level_t level, const char *format, ...)
{
    char    text[512];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);

    if (level == KF_ERROR) {
        sim_fail("%s", text);
    }

    sim.tally.cuts += strstr(text, "cutting offsets") != NULL;
    sim.tally.fresh_starts += strstr(text, "starting over") != NULL;
    sim_trace("%s", text);
}

static void
enqueue(sim_event_t *event, int64_t at_ms)
{
    sim_event_t *later;

    event->at_ms = at_ms;

    TAILQ_FOREACH (later, &events, link) {
        if (later->at_ms > at_ms) {
            TAILQ_INSERT_BEFORE(later, event, link);
            return;
        }
    }

    TAILQ_INSERT_TAIL(&events, event, link);
}

sim_event_t *
sim_after(int64_t delay_ms, sim_node_t *node, sim_handler_t *run, const void *data,
          size_t size)
{
    sim_event_t *event = malloc(sizeof(*event) + size);

    assert_non_null(event);
    *event = (sim_event_t){.node = node, .run = run, .size = size};

    if (size > 0) {
        memcpy(event->data, data, size);
    }

    enqueue(event, sim.now_ms + delay_ms);

    return event;
}

void
sim_again(const sim_event_t *event, int64_t delay_ms, bool parked)
{
    sim_after(delay_ms, event->node, event->run, event->data, event->size)->parked =
        parked;
}

/* Mostly short, and now and then longer than any timeout. */
static int64_t
latency_ms(void)
{
    uint32_t luck = sim.stormy ? sim_random(100) : 99;

    return sim_random(luck < 1 ? 2500 : luck < 8 ? 150 : 6);
}

void
sim_send(const sim_node_t *from, sim_node_t *to, sim_handler_t *run, const void *data,
         size_t size)
{
    if ((to != NULL && !to->running)
        || (from != NULL && to != NULL && sim.now_ms < from->cut_until_ms[to->id])
        || (sim.stormy && sim_chance(1))) {
        return;
    }

    sim_after(latency_ms(), to, run, data, size);

    if (sim.stormy && sim_chance(4)) {
        sim_after(sim_random(1500), to, run, data, size);
    }
}

static sim_event_t *
find(const void *subject)
{
    sim_event_t *event;

    TAILQ_FOREACH (event, &events, link) {
        if (event->subject == subject) {
            break;
        }
    }

    return event;
}

void
sim_cancel(const void *subject)
{
    sim_event_t *event = find(subject);

    if (event != NULL) {
        TAILQ_REMOVE(&events, event, link);
        free(event);
    }
}

int64_t
kf_now_ms(void)
{
    return sim.now_ms;
}

int64_t
kf_wall_ms(void)
{
    return WALL_START_MS + sim.now_ms;
}

static void
fire(sim_event_t *event)
{
    kf_timer_t *timer = event->subject;

    timer->fire(timer);
}

void
kf_timer_start(kf_timer_t *timer, int64_t delay_ms)
{
    const sim_event_t *pending = find(timer);

    if (pending == NULL || pending->at_ms > sim.now_ms) {
        sim_cancel(timer);
        sim_after(delay_ms, sim.current, fire, NULL, 0)->subject = timer;
    }
}

void
kf_timer_post(kf_timer_t *timer)
{
    kf_timer_start(timer, 0);
}

void
kf_timer_yield(kf_timer_t *timer)
{
    kf_timer_start(timer, 0);
}

void
kf_timer_stop(kf_timer_t *timer)
{
    sim_cancel(timer);
}

/* Only a worker's eventfd comes here.  Nodes are tended after each event instead. */
bool
kf_socket_adopt(kf_socket_t *socket, int fd)
{
    (void) socket;

    return close(fd) == 0;
}

void
kf_socket_close(kf_socket_t *socket)
{
    (void) socket;
}

static void
end_task(sim_event_t *event)
{
    kf_task_t *task = event->subject;

    task->done(task);
}

static void
perform(void *subject)
{
    kf_task_t *task = subject;

    task->run(task);
}

static void
run_task(sim_event_t *event)
{
    perform(event->subject);
    sim_after(sim_random(2), event->node, end_task, NULL, 0)->subject = event->subject;
}

bool
kf_task_submit(kf_threads_t *threads, kf_task_t *task)
{
    (void) threads;
    sim_after(latency_ms() / 4, sim.current, run_task, NULL, 0)->subject = task;

    return true;
}

static bool
is_closer(const sim_event_t *event)
{
    return event->subject == &event->node->node.closer;
}

static kf_task_t *
first_task(const sim_node_t *node)
{
    sim_event_t *event;

    TAILQ_FOREACH (event, &events, link) {
        if (event->node == node && event->run == run_task && !is_closer(event)) {
            return event->subject;
        }
    }

    return NULL;
}

bool
sim_has_task(const sim_node_t *node)
{
    return first_task(node) != NULL;
}

void
sim_tear_task(sim_node_t *node)
{
    if (sim_has_task(node)) {
        sim.tally.torn_jobs +=
            outage_kill(perform, first_task(node), 1 + (int) sim_random(25));
    }
}

static sim_event_t *
take_first(const sim_node_t *node, bool only_parked)
{
    sim_event_t *event;

    TAILQ_FOREACH (event, &events, link) {
        if (event->node == node && (event->parked || !only_parked)) {
            TAILQ_REMOVE(&events, event, link);
            break;
        }
    }

    return event;
}

/* Tasks are ended unrun, to free what they hold; descriptors are closed in any case. */
void
sim_drop_events(const sim_node_t *node)
{
    for (sim_event_t *event; (event = take_first(node, false)) != NULL; free(event)) {
        if (event->run == run_task && is_closer(event)) {
            perform(event->subject);
        }

        if (event->run == run_task || event->run == end_task) {
            end_task(event);
        }
    }
}

static void
tend(sim_node_t *node)
{
    sim_event_t *event;

    kf_replicator_tend(&node->replicator);

    while (node->changed && (event = take_first(node, true)) != NULL) {
        event->parked = false;
        enqueue(event, sim.now_ms + sim_random(3));
    }

    node->changed = false;
    sim_check_node(node);
}

void
sim_run(int64_t ms)
{
    int64_t      until_ms = sim.now_ms + ms;
    int          steps = 0;
    sim_event_t *event;

    while ((event = TAILQ_FIRST(&events)) != NULL && event->at_ms <= until_ms) {
        sim_node_t *node = event->node;

        TAILQ_REMOVE(&events, event, link);
        steps = event->at_ms == sim.now_ms ? steps + 1 : 0;
        sim.now_ms = event->at_ms;

        if (steps > MAX_STEPS_PER_MS) {
            sim_fail("events breed without end");
        }

        if (node != NULL && node->paused_until_ms > sim.now_ms) {
            enqueue(event, node->paused_until_ms + sim_random(3));
            continue;
        }

        sim.tally.steps++;
        sim.current = node;
        event->run(event);
        free(event);

        if (node != NULL) {
            tend(node);
        }
    }

    sim.now_ms = until_ms;
}
