#include "node/janitor.h"

#include <unistd.h>

#include "base/clock.h"
#include "node/sweep.h"
#include "storage/directory.h"

#define BUSY_RETRY_MS    100
#define FAILED_RETRY_MS  10000
#define MAX_SINGLE_SYNCS 16   /* syncfs() also waits for other programs' writes */
#define SETTLE_MS        1500 /* at a stop; the next start replays the logs that are left */
#define SWEEP_MS         60000
#define STOP_WAIT_MS     1500 /* for the other workers, whose clients get a second */

static bool
run_job(kf_janitor_t *janitor, const kf_log_t *log, const kf_log_rules_t *rules,
        kf_log_job_t job)
{
    kf_log_status_t status = kf_log_claim(log, job);

    if (status == KF_LOG_OK) {
        status = kf_log_run(log, rules, job);
    }

    if (status != KF_LOG_OK && status != KF_LOG_GONE) {
        int64_t delay_ms = status == KF_LOG_FAILED ? FAILED_RETRY_MS : BUSY_RETRY_MS;

        janitor->retry_ms =
            janitor->retry_ms ? MIN(janitor->retry_ms, delay_ms) : delay_ms;
    }

    return status == KF_LOG_OK;
}

static void
tend_log(kf_janitor_t *janitor, const kf_log_t *log, const kf_log_rules_t *rules)
{
    kf_view_t       view;
    kf_log_status_t status = kf_log_view(log, &view);
    int64_t         due_ms = log->head->due_ms;
    bool            due = due_ms != 0 && (janitor->last || due_ms <= rules->now_ms);

    if (status == KF_LOG_FAILED && janitor->retry_ms == 0) {
        janitor->retry_ms = FAILED_RETRY_MS;
    }

    if (status != KF_LOG_OK && status != KF_LOG_UNPREPARED) {
        return;
    }

    if ((janitor->overdue |= rules->now_ms >= janitor->settle_by_ms)) {
        return;
    }

    /* Before a checkpoint this also cuts what a failed write left, or a dead worker. */
    if ((status == KF_LOG_UNPREPARED || due)
        && !run_job(janitor, log, rules, KF_JOB_PREPARE) && status == KF_LOG_UNPREPARED) {
        return;
    }

    if (janitor->expire) {
        kf_log_expire_producers(log, rules);
    }

    due_ms = log->head->due_ms;

    /* After a start, no load waits for the checkpoints of those before it. */
    if (due_ms != 0
        && (janitor->last || (due_ms <= rules->now_ms && status == KF_LOG_OK))) {
        run_job(janitor, log, rules,
                janitor->settled ? KF_JOB_SETTLE : KF_JOB_CHECKPOINT);

    } else if (due_ms != 0) {
        kf_log_schedule(log, due_ms);
    }
}

static uint32_t
count_due(const kf_zone_t *zone)
{
    uint32_t count = 0;

    for (uint32_t i = 0; i < zone->shared->heads_touched; i++) {
        count += zone->heads[i].due_ms != 0;
    }

    return count;
}

static void
make_round(kf_task_t *task)
{
    kf_janitor_t *janitor = KF_OWNER(task, kf_janitor_t, task);
    kf_node_t    *node = janitor->node;
    kf_log_t      log;
    int           directory = node->store.directory;

    janitor->settle_by_ms = kf_uuid_is_zero(janitor->clean_run)
                                ? INT64_MAX
                                : kf_clock_ms(CLOCK_REALTIME) + SETTLE_MS;

    /* With nobody left to append, two syncs do for any number of partitions. */
    bool together = !kf_uuid_is_zero(janitor->clean_run)
                    && count_due(node->options.zone) > MAX_SINGLE_SYNCS;

    janitor->settled = together && syncfs(directory) == 0;

    if (janitor->expire) {
        kf_holdings_begin_census(&node->store.shared->holdings);
    }

    KF_EACH (topic, janitor->image->topics) {
        kf_log_rules_t rules = kf_node_rules(node, topic->config, 0);

        KF_EACH (partition, topic->record->partitions) {
            if (janitor->interrupted) {
                return;
            }

            if (kf_node_duty_log(node, KF_DUTY_JANITOR, partition, &log)) {
                rules.now_ms = kf_clock_ms(CLOCK_REALTIME);
                tend_log(janitor, &log, &rules);
            }
        }
    }

    if (janitor->expire) {
        kf_holdings_end_census(&node->store.shared->holdings);
    }

    if (janitor->sweep) {
        kf_sweep(node, janitor->image);
    }

    if ((janitor->sweep || node->store.shared->starved)
        && kf_directory_keep_reserve(directory)) {
        node->store.shared->starved = false;
    }

    /* syncfs() tells of a lost write only once, so a later success proves nothing. */
    bool synced = !(janitor->settled || janitor->overdue)
                  || (syncfs(directory) == 0 && janitor->settled == together);

    if (!kf_uuid_is_zero(janitor->clean_run) && janitor->retry_ms == 0 && synced) {
        kf_directory_note_clean_run(directory, janitor->clean_run);
    }
}

