#include "session/fetch_session.h"

#include <search.h>
#include <stdlib.h>

#include "protocol/names.h"
#include "session/session.h"
#include "storage/bytes.h"

#define MAX_SESSION_BYTES ((size_t) 16 << 20) /* above it, there is no session */
#define MAX_SET_BYTES     ((size_t) 40 << 20)
#define TREE_NODE_BYTES   32
#define ENTRY_BYTES       (sizeof(kf_fetch_entry_t) + TREE_NODE_BYTES)

#define CROWDED_PAUSE_MS  100
#define CROWDED_REPORT_MS 60000

#define OPENING_EPOCH 0
#define CLOSING_EPOCH (-1)

static int
compare_topics(const void *left, const void *right)
{
    const kf_fetch_source_t *a = left, *b = right;

    return a->name.data ? kf_topic_name_compare(a->name, b->name)
                        : kf_uuid_compare(a->id, b->id);
}

static int
compare_entries(const void *left, const void *right)
{
    const kf_fetch_entry_t *a = left, *b = right;

    return (a->wanted.partition > b->wanted.partition)
           - (a->wanted.partition < b->wanted.partition);
}

static void
free_entry(void *entry)
{
    kf_watch_disarm(&((kf_fetch_entry_t *) entry)->watch);
    free(entry);
}

static void
free_topic(void *topic)
{
    tdestroy(((kf_fetch_source_t *) topic)->tree, free_entry);
    free(topic);
}

static void
clear(kf_fetch_session_t *session)
{
    tdestroy(session->tree, free_topic);
    session->tree = NULL;
    session->id = 0;
    session->count = session->bytes = 0;
    kf_budget_hold_set(&session->counted, 0);
    kf_roster_init(&session->roster);
    TAILQ_INIT(&session->topics);
    TAILQ_INIT(&session->entries);
}

void
kf_fetch_session_free(kf_fetch_session_t *session)
{
    if (session != NULL) {
        clear(session);
        free(session);
    }
}

static size_t
bytes_of(const kf_fetch_source_t *topic)
{
    return sizeof(*topic) + topic->name.len + TREE_NODE_BYTES;
}

static kf_fetch_source_t *
find_topic(const kf_fetch_session_t *session, kf_str_t name, kf_uuid_t id)
{
    kf_fetch_source_t **found =
        tfind(&(kf_fetch_source_t){name, .id = id}, &session->tree, compare_topics);

    return found ? *found : NULL;
}

static kf_fetch_entry_t *
find_entry(const kf_fetch_source_t *topic, int32_t partition)
{
    kf_fetch_entry_t **found = tfind(&(kf_fetch_entry_t){.wanted.partition = partition},
                                     &topic->tree, compare_entries);

    return found ? *found : NULL;
}

static kf_fetch_source_t *
add_topic(kf_fetch_session_t *session, kf_str_t name, kf_uuid_t id)
{
    kf_fetch_source_t *topic = malloc(sizeof(*topic) + name.len);

    if (topic == NULL) {
        return NULL;
    }

    *topic = (kf_fetch_source_t){name, .id = id};

    if (name.data != NULL) {
        topic->name.data = memcpy(topic + 1, name.data, name.len);
    }

    if (tsearch(topic, &session->tree, compare_topics) == NULL) {
        free(topic);
        return NULL;
    }

    TAILQ_INSERT_TAIL(&session->topics, topic, link);
    session->bytes += bytes_of(topic);

    return topic;
}

static bool
put(kf_fetch_session_t *session, kf_fetch_source_t *topic,
    const kf_fetch_partition_t *wanted)
{
    kf_fetch_entry_t *entry = find_entry(topic, wanted->partition);

    if (entry != NULL) {
        entry->wanted = *wanted;
        kf_watch_rouse(&entry->watch);
        return true;
    }

    if (session->bytes + ENTRY_BYTES > MAX_SET_BYTES
        || (entry = malloc(sizeof(*entry))) == NULL) {
        return false;
    }

    *entry = (kf_fetch_entry_t){*wanted, topic, .told_high_watermark = -1,
                                .turn = session->turns++};

    if (tsearch(entry, &topic->tree, compare_entries) == NULL) {
        free(entry);
        return false;
    }

    TAILQ_INSERT_TAIL(&session->entries, entry, link);
    kf_roster_add(&session->roster, &entry->watch);
    session->count++;
    session->bytes += ENTRY_BYTES;

    return true;
}

static bool
put_topic(kf_fetch_session_t *session, const kf_fetch_topic_t *asked)
{
    kf_fetch_source_t *topic = find_topic(session, asked->topic, asked->topic_id);

    KF_EACH (wanted, asked->partitions) {
        topic = topic ? topic : add_topic(session, asked->topic, asked->topic_id);

        if (topic == NULL || !put(session, topic, wanted)) {
            return false;
        }
    }

    return true;
}

