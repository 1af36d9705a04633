/*
 * A classic member in a consumer group.  Its generation is its member epoch, and each of
 * its joins is one step towards its target.  It is never told that it leads, so it
 * assigns nothing, and no request of its has to wait.
 */

#include "group/classic_members.h"
#include "group/consumer.h"
#include "storage/bytes.h"

#define NEWEST_ASSIGNMENT_VERSION 3
#define INVITATION_VERSION        4 /* from this JoinGroup on, an id is given out first */

static bool
all_support(const kf_consumer_group_t *g, kf_str_t name)
{
    KF_MAP_EACH (kf_consumer_t, member, &g->members) {
        const kf_classic_details_t *classic = member->details->classic;

        if (classic != NULL
            && kf_protocol_find(classic->supported_protocols, name) == NULL) {
            return false;
        }
    }

    return true;
}

const kf_join_protocol_t *
kf_mixed_protocol(const kf_consumer_group_t *g, kf_join_protocol_array_t protocols)
{
    KF_EACH (protocol, protocols) {
        if (all_support(g, protocol->name)) {
            return protocol;
        }
    }

    return NULL;
}

static const kf_join_protocol_t *
first_protocol(const kf_consumer_t *member)
{
    return member->details->classic->supported_protocols.items;
}

kf_str_t
kf_mixed_assignment(kf_coordinator_t *c, const kf_consumer_t *member, kf_claims_t claims)
{
    kf_named_partitions_array_t topics = kf_claims_to_names(c, claims);
    kf_member_assignment_t      assignment = {0};
    kf_str_t                    subscription = first_protocol(member)->metadata;

    int version = subscription.len >= 2 ? kf_get16(subscription.data) : 0;

    KF_SCRATCH(c, assignment.assigned_partitions, kf_owned_partitions, topics.count);

    KF_EACH (topic, topics) {
        *KF_PUSH(assignment.assigned_partitions) =
            (kf_owned_partitions_t){topic->topic_name, topic->partitions};
    }

    kf_format_t format = {.version =
                              (int16_t) MIN(MAX(version, 0), NEWEST_ASSIGNMENT_VERSION)};

    return kf_versioned_encode(c, format, &kf_member_assignment_schema, &assignment);
}

/* NULL unless the member could stay if the group became classic. */
static const kf_subscription_t *
usable_subscription(kf_coordinator_t *c, const kf_group_t *group,
                    const kf_join_group_request_t *in)
{
    if (c->config->group_consumer_migration_policy == 0
        || !kf_str_is(in->protocol_type, KF_CONSUMER_PROTOCOL_TYPE)
        || in->protocols.count > KF_MAX_PROTOCOLS
        || kf_mixed_protocol(group->consumer, in->protocols) == NULL) {
        return NULL;
    }

    return kf_subscription_decode(c, in->protocols.items[0].metadata);
}

static kf_error_t
find_joiner(kf_coordinator_t *c, const kf_group_t *group, const kf_ask_t *ask,
            kf_candidate_t *candidate)
{
    const kf_join_group_request_t *in = ask->in;

    candidate->id = in->member_id.len ? in->member_id : kf_new_member_id(c, ask);

    if (in->group_instance_id.data == NULL) {
        candidate->member = kf_consumer_find(group, candidate->id);
        return KF_NONE;
    }

    if (in->member_id.len == 0) {
        candidate->member = kf_consumer_find_static(group, in->group_instance_id);
        return KF_NONE;
    }

    return kf_consumer_identify(group, in->member_id, in->group_instance_id,
                                &candidate->member)
        .error;
}

static kf_consumer_details_t
updated_details(kf_coordinator_t *c, const kf_consumer_t *member, const kf_ask_t *ask,
                const kf_subscription_t *subscription)
{
    const kf_join_group_request_t *in = ask->in;
    kf_consumer_details_t          details = kf_consumer_details(member, ask);

    if (in->group_instance_id.data != NULL) {
        details.instance_id = in->group_instance_id;
    }

    if (subscription->rack_id.len > 0) {
        details.rack_id = subscription->rack_id;
    }

    details.rebalance_timeout_ms = in->rebalance_timeout_ms == -1
                                       ? in->session_timeout_ms
                                       : in->rebalance_timeout_ms;
    details.subscribed_topic_names = kf_names_sorted(c, subscription->topics);
    details.subscribed_topic_regex = kf_str("");
    details.is_guarded = false;
    details.permitted_topics.count = 0;
    details.classic = kf_scratch(c, 1, sizeof(*details.classic));
    *details.classic = (kf_classic_details_t){in->session_timeout_ms, in->protocols};

    return details;
}

