#include "controller/quorum_layout.h"

#include <endian.h>
#include <isa-l/crc.h>
#include <stdlib.h>
#include <string.h>

#include "storage/batch.h"
#include "storage/bytes.h"

/*
 * A segment, in little-endian: an 8-byte format, then batches.  A batch is a checksum of
 * its header, a checksum of its data, the header and the data.  The header is an 8-byte
 * count and 16 bytes for each entry: its term, its type, 3 unused and its length.
 */
#define SEGMENT_FORMAT    1
#define FORMAT_SIZE       8
#define CHECKSUMS_SIZE    8
#define COUNT_SIZE        8
#define ENTRY_HEADER_SIZE 16
#define TERM_SIZE         8
#define MEMBERS_TYPE      3

static uint64_t
little_endian(const uint8_t *bytes, size_t size)
{
    uint64_t value = 0;

    memcpy(&value, bytes, size);

    return le64toh(value);
}

/* libraft's CRC-32 is the IEEE polynomial, unreflected and without the inversions. */
static bool
matches(const uint8_t *checksum, const uint8_t *bytes, size_t len)
{
    return little_endian(checksum, 4) == (uint32_t) ~crc32_ieee(UINT32_MAX, bytes, len);
}

/* The size of the sound batch at `batch`, or 0.  Adds its entries to `*entries`. */
static size_t
measure_batch(const uint8_t *batch, size_t room, uint64_t *entries)
{
    if (room < CHECKSUMS_SIZE + COUNT_SIZE) {
        return 0;
    }

    const uint8_t *header = batch + CHECKSUMS_SIZE;
    uint64_t       count = little_endian(header, COUNT_SIZE);
    uint64_t       data_size = 0;

    room -= CHECKSUMS_SIZE;

    if (count == 0 || count > (room - COUNT_SIZE) / ENTRY_HEADER_SIZE) {
        return 0;
    }

    size_t header_size = COUNT_SIZE + count * ENTRY_HEADER_SIZE;

    for (size_t i = 1; i <= count; i++) {
        data_size += little_endian(header + COUNT_SIZE + i * ENTRY_HEADER_SIZE - 4, 4);
    }

    if (!matches(batch, header, header_size) || data_size > room - header_size
        || !matches(batch + 4, header + header_size, data_size)) {
        return 0;
    }

    *entries += count;

    return CHECKSUMS_SIZE + header_size + data_size;
}

size_t
kf_quorum_measure(const uint8_t *bytes, size_t size, uint64_t *entries)
{
    size_t end = 0;

    *entries = 0;

    if (size >= FORMAT_SIZE && little_endian(bytes, FORMAT_SIZE) == SEGMENT_FORMAT) {
        for (size_t step = FORMAT_SIZE; step > 0;) {
            end += step;
            step = measure_batch(bytes + end, size - end, entries);
        }
    }

    return end;
}

bool
kf_quorum_begins_log(const uint8_t *bytes)
{
    const uint8_t *header = bytes + FORMAT_SIZE + CHECKSUMS_SIZE + COUNT_SIZE;

    return little_endian(header, TERM_SIZE) == 1 && header[TERM_SIZE] == MEMBERS_TYPE;
}

bool
kf_quorum_parse_mark(const uint8_t mark[KF_QUORUM_MARK_SIZE], uint64_t *index)
{
    *index = (uint64_t) kf_get64(mark);

    return *index == 0 || (uint32_t) kf_get32(mark + 8) == kf_crc32c(0, mark, 8);
}

bool
kf_quorum_snapshot_intact(const uint8_t *bytes, size_t size)
{
    if (size < KF_QUORUM_SNAPSHOT_HEADER_SIZE) {
        return false;
    }

    size_t len = size - KF_QUORUM_SNAPSHOT_HEADER_SIZE;

    return (uint64_t) kf_get64(bytes) == len
           && (uint32_t) kf_get32(bytes + 8)
                  == kf_crc32c(0, bytes + KF_QUORUM_SNAPSHOT_HEADER_SIZE, len);
}

bool
kf_quorum_parse_name(const char *name, const char *prefix, uint64_t *numbers,
                     size_t count)
{
    if (strncmp(name, prefix, strlen(prefix)) != 0) {
        return false;
    }

    name += strlen(prefix);

    for (size_t i = 0; i < count; i++) {
        char *end;

        numbers[i] = strtoull(name, &end, 10);

        if (end == name || *end != (i + 1 < count ? '-' : '\0')) {
            return false;
        }

        name = end + 1;
    }

    return true;
}
