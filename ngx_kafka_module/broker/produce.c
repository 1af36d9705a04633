/* Each partition's batch is admitted and appended in turn. */

#include "broker/produce.h"

#include <inttypes.h>

#include "base/clock.h"
#include "storage/bytes.h"

/* Beyond these, a batch is admitted in a thread.  Compressing is far the slower. */
#define LOOP_INFLATE_BYTES ((size_t) 2 << 20)
#define LOOP_REBUILD_BYTES ((size_t) 16 << 10)

#define MAX_REQUEST_INFLATE_BYTES ((size_t) 1 << 30)
#define OVER_SHARE_REPORT_MS      10000

static void
admit(kf_call_t *call)
{
    kf_production_t         *state = call->state;
    const kf_produce_item_t *item = &state->items.items[state->next];

    if (item->put_off != NULL && item->put_off->is_in_frame) {
        state->admitted =
            (kf_admitted_t){item->records.data, .batch = item->put_off->batch};
        state->verdict = KF_ADMIT_OK;

    } else {
        state->verdict = kf_admit(&state->rules, item->records.data, item->records.len,
                                  &state->admitted);
    }

    state->inflated_bytes += state->admitted.inflated_bytes;
    state->judged = true;
}

static void
admit_in_thread(kf_call_t *call)
{
    int64_t since_ns = kf_clock_ns(CLOCK_MONOTONIC);

    admit(call);
    ((kf_production_t *) call->state)->thread_ns +=
        kf_clock_ns(CLOCK_MONOTONIC) - since_ns;
}

static kf_admit_rules_t
rules_for(const kf_call_t *call, const kf_topic_config_t *config)
{
    bool forced = config->compression_type != KF_COMPRESSION_PRODUCER;

    return (kf_admit_rules_t){
        .produce_version = call->req->version,
        .force_codec = forced,
        .codec = forced ? (kf_codec_t) config->compression_type : KF_CODEC_NONE,
        .levels = {config->compression_gzip_level, config->compression_lz4_level,
                   config->compression_zstd_level},
        .max_message_bytes = config->max_message_bytes,
        .max_record_bytes = config->max_decompressed_message_bytes,
        .compacted = config->cleanup_policy & KF_CLEANUP_COMPACT,
        .append_time = config->message_timestamp_type == KF_TIMESTAMP_LOG_APPEND_TIME,
        .now_ms = kf_wall_ms(),
        .timestamp_before_max_ms = config->message_timestamp_before_max_ms,
        .timestamp_after_max_ms = config->message_timestamp_after_max_ms,
        .max_rebuilt_bytes = LOOP_REBUILD_BYTES,

        /* What may be an old format is converted as it is read. */
        .max_inflated_bytes =
            call->req->version < 3 ? LOOP_REBUILD_BYTES : LOOP_INFLATE_BYTES};
}

static kf_error_t
aim(kf_call_t *call, kf_production_t *state, const kf_produce_item_t *item)
{
    const kf_produce_request_t *in = call->req->in;
    const kf_topic_t           *topic =
        kf_find_topic(call, item->topic->name, item->topic->topic_id);
    kf_error_t error =
        kf_find_partition(call, topic, item->result->index, &state->partition);

    if (topic == NULL) {
        return item->topic->name.data ? KF_UNKNOWN_TOPIC_OR_PARTITION
                                      : KF_UNKNOWN_TOPIC_ID;
    }

    if (error != KF_NONE) {
        return error;
    }

    if (in->acks < -1 || in->acks > 1) {
        return KF_INVALID_REQUIRED_ACKS;
    }

    if (kf_topic_partition(topic, item->result->index)->leader
        != call->broker->node.options.node_id) {
        return KF_NOT_LEADER_OR_FOLLOWER;
    }

    /* After a timeout, a client would only come back here. */
    if (state->partition.cut_off && in->acks == -1) {
        kf_session_dismiss(call->req->session);
        return KF_NOT_LEADER_OR_FOLLOWER;
    }

    state->rules = rules_for(call, topic->config);
    state->partition.rules.needs_min_isr = in->acks == -1;
    state->partition.rules.bumping = call->req->version >= KF_ADDING_PRODUCE_VERSION;

    return kf_topic_is_internal(topic->record->name) ? KF_INVALID_TOPIC_EXCEPTION
                                                     : KF_NONE;
}

static kf_error_t
error_of(kf_admit_status_t verdict)
{
    switch (verdict) {
    case KF_ADMIT_OK:
    case KF_ADMIT_EMPTY:
        return KF_NONE;
    case KF_ADMIT_CORRUPT:
        return KF_CORRUPT_MESSAGE;
    case KF_ADMIT_TOO_LARGE:
    case KF_ADMIT_OVER_BUDGET:
        return KF_MESSAGE_TOO_LARGE;
    case KF_ADMIT_INVALID_TIMESTAMP:
        return KF_INVALID_TIMESTAMP;
    case KF_ADMIT_UNSUPPORTED_CODEC:
        return KF_UNSUPPORTED_COMPRESSION_TYPE;
    case KF_ADMIT_INVALID_RECORD:
        return KF_INVALID_RECORD;
    case KF_ADMIT_NO_MEMORY:
        break;
    }

    return KF_KAFKA_STORAGE_ERROR;
}

