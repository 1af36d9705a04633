/*
 * Share sessions.  The upstream keeps one by its group and member id, and serves all the
 * partitions that it was ever given, whoever asks.  So under an authorizer:
 *
 * - The upstream gets an id that is the connection's own, and that no client knows.
 * - We keep the partitions that the client has asked for, and add them to each of its
 *   fetches before the guard runs.  The guard has the upstream forget the denied ones.
 *
 * As in Kafka, a connection has one session.
 */

#include <stdlib.h>

#include "protocol/names.h"
#include "proxy/relay.h"

#define OPENING_EPOCH     0
#define MAX_MEMBER_ID_LEN 36 /* Kafka's */
#define MAX_PARTITIONS    32768

typedef struct {
    kf_share_place_t           place; /* first, since it is the key */
    kf_acknowledgement_array_t batches;
} named_t;

typedef KF_ARRAY_OF(named_t) named_array_t;

static int
by_place(const void *left, const void *right)
{
    const kf_share_place_t *a = left, *b = right;

    return kf_uuid_compare(a->topic_id, b->topic_id)
               ?: (a->index > b->index) - (a->index < b->index);
}

#define SORT(array) qsort((array).items, (array).count, sizeof(*(array).items), by_place)
#define HAS(array, place)                                                                \
    (bsearch(place, (array).items, (array).count, sizeof(*(array).items), by_place)      \
     != NULL)

void
kf_shares_close(kf_shares_t *shares)
{
    kf_arena_free(&shares->arena);
    *shares = (kf_shares_t){.alias = shares->alias};
}

static bool
is_open(const kf_shares_t *shares, kf_str_t group_id, kf_str_t member_id)
{
    return shares->group_id.data != NULL
           && kf_str_compare(shares->group_id, group_id) == 0
           && kf_str_compare(shares->member_id, member_id) == 0;
}

/* These two give sorted lists, which have no items without memory. */
static kf_share_places_t
list_forgotten(kf_arena_t *arena, const kf_share_fetch_request_t *in)
{
    size_t room = 1;

    KF_EACH (topic, in->forgotten_topics_data) {
        room += topic->partitions.count;
    }

    kf_share_places_t list = {.items = kf_arena_alloc(arena, room, sizeof(*list.items))};

    if (list.items == NULL) {
        return list;
    }

    KF_EACH (topic, in->forgotten_topics_data) {
        KF_EACH (index, topic->partitions) {
            *KF_PUSH(list) = (kf_share_place_t){topic->topic_id, *index};
        }
    }

    SORT(list);

    return list;
}

static named_array_t
list_named(kf_arena_t *arena, const kf_share_fetch_request_t *in, size_t spare)
{
    size_t room = spare + 1;

    KF_EACH (topic, in->topics) {
        room += topic->partitions.count;
    }

    named_array_t list = {.items = kf_arena_alloc(arena, room, sizeof(*list.items))};

    if (list.items == NULL) {
        return list;
    }

    KF_EACH (topic, in->topics) {
        KF_EACH (partition, topic->partitions) {
            *KF_PUSH(list) = (named_t){{topic->topic_id, partition->partition_index},
                                       partition->acknowledgement_batches};
        }
    }

    SORT(list);

    return list;
}

/* Makes a sorted list the request's topics.  False without memory. */
static bool
name_all(kf_arena_t *arena, kf_share_fetch_request_t *in, named_array_t list)
{
    kf_share_partition_t *next = kf_arena_alloc(arena, list.count + 1, sizeof(*next));
    kf_share_topic_t     *topic = NULL;

    in->topics = (kf_share_topic_array_t){
        .items = kf_arena_alloc(arena, list.count + 1, sizeof(*topic))};

    if (next == NULL || in->topics.items == NULL) {
        return false;
    }

    KF_EACH (named, list) {
        if (topic == NULL || !kf_uuid_equal(topic->topic_id, named->place.topic_id)) {
            topic = KF_PUSH(in->topics);
            *topic = (kf_share_topic_t){named->place.topic_id, {.items = next}};
        }

        *next++ = (kf_share_partition_t){named->place.index, named->batches};
        topic->partitions.count++;
    }

    return true;
}

