#include "node/janitor_patrol.h"

#include "base/clock.h"

#define SLICE_MS   50
#define STEP_BYTES (256 << 10)
#define MAX_TRIES  5 /* at a busy log, which then waits for the next tour */

static kf_retention_t
retention_of(const kf_topic_config_t *config)
{
    return config->cleanup_policy & KF_CLEANUP_DELETE
               ? (kf_retention_t){config->retention_ms, config->retention_bytes}
               : (kf_retention_t){-1, -1};
}

static kf_log_status_t
start_cleaning(kf_patrol_t *patrol, const kf_topic_t *topic, const kf_log_t *log,
               const kf_log_rules_t *rules)
{
    const kf_topic_config_t *config = topic->config;
    kf_compaction_t compaction = {.delete_retention_ms = config->delete_retention_ms,
                                  .min_lag_ms = config->min_compaction_lag_ms,
                                  .max_lag_ms = config->max_compaction_lag_ms,
                                  .min_dirty_ratio = config->min_cleanable_dirty_ratio,
                                  .map_bytes = patrol->map_bytes,
                                  .levels = {config->compression_gzip_level,
                                             config->compression_lz4_level,
                                             config->compression_zstd_level}};

    /* The other patrol might find a log that is written fast always being cleaned. */
    kf_log_retain(log, rules, retention_of(config), &(bool){false});
    patrol->cleaning_topic = topic->record->id;

    return kf_cleaning_start(log, rules, &compaction, &patrol->cleaning);
}

static void
visit_partition(kf_patrol_t *patrol, const kf_topic_t *topic)
{
    kf_log_status_t status = KF_LOG_OK;
    bool            more = false;
    kf_log_t        log;
    kf_log_rules_t  rules =
        kf_node_rules(patrol->node, topic->config, kf_clock_ms(CLOCK_REALTIME));

    if (kf_node_duty_log(patrol->node, KF_DUTY_JANITOR,
                         &topic->record->partitions.items[patrol->partition], &log)) {
        status = patrol->kind == KF_PATROL_COMPACTION
                     ? start_cleaning(patrol, topic, &log, &rules)
                     : kf_log_retain(&log, &rules, retention_of(topic->config), &more);
    }

    patrol->waiting =
        (status == KF_LOG_BUSY || status == KF_LOG_LOCKED) && ++patrol->tries < MAX_TRIES;

    if (!patrol->waiting) {
        patrol->tries = 0;
        patrol->partition += !(more && status == KF_LOG_OK);
    }
}

static bool
is_compacted(const kf_topic_t *topic)
{
    return topic != NULL && (topic->config->cleanup_policy & KF_CLEANUP_COMPACT);
}

/* The image may change between slices; a topic that is skipped waits for one tour. */
static void
move_on(kf_patrol_t *patrol)
{
    if (patrol->topic >= patrol->image->topics.count) {
        patrol->touring = patrol->again;
        patrol->again = false;
        patrol->topic = patrol->partition = 0;
        return;
    }

    const kf_topic_t *topic = &patrol->image->topics.items[patrol->topic];

    if (patrol->partition < topic->record->partitions.count
        && (patrol->kind == KF_PATROL_RETENTION || is_compacted(topic))) {
        visit_partition(patrol, topic);

    } else {
        patrol->topic++;
        patrol->partition = 0;
    }
}

static void
end_cleaning(kf_patrol_t *patrol)
{
    kf_cleaning_free(patrol->cleaning);
    patrol->cleaning = NULL;
}

static void
clean(kf_patrol_t *patrol)
{
    bool            done = false;
    kf_log_status_t status =
        is_compacted(kf_image_topic_by_id(patrol->image, patrol->cleaning_topic))
            ? kf_cleaning_step(patrol->cleaning, STEP_BYTES, &done)
            : KF_LOG_GONE;

    patrol->waiting = status == KF_LOG_BUSY;
    patrol->again |= done;

    if (done || (status != KF_LOG_OK && !patrol->waiting)) {
        end_cleaning(patrol);
    }
}

static void
run_slice(kf_task_t *task)
{
    kf_patrol_t *patrol = KF_OWNER(task, kf_patrol_t, task);
    int64_t      until_ms = kf_clock_ms(CLOCK_MONOTONIC) + SLICE_MS;

    patrol->waiting = false;

    while (patrol->touring && !patrol->waiting && !patrol->stopping
           && kf_clock_ms(CLOCK_MONOTONIC) < until_ms) {
        if (patrol->cleaning != NULL) {
            clean(patrol);
        } else {
            move_on(patrol);
        }
    }

    if (patrol->stopping) {
        end_cleaning(patrol);
    }

    kf_codecs_release();
}

static void start_slice(kf_patrol_t *patrol);

static void
slice_done(kf_task_t *task)
{
    kf_patrol_t *patrol = KF_OWNER(task, kf_patrol_t, task);

    kf_image_drop(patrol->image);
    patrol->working = false;
    patrol->ended_ms = kf_now_ms();

    if (!patrol->touring && patrol->kind == KF_PATROL_RETENTION) {
        patrol->node->options.zone->shared->retained_ms = patrol->ended_ms;
    }

    if (patrol->touring && !patrol->waiting && !patrol->stopping) {
        start_slice(patrol);
    }
}

static void
start_slice(kf_patrol_t *patrol)
{
    patrol->image = kf_image_hold(kf_node_image(patrol->node));
    patrol->task.run = run_slice;
    patrol->task.done = slice_done;
    patrol->working = kf_task_submit(patrol->node->options.threads, &patrol->task);

    if (!patrol->working) {
        kf_image_drop(patrol->image);
    }
}

/* The zone has the time of the last tour, so that reloads neither hasten nor starve it.
 */
static bool
retention_is_due(kf_node_t *node, const kf_broker_config_t *config)
{
    _Atomic int64_t *retained_ms = &node->options.zone->shared->retained_ms;
    int64_t          interval_ms = config->log_retention_check_interval_ms;

    if (*retained_ms == 0) {
        *retained_ms =
            kf_now_ms() - MAX(interval_ms - config->log_initial_task_delay_ms, 0);
    }

    return *retained_ms <= kf_now_ms() - interval_ms;
}

void
kf_patrol_tend(kf_patrol_t *patrol, kf_node_t *node, kf_patrol_kind_t kind)
{
    const kf_broker_config_t *config = kf_node_image(node)->config;

    if (patrol->working
        || (kind == KF_PATROL_COMPACTION && !config->log_cleaner_enable)) {
        return;
    }

    /* A new holder of the duty takes up an interrupted compaction at once. */
    patrol->touring |=
        kind == KF_PATROL_RETENTION
            ? retention_is_due(node, config)
            : patrol->node == NULL
                  || kf_now_ms() - patrol->ended_ms >= config->log_cleaner_backoff_ms;
    patrol->node = node;
    patrol->kind = kind;
    patrol->map_bytes = (size_t) MAX(config->log_cleaner_dedupe_buffer_size, 0);

    if (patrol->touring) {
        start_slice(patrol);
    }
}

bool
kf_patrol_stop(kf_patrol_t *patrol)
{
    patrol->stopping = true;

    /* Removing a draft is slow work too. */
    if (!patrol->working && patrol->cleaning != NULL) {
        start_slice(patrol);
    }

    return !patrol->working && patrol->cleaning == NULL;
}
