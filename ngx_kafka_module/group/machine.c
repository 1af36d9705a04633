#include "group/asks.h"
#include "group/offsets.h"
#include "group/pending.h"
#include "group/summary.h"
#include "protocol/names.h"

/* A look for what is due visits every group, so deadlines that are close share one. */
#define MIN_EXPIRY_GAP_MS 20

static void
replay(kf_coordinator_t *c, const kf_write_t *found)
{
    if (found->transaction != NULL) {
        kf_pending_apply(c, found);
    } else {
        kf_record_replay(c, found->key, found->value);
    }
}

static void
resume(kf_coordinator_t *c, int32_t partition)
{
    kf_pending_spoil_guards(c);

    if (c->next_cleanup_ms == 0) {
        c->next_cleanup_ms =
            c->now_ms + MIN(c->config->offsets_retention_check_interval_ms, INT32_MAX);
        c->deadline_ms = MIN(c->deadline_ms, c->next_cleanup_ms);
    }

    KF_MAP_EACH (kf_group_t, group, &c->ids) {
        if (group->partition != partition) {
            continue;
        }

        /* All that the log had of it has been deleted. */
        if (group->classic == NULL && group->consumer == NULL
            && !kf_group_has_offsets(group)) {
            kf_group_destroy(c, group, KF_NONE);
            continue;
        }

        kf_offsets_follow_topics(c, group);
        group->ops->resume(c, group);
    }
}

static void
unload(kf_coordinator_t *c, int32_t partition, kf_error_t status)
{
    KF_MAP_EACH (kf_group_t, group, &c->ids) {
        if (group->partition == partition) {
            kf_group_destroy(c, group, status);
        }
    }

    kf_pending_unload(c, partition);
}

static void
take(kf_coordinator_t *c, kf_ask_t *ask)
{
    /*
     * The answer that was lost may have held an assignment, and a second would not. After
     * this error the client sends all that it knows, and is told all.
     */
    if (ask->repeated && ask->api->key == KF_API_ConsumerGroupHeartbeat
        && ((const kf_consumer_group_heartbeat_request_t *) ask->in)->member_epoch > 0) {
        kf_answer(
            c, ask,
            &(kf_consumer_group_heartbeat_response_t){.error_code = KF_NOT_COORDINATOR});
        return;
    }

    switch (ask->api->key) {
#define GROUP_API(key, kafka_name, name, ...)                                            \
    case KF_API_##kafka_name:                                                            \
        kf_ask_##name(c, ask);                                                           \
        break;
#define API(...)
#include "protocol/apis.def"
#undef API
    case KF_API_TxnOffsetCommit:
        kf_ask_txn_offset_commit(c, ask);
        break;
    case KF_API_WriteTxnMarkers:
        kf_ask_write_txn_markers(c, ask);
        break;
    case KF_API_Summary:
        kf_ask_summary(c, ask);
        break;
    default:
        kf_answer(c, ask, NULL);
    }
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

    KF_MAP_EACH (kf_group_t, group, &c->ids) {
        if (group->deadline_ms <= c->now_ms) {
            group->deadline_ms = INT64_MAX;
            kf_state_act_for(c, group);
            group->ops->expire(c, group);
        }

        c->deadline_ms = MIN(c->deadline_ms, group->deadline_ms);

        if (cleanup && c->statuses[group->partition] == KF_NONE) {
            kf_offsets_expire(c, group);

            if (!kf_group_has_offsets(group) && group->ops->is_empty(group)) {
                kf_group_delete(c, group);
            }
        }
    }

    if (cleanup) {
        kf_pending_expire(c);
    }

    c->deadline_ms = MAX(c->deadline_ms, c->now_ms + MIN_EXPIRY_GAP_MS);
}

static void
follow_topics(kf_coordinator_t *c)
{
    KF_MAP_EACH (kf_group_t, group, &c->ids) {
        if (c->statuses[group->partition] != KF_NONE) {
            continue;
        }

        kf_offsets_follow_topics(c, group);

        if (group->ops->topics_changed != NULL) {
            group->ops->topics_changed(c, group);
        }
    }
}

static const kf_api_t *
find_api(int16_t key)
{
    return key == KF_API_Summary ? &kf_summary_api : kf_api_find(key);
}

const kf_machine_t kf_group_machine = {
    .topic = KF_OFFSETS_TOPIC,
    .subject = "groups and offsets",
    .remedy = "delete groups or lower offsets.retention.minutes",
    .own_size = sizeof(kf_committers_t),
    .find_api = find_api,
    .replay = replay,
    .resume = resume,
    .unload = unload,
    .ask = take,
    .expire = expire,
    .topics_changed = follow_topics,
};