static void
explain_refusal(kf_call_t *call, kf_production_t *state, kf_produced_partition_t *result)
{
    const kf_admitted_t *admitted = &state->admitted;
    kf_view_t            view;

    kf_produce_refuse(call, result, error_of(state->verdict), admitted->message);

    if (state->verdict == KF_ADMIT_OVER_BUDGET && !state->bomb_reported) {
        state->bomb_reported = true;
        kf_request_report(
            call->req,
            "a compressed batch for %.*s inflates beyond the limit of %zu MiB "
            "for a batch or %zu MiB for a request, and is refused",
            NAME_MAX, state->partition.log.head->name, KF_MAX_INFLATED_BYTES >> 20,
            MAX_REQUEST_INFLATE_BYTES >> 20);
    }

    if (admitted->record_error_count == 0) {
        return;
    }

    if (kf_log_view(&state->partition.log, &view) == KF_LOG_OK) {
        result->log_start_offset = view.log_start_offset;
    } else {
        result->log_start_offset = 0;
    }

    result->record_errors.items = kf_schema_new(
        &call->req->arena, &kf_refused_record_schema, admitted->record_error_count);

    for (size_t i = 0; result->record_errors.items && i < admitted->record_error_count;
         i++) {
        *KF_PUSH(result->record_errors) = (kf_refused_record_t){
            admitted->record_errors[i].index, kf_str(admitted->record_errors[i].message)};
    }
}

static kf_holder_t
holder_of(const kf_call_t *call)
{
    return kf_holder_of(kf_session_owner(call->req->session),
                        kf_get64(call->broker->node.options.zone->shared->run_id.bytes));
}

static void
refuse_over_share(kf_call_t *call, const kf_partition_t *partition,
                  kf_produced_partition_t *result)
{
    /* Each of its batches is refused anew. */
    static int64_t quiet_until_ms[64];

    int64_t *until_ms =
        &quiet_until_ms[partition->rules.holder % KF_COUNT(quiet_until_ms)];

    kf_produce_refuse(
        call, result, KF_POLICY_VIOLATION,
        "this principal has as many idempotent producers as one may; reuse them");

    if (kf_may_repeat(until_ms, OVER_SHARE_REPORT_MS)) {
        kf_request_report(call->req,
                          "cannot take on another producer: \"%.*s\" has %" PRId64
                          ", the quarter of the "
                          "zone's that one principal may have; make it reuse producers, "
                          "lower producer.id.expiration.ms or raise zone_size",
                          KF_EXCERPT(call->req->session->principal),
                          kf_producers_share(&partition->log.store->shared->producers));
    }
}

/* False while it waits, or if it has ended the call. */
static bool
append(kf_call_t *call, kf_production_t *state, kf_produce_item_t *item)
{
    const kf_produce_request_t *in = call->req->in;
    kf_produced_partition_t    *result = item->result;
    const kf_partition_t       *partition = &state->partition;
    const kf_batch_t           *batch = &state->admitted.batch;
    kf_appended_t               appended = {.log_start_offset = -1};

    if ((batch->attributes & KF_BATCH_TRANSACTIONAL)
        && in->transactional_id.data == NULL) {
        kf_produce_refuse(call, result, KF_TRANSACTIONAL_ID_AUTHORIZATION_FAILED, NULL);
        return true;
    }

    if (batch->producer_id > KF_NO_PRODUCER_ID) {
        state->partition.rules.holder = holder_of(call);
    }

    kf_log_status_t status = kf_log_append(&partition->log, &partition->rules,
                                           state->admitted.bytes, batch, &appended);

    /* Only the coordinator can tell whether the guard was spoiled by the transaction's
     * end. */
    if (status == KF_LOG_WRONG_TRANSACTION && partition->rules.guard != 0) {
        state->partition.rules.guard = 0;
        status = kf_log_append(&partition->log, &partition->rules, state->admitted.bytes,
                               batch, &appended);
    }

    if (kf_call_awaits(call, &partition->log, &partition->rules, &status)) {
        return false;
    }

    if (status == KF_LOG_UNVERIFIED) {
        return kf_produce_put_off(call, state, item, appended.guard);
    }

    result->log_start_offset = appended.log_start_offset;

    if (appended.over_share) {
        refuse_over_share(call, partition, result);
        return true;
    }

    if (status == KF_LOG_FAILED && appended.no_place) {
        kf_produce_refuse(
            call, result, KF_POLICY_VIOLATION,
            "idempotent producers fill the zone; reuse them, or raise zone_size");
        return true;
    }

    if (status != KF_LOG_OK) {
        kf_produce_refuse(call, result, kf_log_error(status), NULL);
        return true;
    }

    if (!appended.repeated) {
        partition->traffic->bytes_in += batch->size;
        partition->traffic->records_in += batch->record_count;
    }

    result->base_offset = appended.base_offset;
    result->log_append_time_ms = appended.original_timestamp;

    if (state->rules.append_time && appended.original_timestamp == KF_NO_TIMESTAMP) {
        result->log_append_time_ms = batch->max_timestamp;
    }

    return kf_produce_note(call, &appended, result);
}

