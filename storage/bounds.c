#include "bounds.h"

#include <stdlib.h>
#include <sys/param.h>

#include "batch.h"
#include "bytes.h"
#include "files.h"

#define MAX_OFFSETS 4
#define CRC_SIZE    4
#define MAX_SIZE    (MAX_OFFSETS * sizeof(int64_t) + CRC_SIZE)

int
kf_offsets_read(int folder, const char *name, int64_t *offsets, size_t count)
{
    size_t   size = count * sizeof(int64_t), len;
    uint8_t *bytes;
    int      error = kf_file_load(folder, name, size + CRC_SIZE, &bytes, &len);

    if (error == 0
        && (len != size + CRC_SIZE
            || (uint32_t) kf_get32(bytes + size) != kf_crc32c(0, bytes, size))) {
        error = EBADMSG;
    }

    for (size_t i = 0; error == 0 && i < count; i++) {
        error =
            kf_offset_is_possible(kf_get64(bytes + i * sizeof(int64_t))) ? 0 : EBADMSG;
    }

    for (size_t i = 0; error == 0 && i < count; i++) {
        offsets[i] = kf_get64(bytes + i * sizeof(int64_t));
    }

    free(bytes);

    return error == EFBIG ? EBADMSG : error;
}

static size_t
encode(uint8_t *bytes, const int64_t *offsets, size_t count)
{
    uint8_t *at = bytes;

    for (size_t i = 0; i < count; i++) {
        kf_give64(&at, offsets[i]);
    }

    kf_give32(&at, (int32_t) kf_crc32c(0, bytes, at - bytes));

    return at - bytes;
}

int
kf_offsets_save(int folder, const char *name, const int64_t *offsets, size_t count)
{
    uint8_t bytes[MAX_SIZE];
    int     error = kf_file_replace(folder, name, bytes, encode(bytes, offsets, count));

    return error ? error : kf_file_sync(folder);
}

int
kf_offsets_note(int folder, const char *name, const int64_t *offsets, size_t count)
{
    uint8_t bytes[MAX_SIZE];

    return kf_file_swap(folder, name, bytes, encode(bytes, offsets, count));
}

void
kf_bounds_raise(kf_bounds_t *bounds, const kf_bounds_t *to)
{
    bounds->log_start_offset = MAX(bounds->log_start_offset, to->log_start_offset);
    bounds->first_segment = MAX(bounds->first_segment, to->first_segment);
    bounds->cleaned_offset = MAX(bounds->cleaned_offset, to->cleaned_offset);
    bounds->sparse_offset = MAX(bounds->sparse_offset, to->sparse_offset);
}

int
kf_bounds_read(int folder, kf_bounds_t *bounds)
{
    int64_t saved[MAX_OFFSETS];
    int     error = kf_offsets_read(folder, KF_BOUNDS_FILE, saved, MAX_OFFSETS);

    if (error == 0) {
        kf_bounds_raise(bounds, &(kf_bounds_t){saved[0], saved[1], saved[2], saved[3]});
    }

    return error == ENOENT ? 0 : error;
}

int
kf_bounds_save(int folder, const kf_bounds_t *bounds)
{
    int64_t offsets[MAX_OFFSETS] = {bounds->log_start_offset, bounds->first_segment,
                                    bounds->cleaned_offset, bounds->sparse_offset};

    return kf_offsets_save(folder, KF_BOUNDS_FILE, offsets, MAX_OFFSETS);
}
