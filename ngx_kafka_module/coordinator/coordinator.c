#include <stdlib.h>

#include "coordinator/state.h"
#include "storage/bytes.h"

#define ANSWER_BYTES_PER_STEP 8

kf_coordinator_t *
kf_coordinator_new(const kf_machine_t *machine, int32_t partition_count)
{
    kf_coordinator_t *c =
        calloc(1, sizeof(*c) + machine->own_size
                      + partition_count * (sizeof(int64_t) + sizeof(kf_error_t)));

    if (c == NULL) {
        return NULL;
    }

    c->machine = machine;
    c->own = c + 1;
    c->random_id = kf_uuid_random;
    c->max_bytes = KF_DEFAULT_STATE_BYTES;
    c->seed = kf_get64(kf_uuid_random().bytes);
    c->matching_paid_ms = INT64_MIN;
    c->deadline_ms = INT64_MAX;
    c->partition_count = partition_count;
    c->consulted = (int64_t *) ((char *) c->own + machine->own_size);
    c->statuses = (kf_error_t *) (c->consulted + partition_count);
    c->scratch.limit = SIZE_MAX;
    STAILQ_INIT(&c->writes);
    STAILQ_INIT(&c->answered);

    for (int32_t i = 0; i < partition_count; i++) {
        c->statuses[i] = KF_COORDINATOR_LOAD_IN_PROGRESS;
        c->consulted[i] = -1;
    }

    return c;
}

void
kf_coordinator_free(kf_coordinator_t *c)
{
    if (c != NULL) {
        kf_state_free_all(c);
        kf_arena_free(&c->scratch);
        free(c);
    }
}

void
kf_coordinator_rest(kf_coordinator_t *c)
{
    c->steps = 0;
    c->shortage = KF_SHORT_OF_NOTHING;
    c->owner = KF_NULL_STR;
    c->asker = c->holder = 0;
    STAILQ_INIT(&c->writes);
    c->events++;
    kf_arena_free(&c->scratch);
}

bool
kf_coordinator_replay(kf_coordinator_t *c, const kf_write_t *found)
{
    if (setjmp(c->out_of_memory) != 0) {
        return false;
    }

    c->machine->replay(c, found);

    return true;
}

bool
kf_coordinator_resume(kf_coordinator_t *c, int32_t partition)
{
    if (setjmp(c->out_of_memory) != 0) {
        return false;
    }

    c->statuses[partition] = KF_NONE;
    c->machine->resume(c, partition);

    return true;
}

bool
kf_coordinator_unload(kf_coordinator_t *c, int32_t partition, kf_error_t status)
{
    if (setjmp(c->out_of_memory) != 0) {
        return false;
    }

    c->statuses[partition] = status;
    c->machine->unload(c, partition, status);

    return true;
}

bool
kf_coordinator_ask(kf_coordinator_t *c, kf_ask_t *ask)
{
    if (setjmp(c->out_of_memory) != 0) {
        return false;
    }

    ask->partition = KF_NO_PARTITION;
    ask->draft = NULL;
    ask->unverified = 0;
    c->owner = ask->owner;
    c->asker = c->holder = kf_holder_of(ask->owner, c->seed);
    c->machine->ask(c, ask);

    return true;
}

bool
kf_coordinator_expire(kf_coordinator_t *c)
{
    if (setjmp(c->out_of_memory) != 0) {
        return false;
    }

    c->machine->expire(c);

    return true;
}

bool
kf_coordinator_topics_changed(kf_coordinator_t *c)
{
    if (setjmp(c->out_of_memory) != 0) {
        return false;
    }

    if (c->machine->topics_changed != NULL) {
        c->machine->topics_changed(c);
    }

    return true;
}

kf_error_t
kf_partition_status(kf_coordinator_t *c, kf_ask_t *ask, int32_t partition)
{
    if (partition < 0 || partition >= c->partition_count) {
        return KF_NOT_COORDINATOR;
    }

    ask->partition = ask->partition == KF_NO_PARTITION || ask->partition == partition
                         ? partition
                         : KF_SEVERAL_PARTITIONS;
    c->consulted[partition] = c->events;

    return c->statuses[partition];
}

kf_error_t
kf_status_for(kf_coordinator_t *c, kf_ask_t *ask, kf_str_t id)
{
    return kf_partition_status(c, ask, kf_partition_for(id, MAX(c->partition_count, 1)));
}

kf_error_t
kf_status_of_all(kf_coordinator_t *c, kf_ask_t *ask)
{
    for (int32_t i = 0; i < c->partition_count; i++) {
        kf_error_t status = kf_partition_status(c, ask, i);

        if (status != KF_NONE && status != KF_NOT_COORDINATOR) {
            return status;
        }
    }

    return KF_NONE;
}

void
kf_answer(kf_coordinator_t *c, kf_ask_t *ask, const void *out)
{
    kf_format_t  format = kf_api_format(ask->api, ask->version);
    size_t       limit = ask->arena->limit;
    kf_encoded_t encoded;

    ask->arena->limit = ask->arena->used + KF_MAX_ANSWER_BYTES;
    ask->answer =
        out && kf_encode(ask->arena, format, ask->api->response, out, 0, &encoded)
            ? (kf_str_t){(char *) encoded.bytes, encoded.len}
            : KF_NULL_STR;
    ask->arena->limit = limit;
    c->steps += ask->answer.len / ANSWER_BYTES_PER_STEP;
    STAILQ_INSERT_TAIL(&c->answered, ask, link);
}
