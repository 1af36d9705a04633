#include "group/pending.h"

#include "group/offsets.h"
#include "protocol/names.h"
#include "storage/bytes.h"

#define INDEX_SIZE sizeof(int32_t)

typedef TAILQ_HEAD(, pending) pending_queue_t;

/* A producer in one partition of the coordinator's topic. */
typedef struct {
    kf_entry_t      entry;
    char            key[INDEX_SIZE + sizeof(int64_t)]; /* the partition, the producer */
    int16_t         epoch;
    int32_t         coordinator_epoch;
    bool            open;
    bool            has_written;
    int64_t         markers;
    int64_t         seen_ms;
    pending_queue_t pending;
} committer_t;

/* One offset of a group. */
typedef struct {
    kf_entry_t      entry;
    kf_group_t     *group;
    pending_queue_t pending; /* in the log's order; never empty */
    char            key[];   /* the partition, the topic */
} slot_t;

typedef struct pending {
    committer_t             *committer;
    slot_t                  *slot;
    const kf_offset_value_t *value;
    TAILQ_ENTRY(pending) of_committer;
    TAILQ_ENTRY(pending) of_slot;
} pending_t;

static kf_committers_t *
committers_of(const kf_coordinator_t *c)
{
    return c->own;
}

static committer_t *
find_committer(kf_coordinator_t *c, int32_t partition, int64_t producer_id, bool add)
{
    committer_t wanted = {.coordinator_epoch = -1, .markers = committers_of(c)->unkept};

    kf_put32(wanted.key, partition);
    kf_put64(wanted.key + INDEX_SIZE, producer_id);

    committer_t *committer =
        kf_map_find(&committers_of(c)->known, (kf_str_t){wanted.key, sizeof(wanted.key)});

    if (committer == NULL && add) {
        committer = kf_state_alloc(c, 1, sizeof(*committer));
        *committer = wanted;
        committer->entry.key = (kf_str_t){committer->key, sizeof(committer->key)};
        TAILQ_INIT(&committer->pending);
        kf_map_add(&committers_of(c)->known, &committer->entry);
    }

    return committer;
}

static size_t
put_key(char *key, kf_str_t topic, int32_t partition)
{
    size_t len = MIN(topic.len, KF_MAX_TOPIC_NAME_LEN);

    kf_put32(key, partition);
    memcpy(key + INDEX_SIZE, topic.data, len);

    return INDEX_SIZE + len;
}

static kf_offset_key_t
key_of(const slot_t *slot)
{
    return (kf_offset_key_t){slot->group->entry.key,
                             {slot->key + INDEX_SIZE, slot->entry.key.len - INDEX_SIZE},
                             kf_get32(slot->key)};
}

static slot_t *
find_slot(const kf_group_t *group, kf_str_t topic, int32_t partition)
{
    char key[INDEX_SIZE + KF_MAX_TOPIC_NAME_LEN];

    if (group == NULL || group->pending.count == 0) {
        return NULL;
    }

    return kf_map_find(&group->pending, (kf_str_t){key, put_key(key, topic, partition)});
}

bool
kf_offset_is_pending(const kf_group_t *group, kf_str_t topic, int32_t partition)
{
    return find_slot(group, topic, partition) != NULL;
}

static void
forget(kf_coordinator_t *c, pending_t *pending)
{
    TAILQ_REMOVE(&pending->slot->pending, pending, of_slot);
    TAILQ_REMOVE(&pending->committer->pending, pending, of_committer);
    kf_state_free(c, pending->value);
    kf_state_free(c, pending);
}

/* Forgets the slot's offsets up to `last`, or that one only, or with NULL all.  The slot
 * goes with its last. */
