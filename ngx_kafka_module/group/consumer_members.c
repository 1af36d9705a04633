/* How members come, change and go, whichever protocol they speak. */

#include "group/classic.h"
#include "group/consumer.h"
#include "group/consumer_regex.h"

#define NAME_OVERHEAD 4 /* so that empty names count too */

kf_consumer_t *
kf_consumer_find(const kf_group_t *group, kf_str_t member_id)
{
    return group && group->consumer ? kf_map_find(&group->consumer->members, member_id)
                                    : NULL;
}

kf_consumer_t *
kf_consumer_find_static(const kf_group_t *group, kf_str_t instance_id)
{
    kf_entry_t *entry = group && group->consumer && instance_id.data
                            ? kf_map_find(&group->consumer->instances, instance_id)
                            : NULL;

    return entry ? KF_OWNER(entry, kf_consumer_t, instance) : NULL;
}

kf_refusal_t
kf_consumer_identify(const kf_group_t *group, kf_str_t member_id, kf_str_t instance_id,
                     kf_consumer_t **member)
{
    *member = instance_id.data ? kf_consumer_find_static(group, instance_id)
                               : kf_consumer_find(group, member_id);

    if (*member == NULL) {
        return (kf_refusal_t){KF_UNKNOWN_MEMBER_ID, "the group has no such member"};
    }

    if (kf_str_compare((*member)->entry.key, member_id) != 0) {
        return (kf_refusal_t){KF_FENCED_INSTANCE_ID,
                              "another member has this instance id"};
    }

    return (kf_refusal_t){0};
}

kf_consumer_details_t
kf_consumer_details(const kf_consumer_t *member, const kf_ask_t *ask)
{
    kf_consumer_details_t details = {.subscribed_topic_regex = kf_str(""),
                                     .rebalance_timeout_ms = -1};

    if (member != NULL) {
        details = *member->details;
    }

    details.client_id = ask->client_id.data ? ask->client_id : kf_str("");
    details.client_host = ask->client_host;
    details.classic = NULL;

    return details;
}

static bool
same_text(kf_str_t a, kf_str_t b)
{
    return kf_str_compare(a, b) == 0;
}

static bool
same_classic(const kf_classic_details_t *a, const kf_classic_details_t *b)
{
    if (a == NULL || b == NULL) {
        return a == b;
    }

    return a->session_timeout_ms == b->session_timeout_ms
           && kf_protocols_equal(a->supported_protocols, b->supported_protocols);
}

static bool
keeps_subscription(const kf_candidate_t *candidate)
{
    const kf_consumer_details_t *next = &candidate->details;
    const kf_consumer_details_t *old =
        candidate->member ? candidate->member->details : NULL;

    return old != NULL
           && same_text(old->subscribed_topic_regex, next->subscribed_topic_regex)
           && old->is_guarded == next->is_guarded
           && kf_names_equal(old->permitted_topics, next->permitted_topics)
           && kf_names_equal(old->subscribed_topic_names, next->subscribed_topic_names);
}

static bool
keeps_details(const kf_candidate_t *candidate)
{
    if (!keeps_subscription(candidate)) {
        return false;
    }

    const kf_consumer_details_t *old = candidate->member->details;
    const kf_consumer_details_t *next = &candidate->details;

    return same_text(old->instance_id, next->instance_id)
           && same_text(old->rack_id, next->rack_id)
           && same_text(old->client_id, next->client_id)
           && same_text(old->client_host, next->client_host)
           && old->rebalance_timeout_ms == next->rebalance_timeout_ms
           && same_text(old->server_assignor, next->server_assignor)
           && same_classic(old->classic, next->classic);
}

size_t
kf_names_bytes(kf_string_array_t names)
{
    size_t bytes = 0;

    KF_EACH (name, names) {
        bytes += name->len + NAME_OVERHEAD;
    }

    return bytes;
}

