#include "session/screen.h"

typedef struct {
    kf_entry_t entry;
    int32_t    number;
    char       key[];
} note_t;

static kf_error_t
denial_of(kafka_resource_t resource)
{
    switch (resource) {
    case KAFKA_TOPIC:
        return KF_TOPIC_AUTHORIZATION_FAILED;
    case KAFKA_GROUP:
        return KF_GROUP_AUTHORIZATION_FAILED;
    case KAFKA_TRANSACTIONAL_ID:
        return KF_TRANSACTIONAL_ID_AUTHORIZATION_FAILED;
    default:
        return KF_CLUSTER_AUTHORIZATION_FAILED;
    }
}

kf_error_t
kf_check(kf_guard_t *guard, kafka_operation_t operation, kafka_resource_t resource,
         kf_str_t name)
{
    if (kf_may(guard->req, operation, resource, name)) {
        return KF_NONE;
    }

    return denial_of(resource);
}

kf_error_t
kf_check_cluster(kf_guard_t *guard, kafka_operation_t operation)
{
    return kf_check(guard, operation, KAFKA_CLUSTER, KF_CLUSTER_NAME);
}

kf_error_t
kf_check_topic(kf_guard_t *guard, kafka_operation_t operation, kf_str_t name,
               kf_uuid_t id)
{
    if (name.data == NULL
        && (name = guard->service->topic_name(guard->service, id)).data == NULL) {
        return KF_UNKNOWN_TOPIC_ID;
    }

    return kf_check(guard, operation, KAFKA_TOPIC, name);
}

kf_error_t
kf_check_subscriber(kf_guard_t *guard, kf_str_t group_id, kf_string_array_t topics)
{
    kf_error_t error = kf_check(guard, KAFKA_READ, KAFKA_GROUP, group_id);

    KF_EACH (name, topics) {
        error =
            (kf_error_t) (error ?: kf_check(guard, KAFKA_DESCRIBE, KAFKA_TOPIC, *name));
    }

    return error;
}

bool
kf_hides_assigned(kf_guard_t *guard, const kf_described_assignment_t *assignment,
                  kf_map_t *visible)
{
    KF_EACH (topic, assignment->topic_partitions) {
        int32_t *known = kf_note(guard, visible, topic->topic_name);

        if (!*known && kf_check(guard, KAFKA_DESCRIBE, KAFKA_TOPIC, topic->topic_name)) {
            return true;
        }

        *known = true;
    }

    return false;
}

bool
kf_sees(kf_guard_t *guard, kafka_resource_t resource, kf_str_t name)
{
    return name.data && kf_may_quietly(guard->req, KAFKA_DESCRIBE, resource, name);
}

bool
kf_cluster_grants(kf_guard_t *guard, kafka_operation_t operation)
{
    return kf_may_quietly(guard->req, operation, KAFKA_CLUSTER, KF_CLUSTER_NAME);
}

int32_t
kf_operations(kf_guard_t *guard, kafka_resource_t resource, kf_str_t name,
              int32_t offered)
{
    int32_t granted = 0;

    if (offered == KF_NOT_ASKED) {
        return offered;
    }

    for (int operation = KAFKA_READ; operation <= KAFKA_TWO_PHASE_COMMIT; operation++) {
        if ((offered & (1 << operation))
            && kf_may_quietly(guard->req, operation, resource, name)) {
            granted |= 1 << operation;
        }
    }

    return granted;
}

static void *
reserve(kf_guard_t *guard, size_t size)
{
    void *bytes = kf_arena_reserve(&guard->req->arena, size);

    guard->out_of_memory |= bytes == NULL;

    return bytes;
}

kf_str_t
kf_keep(kf_guard_t *guard, kf_str_t text)
{
    kf_str_t copy = kf_arena_copy(&guard->req->arena, text);

    guard->out_of_memory |= text.data != NULL && copy.data == NULL;

    return copy;
}

int32_t *
kf_note(kf_guard_t *guard, kf_map_t *notes, kf_str_t key)
{
    note_t *note = kf_map_find(notes, key);

    if (note != NULL) {
        return &note->number;
    }

    if ((note = reserve(guard, sizeof(*note) + key.len)) == NULL) {
        guard->spare_note = 0;
        return &guard->spare_note;
    }

    *note = (note_t){.entry.key = {note->key, key.len}};
    memcpy(note->key, key.data ? key.data : "", key.len);
    kf_map_add(notes, &note->entry);

    return &note->number;
}

/* Arrays of every type have one layout. */
static void
store(void *array, void *items, int32_t count)
{
    memcpy(array, &(kf_array_t){.items = items, .count = count}, sizeof(kf_array_t));
}

/* Room for `room` items, of which the first `count` are those of `array`. */
static uint8_t *
move(kf_guard_t *guard, kf_array_t array, size_t count, size_t room, size_t size)
{
    uint8_t *items = reserve(guard, room * size);

    return items && count > 0 ? memcpy(items, array.items, count * size) : items;
}

void
kf_append(kf_guard_t *guard, void *array, const void *item, size_t size)
{
    kf_array_t old = kf_array_at(array);
    size_t     count = old.count;

    /* Its room is always a power of two. */
    uint8_t *items =
        powerof2(count) ? move(guard, old, count, MAX(2 * count, 1), size) : old.items;

    if (items != NULL) {
        memcpy(items + count * size, item, size);
        store(array, items, old.count + 1);
    }
}

void
kf_extend(kf_guard_t *guard, void *array, const void *more, size_t size)
{
    kf_array_t old = kf_array_at(array), added = kf_array_at(more);
    uint8_t   *items;

    if (added.count > 0
        && (items =
                move(guard, old, old.count, (size_t) old.count + added.count, size))) {
        memcpy(items + old.count * size, added.items, added.count * size);
        store(array, items, old.count + added.count);
    }
}

/* Takes in what the body made of the item before. */
static void
settle(kf_sieve_t *sieve, kf_array_t array, const void *item)
{
    size_t      size = sieve->size;
    const void *original = (uint8_t *) array.items + (sieve->seen - 1) * size;

    if (sieve->outcome == NULL && (sieve->dropped || memcmp(item, original, size) != 0)) {
        sieve->outcome = move(sieve->guard, array, sieve->kept, array.count, size);
    }

    if (!sieve->dropped && sieve->outcome != NULL) {
        memcpy(sieve->outcome + sieve->kept * size, item, size);
    }

    sieve->kept += !sieve->dropped;
    sieve->dropped = false;
}

bool
kf_sieve_next(kf_sieve_t *sieve, void *item)
{
    kf_array_t array = kf_array_at(sieve->array);

    if (sieve->seen > 0) {
        settle(sieve, array, item);
    }

    if (sieve->seen < array.count && !sieve->guard->out_of_memory) {
        memcpy(item, (uint8_t *) array.items + sieve->seen++ * sieve->size, sieve->size);
        return true;
    }

    if (sieve->outcome != NULL) {
        store(sieve->array, sieve->outcome, sieve->kept);
    }

    return false;
}
