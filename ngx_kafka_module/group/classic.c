/* A classic group, once its members have joined: assignments, sessions, leaving. */

#include "group/classic_members.h"

static bool
differs(kf_str_t given, kf_str_t current)
{
    return given.data != NULL && kf_str_compare(given, current) != 0;
}

static kf_error_t
find_current(const kf_classic_t *classic, kf_str_t id, kf_str_t instance_id,
             int32_t generation, kf_classic_member_t **member)
{
    kf_error_t error = kf_member_find(classic, id, instance_id, member);

    if (classic == NULL) {
        return error;
    }

    /* It got its id in a generation that a load has lost, so it is no zombie. */
    if (error == KF_FENCED_INSTANCE_ID && generation > classic->generation) {
        return KF_UNKNOWN_MEMBER_ID;
    }

    if (*member != NULL) {
        (*member)->unconfirmed = false;
    }

    if (*member != NULL && generation != classic->generation) {
        *member = NULL;
        return KF_ILLEGAL_GENERATION;
    }

    return error;
}

static void
assign(kf_coordinator_t *c, kf_group_t *group, kf_sync_assignment_array_t assignments)
{
    kf_classic_t *classic = group->classic;
    size_t        bytes_before = c->bytes;

    KF_MAP_EACH (kf_classic_member_t, member, &classic->members) {
        kf_state_set(c, &member->assignment, KF_NULL_STR);
    }

    KF_EACH (assignment, assignments) {
        kf_classic_member_t *member =
            kf_map_find(&classic->members, assignment->member_id);

        if (member != NULL) {
            kf_state_set(c, &member->assignment, assignment->assignment);
        }
    }

    kf_classic_enter(c, classic, KF_CLASSIC_STABLE);

    bool lacks_room = c->bytes > bytes_before && kf_state_is_full(c, KF_FOR_WORK);

    if (!lacks_room && kf_classic_save(c, group)) {
        kf_classic_answer_syncs(c, group, KF_NONE);
        return;
    }

    /* The second is Kafka's answer when the record is too large for its topic. */
    kf_classic_enter(c, classic, KF_CLASSIC_COMPLETING);
    kf_classic_answer_syncs(c, group,
                            lacks_room ? KF_FULL_ERROR : KF_UNKNOWN_SERVER_ERROR);

    kf_classic_rebalance(c, group);
}

static void
sync_group(kf_coordinator_t *c, kf_group_t *group, kf_ask_t *ask)
{
    const kf_sync_group_request_t *in = ask->in;
    kf_classic_t                  *classic = group->classic;
    kf_classic_member_t           *member;
    kf_error_t error = find_current(classic, in->member_id, in->group_instance_id,
                                    in->generation_id, &member);

    if (member != NULL
        && (differs(in->protocol_type, classic->protocol_type)
            || differs(in->protocol_name, classic->protocol))) {
        error = KF_INCONSISTENT_GROUP_PROTOCOL;

    } else if (member != NULL && classic->state == KF_CLASSIC_PREPARING) {
        error = KF_REBALANCE_IN_PROGRESS;
    }

    if (error != KF_NONE || member == NULL) {
        kf_answer(c, ask, &(kf_sync_group_response_t){.error_code = error});
        return;
    }

    member->owes_sync = false;

    if (classic->state == KF_CLASSIC_STABLE) {
        kf_answer(c, ask,
                  &(kf_sync_group_response_t){0, KF_NONE, classic->protocol_type,
                                              classic->protocol, member->assignment});
        return;
    }

    kf_member_dismiss(c, classic, member, KF_REBALANCE_IN_PROGRESS);
    member->syncing = ask;

    if (kf_str_compare(classic->leader, in->member_id) == 0) {
        assign(c, group, in->assignments);
    }
}