static void
forget_until(kf_coordinator_t *c, slot_t *slot, const pending_t *last, bool only_last)
{
    const pending_t *end = last ? TAILQ_NEXT(last, of_slot) : NULL;

    for (pending_t *each = TAILQ_FIRST(&slot->pending), *next; each != end; each = next) {
        next = TAILQ_NEXT(each, of_slot);

        if (!only_last || each == last) {
            forget(c, each);
        }
    }

    if (TAILQ_EMPTY(&slot->pending)) {
        kf_map_remove(&slot->group->pending, &slot->entry);
        kf_state_free(c, slot);
    }
}

static void
add(kf_coordinator_t *c, committer_t *committer, const kf_offset_key_t *key,
    const kf_offset_value_t *value)
{
    kf_group_t *group = kf_group_get(c, key->group);
    slot_t     *slot = find_slot(group, key->topic, key->partition);
    pending_t  *pending = kf_state_alloc(c, 1, sizeof(*pending)), *earlier;

    if (slot == NULL) {
        slot = kf_state_alloc(c, 1, sizeof(*slot) + INDEX_SIZE + key->topic.len);
        kf_state_charge(c, slot, key->group.len);
        slot->entry.key =
            (kf_str_t){slot->key, put_key(slot->key, key->topic, key->partition)};
        slot->group = group;
        TAILQ_INIT(&slot->pending);
        kf_map_add(&group->pending, &slot->entry);
    }

    TAILQ_FOREACH (earlier, &slot->pending, of_slot) {
        if (earlier->committer == committer) {
            forget(c, earlier);
            break;
        }
    }

    pending->committer = committer;
    pending->slot = slot;
    pending->value = kf_state_clone(c, &kf_offset_value_schema, value);
    TAILQ_INSERT_TAIL(&slot->pending, pending, of_slot);
    TAILQ_INSERT_TAIL(&committer->pending, pending, of_committer);
}

static void
conclude(kf_coordinator_t *c, committer_t *committer, const kf_marker_t *marker)
{
    /* A slot has one offset of each producer, so `next` stays. */
    for (pending_t *pending = TAILQ_FIRST(&committer->pending), *next; pending != NULL;
         pending = next) {
        kf_offset_key_t key = key_of(pending->slot);

        next = TAILQ_NEXT(pending, of_committer);

        if (marker->commit) {
            kf_state_act_for(c, pending);
            kf_offset_set(c, &key, pending->value);
        }

        forget_until(c, pending->slot, pending, !marker->commit);
    }

    committer->coordinator_epoch = marker->coordinator_epoch;
    committer->markers++;
}

void
kf_pending_apply(kf_coordinator_t *c, const kf_write_t *write)
{
    /* As in the log, a marker that ends nothing is not worth one of the last places. */
    committer_t *committer =
        find_committer(c, write->partition, write->transaction->producer_id,
                       write->key.data != NULL || c->places == KF_PLACES_AMPLE);

    if (committer == NULL) {
        committers_of(c)->unkept++;
        return;
    }

    committer->epoch = write->transaction->producer_epoch;
    committer->open = write->key.data != NULL;
    committer->has_written |= committer->open;
    committer->seen_ms = c->now_ms;

    if (!committer->open) {
        conclude(c, committer, write->transaction);
        return;
    }

    const kf_offset_key_t   *key = kf_key_decode(c, &kf_offset_record, write->key);
    const kf_offset_value_t *value = kf_versioned_decode(
        c, kf_offset_record.flexible_since, kf_offset_record.value, write->value);

    if (key != NULL && value != NULL) {
        add(c, committer, key, value);
    }
}

static void
commit(kf_coordinator_t *c, kf_write_t *write, kf_marker_t transaction)
{
    write->transaction =
        memcpy(kf_scratch(c, 1, sizeof(transaction)), &transaction, sizeof(transaction));
    kf_pending_apply(c, write);
}

void
kf_pending_store(kf_coordinator_t *c, const kf_ask_t *ask, const kf_offset_key_t *key,
                 const kf_offset_value_t *value)
{
    commit(c, kf_record_write(c, &kf_offset_record, key, value), *ask->transaction);
}

