#include "status/status.h"

#include <stdlib.h>

#include "node/counters.h"
#include "session/json.h"

#define MAX_VIEW_BYTES ((size_t) 128 << 20)
#define MAX_JSON_BYTES (64L << 20)
#define NO_MEMORY      "there is no memory for the answer"

static bool
view_broker(const kf_status_t *status, kf_arena_t *arena, const kf_watched_t *watched,
            kf_service_view_t *service)
{
    const kf_history_t *history = &watched->node->options.zone->shared->history;
    kf_cluster_view_t  *cluster = service->cluster =
        kf_view_cluster(arena, &watched->canvass);

    if (cluster != NULL) {
        cluster->controller_id = kf_controller_in_reach(watched->node, status->now_ms);
        cluster->controller_changes = (int64_t) history->controller_changes;
        cluster->leader_changes = (int64_t) history->leader_changes;
        cluster->isr_shrinks = (int64_t) history->isr_shrinks;
        cluster->isr_expansions = (int64_t) history->isr_expansions;
    }

    return cluster != NULL;
}

static bool
view_all(const kf_status_t *status, kf_arena_t *arena, kf_status_view_t *view)
{
    bool whole = KF_ALLOT(arena, view->services, status->services.count);

    view->time_ms = status->wall_ms;
    view->latency_bounds_ns.items = (int64_t *) kf_latency_bounds_ns;
    view->latency_bounds_ns.count = KF_LATENCY_BOUNDS;

    for (int32_t i = 0; whole && i < status->services.count; i++) {
        kf_watched_t      *watched = &status->services.items[i];
        kf_service_view_t *service = KF_PUSH(view->services);

        service->kind = kf_str(watched->is_proxy ? "proxy" : "broker");
        service->name = kf_str(watched->name);
        service->ready = watched->problem == NULL;
        service->problem = kf_str(watched->problem);
        service->upstream = watched->is_proxy ? &watched->upstream : NULL;
        whole =
            kf_view_tally(arena, watched->tally, service)
            && (watched->node == NULL || view_broker(status, arena, watched, service));
    }

    return whole;
}

static void
write_text(kf_task_t *task)
{
    kf_status_t     *status = KF_OWNER(task, kf_status_t, task);
    kf_arena_t       arena = {.limit = MAX_VIEW_BYTES, .maps = true};
    kf_status_view_t view = {0};
    FILE            *out = open_memstream(&status->text, &status->len);

    if (out == NULL || !view_all(status, &arena, &view)) {
        status->failure = NO_MEMORY;

    } else if (status->format == KF_STATUS_METRICS) {
        kf_metrics_write(out, &view);

    } else if (!kf_json_message(out, &kf_status_view_schema, &view, 0, MAX_JSON_BYTES,
                                NULL)) {
        status->failure = "the answer would be over 64 MiB; use the metrics";
    }

    if (out != NULL && (ferror(out) | fclose(out)) != 0) {
        status->failure = NO_MEMORY;
    }

    kf_arena_free(&arena);
}

static void
finish(kf_task_t *task)
{
    kf_status_t *status = KF_OWNER(task, kf_status_t, task);

    KF_EACH (watched, status->services) {
        if (watched->node != NULL) {
            kf_canvass_free(&watched->canvass);
            --*watched->visits;
        }
    }

    if (status->failure != NULL) {
        free(status->text);
        status->text = NULL;
    }

    status->done(status);
}

static void
proceed(kf_timer_t *timer)
{
    kf_status_t *status = KF_OWNER(timer, kf_status_t, timer);

    KF_EACH (watched, status->services) {
        if (watched->node != NULL && !watched->canvass.done) {
            return;
        }
    }

    status->now_ms = kf_now_ms();
    status->wall_ms = kf_wall_ms();
    status->task.run = write_text;
    status->task.done = finish;

    if (status->failure != NULL || !kf_task_submit(status->threads, &status->task)) {
        status->failure = status->failure ?: "the thread pool's queue is full";
        finish(&status->task);
    }
}

void
kf_status_start(kf_status_t *status)
{
    status->timer.fire = proceed;
    kf_timer_post(&status->timer);

    KF_EACH (watched, status->services) {
        if (watched->node == NULL) {
            continue;
        }

        ++*watched->visits;
        watched->canvass =
            (kf_canvass_t){watched->node,
                           watched->groups,
                           {.wants_groups = status->format == KF_STATUS_JSON},
                           .wake = &status->timer};

        if (!kf_canvass_start(&watched->canvass)) {
            status->failure = NO_MEMORY;
        }
    }
}
