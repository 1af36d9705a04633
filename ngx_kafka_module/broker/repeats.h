/* Finds what a request names more than once, in n log n whatever the client sends. */

#ifndef KF_REPEATS_H
#define KF_REPEATS_H

#include "broker/call.h"

typedef struct {
    kf_str_t  name; /* the first three are what is compared; zero the unused ones */
    kf_uuid_t id;
    int32_t   number;

    bool repeated; /* another mention is equal to it */
    bool again;    /* an earlier one is */
} kf_mention_t;

/* False ends the call. */
bool kf_mark_repeats(kf_call_t *call, kf_mention_t *mentions, size_t count);

#endif
