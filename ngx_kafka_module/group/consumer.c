/* A consumer group as the rest of the coordinator sees it: states, offsets and timers. */

#include "group/consumer.h"

#define MEMBER_EPOCH_COMMIT_VERSION 9

/* Kafka also has "Assigning", which lasts no time here. */
static const char *
state(const kf_group_t *group)
{
    if (group->consumer->members.count == 0) {
        return "Empty";
    }

    return kf_consumer_group_is_stable(group->consumer) ? "Stable" : "Reconciling";
}

static kf_str_t
protocol_type(const kf_group_t *group)
{
    (void) group;

    return kf_str(KF_CONSUMER_PROTOCOL_TYPE);
}

static bool
is_empty(const kf_group_t *group)
{
    return group->consumer->members.count == 0;
}

static kf_error_t
wrong_epoch(const kf_consumer_t *member)
{
    return member->details->classic ? KF_ILLEGAL_GENERATION : KF_STALE_MEMBER_EPOCH;
}

/* An older epoch will do for a partition that the member has had ever since. */
static kf_error_t
check_commit(kf_coordinator_t *c, kf_group_t *group, const kf_ask_t *ask,
             const kf_topic_record_t *topic, int32_t partition)
{
    const kf_offset_commit_request_t *in = ask->in;
    const kf_consumer_t              *member = kf_consumer_find(group, in->member_id);
    int32_t                           epoch = in->generation_id_or_member_epoch;

    (void) c;

    if (member == NULL) {
        return epoch < 0 && is_empty(group) ? KF_NONE : KF_UNKNOWN_MEMBER_ID;
    }

    if (member->details->classic == NULL && ask->transaction == NULL
        && ask->version < MEMBER_EPOCH_COMMIT_VERSION) {
        return KF_UNSUPPORTED_VERSION;
    }

    if (epoch > member->progress.epoch) {
        return wrong_epoch(member);
    }

    if (epoch == member->progress.epoch || topic == NULL) {
        return KF_NONE;
    }

    kf_claim_t        wanted = {.topic_id = topic->id, .partition = partition};
    const kf_claim_t *claim = kf_claims_find(member->progress.assigned, &wanted);

    if (claim == NULL) {
        claim = kf_claims_find(member->progress.revoking, &wanted);
    }

    if (claim == NULL || epoch < claim->epoch) {
        return wrong_epoch(member);
    }

    return KF_NONE;
}

static kf_error_t
check_fetch(const kf_group_t *group, kf_str_t member_id, int32_t epoch)
{
    if (member_id.data == NULL && epoch < 0) {
        return KF_NONE;
    }

    const kf_consumer_t *member = kf_consumer_find(group, member_id);

    if (member == NULL) {
        return KF_UNKNOWN_MEMBER_ID;
    }

    if (epoch != member->progress.epoch) {
        return wrong_epoch(member);
    }

    return KF_NONE;
}

static bool
subscribes(kf_coordinator_t *c, const kf_group_t *group, kf_str_t topic)
{
    (void) c;

    KF_MAP_EACH (kf_consumer_t, member, &group->consumer->members) {
        if (kf_consumer_subscribes(group->consumer, member, topic)) {
            return true;
        }
    }

    return false;
}

static int64_t
idle_since_ms(const kf_group_t *group)
{
    (void) group;

    return -1;
}

static void
catch_up(kf_coordinator_t *c, kf_group_t *group)
{
    if (c->steps < KF_MAX_EVENT_STEPS) {
        kf_consumer_retarget(c, group, false);
    } else {
        kf_group_wake_at(c, group, c->now_ms + KF_CATCH_UP_MS);
    }
}

static void
topics_changed(kf_coordinator_t *c, kf_group_t *group)
{
    group->consumer->is_stale = true;

    KF_MAP_EACH (kf_regex_t, regex, &group->consumer->regexes) {
        regex->is_stale = true;
    }

    catch_up(c, group);
}

/* What is left of a join, a leave or a replacement that a crash cut short. */
static bool
is_remnant(const kf_consumer_t *member)
{
    return member->details == NULL || !member->has_progress
           || (member->details->instance_id.data && member->instance.key.data == NULL);
}

static void
resume(kf_coordinator_t *c, kf_group_t *group)
{
    kf_consumer_group_t *g = group->consumer;

    if (!g->has_epoch) {
        kf_consumer_erase(c, group);
        return;
    }

    KF_MAP_EACH (kf_consumer_t, member, &g->members) {
        if (is_remnant(member)) {
            kf_commit_removal(c, group, member);
            continue;
        }

        kf_consumer_touch(c, group, member);

        if (member->progress.revoking.count > 0 && member->details->classic == NULL) {
            kf_consumer_wait(c, group, &member->revoke_by_ms,
                             member->details->rebalance_timeout_ms);
        }
    }

    topics_changed(c, group);
}

static int64_t
deadline_ms(const kf_consumer_t *member)
{
    return MIN(member->session_ends_ms,
               MIN(member->revoke_by_ms ? member->revoke_by_ms : INT64_MAX,
                   member->sync_by_ms ? member->sync_by_ms : INT64_MAX));
}

static void
expire(kf_coordinator_t *c, kf_group_t *group)
{
    kf_str_t last_id = KF_NULL_STR;

    KF_MAP_EACH (kf_consumer_t, member, &group->consumer->members) {
        if (deadline_ms(member) > c->now_ms) {
            kf_group_wake_at(c, group, deadline_ms(member));
        } else {
            last_id = kf_name_copy(c, member->entry.key);
            kf_commit_removal(c, group, member);
        }
    }

    if (last_id.data != NULL) {
        kf_consumer_departed(c, group, last_id);

    } else if (group->consumer->is_stale) {
        catch_up(c, group);
    }
}

const kf_group_ops_t kf_consumer_ops = {.type = "consumer",
                                        .state = state,
                                        .protocol_type = protocol_type,
                                        .is_empty = is_empty,
                                        .join = kf_mixed_join,
                                        .sync = kf_mixed_sync,
                                        .heartbeat = kf_mixed_heartbeat,
                                        .leave = kf_mixed_leave,
                                        .check_commit = check_commit,
                                        .check_fetch = check_fetch,
                                        .subscribes = subscribes,
                                        .idle_since_ms = idle_since_ms,
                                        .resume = resume,
                                        .expire = expire,
                                        .topics_changed = topics_changed,
                                        .erase = kf_consumer_erase,
                                        .release = kf_consumer_release};
