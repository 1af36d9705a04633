#include "scan.h"

#include <stdlib.h>
#include <sys/param.h>

#include "bytes.h"
#include "files.h"

#define WINDOW_SIZE    262144
#define CHECKSUM_START 21 /* the attributes, which follow the checksum */

/* At least `len` bytes at `position`, which the caller knows to be in the file. */
static const uint8_t *
view(kf_scan_t *scan, int64_t position, size_t len)
{
    int64_t skip = position - scan->window_position;

    if (skip >= 0 && skip + len <= scan->window_len) {
        return scan->window + skip;
    }

    if (scan->error != 0) {
        return NULL;
    }

    if (scan->window == NULL && (scan->window = malloc(WINDOW_SIZE)) == NULL) {
        scan->error = ENOMEM;
        return NULL;
    }

    size_t fill = MIN(scan->size - position, WINDOW_SIZE);

    scan->error = kf_file_read(scan->fd, scan->window, fill, position, true);
    scan->window_position = position;
    scan->window_len = scan->error ? 0 : fill;

    return scan->error ? NULL : scan->window;
}

int
kf_scan_take_index(kf_scan_t *scan, int folder, const kf_segment_t *segment)
{
    const kf_index_sum_t *sum = &segment->offset_index;
    size_t                size = (size_t) sum->entries * KF_OFFSET_ENTRY_SIZE, len;
    uint8_t              *entries;
    int                   error =
        kf_file_load(folder, kf_segment_name(segment->base_offset, KF_OFFSET_INDEX).text,
                     INT32_MAX, &entries, &len);

    if (error == 0 && len >= size && kf_crc32c(0, entries, size) == sum->crc) {
        free(scan->index.entries);
        scan->index =
            (kf_scan_index_t){entries, sum->entries, segment->base_offset, segment->size};
    } else {
        free(entries);
    }

    return error == ENOENT || error == EFBIG ? 0 : error;
}

static int
compare_position(const void *position, const void *entry)
{
    return kf_compare_offsets(position,
                              &(int64_t){kf_get32((const uint8_t *) entry + 4)});
}

int64_t
kf_scan_indexed_offset(const kf_scan_t *scan, int64_t position)
{
    const kf_scan_index_t *index = &scan->index;
    const uint8_t         *entry = index->count == 0
                                       ? NULL
                                       : bsearch(&position, index->entries, index->count,
                                                 KF_OFFSET_ENTRY_SIZE, compare_position);

    return entry ? index->base_offset + (uint32_t) kf_get32(entry) : -1;
}

static kf_scan_status_t
read_header(kf_scan_t *scan, int64_t position, kf_batch_t *batch)
{
    if (scan->size - position < KF_BATCH_HEADER_SIZE) {
        return position >= scan->size ? KF_SCAN_END : KF_SCAN_TORN;
    }

    const uint8_t *header = view(scan, position, KF_BATCH_HEADER_SIZE);

    if (header == NULL) {
        return KF_SCAN_FAILED;
    }

    if (!kf_batch_parse(header, batch) || batch->base_offset < scan->next_offset
        || kf_batch_last_offset(batch)
               >= (position < scan->whole_size ? scan->whole_offset : scan->end_offset)) {
        return KF_SCAN_DAMAGED;
    }

    return batch->size > scan->size - position ? KF_SCAN_TORN : KF_SCAN_BATCH;
}

static kf_scan_status_t
check(kf_scan_t *scan, int64_t position, kf_batch_t *batch)
{
    kf_scan_status_t status = read_header(scan, position, batch);
    kf_batch_t       following;
    uint32_t         crc = 0;

    if (status != KF_SCAN_BATCH) {
        return status;
    }

    for (size_t done = CHECKSUM_START, len; done < batch->size; done += len) {
        len = MIN(batch->size - done, WINDOW_SIZE);

        const uint8_t *bytes = view(scan, position + (int64_t) done, len);

        if (bytes == NULL) {
            return KF_SCAN_FAILED;
        }

        crc = kf_crc32c(crc, bytes, len);
    }

    if (crc != batch->crc) {
        return KF_SCAN_DAMAGED;
    }

    int64_t indexed_offset = kf_scan_indexed_offset(scan, position);

    if (indexed_offset >= 0) {
        return indexed_offset == kf_batch_last_offset(batch) ? KF_SCAN_BATCH
                                                             : KF_SCAN_DAMAGED;
    }

    /*
     * The checksum leaves out the base offset.  One that jumps past the next batch's is
     * wrong, and believing it would condemn the sound batches after it.
     */
    if (batch->base_offset > scan->next_offset
        && read_header(scan, position + batch->size, &following) == KF_SCAN_BATCH
        && following.base_offset <= kf_batch_last_offset(batch)) {
        return KF_SCAN_DAMAGED;
    }

    return scan->error ? KF_SCAN_FAILED : KF_SCAN_BATCH;
}

