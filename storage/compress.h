/*
 * Kafka's four compression codecs, in the framings that its clients can read.
 *
 * Any thread may call.  Each thread keeps its own decompression contexts and one spare
 * buffer, a few MiB at most, from first use until it exits or calls kf_codecs_release().
 */

#ifndef KF_COMPRESS_H
#define KF_COMPRESS_H

#include "batch.h"

/* A growing run of bytes from malloc.  All zeros is an empty one. */
typedef struct {
    uint8_t *data;
    size_t   len;
    size_t   capacity;
    bool joined; /* kf_inflate() filled it from several frames; some clients read one */
} kf_buffer_t;

/* compression.gzip.level and its kin.  0 stands for Kafka's default. */
typedef struct {
    int gzip; /* 1 to 9, or -1 */
    int lz4;  /* 1 to 17 */
    int zstd; /* -131072 to 22 */
} kf_codec_levels_t;

typedef enum {
    KF_INFLATE_OK,
    KF_INFLATE_CORRUPT, /* damaged, or in a form that some client cannot read */
    KF_INFLATE_OVER_LIMIT,
    KF_INFLATE_NO_MEMORY
} kf_inflate_status_t;

/* Makes room for `more` bytes after `len`.  False, with nothing changed, if it cannot. */
bool kf_buffer_reserve(kf_buffer_t *buffer, size_t more);

/* The calling thread's spare buffer, emptied, or a new one while that is on loan. */
kf_buffer_t kf_buffer_borrow(void);

/* Keeps the memory as the calling thread's spare, or frees it.  Zeroes `buffer`. */
void kf_buffer_return(kf_buffer_t *buffer);

/*
 * Decompresses all of `in` into `out`, which must be empty, and stops at `max_bytes`.
 * Memory follows the lesser of `max_bytes` and what the input can really hold, whatever
 * sizes it declares.  After a failure `out->len` is the work done.  `codec` is not
 * KF_CODEC_NONE.  `magic` is the format of the enclosing message: writers of format 0
 * got the checksum of the lz4 header wrong.
 */
kf_inflate_status_t kf_inflate(kf_codec_t codec, int magic, const uint8_t *in, size_t len,
                               size_t max_bytes, kf_buffer_t *out);

/* A static message for KF_INFLATE_CORRUPT that says what the codec's data must be. */
const char *kf_inflate_problem(kf_codec_t codec);

/*
 * Appends the compressed form of `in`, at most INT32_MAX bytes, to `out`; KF_CODEC_NONE
 * copies.  `levels` may be NULL.  False when memory runs out.
 */
bool kf_deflate(kf_codec_t codec, const kf_codec_levels_t *levels, const uint8_t *in,
                size_t len, kf_buffer_t *out);

/* Frees what the calling thread keeps between calls.  The next call allocates anew. */
void kf_codecs_release(void);

#endif
