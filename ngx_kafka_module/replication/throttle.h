/*
 * The limit on a node's traffic for replicas that are catching up.  `paid_us` is shared
 * by the workers: the time, by the monotonic clock, at which the bytes so far are paid
 * for.
 */

#ifndef KF_THROTTLE_H
#define KF_THROTTLE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/param.h>

#define KF_THROTTLE_CREDIT_US 1000000  /* that a pause earns */
#define KF_THROTTLE_DEBT_US   11000000 /* Kafka's windows forget as soon */

static inline bool
kf_throttle_is_open(const _Atomic int64_t *paid_us, int64_t now_ms)
{
    return *paid_us <= now_ms * 1000;
}

static inline void
kf_throttle_charge(_Atomic int64_t *paid_us, size_t bytes, int64_t per_second,
                   int64_t now_ms)
{
    int64_t cost_us = (int64_t) bytes * 1000000 / MAX(per_second, 1),
            now_us = now_ms * 1000;
    int64_t old_us = *paid_us;

    while (!atomic_compare_exchange_weak(
        paid_us, &old_us,
        MIN(MAX(old_us, now_us - KF_THROTTLE_CREDIT_US) + cost_us,
            now_us + KF_THROTTLE_DEBT_US))) {
    }
}

#endif
