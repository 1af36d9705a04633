/* Finding records by offset and by time, with no lock. */

#include "read.h"

#include <stdlib.h>
#include <sys/param.h>

#include "reader.h"
#include "records.h"

#define RESCAN_INTERVAL_MS 60000

kf_log_status_t
kf_log_each_segment(const kf_log_t *log, const kf_view_t                     *view,
                    bool (*visit)(void *context, const kf_segment_t *), void *context)
{
    uint32_t  steps_left = log->store->shared->cells.capacity;
    kf_cell_t next = visit(context, &view->active) ? view->sealed : 0;

    /* A stale list may have become a ring. */
    while (next != 0 && steps_left-- > 0) {
        kf_log_cell_t cell = *kf_log_cell(log, next);

        next = visit(context, &cell.segment) ? cell.older : 0;
    }

    return kf_log_unchanged(log, view) ? KF_LOG_OK : KF_LOG_LOCKED;
}

static bool
add_segment(void *context, const kf_segment_t *segment)
{
    kf_log_size_t *size = context;

    size->bytes += segment->size;
    size->segments++;

    return true;
}

kf_log_status_t
kf_log_measure(const kf_log_t *log, const kf_view_t *view, kf_log_size_t *size)
{
    *size = (kf_log_size_t){0};

    return kf_log_each_segment(log, view, add_segment, size);
}

/* Followers and leaders tell each other offsets, so a high watermark may have no place.
 */
static int
reader_open(kf_reader_t *reader, const kf_log_t *log, const kf_view_t *view,
            const kf_segment_t *segment)
{
    kf_point_t watermark = view->high_watermark;
    kf_batch_t batch;
    int        error = kf_reader_start(reader, log, view, segment);

    if (error != 0 || watermark.offset <= segment->base_offset) {
        return error;
    }

    if (watermark.offset >= segment->end_offset) {
        reader->limit = segment->size;

    } else if (watermark.segment == segment->base_offset) {
        reader->limit = watermark.position;

    } else if (!kf_handle_recall(reader->handle, watermark.offset, &reader->limit)
               && (error =
                       kf_reader_seek(reader, watermark.offset, &reader->limit, &batch))
                      == 0) {
        kf_handle_remember(
            reader->handle,
            (kf_point_t){watermark.offset, segment->base_offset, reader->limit});
    }

    return error;
}

/* Has the segment read afresh, which mends its indexes or reports the damage in it. */
static kf_log_status_t
suspect(const kf_log_t *log, const kf_log_rules_t *rules, int64_t segment)
{
    kf_view_t       view;
    kf_log_status_t status = kf_log_lock_ready(log, &view);

    if (status != KF_LOG_OK) {
        return status;
    }

    if (rules->now_ms - log->head->suspected_ms < RESCAN_INTERVAL_MS) {
        status = KF_LOG_DAMAGED;

    } else {
        log->head->suspected_ms = rules->now_ms;
        log->head->suspect_segment = segment;
        view.state = KF_HEAD_UNLOADED;
        kf_log_publish(log, &view);
        kf_log_schedule(log, rules->now_ms); /* a follower's fetch starts no load */
        status = KF_LOG_UNPREPARED;
    }

    kf_log_unlock(log);

    return status;
}

kf_log_status_t
kf_log_read_outcome(const kf_log_t *log, const kf_log_rules_t *rules,
                    const kf_view_t *view, int64_t segment, int error)
{
    if (!kf_log_unchanged(log, view)) {
        return KF_LOG_LOCKED;
    }

    switch (error) {
    case 0:
        return KF_LOG_OK;
    case EAGAIN:
        return KF_LOG_COLD;
    case EBADMSG:
        return suspect(log, rules, segment);
    default:
        return kf_log_fail(log, "read", error);
    }
}

static kf_log_status_t
reader_close(kf_reader_t *reader, const kf_log_rules_t *rules, const kf_view_t *view,
             int error)
{
    kf_handle_put(reader->handle);

    return kf_log_read_outcome(reader->log, rules, view, reader->segment.base_offset,
                               error);
}

/* The oldest segment that has something from `offset` on, as late as `timestamp`. */
typedef struct {
    int64_t      offset;
    int64_t      timestamp;
    bool         found;
    kf_segment_t segment;
} choice_t;

static bool
choose(void *context, const kf_segment_t *segment)
{
    choice_t *choice = context;

    if (segment->end_offset > choice->offset
        && segment->max_timestamp >= choice->timestamp && segment->size > 0) {
        choice->segment = *segment;
        choice->found = true;
    }

    return segment->base_offset > choice->offset;
}

