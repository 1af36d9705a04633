/* Moves one member towards its target, so that no partition ever has two owners. */

#include "group/consumer.h"

/* Those of `wanted` that another member has, or has yet to give up. */
static kf_claims_t
held_by_others(kf_coordinator_t *c, const kf_consumer_group_t *g,
               const kf_consumer_t *member, kf_claims_t wanted)
{
    kf_claims_t held = kf_claims_new(c, wanted.count);

    if (wanted.count == 0) {
        return held;
    }

    bool *is_held = kf_scratch(c, wanted.count, sizeof(*is_held));

    KF_MAP_EACH (kf_consumer_t, other, &g->members) {
        kf_claims_t sets[] = {other->progress.assigned, other->progress.revoking};

        for (size_t i = 0; other != member && i < KF_COUNT(sets); i++) {
            KF_EACH (claim, sets[i]) {
                const kf_claim_t *found = kf_claims_find(wanted, claim);

                if (found != NULL) {
                    is_held[found - wanted.items] = true;
                }
            }
        }
    }

    KF_EACH (claim, wanted) {
        if (is_held[claim - wanted.items]) {
            *KF_PUSH(held) = *claim;
        }
    }

    return held;
}

bool
kf_consumer_is_blocked(kf_coordinator_t *c, const kf_group_t *group,
                       const kf_consumer_t *member)
{
    kf_claims_t wanted = kf_claims_minus(c, member->target, member->progress.assigned);

    return held_by_others(c, group->consumer, member, wanted).count > 0;
}

static bool
is_reconciled(const kf_consumer_group_t *g, const kf_consumer_t *member)
{
    return member->has_progress && member->progress.state == KF_MEMBER_STABLE
           && member->progress.epoch == g->target_epoch;
}

bool
kf_consumer_group_is_stable(const kf_consumer_group_t *g)
{
    KF_MAP_EACH (kf_consumer_t, member, &g->members) {
        if (!is_reconciled(g, member)) {
            return false;
        }
    }

    return true;
}

/* A member that does not say what it owns may own anything that it was given. */
static bool
may_own(kf_claims_t owned, kf_claims_t claims)
{
    return claims.count > 0 && (owned.is_null || kf_claims_overlap(claims, owned));
}

/* While it revokes, a member can only lose more: the topics that it no longer wants. */
static kf_progress_t
drop_unsubscribed(kf_coordinator_t *c, const kf_consumer_group_t *g,
                  const kf_consumer_t *member)
{
    kf_progress_t next = member->progress;
    kf_claims_t   dropped = kf_claims_new(c, next.assigned.count);

    KF_EACH (claim, next.assigned) {
        const kf_topic_t *topic = kf_image_topic_by_id(c->image, claim->topic_id);

        if (topic == NULL || !kf_consumer_subscribes(g, member, topic->record->name)) {
            *KF_PUSH(dropped) = *claim;
        }
    }

    next.assigned = kf_claims_minus(c, next.assigned, dropped);
    next.revoking = kf_claims_union(c, next.revoking, dropped);

    return next;
}

static kf_progress_t
next_step(kf_coordinator_t *c, const kf_consumer_group_t *g, const kf_consumer_t *member,
          kf_claims_t owned)
{
    kf_claims_t   assigned = member->progress.assigned;
    kf_progress_t next = {.epoch = member->progress.epoch,
                          .state = KF_MEMBER_UNREVOKED,
                          .assigned = kf_claims_common(c, assigned, member->target),
                          .revoking = kf_claims_minus(c, assigned, member->target)};

    if (may_own(owned, next.revoking)) {
        return next;
    }

    kf_claims_t wanted = kf_claims_minus(c, member->target, assigned);
    kf_claims_t held = held_by_others(c, g, member, wanted);
    kf_claims_t granted = kf_claims_minus(c, wanted, held);

    return (kf_progress_t){
        .epoch = g->target_epoch,
        .state = held.count > 0 ? KF_MEMBER_UNRELEASED : KF_MEMBER_STABLE,
        .assigned = kf_claims_union(c, next.assigned,
                                    kf_claims_since(c, granted, g->target_epoch))};
}

bool
kf_consumer_reconcile(kf_coordinator_t *c, kf_group_t *group, kf_consumer_t *member,
                      kf_claims_t owned, bool resubscribed)
{
    const kf_consumer_group_t *g = group->consumer;
    const kf_progress_t       *now = &member->progress;
    bool                       is_revoking = may_own(owned, now->revoking);

    if (is_reconciled(g, member) || (is_revoking && !resubscribed)) {
        return false;
    }

    kf_progress_t next =
        is_revoking ? drop_unsubscribed(c, g, member) : next_step(c, g, member, owned);

    bool reassigned = !kf_claims_equal(next.assigned, now->assigned);

    if (member->has_progress && next.epoch == now->epoch && next.state == now->state
        && !reassigned && kf_claims_equal(next.revoking, now->revoking)) {
        return false;
    }

    /* A member whose reply was lost comes back with the epoch before this one. */
    next.previous_epoch = now->epoch;
    kf_commit_progress(c, group, member->entry.key, &next);
    member->revoke_by_ms = 0;

    if (next.state == KF_MEMBER_UNREVOKED && member->details->classic == NULL) {
        kf_consumer_wait(c, group, &member->revoke_by_ms,
                         member->details->rebalance_timeout_ms);
    }

    return reassigned;
}