/* False while it waits, or if it has ended the call. */
static bool
produce_item(kf_call_t *call, kf_production_t *state, kf_produce_item_t *item)
{
    if (kf_call_abandoned(call)) {
        kf_produce_refuse(call, item->result, KF_NOT_LEADER_OR_FOLLOWER, NULL);
        return true;
    }

    if (!state->judged) {
        kf_error_t error = aim(call, state, item);

        if (error != KF_NONE) {
            kf_produce_refuse(call, item->result, error, NULL);
            return true;
        }

        if (state->inflated_bytes >= MAX_REQUEST_INFLATE_BYTES) {
            state->rules.max_inflated_bytes = 0;
        }

        if (item->put_off != NULL) {
            state->partition.rules.guard = item->put_off->guard;
        }

        admit(call);
        call->spent += state->admitted.inflated_bytes;

        if (state->verdict == KF_ADMIT_OVER_BUDGET && !state->bomb_reported
            && state->rules.max_inflated_bytes > 0) {
            state->rules.max_inflated_bytes = KF_MAX_INFLATED_BYTES;
            state->rules.max_rebuilt_bytes = 0;
            kf_call_offload(call, admit_in_thread, true);
            return false;
        }
    }

    if (state->verdict != KF_ADMIT_OK) {
        explain_refusal(call, state, item->result);

        return true;
    }

    return append(call, state, item);
}

/* The batches that seem to be missing may be with a new leader. */
static void
doubt_gap(const kf_call_t *call, const kf_produce_item_t *item)
{
    if (item->result->error_code == KF_OUT_OF_ORDER_SEQUENCE_NUMBER
        && kf_may_be_deposed(
            call, kf_find_topic(call, item->topic->name, item->topic->topic_id),
            item->result->index)) {
        kf_produce_refuse(call, item->result, KF_NOT_LEADER_OR_FOLLOWER, NULL);
    }
}

void
kf_produce_pass(kf_call_t *call)
{
    kf_production_t *state = call->state;

    for (; state->next < state->items.count; state->next++) {
        kf_produce_item_t *item = &state->items.items[state->next];

        if (state->passes > 0 && item->put_off == NULL) {
            continue;
        }

        if (kf_call_yield(call, KF_PARTITION_COST + item->records.len)
            || !produce_item(call, state, item)) {
            return;
        }

        if (item->result->error_code != KF_NONE) {
            doubt_gap(call, item);
            kf_produce_echo_setback(call, item);
        }

        kf_admitted_free(&state->admitted);
        state->judged = false;
    }

    if (state->enlistment != NULL && state->enlistment->in.partitions.count > 0) {
        kf_produce_enlist(call);
        return;
    }

    call->req->session->usage.spent_ns += state->thread_ns;
    kf_produce_conclude(call);
}

static void
clean_up(kf_call_t *call)
{
    kf_admitted_free(&((kf_production_t *) call->state)->admitted);
}

void
kf_produce(kf_call_t *call, const kf_produce_request_t *in, kf_produce_response_t *out)
{
    kf_production_t *state = call->state = kf_call_alloc(call, 1, sizeof(*state));
    size_t           count = 0;

    KF_EACH (topic, in->topic_data) {
        count += topic->partition_data.count;
    }

    if (state == NULL
        || (state->items.items = kf_call_alloc(call, count, sizeof(kf_produce_item_t)))
               == NULL
        || !KF_RESERVE(call, out->responses, kf_produced_topic, in->topic_data.count)) {
        return;
    }

    KF_EACH (topic, in->topic_data) {
        kf_produced_topic_t *produced = KF_PUSH(out->responses);

        produced->name = topic->name;
        produced->topic_id = topic->topic_id;

        if (!KF_RESERVE(call, produced->partition_responses, kf_produced_partition,
                        topic->partition_data.count)) {
            return;
        }

        KF_EACH (partition, topic->partition_data) {
            kf_produced_partition_t *result = KF_PUSH(produced->partition_responses);

            result->index = partition->index;
            *KF_PUSH(state->items) =
                (kf_produce_item_t){topic, partition->records, result, NULL};
        }
    }

    call->clean_up = clean_up;
    call->step = kf_produce_pass;
    kf_produce_pass(call);
}
