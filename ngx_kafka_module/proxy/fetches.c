/*
 * An upstream's fetch session could be taken over by whoever guesses its id, and would go
 * on serving a topic that is no longer allowed.  So under an authorizer sessions end
 * here: the upstream gets each time the whole set, less what the guard has refused.
 */

#include <stdlib.h>

#include "proxy/relay.h"

#define NO_SESSION        (-1)
#define FUTURE_REPLICA_ID (-3)

static bool
is_by_replica(const kf_fetch_request_t *in)
{
    return in->replica_id >= 0 || in->replica_id == FUTURE_REPLICA_ID
           || in->replica_state.replica_id >= 0
           || in->replica_state.replica_id == FUTURE_REPLICA_ID;
}

/* False without memory. */
static bool
list_allowed(kf_arena_t *arena, const kf_fetch_session_t *set,
             kf_fetch_topic_array_t *list)
{
    kf_fetch_partition_t *next = kf_arena_alloc(arena, set->count + 1, sizeof(*next));
    kf_fetch_topic_t     *topic = NULL;
    kf_fetch_source_t    *source = NULL;
    kf_fetch_entry_t     *entry;

    *list = (kf_fetch_topic_array_t){
        .items = kf_arena_alloc(arena, set->count + 1, sizeof(*topic))};

    if (next == NULL || list->items == NULL) {
        return false;
    }

    TAILQ_FOREACH (entry, &set->entries, link) {
        if (entry->topic->refusal != KF_NONE) {
            continue;
        }

        if (topic == NULL || entry->topic != source) {
            source = entry->topic;
            topic = KF_PUSH(*list);
            *topic =
                (kf_fetch_topic_t){entry->topic->name, entry->topic->id, {.items = next}};
        }

        *next++ = entry->wanted;
        topic->partitions.count++;
    }

    return true;
}

/* Adds them to the topics that `list` has.  False without memory. */
static bool
list_refused(kf_arena_t *arena, const kf_fetch_session_t *set,
             kf_fetched_topic_array_t *list)
{
    kf_fetched_topic_t *topic = NULL;
    kf_fetch_source_t  *source = NULL;
    kf_fetch_entry_t   *entry;
    size_t              count = 0;

    TAILQ_FOREACH (entry, &set->entries, link) {
        count += entry->topic->refusal != KF_NONE;
    }

    if (count == 0) {
        return true;
    }

    kf_fetched_partition_t *next =
        kf_schema_new(arena, &kf_fetched_partition_schema, count);
    kf_fetched_topic_t *topics =
        kf_arena_alloc(arena, list->count + count, sizeof(*topic));

    if (next == NULL || topics == NULL) {
        return false;
    }

    list->items =
        list->count ? memcpy(topics, list->items, list->count * sizeof(*topic)) : topics;

    TAILQ_FOREACH (entry, &set->entries, link) {
        if (entry->topic->refusal == KF_NONE) {
            continue;
        }

        if (topic == NULL || entry->topic != source) {
            source = entry->topic;
            topic = KF_PUSH(*list);
            *topic = (kf_fetched_topic_t){
                entry->topic->name, entry->topic->id, {.items = next}};
        }

        next->partition_index = entry->wanted.partition;
        next->error_code = entry->topic->refusal;
        next++->high_watermark = -1;
        topic->partitions.count++;
    }

    return true;
}

static void
reply(kf_relay_t *relay, kf_request_t *req)
{
    kf_fetch_session_t  *set = relay->session->fetches;
    kf_fetch_response_t *out = req->out;

    out->session_id = out->error_code == KF_NONE ? set->id : 0;

    if (out->error_code == KF_NONE && !list_refused(&req->arena, set, &out->responses)) {
        kf_request_fail(req, KF_OVER_MEMORY);
    } else {
        kf_request_reply(req);
    }

    kf_fetch_session_rest(set);
}

/*
 * A broker fills its reply from the front.  We do not see which partitions had records,
 * so each is first as often as any other.
 */
static void
shuffle(kf_fetch_session_t *set)
{
    for (size_t n = arc4random_uniform(set->count); n > 0; n--) {
        kf_fetch_session_rotate(set, TAILQ_FIRST(&set->entries));
    }
}

void
kf_relay_fetch(kf_relay_t *relay, kf_request_t *req)
{
    kf_fetch_request_t in = *(kf_fetch_request_t *) req->in;
    kf_fetch_source_t *topic;

    in.max_bytes = MIN(in.max_bytes, (int32_t) kf_quota_fetch_limit(req));

    if (!kf_relay_authorizes(relay) && !is_by_replica(&in)) {
        kf_forward(relay, req, req->version, &in, NULL);
        return;
    }

    kf_fetch_session_t *set = kf_fetch_session_enter(req);

    if (set == NULL || set->error == KF_INVALID_REQUEST) {
        kf_request_fail(req, "it has more partitions than one request may hold");
        return;
    }

    ((kf_fetch_response_t *) req->out)->error_code = set->error;

    if (is_by_replica(&in)) {
        kf_request_report(req, "a replica's fetch does not pass the proxy");
        set->id = 0;

        TAILQ_FOREACH (topic, &set->topics, link) {
            topic->refusal = KF_TOPIC_AUTHORIZATION_FAILED;
        }

    } else if (set->incremental) {
        shuffle(set);
    }

    in.session_id = 0;
    in.session_epoch = NO_SESSION;
    in.forgotten_topics_data.count = 0;

    if (!list_allowed(&req->arena, set, &in.topics)) {
        kf_request_fail(req, KF_OVER_MEMORY);

    } else if (set->error != KF_NONE || in.topics.count == 0) {
        reply(relay, req);

    } else {
        kf_forward(relay, req, req->version, &in, reply);
    }
}
