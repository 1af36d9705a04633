/* Finds what each partition of a Fetch has to give.  It changes no log and no session. */

#include <stdlib.h>

#include "broker/fetch.h"
#include "broker/fetch_replicas.h"
#include "storage/transactions.h"

#define MIN_USEFUL_BYTES KF_BATCH_HEADER_SIZE

static kf_error_t
check_role(const kf_fetching_t *state, const kf_fetch_part_t *part, const kf_view_t *view)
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
survey_part(const kf_fetching_t *state, const kf_log_t *log, kf_fetch_part_t *part,
            size_t room, bool first)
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
        || (state->throttling && part->throttled && !part->awaited)) {
        return status;
    }

    view = state->by_follower       ? kf_view_to_end(view)
           : state->reads_committed ? kf_view_to_stable(view)
                                    : view;
    part->at_end = wanted->fetch_offset >= view.high_watermark.offset;

    /* An empty answer would keep a consumer here until its metadata grows old. */
    if (part->at_end && part->cut_off && !state->by_follower) {
        part->error = KF_NOT_LEADER_OR_FOLLOWER;
        return KF_LOG_OK;
    }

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

    if (status == KF_LOG_OK) {
        status = kf_log_check(log, &state->rules, &view, wanted->fetch_offset,
                              &part->slice, &part->len);
    }

    if (status == KF_LOG_OK && state->reads_committed && part->len > 0) {
        status =
            kf_log_each_aborted(log, &state->rules, &view, wanted->fetch_offset,
                                &part->slice, part->len, note_aborted, &part->aborted);
    }

    part->len = status == KF_LOG_OK ? part->len : 0;

    return status;
}

void
kf_fetch_survey(kf_fetching_t *state, bool may_block)
{
    state->stalled = NULL;
    state->bytes_ready = state->bytes_taken = 0;
    state->urgent = state->session->count == 0;
    state->moved = false;

    KF_EACH (part, state->parts) {
        kf_log_t        log = part->log;
        kf_log_status_t status = KF_LOG_OK;

        log.may_block = may_block;
        part->error = part->refusal;
        part->diverging = (kf_diverging_epoch_t){-1, -1};
        part->slice = (kf_slice_t){0};
        part->len = part->aborted.count = 0;
        part->at_end = false;

        if (part->error == KF_NONE) {
            size_t taken = state->bytes_taken;

            part->stamp = kf_head_stamp(log.head);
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
                         || part->slice.ends_at_damage || part->unnoted;
        state->moved |= kf_fetch_has_moved(part);
    }
}
