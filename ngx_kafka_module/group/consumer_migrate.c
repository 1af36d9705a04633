/* Turns a group with live members from one protocol to the other. */

#include "group/classic.h"
#include "group/consumer.h"

/* A classic member's records, in scratch, for when its group is gone. */
typedef struct {
    kf_str_t               id;
    kf_consumer_details_t *details;
    kf_progress_t          progress;
} convert_t;

typedef KF_ARRAY_OF(convert_t) convert_array_t;

static kf_consumer_details_t *
convert_details(kf_coordinator_t *c, const kf_classic_member_t *member,
                const kf_subscription_t *subscription)
{
    kf_consumer_details_t details = {
        .instance_id = member->instance.entry.key,
        .rack_id = subscription->rack_id.len ? subscription->rack_id : KF_NULL_STR,
        .client_id = member->client_id,
        .client_host = member->client_host,
        .subscribed_topic_names = kf_names_sorted(c, subscription->topics),
        .subscribed_topic_regex = kf_str(""),
        .rebalance_timeout_ms = member->rebalance_timeout_ms,
        .classic =
            &(kf_classic_details_t){member->session_timeout_ms, member->protocols}};

    return kf_state_clone(c, &kf_consumer_details_schema, &details);
}

/* Gives NULL, or why it cannot be converted. */
static const char *
convert_member(kf_coordinator_t *c, const kf_classic_t *classic,
               const kf_classic_member_t *member, convert_t *out)
{
    const kf_join_protocol_t *protocol =
        kf_protocol_find(member->protocols, classic->protocol);

    const kf_subscription_t *subscription = kf_subscription_decode(
        c, (protocol ? protocol : member->protocols.items)->metadata);
    const kf_member_assignment_t *assignment =
        member->assignment.len ? kf_assignment_decode(c, member->assignment)
                               : &(kf_member_assignment_t){0};

    if (subscription == NULL || assignment == NULL) {
        return "this classic group has a member with a malformed subscription or "
               "assignment";
    }

    if (assignment->user_data.len > 0) {
        return "this classic group's assignor has data of its own; change to a standard "
               "one";
    }

    /* A cooperative member may still have what it owned when it last joined. */
    kf_claims_t assigned = kf_claims_from_names(c, assignment->assigned_partitions);
    kf_claims_t owned = kf_claims_from_names(c, subscription->owned_partitions);
    kf_claims_t revoking = kf_claims_minus(c, owned, assigned);

    out->id = kf_name_copy(c, member->entry.key);
    out->details = convert_details(c, member, subscription);
    out->progress =
        (kf_progress_t){.epoch = classic->generation,
                        .previous_epoch = classic->generation,
                        .state = revoking.count ? KF_MEMBER_UNREVOKED : KF_MEMBER_STABLE,
                        .assigned = kf_claims_since(c, assigned, classic->generation),
                        .revoking = kf_claims_since(c, revoking, classic->generation)};

    return NULL;
}

static kf_refusal_t
check_upgrade(const kf_coordinator_t *c, const kf_group_t *group, kf_str_t instance_id)
{
    const kf_classic_t *classic = group->classic;
    size_t              max_size = c->config->group_consumer_max_size;

    if (!(c->config->group_consumer_migration_policy & KF_MIGRATION_UPGRADE)) {
        return (kf_refusal_t){
            KF_GROUP_ID_NOT_FOUND,
            "this is a classic group, and group.consumer.migration.policy "
            "allows no upgrade"};
    }

    if (!kf_str_is(classic->protocol_type, KF_CONSUMER_PROTOCOL_TYPE)) {
        return (kf_refusal_t){KF_GROUP_ID_NOT_FOUND,
                              "this is a classic group whose members are not consumers"};
    }

    if (classic->members.count > max_size) {
        return (kf_refusal_t){
            KF_GROUP_ID_NOT_FOUND,
            "this classic group is larger than group.consumer.max.size"};
    }

    if (!kf_consumer_keys_fit(group, classic->members.count + 1)) {
        return (kf_refusal_t){KF_GROUP_ID_NOT_FOUND,
                              "this classic group's id is too long for so many members"};
    }

    if (classic->members.count == max_size
        && (instance_id.data == NULL || !kf_map_find(&classic->instances, instance_id))) {
        return (kf_refusal_t){KF_GROUP_MAX_SIZE_REACHED,
                              "the group has reached group.consumer.max.size"};
    }

    return (kf_refusal_t){0};
}

static void
rebuild(kf_coordinator_t *c, kf_group_t *group, convert_array_t members)
{
    int32_t generation = group->classic->generation;

    kf_classic_ops.erase(c, group);

    /* No hash is 0, so the next look at the target starts a new epoch. */
    kf_commit_epoch(c, group, generation, 0);
    kf_commit_target_epoch(c, group);
    group->consumer->is_stale = true;

    KF_EACH (member, members) {
        kf_commit_details(c, group, member->id, member->details);
        kf_commit_target(c, group, member->id, member->progress.assigned);
        kf_commit_progress(c, group, member->id, &member->progress);
        kf_consumer_touch(c, group, kf_consumer_find(group, member->id));
    }
}