/* The batch after a real gap has an entry. */
static bool
has_moved_into_gap(const kf_scan_t *scan, const kf_batch_t *batch)
{
    return batch->base_offset > scan->next_offset && scan->next_offset < scan->gaps_end
           && scan->position < scan->index.end_position && !scan->after_damage
           && kf_scan_indexed_offset(scan, scan->position) < 0;
}

kf_scan_status_t
kf_scan_next(kf_scan_t *scan, kf_batch_t *batch)
{
    kf_scan_status_t status = check(scan, scan->position, batch);

    if (status == KF_SCAN_BATCH && has_moved_into_gap(scan, batch)) {
        return KF_SCAN_DAMAGED;
    }

    if (status == KF_SCAN_BATCH) {
        scan->after_damage = false;
        scan->position += batch->size;
        scan->next_offset = kf_batch_last_offset(batch) + 1;
    }

    return status;
}

const uint8_t *
kf_scan_bytes(kf_scan_t *scan, const kf_batch_t *batch, kf_buffer_t *spare)
{
    int64_t position = scan->position - batch->size;

    if (batch->size <= WINDOW_SIZE) {
        return view(scan, position, batch->size);
    }

    scan->error = kf_buffer_reserve(spare, batch->size)
                      ? kf_file_read(scan->fd, spare->data, batch->size, position, true)
                      : ENOMEM;

    return scan->error ? NULL : spare->data;
}

/* Moves to `position` if a sound batch there follows on from `count` lost offsets. */
static bool
resume_after(kf_scan_t *scan, int64_t position, int64_t count)
{
    int64_t    lost_offset = scan->next_offset;
    kf_batch_t batch;

    if (count <= 0 || count > INT64_MAX - lost_offset) {
        return false;
    }

    scan->next_offset += count;

    if (check(scan, position, &batch) == KF_SCAN_BATCH
        && batch.base_offset == scan->next_offset) {
        scan->position = position;
        return true;
    }

    scan->next_offset = lost_offset;

    return false;
}

/* A header gives its count of offsets twice, and one flipped bit spoils only one. */
static bool
resume_after_batch(kf_scan_t *scan, int64_t position, const kf_batch_t *bad)
{
    return resume_after(scan, position, bad->last_offset_delta + 1LL)
           || resume_after(scan, position, bad->record_count);
}

/* A record's value may itself be a batch, but it is not followed as a real one is. */
static bool
leads_on(kf_scan_t *scan, const kf_batch_t *batch)
{
    int64_t    end = scan->position + batch->size;
    kf_batch_t following = {0};

    if (end == scan->size || end == scan->whole_size) {
        return true;
    }

    read_header(scan, end, &following);

    return following.base_offset > kf_batch_last_offset(batch)
           && following.base_offset
                  <= MAX(kf_batch_last_offset(batch) + 1, scan->gaps_end);
}

static bool
can_resume(kf_scan_t *scan, const kf_batch_t *bad)
{
    kf_batch_t batch;

    return read_header(scan, scan->position, &batch) == KF_SCAN_BATCH
           && (resume_after_batch(scan, scan->position, bad)
               || (leads_on(scan, &batch)
                   && check(scan, scan->position, &batch) == KF_SCAN_BATCH));
}

kf_scan_status_t
kf_scan_skip_damage(kf_scan_t *scan)
{
    int64_t limit = scan->position < scan->whole_size ? MIN(scan->whole_size, scan->size)
                                                      : scan->size;
    kf_batch_t bad = {0};

    scan->after_damage = true;
    read_header(scan, scan->position, &bad);

    /* A damaged length may lead to a later batch, so the offset there must agree. */
    if (bad.size > 0 && scan->position + bad.size < limit
        && resume_after_batch(scan, scan->position + bad.size, &bad)) {
        return KF_SCAN_BATCH;
    }

    while (scan->error == 0 && ++scan->position < limit && !can_resume(scan, &bad)) {
    }

    return scan->error                   ? KF_SCAN_FAILED
           : scan->position < scan->size ? KF_SCAN_BATCH
                                         : KF_SCAN_END;
}

void
kf_scan_free(kf_scan_t *scan)
{
    free(scan->index.entries);
    scan->index = (kf_scan_index_t){0};
    free(scan->window);
    scan->window = NULL;
    scan->window_len = 0;
}
