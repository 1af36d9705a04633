/*
 * snappy: one raw block, or the xerial framing, which is a header and then blocks that
 * each follow a big-endian length.  Both are read, and the second is written.
 */

#include "compress_codecs.h"

#include <snappy-c.h>

#include "bytes.h"

#define XERIAL_MAGIC_SIZE 8
#define LENGTH_SIZE       4
#define CHUNK_BYTES       ((size_t) 32 << 10)

/* The densest element spends 3 bytes on a copy of 64. */
#define MAX_EXPANSION 22

/* The magic and two versions.  kafka-python knows the framing by all 16 bytes. */
static const uint8_t xerial_header[] = {0x82, 'S', 'N', 'A', 'P', 'P', 'Y', 0,
                                        0,    0,   0,   1,   0,   0,   0,   1};

static kf_inflate_status_t
inflate_block(const uint8_t *in, size_t len, size_t max_bytes, kf_buffer_t *out)
{
    size_t size;

    if (snappy_uncompressed_length((const char *) in, len, &size) != SNAPPY_OK
        || size == 0 || size / MAX_EXPANSION > len) {
        return KF_INFLATE_CORRUPT;
    }

    if (size > max_bytes - out->len) {
        return KF_INFLATE_OVER_LIMIT;
    }

    if (!kf_buffer_reserve_within(out, size, max_bytes)) {
        return KF_INFLATE_NO_MEMORY;
    }

    char *to = (char *) out->data + out->len;

    out->len += size;

    return snappy_uncompress((const char *) in, len, to, &size) == SNAPPY_OK
               ? KF_INFLATE_OK
               : KF_INFLATE_CORRUPT;
}

kf_inflate_status_t
kf_snappy_inflate(const uint8_t *in, size_t len, size_t max_bytes, kf_buffer_t *out)
{
    if (len < sizeof(xerial_header)
        || memcmp(in, xerial_header, XERIAL_MAGIC_SIZE) != 0) {
        return inflate_block(in, len, max_bytes, out);
    }

    if (memcmp(in, xerial_header, sizeof(xerial_header)) != 0) {
        return KF_INFLATE_CORRUPT;
    }

    for (size_t at = sizeof(xerial_header); at < len;) {
        if (len - at < LENGTH_SIZE) {
            return KF_INFLATE_CORRUPT;
        }

        size_t size = (uint32_t) kf_get32(in + at);

        at += LENGTH_SIZE;

        if (size > len - at) {
            return KF_INFLATE_CORRUPT;
        }

        kf_inflate_status_t status = inflate_block(in + at, size, max_bytes, out);

        if (status != KF_INFLATE_OK) {
            return status;
        }

        at += size;
    }

    return KF_INFLATE_OK;
}

bool
kf_snappy_deflate(const uint8_t *in, size_t len, kf_buffer_t *out)
{
    if (!kf_deflate(KF_CODEC_NONE, NULL, xerial_header, sizeof(xerial_header), out)) {
        return false;
    }

    for (size_t at = 0; at < len; at += CHUNK_BYTES) {
        size_t chunk = kf_lesser_size(len - at, CHUNK_BYTES);
        size_t size = snappy_max_compressed_length(chunk);

        if (!kf_buffer_reserve(out, LENGTH_SIZE + size)) {
            return false;
        }

        char *to = (char *) out->data + out->len;

        if (snappy_compress((const char *) in + at, chunk, to + LENGTH_SIZE, &size)
            != SNAPPY_OK) {
            return false;
        }

        kf_put32(to, (int32_t) size);
        out->len += LENGTH_SIZE + size;
    }

    return true;
}
