#include "unstable.h"

#include <sys/param.h>

#include "transactions.h"

static kf_producer_t *
producer_at(const kf_log_t *log, kf_cell_t cell)
{
    return cell ? kf_pool_at(&log->store->shared->producers, cell) : NULL;
}

kf_producer_t *
kf_unstable_next_open(const kf_log_t *log, const kf_producer_t *producer)
{
    return producer_at(log,
                       producer ? producer->next_open : log->head->unstable.first_open);
}

void
kf_unstable_open(const kf_log_t *log, kf_producer_t *producer, int64_t first_offset)
{
    kf_unstable_t *unstable = &log->head->unstable;
    kf_producer_t *last = producer_at(log, unstable->last_open);
    kf_cell_t      cell = kf_pool_cell_of(&log->store->shared->producers, producer);

    producer->first_offset = first_offset;
    producer->previous_open = unstable->last_open;
    producer->next_open = 0;
    *(last ? &last->next_open : &unstable->first_open) = cell;
    unstable->last_open = cell;
}

/* The queue's cells are linked from the oldest on, so `older` leads to the next. */
static bool
enqueue(const kf_log_t *log, kf_ending_t ending)
{
    kf_unstable_t *unstable = &log->head->unstable;
    kf_cell_t     *end = unstable->queue ? &kf_log_cell(log, unstable->queue_end)->older
                                         : &unstable->queue;

    if (unstable->queued == KF_MAX_ENDINGS - 1
        || kf_log_prepend(log, end, (kf_log_cell_t){.ending = ending}) != 0) {
        return false;
    }

    unstable->queue_end = *end;
    unstable->queued++;

    return true;
}

void
kf_unstable_add_ending(const kf_log_t *log, kf_ending_t ending)
{
    kf_ending_t *last = &log->head->unstable.last_ending;

    if (last->marker_offset != 0 && !enqueue(log, *last)) {
        ending.first_offset = last->first_offset;
    }

    *last = ending;
}

static void
end_transaction(const kf_log_t *log, kf_producer_t *producer, int64_t marker_offset)
{
    kf_unstable_t *unstable = &log->head->unstable;
    kf_producer_t *previous = producer_at(log, producer->previous_open);
    kf_producer_t *next = producer_at(log, producer->next_open);

    if (previous == NULL) {
        kf_unstable_add_ending(log, (kf_ending_t){producer->first_offset, marker_offset});
    }

    *(previous ? &previous->next_open : &unstable->first_open) = producer->next_open;
    *(next ? &next->previous_open : &unstable->last_open) = producer->previous_open;
    producer->first_offset = -1;
}

void
kf_log_note_producer(const kf_log_t *log, kf_producer_t *producer, const uint8_t *bytes,
                     const kf_batch_t *batch, int64_t now_ms)
{
    kf_marker_t marker;

    kf_producer_remember(producer, batch, now_ms);

    if (kf_batch_is_transactional_data(batch) && producer->first_offset < 0) {
        kf_unstable_open(log, producer, batch->base_offset);

    } else if (kf_batch_is_control(batch) && kf_marker_parse(bytes, batch, &marker)) {
        producer->coordinator_epoch = marker.coordinator_epoch;

        if (producer->first_offset >= 0) {
            end_transaction(log, producer, batch->base_offset);
        }
    }
}

int64_t
kf_unstable_settle(const kf_log_t *log, int64_t high_watermark)
{
    kf_unstable_t *unstable = &log->head->unstable;

    while (unstable->queue != 0) {
        kf_cell_t            cell = unstable->queue;
        const kf_log_cell_t *oldest = kf_log_cell(log, cell);

        if (oldest->ending.marker_offset >= high_watermark) {
            return oldest->ending.first_offset;
        }

        kf_pool_link(&unstable->queue, oldest->older);
        kf_pool_give(&log->store->shared->cells, cell);
        unstable->queued--;
    }

    if (unstable->last_ending.marker_offset >= MAX(high_watermark, 1)) {
        return unstable->last_ending.first_offset;
    }

    unstable->last_ending.marker_offset = 0;

    return unstable->first_open ? producer_at(log, unstable->first_open)->first_offset
                                : INT64_MAX;
}

size_t
kf_unstable_endings(const kf_log_t *log, kf_ending_t endings[KF_MAX_ENDINGS])
{
    const kf_unstable_t *unstable = &log->head->unstable;
    size_t               count = 0;

    for (kf_cell_t cell = unstable->queue; cell; cell = kf_log_cell(log, cell)->older) {
        endings[count++] = kf_log_cell(log, cell)->ending;
    }

    if (unstable->last_ending.marker_offset != 0) {
        endings[count++] = unstable->last_ending;
    }

    return count;
}

void
kf_unstable_forget(const kf_log_t *log)
{
    kf_pool_give_list(&log->store->shared->cells, &log->head->unstable.queue);
    log->head->unstable = (kf_unstable_t){0};
}

int64_t
kf_view_stable_offset(const kf_view_t *view)
{
    return MIN(MAX(view->unstable_offset, view->log_start_offset),
               view->high_watermark.offset);
}

kf_view_t
kf_view_to_stable(kf_view_t view)
{
    int64_t offset = kf_view_stable_offset(&view);

    if (offset < view.high_watermark.offset) {
        view.high_watermark = offset == view.last_batch.offset
                                  ? view.last_batch
                                  : (kf_point_t){offset, KF_UNPLACED, 0};
    }

    return view;
}
