/*
 * A Fetch surveys its partitions, and either answers or parks until one of them changes.
 * The survey runs on the event loop, and is repeated in a thread if it meets a cold
 * page.  The reply holds ranges of files; the outbox reads or sends them.
 *
 * A peer's is a follower's: it first says where its logs end, and reads up to our end.
 * It finds its own id as the preferred replica while writes wait for it to join the ISR.
 */

#include <stdlib.h>

#include "broker/cluster.h"
#include "broker/fetch_replicas.h"
#include "replication/throttle.h"
#include "storage/transactions.h"

#define FIRST_SERVED_VERSION 4      /* older ones need the old message formats */
#define MAX_WAIT_MS          600000 /* a client may vanish without a word */
#define MANY_PARTITIONS      128
#define TRICKLE_POLL_MS      10
#define WATERMARK_WAIT_MS    10 /* for records that could bring a follower the news too */
#define MIN_USEFUL_BYTES     KF_BATCH_HEADER_SIZE

typedef struct {
    kf_fetch_entry_t *entry;
    kf_call_watch_t   watch;
    kf_log_t          log;       /* no head until the partition has been found */
    kf_error_t        refusal;   /* final; set on the event loop */
    bool              in_sync;   /* this node is */
    int32_t           preferred; /* the replica to read from instead, or -1 */
    bool              unnoted;   /* where the follower is, since the log was not loaded */

    /* What the last survey found. */
    kf_error_t                     error;
    uint32_t                       generation;
    int64_t                        high_watermark;
    int64_t                        stable_offset;
    int64_t                        log_start_offset;
    kf_diverging_epoch_t           diverging;
    kf_slice_t                     slice;
    size_t                         len;
    bool                           awaited; /* the follower is about to join the ISR */
    kf_aborted_transaction_array_t aborted; /* from malloc */

    kf_handle_t *handle;
} part_t;

typedef struct {
    kf_fetch_session_t *session;
    KF_ARRAY_OF(part_t) parts;
    kf_log_rules_t rules; /* only its time is used */
    size_t         min_bytes;
    size_t         max_bytes;
    int64_t        answer_by_ms;
    int32_t        peer;
    bool           by_follower;
    bool           reads_followers; /* the client knows that it may */
    bool           reads_committed;
    bool           throttling;
    int32_t        noted; /* parts so far */

    /* What the last survey found. */
    bool            surveyed; /* in a thread, and not yet acted on */
    part_t         *stalled;
    kf_log_status_t stall;
    size_t          bytes_ready;
    size_t          bytes_taken;
    bool            urgent;
    bool            moved; /* a high watermark or a log start */
} state_t;

static kf_error_t
check_role(const state_t *state, const part_t *part, const kf_view_t *view)
{
    const kf_fetch_partition_t *wanted = &part->entry->wanted;
    int32_t                     epoch = MAX(wanted->current_leader_epoch, -1);

    /* Only the leader may say "out of range", since that resets a consumer. */
    if (state->reads_followers && view->role == KF_LOG_FOLLOWER && part->in_sync
        && kf_log_in_range(view, wanted->fetch_offset)
        && wanted->last_fetched_epoch < 0) {
        return kf_check_leader_epoch(view, epoch);
    }

    return kf_check_leader(view, epoch);
}

/* Its room doubles at each power of two. */
static bool
note_aborted(void *context, const kf_aborted_t *aborted)
{
    kf_aborted_transaction_array_t *list = context;

    if ((list->count & (list->count - 1)) == 0) {
        void *items = reallocarray(list->items, MAX(2 * (size_t) list->count, 1),
                                   sizeof(*list->items));

        if (items == NULL) {
            return false;
        }

        list->items = items;
    }

    *KF_PUSH(*list) =
        (kf_aborted_transaction_t){aborted->producer_id, aborted->first_offset};

    return true;
}

/* Only the first partition with records may go over the limits, to get past a large
 * batch. */
