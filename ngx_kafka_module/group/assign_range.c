#include "group/assign.h"

static void
cut(int32_t *owners, int32_t count, kf_int32_array_t members)
{
    for (int32_t i = 0, next = 0; next < count; i++) {
        int32_t share = count / members.count + (i < count % members.count);

        while (share-- > 0) {
            owners[next++] = members.items[i];
        }
    }
}

void
kf_assign_range(kf_coordinator_t *c, kf_assign_task_t *task)
{
    kf_pool_array_t pools = kf_assign_pools(c, task);

    for (int32_t i = 0; i < task->starts[task->topic_count]; i++) {
        task->owners[i] = KF_NOBODY;
    }

    KF_EACH (pool, pools) {
        KF_EACH (topic, pool->topics) {
            int32_t start = task->starts[*topic];

            cut(task->owners + start, task->starts[*topic + 1] - start, pool->members);
        }
    }
}
