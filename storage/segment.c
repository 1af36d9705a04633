#include "segment.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "bounds.h"
#include "bytes.h"
#include "files.h"

#define OFFSET_DIGITS   20
#define MARK_SIZE       84 /* within one sector, so it is overwritten whole or not at all */
#define SHORT_MARK_SIZE 76 /* with no aborts, the rest is zeros or missing */

static const char *const suffixes[] = {
    [KF_LOG_FILE] = ".log",         [KF_OFFSET_INDEX] = ".index",
    [KF_TIME_INDEX] = ".timeindex", [KF_MARK_FILE] = ".synced",
    [KF_ABORT_INDEX] = ".txnindex",
};

kf_segment_t
kf_segment_empty(int64_t base_offset)
{
    return (kf_segment_t){.base_offset = base_offset,
                          .end_offset = base_offset,
                          .first_timestamp = KF_NO_TIMESTAMP,
                          .max_timestamp = KF_NO_TIMESTAMP,
                          .max_timestamp_offset = base_offset,
                          .indexed_timestamp = KF_NO_TIMESTAMP};
}

kf_segment_name_t
kf_segment_name(int64_t base_offset, kf_segment_file_t file)
{
    kf_segment_name_t name;

    snprintf(name.text, sizeof(name.text), "%0*" PRId64 "%s", OFFSET_DIGITS, base_offset,
             suffixes[file]);

    return name;
}

typedef struct {
    int64_t *bases;
    size_t   count;
    int      last_file; /* the kinds up to it count */
} listing_t;

static int
note_base(void *context, const char *name)
{
    listing_t *listing = context;
    int64_t    base = strtoll(name, NULL, 10);
    bool       known = false;

    for (int file = 0; file <= listing->last_file && base >= 0 && !known; file++) {
        known = strcmp(name, kf_segment_name(base, file).text) == 0;
    }

    if (!known || base > KF_MAX_OFFSET) {
        return 0;
    }

    int64_t *bases = reallocarray(listing->bases, listing->count + 1, sizeof(base));

    if (bases == NULL) {
        return ENOMEM;
    }

    listing->bases = bases;
    listing->bases[listing->count++] = base;

    return 0;
}

int
kf_compare_offsets(const void *a, const void *b)
{
    int64_t left = *(const int64_t *) a, right = *(const int64_t *) b;

    return (left > right) - (left < right);
}

static int
list(int folder, kf_segment_file_t last_file, int64_t **bases, size_t *count)
{
    listing_t listing = {.last_file = last_file};
    int       error = kf_folder_list(folder, note_base, &listing);

    if (error != 0) {
        free(listing.bases);
        listing = (listing_t){0};

    } else if (listing.count > 0) {
        qsort(listing.bases, listing.count, sizeof(int64_t), kf_compare_offsets);
    }

    *bases = listing.bases;
    *count = listing.count;

    return error;
}

int
kf_segment_list(int folder, int64_t **bases, size_t *count)
{
    return list(folder, KF_LOG_FILE, bases, count);
}

int
kf_segment_open(int folder, int64_t base_offset, kf_segment_file_t file, int flags,
                int *fd)
{
    return kf_file_open(folder, kf_segment_name(base_offset, file).text, flags, fd);
}

int
kf_segment_create(int folder, int64_t base_offset)
{
    kf_segment_t empty = kf_segment_empty(base_offset);
    int          error = 0, fd;

    /* The .log comes last: with it, the segment exists. */
    for (int file = KF_MARK_FILE; file >= KF_LOG_FILE && error == 0; file--) {
        int flags = O_WRONLY | O_CREAT | (file == KF_LOG_FILE ? O_EXCL : O_TRUNC);

        error = kf_segment_open(folder, base_offset, file, flags, &fd);

        if (error == 0 && file == KF_MARK_FILE) {
            error = kf_segment_write_mark(fd, &empty);
        }

        kf_file_close(&fd);
    }

    if (error != 0 && error != EEXIST) {
        kf_segment_remove(folder, base_offset);
    }

    return error;
}

int
kf_segment_remove(int folder, int64_t base_offset)
{
    int error = 0;

    for (int file = KF_LOG_FILE; file < KF_SEGMENT_FILES && error == 0; file++) {
        error = kf_file_remove(folder, kf_segment_name(base_offset, file).text);
    }

    return error;
}

int
kf_segment_remove_range(int folder, int64_t first, int64_t end)
{
    int64_t *bases;
    size_t   count;
    int      error = list(folder, KF_ABORT_INDEX, &bases, &count);

    for (size_t i = 0; i < count && error == 0; i++) {
        if (bases[i] < first || bases[i] >= end || (i > 0 && bases[i] == bases[i - 1])) {
            continue;
        }

        /* A mark without its .log would speak of a loss. */
        error = kf_file_remove(folder, kf_segment_name(bases[i], KF_MARK_FILE).text);
        error = error ? error : kf_segment_remove(folder, bases[i]);
    }

    free(bases);

    return error;
}

void
kf_segment_grow(kf_segment_t *segment, const kf_batch_t *batch)
{
    if (segment->size == 0) {
        segment->first_timestamp = batch->max_timestamp;
    }

    /* A batch that compaction emptied keeps the time of records that are gone. */
    if (batch->record_count > 0 && batch->max_timestamp > segment->max_timestamp) {
        segment->max_timestamp = batch->max_timestamp;
        segment->max_timestamp_offset = kf_batch_last_offset(batch);
    }

    segment->size += batch->size;
    segment->end_offset = kf_batch_last_offset(batch) + 1;
}