static size_t
subscription_bytes(const kf_consumer_details_t *details)
{
    size_t bytes = kf_names_bytes(details->subscribed_topic_names);

    if (details->classic != NULL) {
        bytes += kf_protocols_bytes(details->classic->supported_protocols);
    }

    return bytes;
}

/* A static member may come back under a longer id. */
bool
kf_candidate_grows(const kf_candidate_t *candidate)
{
    const kf_consumer_t *member = candidate->member;

    return candidate->id.len > member->entry.key.len
           || kf_clone_bytes(&kf_consumer_details_schema, &candidate->details)
                  > kf_clone_bytes(&kf_consumer_details_schema, member->details);
}

/* What an assignment costs grows with these sums. */
static bool
subscriptions_fit(kf_coordinator_t *c, const kf_consumer_group_t *g,
                  const kf_candidate_t *candidate)
{
    uint64_t digest = kf_subscription_digest(&candidate->details);
    size_t   total = (size_t) candidate->details.subscribed_topic_names.count
                   + candidate->matches.count;
    size_t   distinct = total;
    kf_map_t seen = {0};

    kf_entry_t *entry = kf_scratch(c, g->members.count, sizeof(*entry));

    KF_MAP_EACH (kf_consumer_t, member, &g->members) {
        size_t count = (size_t) member->details->subscribed_topic_names.count
                       + kf_consumer_matches(g, member).count;

        if (member == candidate->member) {
            continue;
        }

        total += count;
        entry->key = (kf_str_t){(const char *) &member->digest, sizeof(member->digest)};

        if (member->digest != digest && kf_map_add(&seen, entry++)) {
            distinct += count;
        }
    }

    return distinct <= KF_MAX_DISTINCT_SUBSCRIBED && total <= KF_MAX_TOTAL_SUBSCRIBED;
}

static kf_refusal_t
admit_subscription(kf_coordinator_t *c, const kf_consumer_group_t *g,
                   kf_candidate_t *candidate)
{
    kf_str_t          pattern = candidate->details.subscribed_topic_regex;
    const kf_regex_t *known = g ? kf_map_find(&g->regexes, pattern) : NULL;
    kf_refusal_t      refusal = {0};

    if (candidate->details.is_guarded) {
        candidate->matches = candidate->details.permitted_topics;

    } else if (known != NULL) {
        candidate->matches = known->matches->topics;

    } else if (pattern.len > 0) {
        refusal =
            kf_regex_resolve(c, pattern, (kf_string_array_t){0}, &candidate->matches);
    }

    if (refusal.error != KF_NONE) {
        return refusal;
    }

    if (g != NULL && !subscriptions_fit(c, g, candidate)) {
        return (kf_refusal_t){KF_GROUP_MAX_SIZE_REACHED,
                              "the members' subscriptions list too many topics together"};
    }

    return (kf_refusal_t){0};
}

bool
kf_consumer_keys_fit(const kf_group_t *group, size_t member_count)
{
    return group->entry.key.len * member_count <= KF_MAX_MEMBER_KEY_BYTES;
}

/* However short a new regex is, its matches are kept too. */
static bool
lacks_room(kf_coordinator_t *c, const kf_group_t *group, const kf_candidate_t *candidate)
{
    if (candidate->member == NULL) {
        return kf_state_is_full(c, group ? KF_FOR_GROWTH : KF_FOR_NEWCOMER);
    }

    const kf_consumer_details_t *old = candidate->member->details;
    const kf_consumer_details_t *next = &candidate->details;
    kf_str_t                     pattern = next->subscribed_topic_regex;
    bool                         rematches = pattern.len > 0
                     && (old->is_guarded != next->is_guarded
                         || !same_text(old->subscribed_topic_regex, pattern));

    return (rematches || kf_candidate_grows(candidate))
           && kf_state_is_full(c, KF_FOR_WORK);
}

