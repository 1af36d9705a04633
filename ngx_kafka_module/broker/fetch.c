/*
 * A Fetch surveys its partitions, and either answers or parks until one of them changes.
 * The survey runs on the event loop, and is repeated in a thread if it meets a cold
 * page.
 *
 * A peer's is a follower's: it first says where its logs end, and reads up to our end.
 * It finds its own id as the preferred replica while writes wait for it to join the ISR.
 */

#include "broker/fetch.h"

#include <stdlib.h>

#include "broker/fetch_replicas.h"
#include "replication/throttle.h"

#define FIRST_SERVED_VERSION 4      /* older ones need the old message formats */
#define MAX_WAIT_MS          600000 /* a client may vanish without a word */
#define MANY_PARTITIONS      128
#define TRICKLE_POLL_MS      10
#define WATERMARK_WAIT_MS    10 /* for records that could bring a follower the news too */

static void
survey_in_thread(kf_call_t *call)
{
    kf_fetching_t *state = call->state;

    kf_fetch_survey(state, true);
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
clear_stall(kf_call_t *call, kf_fetching_t *state)
{
    kf_fetch_part_t *part = state->stalled;
    kf_partition_t   partition;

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

static void
poll_parts(kf_call_t *call)
{
    kf_fetching_t *state = call->state;

    state->rules.now_ms = kf_wall_ms();
    state->throttling =
        state->by_follower
        && !kf_throttle_is_open(&call->broker->node.options.zone->shared->leader_paid_us,
                                kf_now_ms());

    do {
        if (!state->surveyed) {
            kf_fetch_survey(state, false);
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
            kf_fetch_answer(call, state);
        } else {
            kf_fetch_withhold(call, state->session);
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
    kf_fetching_t *state = call->state;

    for (; state->noted < state->parts.count; state->noted++) {
        kf_fetch_part_t *part = &state->parts.items[state->noted];
        kf_partition_t   partition;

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
aim(kf_call_t *call, kf_fetch_part_t *part)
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
    KF_EACH (part, ((kf_fetching_t *) call->state)->parts) {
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

    kf_fetching_t *state = call->state = kf_call_alloc(call, 1, sizeof(*state));

    if (state == NULL
        || (state->parts.items =
                kf_call_alloc(call, session->count, sizeof(kf_fetch_part_t)))
               == NULL) {
        return;
    }

    TAILQ_FOREACH (entry, &session->entries, link) {
        kf_fetch_part_t *part = KF_PUSH(state->parts);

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
