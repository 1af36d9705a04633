#include "metadata/soundness.h"

#include "protocol/names.h"

static bool
are_replicas(const kf_partition_record_t *partition, kf_int32_array_t ids)
{
    for (int32_t i = 0; i < ids.count; i++) {
        if (!kf_ids_have(partition->replicas, ids.items[i])
            || kf_ids_have((kf_int32_array_t){.items = ids.items, .count = i},
                           ids.items[i])) {
            return false;
        }
    }

    return true;
}

static bool
is_sound(const kf_partition_record_t *p)
{
    return p->replicas.count <= KF_MAX_REPLICAS && p->replicas.count > p->removing.count
           && (p->leader == KF_NO_LEADER || kf_ids_have(p->replicas, p->leader))
           && are_replicas(p, p->replicas) && are_replicas(p, p->isr)
           && are_replicas(p, p->elr) && are_replicas(p, p->last_known_elr)
           && are_replicas(p, p->blank) && are_replicas(p, p->adding)
           && are_replicas(p, p->removing);
}

static bool
are_sound(kf_partition_record_array_t partitions)
{
    KF_EACH (partition, partitions) {
        if (!is_sound(partition)) {
            return false;
        }
    }

    return partitions.count > 0;
}

bool
kf_change_is_sound(const kf_change_t *change)
{
    bool sound = true;

    /* The name becomes a folder's. */
    KF_EACH (topic, change->topics) {
        sound &=
            kf_topic_name_problem(topic->name) == NULL && are_sound(topic->partitions);
    }

    KF_EACH (added, change->added_partitions) {
        sound &= are_sound(added->partitions);
    }

    KF_EACH (changed, change->changed_partitions) {
        sound &= is_sound(&changed->partition);
    }

    return sound;
}
