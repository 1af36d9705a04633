/* Producer ids that no node has given out before. */

#ifndef KF_PRODUCER_IDS_H
#define KF_PRODUCER_IDS_H

#include "broker/call.h"

/* Gets KF_NO_PRODUCER_ID if the controller has granted none. */
typedef void (*kf_with_id_t)(kf_call_t *call, int64_t producer_id);

/* It uses the call's `state`. */
void kf_call_new_producer_id(kf_call_t *call, kf_with_id_t then);

#endif
