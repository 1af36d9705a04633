/* From a request's topic and partition to a log. */

#ifndef KF_PARTITION_H
#define KF_PARTITION_H

#include "broker/call.h"
#include "node/log_error.h"

#define KF_PARTITION_COST 4096 /* of a look at one, for kf_call_yield() */

/* A value: it stays good across steps, though the log may be gone by then. */
typedef struct {
    kf_log_t       log;
    kf_log_rules_t rules;
    kf_traffic_t  *traffic; /* of its topic */
    bool cut_off; /* from part of its ISR: it takes nothing in, and may lead no more */
} kf_partition_t;

/* A topic as a request names it: by id if `name` is null. */
const kf_topic_t *kf_find_topic(const kf_call_t *call, kf_str_t name, kf_uuid_t id);

/* This node's replica, whatever its role.  `topic` may be NULL. */
kf_error_t kf_find_partition(const kf_call_t *call, const kf_topic_t *topic,
                             int32_t index, kf_partition_t *partition);

/*
 * Whether another node may lead it by now, unknown to this one.  Then the end of this
 * log proves nothing, and a client that asks about it must look for the leader.
 */
bool kf_may_be_deposed(const kf_call_t *call, const kf_topic_t *topic, int32_t index);

/* -1 asks for no check. */
kf_error_t kf_check_leader_epoch(const kf_view_t *view, int32_t epoch);

/* The same, and then whether this node leads. */
kf_error_t kf_check_leader(const kf_view_t *view, int32_t epoch);

/* For a client that got that error: the leader, if the image knows a better one. */
kf_current_leader_t kf_leader_hint(const kf_call_t *call, kf_str_t name, kf_uuid_t id,
                                   int32_t index, kf_error_t error);

/* Clients from before KAFKA_STORAGE_ERROR get an error that they know to retry. */
kf_error_t kf_error_before(kf_error_t error, bool old_client);

#endif
