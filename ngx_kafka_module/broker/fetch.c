/*
 * A Fetch surveys its partitions, and either answers or parks until one of them changes.
 * The survey runs on the event loop, and is repeated in a thread if it meets a cold
 * page or batches that have to be checked.
 *
 * A peer's is a follower's: it first says where its logs end, and reads up to our end.
 * It finds its own id as the preferred replica while writes wait for it to join the ISR.
 */

#include "broker/fetch.h"

#include <stdlib.h>

#include "broker/fetch_replicas.h"
#include "replication/throttle.h"

#define MAX_WAIT_MS       600000 /* a client may vanish without a word */
#define MANY_PARTITIONS   128
#define TRICKLE_POLL_MS   10
#define WATERMARK_WAIT_MS 10 /* for records that could bring a follower the news too */

static void
survey_in_thread(kf_call_t *call)
{
    kf_fetching_t *state = call->state;

    kf_fetch_survey(state, true);
    state->surveyed = true;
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

    if ((part->refusal = kf_fetch_find(call, part->entry, &partition)) != KF_NONE) {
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

    state->session->roster.timer = NULL;

    if (!state->surveyed && !kf_fetch_take_parts(call, state)) {
        return;
    }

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

    kf_fetch_park(call, state);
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
            || (part->refusal = kf_fetch_find(call, part->entry, &partition))
                   != KF_NONE) {
            continue;
        }

        kf_log_status_t status = kf_note_follower(call, part, &partition);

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
clean_up(kf_call_t *call)
{
    kf_fetch_close_files(call->state);

    KF_EACH (part, ((kf_fetching_t *) call->state)->parts) {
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

    if (call->req->version < KF_FIRST_SERVED_FETCH_VERSION
        && !session->old_version_reported) {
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

    if (state == NULL) {
        return;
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
    call->clean_up = clean_up;
    call->step = state->by_follower ? note_parts : poll_parts;

    if (!state->by_follower) {
        poll_parts(call);
        return;
    }

    kf_hear_follower(call);

    if (kf_fetch_take_parts(call, state)) {
        note_parts(call);
    }
}