static kf_log_status_t
survey_part(const state_t *state, const kf_log_t *log, part_t *part, size_t room,
            bool first)
{
    const kf_fetch_partition_t *wanted = &part->entry->wanted;
    size_t          limit = MIN((size_t) MAX(wanted->partition_max_bytes, 0), room);
    kf_view_t       view;
    kf_log_status_t status = kf_log_view(log, &view);

    if (status != KF_LOG_OK) {
        return status;
    }

    part->generation = view.generation;
    part->high_watermark = view.high_watermark.offset;
    part->stable_offset = kf_view_stable_offset(&view);
    part->log_start_offset = view.log_start_offset;

    if ((part->error = check_role(state, part, &view)) != KF_NONE) {
        return KF_LOG_OK;
    }

    if (wanted->last_fetched_epoch >= 0) {
        kf_divergence_t divergence = {-1, -1};

        status = kf_log_compare(log, &view, wanted->last_fetched_epoch,
                                wanted->fetch_offset, &divergence);
        part->diverging = (kf_diverging_epoch_t){divergence.epoch, divergence.end_offset};
    }

    part->awaited = state->by_follower && kf_is_joining(log, &view, state->peer);

    if (status != KF_LOG_OK || part->diverging.end_offset >= 0 || part->preferred >= 0
        || (state->throttling && part->entry->throttled && !part->awaited)) {
        return status;
    }

    view = state->by_follower       ? kf_view_to_end(view)
           : state->reads_committed ? kf_view_to_stable(view)
                                    : view;

    if (!first && limit < MIN_USEFUL_BYTES) {
        return kf_log_in_range(&view, wanted->fetch_offset) ? KF_LOG_OK
                                                            : KF_LOG_OUT_OF_RANGE;
    }

    status = kf_log_locate(log, &state->rules, &view, wanted->fetch_offset, limit,
                           &part->slice);

    if (status == KF_LOG_OK && part->slice.first_batch_size <= limit) {
        part->len = MIN(part->slice.available, limit);

    } else if (status == KF_LOG_OK && first) {
        part->len = part->slice.first_batch_size;
    }

    if (state->reads_committed && part->len > 0) {
        status =
            kf_log_each_aborted(log, &state->rules, &view, wanted->fetch_offset,
                                &part->slice, part->len, note_aborted, &part->aborted);
        part->len = status == KF_LOG_OK ? part->len : 0;
    }

    return status;
}

static bool
has_moved(const part_t *part)
{
    return part->high_watermark != part->entry->told_high_watermark
           || part->log_start_offset != part->entry->told_log_start_offset;
}

static void
survey(state_t *state, bool may_block)
{
    state->stalled = NULL;
    state->bytes_ready = state->bytes_taken = 0;
    state->urgent = state->parts.count == 0;
    state->moved = false;

    KF_EACH (part, state->parts) {
        kf_log_t        log = part->log;
        kf_log_status_t status = KF_LOG_OK;

        log.may_block = may_block;
        part->error = part->refusal;
        part->diverging = (kf_diverging_epoch_t){-1, -1};
        part->slice = (kf_slice_t){0};
        part->len = part->aborted.count = 0;

        if (part->error == KF_NONE) {
            size_t taken = state->bytes_taken;

            status =
                survey_part(state, &log, part,
                            state->max_bytes - MIN(taken, state->max_bytes), taken == 0);
        }

        /* A load may be long.  The janitor sees to it, and the other partitions go on. */
        if (status == KF_LOG_UNPREPARED && state->by_follower) {
            part->high_watermark = part->entry->told_high_watermark;
            part->log_start_offset = part->entry->told_log_start_offset;
            continue;
        }

        if (kf_log_try_again(status)) {
            state->stalled = part;
            state->stall = status;
            return;
        }

        if (status != KF_LOG_OK) {
            part->error = kf_log_error(status);
        }

        state->bytes_taken += part->len;
        state->bytes_ready +=
            MAX(part->len, MIN(part->slice.available,
                               (size_t) MAX(part->entry->wanted.partition_max_bytes, 0)));
        state->urgent |= part->error != KF_NONE || part->diverging.end_offset >= 0
                         || part->preferred >= 0 || part->slice.more_segments
                         || part->unnoted;
        state->moved |= has_moved(part);
    }
}

