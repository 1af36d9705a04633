/* Topics that the broker creates because a request needs them. */

#ifndef KF_AUTOMATIC_H
#define KF_AUTOMATIC_H

#include "broker/call.h"

#define KF_AUTOMATIC_TIMEOUT_MS 5000

/* With the settings that Kafka gives a topic of that name.  False ends the call. */
bool kf_automatic_topic(kf_call_t *call, kf_str_t name, kf_new_topic_t *topic);

/*
 * Audits those of the command's `topics` that it created, and logs why one was not, since
 * its client sees little of that.  Gives that reason, or null if there is none.
 */
kf_str_t kf_report_creation(kf_call_t *call, const kf_new_topic_t *topics,
                            const kf_outcome_t *outcome);

#endif