static int
find_slice(kf_reader_t *reader, const kf_view_t *view, int64_t offset, size_t max_bytes,
           kf_slice_t *slice)
{
    kf_batch_t batch = {0};
    uint32_t   position = 0;
    int        error = 0;

    if (offset == view->last_batch.offset
        && view->last_batch.segment == reader->segment.base_offset) {
        position = view->last_batch.position;

    } else if (offset > reader->segment.base_offset
               && !kf_handle_recall(reader->handle, offset, &position)) {
        error = kf_reader_seek(reader, offset, &position, &batch);
    }

    if (error != 0 || position >= reader->limit) {
        return error;
    }

    *slice = (kf_slice_t){.segment = reader->segment.base_offset,
                          .position = position,
                          .available = reader->limit - position,
                          .more_segments =
                              reader->segment.end_offset < view->high_watermark.offset};

    if (slice->available > max_bytes) {
        error = kf_reader_header(reader, position, &batch);
        slice->first_batch_size = batch.size;

    } else if (slice->segment == view->high_watermark.segment) {
        kf_handle_remember(reader->handle, view->high_watermark);
    }

    return error;
}

kf_log_status_t
kf_log_locate(const kf_log_t *log, const kf_log_rules_t *rules, const kf_view_t *view,
              int64_t offset, size_t max_bytes, kf_slice_t *slice)
{
    kf_log_status_t status = KF_LOG_OK;
    kf_reader_t     reader;

    *slice = (kf_slice_t){0};

    if (!kf_log_in_range(view, offset)) {
        return KF_LOG_OUT_OF_RANGE;
    }

    while (status == KF_LOG_OK && slice->available == 0
           && offset < view->high_watermark.offset) {
        choice_t choice = {.offset = offset, .timestamp = INT64_MIN};

        status = kf_log_each_segment(log, view, choose, &choice);

        if (status != KF_LOG_OK || !choice.found) {
            break;
        }

        int error = reader_open(&reader, log, view, &choice.segment);

        error = error ? error : find_slice(&reader, view, offset, max_bytes, slice);
        status = reader_close(&reader, rules, view, error);
        offset = choice.segment.end_offset;
    }

    return status;
}

kf_log_status_t
kf_log_segment_of(const kf_log_t *log, const kf_view_t *view, const kf_slice_t *slice,
                  kf_segment_t *segment)
{
    choice_t        choice = {.offset = slice->segment, .timestamp = INT64_MIN};
    kf_log_status_t status = kf_log_each_segment(log, view, choose, &choice);

    *segment = choice.segment;

    return status;
}

kf_log_status_t
kf_log_slice_end(const kf_log_t *log, const kf_log_rules_t *rules, const kf_view_t *view,
                 const kf_slice_t *slice, size_t len, int64_t *end_offset)
{
    kf_segment_t     segment;
    kf_log_status_t  status = kf_log_segment_of(log, view, slice, &segment);
    kf_reader_t      reader;
    kf_index_entry_t below, from;
    kf_batch_t       batch;

    *end_offset = MIN(segment.end_offset, view->high_watermark.offset);

    if (status != KF_LOG_OK || len >= slice->available) {
        return status;
    }

    int error = kf_reader_start(&reader, log, view, &segment);

    error = error ? error
                  : kf_reader_search(&reader, KF_BY_POSITION,
                                     slice->position + (int64_t) len, &below, &from);

    /* Damage past the slice is no reason to refuse it. */
    if (error == 0 && from.value >= 0 && kf_reader_indexed(&reader, from, &batch) == 0) {
        *end_offset = MIN(*end_offset, kf_batch_last_offset(&batch));
    }

    return reader_close(&reader, rules, view, error);
}

kf_log_status_t
kf_log_open_slice(const kf_log_t *log, const kf_view_t *view, const kf_slice_t *slice,
                  kf_handle_t **handle, int *fd)
{
    *handle = kf_handle_get(log, view, slice->segment);

    int error = *handle ? kf_handle_fd(*handle, KF_LOG_FILE, fd) : ENOMEM;

    if (error == 0) {
        return KF_LOG_OK;
    }

    kf_handle_put(*handle);
    *handle = NULL;

    return error == ESTALE ? KF_LOG_LOCKED : kf_log_fail(log, "open a segment", error);
}

static int
search_batch(kf_reader_t *reader, uint32_t position, const kf_batch_t *batch,
             const choice_t *wanted, size_t max_inflated_bytes, kf_found_t *found)
{
    uint8_t *bytes = malloc(batch->size);
    int error = bytes ? kf_reader_read(reader, KF_LOG_FILE, bytes, batch->size, position)
                      : ENOMEM;

    if (error == 0 && !kf_batch_intact(bytes, batch)) {
        error = EBADMSG;
    }

    if (error == 0) {
        int64_t offset, timestamp;

        switch (kf_batch_find_timestamp(bytes, batch, wanted->timestamp, wanted->offset,
                                        max_inflated_bytes, &offset, &timestamp)) {
        case KF_RECORDS_OK:
            *found = (kf_found_t){offset, timestamp, batch->leader_epoch};
            break;
        case KF_RECORDS_END:
            break;
        case KF_RECORDS_CORRUPT:
            error = EBADMSG;
            break;
        default:
            error = ENOMEM;
        }
    }

    free(bytes);

    return error;
}

