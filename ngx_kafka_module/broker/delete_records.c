/*
 * The partitions take turns in a thread, since each new log start is synced.  Then the
 * request waits until the followers that are up have theirs there too.
 */

#include "broker/partition.h"
#include "storage/replica.h"
#include "storage/trim.h"

#define POLL_MS     20
#define MAX_WAIT_MS 600000

typedef struct {
    kf_partition_t partition;
    int64_t        offset;

    /* A thread fills these in. */
    bool            tried;
    kf_log_status_t status;
    int64_t         log_start_offset;
} state_t;

static void
raise_log_start(kf_call_t *call)
{
    state_t *state = call->state;
    kf_log_t log = state->partition.log;

    log.may_block = true;
    state->status = kf_log_delete_records(&log, &state->partition.rules, state->offset,
                                          &state->log_start_offset);
    state->tried = true;
}

static kf_error_t
check(kf_call_t *call, kf_str_t name, int32_t index, kf_partition_t *partition)
{
    const kf_topic_t *topic = kf_image_topic(call->image, name);
    kf_error_t        error = kf_find_partition(call, topic, index, partition);

    if (error != KF_NONE) {
        return error;
    }

    if (kf_topic_partition(topic, index)->leader != call->broker->node.options.node_id
        || kf_may_be_deposed(call, topic, index)) {
        return KF_NOT_LEADER_OR_FOLLOWER;
    }

    if (kf_topic_is_internal(name)) {
        return KF_INVALID_TOPIC_EXCEPTION;
    }

    if (topic->config->cleanup_policy == KF_CLEANUP_COMPACT) {
        return KF_POLICY_VIOLATION;
    }

    return kf_call_abandoned(call) ? KF_NOT_LEADER_OR_FOLLOWER : KF_NONE;
}

/* False while it waits. */
static bool
trim(kf_call_t *call, kf_str_t topic, const kf_trim_partition_t *wanted,
     kf_trimmed_partition_t *result)
{
    state_t        *state = call->state;
    kf_partition_t *partition = &state->partition;
    kf_error_t      error;

    if (state->tried) {
        state->tried = false;

        if (kf_call_awaits(call, &partition->log, &partition->rules, &state->status)) {
            return false;
        }

        error = kf_log_error(state->status);

    } else if ((error = check(call, topic, wanted->partition_index, partition))
               == KF_NONE) {
        state->offset = wanted->offset;
        kf_call_offload(call, raise_log_start, false);
        return false;
    }

    *result = (kf_trimmed_partition_t){wanted->partition_index,
                                       error ? -1 : state->log_start_offset, error};

    return true;
}

/* KF_REQUEST_TIMED_OUT while some are behind. */
static kf_error_t
check_followers(kf_call_t *call, kf_str_t name, const kf_trimmed_partition_t *result)
{
    kf_partition_t    partition;
    kf_leadership_t   leadership;
    const kf_topic_t *topic = kf_image_topic(call->image, name);
    kf_error_t        error =
        kf_find_partition(call, topic, result->partition_index, &partition);

    if (error != KF_NONE
        || kf_topic_partition(topic, result->partition_index)->replicas.count == 1) {
        return error;
    }

    kf_log_status_t status = kf_log_leadership(&partition.log, &leadership);

    if (kf_log_try_again(status)
        || (status == KF_LOG_OK
            && kf_isr_low_watermark(&leadership) < result->low_watermark)) {
        return KF_REQUEST_TIMED_OUT;
    }

    return kf_log_error(status);
}

static void
await_followers(kf_call_t *call)
{
    const kf_delete_records_request_t *in = call->req->in;
    kf_delete_records_response_t      *out = call->req->out;
    bool                               late = call->req->hurry
                || kf_now_ms() - call->req->began_ms >= MIN(in->timeout_ms, MAX_WAIT_MS);

    KF_EACH (topic, out->topics) {
        KF_EACH (result, topic->partitions) {
            kf_error_t error =
                (kf_error_t) (result->error_code
                                  ?: check_followers(call, topic->name, result));

            if (error == KF_REQUEST_TIMED_OUT && !late) {
                kf_call_wait_until(call, kf_now_ms() + POLL_MS);
                return;
            }

            result->error_code = error;
            result->low_watermark = error ? -1 : result->low_watermark;
        }
    }

    kf_call_reply(call);
}

/* The results so far are the cursor. */
static void
trim_all(kf_call_t *call)
{
    const kf_delete_records_request_t *in = call->req->in;
    kf_delete_records_response_t      *out = call->req->out;

    for (; out->topics.count < in->topics.count; out->topics.count++) {
        const kf_trim_topic_t        *topic = &in->topics.items[out->topics.count];
        kf_trimmed_partition_array_t *results =
            &out->topics.items[out->topics.count].partitions;

        for (; results->count < topic->partitions.count; results->count++) {
            if (kf_call_yield(call, KF_PARTITION_COST)
                || !trim(call, topic->name, &topic->partitions.items[results->count],
                         &results->items[results->count])) {
                return;
            }
        }
    }

    call->step = await_followers;
    await_followers(call);
}

void
kf_delete_records(kf_call_t *call, const kf_delete_records_request_t *in,
                  kf_delete_records_response_t *out)
{
    if ((call->state = kf_call_alloc(call, 1, sizeof(state_t))) == NULL
        || !KF_RESERVE(call, out->topics, kf_trimmed_topic, in->topics.count)) {
        return;
    }

    for (int32_t i = 0; i < in->topics.count; i++) {
        out->topics.items[i].name = in->topics.items[i].name;

        if (!KF_RESERVE(call, out->topics.items[i].partitions, kf_trimmed_partition,
                        in->topics.items[i].partitions.count)) {
            return;
        }
    }

    call->step = trim_all;
    trim_all(call);
}