static void
round_done(kf_task_t *task)
{
    kf_janitor_t *janitor = KF_OWNER(task, kf_janitor_t, task);

    kf_image_drop(janitor->image);
    janitor->working = false;
    janitor->loaded = true;
    janitor->finished = janitor->last;
    janitor->next_round_ms =
        janitor->retry_ms ? kf_wall_ms() + janitor->retry_ms : INT64_MAX;

    /* A load that was busy may have put a deleted topic's folder in the trash. */
    if (janitor->sweep && janitor->retry_ms != 0) {
        janitor->next_sweep_ms = janitor->next_round_ms;
    }

    if (janitor->last || janitor->interrupted) {
        kf_timer_post(janitor->node->news);
    }
}

static void
start_round(kf_janitor_t *janitor, kf_image_t *image)
{
    const kf_node_options_t *options = &janitor->node->options;
    int64_t                  now_ms = kf_wall_ms();

    janitor->sweep =
        !janitor->last
        && (image->index != janitor->seen_index || now_ms >= janitor->next_sweep_ms);
    janitor->expire = now_ms >= janitor->next_expiry_ms;
    janitor->image = kf_image_hold(image);
    janitor->retry_ms = 0;
    janitor->interrupted = false;
    janitor->task.run = make_round;
    janitor->task.done = round_done;

    /* The round asks again for each log that is not yet due. */
    options->zone->shared->store.due_ms = 0;
    janitor->next_round_ms = 0;

    if (!(janitor->working = kf_task_submit(options->threads, &janitor->task))) {
        kf_image_drop(image);
        janitor->finished = janitor->last;
        return;
    }

    janitor->seen_index = image->index;

    if (janitor->sweep) {
        janitor->next_sweep_ms = now_ms + SWEEP_MS;
    }

    if (janitor->expire) {
        janitor->next_expiry_ms =
            now_ms + options->config->producer_id_expiration_check_interval_ms;
    }
}

static bool
take_duty(kf_janitor_t *janitor)
{
    /* Files follow the image only once the node has caught up. */
    janitor->on_duty = janitor->on_duty
                       || (kf_node_registered(janitor->node, kf_node_image(janitor->node))
                           && kf_node_take_duty(janitor->node, KF_DUTY_JANITOR));

    return janitor->on_duty;
}

void
kf_janitor_tend(kf_janitor_t *janitor)
{
    for (int kind = 0; janitor->loaded && kind < KF_PATROLS; kind++) {
        kf_patrol_tend(&janitor->patrols[kind], janitor->node, kind);
    }

    if (!take_duty(janitor)) {
        return;
    }

    kf_progress_tend(&janitor->progress, janitor->node, !janitor->loaded);

    if (janitor->working) {
        return;
    }

    kf_image_t *image = kf_node_image(janitor->node);
    int64_t     due_ms = janitor->node->store.shared->due_ms;
    int64_t     next_ms =
        MIN(janitor->next_round_ms, MIN(janitor->next_sweep_ms, janitor->next_expiry_ms));

    if (image->index != janitor->seen_index || janitor->node->store.shared->starved
        || kf_wall_ms() >= (due_ms ? MIN(due_ms, next_ms) : next_ms)) {
        start_round(janitor, image);
    }
}

static void
start_last_round(kf_janitor_t *janitor, bool alone)
{
    kf_node_t *node = janitor->node;
    kf_zone_t *zone = node->options.zone;

    /*
     * A worker that joins from here on, as after a binary upgrade is rolled back, finds
     * the run over and registers anew before it writes anything.
     */
    if (alone) {
        kf_uuid_t run_id = kf_zone_run_id(zone);

        zone->shared->stops++;

        if (kf_node_is_alone(node)) {
            janitor->clean_run = run_id;
        }
    }

    janitor->last = true;
    start_round(janitor, kf_node_image(node));
}

bool
kf_janitor_retire(kf_janitor_t *janitor, bool drained)
{
    bool patrolling = false;

    for (int kind = 0; kind < KF_PATROLS; kind++) {
        patrolling |= !kf_patrol_stop(&janitor->patrols[kind]);
    }

    if (janitor->working || patrolling) {
        janitor->interrupted = !janitor->last;
        return false;
    }

    if (!janitor->finished && !kf_node_has_successor(janitor->node)
        && take_duty(janitor)) {
        bool alone = drained && kf_node_is_alone(janitor->node);

        if (janitor->stop_by_ms == 0) {
            janitor->stop_by_ms = kf_now_ms() + STOP_WAIT_MS;
        }

        if (alone || (drained && kf_now_ms() >= janitor->stop_by_ms)) {
            start_last_round(janitor, alone);
        }

        return false;
    }

    if (janitor->on_duty) {
        janitor->on_duty = false;
        kf_node_drop_duty(janitor->node, KF_DUTY_JANITOR);
    }

    return true;
}
