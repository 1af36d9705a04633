/*
 * Finding records by offset and by time, with no lock.  An index entry is believed only
 * once the batch that it points to agrees with it.
 */

#include "read.h"

#include <stdlib.h>
#include <sys/param.h>

#include "bytes.h"
#include "files.h"
#include "records.h"

#define WINDOW_SIZE        4608 /* the default index interval, and a batch header */
#define RESCAN_INTERVAL_MS 60000

/* One lookup in one segment.  Its functions give an errno value: EBADMSG for damage. */
typedef struct {
    const kf_log_t *log;
    kf_segment_t    segment;
    uint32_t        limit; /* the high watermark's position, or the segment's size */
    kf_handle_t    *handle;
    uint32_t        window_position;
    uint32_t        window_len;
    uint8_t         window[WINDOW_SIZE];
} reader_t;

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

static int
reader_start(reader_t *reader, const kf_log_t *log, const kf_view_t *view,
             const kf_segment_t *segment)
{
    reader->log = log;
    reader->segment = *segment;
    reader->limit = 0;
    reader->window_position = reader->window_len = 0;
    reader->handle = kf_handle_get(log, view, segment->base_offset);

    return reader->handle ? 0 : ENOMEM;
}

static int
read_file(reader_t *reader, kf_segment_file_t file, void *bytes, size_t len, size_t at)
{
    int fd;
    int error = kf_handle_fd(reader->handle, file, &fd);

    error = error ? error
                  : kf_file_read(fd, bytes, len, (int64_t) at, reader->log->may_block);

    return error == ENODATA || error == ENOENT ? EBADMSG : error;
}

static int
read_header(reader_t *reader, uint32_t position, kf_batch_t *batch)
{
    const kf_segment_t *segment = &reader->segment;
    size_t              end = (size_t) position + KF_BATCH_HEADER_SIZE;

    if (end > segment->size) {
        return EBADMSG;
    }

    if (position < reader->window_position
        || end > reader->window_position + reader->window_len) {
        uint32_t len = MIN(segment->size - position, WINDOW_SIZE);
        int      error = read_file(reader, KF_LOG_FILE, reader->window, len, position);

        if (error != 0) {
            return error;
        }

        reader->window_position = position;
        reader->window_len = len;
    }

    return kf_batch_parse(reader->window + (position - reader->window_position), batch)
                   && batch->size <= segment->size - position
                   && batch->record_count - 1LL <= batch->last_offset_delta
                   && batch->base_offset >= segment->base_offset
                   && kf_batch_last_offset(batch) < segment->end_offset
               ? 0
               : EBADMSG;
}

typedef struct {
    int64_t key;   /* a relative offset, or a timestamp */
    int32_t value; /* a position, or a relative offset */
} entry_t;

typedef enum {
    BY_OFFSET,
    BY_POSITION,
    BY_TIME
} order_t;

/* The last entry that is below `key` and the one after it; value -1 where none is. */
static int
search_index(reader_t *reader, order_t order, int64_t key, entry_t *below, entry_t *from)
{
    bool              by_time = order == BY_TIME;
    kf_segment_file_t file = by_time ? KF_TIME_INDEX : KF_OFFSET_INDEX;
    size_t            size = by_time ? KF_TIME_ENTRY_SIZE : KF_OFFSET_ENTRY_SIZE;
    size_t            low = 0, loaded = SIZE_MAX;
    size_t            high =
        (by_time ? reader->segment.time_index : reader->segment.offset_index).entries;
    uint8_t page[4096];

    *below = *from = (entry_t){.value = -1};

    while (low < high) {
        size_t middle = low + (high - low) / 2;
        int    error = 0;

        if (loaded == SIZE_MAX && (high - low) * size <= sizeof(page)) {
            loaded = low;
            error = read_file(reader, file, page, (high - low) * size, low * size);

        } else if (loaded == SIZE_MAX) {
            error = read_file(reader, file, page, size, middle * size);
        }

        if (error != 0) {
            return error;
        }

        const uint8_t *bytes =
            loaded == SIZE_MAX ? page : page + (middle - loaded) * size;
        entry_t entry = {by_time ? kf_get64(bytes) : kf_get32(bytes),
                         kf_get32(bytes + size - 4)};

        if (entry.value < 0) {
            return EBADMSG;
        }

        if ((order == BY_POSITION ? entry.value : entry.key) < key) {
            *below = entry;
            low = middle + 1;
        } else {
            *from = entry;
            high = middle;
        }
    }

    return 0;
}

static int
read_indexed(reader_t *reader, entry_t entry, kf_batch_t *batch)
{
    int error = read_header(reader, entry.value, batch);

    if (error == 0
        && kf_batch_last_offset(batch) - reader->segment.base_offset != entry.key) {
        return EBADMSG;
    }

    return error;
}

/* A damaged header may claim the offsets of the sound batches after it. */
static int
check_range(reader_t *reader, uint32_t position, const kf_batch_t *batch)
{
    kf_batch_t following;

    if (batch->record_count - 1LL == batch->last_offset_delta
        || position + batch->size == reader->segment.size) {
        return 0;
    }

    int error = read_header(reader, position + batch->size, &following);

    return error == 0 && following.base_offset <= kf_batch_last_offset(batch) ? EBADMSG
                                                                              : error;
}

