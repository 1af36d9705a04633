/*
 * A regex behind an authorizer.  Only the worker that has a request can authorize, so the
 * coordinator sends it the matches as a draft, and is asked again with those that the
 * member may describe.  They are kept with the member, and only its own heartbeats change
 * them: members of one group may have different rights.
 */

#include <xxhash.h>

#include "group/consumer.h"
#include "group/consumer_regex.h"

#define NO_IMAGE (-1) /* so that the next heartbeat matches and authorizes anew */

static uint64_t
asker_hash(const kf_ask_t *ask)
{
    return XXH3_64bits_withSeed(ask->principal.data, ask->principal.len,
                                XXH3_64bits(ask->client_host.data, ask->client_host.len));
}

static bool
keeps_pattern(const kf_candidate_t *candidate)
{
    return candidate->member != NULL
           && kf_str_compare(candidate->member->details->subscribed_topic_regex,
                             candidate->details.subscribed_topic_regex)
                  == 0;
}

/* The image has the topics and the stored ACLs; other rules are known only by asking. */
static bool
is_cleared(const kf_coordinator_t *c, const kf_ask_t *ask,
           const kf_candidate_t *candidate)
{
    const kf_consumer_group_heartbeat_request_t *in = ask->in;
    const kf_consumer_t                         *member = candidate->member;

    return in->member_epoch != KF_JOIN_EPOCH && keeps_pattern(candidate)
           && member->details->is_guarded && member->clearance.asker == asker_hash(ask)
           && member->clearance.image_index == c->image->index
           && member->clearance.ends_ms > c->now_ms;
}

/* The answer may be held for a while, so it borrows from neither state nor image. */
static kf_permit_t *
new_draft(kf_coordinator_t *c, kf_arena_t *arena, kf_str_t pattern,
          kf_string_array_t topics)
{
    kf_permit_t *draft = kf_arena_alloc(arena, 1, sizeof(*draft));
    kf_str_t    *names = kf_arena_alloc(arena, topics.count + 1, sizeof(*names));
    bool         is_whole = draft != NULL && names != NULL;

    for (int32_t i = 0; is_whole && i < topics.count; i++) {
        names[i] = kf_arena_copy(arena, topics.items[i]);
        is_whole = names[i].data != NULL;
    }

    if (is_whole) {
        *draft = (kf_permit_t){kf_arena_copy(arena, pattern),
                               {.items = names, .count = topics.count},
                               c->image->index};
    }

    return is_whole && draft->pattern.data != NULL ? draft : NULL;
}

static kf_refusal_t
make_draft(kf_coordinator_t *c, kf_ask_t *ask, const kf_candidate_t *candidate)
{
    kf_str_t          pattern = candidate->details.subscribed_topic_regex;
    kf_string_array_t topics;
    kf_refusal_t      refusal =
        kf_regex_resolve(c, pattern, candidate->details.permitted_topics, &topics);

    /* For a pattern that was accepted, a name that costs too much stays as it was. */
    if (refusal.error != KF_NONE && !keeps_pattern(candidate)) {
        return refusal;
    }

    if (kf_names_bytes(topics) > KF_MAX_PERMIT_BYTES) {
        return (kf_refusal_t){KF_INVALID_REGULAR_EXPRESSION,
                              "the regex matches over 8 MiB of names; narrow it"};
    }

    ask->draft = new_draft(c, ask->arena, pattern, topics);

    if (ask->draft == NULL) {
        return (kf_refusal_t){KF_COORDINATOR_NOT_AVAILABLE,
                              "the coordinator is out of memory"};
    }

    if (refusal.error == KF_BUSY_ERROR) {
        ask->draft->image_index = NO_IMAGE;
    }

    return (kf_refusal_t){0};
}

/* Without room, a member loses topics and gains none.  A refusal would end it. */
static void
withhold_new_topics(kf_coordinator_t *c, kf_candidate_t *candidate,
                    kf_clearance_t *clearance)
{
    kf_string_array_t *topics = &candidate->details.permitted_topics;
    kf_string_array_t  old = candidate->member->details->permitted_topics, all = *topics;

    if (!kf_candidate_grows(candidate) || !kf_state_is_full(c, KF_FOR_WORK)) {
        return;
    }

    clearance->image_index = NO_IMAGE;
    *topics = (kf_string_array_t){.items = kf_scratch(c, all.count, sizeof(kf_str_t))};

    KF_EACH (name, all) {
        if (kf_names_have(old, *name)) {
            *KF_PUSH(*topics) = *name;
        }
    }
}

kf_refusal_t
kf_consumer_permit(kf_coordinator_t *c, kf_ask_t *ask, kf_candidate_t *candidate,
                   kf_clearance_t *clearance)
{
    kf_consumer_details_t *details = &candidate->details;

    *clearance = (kf_clearance_t){0};
    details->is_guarded =
        ask->principal.data != NULL && details->subscribed_topic_regex.len > 0;

    if (!details->is_guarded) {
        details->permitted_topics.count = 0;

    } else if (ask->permit != NULL) {
        /* Another connection changed it meanwhile.  After this error, all is sent anew.
         */
        if (kf_str_compare(ask->permit->pattern, details->subscribed_topic_regex) != 0) {
            return (kf_refusal_t){KF_NOT_COORDINATOR, NULL};
        }

        details->permitted_topics = kf_names_sorted(c, ask->permit->topics);
        *clearance = (kf_clearance_t){
            asker_hash(ask), ask->permit->image_index,
            c->now_ms + c->config->group_consumer_regex_refresh_interval_ms};

        if (keeps_pattern(candidate)) {
            withhold_new_topics(c, candidate, clearance);
        }

    } else if (is_cleared(c, ask, candidate)) {
        *clearance = candidate->member->clearance;

    } else {
        return make_draft(c, ask, candidate);
    }

    return (kf_refusal_t){0};
}
