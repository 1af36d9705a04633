/*
 * What compress.c and the file of each codec share.  The contracts are those of
 * kf_inflate() and kf_deflate(), for one codec.
 */

#ifndef KF_COMPRESS_CODECS_H
#define KF_COMPRESS_CODECS_H

#include <zlib.h>
#include <zstd.h>

#include "compress.h"

/* What one thread keeps between calls.  Each part is made on its first use. */
typedef struct {
    kf_buffer_t spare;
    z_stream    gzip;
    bool        gzip_ready;
    ZSTD_DCtx  *zstd;
} kf_codecs_t;

/* The calling thread's, or NULL when memory runs out. */
kf_codecs_t *kf_codecs(void);

/* As kf_buffer_reserve(), but takes no slack beyond a capacity of `ceiling`. */
bool kf_buffer_reserve_within(kf_buffer_t *buffer, size_t more, size_t ceiling);

/*
 * Room for the next step of a streaming decoder, or 0 when memory runs out.  It reaches
 * one byte past `max_bytes`, which tells output that fits exactly from output that does
 * not.
 */
size_t kf_inflate_room(kf_buffer_t *out, size_t max_bytes);

kf_inflate_status_t kf_gzip_inflate(const uint8_t *in, size_t len, size_t max_bytes,
                                    kf_buffer_t *out);
kf_inflate_status_t kf_snappy_inflate(const uint8_t *in, size_t len, size_t max_bytes,
                                      kf_buffer_t *out);
kf_inflate_status_t kf_lz4_inflate(const uint8_t *in, size_t len, bool check_header,
                                   size_t max_bytes, kf_buffer_t *out);
kf_inflate_status_t kf_zstd_inflate(const uint8_t *in, size_t len, size_t max_bytes,
                                    kf_buffer_t *out);

bool kf_gzip_deflate(const uint8_t *in, size_t len, int level, kf_buffer_t *out);
bool kf_snappy_deflate(const uint8_t *in, size_t len, kf_buffer_t *out);
bool kf_lz4_deflate(const uint8_t *in, size_t len, int level, kf_buffer_t *out);
bool kf_zstd_deflate(const uint8_t *in, size_t len, int level, kf_buffer_t *out);

static inline size_t
kf_lesser_size(size_t a, size_t b)
{
    return a < b ? a : b;
}

#endif
