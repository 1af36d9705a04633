#include "broker/partition.h"

#include "node/counters.h"
#include "node/standing.h"

const kf_topic_t *
kf_find_topic(const kf_call_t *call, kf_str_t name, kf_uuid_t id)
{
    return name.data ? kf_image_topic(call->image, name)
                     : kf_image_topic_by_id(call->image, id);
}

kf_error_t
kf_find_partition(const kf_call_t *call, const kf_topic_t *topic, int32_t index,
                  kf_partition_t *partition)
{
    kf_node_t *node = &call->broker->node;

    if (topic == NULL || index < 0 || index >= topic->record->partitions.count) {
        return KF_UNKNOWN_TOPIC_OR_PARTITION;
    }

    if (!kf_ids_have(topic->record->partitions.items[index].replicas,
                     node->options.node_id)) {
        return KF_NOT_LEADER_OR_FOLLOWER;
    }

    partition->rules = kf_node_rules(node, topic->config, kf_wall_ms());
    partition->traffic = kf_traffic_of(node->options.zone, topic->record);
    partition->cut_off = kf_has_heir_among(node, &topic->record->partitions.items[index],
                                           kf_lost_peers(node));

    return kf_node_log(node, &topic->record->partitions.items[index], &partition->log)
               ? KF_NONE
               : KF_KAFKA_STORAGE_ERROR;
}

bool
kf_may_be_deposed(const kf_call_t *call, const kf_topic_t *topic, int32_t index)
{
    const kf_node_t             *node = &call->broker->node;
    const kf_partition_record_t *partition = kf_topic_partition(topic, index);

    return partition != NULL
           && kf_has_heir_among(node, partition, kf_doubted_peers(node));
}

kf_error_t
kf_check_leader_epoch(const kf_view_t *view, int32_t epoch)
{
    if (epoch == -1 || epoch == view->leader_epoch) {
        return KF_NONE;
    }

    return epoch < view->leader_epoch ? KF_FENCED_LEADER_EPOCH : KF_UNKNOWN_LEADER_EPOCH;
}

kf_error_t
kf_check_leader(const kf_view_t *view, int32_t epoch)
{
    return (kf_error_t) (kf_check_leader_epoch(view, epoch)
                             ?: view->role == KF_LOG_LEADER ? KF_NONE
                                                            : KF_NOT_LEADER_OR_FOLLOWER);
}

kf_current_leader_t
kf_leader_hint(const kf_call_t *call, kf_str_t name, kf_uuid_t id, int32_t index,
               kf_error_t error)
{
    const kf_partition_record_t *partition =
        kf_topic_partition(kf_find_topic(call, name, id), index);

    if (partition == NULL || partition->leader == KF_NO_LEADER
        || (error != KF_FENCED_LEADER_EPOCH
            && (error != KF_NOT_LEADER_OR_FOLLOWER
                || partition->leader == call->broker->node.options.node_id))) {
        return (kf_current_leader_t){-1, -1};
    }

    return (kf_current_leader_t){partition->leader, partition->leader_epoch};
}

kf_error_t
kf_error_before(kf_error_t error, bool old_client)
{
    if (old_client && error == KF_KAFKA_STORAGE_ERROR) {
        return KF_NOT_LEADER_OR_FOLLOWER;
    }

    return error;
}
