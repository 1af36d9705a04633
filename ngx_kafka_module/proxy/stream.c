#include "proxy/stream.h"

#define EMPTY_ARRAY 1

/* The ending has `len` bytes, and begins with the count of its tags or of its nodes. */
static bool
plan_ending(kf_stream_t *stream, uint8_t first, size_t len)
{
    size_t array_len = !stream->hints_are_tagged;
    size_t prefix_len =
        len > array_len && (first > 0 || len == 1)
            ? kf_filler_prefix(len - array_len, stream->ending + array_len)
            : 0;

    memset(stream->ending, EMPTY_ARRAY, array_len);
    stream->ending_len = array_len + prefix_len;

    return prefix_len > 0;
}

/* False if the reply is malformed. */
static bool
clear(kf_stream_t *stream, uint8_t *bytes, size_t len)
{
    size_t used = kf_skim(&stream->skimmer, bytes, len);
    size_t left = stream->link->body_left - used;

    if (stream->skimmer.malformed || left == 0
        || (used < len && stream->ending_len == 0
            && !plan_ending(stream, bytes[used], left))) {
        return false;
    }

    for (; used < len; used++) {
        bytes[used] = stream->ending_done < stream->ending_len
                          ? stream->ending[stream->ending_done++]
                          : 0;
    }

    return true;
}

static ssize_t
peek(kf_flow_t *flow, uint8_t **bytes)
{
    kf_stream_t *stream = KF_OWNER(flow, kf_stream_t, flow);
    ssize_t      n = kf_link_peek(stream->link, bytes);

    if (n > 0 && stream->cleared == 0 && stream->has_hints && !clear(stream, *bytes, n)) {
        kf_link_fail(stream->link, "sent a malformed reply to a fetch");
        return KF_SOCKET_BROKEN;
    }

    stream->cleared = MAX(n, 0);

    return n;
}

static void
skip(kf_flow_t *flow, size_t len)
{
    kf_stream_t *stream = KF_OWNER(flow, kf_stream_t, flow);

    stream->cleared -= len;
    kf_link_skip(stream->link, len);
}

void
kf_stream_start(kf_stream_t *stream, const kf_errand_t *errand)
{
    const kf_field_t *hints = errand->streamed + 1;

    *stream = (kf_stream_t){{peek, skip},
                            errand->link,
                            .has_hints = kf_field_in_version(hints, errand->version),
                            .hints_are_tagged = hints->is_tagged};
    kf_skim_start(&stream->skimmer, errand->streamed, errand->version,
                  errand->streamed_items);
}
