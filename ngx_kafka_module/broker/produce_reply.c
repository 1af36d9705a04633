/*
 * Once its batches are in their logs, a Produce gives up its frame, and waits until they
 * are as safe as `acks` asks.
 */

#include "broker/cluster.h"
#include "broker/produce.h"
#include "storage/replica.h"

#define MAX_WAIT_MS   600000 /* a client may vanish without a word */
#define POLL_MS       50
#define IMAGE_WAIT_MS 20
#define ECHO_MS       1000 /* for the batches that were sent before a refusal was seen */

typedef struct {
    uint32_t   key;
    kf_error_t error;
    int64_t    until_ms;
} setback_t;

struct kf_unacknowledged {
    kf_unacknowledged_t     *next;
    kf_partition_t           partition;
    kf_appended_t            appended;
    kf_produced_partition_t *result;
    kf_call_watch_t          watch;
};

void
kf_produce_refuse(const kf_call_t *call, kf_produced_partition_t *result,
                  kf_error_t error, const char *message)
{
    result->error_code = kf_error_before(error, call->req->version < 4);
    result->error_message = kf_str(message);
    result->base_offset = result->log_append_time_ms = -1;
}

void
kf_produce_echo_setback(const kf_call_t *call, const kf_produce_item_t *item)
{
    /* By connection and partition.  One that is overwritten costs only its echo. */
    static setback_t setbacks[1024];

    kf_produced_partition_t *result = item->result;
    uintptr_t place[] = {(uintptr_t) call->req->session, (uintptr_t) result->index};
    uint32_t  key = kf_crc32c(0, place, sizeof(place));

    key = item->topic->name.len > 0
              ? kf_crc32c(key, item->topic->name.data, item->topic->name.len)
              : kf_crc32c(key, &item->topic->topic_id, sizeof(kf_uuid_t));

    setback_t *last = &setbacks[key % KF_COUNT(setbacks)];

    switch (result->error_code) {
    case KF_NOT_LEADER_OR_FOLLOWER:
    case KF_NOT_ENOUGH_REPLICAS:
    case KF_KAFKA_STORAGE_ERROR:
        last->key = key;
        last->error = result->error_code;
        last->until_ms = kf_now_ms() + ECHO_MS;
        break;
    case KF_OUT_OF_ORDER_SEQUENCE_NUMBER:
        if (last->key == key && kf_now_ms() < last->until_ms) {
            result->error_code = (int16_t) last->error;
        }

        break;
    default:
        break;
    }
}

/*
 * The end of a move raises the leader epoch even if the leader stays, and an error would
 * have the records sent twice.  Their epoch at their offset shows that they are still
 * there.
 */
static kf_log_status_t
acknowledged_in_later_epoch(const kf_log_t *log, kf_appended_t appended)
{
    kf_view_t view;
    int32_t   epoch;

    if (kf_log_view(log, &view) != KF_LOG_OK
        || view.active.end_offset < appended.end_offset
        || kf_log_epoch_at(log, &view, appended.end_offset - 1, &epoch) != KF_LOG_OK
        || epoch != appended.leader_epoch) {
        return KF_LOG_NOT_LEADER;
    }

    appended.leader_epoch = view.leader_epoch;

    return kf_log_acknowledged(log, &appended);
}

static kf_log_status_t
acknowledgement(const kf_call_t *call, const kf_log_t *log, const kf_appended_t *appended)
{
    kf_log_status_t status = kf_log_acknowledged(log, appended);

    if (status == KF_LOG_NOT_LEADER) {
        status = acknowledged_in_later_epoch(log, *appended);
    }

    bool needs_others = status == KF_LOG_UNREPLICATED || status == KF_LOG_NOT_LEADER
                        || status == KF_LOG_LOST_REPLICAS;

    return needs_others && ((const kf_produce_request_t *) call->req->in)->acks != -1
               ? KF_LOG_OK
               : status;
}

bool
kf_produce_note(kf_call_t *call, const kf_appended_t *appended,
                kf_produced_partition_t *result)
{
    kf_production_t      *state = call->state;
    const kf_partition_t *partition = &state->partition;

    if (acknowledgement(call, &partition->log, appended) == KF_LOG_OK) {
        return true;
    }

    kf_unacknowledged_t *waiter = kf_call_alloc(call, 1, sizeof(*waiter));

    if (waiter != NULL) {
        *waiter = (kf_unacknowledged_t){state->unacknowledged, *partition, *appended,
                                        .result = result};
        state->unacknowledged = waiter;
    }

    return waiter != NULL;
}

