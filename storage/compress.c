#include "compress_codecs.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define SPARE_MAX_BYTES    ((size_t) 2 << 20)
#define INFLATE_STEP_BYTES ((size_t) 64 << 10)

static pthread_once_t key_once = PTHREAD_ONCE_INIT;
static pthread_key_t  key;
static bool           have_key;

static void
free_codecs(void *data)
{
    kf_codecs_t *codecs = data;

    if (codecs->gzip_ready) {
        inflateEnd(&codecs->gzip);
    }

    ZSTD_freeDCtx(codecs->zstd);
    free(codecs->spare.data);
    free(codecs);
}

static void
make_key(void)
{
    have_key = pthread_key_create(&key, free_codecs) == 0;
}

static kf_codecs_t *
kept_codecs(void)
{
    pthread_once(&key_once, make_key);

    return have_key ? pthread_getspecific(key) : NULL;
}

kf_codecs_t *
kf_codecs(void)
{
    kf_codecs_t *codecs = kept_codecs();

    if (codecs != NULL || !have_key) {
        return codecs;
    }

    codecs = calloc(1, sizeof(*codecs));

    if (codecs != NULL && pthread_setspecific(key, codecs) != 0) {
        free(codecs);
        return NULL;
    }

    return codecs;
}

void
kf_codecs_release(void)
{
    kf_codecs_t *codecs = kept_codecs();

    if (codecs != NULL) {
        pthread_setspecific(key, NULL);
        free_codecs(codecs);
    }
}

bool
kf_buffer_reserve_within(kf_buffer_t *buffer, size_t more, size_t ceiling)
{
    if (more <= buffer->capacity - buffer->len) {
        return true;
    }

    if (more > SIZE_MAX / 2 - buffer->len) {
        return false;
    }

    size_t needed = buffer->len + more;
    size_t doubled = kf_lesser_size(buffer->capacity * 2, ceiling);
    size_t capacity = doubled > needed ? doubled : needed;

    uint8_t *data = realloc(buffer->data, capacity);

    if (data == NULL) {
        return false;
    }

    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

bool
kf_buffer_reserve(kf_buffer_t *buffer, size_t more)
{
    return kf_buffer_reserve_within(buffer, more, SIZE_MAX / 2);
}

kf_buffer_t
kf_buffer_borrow(void)
{
    kf_codecs_t *codecs = kept_codecs();
    kf_buffer_t  buffer = {0};

    if (codecs != NULL) {
        buffer = codecs->spare;
        buffer.len = 0;
        buffer.joined = false;
        codecs->spare = (kf_buffer_t){0};
    }

    return buffer;
}

void
kf_buffer_return(kf_buffer_t *buffer)
{
    if (buffer->data == NULL) {
        return;
    }

    kf_codecs_t *codecs = buffer->capacity <= SPARE_MAX_BYTES ? kf_codecs() : NULL;

    if (codecs != NULL && codecs->spare.data == NULL) {
        codecs->spare = *buffer;
    } else {
        free(buffer->data);
    }

    *buffer = (kf_buffer_t){0};
}

size_t
kf_inflate_room(kf_buffer_t *out, size_t max_bytes)
{
    size_t allowed = max_bytes + 1 - out->len;
    size_t step = kf_lesser_size(allowed, INFLATE_STEP_BYTES);

    if (out->len == out->capacity
        && !kf_buffer_reserve_within(out, step, max_bytes + 1)) {
        return 0;
    }

    return kf_lesser_size(out->capacity - out->len, allowed);
}

kf_inflate_status_t
kf_inflate(kf_codec_t codec, int magic, const uint8_t *in, size_t len, size_t max_bytes,
           kf_buffer_t *out)
{
    /* No batch holds more, and the libraries count in ints. */
    max_bytes = kf_lesser_size(max_bytes, INT32_MAX - KF_BATCH_HEADER_SIZE);

    if (len > INT32_MAX) {
        return KF_INFLATE_CORRUPT;
    }

    switch (codec) {
    case KF_CODEC_GZIP:
        return kf_gzip_inflate(in, len, max_bytes, out);
    case KF_CODEC_SNAPPY:
        return kf_snappy_inflate(in, len, max_bytes, out);
    case KF_CODEC_LZ4:
        return kf_lz4_inflate(in, len, magic > 0, max_bytes, out);
    case KF_CODEC_ZSTD:
        return kf_zstd_inflate(in, len, max_bytes, out);
    default:
        return KF_INFLATE_CORRUPT;
    }
}

const char *
kf_inflate_problem(kf_codec_t codec)
{
    switch (codec) {
    case KF_CODEC_GZIP:
        return "the compressed records are not sound gzip";
    case KF_CODEC_SNAPPY:
        return "the compressed records are not sound snappy, raw or in xerial framing";
    case KF_CODEC_LZ4:
        return "the compressed records are not one sound lz4 frame of independent blocks";
    case KF_CODEC_ZSTD:
        return "the compressed records are not sound zstd with a window of at "
               "most 128 MiB";
    default:
        return "the records name an unknown compression codec";
    }
}

static bool
copy(const uint8_t *in, size_t len, kf_buffer_t *out)
{
    if (len == 0) {
        return true;
    }

    if (!kf_buffer_reserve(out, len)) {
        return false;
    }

    memcpy(out->data + out->len, in, len);
    out->len += len;
    return true;
}

bool
kf_deflate(kf_codec_t codec, const kf_codec_levels_t *levels, const uint8_t *in,
           size_t len, kf_buffer_t *out)
{
    kf_codec_levels_t level = levels ? *levels : (kf_codec_levels_t){0};

    switch (codec) {
    case KF_CODEC_GZIP:
        return kf_gzip_deflate(in, len, level.gzip, out);
    case KF_CODEC_SNAPPY:
        return kf_snappy_deflate(in, len, out);
    case KF_CODEC_LZ4:
        return kf_lz4_deflate(in, len, level.lz4, out);
    case KF_CODEC_ZSTD:
        return kf_zstd_deflate(in, len, level.zstd, out);
    default:
        return copy(in, len, out);
    }
}
