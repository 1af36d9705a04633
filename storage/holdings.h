/*
 * How much of the producer pool each principal holds, for any process and thread.
 *
 * A holder is a hash that picks one counter in each of two rows, and it holds no more
 * than the lower says.  So there is nothing to allocate or reclaim, and to be mistaken
 * for a greedy principal takes a collision in both rows.
 *
 * A kill between two steps leaves a counter wrong.  So the producers are counted afresh
 * in each census: partition by partition, they move to counters that began at zero.
 */

#ifndef KF_HOLDINGS_H
#define KF_HOLDINGS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KF_HOLDING_ROWS     2
#define KF_HOLDING_COUNTERS 1024

typedef uint32_t kf_holder_t; /* 0 is nobody, who has no limit */

/* Zeroed, it is ready. */
typedef struct {
    _Atomic uint32_t census;
    _Atomic bool     unfinished;
    _Atomic int32_t  counts[2][KF_HOLDING_ROWS][KF_HOLDING_COUNTERS]; /* by census */
} kf_holdings_t;

kf_holder_t kf_holder(const char *principal, size_t len, uint64_t seed);

int64_t kf_holdings_held(const kf_holdings_t *holdings, kf_holder_t holder);

/* For a partition that was last counted in `census`. */
void kf_holdings_add(kf_holdings_t *holdings, uint32_t census, kf_holder_t holder,
                     int change);

/* One thread calls these, around its visits.  An unfinished census is taken up again. */
void kf_holdings_begin_census(kf_holdings_t *holdings);
void kf_holdings_end_census(kf_holdings_t *holdings);

#endif
