#include "node/progress.h"

#include <inttypes.h>

#include "base/report.h"
#include "storage/replica.h"

#define LOOK_MS   1000
#define FIRST_MS  2000 /* shorter work is not mentioned */
#define REPEAT_MS 10000

/* Of the partitions that this node leads, and the replicas that they are getting. */
typedef struct {
    size_t  partitions;
    int64_t copied; /* offsets */
    int64_t wanted;

    int64_t  most_left;
    kf_str_t topic;
    int32_t  partition;
    int32_t  node_id;
} moves_t;

static bool
is_due(kf_spell_t *spell, bool has_figures)
{
    int64_t now_ms = kf_now_ms();

    spell->began_ms = spell->began_ms ?: now_ms;

    if (!has_figures
        || now_ms < (spell->reported_ms ? spell->reported_ms + REPEAT_MS
                                        : spell->began_ms + FIRST_MS)) {
        return false;
    }

    spell->reported_ms = now_ms;

    return true;
}

static void
conclude(kf_spell_t *spell, const kf_node_t *node, const char *outcome)
{
    if (spell->reported_ms != 0) {
        kf_report(KF_NOTICE, "broker \"%s\" %s, after %" PRId64 " s", node->options.name,
                  outcome, (kf_now_ms() - spell->began_ms) / 1000);
    }

    *spell = (kf_spell_t){0};
}

static void
look_at_loads(kf_progress_log_t *progress, kf_node_t *node, const kf_image_t *image)
{
    size_t    all = 0, waiting = 0, failed = 0;
    kf_log_t  log;
    kf_view_t view;

    KF_EACH (topic, image->topics) {
        KF_EACH (partition, topic->record->partitions) {
            if (kf_node_log(node, partition, &log)) {
                bool unusable = kf_node_is_unusable(node, partition);

                all++;
                failed += unusable;
                waiting += !unusable && kf_log_view(&log, &view) == KF_LOG_UNPREPARED;
            }
        }
    }

    if (waiting == 0) {
        conclude(&progress->loading, node,
                 failed ? "has loaded its logs, but for those that failed"
                        : "has loaded its logs");

    } else if (is_due(&progress->loading, true)) {
        kf_report(KF_NOTICE,
                  "broker \"%s\" is loading its logs: %zu of %zu are ready, and %" PRId64
                  " MiB have been checked",
                  node->options.name, all - waiting - failed, all,
                  (node->store.shared->recovered_bytes - progress->bytes_before) >> 20);
    }
}

/* False if its log is locked. */
static bool
count_move(kf_node_t *node, const kf_topic_record_t *topic, int32_t index, moves_t *moves)
{
    const kf_partition_record_t *partition = &topic->partitions.items[index];
    kf_leadership_t              lead;
    kf_log_t                     log;
    kf_log_status_t              status =
        kf_node_log(node, partition, &log) ? kf_log_leadership(&log, &lead) : KF_LOG_GONE;

    moves->partitions++;

    for (int i = 0; status == KF_LOG_OK && i < lead.count; i++) {
        const kf_follower_t *follower = &lead.followers[i];
        int64_t              wanted = lead.end_offset - lead.log_start_offset;
        int64_t              copied =
            MIN(MAX(follower->end_offset - lead.log_start_offset, 0), wanted);

        if (!kf_ids_have(partition->adding, follower->node_id)) {
            continue;
        }

        moves->wanted += wanted;
        moves->copied += copied;

        if (moves->topic.data == NULL || wanted - copied > moves->most_left) {
            moves->most_left = wanted - copied;
            moves->topic = topic->name;
            moves->partition = index;
            moves->node_id = follower->node_id;
        }
    }

    return status != KF_LOG_LOCKED;
}

static void
look_at_moves(kf_progress_log_t *progress, kf_node_t *node, const kf_image_t *image)
{
    moves_t moves = {0};
    bool    whole = true;

    KF_EACH (topic, image->topics) {
        for (int32_t i = 0; i < topic->record->partitions.count; i++) {
            const kf_partition_record_t *partition = kf_topic_partition(topic, i);

            if (partition->leader == node->options.node_id
                && partition->adding.count > 0) {
                whole &= count_move(node, topic->record, i, &moves);
            }
        }
    }

    if (moves.partitions == 0) {
        conclude(&progress->moving, node,
                 "leads no more partitions that are being copied");

    } else if (is_due(&progress->moving, whole && moves.topic.data != NULL)) {
        kf_report(KF_NOTICE,
                  "broker \"%s\" is copying %zu partitions to new replicas: %" PRId64
                  " of %" PRId64 " offsets; furthest behind is %.*s-%d on node %d",
                  node->options.name, moves.partitions, moves.copied, moves.wanted,
                  KF_STR_ARGS(moves.topic), moves.partition, moves.node_id);
    }
}

void
kf_progress_tend(kf_progress_log_t *progress, kf_node_t *node, bool starting)
{
    if (kf_now_ms() < progress->look_ms) {
        return;
    }

    const kf_image_t *image = kf_node_image(node);
    int64_t           bytes = node->store.shared->recovered_bytes;

    if (progress->loading.began_ms == 0) {
        progress->bytes_before = progress->look_ms ? progress->bytes_seen : bytes;
    }

    if (starting || bytes != progress->bytes_seen || progress->loading.began_ms != 0) {
        look_at_loads(progress, node, image);
    }

    if (image->index != progress->index_seen || progress->moving.began_ms != 0) {
        look_at_moves(progress, node, image);
    }

    progress->look_ms = kf_now_ms() + LOOK_MS;
    progress->bytes_seen = bytes;
    progress->index_seen = image->index;
}