/* The answer rests on the batches of `walked`, the first of which has `first_offset`. */
static int
seek_timestamp(kf_reader_t *reader, const choice_t *wanted, size_t max_inflated_bytes,
               kf_found_t *found, kf_slice_t *walked, int64_t *first_offset)
{
    kf_index_entry_t below, from;
    kf_batch_t       batch = {0};
    uint32_t         position = 0;
    int error = kf_reader_search(reader, KF_BY_TIME, wanted->timestamp, &below, &from);

    if (error == 0 && below.value >= 0) {
        error = kf_reader_seek(reader, reader->segment.base_offset + below.value,
                               &position, &batch);
        error = error == 0 && batch.max_timestamp != below.key ? EBADMSG : error;
    }

    *first_offset = MAX(batch.base_offset, reader->segment.base_offset);
    *walked = (kf_slice_t){reader->segment.base_offset, .position = position};

    for (; error == 0 && found->offset < 0 && position < reader->limit;
         position += batch.size) {
        error = kf_reader_header(reader, position, &batch);

        if (error == 0 && batch.max_timestamp >= wanted->timestamp
            && kf_batch_last_offset(&batch) >= wanted->offset) {
            error =
                search_batch(reader, position, &batch, wanted, max_inflated_bytes, found);
        }
    }

    walked->available = position - walked->position;

    return error;
}

static kf_log_status_t
check_walk(const kf_log_t *log, const kf_log_rules_t *rules, const kf_view_t *view,
           int64_t offset, kf_slice_t walked)
{
    size_t          len = walked.available;
    kf_log_status_t status = kf_log_check(log, rules, view, offset, &walked, &len);

    return status == KF_LOG_OK && walked.ends_at_damage ? KF_LOG_DAMAGED : status;
}

static bool
note_largest(void *largest, const kf_segment_t *segment)
{
    *(int64_t *) largest = MAX(*(int64_t *) largest, segment->max_timestamp);

    return true;
}

static kf_log_status_t
find_from(const kf_log_t *log, const kf_log_rules_t *rules, const kf_view_t *view,
          int64_t timestamp, size_t max_inflated_bytes, kf_found_t *found)
{
    kf_log_status_t status = KF_LOG_OK;
    kf_reader_t     reader;
    kf_slice_t      walked = {0};

    *found = (kf_found_t){-1, KF_NO_TIMESTAMP, -1};

    for (int64_t offset = view->log_start_offset;
         status == KF_LOG_OK && found->offset < 0;) {
        choice_t choice = {.offset = offset, .timestamp = timestamp};

        status = kf_log_each_segment(log, view, choose, &choice);

        if (status != KF_LOG_OK || !choice.found) {
            break;
        }

        int error = reader_open(&reader, log, view, &choice.segment);

        error = error ? error
                      : seek_timestamp(&reader, &choice, max_inflated_bytes, found,
                                       &walked, &offset);
        status = reader_close(&reader, rules, view, error);
        status =
            status == KF_LOG_OK ? check_walk(log, rules, view, offset, walked) : status;
        offset = choice.segment.end_offset;
    }

    return status;
}

kf_log_status_t
kf_log_find_timestamp(const kf_log_t *log, const kf_log_rules_t *rules, int64_t timestamp,
                      size_t max_inflated_bytes, kf_found_t *found)
{
    kf_view_t       view;
    kf_log_status_t status = kf_log_view(log, &view);
    int64_t         low = timestamp, high = timestamp;

    *found = (kf_found_t){-1, KF_NO_TIMESTAMP, -1};

    if (status == KF_LOG_OK && timestamp == KF_LARGEST_TIMESTAMP) {
        low = high = 0;
        status = kf_log_each_segment(log, &view, note_largest, &high);
    }

    /* One lookup does, unless the record with the largest time is below the log start. */
    for (timestamp = high; status == KF_LOG_OK; timestamp = low + (high - low) / 2) {
        kf_found_t next;

        status = find_from(log, rules, &view, timestamp, max_inflated_bytes, &next);
        *found = next.offset >= 0 ? next : *found;

        if (next.offset >= 0 ? next.timestamp >= high : timestamp == low) {
            break;
        }

        low = next.offset >= 0 ? next.timestamp + 1 : low;
        high = next.offset >= 0 ? high : timestamp - 1;
    }

    return status;
}
