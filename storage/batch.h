/*
 * The header of a record batch (message format v2), which is the same on the wire and in
 * a segment.  Pure functions: any thread may call them.
 */

#ifndef KF_BATCH_H
#define KF_BATCH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KF_BATCH_HEADER_SIZE 61
#define KF_NO_TIMESTAMP      (-1)
#define KF_NO_PRODUCER_ID    (-1)

/*
 * Where an entry of any message format has its length and its magic.  The length counts
 * what follows the KF_BATCH_PREFIX_SIZE bytes of offset and length.
 */
#define KF_BATCH_LENGTH_AT   8
#define KF_BATCH_PREFIX_SIZE 12
#define KF_BATCH_MAGIC_AT    16
#define KF_BATCH_MAGIC       2

typedef enum {
    KF_CODEC_NONE,
    KF_CODEC_GZIP,
    KF_CODEC_SNAPPY,
    KF_CODEC_LZ4,
    KF_CODEC_ZSTD
} kf_codec_t;

/* Bits of `attributes`. */
#define KF_BATCH_CODEC_MASK     0x07
#define KF_BATCH_APPEND_TIME    0x08
#define KF_BATCH_TRANSACTIONAL  0x10
#define KF_BATCH_CONTROL        0x20
#define KF_BATCH_DELETE_HORIZON 0x40

typedef struct {
    int64_t  base_offset;
    uint32_t size; /* of the whole batch, header included */
    int32_t  leader_epoch;
    uint32_t crc;
    int16_t  attributes;
    int32_t  last_offset_delta;
    int64_t  base_timestamp;
    int64_t  max_timestamp;
    int64_t  producer_id;
    int16_t  producer_epoch;
    int32_t  base_sequence;
    int32_t  record_count;
} kf_batch_t;

/*
 * Reads KF_BATCH_HEADER_SIZE bytes.  False if they cannot start a batch: another magic, a
 * size below the header's or above INT32_MAX, a negative base offset or last offset
 * delta, or a last offset that leaves no room for the next.
 */
bool kf_batch_parse(const uint8_t *header, kf_batch_t *batch);

/* Reads the fields of a header, whatever they hold. */
void kf_batch_decode(const uint8_t *header, kf_batch_t *batch);

/*
 * Writes `batch` as the header of the `batch->size` bytes at `bytes`, with a checksum to
 * match, which it also leaves in `batch->crc`.
 */
void kf_batch_seal(uint8_t *bytes, kf_batch_t *batch);

/* Whether the checksum in the header matches the `batch->size` bytes at `bytes`. */
bool kf_batch_intact(const uint8_t *bytes, const kf_batch_t *batch);

/* Sets the two fields that the log assigns.  The checksum does not cover them. */
void kf_batch_place(uint8_t *bytes, int64_t base_offset, int32_t leader_epoch);

/* CRC-32C.  Start with 0; pass a result back in to go on with more bytes. */
uint32_t kf_crc32c(uint32_t crc, const void *bytes, size_t len);

static inline int64_t
kf_batch_last_offset(const kf_batch_t *batch)
{
    return batch->base_offset + batch->last_offset_delta;
}

static inline bool
kf_batch_is_control(const kf_batch_t *batch)
{
    return batch->attributes & KF_BATCH_CONTROL;
}

/* Whether it opens or continues a transaction. */
static inline bool
kf_batch_is_transactional_data(const kf_batch_t *batch)
{
    return (batch->attributes & (KF_BATCH_TRANSACTIONAL | KF_BATCH_CONTROL))
               == KF_BATCH_TRANSACTIONAL
           && batch->producer_id > KF_NO_PRODUCER_ID;
}

/* Above KF_CODEC_ZSTD if the attributes name no known codec. */
static inline kf_codec_t
kf_batch_codec(const kf_batch_t *batch)
{
    return (kf_codec_t) (batch->attributes & KF_BATCH_CODEC_MASK);
}

#endif
