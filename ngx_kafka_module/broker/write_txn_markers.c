/* From another node's coordinator, or from a tool that aborts a hung transaction. */

#include "broker/call.h"

static void
mark_all(kf_call_t *call)
{
    const kf_write_txn_markers_request_t *in = call->req->in;
    kf_write_txn_markers_response_t      *out = call->req->out;
    kf_marking_t                         *marking = call->state;

    if (marking->done) {
        *KF_PUSH(out->markers) = marking->result;

    } else if (marking->marker != NULL) {
        /* Its sender will send it again, and this one must not come after that. */
        if (call->req->hurry) {
            kf_marking_cancel(marking);
        }

        return;
    }

    if (out->markers.count == in->markers.count) {
        kf_call_reply(call);
        return;
    }

    *marking = (kf_marking_t){
        &call->broker->node, &call->broker->mailboxes[KF_DUTY_GROUPS], &call->req->arena,
        &in->markers.items[out->markers.count], .wake = &call->timer};

    if (call->req->hurry) {
        kf_call_fail(call, NULL);

    } else if (!kf_marking_start(marking)) {
        kf_call_fail(call, KF_OVER_MEMORY);
    }
}

void
kf_write_txn_markers(kf_call_t *call, const kf_write_txn_markers_request_t *in,
                     kf_write_txn_markers_response_t *out)
{
    if ((call->state = kf_call_alloc(call, 1, sizeof(kf_marking_t))) != NULL
        && KF_RESERVE(call, out->markers, kf_marker_result, in->markers.count)) {
        call->step = mark_all;
        mark_all(call);
    }
}
