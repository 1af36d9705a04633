/* The reply to a Fetch holds ranges of files; the outbox reads or sends them. */

#include "broker/cluster.h"
#include "broker/fetch.h"
#include "replication/throttle.h"

void
kf_fetch_close_files(kf_fetching_t *state)
{
    KF_EACH (part, state->parts) {
        kf_handle_put(part->handle);
        part->handle = NULL;
    }
}

/* False if a segment was replaced after the survey. */
static bool
open_files(kf_call_t *call, kf_fetching_t *state)
{
    bool first = true;

    KF_EACH (part, state->parts) {
        kf_view_t view = {.generation = part->generation};

        /* What is left out now comes with the next fetch, which follows at once. */
        if (part->len == 0
            || (!first && kf_handles_exhausted(call->broker->node.store.handles))) {
            continue;
        }

        kf_log_status_t status =
            kf_log_open_slice(&part->log, &view, &part->slice, &part->handle, &part->fd);

        if (kf_log_try_again(status)) {
            kf_fetch_close_files(state);
            return false;
        }

        part->error =
            (kf_error_t) (status == KF_LOG_OK ? part->error : kf_log_error(status));
        first &= status != KF_LOG_OK;
    }

    return true;
}

static kf_payload_t
records_of(const kf_fetch_part_t *part)
{
    return part->handle ? (kf_payload_t){.len = part->len,
                                         .position = part->slice.position,
                                         .fd = part->fd}
                        : (kf_payload_t){0};
}

/* Either answer makes a consumer give up its position, which a new leader may have. */
static bool
may_reset_wrongly(const kf_call_t *call, const kf_fetch_part_t *part)
{
    const kf_fetch_entry_t *entry = part->entry;
    bool                    resets = part->error == KF_OFFSET_OUT_OF_RANGE
                                         ? entry->wanted.fetch_offset > part->high_watermark
                                         : part->error == KF_NONE && part->diverging.end_offset >= 0;

    return resets && kf_peer_of(call->req->session) < 0
           && kf_may_be_deposed(call,
                                kf_find_topic(call, entry->topic->name, entry->topic->id),
                                entry->wanted.partition);
}

static void
describe(kf_call_t *call, kf_fetch_part_t *part, kf_fetched_partition_t *result)
{
    const kf_fetch_request_t *in = call->req->in;

    if (may_reset_wrongly(call, part)) {
        part->error = KF_NOT_LEADER_OR_FOLLOWER;
    }

    result->partition_index = part->entry->wanted.partition;
    result->error_code = kf_error_before(part->error, call->req->version < 6);
    result->aborted_transactions.is_null = in->isolation_level == 0;
    result->high_watermark = -1;

    if (part->cut_off && part->error == KF_NOT_LEADER_OR_FOLLOWER
        && kf_peer_of(call->req->session) < 0) {
        kf_session_dismiss(call->req->session);
    }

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
            kf_leader_hint(call, part->entry->topic->name, part->entry->topic->id,
                           result->partition_index, part->error);
    }
}

static bool
has_content(const kf_fetch_part_t *part)
{
    return part->error != KF_NONE || part->len > 0 || part->diverging.end_offset >= 0
           || part->preferred >= 0;
}

static bool
is_news(const kf_fetch_part_t *part)
{
    return has_content(part) || kf_fetch_has_moved(part);
}

void
kf_fetch_answer(kf_call_t *call, kf_fetching_t *state)
{
    kf_fetch_response_t         *out = call->req->out;
    kf_fetched_topic_t          *topic = NULL;
    const kf_fetch_source_t     *source = NULL;
    kf_fetched_partition_array_t results = {0};
    size_t                       count = 0, throttled_bytes = 0;

    if (!open_files(call, state)) {
        kf_timer_yield(&call->timer);
        return;
    }

    KF_EACH (part, state->parts) {
        count += !state->session->incremental || is_news(part);
    }

    if (!KF_RESERVE(call, results, kf_fetched_partition, count)
        || !KF_RESERVE(call, out->responses, kf_fetched_topic, count)) {
        return;
    }

    KF_EACH (part, state->parts) {
        kf_fetch_entry_t *entry = part->entry;

        /* It is told the rest now, and has nothing more to learn. */
        if (state->session->id != 0 && !has_content(part)) {
            kf_fetch_lull(call, part);
        }

        if (state->session->incremental && !is_news(part)) {
            continue;
        }

        kf_fetched_partition_t *result = KF_PUSH(results);

        if (topic == NULL || entry->topic != source) {
            source = entry->topic;
            topic = KF_PUSH(out->responses);
            *topic = (kf_fetched_topic_t){
                entry->topic->name, entry->topic->id, {.items = result}};
        }

        topic->partitions.count++;
        result->records = records_of(part);
        describe(call, part, result);

        if (!kf_list_leader(call, &out->node_endpoints,
                            result->current_leader.leader_id)) {
            return;
        }

        entry->told_high_watermark = result->high_watermark;
        entry->told_log_start_offset = result->log_start_offset;

        if (result->records.len > 0) {
            throttled_bytes += part->throttled ? result->records.len : 0;
            part->traffic->bytes_out += state->by_follower ? 0 : result->records.len;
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
void
kf_fetch_withhold(kf_call_t *call, kf_fetch_session_t *session)
{
    kf_fetch_response_t *out = call->req->out;

    out->session_id = session->id = session->incremental ? session->id : 0;
    kf_call_reply(call);
    kf_fetch_session_rest(session);
}
