/*
 * The guard asks about topics as if they were at hand.  So before it runs, we ask the
 * upstream for the names of the ids that we do not know, and which of the topics exist.
 */

#include "proxy/relay.h"
#include "session/guard.h"

#define BY_NAME_VERSION 4 /* the first that can create nothing */
#define BY_ID_VERSION   12

typedef struct {
    kf_relay_t                *relay;
    kf_arena_t                *arena;
    kf_metadata_wanted_array_t wanted;
    int32_t                    room;
    bool                       out_of_memory;
} list_t;

static void
want(list_t *list, kf_uuid_t id, kf_str_t name)
{
    kf_metadata_wanted_array_t *wanted = &list->wanted;

    if (wanted->count == list->room) {
        kf_metadata_wanted_t *items =
            kf_arena_alloc(list->arena, 2 * list->room + 8, sizeof(*items));

        if ((list->out_of_memory |= items == NULL)) {
            return;
        }

        wanted->items = wanted->count
                            ? memcpy(items, wanted->items, wanted->count * sizeof(*items))
                            : items;
        list->room = 2 * list->room + 8;
    }

    *KF_PUSH(*wanted) = (kf_metadata_wanted_t){id, name};
}

static void
want_id(list_t *list, kf_uuid_t id)
{
    if (!kf_uuid_is_zero(id)
        && kf_topic_ids_find(&list->relay->proxy->topic_ids, id).data == NULL
        && !(list->wanted.count > 0
             && kf_uuid_equal(list->wanted.items[list->wanted.count - 1].topic_id, id))) {
        want(list, id, KF_NULL_STR);
    }
}

static void
want_name(list_t *list, kf_str_t name)
{
    if (name.data != NULL) {
        want(list, (kf_uuid_t){{0}}, name);
    }
}

static bool
visit_id(void *list, const kf_field_t *field, void *value)
{
    if (field->kind == KF_KIND_uuid && strcmp(field->name, "topic_id") == 0) {
        want_id(list, *(kf_uuid_t *) value);
    }

    return true;
}

static void
heard_ids(kf_relay_t *relay, void *out)
{
    kf_topic_ids_learn(&relay->proxy->topic_ids,
                       ((kf_metadata_response_t *) out)->topics);
}

static void
fill(kf_relay_t *relay, kf_listing_t *listing, const kf_metadata_response_t *out)
{
    if (!kf_listing_fill(listing, out->topics, kf_now_ms())) {
        kf_relay_end(relay, KF_CLOSED_REFUSED, "out of memory");
    }
}

static void
heard_names(kf_relay_t *relay, void *out)
{
    fill(relay, &relay->listing, out);
}

/* What the upstream lists depends on who has logged in. */
static kf_listing_t *
listing_of_all(kf_relay_t *relay)
{
    return relay->session->listener->relays_sasl ? &relay->all_topics
                                                 : &relay->proxy->all_topics;
}

static void
heard_all(kf_relay_t *relay, void *out)
{
    fill(relay, listing_of_all(relay), out);
}

static void
ask(kf_relay_t *relay, int16_t version, kf_metadata_wanted_array_t topics,
    kf_heard_t *heard)
{
    kf_relay_ask(relay, KF_API_Metadata, version,
                 &(kf_metadata_request_t){.topics = topics}, heard);
}

const kf_listing_t *
kf_survey_all(kf_relay_t *relay, int64_t since_ms)
{
    const kf_listing_t *listing = listing_of_all(relay);

    if (listing->made_ms != 0 && listing->made_ms >= since_ms) {
        return listing;
    }

    ask(relay, BY_NAME_VERSION, (kf_metadata_wanted_array_t){.is_null = true}, heard_all);

    return NULL;
}

static list_t
unknown_ids(kf_relay_t *relay, kf_request_t *req)
{
    list_t              list = {.relay = relay, .arena = &req->arena};
    kf_fetch_session_t *set =
        req->api->key == KF_API_Fetch ? kf_fetch_session_enter(req) : NULL;
    kf_fetch_source_t *topic;

    if (set == NULL) {
        kf_walk(req->api->request, req->in, visit_id, &list);
        return list;
    }

    TAILQ_FOREACH (topic, &set->topics, link) {
        want_id(&list, topic->id);
    }

    return list;
}