kf_error_t
kf_pending_admit(kf_coordinator_t *c, kf_ask_t *ask)
{
    const kf_marker_t *producer = ask->transaction;
    const committer_t *known =
        find_committer(c, ask->partition, producer->producer_id, false);
    int64_t guard = committers_of(c)->guard_base
                    + (known ? known->markers : committers_of(c)->unkept);

    if (known != NULL && producer->producer_epoch < known->epoch) {
        return KF_INVALID_PRODUCER_EPOCH;
    }

    /* A batch that the log refuses would have all groups of its partition loaded anew. */
    if (c->places == KF_PLACES_SPENT && (known == NULL || !known->has_written)) {
        c->shortage = KF_SHORT_OF_PLACES;
        return KF_FULL_ERROR;
    }

    if (ask->guard == guard
        || (known != NULL && known->open && producer->producer_epoch == known->epoch)) {
        return KF_NONE;
    }

    ask->unverified = guard;

    return KF_INVALID_TXN_STATE;
}

void
kf_pending_spoil_guards(kf_coordinator_t *c)
{
    committers_of(c)->guard_base =
        1 + (kf_get64(c->random_id().bytes) & (INT64_MAX >> 1));
}

kf_error_t
kf_pending_mark(kf_coordinator_t *c, int32_t partition, const kf_marker_t *marker)
{
    const committer_t *known = find_committer(c, partition, marker->producer_id, false);

    /* A bumped marker with the epoch of an open transaction ended the one before. */
    if (known != NULL
        && marker->producer_epoch < known->epoch + (marker->bumped && known->open)) {
        return KF_INVALID_PRODUCER_EPOCH;
    }

    if (known != NULL && marker->coordinator_epoch < known->coordinator_epoch) {
        return KF_TRANSACTION_COORDINATOR_FENCED;
    }

    kf_write_t *write = kf_scratch(c, 1, sizeof(*write));

    write->partition = partition;
    STAILQ_INSERT_TAIL(&c->writes, write, link);
    commit(c, write, *marker);

    return KF_NONE;
}

void
kf_pending_supersede(kf_coordinator_t *c, kf_group_t *group, kf_str_t topic,
                     int32_t partition)
{
    slot_t *slot = find_slot(group, topic, partition);

    if (slot != NULL) {
        forget_until(c, slot, NULL, false);
    }
}

void
kf_pending_erase(kf_coordinator_t *c, kf_group_t *group, bool all)
{
    KF_MAP_EACH (slot_t, slot, &group->pending) {
        kf_offset_key_t   key = key_of(slot);
        const kf_topic_t *topic = kf_image_topic(c->image, key.topic);

        if (all || topic == NULL
            || !kf_uuid_equal(topic->record->id,
                              TAILQ_FIRST(&slot->pending)->value->topic_id)) {
            kf_offset_store(c, group, key.topic, key.partition, NULL);
        }
    }
}

void
kf_pending_release(kf_coordinator_t *c, kf_group_t *group)
{
    KF_MAP_EACH (slot_t, slot, &group->pending) {
        forget_until(c, slot, NULL, false);
    }
}

static void
remove_committer(kf_coordinator_t *c, committer_t *committer)
{
    kf_map_remove(&committers_of(c)->known, &committer->entry);
    kf_state_free(c, committer);
}

void
kf_pending_unload(kf_coordinator_t *c, int32_t partition)
{
    KF_MAP_EACH (committer_t, committer, &committers_of(c)->known) {
        if (kf_get32(committer->key) == partition) {
            remove_committer(c, committer);
        }
    }
}

void
kf_pending_expire(kf_coordinator_t *c)
{
    KF_MAP_EACH (committer_t, committer, &committers_of(c)->known) {
        if (!committer->open
            && c->now_ms - committer->seen_ms >= c->config->producer_id_expiration_ms) {
            remove_committer(c, committer);
            kf_pending_spoil_guards(c);
        }
    }
}
