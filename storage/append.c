/* The append path: all of it runs under the partition's mutex, and none of it waits. */

#include "append.h"

#include <stdlib.h>
#include <sys/param.h>

#include "aborts.h"
#include "fencing.h"
#include "files.h"
#include "jobs.h"
#include "leader.h"
#include "marker.h"
#include "unstable.h"

static int64_t
roll_after_ms(const kf_head_t *head, const kf_log_rules_t *rules, int64_t base_offset)
{
    int64_t spread = MIN(rules->segment_jitter_ms, rules->segment_ms);

    if (spread <= 0) {
        return rules->segment_ms;
    }

    /* The same in every worker, and different for each partition and segment. */
    uint32_t jitter = kf_crc32c((uint32_t) base_offset, head->name, strlen(head->name));

    return rules->segment_ms - jitter % spread;
}

bool
kf_segment_is_full(const kf_head_t *head, const kf_log_rules_t *rules,
                   const kf_segment_t *active, const kf_batch_t *batch)
{
    int64_t age_ms = active->first_timestamp >= 0
                         ? MAX(batch->max_timestamp, 0) - active->first_timestamp
                         : rules->now_ms - head->active_since_ms;

    if (active->end_offset == active->base_offset) {
        return false;
    }

    /* The time index keeps room for the entry that seals it. */
    return active->size > rules->segment_bytes - batch->size
           || age_ms > roll_after_ms(head, rules, active->base_offset)
           || active->offset_index.entries >= rules->index_bytes / KF_OFFSET_ENTRY_SIZE
           || active->time_index.entries >= rules->index_bytes / KF_TIME_ENTRY_SIZE - 1
           || kf_batch_last_offset(batch) - active->base_offset > INT32_MAX;
}

static void
note_batch(kf_head_t *head, const kf_log_rules_t *rules, kf_view_t *view,
           kf_handle_t *handle, const kf_batch_t *batch)
{
    kf_segment_t *active = &view->active;
    int           fd;

    /* Readers tell a gap from a damaged offset by the entry of the batch after it. */
    bool after_gap = batch->base_offset != active->end_offset;

    head->must_index |= after_gap;

    bool indexed =
        head->must_index || kf_segment_wants_entry(active, rules->index_interval_bytes);

    view->last_batch = kf_segment_end(active);
    kf_segment_grow(active, batch);

    if (indexed) {
        kf_handle_fd(handle, KF_OFFSET_INDEX, &fd);
        head->must_index &= !kf_segment_index_batch(active, fd, batch);
        kf_handle_fd(handle, KF_TIME_INDEX, &fd);
        kf_segment_index_time(active, fd);
    }

    if (after_gap && head->must_index) {
        kf_segment_disown_index(active);
    }
}

static int
index_abort(const kf_log_t *log, kf_handle_t *handle, const uint8_t *bytes,
            const kf_batch_t *batch, kf_index_sum_t *sum)
{
    kf_abort_entry_t entry;
    int              fd;

    if (!kf_log_abort_entry(log, bytes, batch, &entry)) {
        return 0;
    }

    int error = kf_handle_make_fd(handle, KF_ABORT_INDEX, &fd);

    log->head->names_dirty |= sum->entries == 0;

    return error ? error : kf_aborts_add(sum, fd, &entry);
}

int
kf_log_write(const kf_log_t *log, const kf_log_rules_t *rules, kf_view_t *view,
             const uint8_t *bytes, size_t len)
{
    kf_head_t   *head = log->head;
    kf_handle_t *handle = kf_handle_get(log, view, view->active.base_offset);
    kf_batch_t   batch;
    int          fd;
    int          error = handle ? kf_handle_fd(handle, KF_LOG_FILE, &fd) : ENOMEM;

    kf_batch_decode(bytes, &batch);
    error = error ? error : kf_log_note_epoch(log, batch.leader_epoch, batch.base_offset);

    kf_index_sum_t aborts = view->active.abort_index;

    if (error == 0
        && ((error = index_abort(log, handle, bytes, &batch, &aborts)) != 0
            || (error = kf_file_write(fd, bytes, len, view->active.size)) != 0)) {
        head->torn = true;
        kf_log_schedule(log, rules->now_ms);
    }

    view->active.abort_index = error ? view->active.abort_index : aborts;

    /* The next records here may be another leader's, of an earlier epoch. */
    if (error != 0 && head->epochs != view->epochs) {
        kf_cell_t unused = head->epochs;

        kf_pool_link(&head->epochs, view->epochs);
        kf_pool_give(&log->store->shared->cells, unused);
    }

    for (size_t at = 0; error == 0 && at < len; at += batch.size) {
        kf_batch_decode(bytes + at, &batch);
        note_batch(head, rules, view, handle, &batch);
    }

    kf_handle_put(handle);

    return error;
}

/* Records that must be synced before they are acknowledged are not shown before either.
 */
void
kf_log_commit(const kf_log_t *log, const kf_log_rules_t *rules, kf_view_t *view)
{
    kf_head_t *head = log->head;

    if (view->active.end_offset - head->synced_offset >= rules->flush_messages) {
        head->flush_offset = view->active.end_offset;
    }

    if (head->synced_offset >= head->flush_offset) {
        view->vouched_offset = view->active.end_offset;
        kf_log_advance(log, view);
    }

    view->epochs = head->epochs;
    kf_log_schedule(log, kf_log_next_due(head, rules));
    kf_log_publish(log, view);

    if (head->reported_error != 0) {
        head->reported_error = 0;
    }
}