static kf_error_t
heartbeat(kf_coordinator_t *c, kf_group_t *group, const kf_heartbeat_request_t *in)
{
    kf_classic_member_t *member;
    kf_error_t error = find_current(group->classic, in->member_id, in->group_instance_id,
                                    in->generation_id, &member);

    if (member == NULL) {
        return error;
    }

    kf_member_touch(c, group, member);

    return group->classic->state == KF_CLASSIC_PREPARING ? KF_REBALANCE_IN_PROGRESS
                                                         : KF_NONE;
}

static void
leave(kf_coordinator_t *c, kf_group_t *group, kf_left_member_array_t leavers)
{
    kf_classic_t *classic = group->classic;
    bool          changed = false;

    KF_EACH (leaver, leavers) {
        kf_invitation_t *invitation =
            classic ? kf_map_find(&classic->invited, leaver->member_id) : NULL;
        kf_classic_member_t *member;

        leaver->error_code = kf_member_find(classic, leaver->member_id,
                                            leaver->group_instance_id, &member);

        /* An admin removes a static member by its instance id alone. */
        if (leaver->error_code == KF_FENCED_INSTANCE_ID && leaver->member_id.len == 0
            && classic) {
            member = ((kf_instance_t *) kf_map_find(&classic->instances,
                                                    leaver->group_instance_id))
                         ->member;
        }

        if (invitation != NULL) {
            kf_invitation_remove(c, classic, invitation);
            leaver->error_code = KF_NONE;

        } else if (member != NULL) {
            kf_member_remove(c, classic, member, KF_UNKNOWN_MEMBER_ID);
            leaver->error_code = KF_NONE;
            changed = true;
        }
    }

    if (classic != NULL) {
        kf_classic_reconsider(c, group, changed);
    }
}

static bool
is_empty(const kf_group_t *group)
{
    return group->classic == NULL || group->classic->state == KF_CLASSIC_EMPTY;
}

static kf_error_t
check_commit(kf_coordinator_t *c, kf_group_t *group, const kf_ask_t *ask,
             const kf_topic_record_t *topic, int32_t partition)
{
    const kf_offset_commit_request_t *in = ask->in;
    int32_t                           generation = in->generation_id_or_member_epoch;
    kf_classic_member_t              *member;

    (void) partition;

    if (topic != NULL || (generation < 0 && is_empty(group))) {
        return KF_NONE;
    }

    kf_error_t error = find_current(group->classic, in->member_id, in->group_instance_id,
                                    generation, &member);

    if (member == NULL) {
        return error;
    }

    /* It is in the new generation, and does not know its partitions yet. */
    if (group->classic->state == KF_CLASSIC_COMPLETING && ask->transaction == NULL) {
        return KF_REBALANCE_IN_PROGRESS;
    }

    kf_member_touch(c, group, member);

    return KF_NONE;
}

static kf_error_t
check_fetch(const kf_group_t *group, kf_str_t member_id, int32_t epoch)
{
    (void) group;
    (void) member_id;
    (void) epoch;

    return KF_NONE;
}

static kf_str_t
protocol_type(const kf_group_t *group)
{
    return group->classic ? group->classic->protocol_type : KF_NULL_STR;
}

/* False where that cannot be told. */
static bool
gather_subscriptions(kf_coordinator_t *c, kf_classic_t *classic)
{
    KF_MAP_EACH (kf_classic_member_t, member, &classic->members) {
        const kf_subscription_t *subscription =
            kf_str_is(classic->protocol_type, KF_CONSUMER_PROTOCOL_TYPE)
                    && !kf_scratch_is_full(c)
                ? kf_subscription_decode(c,
                                         kf_classic_metadata(member, classic->protocol))
                : NULL;

        if (subscription == NULL) {
            return false;
        }

        KF_EACH (name, subscription->topics) {
            if (kf_map_find(&classic->subscribed, *name) == NULL) {
                kf_entry_t *entry = kf_scratch(c, 1, sizeof(*entry));

                entry->key = *name;
                kf_map_add(&classic->subscribed, entry);
            }
        }
    }

    return true;
}