static void
survey_in_thread(kf_call_t *call)
{
    state_t *state = call->state;

    survey(state, true);
    state->surveyed = true;
}

static kf_error_t
find_part(const kf_call_t *call, const kf_fetch_entry_t *entry, kf_partition_t *partition)
{
    const kf_fetch_request_t *in = call->req->in;
    const kf_topic_t         *topic = kf_find_topic(call, entry->topic, entry->topic_id);

    if (call->req->version < FIRST_SERVED_VERSION) {
        return KF_UNSUPPORTED_VERSION;
    }

    if (entry->refusal != KF_NONE) {
        return entry->refusal;
    }

    if (topic == NULL && entry->topic.data == NULL) {
        return KF_UNKNOWN_TOPIC_ID;
    }

    kf_error_t error = kf_find_partition(call, topic, entry->wanted.partition, partition);

    /* A follower comes by the peer port. */
    if (error == KF_NONE && kf_peer_of(call->req->session) < 0
        && (in->replica_id >= 0 || in->replica_state.replica_id >= 0)) {
        return KF_NOT_LEADER_OR_FOLLOWER;
    }

    return error;
}

/* False while it waits for the partition at which the survey stalled. */
static bool
clear_stall(kf_call_t *call, state_t *state)
{
    part_t        *part = state->stalled;
    kf_partition_t partition;

    if (state->stall == KF_LOG_COLD) {
        kf_call_offload(call, survey_in_thread, false);
        return false;
    }

    if ((part->refusal = find_part(call, part->entry, &partition)) != KF_NONE) {
        return true;
    }

    if (kf_call_awaits(call, &part->log, &partition.rules, &state->stall)) {
        return false;
    }

    part->refusal = kf_log_error(state->stall);

    return true;
}

static kf_payload_t
open_records(kf_call_t *call, part_t *part, bool first)
{
    kf_payload_t records = {.len = part->len, .position = part->slice.position};
    kf_view_t    view = {.generation = part->generation};

    /* What is left out now comes with the next fetch, which follows at once. */
    if (part->len == 0
        || (!first && kf_handles_exhausted(call->broker->node.store.handles))) {
        return (kf_payload_t){0};
    }

    kf_log_status_t status =
        kf_log_open_slice(&part->log, &view, &part->slice, &part->handle, &records.fd);

    if (status != KF_LOG_OK && !kf_log_try_again(status)) {
        part->error = kf_log_error(status);
    }

    return status == KF_LOG_OK ? records : (kf_payload_t){0};
}

static void
describe(kf_call_t *call, const part_t *part, kf_fetched_partition_t *result)
{
    const kf_fetch_request_t *in = call->req->in;

    result->partition_index = part->entry->wanted.partition;
    result->error_code = kf_error_before(part->error, call->req->version < 6);
    result->aborted_transactions.is_null = in->isolation_level == 0;
    result->high_watermark = -1;

    if (part->error == KF_NONE) {
        result->high_watermark = part->high_watermark;
        result->last_stable_offset = part->stable_offset;
        result->aborted_transactions.items = part->aborted.items;
        result->aborted_transactions.count =
            result->records.len > 0 ? part->aborted.count : 0;
        result->log_start_offset = part->log_start_offset;
        result->diverging_epoch = part->diverging;
        result->preferred_read_replica =
            part->awaited ? kf_peer_of(call->req->session) : part->preferred;

    } else if (kf_peer_of(call->req->session) >= 0) {
        result->log_start_offset =
            part->error == KF_OFFSET_OUT_OF_RANGE ? part->log_start_offset : -1;

    } else if (call->req->version >= 16) {
        result->current_leader =
            kf_leader_hint(call, part->entry->topic, part->entry->topic_id,
                           result->partition_index, part->error);
    }
}

static bool
same_topic(const kf_fetched_topic_t *topic, const kf_fetch_entry_t *entry)
{
    return kf_uuid_equal(topic->topic_id, entry->topic_id)
           && kf_str_compare(topic->topic, entry->topic) == 0;
}

