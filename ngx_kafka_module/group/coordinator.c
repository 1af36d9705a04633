#include <stdlib.h>

#include "group/asks.h"
#include "group/offsets.h"

/* A look for what is due visits every group, so deadlines that are close share one. */
#define MIN_EXPIRY_GAP_MS 20

kf_coordinator_t *
kf_coordinator_new(int32_t partition_count)
{
    kf_coordinator_t *c =
        calloc(1, sizeof(*c) + partition_count * (sizeof(int64_t) + sizeof(kf_error_t)));

    if (c == NULL) {
        return NULL;
    }

    c->random_id = kf_uuid_random;
    c->deadline_ms = INT64_MAX;
    c->partition_count = partition_count;
    c->consulted = (int64_t *) (c + 1);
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
    STAILQ_INIT(&c->writes);
    c->events++;
    kf_arena_free(&c->scratch);
}

bool
kf_coordinator_replay(kf_coordinator_t *c, kf_str_t key, kf_str_t value)
{
    if (setjmp(c->out_of_memory) != 0) {
        return false;
    }

    kf_record_replay(c, key, value);

    return true;
}

static void
resume(kf_coordinator_t *c, int32_t partition)
{
    c->statuses[partition] = KF_NONE;

    if (c->next_cleanup_ms == 0) {
        c->next_cleanup_ms =
            c->now_ms + MIN(c->config->offsets_retention_check_interval_ms, INT32_MAX);
        c->deadline_ms = MIN(c->deadline_ms, c->next_cleanup_ms);
    }

    KF_MAP_EACH (kf_group_t, group, &c->groups) {
        if (group->partition != partition) {
            continue;
        }

        /* All that the log had of it has been deleted. */
        if (group->classic == NULL && group->consumer == NULL
            && group->topics.count == 0) {
            kf_group_destroy(c, group, KF_NONE);
            continue;
        }

        kf_offsets_follow_topics(c, group);
        group->ops->resume(c, group);
    }
}

bool
kf_coordinator_resume(kf_coordinator_t *c, int32_t partition)
{
    if (setjmp(c->out_of_memory) != 0) {
        return false;
    }

    resume(c, partition);

    return true;
}

static void
unload(kf_coordinator_t *c, int32_t partition, kf_error_t status)
{
    c->statuses[partition] = status;

    KF_MAP_EACH (kf_group_t, group, &c->groups) {
        if (group->partition == partition) {
            kf_group_destroy(c, group, status);
        }
    }
}

bool
kf_coordinator_unload(kf_coordinator_t *c, int32_t partition, kf_error_t status)
{
    if (setjmp(c->out_of_memory) != 0) {
        return false;
    }

    unload(c, partition, status);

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

    /*
     * The answer that was lost may have held an assignment, and a second would not. After
     * this error the client sends all that it knows, and is told all.
     */
    if (ask->repeated && ask->api->key == KF_API_ConsumerGroupHeartbeat
        && ((const kf_consumer_group_heartbeat_request_t *) ask->in)->member_epoch > 0) {
        kf_answer(
            c, ask,
            &(kf_consumer_group_heartbeat_response_t){.error_code = KF_NOT_COORDINATOR});
        return true;
    }

    switch (ask->api->key) {
#define GROUP_API(key, kafka_name, name, ...)                                            \
    case KF_API_##kafka_name:                                                            \
        kf_ask_##name(c, ask);                                                           \
        break;
#define API(...)
#include "protocol/apis.def"
#undef API
    default:
        kf_answer(c, ask, NULL);
    }

    return true;
}

static void
expire(kf_coordinator_t *c)
{
    bool cleanup = c->next_cleanup_ms != 0 && c->now_ms >= c->next_cleanup_ms;

    if (cleanup) {
        c->next_cleanup_ms =
            c->now_ms + MIN(c->config->offsets_retention_check_interval_ms, INT32_MAX);
    }

    c->deadline_ms = c->next_cleanup_ms ? c->next_cleanup_ms : INT64_MAX;

    KF_MAP_EACH (kf_group_t, group, &c->groups) {
        if (group->deadline_ms <= c->now_ms) {
            group->deadline_ms = INT64_MAX;
            group->ops->expire(c, group);
        }

        c->deadline_ms = MIN(c->deadline_ms, group->deadline_ms);

        if (cleanup && c->statuses[group->partition] == KF_NONE) {
            kf_offsets_expire(c, group);

            if (group->topics.count == 0 && group->ops->is_empty(group)) {
                kf_group_delete(c, group);
            }
        }
    }

    c->deadline_ms = MAX(c->deadline_ms, c->now_ms + MIN_EXPIRY_GAP_MS);
}

bool
kf_coordinator_expire(kf_coordinator_t *c)
{
    if (setjmp(c->out_of_memory) != 0) {
        return false;
    }

    expire(c);

    return true;
}

static void
follow_topics(kf_coordinator_t *c)
{
    KF_MAP_EACH (kf_group_t, group, &c->groups) {
        if (c->statuses[group->partition] != KF_NONE) {
            continue;
        }

        kf_offsets_follow_topics(c, group);

        if (group->ops->topics_changed != NULL) {
            group->ops->topics_changed(c, group);
        }
    }
}

bool
kf_coordinator_topics_changed(kf_coordinator_t *c)
{
    if (setjmp(c->out_of_memory) != 0) {
        return false;
    }

    follow_topics(c);

    return true;
}
