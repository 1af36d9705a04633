/* Topics that the broker creates because a request needs them. */

#ifndef KF_AUTOMATIC_H
#define KF_AUTOMATIC_H

#include "broker/call.h"

#define KF_AUTOMATIC_TIMEOUT_MS 5000

/* With the settings that Kafka gives a topic of that name.  False ends the call. */
bool kf_automatic_topic(kf_call_t *call, kf_str_t name, kf_new_topic_t *topic);

/* Logs why one was not created, since its client sees little of that.  Null if all were.
 */
kf_str_t kf_report_creation(kf_call_t *call, const kf_outcome_t *outcome);

#endif