const char *
kf_shares_widen(kf_shares_t *shares, kf_request_t *req)
{
    kf_share_fetch_request_t *in = req->in;
    bool                      resumes =
        in->share_session_epoch > 0 && is_open(shares, in->group_id, in->member_id);
    kf_share_places_t held = resumes ? shares->places : (kf_share_places_t){0};
    kf_share_places_t forgotten = list_forgotten(&req->arena, in);
    named_array_t     named = list_named(&req->arena, in, held.count), all = named;

    shares->next = (kf_share_places_t){
        .items = kf_arena_alloc(&req->arena, named.count + held.count + 1,
                                sizeof(kf_share_place_t))};

    if (forgotten.items == NULL || named.items == NULL || shares->next.items == NULL) {
        return KF_OVER_MEMORY;
    }

    KF_EACH (place, held) {
        if (!HAS(named, place) && !HAS(forgotten, place)) {
            *KF_PUSH(all) = (named_t){.place = *place};
        }
    }

    SORT(all);

    KF_EACH (item, all) {
        if ((item == all.items || by_place(item - 1, item) != 0)
            && !(resumes && HAS(forgotten, &item->place))) {
            *KF_PUSH(shares->next) = item->place;
        }
    }

    if (shares->next.count > MAX_PARTITIONS) {
        return "a share session may have 32768 partitions at most";
    }

    return all.count == named.count || name_all(&req->arena, in, all) ? NULL
                                                                      : KF_OVER_MEMORY;
}

/* Makes `next` the session.  Without memory there is none, and the client opens it anew.
 */
static void
keep(kf_shares_t *shares, const kf_share_fetch_request_t *in)
{
    kf_share_places_t next = shares->next;
    size_t            size = next.count * sizeof(*next.items);

    kf_shares_close(shares);
    shares->arena.limit = SIZE_MAX;
    shares->group_id = kf_arena_copy(&shares->arena, in->group_id);
    shares->member_id = kf_arena_copy(&shares->arena, in->member_id);
    shares->places.items = kf_arena_reserve(&shares->arena, size + 1);

    if (shares->group_id.data && shares->member_id.data && shares->places.items) {
        memcpy(shares->places.items, next.items, size);
        shares->places.count = next.count;
    } else {
        kf_shares_close(shares);
    }
}

/* Only after a wrong epoch do we know that the upstream's session is as it was. */
static bool
ends_session(int32_t epoch, kf_error_t error)
{
    return error == KF_NONE ? epoch == KF_FINAL_SHARE_EPOCH
                            : error != KF_INVALID_SHARE_SESSION_EPOCH;
}

static void
fetched(kf_relay_t *relay, kf_request_t *req)
{
    const kf_share_fetch_request_t *in = req->in;
    kf_error_t error = ((kf_share_fetch_response_t *) req->out)->error_code;

    if (ends_session(in->share_session_epoch, error)) {
        kf_shares_close(&relay->shares);

    } else if (error == KF_NONE) {
        keep(&relay->shares, in);
    }

    kf_request_reply(req);
}

static void
acknowledged(kf_relay_t *relay, kf_request_t *req)
{
    if (ends_session(((kf_share_acknowledge_request_t *) req->in)->share_session_epoch,
                     ((kf_share_acknowledge_response_t *) req->out)->error_code)) {
        kf_shares_close(&relay->shares);
    }

    kf_request_reply(req);
}

/* With KF_NONE, `member_id` has become the upstream's. */
static kf_error_t
enter(kf_shares_t *shares, kf_str_t group_id, kf_str_t *member_id, int32_t epoch)
{
    if (member_id->len == 0 || member_id->len > MAX_MEMBER_ID_LEN) {
        return KF_INVALID_REQUEST;
    }

    if (epoch != OPENING_EPOCH && !is_open(shares, group_id, *member_id)) {
        return KF_SHARE_SESSION_NOT_FOUND;
    }

    if (shares->alias.text[0] == '\0') {
        shares->alias = kf_uuid_format(kf_uuid_random());
    }

    *member_id = kf_str(shares->alias.text);

    return KF_NONE;
}

void
kf_relay_share_fetch(kf_relay_t *relay, kf_request_t *req)
{
    kf_share_fetch_request_t   in = *(kf_share_fetch_request_t *) req->in;
    kf_share_fetch_response_t *out = req->out;

    in.max_bytes = MIN(in.max_bytes, (int32_t) kf_quota_fetch_limit(req));

    if (!kf_relay_authorizes(relay)) {
        kf_forward(relay, req, req->version, &in, NULL);

    } else if ((out->error_code = enter(&relay->shares, in.group_id, &in.member_id,
                                        in.share_session_epoch))) {
        kf_request_reply(req);

    } else {
        kf_forward(relay, req, req->version, &in, fetched);
    }
}

void
kf_relay_share_acknowledge(kf_relay_t *relay, kf_request_t *req)
{
    kf_share_acknowledge_request_t   in = *(kf_share_acknowledge_request_t *) req->in;
    kf_share_acknowledge_response_t *out = req->out;

    if ((out->error_code =
             enter(&relay->shares, in.group_id, &in.member_id, in.share_session_epoch))) {
        kf_request_reply(req);
    } else {
        kf_forward(relay, req, req->version, &in, acknowledged);
    }
}
