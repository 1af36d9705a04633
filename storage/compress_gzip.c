/* gzip.  Several members are `joined`: librdkafka reads no further than the first. */

#include "compress_codecs.h"

#define GZIP_WINDOW_BITS (MAX_WBITS + 16) /* zlib's way to ask for the gzip wrapper */
#define MEMORY_LEVEL     8

static z_stream *
fresh_stream(void)
{
    kf_codecs_t *codecs = kf_codecs();

    if (codecs == NULL) {
        return NULL;
    }

    if (codecs->gzip_ready) {
        inflateReset(&codecs->gzip);
    } else {
        codecs->gzip_ready = inflateInit2(&codecs->gzip, GZIP_WINDOW_BITS) == Z_OK;
    }

    return codecs->gzip_ready ? &codecs->gzip : NULL;
}

kf_inflate_status_t
kf_gzip_inflate(const uint8_t *in, size_t len, size_t max_bytes, kf_buffer_t *out)
{
    z_stream *stream = fresh_stream();
    int       result;

    if (stream == NULL) {
        return KF_INFLATE_NO_MEMORY;
    }

    stream->next_in = (Bytef *) in;
    stream->avail_in = (uInt) len;

    do {
        size_t room = kf_inflate_room(out, max_bytes);

        if (room == 0) {
            return KF_INFLATE_NO_MEMORY;
        }

        stream->next_out = out->data + out->len;
        stream->avail_out = (uInt) room;

        /* With Z_FINISH, output that fits at once is not copied to zlib's window too. */
        result = inflate(stream, Z_FINISH);
        out->len += room - stream->avail_out;

        if (out->len > max_bytes) {
            return KF_INFLATE_OVER_LIMIT;
        }

        if (result == Z_STREAM_END && stream->avail_in > 0) {
            out->joined = true;
            result = inflateReset(stream);
        }
    } while (result == Z_OK || (result == Z_BUF_ERROR && stream->avail_out == 0));

    if (result == Z_MEM_ERROR) {
        return KF_INFLATE_NO_MEMORY;
    }

    return result == Z_STREAM_END ? KF_INFLATE_OK : KF_INFLATE_CORRUPT;
}

bool
kf_gzip_deflate(const uint8_t *in, size_t len, int level, kf_buffer_t *out)
{
    z_stream stream = {.next_in = (Bytef *) in, .avail_in = (uInt) len};

    if (deflateInit2(&stream, level == 0 ? Z_DEFAULT_COMPRESSION : level, Z_DEFLATED,
                     GZIP_WINDOW_BITS, MEMORY_LEVEL, Z_DEFAULT_STRATEGY)
        != Z_OK) {
        return false;
    }

    size_t bound = deflateBound(&stream, len);
    bool   done = kf_buffer_reserve(out, bound);

    if (done) {
        stream.next_out = out->data + out->len;
        stream.avail_out = (uInt) bound;
        done = deflate(&stream, Z_FINISH) == Z_STREAM_END;
        out->len += stream.total_out;
    }

    deflateEnd(&stream);
    return done;
}