static bool
is_news(const part_t *part)
{
    return part->error != KF_NONE || part->len > 0 || part->diverging.end_offset >= 0
           || part->preferred >= 0 || has_moved(part);
}

static void
answer(kf_call_t *call, state_t *state)
{
    kf_fetch_response_t         *out = call->req->out;
    kf_fetched_topic_t          *topic = NULL;
    kf_fetched_partition_array_t results = {0};
    bool                         first = true;
    size_t                       count = 0, throttled_bytes = 0;

    KF_EACH (part, state->parts) {
        count += !state->session->incremental || is_news(part);
    }

    if (!KF_RESERVE(call, results, kf_fetched_partition, count)
        || !KF_RESERVE(call, out->responses, kf_fetched_topic, count)) {
        return;
    }

    KF_EACH (part, state->parts) {
        kf_fetch_entry_t *entry = part->entry;

        if (state->session->incremental && !is_news(part)) {
            continue;
        }

        kf_fetched_partition_t *result = KF_PUSH(results);

        if (topic == NULL || !same_topic(topic, entry)) {
            topic = KF_PUSH(out->responses);
            *topic =
                (kf_fetched_topic_t){entry->topic, entry->topic_id, {.items = result}};
        }

        topic->partitions.count++;
        result->records = open_records(call, part, first);
        describe(call, part, result);

        if (!kf_list_leader(call, &out->node_endpoints,
                            result->current_leader.leader_id)) {
            return;
        }

        entry->told_high_watermark = result->high_watermark;
        entry->told_log_start_offset = result->log_start_offset;

        if (result->records.len > 0) {
            first = false;
            throttled_bytes += entry->throttled ? result->records.len : 0;
            kf_fetch_session_rotate(state->session, entry);
        }
    }

    if (throttled_bytes > 0) {
        kf_throttle_charge(
            &call->broker->node.options.zone->shared->leader_paid_us, throttled_bytes,
            call->image->config->leader_replication_throttled_rate, kf_now_ms());
    }

    out->session_id = state->session->id;
    kf_call_reply(call);
    kf_fetch_session_rest(state->session);
}

/* A session stays as it was told last, but an empty reply cannot open one. */
static void
withhold(kf_call_t *call, kf_fetch_session_t *session)
{
    kf_fetch_response_t *out = call->req->out;

    out->session_id = session->id = session->incremental ? session->id : 0;
    kf_call_reply(call);
    kf_fetch_session_rest(session);
}

static void
poll_parts(kf_call_t *call)
{
    state_t *state = call->state;

    state->rules.now_ms = kf_wall_ms();
    state->throttling =
        state->by_follower
        && !kf_throttle_is_open(&call->broker->node.options.zone->shared->leader_paid_us,
                                kf_now_ms());

    do {
        if (!state->surveyed) {
            survey(state, false);
        }

        state->surveyed = false;

        if (state->stalled != NULL && !clear_stall(call, state)) {
            return;
        }
    } while (state->stalled != NULL);

    if (state->by_follower && state->moved) {
        state->answer_by_ms = MIN(state->answer_by_ms, kf_now_ms() + WATERMARK_WAIT_MS);
    }

    if (state->urgent || call->req->hurry || state->bytes_ready >= state->min_bytes
        || kf_now_ms() >= state->answer_by_ms) {
        if (kf_quota_admits_fetch(call->req, state->bytes_taken)) {
            answer(call, state);
        } else {
            withhold(call, state->session);
        }

        return;
    }

    /* Records are trickling in, and each would cost a survey of everything. */
    if (state->bytes_ready > 0 && state->parts.count > MANY_PARTITIONS) {
        kf_call_wait_until(call, MIN(state->answer_by_ms, kf_now_ms() + TRICKLE_POLL_MS));
        return;
    }

    KF_EACH (part, state->parts) {
        kf_call_watch(call, &part->watch, &part->log);
    }

    kf_call_wait_until(call, state->answer_by_ms);
}