static bool
add_entry(int fd, kf_index_sum_t *sum, const uint8_t *entry, size_t size)
{
    if (fd < 0 || kf_file_write(fd, entry, size, (int64_t) (sum->entries * size)) != 0) {
        return false;
    }

    sum->entries++;
    sum->crc = kf_crc32c(sum->crc, entry, size);

    return true;
}

bool
kf_segment_index_batch(kf_segment_t *segment, int fd, const kf_batch_t *batch)
{
    uint32_t position = segment->size - batch->size;
    uint8_t  entry[KF_OFFSET_ENTRY_SIZE];

    kf_put32(entry, (int32_t) (kf_batch_last_offset(batch) - segment->base_offset));
    kf_put32(entry + 4, (int32_t) position);

    if (!add_entry(fd, &segment->offset_index, entry, sizeof(entry))) {
        return false;
    }

    segment->indexed_position = position;

    return true;
}

void
kf_segment_index_time(kf_segment_t *segment, int fd)
{
    uint8_t entry[KF_TIME_ENTRY_SIZE];

    kf_put64(entry, segment->max_timestamp);
    kf_put32(entry + 8, (int32_t) (segment->max_timestamp_offset - segment->base_offset));

    if (segment->max_timestamp > segment->indexed_timestamp
        && add_entry(fd, &segment->time_index, entry, sizeof(entry))) {
        segment->indexed_timestamp = segment->max_timestamp;
    }
}

int
kf_segment_check_index(int fd, const kf_index_sum_t *sum, size_t entry_size)
{
    uint8_t  chunk[16384];
    size_t   size = sum->entries * entry_size;
    uint32_t crc = 0;

    for (size_t at = 0; at < size; at += sizeof(chunk)) {
        size_t len = MIN(size - at, sizeof(chunk));
        int    error = kf_file_read(fd, chunk, len, (int64_t) at, true);

        if (error != 0) {
            return error == ENODATA ? EBADMSG : error;
        }

        crc = kf_crc32c(crc, chunk, len);
    }

    return crc == sum->crc ? 0 : EBADMSG;
}

/*
 * The mark's layout: these fields, big-endian; the sum of the .txnindex, if that has
 * entries; a CRC-32C of all that; and zeros, so that the file never has to grow.
 */
#define MARK_FIELDS(X)                                                                   \
    X(64, base_offset)                                                                   \
    X(64, end_offset)                                                                    \
    X(64, first_timestamp)                                                               \
    X(64, max_timestamp)                                                                 \
    X(64, max_timestamp_offset)                                                          \
    X(64, indexed_timestamp)                                                             \
    X(32, size)                                                                          \
    X(32, indexed_position)                                                              \
    X(32, offset_index.entries)                                                          \
    X(32, offset_index.crc)                                                              \
    X(32, time_index.entries)                                                            \
    X(32, time_index.crc)

int
kf_segment_read_mark(int folder, int64_t base_offset, kf_segment_t *mark)
{
    uint8_t        bytes[MARK_SIZE] = {0};
    const uint8_t *at = bytes;
    int            fd;
    int error = kf_segment_open(folder, base_offset, KF_MARK_FILE, O_RDONLY, &fd);

    error = error ? error : kf_file_read(fd, bytes, sizeof(bytes), 0, true);

    if (error == ENODATA && lseek(fd, 0, SEEK_END) == SHORT_MARK_SIZE) {
        error = kf_file_read(fd, bytes, SHORT_MARK_SIZE, 0, true);
    }

    kf_file_close(&fd);

    if (error != 0) {
        return error;
    }

    /* A power cut may keep a file's size and lose its first write. */
    if (memcmp(bytes, (uint8_t[MARK_SIZE]){0}, MARK_SIZE) == 0) {
        return ENODATA;
    }

#define GET(bits, field) mark->field = kf_take##bits(&at);
    MARK_FIELDS(GET)
#undef GET

    mark->abort_index = (kf_index_sum_t){0};

    if (kf_get64(bytes + SHORT_MARK_SIZE) != 0) {
        mark->abort_index.entries = kf_take32(&at);
        mark->abort_index.crc = kf_take32(&at);
    }

    return (uint32_t) kf_get32(at) == kf_crc32c(0, bytes, at - bytes)
                   && mark->base_offset == base_offset && mark->end_offset >= base_offset
                   && mark->end_offset <= KF_MAX_OFFSET
               ? 0
               : EBADMSG;
}

int
kf_segment_write_mark(int fd, const kf_segment_t *mark)
{
    uint8_t  bytes[MARK_SIZE] = {0};
    uint8_t *at = bytes;

#define PUT(bits, field) kf_give##bits(&at, (int##bits##_t) mark->field);
    MARK_FIELDS(PUT)
#undef PUT

    if (mark->abort_index.entries > 0) {
        kf_give32(&at, (int32_t) mark->abort_index.entries);
        kf_give32(&at, (int32_t) mark->abort_index.crc);
    }

    kf_put32(at, (int32_t) kf_crc32c(0, bytes, at - bytes));

    return kf_file_write(fd, bytes, sizeof(bytes), 0);
}
