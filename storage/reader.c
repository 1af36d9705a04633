#include "reader.h"

#include <sys/param.h>

#include "bytes.h"
#include "files.h"

int
kf_reader_start(kf_reader_t *reader, const kf_log_t *log, const kf_view_t *view,
                const kf_segment_t *segment)
{
    reader->log = log;
    reader->segment = *segment;
    reader->limit = 0;
    reader->window_position = reader->window_len = 0;
    reader->handle = kf_handle_get(log, view, segment->base_offset);

    return reader->handle ? 0 : ENOMEM;
}

int
kf_reader_read(kf_reader_t *reader, kf_segment_file_t file, void *bytes, size_t len,
               size_t at)
{
    int fd;
    int error = kf_handle_fd(reader->handle, file, &fd);

    error = error ? error
                  : kf_file_read(fd, bytes, len, (int64_t) at, reader->log->may_block);

    return error == ENODATA || error == ENOENT ? EBADMSG : error;
}

int
kf_reader_header(kf_reader_t *reader, uint32_t position, kf_batch_t *batch)
{
    const kf_segment_t *segment = &reader->segment;
    size_t              end = (size_t) position + KF_BATCH_HEADER_SIZE;

    if (end > segment->size) {
        return EBADMSG;
    }

    if (position < reader->window_position
        || end > reader->window_position + reader->window_len) {
        uint32_t len = MIN(segment->size - position, KF_READER_WINDOW_SIZE);
        int error = kf_reader_read(reader, KF_LOG_FILE, reader->window, len, position);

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

int
kf_reader_search(kf_reader_t *reader, kf_index_order_t order, int64_t key,
                 kf_index_entry_t *below, kf_index_entry_t *from)
{
    bool              by_time = order == KF_BY_TIME;
    kf_segment_file_t file = by_time ? KF_TIME_INDEX : KF_OFFSET_INDEX;
    size_t            size = by_time ? KF_TIME_ENTRY_SIZE : KF_OFFSET_ENTRY_SIZE;
    size_t            low = 0, loaded = SIZE_MAX;
    size_t            high =
        (by_time ? reader->segment.time_index : reader->segment.offset_index).entries;
    uint8_t page[4096];

    *below = *from = (kf_index_entry_t){.value = -1, .number = high};

    while (low < high) {
        size_t middle = low + (high - low) / 2;
        int    error = 0;

        if (loaded == SIZE_MAX && (high - low) * size <= sizeof(page)) {
            loaded = low;
            error = kf_reader_read(reader, file, page, (high - low) * size, low * size);

        } else if (loaded == SIZE_MAX) {
            error = kf_reader_read(reader, file, page, size, middle * size);
        }

        if (error != 0) {
            return error;
        }

        const uint8_t *bytes =
            loaded == SIZE_MAX ? page : page + (middle - loaded) * size;
        kf_index_entry_t entry = {by_time ? kf_get64(bytes) : kf_get32(bytes),
                                  kf_get32(bytes + size - 4), middle};

        if (entry.value < 0) {
            return EBADMSG;
        }

        if ((order == KF_BY_POSITION ? entry.value : entry.key) < key) {
            *below = entry;
            low = middle + 1;
        } else {
            *from = entry;
            high = middle;
        }
    }

    return 0;
}

int
kf_reader_indexed(kf_reader_t *reader, kf_index_entry_t entry, kf_batch_t *batch)
{
    int error = kf_reader_header(reader, entry.value, batch);

    if (error == 0
        && kf_batch_last_offset(batch) - reader->segment.base_offset != entry.key) {
        return EBADMSG;
    }

    return error;
}

/* A damaged header may claim the offsets of the sound batches after it. */
static int
check_range(kf_reader_t *reader, uint32_t position, const kf_batch_t *batch)
{
    kf_batch_t following;

    if (batch->record_count - 1LL == batch->last_offset_delta
        || position + batch->size == reader->segment.size) {
        return 0;
    }

    int error = kf_reader_header(reader, position + batch->size, &following);

    return error == 0 && following.base_offset <= kf_batch_last_offset(batch) ? EBADMSG
                                                                              : error;
}

int
kf_reader_seek(kf_reader_t *reader, int64_t offset, uint32_t *position, kf_batch_t *batch)
{
    kf_index_entry_t below, from;
    int              error = kf_reader_search(reader, KF_BY_OFFSET,
                                              offset - reader->segment.base_offset, &below, &from);

    if (error != 0) {
        return error;
    }

    /* Large batches each have an entry, and so has the first batch after damage. */
    if (from.value >= 0 && kf_reader_indexed(reader, from, batch) == 0
        && batch->base_offset <= offset) {
        *position = from.value;
        return 0;
    }

    int64_t next_offset = reader->segment.base_offset;

    *position = 0;

    if (below.value >= 0 && (error = kf_reader_indexed(reader, below, batch)) == 0) {
        *position = below.value + batch->size;
        next_offset = kf_batch_last_offset(batch) + 1;
    }

    while (error == 0 && *position < reader->segment.size
           && (error = kf_reader_header(reader, *position, batch)) == 0) {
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
