#include "node/counters.h"

#include <stdlib.h>

int32_t
kf_controller_in_reach(const kf_node_t *node, int64_t now_ms)
{
    const kf_history_t *history = &node->options.zone->shared->history;
    int64_t             seen_ms = history->controller_ms;

    return seen_ms != 0
                   && now_ms - seen_ms < node->options.config->broker_session_timeout_ms
               ? history->controller_id
               : -1;
}

static bool
has_a_head(const kf_topic_record_t *topic)
{
    KF_EACH (partition, topic->partitions) {
        if (partition->head != 0) {
            return true;
        }
    }

    return false;
}

bool
kf_counters_assign(kf_zone_t *zone, kf_image_t *image, const kf_image_t *published)
{
    /* No more topics have a head than heads have been touched. */
    bool   *taken = calloc(zone->shared->heads_touched + 1, sizeof(bool));
    int32_t next = 1;

    if (taken == NULL) {
        return false;
    }

    KF_EACH (topic, image->topics) {
        const kf_topic_t *old = kf_image_topic_by_id(published, topic->record->id);

        topic->record->traffic =
            old && has_a_head(topic->record) ? old->record->traffic : 0;
        taken[topic->record->traffic] = true;
    }

    KF_EACH (topic, image->topics) {
        if (topic->record->traffic == 0 && has_a_head(topic->record)) {
            while (taken[next]) {
                next++;
            }

            topic->record->traffic = next++;
            *kf_traffic_of(zone, topic->record) = (kf_traffic_t){0};
        }
    }

    free(taken);

    return true;
}

static bool
lacks_one_of(kf_int32_array_t ids, kf_int32_array_t others)
{
    KF_EACH (id, others) {
        if (!kf_ids_have(ids, *id)) {
            return true;
        }
    }

    return false;
}

void
kf_counters_note_changes(const kf_node_t *node, const kf_image_t *image,
                         const kf_image_t *before)
{
    kf_history_t *history = &node->options.zone->shared->history;

    KF_EACH (topic, image->topics) {
        const kf_topic_t *old = kf_image_topic_by_id(before, topic->record->id);

        for (int32_t i = 0; old != NULL && i < old->record->partitions.count; i++) {
            const kf_partition_record_t *was = kf_topic_partition(old, i);
            const kf_partition_record_t *is = kf_topic_partition(topic, i);

            if (is != NULL && is->leader == node->options.node_id
                && is->partition_epoch != was->partition_epoch) {
                history->leader_changes += is->leader != was->leader;
                history->isr_shrinks += lacks_one_of(is->isr, was->isr);
                history->isr_expansions += lacks_one_of(was->isr, is->isr);
            }
        }
    }
}

void
kf_counters_note_controller(kf_zone_t *zone, int32_t node_id, int64_t now_ms)
{
    kf_history_t *history = &zone->shared->history;

    history->controller_changes +=
        history->controller_ms != 0 && history->controller_id != node_id;
    history->controller_id = node_id;
    history->controller_ms = now_ms;
}
