#include "status/census.h"

#include <sys/statvfs.h>

#include "coordinator/coordinator.h"
#include "node/counters.h"
#include "peer/card.h"

#define GROUPS_WAIT_MS 500
#define MAX_TRIES      3 /* at a log whose segments change under the look */

const kf_api_t kf_census_api = {"Census", &kf_census_request_schema, &kf_census_schema,
                                .key = KF_API_Census};

static void
count_replica(kf_node_t *node, const kf_partition_record_t *partition,
              kf_counted_replica_t *replica)
{
    kf_log_status_t status = KF_LOG_LOCKED;
    kf_log_t        log;
    kf_view_t       view;
    kf_log_size_t   size;

    replica->log_start_offset = replica->high_watermark = replica->size_bytes = -1;
    replica->failed = kf_node_is_unusable(node, partition);

    if (!kf_node_log(node, partition, &log)) {
        return;
    }

    for (int tries = 0; status == KF_LOG_LOCKED && tries < MAX_TRIES; tries++) {
        if ((status = kf_log_view(&log, &view)) == KF_LOG_OK) {
            status = kf_log_measure(&log, &view, &size);
        }
    }

    if (status == KF_LOG_OK) {
        replica->log_start_offset = view.log_start_offset;
        replica->high_watermark = view.high_watermark.offset;
        replica->size_bytes = size.bytes;
    }
}

static bool
count_topic(kf_census_taker_t *taker, const kf_topic_record_t *record)
{
    const kf_traffic_t *traffic = kf_traffic_of(taker->node->options.zone, record);
    kf_counted_topic_t  topic = {.id = record->id};

    if (traffic != NULL) {
        topic.bytes_in = (int64_t) traffic->bytes_in;
        topic.records_in = (int64_t) traffic->records_in;
        topic.bytes_out = (int64_t) traffic->bytes_out;
    }

    if (!KF_ALLOT(taker->arena, topic.replicas, record->partitions.count)) {
        return false;
    }

    KF_EACH (partition, record->partitions) {
        if (kf_ids_have(partition->replicas, taker->node->options.node_id)) {
            kf_counted_replica_t *replica = KF_PUSH(topic.replicas);

            replica->partition = (int32_t) (partition - record->partitions.items);
            count_replica(taker->node, partition, replica);
        }
    }

    if (topic.replicas.count > 0) {
        *KF_PUSH(taker->census->topics) = topic;
    }

    return true;
}

static bool
count_zone(kf_census_taker_t *taker)
{
    kf_zone_use_t uses[KF_ZONE_TABLES];

    if (!KF_ALLOT(taker->arena, taker->census->zone, KF_ZONE_TABLES)) {
        return false;
    }

    kf_zone_measure(taker->node->options.zone, uses);

    for (int i = 0; i < KF_ZONE_TABLES; i++) {
        *KF_PUSH(taker->census->zone) =
            (kf_zone_table_t){kf_str(uses[i].name), uses[i].used, uses[i].capacity};
    }

    return true;
}

static void
count(kf_task_t *task)
{
    kf_census_taker_t *taker = KF_OWNER(task, kf_census_taker_t, task);
    kf_census_t       *census = taker->census;
    struct statvfs     disk;
    bool               whole = count_zone(taker)
                 && KF_ALLOT(taker->arena, census->topics, taker->image->topics.count);

    KF_EACH (topic, taker->image->topics) {
        whole = whole && count_topic(taker, topic->record);
    }

    if (fstatvfs(taker->node->store.directory, &disk) == 0) {
        census->disk_bytes = (int64_t) (disk.f_blocks * disk.f_frsize);
        census->disk_free_bytes = (int64_t) (disk.f_bavail * disk.f_frsize);
    }

    census->connections = kf_tally_open_connections(taker->node->options.tally);
    taker->census = whole ? census : NULL;
}

static void
counted(kf_task_t *task)
{
    kf_census_taker_t *taker = KF_OWNER(task, kf_census_taker_t, task);

    kf_image_drop(taker->image);
    taker->done(taker);
}

static void
start_counting(kf_timer_t *timer)
{
    kf_census_taker_t          *taker = KF_OWNER(timer, kf_census_taker_t, timer);
    const kf_return_envelope_t *envelope = taker->question.answer;

    kf_mailbox_withdraw(&taker->question);
    taker->image = kf_image_hold(kf_node_image(taker->node));
    taker->census = kf_arena_alloc(taker->arena, 1, sizeof(kf_census_t));
    taker->task.run = count;
    taker->task.done = counted;

    if (taker->census != NULL && envelope != NULL && envelope->body.data != NULL) {
        taker->census->groups =
            kf_decode_new(taker->arena, kf_api_format(&kf_summary_api, 0),
                          kf_summary_api.response, envelope->body);
    }

    if (taker->census == NULL
        || !kf_task_submit(taker->node->options.threads, &taker->task)) {
        taker->census = NULL;
        counted(&taker->task);
    }
}

void
kf_census_take(kf_census_taker_t *taker)
{
    kf_encoded_t body;

    taker->timer.fire = start_counting;
    taker->question =
        (kf_question_t){taker->arena, &kf_return_envelope_schema, .wake = &taker->timer};

    if (taker->groups != NULL
        && kf_encode(taker->arena, kf_api_format(&kf_summary_api, 0),
                     kf_summary_api.request, &(kf_summary_request_t){KF_MAX_GROUP_ROWS},
                     0, &body)
        && kf_mailbox_ask(
            taker->groups, &taker->question, &kf_envelope_schema,
            &(kf_envelope_t){KF_API_Summary, .body = {(char *) body.bytes, body.len}})) {
        kf_timer_start(&taker->timer, GROUPS_WAIT_MS);

    } else {
        kf_timer_post(&taker->timer);
    }
}
