/* How a node starts and ends, and what its janitor does in between. */

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "node/sweep.h"
#include "sim.h"
#include "storage/directory.h"

#define TICK_MS 100

const kf_uuid_t sim_topic_id = {{1, 2, 3}};

typedef struct {
    kf_task_t      task;
    sim_node_t    *node;
    kf_log_t       log;
    kf_log_rules_t rules;
    kf_log_job_t   kind;
    int64_t        offset;
} job_t;

const kf_partition_record_t *
sim_partition(const kf_image_t *image, int32_t index)
{
    return kf_topic_partition(kf_image_topic_by_id(image, sim_topic_id), index);
}

bool
sim_is_registered(sim_node_t *node, const kf_image_t *image)
{
    return node->running && kf_node_registered(&node->node, image);
}

bool
sim_log(sim_node_t *node, int32_t index, kf_log_t *log, kf_log_rules_t *rules)
{
    const kf_topic_t *topic =
        kf_image_topic_by_id(kf_node_image(&node->node), sim_topic_id);

    if (topic == NULL
        || !kf_node_log(&node->node, kf_topic_partition(topic, index), log)) {
        return false;
    }

    *rules = kf_node_rules(&node->node, topic->config, kf_wall_ms());

    return true;
}

static void
free_job(kf_task_t *task)
{
    free(task);
}

static void
submit(void (*run)(kf_task_t *task), job_t job)
{
    job_t *copy = malloc(sizeof(job));

    assert_non_null(copy);
    *copy = job;
    copy->task = (kf_task_t){.run = run, .done = free_job};
    copy->node = sim.current;
    copy->log.may_block = true;
    kf_task_submit(NULL, &copy->task);
}

static void
run_claimed(kf_task_t *task)
{
    job_t *job = (job_t *) task;

    kf_log_run(&job->log, &job->rules, job->kind);
}

static void
start_job(const kf_log_t *log, const kf_log_rules_t *rules, kf_log_job_t kind)
{
    if (kf_log_claim(log, kind) == KF_LOG_OK) {
        submit(run_claimed, (job_t){.log = *log, .rules = *rules, .kind = kind});
    }
}

bool
sim_awaits(const kf_log_t *log, const kf_log_rules_t *rules, kf_log_status_t status)
{
    if (status == KF_LOG_UNPREPARED || status == KF_LOG_UNSYNCED) {
        start_job(log, rules, status == KF_LOG_UNSYNCED ? KF_JOB_FLUSH : KF_JOB_PREPARE);
    }

    return kf_log_try_again(status) || status == KF_LOG_UNSYNCED;
}

static void
delete_records(kf_task_t *task)
{
    job_t *job = (job_t *) task;

    kf_log_delete_records(&job->log, &job->rules, job->offset, &(int64_t){0});
}

static void
retain(kf_task_t *task)
{
    job_t *job = (job_t *) task;

    kf_log_retain(&job->log, &job->rules, (kf_retention_t){-1, -1}, &(bool){false});
}

static void
end_cleaning(sim_node_t *node)
{
    kf_cleaning_free(node->cleaning);
    node->cleaning = NULL;
}

static void
clean(kf_task_t *task)
{
    job_t          *job = (job_t *) task;
    sim_node_t     *node = job->node;
    kf_log_status_t status = KF_LOG_OK;
    bool            done = false;
    kf_compaction_t compaction = {.delete_retention_ms = INT64_MAX,
                                  .max_lag_ms = INT64_MAX,
                                  .min_dirty_ratio = 0.3,
                                  .map_bytes = 4096};

    if (node->cleaning == NULL) {
        kf_cleaning_start(&job->log, &job->rules, &compaction, &node->cleaning);
    }

    for (uint32_t steps = sim_random(30);
         node->cleaning != NULL && steps > 0 && status == KF_LOG_OK && !done; steps--) {
        status = kf_cleaning_step(node->cleaning, 1024, &done);
    }

    sim.tally.compactions += done;

    if (done || (status != KF_LOG_OK && status != KF_LOG_BUSY)) {
        end_cleaning(node);
    }
}

static void
tend_log(sim_node_t *node, int32_t index, job_t job)
{
    kf_view_t       view;
    kf_log_status_t status = kf_log_view(&job.log, &view);
    int64_t         due_ms = job.log.head->due_ms;

    if (sim_awaits(&job.log, &job.rules, status)) {
        return;
    }

    if (due_ms != 0 && due_ms <= job.rules.now_ms && sim_chance(30)) {
        start_job(&job.log, &job.rules, KF_JOB_CHECKPOINT);
    }

    if (index != SIM_WHOLE && view.role == KF_LOG_LEADER && sim.stormy
        && sim_chance(index == SIM_TRIMMED ? 6 : 1)) {
        job.offset = view.high_watermark.offset - sim_random(10);
        job.offset = MAX(job.offset, 0);
        sim_note_deletion(index, job.offset);
        sim_trace("node %d: t-%d is to start at %" PRId64, node->id, index, job.offset);
        submit(delete_records, job);
    }

    if (index != SIM_WHOLE && sim_chance(10)) {
        submit(retain, job);
    }

    if (index == SIM_COMPACTED && node->cleaning == NULL && sim_chance(10)) {
        submit(clean, job);
    }
}

