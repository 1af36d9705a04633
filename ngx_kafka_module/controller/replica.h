/*
 * This node's copy of the metadata log: what the quorum's thread does with entries.  It
 * applies them to a private image and publishes that once it has caught up.
 */

#ifndef KF_REPLICA_H
#define KF_REPLICA_H

#include "controller/quorum.h"
#include "node/node.h"
#include "storage/directory.h"

typedef struct {
    kf_node_t  *node;
    kf_image_t *image; /* the quorum thread's own */

    /* Set before the quorum leads; the event loop may read them from then on. */
    kf_identity_t identity;
    kf_uuid_t     clean_run_id;
    int64_t       noted_revision; /* at the start; 0 if there was none */

    bool hopeless; /* set before it fails: only a new configuration can help */
} kf_replica_t;

/* NULL, with errno.  After kf_quorum_free(), call kf_replica_clear(). */
kf_quorum_t *kf_replica_start(kf_replica_t *replica, kf_node_t *node);
void         kf_replica_clear(kf_replica_t *replica);

#endif
