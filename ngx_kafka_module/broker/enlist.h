/*
 * Before a partition's first write in a transaction, its leader asks the transaction's
 * coordinator, on whichever node, to add the partition or to confirm that it is there.
 */

#ifndef KF_ENLIST_H
#define KF_ENLIST_H

#include "broker/call.h"

/* In the request's memory.  The handler zeroes it and fills `in`. */
typedef struct {
    kf_enlist_request_t  in;
    kf_enlist_response_t out;

    kf_call_t  *call;
    int64_t     give_up_ms;
    int64_t     retry_ms;
    bool        is_asked; /* of this node's coordinator */
    bool        is_away;
    kf_errand_t errand;
} kf_enlistment_t;

/* For a step, until it gives true.  The step must not end the call before that. */
bool kf_enlist(kf_call_t *call, kf_enlistment_t *enlistment);

/*
 * Then, what the write to the partition at that place gets.  Of the errors that say to
 * try again, it gives only COORDINATOR_NOT_AVAILABLE and CONCURRENT_TRANSACTIONS.
 */
kf_error_t kf_enlistment_error(const kf_enlistment_t *enlistment, int32_t place,
                               bool knows_abortable);

#endif
