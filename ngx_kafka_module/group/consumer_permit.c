/*
 * A regex behind an authorizer.  Only the worker that has a request can authorize, so the
 * coordinator sends it the matches as a draft, and is asked again with those that the
 * member may describe.  They are kept with the member, and only its own heartbeats change
 * them: members of one group may have different rights.
 */

#include <xxhash.h>

#include "group/consumer.h"
#include "group/consumer_regex.h"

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
    const char       *problem =
        kf_regex_resolve(c, pattern, candidate->details.permitted_topics, &topics);

    /* For a pattern that was accepted, a name that costs too much stays as it was. */
    if (problem != NULL && !keeps_pattern(candidate)) {
        return (kf_refusal_t){KF_INVALID_REGULAR_EXPRESSION, problem};
    }

    if (kf_names_bytes(topics) > KF_MAX_PERMIT_BYTES) {
        return (kf_refusal_t){KF_INVALID_REGULAR_EXPRESSION,
                              "the regex matches over 8 MiB of names; narrow it"};
    }

    ask->draft = new_draft(c, ask->arena, pattern, topics);

    return ask->draft ? (kf_refusal_t){0}
                      : (kf_refusal_t){KF_FULL_ERROR, "the coordinator is out of memory"};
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

    } else if (is_cleared(c, ask, candidate)) {
        *clearance = candidate->member->clearance;

    } else {
        return make_draft(c, ask, candidate);
    }

    return (kf_refusal_t){0};
}