kf_refusal_t
kf_consumer_upgrade(kf_coordinator_t *c, kf_group_t *group, kf_str_t joining_instance_id)
{
    const kf_classic_t *classic = group->classic;
    kf_refusal_t        refusal = check_upgrade(c, group, joining_instance_id);

    if (refusal.error != KF_NONE) {
        return refusal;
    }

    convert_array_t members = {
        .items = kf_scratch(c, classic->members.count, sizeof(convert_t))};

    KF_MAP_EACH (kf_classic_member_t, member, &classic->members) {
        refusal.message = convert_member(c, classic, member, KF_PUSH(members));

        if (refusal.message != NULL) {
            refusal.error = KF_GROUP_ID_NOT_FOUND;
            break;
        }

        /* Decoded, a subscription may take several times its bytes. */
        if (kf_state_is_full(c, KF_FOR_WORK)) {
            refusal = KF_NO_ROOM;
            break;
        }

        if (kf_scratch_is_full(c)) {
            refusal = (kf_refusal_t){KF_GROUP_ID_NOT_FOUND,
                                     "this classic group is too large to upgrade"};
            break;
        }
    }

    if (refusal.error == KF_NONE) {
        rebuild(c, group, members);
    }

    KF_EACH (member, members) {
        kf_state_free(c, member->details);
    }

    return refusal;
}

/* The protocol that the group would have as a classic one; NULL if it cannot be one. */
static const kf_join_protocol_t *
downgrade_protocol(const kf_coordinator_t *c, const kf_consumer_group_t *g)
{
    const kf_consumer_t *first = kf_map_first(&g->members);

    if (!(c->config->group_consumer_migration_policy & KF_MIGRATION_DOWNGRADE)
        || first == NULL || g->members.count > (size_t) c->config->group_max_size) {
        return NULL;
    }

    KF_MAP_EACH (kf_consumer_t, member, &g->members) {
        if (member->details->classic == NULL) {
            return NULL;
        }
    }

    return kf_mixed_protocol(g, first->details->classic->supported_protocols);
}

/* Its assignment is all that it may hold, in case the group is upgraded again at once. */
static kf_classic_member_value_t
classic_member(kf_coordinator_t *c, const kf_consumer_t *member, kf_str_t protocol)
{
    const kf_consumer_details_t *details = member->details;

    kf_claims_t held =
        kf_claims_union(c, member->progress.assigned, member->progress.revoking);

    return (kf_classic_member_value_t){
        .member_id = member->entry.key,
        .group_instance_id = details->instance_id,
        .client_id = details->client_id,
        .client_host = details->client_host,
        .rebalance_timeout = details->rebalance_timeout_ms,
        .session_timeout = details->classic->session_timeout_ms,
        .subscription =
            kf_protocol_find(details->classic->supported_protocols, protocol)->metadata,
        .assignment = kf_mixed_assignment(c, member, held)};
}

/*
 * A classic group's record cannot say that a rebalance is due.  So the departed member is
 * written too, and then leaves: after a load, its session ends and starts the rebalance.
 */
static kf_classic_value_t *
classic_value(kf_coordinator_t *c, const kf_consumer_group_t *g, kf_str_t protocol,
              kf_str_t departed)
{
    kf_classic_value_t value = {.protocol_type = kf_str(KF_CONSUMER_PROTOCOL_TYPE),
                                .generation = g->epoch,
                                .protocol = protocol,
                                .current_state_timestamp = c->wall_ms};

    KF_SCRATCH(c, value.members, kf_classic_member_value, g->members.count + 1);

    KF_MAP_EACH (kf_consumer_t, member, &g->members) {
        *KF_PUSH(value.members) = classic_member(c, member, protocol);
    }

    value.leader = value.members.items[0].member_id;

    if (departed.data != NULL) {
        kf_classic_member_value_t *last = KF_PUSH(value.members);

        *last = value.members.items[0];
        last->member_id = departed;
        last->group_instance_id = KF_NULL_STR;
        last->assignment = kf_str("");
    }

    return kf_state_clone(c, &kf_classic_value_schema, &value);
}

bool
kf_consumer_downgrade(kf_coordinator_t *c, kf_group_t *group, kf_str_t departed)
{
    const kf_join_protocol_t *protocol = downgrade_protocol(c, group->consumer);

    if (protocol == NULL) {
        return false;
    }

    kf_classic_value_t *value =
        classic_value(c, group->consumer, protocol->name, departed);

    if (!kf_classic_value_fits(value)) {
        kf_state_free(c, value);
        return false;
    }

    kf_consumer_erase(c, group);
    kf_record_commit(c, &kf_classic_record, &(kf_group_key_t){group->entry.key}, value);
    kf_state_free(c, value);
    kf_classic_ops.resume(c, group);

    if (departed.data != NULL) {
        kf_left_member_t left = {.member_id = departed};

        kf_classic_ops.leave(c, group,
                             (kf_left_member_array_t){.items = &left, .count = 1});
    }

    return true;
}
