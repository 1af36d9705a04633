#include "broker/call.h"

/* With one node, no replica is ever on the move. */
void
kf_list_partition_reassignments(kf_call_t                                       *call,
                                const kf_list_partition_reassignments_request_t *in,
                                kf_list_partition_reassignments_response_t      *out)
{
    (void) in;
    (void) out;

    kf_call_reply(call);
}
