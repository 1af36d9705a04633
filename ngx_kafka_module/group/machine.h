/* The coordinator of groups, over __consumer_offsets. */

#ifndef KF_GROUP_MACHINE_H
#define KF_GROUP_MACHINE_H

#include "coordinator/coordinator.h"

extern const kf_machine_t kf_group_machine;

#endif
