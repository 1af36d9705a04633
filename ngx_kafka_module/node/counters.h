/* The counters in the zone: topics' traffic, and the cluster's history. */

#ifndef KF_COUNTERS_H
#define KF_COUNTERS_H

#include "node/node.h"

/* NULL unless some partition of the topic has a head. */
static inline kf_traffic_t *
kf_traffic_of(const kf_zone_t *zone, const kf_topic_record_t *topic)
{
    return topic->traffic ? &zone->traffic[topic->traffic - 1] : NULL;
}

/* Its id, or -1 if none has been in reach for a session.  Any thread. */
int32_t kf_controller_in_reach(const kf_node_t *node, int64_t now_ms);

/*
 * The rest is for the controller duty.  Once `image` has its heads, this gives its topics
 * the counters that they had in `published`, or fresh ones.  False without memory.
 */
bool kf_counters_assign(kf_zone_t *zone, kf_image_t *image, const kf_image_t *published);

void kf_counters_note_changes(const kf_node_t *node, const kf_image_t *image,
                              const kf_image_t *before);
void kf_counters_note_controller(kf_zone_t *zone, int32_t node_id, int64_t now_ms);

#endif
