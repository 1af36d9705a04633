#include "group/group.h"

#include "group/offsets.h"
#include "group/pending.h"

kf_group_t *
kf_group_find(const kf_coordinator_t *c, kf_str_t id)
{
    return kf_map_find(&c->ids, id);
}

kf_group_t *
kf_group_get(kf_coordinator_t *c, kf_str_t id)
{
    kf_group_t *group = kf_group_find(c, id);

    if (group == NULL) {
        group = kf_state_alloc(c, 1, sizeof(*group));
        group->entry.key = kf_state_copy(c, id);
        group->partition = kf_partition_for(id, c->partition_count);
        group->ops = &kf_classic_ops;
        group->deadline_ms = INT64_MAX;
        kf_map_add(&c->ids, &group->entry);
    }

    return group;
}

void
kf_group_destroy(kf_coordinator_t *c, kf_group_t *group, kf_error_t error)
{
    group->ops->release(c, group, error);
    kf_offsets_release(c, group);
    kf_pending_release(c, group);
    kf_map_remove(&c->ids, &group->entry);
    kf_state_free(c, group->entry.key.data);
    kf_state_free(c, group);
}

void
kf_group_delete(kf_coordinator_t *c, kf_group_t *group)
{
    kf_offsets_erase(c, group);
    group->ops->erase(c, group);
    kf_group_destroy(c, group, KF_UNKNOWN_MEMBER_ID);
}

void
kf_group_wake_at(kf_coordinator_t *c, kf_group_t *group, int64_t when_ms)
{
    group->deadline_ms = MIN(group->deadline_ms, when_ms);
    c->deadline_ms = MIN(c->deadline_ms, when_ms);
}
