/*
 * Each partition's batch is admitted and appended in turn.  Then the request gives up its
 * frame, and waits until its records are as safe as `acks` asks.
 *
 * Batches that would open a transaction are put off.  One question to the coordinator
 * does for them all, and then they have a second pass.
 */

#include <inttypes.h>

#include "broker/cluster.h"
#include "broker/enlist.h"
#include "broker/partition.h"
#include "storage/admit.h"
#include "storage/bytes.h"
#include "storage/replica.h"

/* Beyond these, a batch is admitted in a thread.  Compressing is far the slower. */
#define LOOP_INFLATE_BYTES ((size_t) 2 << 20)
#define LOOP_REBUILD_BYTES ((size_t) 16 << 10)

#define MAX_REQUEST_INFLATE_BYTES ((size_t) 1 << 30)
#define OVER_SHARE_REPORT_MS      10000
#define MAX_WAIT_MS               600000 /* a client may vanish without a word */
#define POLL_MS                   50
#define IMAGE_WAIT_MS             20

#define ABORTABLE_VERSION 11
#define ADDING_VERSION    12
#define MAX_PASSES        4 /* a load or a marker may spoil a guard */

typedef struct {
    uint64_t   guard;
    kf_batch_t batch;       /* as admitted */
    bool       is_in_frame; /* so it need not be admitted again */
    bool       is_due;
} put_off_t;

typedef struct {
    const kf_produce_topic_t *topic;
    kf_payload_t              records;
    kf_produced_partition_t  *result;
    put_off_t                *put_off;
} item_t;

typedef struct unacknowledged {
    struct unacknowledged   *next;
    kf_partition_t           partition;
    kf_appended_t            appended;
    kf_produced_partition_t *result;
    kf_call_watch_t          watch;
} unacknowledged_t;

typedef struct {
    KF_ARRAY_OF(item_t) items;
    int32_t           next;
    size_t            inflated_bytes;
    int64_t           thread_ns;
    bool              bomb_reported;
    unacknowledged_t *unacknowledged;
    int64_t           hint_by_ms; /* 0 unless a leadership has ended under it */
    kf_enlistment_t  *enlistment; /* of those that this pass has put off */
    int               passes;     /* that have ended */

    /* The item in hand. */
    bool              judged;
    kf_partition_t    partition;
    kf_admit_rules_t  rules;
    kf_admit_status_t verdict;
    kf_admitted_t     admitted;
} state_t;

static void
refuse(const kf_call_t *call, kf_produced_partition_t *result, kf_error_t error,
       const char *message)
{
    result->error_code = kf_error_before(error, call->req->version < 4);
    result->error_message = kf_str(message);
    result->base_offset = result->log_append_time_ms = -1;
}

