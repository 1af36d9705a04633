/*
 * lz4: exactly one frame of independent blocks.
 *
 * The frame is walked here because liblz4's reader allocates the block size that a header
 * declares, takes frames that the Java client cannot read, and refuses the header
 * checksum of message format 0.
 */

#include "compress_codecs.h"

#include <endian.h>
#include <lz4.h>
#include <lz4frame.h>
#include <lz4hc.h>
#include <string.h>
#include <xxhash.h>

#define FRAME_MAGIC 0x184D2204
#define WORD_SIZE   4

/* The descriptor's first byte.  The others of its bits are reserved or a dictionary. */
#define FLAG_VERSION_1        0x40
#define FLAG_INDEPENDENT      0x20
#define FLAG_BLOCK_CHECKSUM   0x10
#define FLAG_CONTENT_SIZE     0x08
#define FLAG_CONTENT_CHECKSUM 0x04
#define OPTIONAL_FLAGS        (FLAG_BLOCK_CHECKSUM | FLAG_CONTENT_SIZE | FLAG_CONTENT_CHECKSUM)

#define BLOCK_STORED 0x80000000U

/* Each further byte of a match's length adds at most this much. */
#define MAX_EXPANSION 255

/* The level at which Kafka uses the fast compressor; any other selects the thorough. */
#define KAFKA_DEFAULT_LEVEL 9

typedef struct {
    const uint8_t *at;
    const uint8_t *end;
    uint8_t        flags;
    size_t         max_block_bytes;
    uint64_t       content_size; /* 0 if unknown */
} frame_t;

static const uint8_t *
take(frame_t *frame, size_t len)
{
    if (len > (size_t) (frame->end - frame->at)) {
        return NULL;
    }

    frame->at += len;
    return frame->at - len;
}

static bool
take_word(frame_t *frame, uint32_t *word)
{
    const uint8_t *from = take(frame, WORD_SIZE);

    if (from == NULL) {
        return false;
    }

    memcpy(word, from, WORD_SIZE);
    *word = le32toh(*word);
    return true;
}

static bool
take_checksum(frame_t *frame, const uint8_t *data, size_t len)
{
    uint32_t stored;

    return take_word(frame, &stored) && stored == XXH32(data, len, 0);
}

static bool
read_header(frame_t *frame, bool check)
{
    uint32_t magic, low = 0, high = 0;

    if (!take_word(frame, &magic) || magic != FRAME_MAGIC) {
        return false;
    }

    const uint8_t *descriptor = take(frame, 2);

    /* The second byte holds a number from 4 (64 KB) to 7 (4 MB) in its upper half. */
    if (descriptor == NULL
        || (descriptor[0] & ~OPTIONAL_FLAGS) != (FLAG_VERSION_1 | FLAG_INDEPENDENT)
        || (descriptor[1] & ~0x30) != 0x40) {
        return false;
    }

    frame->flags = descriptor[0];
    frame->max_block_bytes = (size_t) 1 << (8 + 2 * (descriptor[1] >> 4));

    if ((frame->flags & FLAG_CONTENT_SIZE)
        && !(take_word(frame, &low) && take_word(frame, &high))) {
        return false;
    }

    frame->content_size = (uint64_t) high << 32 | low;

    uint8_t        hash = XXH32(descriptor, (size_t) (frame->at - descriptor), 0) >> 8;
    const uint8_t *stored = take(frame, 1);

    return stored != NULL && (!check || *stored == hash);
}

static kf_inflate_status_t
copy_block(const uint8_t *block, size_t len, size_t max_bytes, kf_buffer_t *out)
{
    if (len > max_bytes - out->len) {
        return KF_INFLATE_OVER_LIMIT;
    }

    if (!kf_buffer_reserve_within(out, len, max_bytes)) {
        return KF_INFLATE_NO_MEMORY;
    }

    memcpy(out->data + out->len, block, len);
    out->len += len;
    return KF_INFLATE_OK;
}

