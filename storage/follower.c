/* A follower's side of replication.  None of it waits: cut.c has the slow part. */

#include <errno.h>
#include <inttypes.h>
#include <sys/param.h>

#include "append.h"
#include "leader.h"
#include "marker.h"
#include "replica.h"
#include "unstable.h"

static kf_log_status_t
view_as_follower(const kf_log_t *log, kf_view_t *view, kf_position_t *position)
{
    kf_log_status_t status = kf_log_view(log, view);

    *position = (kf_position_t){view->leader_epoch, -1, view->active.end_offset,
                                view->log_start_offset};

    if (status != KF_LOG_GONE && view->role != KF_LOG_FOLLOWER) {
        return KF_LOG_NOT_FOLLOWER;
    }

    return status != KF_LOG_OK
               ? status
               : kf_log_epoch_at(log, view, position->offset - 1, &position->last_epoch);
}

kf_log_status_t
kf_log_position(const kf_log_t *log, kf_position_t *position)
{
    kf_view_t       view;
    kf_log_status_t status = view_as_follower(log, &view, position);

    return status == KF_LOG_OK && view.vouched_offset < position->offset ? KF_LOG_UNSYNCED
                                                                         : status;
}

/* Logs that end at one offset in one epoch are the same, so the answer still holds. */
static kf_log_status_t
lock_as_asked(const kf_log_t *log, const kf_position_t *asked, int64_t or_offset,
              kf_view_t *view)
{
    kf_position_t   now;
    kf_log_status_t status = kf_log_lock_idle(log);

    if (status != KF_LOG_OK) {
        return status;
    }

    status = view_as_follower(log, view, &now);

    if (status != KF_LOG_GONE && now.leader_epoch != asked->leader_epoch) {
        status = KF_LOG_NOT_FOLLOWER;

    } else if (status == KF_LOG_OK
               && (now.last_epoch != asked->last_epoch
                   || (now.offset != asked->offset && now.offset != or_offset))) {
        status = KF_LOG_OUT_OF_ORDER;
    }

    if (status != KF_LOG_OK) {
        kf_log_unlock(log);
    }

    return status;
}

/* From here on nobody sees the log as it was.  A new generation ends a compaction. */
static void
order_cut(const kf_log_t *log, kf_view_t *view, kf_cut_kind_t kind, int64_t offset)
{
    log->head->cut_offset = offset;
    log->head->cut = kind;
    view->state = KF_HEAD_UNLOADED;
    view->generation++;
    kf_log_publish(log, view);
}

kf_log_status_t
kf_log_truncate(const kf_log_t *log, const kf_position_t *asked,
                kf_divergence_t divergence)
{
    kf_divergence_t own;
    kf_view_t       view;
    kf_log_status_t status = lock_as_asked(log, asked, -1, &view);

    if (status != KF_LOG_OK) {
        return status;
    }

    kf_log_epoch_end(log, &view, divergence.epoch, &own.epoch, &own.end_offset);

    int64_t offset = MIN(own.end_offset, divergence.end_offset);

    if (offset < 0 || offset >= asked->offset) {
        status = KF_LOG_OUT_OF_ORDER;

    } else {
        order_cut(log, &view, offset < view.log_start_offset ? KF_CUT_ALL : KF_CUT_TAIL,
                  offset);
    }

    kf_log_unlock(log);

    if (status == KF_LOG_OK) {
        bool committed = offset < view.high_watermark.offset;

        kf_log_report(log, false,
                      "cutting offsets %" PRId64 " to %" PRId64 ", which the leader of "
                      "epoch %" PRId32 " does not have%s",
                      offset, asked->offset - 1, asked->leader_epoch,
                      committed ? "; some were committed, and are lost" : "");
        log->store->changed(log->store, log->head);
    }

    return status;
}

kf_log_status_t
kf_log_start_over(const kf_log_t *log, const kf_position_t *asked,
                  int64_t log_start_offset)
{
    kf_view_t       view;
    kf_log_status_t status = log_start_offset < 0 || log_start_offset > KF_MAX_OFFSET
                                 ? KF_LOG_OUT_OF_ORDER
                                 : lock_as_asked(log, asked, -1, &view);

    if (status != KF_LOG_OK) {
        return status;
    }

    order_cut(log, &view, KF_CUT_ALL, log_start_offset);
    kf_log_unlock(log);
    kf_log_report(log, false,
                  "starting over at offset %" PRId64 ", where the leader's log starts, "
                  "since that has no offset %" PRId64,
                  log_start_offset, asked->offset);
    log->store->changed(log->store, log->head);

    return KF_LOG_OK;
}