static void
admit(kf_call_t *call)
{
    state_t      *state = call->state;
    const item_t *item = &state->items.items[state->next];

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
    int64_t since_ns = kf_quota_clock_ns();

    admit(call);
    ((state_t *) call->state)->thread_ns += kf_quota_clock_ns() - since_ns;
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
aim(kf_call_t *call, state_t *state, const item_t *item)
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

    state->rules = rules_for(call, topic->config);
    state->partition.rules.needs_min_isr = in->acks == -1;
    state->partition.rules.bumping = call->req->version >= ADDING_VERSION;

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
explain_refusal(kf_call_t *call, state_t *state, kf_produced_partition_t *result)
{
    const kf_admitted_t *admitted = &state->admitted;
    kf_view_t            view;

    refuse(call, result, error_of(state->verdict), admitted->message);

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

/* Those who have not said who they are may be any number of applications. */
static kf_holder_t
holder_of(const kf_call_t *call)
{
    const kf_session_t *session = call->req->session;
    kf_str_t            principal = session->principal;

    return session->login.mechanism == NULL && kf_str_is(principal, "User:ANONYMOUS")
               ? 0
               : kf_holder(
                   principal.data, principal.len,
                   kf_get64(call->broker->node.options.zone->shared->run_id.bytes));
}

static void
refuse_over_share(kf_call_t *call, const kf_partition_t *partition,
                  kf_produced_partition_t *result)
{
    /* Clients retry for minutes. */
    static int64_t quiet_until_ms[64];

    int64_t *until_ms =
        &quiet_until_ms[partition->rules.holder % KF_COUNT(quiet_until_ms)];

    refuse(call, result, kf_log_error(KF_LOG_FAILED),
           "this principal has as many idempotent producers as one may; reuse them");

    if (kf_now_ms() >= *until_ms) {
        *until_ms = kf_now_ms() + OVER_SHARE_REPORT_MS;
        kf_request_report(call->req,
                          "cannot take on another producer: \"%.*s\" has %" PRId64
                          ", the quarter of the "
                          "zone's that one principal may have; make it reuse producers, "
                          "lower producer.id.expiration.ms or raise zone_size",
                          KF_EXCERPT(call->req->session->principal),
                          kf_producers_share(&partition->log.store->shared->producers));
    }
}

/* False if it has ended the call. */
static bool
put_off(kf_call_t *call, state_t *state, item_t *item, uint64_t guard)
{
    const kf_produce_request_t *in = call->req->in;
    const kf_batch_t           *batch = &state->admitted.batch;
    const kf_topic_t           *topic =
        kf_find_topic(call, item->topic->name, item->topic->topic_id);
    kf_enlistment_t *e = state->enlistment;

    if (e == NULL) {
        if ((e = state->enlistment = kf_call_alloc(call, 1, sizeof(*e))) == NULL) {
            return false;
        }

        e->in = (kf_enlist_request_t){in->transactional_id, batch->producer_id,
                                      batch->producer_epoch,
                                      .adds = call->req->version >= ADDING_VERSION};

        if (!KF_RESERVE(call, e->in.partitions, kf_txn_partition, state->items.count)) {
            return false;
        }
    }

    if (batch->producer_id != e->in.producer_id
        || batch->producer_epoch != e->in.producer_epoch) {
        refuse(call, item->result, KF_INVALID_PRODUCER_ID_MAPPING,
               "a request may hold the transaction of one producer only");
        return true;
    }

    kf_str_t name =
        kf_arena_copy(&call->req->arena, topic ? topic->record->name : KF_NULL_STR);

    if (name.data == NULL || state->passes == MAX_PASSES) {
        refuse(call, item->result, KF_NOT_LEADER_OR_FOLLOWER, NULL);
        return true;
    }

    if ((item->put_off = kf_call_alloc(call, 1, sizeof(put_off_t))) == NULL) {
        return false;
    }

    *item->put_off = (put_off_t){guard, *batch, !state->admitted.owned, true};
    *KF_PUSH(e->in.partitions) = (kf_txn_partition_t){name, item->result->index};

    return true;
}

/* False while it waits, or if it has ended the call. */
static bool
append(kf_call_t *call, state_t *state, item_t *item)
{
    const kf_produce_request_t *in = call->req->in;
    kf_produced_partition_t    *result = item->result;
    const kf_partition_t       *partition = &state->partition;
    const kf_batch_t           *batch = &state->admitted.batch;
    kf_appended_t               appended = {.log_start_offset = -1};

    if ((batch->attributes & KF_BATCH_TRANSACTIONAL)
        && in->transactional_id.data == NULL) {
        refuse(call, result, KF_TRANSACTIONAL_ID_AUTHORIZATION_FAILED, NULL);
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
        return put_off(call, state, item, appended.guard);
    }

    result->log_start_offset = appended.log_start_offset;

    if (appended.over_share) {
        refuse_over_share(call, partition, result);
        return true;
    }

    if (status != KF_LOG_OK) {
        refuse(call, result, kf_log_error(status), NULL);
        return true;
    }

    result->base_offset = appended.base_offset;
    result->log_append_time_ms = appended.original_timestamp;

    if (state->rules.append_time && appended.original_timestamp == KF_NO_TIMESTAMP) {
        result->log_append_time_ms = batch->max_timestamp;
    }

    if (acknowledgement(call, &partition->log, &appended) == KF_LOG_OK) {
        return true;
    }

    unacknowledged_t *waiter = kf_call_alloc(call, 1, sizeof(*waiter));

    if (waiter != NULL) {
        *waiter = (unacknowledged_t){state->unacknowledged, *partition, appended,
                                     .result = result};
        state->unacknowledged = waiter;
    }

    return waiter != NULL;
}

/* False while it waits, or if it has ended the call. */
static bool
produce_item(kf_call_t *call, state_t *state, item_t *item)
{
    if (kf_call_abandoned(call)) {
        refuse(call, item->result, KF_NOT_LEADER_OR_FOLLOWER, NULL);
        return true;
    }

    if (!state->judged) {
        kf_error_t error = aim(call, state, item);

        if (error != KF_NONE) {
            refuse(call, item->result, error, NULL);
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

/* False while it waits, or if it has ended the call. */
static bool
name_leaders(kf_call_t *call, const state_t *state)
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
conclude(kf_call_t *call)
{
    const kf_produce_request_t *in = call->req->in;
    const state_t              *state = call->state;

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
await_followers(kf_call_t *call, unacknowledged_t *waiter)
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
    state_t *state = call->state;

    for (unacknowledged_t **link = &state->unacknowledged, *waiter; (waiter = *link);) {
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
            refuse(call, waiter->result,
                   (kf_error_t) (status == KF_LOG_BUSY ? KF_REQUEST_TIMED_OUT
                                                       : kf_log_error(status)),
                   NULL);
            *link = waiter->next;
        }
    }

    if (state->unacknowledged == NULL) {
        conclude(call);
    }
}

static void produce_all(kf_call_t *call);

/* Clients from before KIP-890 retry only what a leader could have told them. */
static void
refuse_unlisted(const kf_call_t *call, kf_produced_partition_t *result, kf_error_t error)
{
    if (error == KF_COORDINATOR_NOT_AVAILABLE
        || (error == KF_CONCURRENT_TRANSACTIONS && call->req->version < ADDING_VERSION)) {
        refuse(call, result, KF_NOT_ENOUGH_REPLICAS,
               "the transaction's coordinator cannot confirm the partition now");
    } else {
        refuse(call, result, error,
               error == KF_INVALID_TXN_STATE
                   ? "the partition has not been added to the transaction"
                   : NULL);
    }
}

static void
await_enlistment(kf_call_t *call)
{
    state_t *state = call->state;
    int32_t  place = 0;

    if (!kf_enlist(call, state->enlistment)) {
        return;
    }

    KF_EACH (item, state->items) {
        if (item->put_off == NULL || !item->put_off->is_due) {
            item->put_off = NULL;
            continue;
        }

        kf_error_t error = kf_enlistment_error(state->enlistment, place++,
                                               call->req->version >= ABORTABLE_VERSION);

        item->put_off->is_due = false;

        if (error != KF_NONE) {
            refuse_unlisted(call, item->result, error);
            item->put_off = NULL;
        }
    }

    state->enlistment = NULL;
    state->next = 0;
    state->passes++;
    call->step = produce_all;
    produce_all(call);
}

static void
produce_all(kf_call_t *call)
{
    kf_produce_response_t *out = call->req->out;
    state_t               *state = call->state;

    for (; state->next < state->items.count; state->next++) {
        item_t *item = &state->items.items[state->next];

        if (state->passes > 0 && item->put_off == NULL) {
            continue;
        }

        if (kf_call_yield(call, KF_PARTITION_COST + item->records.len)
            || !produce_item(call, state, item)) {
            return;
        }

        kf_admitted_free(&state->admitted);
        state->judged = false;
    }

    if (state->enlistment != NULL && state->enlistment->in.partitions.count > 0) {
        call->step = await_enlistment;
        await_enlistment(call);
        return;
    }

    call->req->session->usage.spent_ns += state->thread_ns;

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

static void
clean_up(kf_call_t *call)
{
    kf_admitted_free(&((state_t *) call->state)->admitted);
}

void
kf_produce(kf_call_t *call, const kf_produce_request_t *in, kf_produce_response_t *out)
{
    state_t *state = call->state = kf_call_alloc(call, 1, sizeof(*state));
    size_t   count = 0;

    KF_EACH (topic, in->topic_data) {
        count += topic->partition_data.count;
    }

    if (state == NULL
        || (state->items.items = kf_call_alloc(call, count, sizeof(item_t))) == NULL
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
            *KF_PUSH(state->items) = (item_t){topic, partition->records, result, NULL};
        }
    }

    call->clean_up = clean_up;
    call->step = produce_all;
    produce_all(call);
}
