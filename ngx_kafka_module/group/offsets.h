/* A group's committed offsets.  They change only through their records. */

#ifndef KF_OFFSETS_H
#define KF_OFFSETS_H

#include "group/group.h"

typedef struct {
    kf_entry_t        entry; /* by partition, big-endian so that it sorts */
    uint8_t           key[sizeof(int32_t)];
    int32_t           partition;
    kf_offset_value_t value;
    char              metadata[];
} kf_offset_t;

typedef struct {
    kf_entry_t entry; /* by name */
    kf_map_t   offsets;
} kf_offset_topic_t;

/* `group` may be NULL. */
const kf_offset_t *kf_offset_find(const kf_group_t *group, kf_str_t topic,
                                  int32_t partition);

/* NULL deletes it. */
void kf_offset_store(kf_coordinator_t *c, const kf_group_t *group, kf_str_t topic,
                     int32_t partition, const kf_offset_value_t *value);

/* With no record, for one whose transaction has committed. */
void kf_offset_set(kf_coordinator_t *c, const kf_offset_key_t *key,
                   const kf_offset_value_t *value);

/* These delete: all offsets, those past their retention, those of topics that are gone.
 */
void kf_offsets_erase(kf_coordinator_t *c, kf_group_t *group);
void kf_offsets_expire(kf_coordinator_t *c, kf_group_t *group);
void kf_offsets_follow_topics(kf_coordinator_t *c, kf_group_t *group);

/* Frees them, with no record. */
void kf_offsets_release(kf_coordinator_t *c, kf_group_t *group);

#endif