kf_refusal_t
kf_consumer_admit(kf_coordinator_t *c, const kf_group_t *group, kf_candidate_t *candidate)
{
    const kf_consumer_group_t *g = group ? group->consumer : NULL;
    const kf_consumer_t       *member = candidate->member;
    const kf_consumer_t       *namesake = kf_consumer_find(group, candidate->id);

    if (namesake != NULL && namesake != member) {
        return (kf_refusal_t){KF_INVALID_REQUEST, "another member has this member id"};
    }

    if (keeps_details(candidate) && candidate->id.len <= member->entry.key.len) {
        return (kf_refusal_t){0};
    }

    if (member == NULL && g != NULL
        && g->members.count >= (size_t) c->config->group_consumer_max_size) {
        return (kf_refusal_t){KF_GROUP_MAX_SIZE_REACHED,
                              "the group has reached group.consumer.max.size"};
    }

    if (member == NULL && g != NULL
        && !kf_consumer_keys_fit(group, g->members.count + 1)) {
        return (kf_refusal_t){KF_GROUP_MAX_SIZE_REACHED,
                              "the group's id is too long for so many members"};
    }

    if (subscription_bytes(&candidate->details) > KF_MAX_SUBSCRIPTION_BYTES) {
        return (kf_refusal_t){KF_INVALID_REQUEST,
                              "the subscription is over 512 KiB; use a regex"};
    }

    if (lacks_room(c, group, candidate)) {
        return KF_NO_ROOM;
    }

    return keeps_subscription(candidate) ? (kf_refusal_t){0}
                                         : admit_subscription(c, g, candidate);
}

/* A static member that is back takes over its partitions with no rebalance. */
static void
replace(kf_coordinator_t *c, kf_group_t *group, const kf_candidate_t *candidate)
{
    kf_consumer_t *old = candidate->member;
    kf_progress_t  progress = old->progress;

    progress.epoch = progress.previous_epoch = KF_JOIN_EPOCH;

    /* The old one goes last, since the new one borrows from it. */
    kf_commit_details(c, group, candidate->id, &candidate->details);
    kf_commit_target(c, group, candidate->id, old->target);
    kf_commit_progress(c, group, candidate->id, &progress);
    kf_commit_removal(c, group, old);
}

kf_consumer_t *
kf_consumer_enter(kf_coordinator_t *c, kf_group_t *group, const kf_candidate_t *candidate,
                  kf_claims_t owned, bool *reassigned)
{
    kf_str_t pattern = candidate->details.subscribed_topic_regex;
    bool     resubscribed = !keeps_subscription(candidate);
    bool     changed = !keeps_details(candidate);

    if (resubscribed && pattern.len > 0 && !candidate->details.is_guarded
        && kf_map_find(&group->consumer->regexes, pattern) == NULL) {
        kf_commit_regex(c, group, pattern, &candidate->matches);
    }

    if (candidate->member && !same_text(candidate->member->entry.key, candidate->id)) {
        replace(c, group, candidate);

    } else if (changed) {
        kf_commit_details(c, group, candidate->id, &candidate->details);
    }

    if (changed || group->consumer->is_stale) {
        kf_consumer_retarget(c, group, false);
    }

    kf_consumer_t *member = kf_consumer_find(group, candidate->id);

    *reassigned = kf_consumer_reconcile(c, group, member, owned, resubscribed);
    kf_consumer_touch(c, group, member);

    return member;
}

void
kf_consumer_departed(kf_coordinator_t *c, kf_group_t *group, kf_str_t last_id)
{
    if (!kf_consumer_downgrade(c, group, last_id)) {
        kf_consumer_retarget(c, group, true);
    }
}

void
kf_consumer_wait(kf_coordinator_t *c, kf_group_t *group, int64_t *timer,
                 int32_t timeout_ms)
{
    *timer = c->now_ms + MAX(timeout_ms, 1);
    kf_group_wake_at(c, group, *timer);
}

void
kf_consumer_touch(kf_coordinator_t *c, kf_group_t *group, kf_consumer_t *member)
{
    const kf_classic_details_t *classic = member->details->classic;

    kf_consumer_wait(c, group, &member->session_ends_ms,
                     classic ? classic->session_timeout_ms
                             : c->config->group_consumer_session_timeout_ms);
}
