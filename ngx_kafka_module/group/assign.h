/*
 * The assignors that run in the coordinator.  They see only numbers: members, topics and
 * partitions are indexes.  Their memory is the coordinator's scratch.
 */

#ifndef KF_ASSIGN_H
#define KF_ASSIGN_H

#include "group/group.h"

#define KF_NOBODY (-1)

typedef struct {
    /* Topic t has the partitions from starts[t] up to starts[t + 1]. */
    int32_t  topic_count;
    int32_t *starts;

    /* Lists of topics without repeats, all in use, and the one that each member has. */
    KF_ARRAY_OF(kf_int32_array_t) subscriptions;
    kf_int32_array_t members;

    /* Of each partition: who had it, and afterwards who gets it. */
    int32_t *owners;
} kf_assign_task_t;

/*
 * Moves as little as it can to even out the members' loads.  With equal subscriptions
 * they differ by one at most; otherwise, no partition could go to a member that has two
 * fewer than its owner, unless reaching that takes over KF_MAX_BALANCE_STEPS.
 */
void kf_assign_uniform(kf_coordinator_t *c, kf_assign_task_t *task);
#define KF_MAX_BALANCE_STEPS 2000000

/* Cuts each topic into runs, in the members' order: like topics are cut alike. */
void kf_assign_range(kf_coordinator_t *c, kf_assign_task_t *task);

/* Topics that have the same subscribers.  With equal subscriptions there is one pool. */
typedef struct {
    kf_int32_array_t topics;
    kf_int32_array_t members; /* ascending */
} kf_assign_pool_t;

typedef KF_ARRAY_OF(kf_assign_pool_t) kf_pool_array_t;

/* A topic with no subscriber is in none. */
kf_pool_array_t kf_assign_pools(kf_coordinator_t *c, const kf_assign_task_t *task);

#endif