static kf_error_t
join(kf_coordinator_t *c, kf_group_t *group, const kf_ask_t *ask,
     kf_join_group_response_t *out)
{
    const kf_join_group_request_t *in = ask->in;
    const kf_subscription_t       *subscription = usable_subscription(c, group, in);
    kf_candidate_t                 candidate = {0};

    if (subscription == NULL) {
        return KF_INCONSISTENT_GROUP_PROTOCOL;
    }

    kf_error_t error = find_joiner(c, group, ask, &candidate);

    if (error == KF_NONE) {
        candidate.details = updated_details(c, candidate.member, ask, subscription);
        error = kf_consumer_admit(c, group, &candidate).error;
    }

    if (error != KF_NONE) {
        return error;
    }

    out->member_id = candidate.id;

    if (in->member_id.len == 0 && in->group_instance_id.data == NULL
        && ask->version >= INVITATION_VERSION) {
        return KF_MEMBER_ID_REQUIRED;
    }

    kf_str_t replaced = in->member_id.len == 0 && candidate.member
                            ? kf_name_copy(c, candidate.member->entry.key)
                            : KF_NULL_STR;

    kf_claims_t    owned = kf_claims_from_names(c, subscription->owned_partitions);
    kf_consumer_t *member =
        kf_consumer_enter(c, group, &candidate, owned, &(bool){false});

    member->revoke_by_ms = 0;
    kf_consumer_wait(c, group, &member->sync_by_ms,
                     member->details->rebalance_timeout_ms);

    out->generation_id = member->progress.epoch;
    out->protocol_type = in->protocol_type;
    out->protocol_name = in->protocols.items[0].name;

    if (replaced.data != NULL
        && kf_consumer_downgrade(
            c, group,
            kf_consumer_group_is_stable(group->consumer) ? KF_NULL_STR : replaced)) {
        out->protocol_name = group->classic->protocol;
    }

    return KF_NONE;
}

void
kf_mixed_join(kf_coordinator_t *c, kf_group_t *group, kf_ask_t *ask)
{
    const kf_join_group_request_t *in = ask->in;
    kf_join_group_response_t out = {.generation_id = -1, .member_id = in->member_id};

    out.error_code = join(c, group, ask, &out);
    kf_answer(c, ask, &out);
}

static kf_error_t
identify(const kf_group_t *group, kf_str_t member_id, kf_str_t instance_id,
         int32_t generation, kf_consumer_t **member)
{
    kf_error_t error = kf_consumer_identify(group, member_id, instance_id, member).error;

    if (error != KF_NONE) {
        return error;
    }

    if ((*member)->details->classic == NULL) {
        return KF_UNKNOWN_MEMBER_ID;
    }

    return (*member)->progress.epoch == generation ? KF_NONE : KF_ILLEGAL_GENERATION;
}

static kf_error_t
demand_join(kf_coordinator_t *c, kf_group_t *group, kf_consumer_t *member)
{
    if (member->revoke_by_ms == 0) {
        kf_consumer_wait(c, group, &member->revoke_by_ms,
                         member->details->rebalance_timeout_ms);
    }

    return KF_REBALANCE_IN_PROGRESS;
}

static kf_error_t
sync_member(kf_coordinator_t *c, kf_group_t *group, const kf_sync_group_request_t *in,
            kf_sync_group_response_t *out)
{
    kf_consumer_t *member;
    kf_error_t     error =
        identify(group, in->member_id, in->group_instance_id, in->generation_id, &member);

    if (error != KF_NONE) {
        return error;
    }

    /* Any of its protocols: it may have joined while the group was classic. */
    if ((in->protocol_type.data
         && !kf_str_is(in->protocol_type, KF_CONSUMER_PROTOCOL_TYPE))
        || (in->protocol_name.data
            && !kf_protocol_find(member->details->classic->supported_protocols,
                                 in->protocol_name))) {
        return KF_INCONSISTENT_GROUP_PROTOCOL;
    }

    /* A member that must revoke learns from this answer what it keeps. */
    if (member->progress.epoch < group->consumer->target_epoch
        && member->progress.state != KF_MEMBER_UNREVOKED) {
        return demand_join(c, group, member);
    }

    member->sync_by_ms = 0;
    kf_consumer_touch(c, group, member);

    out->protocol_type = in->protocol_type;
    out->protocol_name = in->protocol_name;
    out->assignment = kf_mixed_assignment(c, member, member->progress.assigned);

    return KF_NONE;
}

void
kf_mixed_sync(kf_coordinator_t *c, kf_group_t *group, kf_ask_t *ask)
{
    kf_sync_group_response_t out = {0};

    out.error_code = sync_member(c, group, ask->in, &out);
    kf_answer(c, ask, &out);
}

kf_error_t
kf_mixed_heartbeat(kf_coordinator_t *c, kf_group_t *group,
                   const kf_heartbeat_request_t *in)
{
    kf_consumer_t *member;
    kf_error_t     error =
        identify(group, in->member_id, in->group_instance_id, in->generation_id, &member);

    if (error != KF_NONE) {
        return error;
    }

    kf_member_state_t state = member->progress.state;

    kf_consumer_touch(c, group, member);

    if (member->progress.epoch < group->consumer->target_epoch
        || state == KF_MEMBER_UNREVOKED
        || (state == KF_MEMBER_UNRELEASED && !kf_consumer_is_blocked(c, group, member))) {
        return demand_join(c, group, member);
    }

    return KF_NONE;
}

/* An administrator removes members of either protocol so, static ones by instance id. */
void
kf_mixed_leave(kf_coordinator_t *c, kf_group_t *group, kf_left_member_array_t members)
{
    kf_str_t last_id = KF_NULL_STR;

    KF_EACH (left, members) {
        kf_consumer_t *member;

        left->error_code =
            kf_consumer_identify(group, left->member_id, left->group_instance_id, &member)
                .error;

        if (member != NULL && (left->error_code == KF_NONE || left->member_id.len == 0)) {
            left->error_code = KF_NONE;
            last_id = kf_name_copy(c, member->entry.key);
            kf_commit_removal(c, group, member);
        }
    }

    if (last_id.data != NULL) {
        kf_consumer_departed(c, group, last_id);
    }
}
