/* ConsumerGroupHeartbeat: the one request by which a member joins, stays and goes. */

#include "group/asks.h"
#include "group/consumer.h"

typedef kf_consumer_group_heartbeat_request_t  request_t;
typedef kf_consumer_group_heartbeat_response_t response_t;

/* Null is not blank. */
static bool
is_blank(kf_str_t text)
{
    for (size_t i = 0; i < text.len; i++) {
        if ((unsigned char) text.data[i] > ' ') {
            return false;
        }
    }

    return text.data != NULL;
}

static const char *
join_problem(const request_t *in)
{
    if (in->rebalance_timeout_ms == -1) {
        return "a member that joins must give its rebalance timeout";
    }

    if (in->topic_partitions.is_null || in->topic_partitions.count > 0) {
        return "a member that joins must give an empty list of partitions";
    }

    if (in->subscribed_topic_names.is_null && in->subscribed_topic_regex.data == NULL) {
        return "a member that joins must give topic names or a regex";
    }

    return NULL;
}

static const char *
request_problem(const request_t *in, int16_t version)
{
    bool needs_id =
        version >= 1 || in->member_epoch > 0 || in->member_epoch == KF_LEAVE_EPOCH;

    if (needs_id && is_blank(in->member_id)) {
        return "the member id is empty";
    }

    if (is_blank(in->group_id)) {
        return "the group id is empty";
    }

    if (is_blank(in->instance_id) || is_blank(in->rack_id)) {
        return "an instance id or a rack id may be null, but not empty";
    }

    if (in->member_epoch == KF_AWAY_EPOCH && in->instance_id.data == NULL) {
        return "a member that leaves with epoch -2 must give its instance id";
    }

    if (in->member_epoch < KF_AWAY_EPOCH) {
        return "the member epoch is below -2";
    }

    return in->member_epoch == KF_JOIN_EPOCH ? join_problem(in) : NULL;
}

/* It keeps its partitions for a session; a successor commits them with any epoch. */
static void
step_away(kf_coordinator_t *c, kf_group_t *group, kf_consumer_t *member)
{
    kf_progress_t progress = member->progress;

    progress.epoch = KF_AWAY_EPOCH;
    progress.assigned = kf_claims_since(c, progress.assigned, 0);
    progress.revoking.count = 0;
    member->revoke_by_ms = 0;
    kf_commit_progress(c, group, member->entry.key, &progress);
}

static kf_refusal_t
leave(kf_coordinator_t *c, kf_group_t *group, const request_t *in, response_t *out)
{
    kf_consumer_t *member;
    kf_refusal_t   refusal =
        kf_consumer_identify(group, in->member_id, in->instance_id, &member);

    if (refusal.error != KF_NONE) {
        return refusal;
    }

    if (in->member_epoch == KF_AWAY_EPOCH) {
        step_away(c, group, member);
    } else {
        kf_commit_removal(c, group, member);
        kf_consumer_departed(c, group, in->member_id);
    }

    out->member_id = in->member_id;
    out->member_epoch = in->member_epoch;

    return refusal;
}

/* One that missed the reply with its new epoch passes, unless it claims too much. */
static kf_refusal_t
check_epoch(kf_coordinator_t *c, const kf_progress_t *progress, int32_t epoch,
            kf_claims_t owned)
{
    if (epoch == progress->epoch
        || (epoch < progress->epoch && epoch == progress->previous_epoch && !owned.is_null
            && kf_claims_minus(c, owned, progress->assigned).count == 0)) {
        return (kf_refusal_t){0};
    }

    return (kf_refusal_t){
        KF_FENCED_MEMBER_EPOCH,
        "that is not the member's epoch; give up every partition and rejoin"};
}

static kf_refusal_t
find_member(kf_coordinator_t *c, const kf_group_t *group, const request_t *in,
            kf_claims_t owned, kf_candidate_t *candidate)
{
    if (in->member_epoch != KF_JOIN_EPOCH) {
        kf_refusal_t refusal = kf_consumer_identify(group, candidate->id, in->instance_id,
                                                    &candidate->member);

        return refusal.error ? refusal
                             : check_epoch(c, &candidate->member->progress,
                                           in->member_epoch, owned);
    }

    kf_consumer_t *self = kf_consumer_find(group, candidate->id);
    kf_consumer_t *holder = kf_consumer_find_static(group, in->instance_id);

    if (holder != NULL && holder != self && holder->details->classic == NULL
        && holder->progress.epoch != KF_AWAY_EPOCH) {
        return (kf_refusal_t){KF_UNRELEASED_INSTANCE_ID,
                              "a member that has not left has this instance id"};
    }

    candidate->member = holder ? holder : self;

    return (kf_refusal_t){0};
}

