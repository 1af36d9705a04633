/* Compares each entry of an .index or a .timeindex with the batch that it names. */

#include <inttypes.h>
#include <stdlib.h>

#include "storage/bytes.h"
#include "verify.h"

/* Of a large, old index a load checks only the size. */
#define REMOVE_IT "remove the file, and " KF_VERIFY_REBUILT

static size_t
entry_size(const kf_verify_index_t *index)
{
    return index->file == KF_TIME_INDEX ? KF_TIME_ENTRY_SIZE : KF_OFFSET_ENTRY_SIZE;
}

static bool
has_entry(const kf_verify_index_t *index)
{
    return index->bytes != NULL && index->len - index->position >= entry_size(index);
}

static int64_t
entry_offset(const kf_verify_index_t *index)
{
    const uint8_t *entry = index->bytes + index->position;
    uint32_t       relative = kf_get32(index->file == KF_TIME_INDEX ? entry + 8 : entry);

    return (int64_t) ((uint64_t) index->base_offset + relative);
}

static void
finish(kf_verify_index_t *index)
{
    free(index->bytes);
    index->bytes = NULL;
}

static void
report_entry(kf_verify_index_t *index)
{
    kf_verify_report(index->verify, index->kind, index->name.text,
                     "byte %zu, offset %" PRId64
                     ": the entry does not match the log; " REMOVE_IT,
                     index->position, entry_offset(index));
    finish(index);
}

kf_verify_index_t
kf_verify_index_open(kf_verify_t *verify, kf_verify_kind_t kind, int64_t base_offset,
                     kf_segment_file_t file)
{
    kf_verify_index_t index = {verify, kind, file, kf_segment_name(base_offset, file),
                               .base_offset = base_offset};
    int error = kf_file_load(verify->folder, index.name.text, INT32_MAX, &index.bytes,
                             &index.len);

    if (error == ENOENT) {
        kf_verify_report(verify, kind, index.name.text, "is missing; " KF_VERIFY_REBUILT);

    } else if (error != 0) {
        kf_verify_unreadable(verify, index.name.text, error);
    }

    return index;
}

void
kf_verify_index_batch(kf_verify_index_t *index, const kf_segment_t *segment,
                      const kf_batch_t *batch)
{
    int64_t last_offset = kf_batch_last_offset(batch);

    if (!has_entry(index) || entry_offset(index) > last_offset) {
        return;
    }

    const uint8_t *entry = index->bytes + index->position;
    bool           right = index->file == KF_TIME_INDEX
                               ? kf_get64(entry) == segment->max_timestamp
                           && segment->max_timestamp_offset == last_offset
                               : (uint32_t) kf_get32(entry + 4) == segment->size - batch->size;

    if (right && entry_offset(index) == last_offset) {
        index->position += entry_size(index);
    } else {
        report_entry(index);
    }
}

void
kf_verify_index_close(kf_verify_index_t *index, const kf_index_sum_t *marked, bool whole)
{
    size_t marked_len = marked->entries * entry_size(index);

    if (index->bytes == NULL) {
        return;
    }

    if (whole && has_entry(index)) {
        report_entry(index);

    } else if (index->len < marked_len || (whole && index->position < index->len)) {
        /* A full disk may leave a part of an entry that was given up. */
        kf_verify_report(
            index->verify, index->len < marked_len ? index->kind : KF_VERIFY_NOTE,
            index->name.text, "byte %zu: the file is cut short; " KF_VERIFY_REBUILT,
            index->len);

    } else if (kf_crc32c(0, index->bytes, marked_len) != marked->crc) {
        kf_verify_report(index->verify, index->kind, index->name.text,
                         "does not match the checksum in its mark; " REMOVE_IT);
    }

    finish(index);
}