static void
forget(kf_fetch_session_t *session, const kf_forgotten_topic_t *forgotten)
{
    kf_fetch_source_t *topic = find_topic(session, forgotten->topic, forgotten->topic_id);

    if (topic == NULL) {
        return;
    }

    KF_EACH (partition, forgotten->partitions) {
        kf_fetch_entry_t *entry = find_entry(topic, *partition);

        if (entry != NULL) {
            tdelete(entry, &topic->tree, compare_entries);
            TAILQ_REMOVE(&session->entries, entry, link);
            kf_watch_sleep(&entry->watch);
            session->count--;
            session->bytes -= ENTRY_BYTES;
            free_entry(entry);
        }
    }

    if (topic->tree == NULL) {
        tdelete(topic, &session->tree, compare_topics);
        TAILQ_REMOVE(&session->topics, topic, link);
        session->bytes -= bytes_of(topic);
        free_topic(topic);
    }
}

static kf_error_t
resume(kf_fetch_session_t *session, const kf_fetch_request_t *in, bool by_id)
{
    if (session->id == 0 || session->id != in->session_id) {
        return KF_FETCH_SESSION_ID_NOT_FOUND;
    }

    if (session->next_epoch != in->session_epoch) {
        return KF_INVALID_FETCH_SESSION_EPOCH;
    }

    if (session->by_id != by_id) {
        return KF_FETCH_SESSION_TOPIC_ID_ERROR;
    }

    session->next_epoch = session->next_epoch == INT32_MAX ? 1 : session->next_epoch + 1;

    return KF_NONE;
}

/* Followers are few, and no client may take their room. */
static bool
find_room(kf_fetch_session_t *session, const kf_request_t *req)
{
    static int64_t quiet_until_ms;

    if (req->session->from_peer
        || kf_budget_hold_set(&session->counted, session->bytes)) {
        return true;
    }

    if (kf_may_repeat(&quiet_until_ms, CROWDED_REPORT_MS)) {
        kf_request_report(req,
                          "its %zu partitions get no session and no wait, since fetches "
                          "would take over half of kafka_max_buffered; raise that",
                          session->count);
    }

    return false;
}

static kf_error_t
update(kf_fetch_session_t *session, const kf_request_t *req)
{
    const kf_fetch_request_t *in = req->in;
    bool                      by_id = req->version >= 13;

    session->crowded = false;
    session->incremental =
        in->session_epoch != OPENING_EPOCH && in->session_epoch != CLOSING_EPOCH;

    if (session->incremental) {
        kf_error_t error = resume(session, in, by_id);

        if (error != KF_NONE) {
            return error;
        }

    } else {
        clear(session);
        session->by_id = by_id;
        session->next_epoch = 1;
    }

    KF_EACH (topic, in->topics) {
        if (!put_topic(session, topic)) {
            clear(session);
            return KF_INVALID_REQUEST;
        }
    }

    if (!session->incremental) {
        session->crowded = !find_room(session, req);

        if (in->session_epoch == OPENING_EPOCH && session->bytes <= MAX_SESSION_BYTES
            && !session->crowded) {
            session->id = (kf_get32(kf_uuid_random().bytes) & INT32_MAX) | 1;
        }

        return KF_NONE;
    }

    KF_EACH (topic, in->forgotten_topics_data) {
        forget(session, topic);
    }

    bool overgrown = session->bytes > MAX_SESSION_BYTES || !find_room(session, req);

    if (session->count == 0 || overgrown) {
        clear(session);
    }

    return overgrown ? KF_FETCH_SESSION_ID_NOT_FOUND : KF_NONE;
}

/* The wait moves behind the reply, or the client would ask again without rest. */
static void
cut_wait(kf_request_t *req)
{
    kf_fetch_request_t *in = req->in;
    kf_usage_t         *usage = &req->session->usage;

    usage->throttled_until_ms = MAX(usage->throttled_until_ms,
                                    kf_now_ms() + MIN(in->max_wait_ms, CROWDED_PAUSE_MS));
    in->max_wait_ms = 0;
}

kf_fetch_session_t *
kf_fetch_session_enter(kf_request_t *req)
{
    kf_fetch_session_t **session = &req->session->fetches;

    if (*session == NULL && (*session = calloc(1, sizeof(**session))) != NULL) {
        clear(*session);
    }

    if (*session != NULL && !req->in_fetch_session) {
        req->in_fetch_session = true;
        (*session)->error = update(*session, req);
    }

    /* On every call, since the guard replaces the request with a copy. */
    if (*session != NULL && (*session)->crowded) {
        cut_wait(req);
    }

    return *session;
}

void
kf_fetch_session_rouse(kf_fetch_session_t *session)
{
    kf_fetch_entry_t *entry;

    if (session->roster.count < session->count) {
        TAILQ_FOREACH (entry, &session->entries, link) {
            kf_watch_rouse(&entry->watch);
        }
    }
}

void
kf_fetch_session_rotate(kf_fetch_session_t *session, kf_fetch_entry_t *entry)
{
    entry->turn = session->turns++;
    TAILQ_REMOVE(&session->entries, entry, link);
    TAILQ_INSERT_TAIL(&session->entries, entry, link);
}

void
kf_fetch_session_rest(kf_fetch_session_t *session)
{
    if (session->id == 0) {
        clear(session);
    }
}
