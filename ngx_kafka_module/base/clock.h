/* The clock itself, for threads and for short spans.  The event loop has its own. */

#ifndef KF_CLOCK_H
#define KF_CLOCK_H

#include <stdint.h>
#include <time.h>

static inline int64_t
kf_clock_ns(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);

    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static inline int64_t
kf_clock_ms(clockid_t clock)
{
    return kf_clock_ns(clock) / 1000000;
}

#endif
