/*
 * What the controller's decisions and the logs take for granted in an image.  An entry
 * comes from another node or from the disk, so it is checked before it is applied.
 */

#ifndef KF_SOUNDNESS_H
#define KF_SOUNDNESS_H

#include "metadata/records.h"

bool kf_change_is_sound(const kf_change_t *change);

#endif
