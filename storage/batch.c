#include "batch.h"

#include <isa-l/crc.h>
#include <limits.h>

#include "bytes.h"

enum {
    BASE_OFFSET_AT = 0,
    LEADER_EPOCH_AT = 12,
    CRC_AT = 17,
    ATTRIBUTES_AT = 21, /* the checksum covers everything from here on */
    LAST_OFFSET_DELTA_AT = 23,
    BASE_TIMESTAMP_AT = 27,
    MAX_TIMESTAMP_AT = 35,
    PRODUCER_ID_AT = 43,
    PRODUCER_EPOCH_AT = 51,
    BASE_SEQUENCE_AT = 53,
    RECORD_COUNT_AT = 57
};

uint32_t
kf_crc32c(uint32_t crc, const void *bytes, size_t len)
{
    unsigned char *at = (unsigned char *) bytes;

    /* ISA-L takes an int for the length and leaves both inversions to its caller. */
    crc = ~crc;

    while (len > 0) {
        int step = len > INT_MAX ? INT_MAX : (int) len;

        crc = crc32_iscsi(at, step, crc);
        at += step;
        len -= (size_t) step;
    }

    return ~crc;
}

static uint32_t
checksum(const uint8_t *bytes, const kf_batch_t *batch)
{
    return kf_crc32c(0, bytes + ATTRIBUTES_AT, batch->size - ATTRIBUTES_AT);
}

void
kf_batch_decode(const uint8_t *header, kf_batch_t *batch)
{
    *batch = (kf_batch_t){
        .base_offset = kf_get64(header + BASE_OFFSET_AT),
        .size = (uint32_t) kf_get32(header + KF_BATCH_LENGTH_AT) + KF_BATCH_PREFIX_SIZE,
        .leader_epoch = kf_get32(header + LEADER_EPOCH_AT),
        .crc = (uint32_t) kf_get32(header + CRC_AT),
        .attributes = kf_get16(header + ATTRIBUTES_AT),
        .last_offset_delta = kf_get32(header + LAST_OFFSET_DELTA_AT),
        .base_timestamp = kf_get64(header + BASE_TIMESTAMP_AT),
        .max_timestamp = kf_get64(header + MAX_TIMESTAMP_AT),
        .producer_id = kf_get64(header + PRODUCER_ID_AT),
        .producer_epoch = kf_get16(header + PRODUCER_EPOCH_AT),
        .base_sequence = kf_get32(header + BASE_SEQUENCE_AT),
        .record_count = kf_get32(header + RECORD_COUNT_AT),
    };
}

bool
kf_batch_parse(const uint8_t *header, kf_batch_t *batch)
{
    kf_batch_decode(header, batch);

    /* A negative length gives a size above INT32_MAX, or wraps to less than a header. */
    return header[KF_BATCH_MAGIC_AT] == KF_BATCH_MAGIC
           && batch->size >= KF_BATCH_HEADER_SIZE && batch->size <= INT32_MAX
           && batch->base_offset >= 0 && batch->last_offset_delta >= 0
           && batch->base_offset < INT64_MAX - batch->last_offset_delta;
}

void
kf_batch_seal(uint8_t *bytes, kf_batch_t *batch)
{
    kf_batch_place(bytes, batch->base_offset, batch->leader_epoch);
    kf_put32(bytes + KF_BATCH_LENGTH_AT, (int32_t) (batch->size - KF_BATCH_PREFIX_SIZE));
    bytes[KF_BATCH_MAGIC_AT] = KF_BATCH_MAGIC;
    kf_put16(bytes + ATTRIBUTES_AT, batch->attributes);
    kf_put32(bytes + LAST_OFFSET_DELTA_AT, batch->last_offset_delta);
    kf_put64(bytes + BASE_TIMESTAMP_AT, batch->base_timestamp);
    kf_put64(bytes + MAX_TIMESTAMP_AT, batch->max_timestamp);
    kf_put64(bytes + PRODUCER_ID_AT, batch->producer_id);
    kf_put16(bytes + PRODUCER_EPOCH_AT, batch->producer_epoch);
    kf_put32(bytes + BASE_SEQUENCE_AT, batch->base_sequence);
    kf_put32(bytes + RECORD_COUNT_AT, batch->record_count);

    batch->crc = checksum(bytes, batch);
    kf_put32(bytes + CRC_AT, (int32_t) batch->crc);
}

bool
kf_batch_intact(const uint8_t *bytes, const kf_batch_t *batch)
{
    return checksum(bytes, batch) == batch->crc;
}

void
kf_batch_place(uint8_t *bytes, int64_t base_offset, int32_t leader_epoch)
{
    kf_put64(bytes + BASE_OFFSET_AT, base_offset);
    kf_put32(bytes + LEADER_EPOCH_AT, leader_epoch);
}
