/*
 * Sets of partitions and of topic names, as sorted arrays, and their forms in messages
 * and records.  Every result is in the coordinator's scratch, and may borrow from the
 * arguments or the image.
 */

#ifndef KF_CONSUMER_CLAIMS_H
#define KF_CONSUMER_CLAIMS_H

#include "group/group.h"

#include "protocol/schema_structs.h"
#include "group/consumer_records.def"
#include "protocol/schema_end.h"

typedef struct {
    kf_uuid_t topic_id;
    int32_t   partition;
    int32_t   epoch; /* since which the member has it; no part of the order */
} kf_claim_t;

typedef KF_ARRAY_OF(kf_claim_t) kf_claims_t;

kf_claims_t kf_claims_new(kf_coordinator_t *c, size_t room);

const kf_claim_t *kf_claims_find(kf_claims_t set, const kf_claim_t *claim); /* or NULL */
bool              kf_claims_equal(kf_claims_t a, kf_claims_t b);
bool              kf_claims_overlap(kf_claims_t a, kf_claims_t b);

/* These keep the epochs of `a`.  The two sets of a union have nothing in common. */
kf_claims_t kf_claims_common(kf_coordinator_t *c, kf_claims_t a, kf_claims_t b);
kf_claims_t kf_claims_minus(kf_coordinator_t *c, kf_claims_t a, kf_claims_t b);
kf_claims_t kf_claims_union(kf_coordinator_t *c, kf_claims_t a, kf_claims_t b);
kf_claims_t kf_claims_since(kf_coordinator_t *c, kf_claims_t set, int32_t epoch);

kf_claims_t kf_claims_from_record(kf_coordinator_t *c, kf_claimed_topic_array_t topics);
kf_claimed_topic_array_t kf_claims_to_record(kf_coordinator_t *c, kf_claims_t set,
                                             bool with_epochs);

/* Null stays null. */
kf_claims_t kf_claims_from_ids(kf_coordinator_t *c, kf_topic_partitions_array_t topics);
kf_topic_partitions_array_t kf_claims_to_ids(kf_coordinator_t *c, kf_claims_t set);

/* Both leave out what does not exist. */
kf_claims_t kf_claims_from_names(kf_coordinator_t *c, kf_owned_partitions_array_t topics);
kf_named_partitions_array_t kf_claims_to_names(kf_coordinator_t *c, kf_claims_t set);

kf_str_t          kf_name_copy(kf_coordinator_t *c, kf_str_t name);
kf_string_array_t kf_names_sorted(kf_coordinator_t *c, kf_string_array_t names);
bool              kf_names_have(kf_string_array_t sorted, kf_str_t name);
bool              kf_names_equal(kf_string_array_t a, kf_string_array_t b);

#endif
