#include "session/fetch_session.h"

#include <search.h>
#include <stdlib.h>

#include "protocol/names.h"
#include "session/session.h"
#include "storage/bytes.h"

#define MAX_SESSION_BYTES                                                                \
    ((size_t) 12 << 20) /* above it, fetches go on without a session */
#define MAX_SET_BYTES   ((size_t) 32 << 20)
#define TREE_NODE_BYTES 32

#define OPENING_EPOCH 0
#define CLOSING_EPOCH (-1)

static int
compare_entries(const void *left, const void *right)
{
    const kf_fetch_entry_t *a = left, *b = right;

    if (a->wanted.partition != b->wanted.partition) {
        return a->wanted.partition < b->wanted.partition ? -1 : 1;
    }

    return a->topic.data ? kf_topic_name_compare(a->topic, b->topic)
                         : kf_uuid_compare(a->topic_id, b->topic_id);
}

static void
clear(kf_fetch_session_t *session)
{
    tdestroy(session->tree, free);
    session->tree = NULL;
    session->id = 0;
    session->count = session->bytes = 0;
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
bytes_of(const kf_fetch_entry_t *entry)
{
    return sizeof(*entry) + entry->topic.len + TREE_NODE_BYTES;
}

static kf_fetch_entry_t *
find(const kf_fetch_session_t *session, const kf_fetch_entry_t *key)
{
    kf_fetch_entry_t **found = tfind(key, &session->tree, compare_entries);

    return found ? *found : NULL;
}

static bool
put(kf_fetch_session_t *session, const kf_fetch_topic_t *topic,
    const kf_fetch_partition_t *wanted)
{
    kf_fetch_entry_t  key = {topic->topic, topic->topic_id, *wanted,
                             .told_high_watermark = -1};
    kf_fetch_entry_t *entry = find(session, &key);

    if (entry != NULL) {
        entry->wanted = *wanted;
        return true;
    }

    if (session->bytes + bytes_of(&key) > MAX_SET_BYTES
        || (entry = malloc(sizeof(key) + key.topic.len)) == NULL) {
        return false;
    }

    *entry = key;

    if (key.topic.data != NULL) {
        entry->topic.data = memcpy(entry + 1, key.topic.data, key.topic.len);
    }

    if (tsearch(entry, &session->tree, compare_entries) == NULL) {
        free(entry);
        return false;
    }

    TAILQ_INSERT_TAIL(&session->entries, entry, link);
    session->count++;
    session->bytes += bytes_of(entry);

    return true;
}

static void
forget(kf_fetch_session_t *session, const kf_forgotten_topic_t *topic, int32_t partition)
{
    kf_fetch_entry_t *entry =
        find(session, &(kf_fetch_entry_t){topic->topic, topic->topic_id,
                                          .wanted.partition = partition});

    if (entry != NULL) {
        tdelete(entry, &session->tree, compare_entries);
        TAILQ_REMOVE(&session->entries, entry, link);
        session->count--;
        session->bytes -= bytes_of(entry);
        free(entry);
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

static kf_error_t
update(kf_fetch_session_t *session, const kf_fetch_request_t *in, int16_t version)
{
    bool by_id = version >= 13;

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
        KF_EACH (wanted, topic->partitions) {
            if (!put(session, topic, wanted)) {
                clear(session);
                return KF_INVALID_REQUEST;
            }
        }
    }

    if (!session->incremental) {
        if (in->session_epoch == OPENING_EPOCH && session->bytes <= MAX_SESSION_BYTES) {
            session->id = (kf_get32(kf_uuid_random().bytes) & INT32_MAX) | 1;
        }

        return KF_NONE;
    }

    KF_EACH (topic, in->forgotten_topics_data) {
        KF_EACH (partition, topic->partitions) {
            forget(session, topic, *partition);
        }
    }

    bool overgrown = session->bytes > MAX_SESSION_BYTES;

    if (session->count == 0 || overgrown) {
        clear(session);
    }

    return overgrown ? KF_FETCH_SESSION_ID_NOT_FOUND : KF_NONE;
}

kf_fetch_session_t *
kf_fetch_session_enter(kf_request_t *req)
{
    kf_fetch_session_t **session = &req->session->fetches;

    if (*session == NULL && (*session = calloc(1, sizeof(**session))) != NULL) {
        TAILQ_INIT(&(*session)->entries);
    }

    if (*session != NULL && !req->in_fetch_session) {
        req->in_fetch_session = true;
        (*session)->error = update(*session, req->in, req->version);
    }

    return *session;
}

void
kf_fetch_session_rotate(kf_fetch_session_t *session, kf_fetch_entry_t *entry)
{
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
