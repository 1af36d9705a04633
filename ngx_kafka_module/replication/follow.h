/* A follower's next step for one partition, once its leader has answered.  Any thread. */

#ifndef KF_FOLLOW_H
#define KF_FOLLOW_H

#include "protocol/apis.h"
#include "storage/replica.h"

/* What of a response is still to be done. */
typedef struct {
    kf_error_t      error;
    kf_divergence_t divergence;
    kf_fetched_t    fetched;
} kf_answer_t;

kf_answer_t kf_answer_of(const kf_position_t          *asked,
                         const kf_fetched_partition_t *result);

/*
 * Appends, truncates or starts over.  After "ask again later", pass the same answer.  Any
 * other status but OK asks for a pause before the next fetch.
 */
kf_log_status_t kf_follow(const kf_log_t *log, const kf_log_rules_t *rules,
                          kf_answer_t *answer);

#endif