static bool
subscribes(kf_coordinator_t *c, const kf_group_t *group, kf_str_t topic)
{
    kf_classic_t *classic = group->classic;

    if (classic == NULL) {
        return false;
    }

    if (classic->subscribed_event != c->events) {
        classic->subscribed_event = c->events;
        classic->subscribed = (kf_map_t){0};
        classic->subscribed_to_all = !gather_subscriptions(c, classic);
    }

    return classic->subscribed_to_all || kf_map_find(&classic->subscribed, topic) != NULL;
}

static int64_t
idle_since_ms(const kf_group_t *group)
{
    return is_empty(group) && protocol_type(group).len > 0
               ? group->classic->state_since_ms
               : -1;
}

static const char *
state(const kf_group_t *group)
{
    static const char *const names[] = {[KF_CLASSIC_EMPTY] = "Empty",
                                        [KF_CLASSIC_PREPARING] = "PreparingRebalance",
                                        [KF_CLASSIC_COMPLETING] = "CompletingRebalance",
                                        [KF_CLASSIC_STABLE] = "Stable"};

    return names[group->classic ? group->classic->state : KF_CLASSIC_EMPTY];
}

static void
resume(kf_coordinator_t *c, kf_group_t *group)
{
    if (group->classic == NULL) {
        return;
    }

    KF_MAP_EACH (kf_classic_member_t, member, &group->classic->members) {
        kf_member_touch(c, group, member);
    }

    kf_classic_reconsider(
        c, group, group->classic->members.count > (size_t) c->config->group_max_size);
}

static bool
is_due(kf_coordinator_t *c, kf_group_t *group, int64_t when_ms)
{
    if (when_ms > c->now_ms) {
        kf_group_wake_at(c, group, when_ms);
    }

    return when_ms != 0 && when_ms <= c->now_ms;
}

static void
expire(kf_coordinator_t *c, kf_group_t *group)
{
    kf_classic_t *classic = group->classic;
    bool          changed = false;

    if (classic == NULL) {
        return;
    }

    bool preparing = classic->state == KF_CLASSIC_PREPARING;
    bool phase_over = is_due(c, group, classic->phase_ends_ms);

    KF_MAP_EACH (kf_invitation_t, invitation, &classic->invited) {
        if (is_due(c, group, invitation->expires_ms)) {
            kf_invitation_remove(c, classic, invitation);
        }
    }

    KF_MAP_EACH (kf_classic_member_t, member, &classic->members) {
        bool silent = is_due(c, group, member->expires_ms);

        /* One that waits for us cannot send heartbeats. */
        if (silent && !member->is_new && (member->joining || member->syncing)) {
            kf_member_touch(c, group, member);

        } else if (silent || (phase_over && !preparing && member->owes_sync)) {
            kf_member_remove(c, classic, member, KF_UNKNOWN_MEMBER_ID);
            changed = true;
        }
    }

    if (preparing && (is_due(c, group, classic->delay_ends_ms) || phase_over)) {
        kf_classic_complete_join(c, group);
        return;
    }

    if (phase_over) {
        classic->phase_ends_ms = 0;
    }

    kf_classic_reconsider(c, group, changed);
}

static void
erase(kf_coordinator_t *c, kf_group_t *group)
{
    kf_record_commit(c, &kf_classic_record, &(kf_group_key_t){group->entry.key}, NULL);
}

const kf_group_ops_t kf_classic_ops = {
    .type = "classic",
    .state = state,
    .protocol_type = protocol_type,
    .is_empty = is_empty,
    .join = kf_classic_join,
    .sync = sync_group,
    .heartbeat = heartbeat,
    .leave = leave,
    .check_commit = check_commit,
    .check_fetch = check_fetch,
    .subscribes = subscribes,
    .idle_since_ms = idle_since_ms,
    .resume = resume,
    .expire = expire,
    .erase = erase,
    .release = kf_classic_release,
};