static void
tick(sim_event_t *event)
{
    sim_node_t       *node = event->node;
    const kf_image_t *image = kf_node_image(&node->node);
    job_t             job = {0};

    sim_again(event, TICK_MS / 2 + sim_random(TICK_MS), false);
    sim_quorum_greet(node);
    kf_handles_prune(node->node.store.handles);

    if (!sim_is_registered(node, image)) {
        return;
    }

    for (int32_t index = 0; index < SIM_PARTITIONS; index++) {
        if (sim_log(node, index, &job.log, &job.rules)) {
            tend_log(node, index, job);
        }
    }

    if (node->cleaning != NULL) {
        submit(clean, job);
    }

    if (sim_chance(10)) {
        kf_sweep(&node->node, image);
    }
}

static void
note_change(kf_store_t *store, kf_head_t *head)
{
    (void) head;
    KF_OWNER(store, sim_node_t, node.store)->changed = true;
}

static void
start_worker(sim_node_t *node)
{
    node->node = (kf_node_t){.options = {.name = strrchr(node->path, '/') + 1,
                                         .path = node->path,
                                         .node_id = node->id,
                                         .config = &sim.config,
                                         .zone = &node->zone,
                                         .peers = {sim.peers, .count = SIM_NODES}}};
    assert_null(kf_node_join(&node->node));
    node->node.store.changed = note_change;
    node->replicator = (kf_replicator_t){.review = {&node->node, &node->mailbox}};
    node->image = kf_image_new();
    node->paused_until_ms = 0;
    sim_after(sim_random(TICK_MS), node, tick, NULL, 0);
}

/* The zone and the files stay as they are: what this frees is the worker's own. */
static void
end_worker(sim_node_t *node)
{
    sim.current = node;

    if (sim.stormy) {
        sim_tear_task(node);
    }

    if (node->cleaning != NULL) {
        end_cleaning(node);
    }

    kf_replicator_retire(&node->replicator);
    kf_handles_free(node->node.store.handles);
    sim_drop_events(node);
    assert_true(kf_replicator_retire(&node->replicator));
    kf_image_drop(node->node.image);
    kf_image_drop(node->image);
}

void
sim_replace_worker(sim_node_t *node)
{
    sim_trace("node %d: its worker is killed", node->id);
    end_worker(node);
    start_worker(node);
}

static int
open_directory(const sim_node_t *node)
{
    int directory = open(node->path, O_RDONLY | O_DIRECTORY);

    assert_true(directory >= 0);

    return directory;
}

void
sim_start(sim_node_t *node)
{
    kf_identity_t identity;
    char          message[256];

    sim_trace("node %d starts", node->id);
    assert_int_equal(kf_folder_make(AT_FDCWD, node->path), 0);
    assert_int_equal(kf_zone_create(&node->zone, KF_MIN_ZONE_SIZE, 1), 0);
    node->zone.directory = open_directory(node);
    assert_true(kf_directory_claim(node->zone.directory, node->id, sim_topic_id,
                                   &identity, &(bool){false}, message, sizeof(message)));
    node->zone.shared->self.directory_id = identity.directory_id;
    node->zone.shared->self.clean_run_id = kf_directory_clean_run(node->zone.directory);
    node->running = true;
    sim_note_restart(node);
    start_worker(node);
}

static void
shut_down(sim_node_t *node)
{
    kf_zone_destroy(&node->zone);
    node->running = false;
    sim_verify(node);
}

void
sim_kill(sim_node_t *node)
{
    sim_trace("node %d is killed", node->id);
    end_worker(node);
    shut_down(node);
}

static bool
run_now(const kf_log_t *log, const kf_log_rules_t *rules, kf_log_job_t job)
{
    return kf_log_claim(log, job) == KF_LOG_OK
           && kf_log_run(log, rules, job) == KF_LOG_OK;
}

void
sim_stop(sim_node_t *node)
{
    kf_log_t       log;
    kf_log_rules_t rules;

    end_worker(node);
    start_worker(node);

    bool clean = sim_is_registered(node, kf_node_image(&node->node));

    for (int32_t index = 0; clean && index < SIM_PARTITIONS; index++) {
        if (sim_log(node, index, &log, &rules)) {
            log.may_block = true;
            assert_true(run_now(&log, &rules, KF_JOB_PREPARE));
            assert_true(log.head->due_ms == 0
                        || run_now(&log, &rules, KF_JOB_CHECKPOINT));
        }
    }

    if (clean) {
        assert_int_equal(kf_directory_note_clean_run(node->zone.directory,
                                                     kf_zone_run_id(&node->zone)),
                         0);
    }

    sim_trace("node %d stops%s", node->id, clean ? " cleanly" : "");
    sim_check_node(node);
    end_worker(node);
    shut_down(node);
}

void
sim_cut_power(sim_node_t *node)
{
    int directory = open_directory(node);

    sim_trace("node %d loses power", node->id);
    outage_cut_power(directory, sim_random);
    close(directory);
    node->lost_power = true;
    sim_verify(node);
}

void
sim_wipe(sim_node_t *node)
{
    sim_trace("node %d is wiped", node->id);
    disk_remove(AT_FDCWD, node->path);
}