/* The first batch that ends at or after `offset`, which is below the segment's end. */
static int
seek_offset(reader_t *reader, int64_t offset, uint32_t *position, kf_batch_t *batch)
{
    entry_t below, from;
    int     error = search_index(reader, BY_OFFSET, offset - reader->segment.base_offset,
                                 &below, &from);

    if (error != 0) {
        return error;
    }

    /* Large batches each have an entry, and so has the first batch after damage. */
    if (from.value >= 0 && read_indexed(reader, from, batch) == 0
        && batch->base_offset <= offset) {
        *position = from.value;
        return 0;
    }

    int64_t next_offset = reader->segment.base_offset;

    *position = 0;

    if (below.value >= 0 && (error = read_indexed(reader, below, batch)) == 0) {
        *position = below.value + batch->size;
        next_offset = kf_batch_last_offset(batch) + 1;
    }

    while (error == 0 && *position < reader->segment.size
           && (error = read_header(reader, *position, batch)) == 0) {
        /* The batch after a real gap has an entry; any other jump is damage. */
        if (batch->base_offset != next_offset && *position != (uint32_t) from.value) {
            return EBADMSG;
        }

        if (kf_batch_last_offset(batch) >= offset) {
            return check_range(reader, *position, batch);
        }

        *position += batch->size;
        next_offset = kf_batch_last_offset(batch) + 1;
    }

    /* The segment should have had the offset. */
    return error ? error : EBADMSG;
}

/* Followers and leaders tell each other offsets, so a high watermark may have no place.
 */
static int
reader_open(reader_t *reader, const kf_log_t *log, const kf_view_t *view,
            const kf_segment_t *segment)
{
    kf_point_t watermark = view->high_watermark;
    kf_batch_t batch;
    int        error = reader_start(reader, log, view, segment);

    if (error != 0 || watermark.offset <= segment->base_offset) {
        return error;
    }

    if (watermark.offset >= segment->end_offset) {
        reader->limit = segment->size;

    } else if (watermark.segment == segment->base_offset) {
        reader->limit = watermark.position;

    } else if (!kf_handle_recall(reader->handle, watermark.offset, &reader->limit)
               && (error = seek_offset(reader, watermark.offset, &reader->limit, &batch))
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
    kf_log_status_t status = kf_log_lock_idle(log);
    kf_view_t       view;

    if (status != KF_LOG_OK) {
        return status;
    }

    if ((status = kf_log_view(log, &view)) != KF_LOG_OK) {
        /* Someone else got there first. */

    } else if (rules->now_ms - log->head->suspected_ms < RESCAN_INTERVAL_MS) {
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
reader_close(reader_t *reader, const kf_log_rules_t *rules, const kf_view_t *view,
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
find_slice(reader_t *reader, const kf_view_t *view, int64_t offset, size_t max_bytes,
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
        error = seek_offset(reader, offset, &position, &batch);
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
        error = read_header(reader, position, &batch);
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
    reader_t        reader;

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
kf_log_slice_end(const kf_log_t *log, const kf_log_rules_t *rules, const kf_view_t *view,
                 const kf_slice_t *slice, size_t len, int64_t *end_offset)
{
    choice_t        choice = {.offset = slice->segment, .timestamp = INT64_MIN};
    kf_log_status_t status = kf_log_each_segment(log, view, choose, &choice);
    reader_t        reader;
    entry_t         below, from;
    kf_batch_t      batch;

    *end_offset = MIN(choice.segment.end_offset, view->high_watermark.offset);

    if (status != KF_LOG_OK || len >= slice->available) {
        return status;
    }

    int error = reader_start(&reader, log, view, &choice.segment);

    error = error ? error
                  : search_index(&reader, BY_POSITION, slice->position + (int64_t) len,
                                 &below, &from);

    /* Damage past the slice is no reason to refuse it. */
    if (error == 0 && from.value >= 0 && read_indexed(&reader, from, &batch) == 0) {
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
search_batch(reader_t *reader, uint32_t position, const kf_batch_t *batch,
             const choice_t *wanted, size_t max_inflated_bytes, kf_found_t *found)
{
    uint8_t *bytes = malloc(batch->size);
    int      error =
        bytes ? read_file(reader, KF_LOG_FILE, bytes, batch->size, position) : ENOMEM;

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

static int
seek_timestamp(reader_t *reader, const choice_t *wanted, size_t max_inflated_bytes,
               kf_found_t *found)
{
    entry_t    below, from;
    kf_batch_t batch = {0};
    uint32_t   position = 0;
    int        error = search_index(reader, BY_TIME, wanted->timestamp, &below, &from);

    if (error == 0 && below.value >= 0) {
        error = seek_offset(reader, reader->segment.base_offset + below.value, &position,
                            &batch);
        error = error == 0 && batch.max_timestamp != below.key ? EBADMSG : error;
    }

    for (; error == 0 && found->offset < 0 && position < reader->limit;
         position += batch.size) {
        error = read_header(reader, position, &batch);

        if (error == 0 && batch.max_timestamp >= wanted->timestamp
            && kf_batch_last_offset(&batch) >= wanted->offset) {
            error =
                search_batch(reader, position, &batch, wanted, max_inflated_bytes, found);
        }
    }

    return error;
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
    reader_t        reader;

    *found = (kf_found_t){-1, KF_NO_TIMESTAMP, -1};

    for (int64_t offset = view->log_start_offset;
         status == KF_LOG_OK && found->offset < 0;) {
        choice_t choice = {.offset = offset, .timestamp = timestamp};

        status = kf_log_each_segment(log, view, choose, &choice);

        if (status != KF_LOG_OK || !choice.found) {
            break;
        }

        int error = reader_open(&reader, log, view, &choice.segment);

        error =
            error ? error : seek_timestamp(&reader, &choice, max_inflated_bytes, found);
        status = reader_close(&reader, rules, view, error);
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