static void
note_parts(kf_call_t *call)
{
    state_t *state = call->state;

    for (; state->noted < state->parts.count; state->noted++) {
        part_t        *part = &state->parts.items[state->noted];
        kf_partition_t partition;

        if (part->refusal != KF_NONE
            || (part->refusal = find_part(call, part->entry, &partition)) != KF_NONE) {
            continue;
        }

        kf_log_status_t status = kf_note_follower(call, part->entry, &partition);

        if ((part->unnoted = status == KF_LOG_UNPREPARED)) {
            continue;
        }

        if (kf_call_awaits(call, &partition.log, &partition.rules, &status)) {
            return;
        }

        part->refusal = kf_log_error(status);
    }

    call->step = poll_parts;
    poll_parts(call);
}

static void
aim(kf_call_t *call, part_t *part)
{
    const kf_fetch_entry_t *entry = part->entry;
    kf_partition_t          partition;

    part->preferred = -1;

    if ((part->refusal = find_part(call, entry, &partition)) != KF_NONE) {
        return;
    }

    part->log = partition.log;
    part->in_sync =
        kf_ids_have(kf_topic_partition(kf_find_topic(call, entry->topic, entry->topic_id),
                                       entry->wanted.partition)
                        ->isr,
                    call->broker->node.options.node_id);

    if (kf_fetch_has_rack(call)) {
        part->preferred = kf_preferred_replica(call, entry, &part->log);
    }
}

static void
clean_up(kf_call_t *call)
{
    KF_EACH (part, ((state_t *) call->state)->parts) {
        kf_handle_put(part->handle);
        free(part->aborted.items);
    }
}

static kf_fetch_session_t *
session_of(kf_call_t *call)
{
    kf_fetch_session_t *session = kf_fetch_session_enter(call->req);

    if (session == NULL) {
        kf_call_fail(call, "out of memory");
        return NULL;
    }

    if (call->req->version < FIRST_SERVED_VERSION && !session->old_version_reported) {
        session->old_version_reported = true;
        kf_request_report(
            call->req,
            "unsupported version: records are not converted to the formats "
            "before Kafka 0.11; upgrade the client, or raise its configured version");
    }

    return session;
}

void
kf_fetch(kf_call_t *call, const kf_fetch_request_t *in, kf_fetch_response_t *out)
{
    kf_fetch_session_t *session = session_of(call);
    kf_fetch_entry_t   *entry;

    if (session == NULL) {
        return;
    }

    out->error_code = session->error;

    if (out->error_code == KF_INVALID_REQUEST) {
        kf_call_fail(call, "it names more partitions than one fetch may");
        return;
    }

    if (out->error_code != KF_NONE) {
        kf_call_reply(call);
        return;
    }

    state_t *state = call->state = kf_call_alloc(call, 1, sizeof(*state));

    if (state == NULL
        || (state->parts.items = kf_call_alloc(call, session->count, sizeof(part_t)))
               == NULL) {
        return;
    }

    TAILQ_FOREACH (entry, &session->entries, link) {
        part_t *part = KF_PUSH(state->parts);

        part->entry = entry;
        aim(call, part);
    }

    size_t quota_bytes = kf_quota_fetch_limit(call->req);
    size_t max_bytes =
        MAX(MIN(in->max_bytes, call->broker->node.options.config->fetch_max_bytes), 0);

    state->session = session;
    state->peer = kf_peer_of(call->req->session);
    state->by_follower = state->peer >= 0;
    state->reads_committed = !state->by_follower && in->isolation_level != 0;
    state->reads_followers = !state->by_follower && call->req->version >= 11;
    state->min_bytes = MIN((size_t) MAX(in->min_bytes, 0), quota_bytes);
    state->max_bytes = MIN(max_bytes, quota_bytes);
    state->answer_by_ms = kf_now_ms() + MIN(in->max_wait_ms, MAX_WAIT_MS);
    call->deadline_ms += MAX(state->answer_by_ms - kf_now_ms(), 0);
    call->spent += session->count * KF_PARTITION_COST;
    call->clean_up = clean_up;
    call->step = state->by_follower ? note_parts : poll_parts;
    call->step(call);
}
