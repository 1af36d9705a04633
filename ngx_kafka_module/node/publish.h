/*
 * Makes an image the node's own: gives each of its replicas a head and a role, retires
 * the heads of those that are gone, and then shows it to the workers.  Only the
 * controller duty's quorum thread calls it.  Whatever a holder that died left half done,
 * it completes.
 */

#ifndef KF_PUBLISH_H
#define KF_PUBLISH_H

#include "node/node.h"

/*
 * Does nothing unless `index` is above that of the published image.  `image` is replaced
 * by the copy that was published.  NULL, or else the cause of a failure.
 */
const char *kf_publish(kf_node_t *node, kf_image_t **image, int64_t index);

#endif