/* What a request leaves out is unchanged. */
static kf_consumer_details_t
updated_details(kf_coordinator_t *c, const kf_consumer_t *member, const kf_ask_t *ask)
{
    const request_t      *in = ask->in;
    kf_consumer_details_t details = kf_consumer_details(member, ask);

    if (in->instance_id.data != NULL) {
        details.instance_id = in->instance_id;
    }

    if (in->rack_id.data != NULL) {
        details.rack_id = in->rack_id;
    }

    if (in->rebalance_timeout_ms != -1) {
        details.rebalance_timeout_ms = in->rebalance_timeout_ms;
    }

    if (!in->subscribed_topic_names.is_null) {
        details.subscribed_topic_names = kf_names_sorted(c, in->subscribed_topic_names);
    }

    if (in->subscribed_topic_regex.data != NULL) {
        details.subscribed_topic_regex = in->subscribed_topic_regex;
    }

    if (in->server_assignor.data != NULL) {
        details.server_assignor = in->server_assignor;
    }

    return details;
}

/* A client sends everything after an error, when it may have missed a reply. */
static bool
is_full_request(const request_t *in)
{
    return in->rebalance_timeout_ms != -1 && !in->topic_partitions.is_null
           && (!in->subscribed_topic_names.is_null || in->subscribed_topic_regex.data);
}

static kf_str_t
new_member_id(kf_coordinator_t *c)
{
    kf_uuid_text_t id = kf_uuid_format(c->random_id());

    return kf_name_copy(c, kf_str(id.text));
}

/* A new consumer group, or one made from a classic group. */
static kf_refusal_t
take_over(kf_coordinator_t *c, kf_group_t *group, const kf_candidate_t *candidate)
{
    if (!group->ops->is_empty(group)) {
        return kf_consumer_upgrade(c, group, candidate->details.instance_id);
    }

    if (group->classic != NULL) {
        group->ops->erase(c, group);
    }

    kf_consumer_create(c, group);

    return (kf_refusal_t){0};
}

static kf_refusal_t
stay(kf_coordinator_t *c, kf_group_t *group, kf_ask_t *ask, response_t *out)
{
    const request_t *in = ask->in;
    kf_claims_t      owned = kf_claims_from_ids(c, in->topic_partitions);
    kf_candidate_t   candidate = {.id =
                                    in->member_id.len ? in->member_id : new_member_id(c)};
    kf_refusal_t     refusal = find_member(c, group, in, owned, &candidate);

    if (refusal.error != KF_NONE) {
        return refusal;
    }

    kf_clearance_t clearance;

    candidate.details = updated_details(c, candidate.member, ask);
    refusal = kf_consumer_permit(c, ask, &candidate, &clearance);

    if (refusal.error != KF_NONE || ask->draft != NULL) {
        return refusal;
    }

    refusal = kf_consumer_admit(c, group, &candidate);

    if (refusal.error != KF_NONE) {
        return refusal;
    }

    if (group == NULL || group->consumer == NULL) {
        group = kf_group_get(c, in->group_id);
        refusal = take_over(c, group, &candidate);

        /* It may be one of the classic members, so look again. */
        return refusal.error ? refusal : stay(c, group, ask, out);
    }

    bool           reassigned;
    kf_consumer_t *member = kf_consumer_enter(c, group, &candidate, owned, &reassigned);

    member->clearance = clearance;
    out->member_id = candidate.id;
    out->member_epoch = member->progress.epoch;
    out->heartbeat_interval_ms = c->config->group_consumer_heartbeat_interval_ms;

    if (reassigned || is_full_request(in)) {
        out->assignment = kf_scratch(c, 1, sizeof(*out->assignment));
        out->assignment->topic_partitions =
            kf_claims_to_ids(c, member->progress.assigned);
    }

    return refusal;
}

static kf_refusal_t
heartbeat(kf_coordinator_t *c, kf_ask_t *ask, response_t *out)
{
    const request_t *in = ask->in;
    const char      *problem = request_problem(in, ask->version);
    kf_error_t       status = kf_status_for(c, ask, in->group_id);

    if (problem != NULL) {
        return (kf_refusal_t){KF_INVALID_REQUEST, problem};
    }

    if (in->server_assignor.data != NULL
        && !kf_assignor_is_offered(c, in->server_assignor)) {
        return (kf_refusal_t){KF_UNSUPPORTED_ASSIGNOR,
                              "group.consumer.assignors does not list that assignor"};
    }

    if (status != KF_NONE) {
        return (kf_refusal_t){status, NULL};
    }

    kf_group_t *group = kf_group_find(c, in->group_id);

    if (in->member_epoch != KF_JOIN_EPOCH && (group == NULL || group->consumer == NULL)) {
        return (kf_refusal_t){KF_GROUP_ID_NOT_FOUND,
                              "there is no consumer group with this id"};
    }

    return in->member_epoch < 0 ? leave(c, group, in, out) : stay(c, group, ask, out);
}

void
kf_ask_consumer_group_heartbeat(kf_coordinator_t *c, kf_ask_t *ask)
{
    response_t   out = {0};
    kf_refusal_t refusal = heartbeat(c, ask, &out);

    out.error_code = refusal.error;
    out.error_message = kf_str(refusal.message);
    kf_answer(c, ask, ask->draft ? NULL : &out);
}
