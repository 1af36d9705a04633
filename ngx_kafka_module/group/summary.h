/* The group coordinator's one question of our own.  Only nginx's workers can ask it. */

#ifndef KF_SUMMARY_H
#define KF_SUMMARY_H

#include "protocol/apis.h"

#include "protocol/schema_structs.h"
#include "group/summary.def"
#include "protocol/schema_end.h"

#define KF_API_Summary 21000 /* far from Kafka's keys, and from the peers' */

extern const kf_api_t kf_summary_api;

#endif
