/* ConsumerGroupDescribe. */

#include "group/asks.h"
#include "group/consumer.h"

/* Subscriptions are borrowed, so they do not fill the scratch, but they take time. */
#define MAX_LISTED_NAMES (1 << 22)

#define CLASSIC_MEMBER  0
#define CONSUMER_MEMBER 1

static kf_described_consumer_t
describe_member(kf_coordinator_t *c, const kf_consumer_t *member)
{
    const kf_consumer_details_t *details = member->details;

    kf_claims_t held =
        kf_claims_union(c, member->progress.assigned, member->progress.revoking);

    return (kf_described_consumer_t){
        .member_id = member->entry.key,
        .instance_id = details->instance_id,
        .rack_id = details->rack_id,
        .member_epoch = member->progress.epoch,
        .client_id = details->client_id,
        .client_host = details->client_host,
        .subscribed_topic_names = details->subscribed_topic_names,
        .subscribed_topic_regex = details->subscribed_topic_regex,
        .assignment.topic_partitions = kf_claims_to_names(c, held),
        .target_assignment.topic_partitions = kf_claims_to_names(c, member->target),
        .member_type = details->classic ? CLASSIC_MEMBER : CONSUMER_MEMBER};
}

static kf_error_t
describe_group(kf_coordinator_t *c, kf_ask_t *ask, kf_described_consumer_group_t *out)
{
    kf_error_t status = kf_status_for(c, ask, out->group_id);

    if (out->group_id.len == 0) {
        return KF_INVALID_GROUP_ID;
    }

    if (status != KF_NONE) {
        return status;
    }

    const kf_group_t          *group = kf_group_find(c, out->group_id);
    const kf_consumer_group_t *g = group ? group->consumer : NULL;

    if (g == NULL) {
        out->error_message =
            kf_str(group ? "this is a classic group" : "there is no such group");
        return KF_GROUP_ID_NOT_FOUND;
    }

    out->group_state = kf_str(group->ops->state(group));
    out->group_epoch = g->epoch;
    out->assignment_epoch = g->target_epoch;
    out->assignor_name = kf_str(kf_consumer_assignor(c, g));
    KF_SCRATCH(c, out->members, kf_described_consumer, g->members.count);

    KF_MAP_EACH (kf_consumer_t, member, &g->members) {
        *KF_PUSH(out->members) = describe_member(c, member);
    }

    return KF_NONE;
}

void
kf_ask_consumer_group_describe(kf_coordinator_t *c, kf_ask_t *ask)
{
    const kf_consumer_group_describe_request_t *in = ask->in;
    kf_consumer_group_describe_response_t       out = {0};
    size_t                                      names = 0;

    KF_SCRATCH(c, out.groups, kf_described_consumer_group, in->group_ids.count);

    KF_EACH (id, in->group_ids) {
        kf_described_consumer_group_t *described = KF_PUSH(out.groups);

        described->group_id = *id;

        if (kf_scratch_is_full(c) || names > MAX_LISTED_NAMES) {
            described->error_code = KF_INVALID_REQUEST;
            described->error_message =
                kf_str("the answer is too large; ask for fewer groups");
            continue;
        }

        described->error_code = describe_group(c, ask, described);

        KF_EACH (member, described->members) {
            names += member->subscribed_topic_names.count;
        }

        if (described->error_code == KF_NONE && in->include_authorized_operations) {
            described->authorized_operations = KF_ALL_GROUP_OPERATIONS;
        }
    }

    kf_answer(c, ask, &out);
}