static kf_log_status_t
refuse(const kf_log_t *log, int64_t offset)
{
    if (atomic_exchange(&log->head->reported_error, EBADMSG) != EBADMSG) {
        kf_log_report(
            log, true,
            "cannot copy the leader's log, which is damaged near offset %" PRId64
            "; check it with ngx-kafka verify",
            offset);
    }

    return KF_LOG_DAMAGED;
}

/* Before the lock is taken.  Leaves only whole batches. */
static kf_log_status_t
check(const kf_log_t *log, kf_fetched_t *fetched)
{
    int64_t    next_offset = fetched->asked.offset;
    int32_t    epoch = fetched->asked.last_epoch;
    size_t     len = 0;
    kf_batch_t batch;

    for (; fetched->len - len >= KF_BATCH_HEADER_SIZE; len += batch.size) {
        const uint8_t *bytes = fetched->records + len;

        if (!kf_batch_parse(bytes, &batch) || batch.base_offset > KF_MAX_OFFSET) {
            return refuse(log, next_offset);
        }

        if (batch.size > fetched->len - len) {
            break;
        }

        if ((len ? batch.base_offset : kf_batch_last_offset(&batch)) < next_offset
            || batch.leader_epoch < MAX(epoch, 0)
            || batch.leader_epoch > fetched->asked.leader_epoch
            || !kf_batch_intact(bytes, &batch)) {
            return refuse(log, next_offset);
        }

        next_offset = kf_batch_last_offset(&batch) + 1;
        epoch = batch.leader_epoch;
    }

    fetched->len = len;
    fetched->checked = true;

    return KF_LOG_OK;
}

/* Whether `batch` can follow `active` as it is.  If not, the head says what it needs. */
static bool
fits(kf_head_t *head, const kf_log_rules_t *rules, const kf_fetched_t *fetched,
     const kf_segment_t *active, const kf_batch_t *batch)
{
    /* So that one write of the file does for all the gaps that the leader has now. */
    if (batch->base_offset > MAX(active->end_offset, head->gaps_end)) {
        head->wanted_gaps_end = MAX(batch->base_offset, fetched->high_watermark);
        return false;
    }

    return !kf_segment_is_full(head, rules, active, batch)
           && kf_batch_last_offset(batch) - active->base_offset <= INT32_MAX;
}

/* The length of the batches that can go into one write.  Their producers get a place. */
static int
measure_run(const kf_log_t *log, const kf_log_rules_t *rules, const kf_fetched_t *fetched,
            kf_segment_t active, int32_t epoch, size_t *len)
{
    kf_batch_t batch;

    for (*len = 0; *len < fetched->len; *len += batch.size) {
        kf_batch_decode(fetched->records + *len, &batch);

        /* An abort's index entry rests on all that the batches before it have done. */
        if (batch.leader_epoch != epoch
            || (*len > 0 && kf_batch_aborts(fetched->records + *len, &batch))
            || !fits(log->head, rules, fetched, &active, &batch)) {
            break;
        }

        if (batch.producer_id > KF_NO_PRODUCER_ID
            && !kf_producers_pass_over(kf_log_producers(log), &batch)
            && kf_producers_get(kf_log_producers(log), batch.producer_id) == NULL) {
            return KF_EZONEFULL;
        }

        if (batch.base_offset != active.end_offset
            || kf_segment_wants_entry(&active, rules->index_interval_bytes)) {
            active.indexed_position = active.size;
            active.offset_index.entries++;
            active.time_index.entries += batch.max_timestamp > active.indexed_timestamp;
        }

        kf_segment_grow(&active, &batch);
    }

    return 0;
}

