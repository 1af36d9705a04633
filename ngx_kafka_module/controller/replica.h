/*
 * This node's copy of the metadata log: what the quorum's thread does with entries.  It
 * applies them to a private image and publishes that once it has caught up.
 */

#ifndef KF_CONTROLLER_REPLICA_H
#define KF_CONTROLLER_REPLICA_H

#include "controller/membership.h"
#include "node/node.h"
#include "storage/directory.h"

/* What an empty node of a cluster is to do.  Zeroed, it is to wait. */
typedef struct {
    bool      founds;
    kf_uuid_t cluster_id; /* to join */
} kf_plan_t;

typedef struct {
    kf_node_t  *node;
    kf_plan_t   plan;
    kf_image_t *image; /* the quorum thread's own */

    kf_identity_t identity;

    int64_t noted_revision; /* at the start, or 0; set before the quorum leads */

    /* Set before it fails. */
    _Atomic bool hopeless;  /* only a new configuration can help */
    _Atomic bool undecided; /* it has no log, and needs a plan */
} kf_replica_t;

/* NULL, with errno.  After kf_quorum_free(), call kf_replica_clear(). */
kf_quorum_t *kf_replica_start(kf_replica_t *replica, kf_node_t *node, kf_plan_t plan);
void         kf_replica_clear(kf_replica_t *replica);

#endif
