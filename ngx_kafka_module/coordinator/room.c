/*
 * How much clients may make a coordinator keep and compute.
 *
 * A principal may add to the state while it holds less than is left.  So one gets half at
 * most, the next half of the rest, and whoever holds little is refused last.  That still
 * leaves room after a load, which forgets who held what.
 */

#include "coordinator/state.h"

#define CHEAP_STEPS  100000 /* of one regex against all names */
#define STEPS_PER_MS 5000   /* about a tenth of the time */
#define BURST_MS     2000

static size_t
ceiling(const kf_coordinator_t *c, kf_purpose_t purpose)
{
    return c->max_bytes + c->max_bytes / 4 * purpose;
}

bool
kf_state_has_room(const kf_coordinator_t *c, kf_purpose_t purpose)
{
    return c->bytes + kf_bytes_held(&c->holdings, c->holder) < ceiling(c, purpose);
}

bool
kf_state_is_full(kf_coordinator_t *c, kf_purpose_t purpose)
{
    if (kf_state_has_room(c, purpose)) {
        return false;
    }

    c->shortage = c->bytes < ceiling(c, purpose) && c->holder == c->asker
                      ? KF_SHORT_OF_SHARE
                      : KF_SHORT_OF_ALL;

    return true;
}

bool
kf_matching_must_wait(const kf_coordinator_t *c, int32_t steps)
{
    return steps > CHEAP_STEPS && c->matching_paid_ms > c->now_ms;
}

void
kf_matching_charge(kf_coordinator_t *c, int32_t steps)
{
    if (steps > CHEAP_STEPS && c->matching_paid_ms <= c->now_ms) {
        c->matching_paid_ms =
            MAX(c->matching_paid_ms, c->now_ms - BURST_MS) + steps / STEPS_PER_MS;
    }
}