static void
pass_run(const kf_log_t *log, const kf_log_rules_t *rules, kf_fetched_t *fetched,
         size_t len)
{
    kf_batch_t batch;

    for (size_t at = 0; at < len; at += batch.size) {
        kf_batch_decode(fetched->records + at, &batch);
        fetched->asked.offset = kf_batch_last_offset(&batch) + 1;
        fetched->asked.last_epoch = batch.leader_epoch;

        kf_producer_t *producer =
            batch.producer_id > KF_NO_PRODUCER_ID
                ? kf_producers_find(kf_log_producers(log), batch.producer_id)
                : NULL;

        if (producer != NULL) {
            kf_log_note_producer(log, producer, fetched->records + at, &batch,
                                 rules->now_ms);
        }
    }

    fetched->records += len;
    fetched->len -= len;
}

/* DeleteRecords may have put the leader's log start inside a batch. */
static kf_log_status_t
start_with(const kf_log_t *log, kf_view_t *view, kf_fetched_t *fetched,
           const kf_batch_t *first)
{
    if (view->log_start_offset < view->active.end_offset) {
        return refuse(log, first->base_offset);
    }

    order_cut(log, view, KF_CUT_ALL, first->base_offset);
    fetched->asked.offset = first->base_offset;
    fetched->asked.last_epoch = -1;

    return KF_LOG_UNPREPARED;
}

static kf_log_status_t
copy_run(const kf_log_t *log, const kf_log_rules_t *rules, kf_view_t *view,
         kf_fetched_t *fetched)
{
    kf_head_t *head = log->head;
    kf_batch_t first;
    size_t     len;

    kf_batch_decode(fetched->records, &first);

    if (first.base_offset < view->active.end_offset) {
        return start_with(log, view, fetched, &first);
    }

    if (log->store->shared->starved) {
        return kf_log_fail(log, "append", ENOSPC);
    }

    int error = measure_run(log, rules, fetched, view->active, first.leader_epoch, &len);

    if (error != 0) {
        return kf_log_fail(log, "take on another producer", error);
    }

    bool gap_noted = head->wanted_gaps_end <= head->gaps_end;

    if (gap_noted && (len == 0 || !head->has_files)) {
        head->must_roll = true;

        /* An index holds offsets of 31 bits, counted from the segment's base. */
        if (kf_batch_last_offset(&first) - view->active.end_offset > INT32_MAX) {
            head->roll_offset = first.base_offset;
        }
    }

    if (!gap_noted || head->must_roll || head->torn) {
        return KF_LOG_UNPREPARED;
    }

    if ((error = kf_log_write(log, rules, view, fetched->records, len)) != 0) {
        return kf_log_fail(log, "append", error);
    }

    pass_run(log, rules, fetched, len);
    kf_log_commit(log, rules, view);

    return KF_LOG_OK;
}

static bool
take_marks(const kf_log_t *log, const kf_log_rules_t *rules, kf_view_t *view,
           const kf_fetched_t *fetched)
{
    bool moved = kf_view_raise_watermark(
        view, MIN(fetched->high_watermark, view->active.end_offset));

    if (moved) {
        kf_log_schedule(log, rules->now_ms + rules->checkpoint_ms);
        kf_log_publish(log, view);
    }

    int64_t start = MIN(fetched->log_start_offset, view->high_watermark.offset);

    if (start > MAX(view->log_start_offset, log->head->wanted_start)) {
        log->head->wanted_start = start;
        kf_log_schedule(log, rules->now_ms);
    }

    return moved;
}

kf_log_status_t
kf_log_replicate(const kf_log_t *log, const kf_log_rules_t *rules, kf_fetched_t *fetched)
{
    kf_log_status_t status = fetched->checked ? KF_LOG_OK : check(log, fetched);
    kf_batch_t      first = {.base_offset = -1};
    kf_view_t       view;
    size_t          len = fetched->len;

    if (status == KF_LOG_OK && len > 0) {
        kf_batch_decode(fetched->records, &first);
    }

    /* A roll across a wide gap has moved the end to the first batch. */
    int64_t or_offset =
        first.base_offset > fetched->asked.offset ? first.base_offset : -1;

    if (status != KF_LOG_OK
        || (status = lock_as_asked(log, &fetched->asked, or_offset, &view))
               != KF_LOG_OK) {
        return status;
    }

    while (status == KF_LOG_OK && fetched->len > 0) {
        status = copy_run(log, rules, &view, fetched);
    }

    bool moved = status == KF_LOG_OK && take_marks(log, rules, &view, fetched);

    kf_log_unlock(log);

    if (moved || fetched->len != len) {
        log->store->changed(log->store, log->head);
    }

    return status;
}
