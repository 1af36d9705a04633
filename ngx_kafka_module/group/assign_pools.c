#include "group/assign.h"

typedef struct {
    int32_t size;
    int32_t hits;  /* how many of its topics the subscription in hand has */
    int32_t split; /* where those go */
} class_t;

/* Each subscription splits the classes that it has only a part of. */
static int32_t *
classify(kf_coordinator_t *c, const kf_assign_task_t *task, int32_t *count)
{
    int32_t *class_of = kf_scratch(c, task->topic_count, sizeof(*class_of));
    class_t *classes = kf_scratch(c, task->topic_count + 1, sizeof(*classes));

    classes[0].size = task->topic_count + 1; /* never whole: it is for the unwanted */
    *count = 1;

    KF_EACH (topics, task->subscriptions) {
        KF_EACH (topic, *topics) {
            classes[class_of[*topic]].hits++;
        }

        KF_EACH (topic, *topics) {
            class_t *old = &classes[class_of[*topic]];

            if (old->hits > 0) {
                old->split = old->hits == old->size ? class_of[*topic] : (*count)++;
                old->size -= old->hits;
                classes[old->split].size += old->hits;
                old->hits = 0;
            }

            class_of[*topic] = old->split;
        }
    }

    return class_of;
}

/* Adds to a list, or only counts while that has no room. */
static void
note(kf_int32_array_t *list, int32_t value)
{
    if (list->items != NULL) {
        list->items[list->count] = value;
    }

    list->count++;
}

static void
make_room(kf_coordinator_t *c, kf_int32_array_t *list)
{
    list->items = kf_scratch(c, list->count, sizeof(*list->items));
    list->count = 0;
}

static void
list_topics(const kf_assign_task_t *task, const int32_t *class_of,
            kf_assign_pool_t *pools)
{
    for (int32_t topic = 0; topic < task->topic_count; topic++) {
        if (class_of[topic] > 0) {
            note(&pools[class_of[topic] - 1].topics, topic);
        }
    }
}

static void
list_members(const kf_assign_task_t *task, const kf_int32_array_t *wanted,
             kf_assign_pool_t *pools)
{
    for (int32_t member = 0; member < task->members.count; member++) {
        KF_EACH (pool, wanted[task->members.items[member]]) {
            note(&pools[*pool].members, member);
        }
    }
}

/* For each subscription, its pools. */
static kf_int32_array_t *
wanted_pools(kf_coordinator_t *c, const kf_assign_task_t *task, const int32_t *class_of,
             const kf_assign_pool_t *pools)
{
    kf_int32_array_t *wanted = kf_scratch(c, task->subscriptions.count, sizeof(*wanted));

    KF_EACH (topics, task->subscriptions) {
        kf_int32_array_t *list = &wanted[topics - task->subscriptions.items];

        list->items = kf_scratch(c, topics->count, sizeof(*list->items));

        KF_EACH (topic, *topics) {
            if (pools[class_of[*topic] - 1].topics.items[0] == *topic) {
                note(list, class_of[*topic] - 1);
            }
        }
    }

    return wanted;
}

kf_pool_array_t
kf_assign_pools(kf_coordinator_t *c, const kf_assign_task_t *task)
{
    int32_t         count;
    const int32_t  *class_of = classify(c, task, &count);
    kf_pool_array_t pools = {.items = kf_scratch(c, count, sizeof(kf_assign_pool_t)),
                             .count = count - 1};

    list_topics(task, class_of, pools.items);

    KF_EACH (pool, pools) {
        make_room(c, &pool->topics);
    }

    list_topics(task, class_of, pools.items);

    const kf_int32_array_t *wanted = wanted_pools(c, task, class_of, pools.items);

    list_members(task, wanted, pools.items);

    KF_EACH (pool, pools) {
        make_room(c, &pool->members);
    }

    list_members(task, wanted, pools.items);

    return pools;
}
