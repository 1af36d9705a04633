#include "node/role.h"

kf_casting_t
kf_role_in(const kf_image_t *image, const kf_partition_record_t *partition,
           int32_t node_id, bool registered)
{
    kf_casting_t casting = {KF_LOG_IDLE, partition->leader_epoch,
                            partition->partition_epoch,
                            .min_isr = kf_partition_min_isr(partition)};

    if (registered && partition->leader != KF_NO_LEADER) {
        casting.role = partition->leader == node_id ? KF_LOG_LEADER : KF_LOG_FOLLOWER;
    }

    KF_EACH (id, partition->replicas) {
        const kf_node_record_t *other = kf_image_node(image, *id);

        if (*id != node_id && casting.count < KF_MAX_FOLLOWERS) {
            casting.others[casting.count++] = (kf_other_replica_t){
                *id, other ? other->broker_epoch : -1, kf_ids_have(partition->isr, *id),
                other && !other->fenced};
        }
    }

    return casting;
}
