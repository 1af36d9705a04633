/*
 * Passes the rest of a long Fetch or ShareFetch reply from a link to a client.  The
 * nodes' addresses come after the records, when the length has long been sent; so they
 * are overwritten with as many bytes that say nothing.  All of it is on the event loop.
 */

#ifndef KF_STREAM_H
#define KF_STREAM_H

#include "protocol/skim.h"
#include "session/link.h"

typedef struct {
    kf_flow_t    flow;
    kf_link_t   *link;
    kf_skimmer_t skimmer;
    bool         has_hints;
    bool         hints_are_tagged;
    size_t       cleared; /* bytes at the front of the link's buffer that may go */
    uint8_t      ending[1 + KF_MAX_FILLER_PREFIX];
    size_t       ending_len; /* 0 until the array is over */
    size_t       ending_done;
} kf_stream_t;

/* For an errand that is done, and has `streamed`. */
void kf_stream_start(kf_stream_t *stream, const kf_errand_t *errand);

#endif