/* False while it waits, or if it has ended the call. */
static bool
name_leaders(kf_call_t *call, const kf_production_t *state)
{
    kf_produce_response_t *out = call->req->out;
    bool                   lacks_one = false;

    KF_EACH (topic, out->responses) {
        KF_EACH (result, topic->partition_responses) {
            if (result->error_code == KF_NOT_LEADER_OR_FOLLOWER) {
                result->current_leader =
                    kf_leader_hint(call, topic->name, topic->topic_id, result->index,
                                   result->error_code);
                lacks_one |= result->current_leader.leader_id < 0;

                if (!kf_list_leader(call, &out->node_endpoints,
                                    result->current_leader.leader_id)) {
                    return false;
                }
            }
        }
    }

    /* A head gets its role just before the image is shown. */
    if (lacks_one && kf_now_ms() < state->hint_by_ms) {
        kf_call_wait_until(call, kf_now_ms() + 1);
        return false;
    }

    return true;
}

static void
reply(kf_call_t *call)
{
    const kf_produce_request_t *in = call->req->in;
    const kf_production_t      *state = call->state;

    if (in->acks != 0) {
        if (name_leaders(call, state)) {
            kf_call_reply(call);
        }

        return;
    }

    /* A close is the only way to tell a client that waits for no reply. */
    KF_EACH (item, state->items) {
        if (item->result->error_code != KF_NONE) {
            if (!state->bomb_reported) {
                kf_request_report(call->req, "a write with acks=0 failed with error %d",
                                  item->result->error_code);
            }

            kf_call_fail(call, NULL);
            return;
        }
    }

    kf_call_finish(call);
}

/* BUSY once the request's time is up. */
static kf_log_status_t
await_followers(kf_call_t *call, kf_unacknowledged_t *waiter)
{
    const kf_produce_request_t *in = call->req->in;
    int64_t until_ms = call->req->began_ms + MIN(in->timeout_ms, MAX_WAIT_MS);

    if (kf_now_ms() >= until_ms || kf_call_abandoned(call)) {
        return KF_LOG_BUSY;
    }

    kf_call_wait_until(call, MIN(until_ms, kf_now_ms() + POLL_MS));
    kf_call_watch(call, &waiter->watch, &waiter->partition.log);

    return KF_LOG_OK;
}

static void
await_acknowledgement(kf_call_t *call)
{
    kf_production_t *state = call->state;

    for (kf_unacknowledged_t **link = &state->unacknowledged, *waiter;
         (waiter = *link);) {
        const kf_partition_t *partition = &waiter->partition;
        kf_log_status_t       status =
            acknowledgement(call, &partition->log, &waiter->appended);

        if (status == KF_LOG_OK) {
            *link = waiter->next;
            continue;
        }

        if (status == KF_LOG_UNSYNCED || status == KF_LOG_UNPREPARED) {
            status =
                kf_call_job(call, &partition->log, &partition->rules,
                            status == KF_LOG_UNSYNCED ? KF_JOB_FLUSH : KF_JOB_PREPARE,
                            &waiter->watch);

        } else if (status == KF_LOG_UNREPLICATED) {
            status = await_followers(call, waiter);

        } else if (status == KF_LOG_NOT_LEADER || status == KF_LOG_GONE) {
            state->hint_by_ms = kf_now_ms() + IMAGE_WAIT_MS;
        }

        if (status == KF_LOG_OK) {
            link = &waiter->next;
        } else {
            /* The records are in the log, so this is no "not the leader". */
            kf_produce_refuse(call, waiter->result,
                              (kf_error_t) (status == KF_LOG_BUSY ? KF_REQUEST_TIMED_OUT
                                                                  : kf_log_error(status)),
                              NULL);
            *link = waiter->next;
        }
    }

    if (state->unacknowledged == NULL) {
        reply(call);
    }
}

void
kf_produce_conclude(kf_call_t *call)
{
    kf_produce_response_t *out = call->req->out;
    const kf_production_t *state = call->state;

    if (state->unacknowledged != NULL) {
        KF_EACH (topic, out->responses) {
            kf_str_t name = kf_arena_copy(&call->req->arena, topic->name);

            if (name.len != topic->name.len) {
                kf_call_fail(call, KF_OVER_MEMORY);
                return;
            }

            topic->name = name;
        }

        kf_request_pass(call->req);
    }

    call->step = await_acknowledgement;
    await_acknowledgement(call);
}