static kf_inflate_status_t
inflate_block(const frame_t *frame, const uint8_t *block, size_t len, size_t max_bytes,
              kf_buffer_t *out)
{
    size_t allowed = max_bytes + 1 - out->len;
    size_t possible = kf_lesser_size(frame->max_block_bytes, len * MAX_EXPANSION);
    int    room = (int) kf_lesser_size(possible, allowed);

    if (!kf_buffer_reserve_within(out, (size_t) room, max_bytes + 1)) {
        return KF_INFLATE_NO_MEMORY;
    }

    const char *from = (const char *) block;
    char       *to = (char *) out->data + out->len;
    int         size = LZ4_decompress_safe(from, to, (int) len, room);

    /* liblz4 reports a lack of room and damage alike. */
    if (size < 0 && allowed <= possible
        && LZ4_decompress_safe_partial(from, to, (int) len, room, room) == room) {
        size = room;
    }

    if (size <= 0) {
        return KF_INFLATE_CORRUPT;
    }

    out->len += (size_t) size;
    return out->len > max_bytes ? KF_INFLATE_OVER_LIMIT : KF_INFLATE_OK;
}

static kf_inflate_status_t
read_blocks(frame_t *frame, size_t max_bytes, kf_buffer_t *out)
{
    uint32_t word;

    while (take_word(frame, &word)) {
        if (word == 0) {
            return KF_INFLATE_OK;
        }

        size_t         len = word & ~BLOCK_STORED;
        const uint8_t *block = take(frame, len);

        /* The Java client takes an empty block for the end, and liblz4 does not. */
        if (block == NULL || len == 0 || len > frame->max_block_bytes
            || ((frame->flags & FLAG_BLOCK_CHECKSUM)
                && !take_checksum(frame, block, len))) {
            break;
        }

        kf_inflate_status_t status =
            word & BLOCK_STORED ? copy_block(block, len, max_bytes, out)
                                : inflate_block(frame, block, len, max_bytes, out);

        if (status != KF_INFLATE_OK) {
            return status;
        }
    }

    return KF_INFLATE_CORRUPT;
}

kf_inflate_status_t
kf_lz4_inflate(const uint8_t *in, size_t len, bool check_header, size_t max_bytes,
               kf_buffer_t *out)
{
    frame_t frame = {.at = in, .end = in + len};

    if (!read_header(&frame, check_header)) {
        return KF_INFLATE_CORRUPT;
    }

    kf_inflate_status_t status = read_blocks(&frame, max_bytes, out);

    if (status != KF_INFLATE_OK) {
        return status;
    }

    /* The Java client skips these checks, but librdkafka and kafka-python make them. */
    if (((frame.flags & FLAG_CONTENT_CHECKSUM)
         && !take_checksum(&frame, out->data, out->len))
        || (frame.content_size != 0 && frame.content_size != out->len)
        || frame.at != frame.end) {
        return KF_INFLATE_CORRUPT;
    }

    return KF_INFLATE_OK;
}

bool
kf_lz4_deflate(const uint8_t *in, size_t len, int level, kf_buffer_t *out)
{
    LZ4F_preferences_t preferences = {
        .frameInfo = {.blockSizeID = LZ4F_max64KB, .blockMode = LZ4F_blockIndependent},
    };

    if (level != 0 && level != KAFKA_DEFAULT_LEVEL) {
        preferences.compressionLevel =
            level < LZ4HC_CLEVEL_MIN ? LZ4HC_CLEVEL_MIN : level;
    }

    size_t bound = LZ4F_compressFrameBound(len, &preferences);

    if (!kf_buffer_reserve(out, bound)) {
        return false;
    }

    size_t size = LZ4F_compressFrame(out->data + out->len, bound, in, len, &preferences);

    if (LZ4F_isError(size)) {
        return false;
    }

    out->len += size;
    return true;
}
