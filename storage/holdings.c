#include "holdings.h"

#include <sys/param.h>
#include <xxhash.h>

static size_t
column(kf_holder_t holder, int row)
{
    return (holder >> (row * 16)) % KF_HOLDING_COUNTERS;
}

kf_holder_t
kf_holder(const char *principal, size_t len, uint64_t seed)
{
    return (kf_holder_t) XXH3_64bits_withSeed(principal, len, seed) | UINT32_C(1) << 31;
}

int64_t
kf_holdings_held(const kf_holdings_t *holdings, kf_holder_t holder)
{
    int64_t held = INT64_MAX;

    for (int row = 0; row < KF_HOLDING_ROWS; row++) {
        size_t  at = column(holder, row);
        int64_t count =
            (int64_t) holdings->counts[0][row][at] + holdings->counts[1][row][at];

        held = MIN(held, count);
    }

    return holder ? held : 0;
}

void
kf_holdings_add(kf_holdings_t *holdings, uint32_t census, kf_holder_t holder, int change)
{
    /* The counters of any earlier census have been cleared. */
    if (holder == 0 || holdings->census - census > 1) {
        return;
    }

    for (int row = 0; row < KF_HOLDING_ROWS; row++) {
        holdings->counts[census % 2][row][column(holder, row)] += change;
    }
}

void
kf_holdings_begin_census(kf_holdings_t *holdings)
{
    if (atomic_exchange(&holdings->unfinished, true)) {
        return;
    }

    for (int row = 0; row < KF_HOLDING_ROWS; row++) {
        for (size_t at = 0; at < KF_HOLDING_COUNTERS; at++) {
            holdings->counts[(holdings->census + 1) % 2][row][at] = 0;
        }
    }

    holdings->census++;
}

void
kf_holdings_end_census(kf_holdings_t *holdings)
{
    holdings->unfinished = false;
}
