/*
 * Each pool is poured over its subscribers like water, on top of what they have from
 * other pools.  A pour changes something only if that lowers the sum of the squared
 * loads, so repeating it comes to rest.
 */

#include <stdlib.h>

#include "group/assign.h"

typedef struct {
    int32_t load;
    int32_t movable; /* of the load, in this pour */
    int32_t quota;   /* what it is to have in place of that */

    const kf_assign_pool_t *pool; /* the last one that it was found in */
} share_t;

typedef struct {
    kf_assign_task_t *task;
    share_t          *shares;
    kf_int32_array_t  poured; /* partitions */
    kf_int32_array_t  needy;  /* members */
    int64_t           steps;
} work_t;

static int
by_subscribers(const void *a, const void *b)
{
    const kf_assign_pool_t *x = a, *y = b;

    return x->members.count != y->members.count ? x->members.count - y->members.count
                                                : x->topics.items[0] - y->topics.items[0];
}

/* Members keep what they had, if they still subscribe to it. */
static void
keep(work_t *w, const kf_assign_pool_t *pool, const int32_t *before)
{
    KF_EACH (member, pool->members) {
        w->shares[*member].pool = pool;
    }

    KF_EACH (topic, pool->topics) {
        for (int32_t i = w->task->starts[*topic]; i < w->task->starts[*topic + 1]; i++) {
            if (before[i] != KF_NOBODY && w->shares[before[i]].pool == pool) {
                w->task->owners[i] = before[i];
                w->shares[before[i]].load++;
            }
        }
    }
}

/* Takes up the partitions with no owner, and with `all` the others too. */
static void
scoop(work_t *w, const kf_assign_pool_t *pool, bool all)
{
    w->poured.count = 0;

    KF_EACH (topic, pool->topics) {
        for (int32_t i = w->task->starts[*topic]; i < w->task->starts[*topic + 1]; i++) {
            int32_t owner = w->task->owners[i];

            if (all || owner == KF_NOBODY) {
                *KF_PUSH(w->poured) = i;
            }

            if (all && owner != KF_NOBODY) {
                w->shares[owner].movable++;
                w->shares[owner].load--;
            }
        }
    }

    w->steps += w->poured.count;
}

static int64_t
room_below(work_t *w, const kf_assign_pool_t *pool, int32_t level)
{
    int64_t room = 0;

    KF_EACH (member, pool->members) {
        room += MAX(0, level - w->shares[*member].load);
    }

    w->steps += pool->members.count;

    return room;
}

/* The highest load to which the poured partitions can raise every subscriber. */
static int32_t
find_level(work_t *w, const kf_assign_pool_t *pool)
{
    int32_t low = INT32_MAX;

    KF_EACH (member, pool->members) {
        low = MIN(low, w->shares[*member].load);
    }

    for (int32_t high = low + w->poured.count; low < high;) {
        int32_t middle = high - (high - low) / 2;

        if (room_below(w, pool, middle) <= w->poured.count) {
            low = middle;
        } else {
            high = middle - 1;
        }
    }

    return low;
}

/* What is left over stays with those who have it, as far as it can. */
static void
set_quotas(work_t *w, const kf_assign_pool_t *pool)
{
    int32_t level = find_level(w, pool);
    int64_t spare = w->poured.count - room_below(w, pool, level);

    KF_EACH (member, pool->members) {
        share_t *share = &w->shares[*member];

        share->quota = MAX(0, level - share->load);

        if (spare > 0 && share->load <= level && share->movable > share->quota) {
            share->quota++;
            spare--;
        }
    }

    KF_EACH (member, pool->members) {
        share_t *share = &w->shares[*member];

        if (spare > 0 && share->load + share->quota == level) {
            share->quota++;
            spare--;
        }

        share->load += share->quota;
        share->movable = 0;
    }
}

/* In turns, so that each topic is spread too.  Gives whether anything moved. */
static bool
hand_out(work_t *w, const kf_assign_pool_t *pool)
{
    int32_t *owners = w->task->owners;
    int32_t  loose = 0;

    KF_EACH (partition, w->poured) {
        if (owners[*partition] != KF_NOBODY && w->shares[owners[*partition]].quota > 0) {
            w->shares[owners[*partition]].quota--;
        } else {
            w->poured.items[loose++] = *partition;
        }
    }

    kf_int32_array_t turn = pool->members;

    for (int32_t next = 0; next < loose; turn = w->needy) {
        w->needy.count = 0;

        KF_EACH (member, turn) {
            if (w->shares[*member].quota > 0) {
                w->shares[*member].quota--;
                owners[w->poured.items[next++]] = *member;
                *KF_PUSH(w->needy) = *member;
            }
        }
    }

    return loose > 0;
}

static bool
pour(work_t *w, kf_pool_array_t pools, bool all)
{
    bool moved = false;

    KF_EACH (pool, pools) {
        scoop(w, pool, all);

        if (w->poured.count > 0) {
            set_quotas(w, pool);
            moved |= hand_out(w, pool);
        }
    }

    return moved;
}

void
kf_assign_uniform(kf_coordinator_t *c, kf_assign_task_t *task)
{
    int32_t         count = task->starts[task->topic_count];
    int32_t        *before = kf_scratch(c, count, sizeof(*before));
    kf_pool_array_t pools = kf_assign_pools(c, task);

    work_t w = {.task = task,
                .shares = kf_scratch(c, task->members.count, sizeof(share_t)),
                .poured.items = kf_scratch(c, count, sizeof(int32_t)),
                .needy.items = kf_scratch(c, task->members.count, sizeof(int32_t))};

    for (int32_t i = 0; i < count; i++) {
        before[i] = task->owners[i];
        task->owners[i] = KF_NOBODY;
    }

    /* Those with the least choice go first. */
    qsort(pools.items, pools.count, sizeof(*pools.items), by_subscribers);

    KF_EACH (pool, pools) {
        keep(&w, pool, before);
    }

    pour(&w, pools, false);

    while (pour(&w, pools, true) && w.steps < KF_MAX_BALANCE_STEPS) {
    }
}
