/* What an image asks of one node's replica of a partition.  A pure function. */

#ifndef KF_ROLE_H
#define KF_ROLE_H

#include "metadata/image.h"
#include "storage/replica.h"

/* A run that the image does not show as `registered` leads nothing. */
kf_casting_t kf_role_in(const kf_image_t *image, const kf_partition_record_t *partition,
                        int32_t node_id, bool registered);

#endif