static kf_log_status_t
append_locked(const kf_log_t *log, const kf_log_rules_t *rules, uint8_t *bytes,
              kf_batch_t batch, const kf_marker_t *marker, kf_appended_t *out)
{
    kf_head_t      *head = log->head;
    kf_producer_t  *producer = NULL;
    kf_remembered_t original;
    kf_view_t       view;
    kf_log_status_t status = kf_log_view(log, &view);

    if (view.role != KF_LOG_LEADER
        || (rules->needs_epoch && view.leader_epoch != rules->leader_epoch)) {
        return KF_LOG_NOT_LEADER;
    }

    if (status != KF_LOG_OK) {
        return status;
    }

    if (rules->needs_min_isr && !kf_isr_is_enough(view.isr)) {
        return KF_LOG_TOO_FEW_REPLICAS;
    }

    batch.base_offset = view.active.end_offset;
    *out = (kf_appended_t){batch.base_offset, kf_batch_last_offset(&batch) + 1,
                           view.log_start_offset, KF_NO_TIMESTAMP,
                           .leader_epoch = view.leader_epoch};

    if (batch.producer_id > KF_NO_PRODUCER_ID
        && !kf_producers_pass_over(kf_log_producers(log), &batch)) {
        kf_holder_t holder = marker ? 0 : rules->holder;

        producer =
            marker || rules->vetted
                ? kf_producers_admit_own(kf_log_producers(log), batch.producer_id)
                : kf_producers_admit(kf_log_producers(log), batch.producer_id, holder);

        if (producer == NULL) {
            out->no_place = true;
            out->over_share = kf_producers_has_share(kf_log_producers(log), holder);

            return out->over_share
                       ? KF_LOG_FAILED
                       : kf_log_fail(log, "take on another producer", KF_EZONEFULL);
        }
    }

    if (producer != NULL && !rules->vetted) {
        switch (kf_producer_judge(producer, &batch, &original)) {
        case KF_SEQUENCE_NEW:
            break;
        case KF_SEQUENCE_OUT_OF_ORDER:
            return KF_LOG_OUT_OF_ORDER;
        case KF_SEQUENCE_OLD_EPOCH:
            return KF_LOG_OLD_PRODUCER_EPOCH;
        case KF_SEQUENCE_REPEATED:
            out->base_offset = original.base_offset;
            out->end_offset = original.base_offset + original.last_offset_delta + 1;
            out->original_timestamp = original.timestamp;
            out->repeated = true;
            return KF_LOG_OK;
        }

        status = marker ? kf_fence_marker(producer, marker)
                        : kf_fence_batch(log, rules, producer, &batch, out);

        if (status != KF_LOG_OK) {
            return status;
        }
    }

    if (log->store->shared->starved) {
        return kf_log_fail(log, "append", ENOSPC);
    }

    head->must_roll |=
        !head->has_files || kf_segment_is_full(head, rules, &view.active, &batch);

    if (head->must_roll || head->torn) {
        return KF_LOG_UNPREPARED;
    }

    kf_batch_place(bytes, batch.base_offset, view.leader_epoch);

    int error = kf_log_write(log, rules, &view, bytes, batch.size);

    if (error != 0) {
        return kf_log_fail(log, "append", error);
    }

    if (producer != NULL) {
        kf_log_note_producer(log, producer, bytes, &batch, rules->now_ms);
    }

    kf_log_commit(log, rules, &view);

    return KF_LOG_OK;
}

static kf_log_status_t
append(const kf_log_t *log, const kf_log_rules_t *rules, uint8_t *bytes,
       const kf_batch_t *batch, const kf_marker_t *marker, kf_appended_t *out)
{
    kf_log_status_t status = kf_log_lock_idle(log);

    if (status != KF_LOG_OK) {
        return status;
    }

    status = append_locked(log, rules, bytes, *batch, marker, out);
    kf_log_unlock(log);

    if (status == KF_LOG_OK) {
        log->store->changed(log->store, log->head);
    }

    return status;
}

kf_log_status_t
kf_log_append(const kf_log_t *log, const kf_log_rules_t *rules, uint8_t *bytes,
              const kf_batch_t *batch, kf_appended_t *out)
{
    return batch->size > rules->segment_bytes
               ? KF_LOG_BATCH_TOO_LARGE
               : append(log, rules, bytes, batch, NULL, out);
}

kf_log_status_t
kf_log_append_marker(const kf_log_t *log, const kf_log_rules_t *rules,
                     const kf_marker_t *marker, kf_appended_t *out)
{
    kf_batch_t batch;

    if (marker->producer_id < 0 || marker->producer_epoch < 0) {
        return KF_LOG_OLD_PRODUCER_EPOCH;
    }

    uint8_t        *bytes = kf_marker_build(marker, rules->now_ms, &batch);
    kf_log_status_t status = bytes ? append(log, rules, bytes, &batch, marker, out)
                                   : kf_log_fail(log, "end a transaction", ENOMEM);

    free(bytes);

    return status;
}