/* Those whose existence the guard will ask about; null for all. */
static list_t
doubtful_names(kf_relay_t *relay, kf_request_t *req)
{
    const kf_metadata_request_t                  *metadata = req->in;
    const kf_delete_topics_request_t             *deletion = req->in;
    const kf_describe_topic_partitions_request_t *paged = req->in;
    list_t list = {.relay = relay, .arena = &req->arena};

    if (req->api->key == KF_API_Metadata && metadata->allow_auto_topic_creation) {
        KF_EACH (topic, metadata->topics) {
            want_name(&list, topic->name);
        }

    } else if (req->api->key == KF_API_DeleteTopics) {
        KF_EACH (topic, deletion->topics) {
            want_name(&list, topic->name);
        }

        KF_EACH (name, deletion->topic_names) {
            want_name(&list, *name);
        }

    } else if (req->api->key == KF_API_DescribeTopicPartitions) {
        list.wanted.is_null = paged->topics.count == 0;
    }

    return list;
}

static bool
is_empty(list_t list)
{
    return list.wanted.count == 0 && !list.wanted.is_null && !list.out_of_memory;
}

static void
ask_then(kf_relay_t *relay, kf_request_t *req, list_t list, int16_t version,
         kf_heard_t *heard, kf_step_t *step)
{
    if (list.out_of_memory) {
        kf_request_fail(req, KF_OVER_MEMORY);
        return;
    }

    if (!is_empty(list)) {
        ask(relay, version, list.wanted, heard);
    }

    kf_relay_then(relay, req, step);
}

static void
return_to_gate(kf_relay_t *relay, kf_request_t *req)
{
    (void) relay;
    req->wake = &req->gate;
    kf_timer_post(&req->gate);
}

static void
ask_names(kf_relay_t *relay, kf_request_t *req)
{
    ask_then(relay, req, doubtful_names(relay, req), BY_NAME_VERSION, heard_names,
             return_to_gate);
}

static void
ask_ids(kf_relay_t *relay, kf_request_t *req)
{
    ask_then(relay, req, unknown_ids(relay, req), BY_ID_VERSION, heard_ids, ask_names);
}

bool
kf_survey_request(kf_relay_t *relay, kf_request_t *req)
{
    if (req->state != NULL) {
        return true;
    }

    if (kf_relay_trip(relay, req) == NULL) {
        return false;
    }

    const char *problem =
        req->api->key == KF_API_ShareFetch ? kf_shares_widen(&relay->shares, req) : NULL;

    if (problem != NULL) {
        kf_request_fail(req, problem);
        return false;
    }

    kf_listing_clear(&relay->listing);

    if (is_empty(unknown_ids(relay, req)) && is_empty(doubtful_names(relay, req))) {
        return true;
    }

    kf_timer_stop(&req->gate);
    kf_relay_then(relay, req, ask_ids);

    return false;
}

static void
reply(kf_relay_t *relay, kf_request_t *req)
{
    (void) relay;
    kf_request_reply(req);
}

static void
ask_reply_ids(kf_relay_t *relay, kf_request_t *req)
{
    list_t list = {.relay = relay, .arena = &req->arena};

    kf_walk(req->api->response, req->out, visit_id, &list);
    ask_then(relay, req, list, BY_ID_VERSION, heard_ids, reply);
}

void
kf_survey_reply(kf_relay_t *relay, kf_request_t *req)
{
    if (kf_relay_authorizes(relay) && req->api->key == KF_API_Metadata) {
        heard_ids(relay, req->out);
    }

    /* The only listing that goes by ids alone. */
    if (kf_relay_authorizes(relay) && req->api->key == KF_API_OffsetFetch) {
        kf_relay_then(relay, req, ask_reply_ids);
    } else {
        kf_request_reply(req);
    }
}

static void
forward_metadata(kf_relay_t *relay, kf_request_t *req)
{
    kf_metadata_request_t in = *(kf_metadata_request_t *) req->in;

    in.allow_auto_topic_creation = false;
    in.topics.is_null |= req->version == 0 && in.topics.count == 0;
    kf_forward(relay, req, (int16_t) MAX(req->version, BY_NAME_VERSION), &in, NULL);
}

static void
heard_nothing(kf_relay_t *relay, void *out)
{
    (void) relay;
    (void) out;
}

/*
 * The flag holds for all topics of a request, and one that we saw may be gone by now.  So
 * those that the client may create get a request of their own.
 */
void
kf_relay_metadata(kf_relay_t *relay, kf_request_t *req)
{
    list_t list = {.relay = relay, .arena = &req->arena};

    KF_EACH (topic, ((kf_metadata_request_t *) req->in)->topics) {
        if (topic->name.data != NULL && kf_guard_may_create(req, topic->name)) {
            want_name(&list, topic->name);
        }
    }

    if (list.wanted.count > 0) {
        kf_relay_ask(
            relay, KF_API_Metadata, BY_NAME_VERSION,
            &(kf_metadata_request_t){list.wanted, .allow_auto_topic_creation = true},
            heard_nothing);
    }

    kf_relay_then(relay, req, forward_metadata);
}
