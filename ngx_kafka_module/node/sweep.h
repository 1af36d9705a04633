/*
 * Removes the folders of deleted topics, and of replicas that have moved to other nodes.
 * It blocks, so the janitor's thread calls it.
 */

#ifndef KF_SWEEP_H
#define KF_SWEEP_H

#include "node/node.h"

/* `image` may be out of date: it only spares a look at the folders that it knows. */
void kf_sweep(kf_node_t *node, const kf_image_t *image);

#endif
