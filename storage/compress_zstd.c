/*
 * zstd.  Several frames are `joined`: kafka-python reads no further than the first.  Each
 * goes through the streaming decoder, which the Java client uses and which is the
 * stricter.
 */

#include "compress_codecs.h"

#include <endian.h>
#include <string.h>
#include <zstd_errors.h>

/* A frame opens with the magic, a byte of flags and, unless they say so, the window. */
#define FLAGS_AT            4
#define WINDOW_AT           5
#define OPENING_SIZE        6
#define MAX_HEADER_SIZE     18
#define FLAG_SINGLE_SEGMENT 0x20

#define MAX_FRAMES                                                                       \
    64 /* in a batch: each may set up a window, however little it holds                  \
        */

#define BLOCK_HEADER_SIZE 3
#define BLOCK_RUN         1
#define BLOCK_COMPRESSED  2

#define WINDOW_BYTE(log) (((log) -10) << 3)
#define MAX_WINDOW_LOG   27 /* clients' decoders refuse more */

/* Enough for the 2 MiB window of the Java producer's default level. */
#define KEPT_CONTEXT_MAX_BYTES ((size_t) 3 << 20)

/*
 * The decoder allocates the window that a frame declares.  Output within `max_bytes`
 * cannot refer further back than that, so a window of that size decodes it the same.
 */
static bool
narrow_window(uint8_t *opening, size_t max_bytes)
{
    int log = ZSTD_BLOCKSIZELOG_MAX;

    if (opening[FLAGS_AT] & FLAG_SINGLE_SEGMENT) {
        return true; /* the window is the content size */
    }

    if (opening[WINDOW_AT] > WINDOW_BYTE(MAX_WINDOW_LOG)) {
        return false;
    }

    while (log < MAX_WINDOW_LOG && ((size_t) 1 << log) < max_bytes) {
        log++;
    }

    opening[WINDOW_AT] = (uint8_t) kf_lesser_size(opening[WINDOW_AT], WINDOW_BYTE(log));
    return true;
}

static size_t
header_size(const uint8_t *in)
{
    static const uint8_t dictionary_id_sizes[] = {0, 1, 2, 4};
    static const uint8_t content_size_sizes[] = {0, 2, 4, 8};

    uint8_t flags = in[FLAGS_AT];
    bool    single = flags & FLAG_SINGLE_SEGMENT;

    /* A single segment has no window, and a content size of at least one byte. */
    return OPENING_SIZE + dictionary_id_sizes[flags & 3] + content_size_sizes[flags >> 6]
           - (single && flags >> 6 != 0);
}

/*
 * A compressed block of no bytes is invalid.  Clients refuse it, but the streaming
 * decoder of libzstd 1.5 passes over it.
 */
static bool
has_hollow_block(const uint8_t *in, size_t len)
{
    size_t at = header_size(in);

    for (bool last = false; !last && at + BLOCK_HEADER_SIZE <= len;) {
        size_t header = in[at] | in[at + 1] << 8 | in[at + 2] << 16;
        size_t type = header >> 1 & 3;
        size_t size = header >> 3;

        if (type == BLOCK_COMPRESSED && size == 0) {
            return true;
        }

        last = header & 1;
        at += BLOCK_HEADER_SIZE + (type == BLOCK_RUN ? 1 : size);
    }

    return false;
}

/* Decodes all of `input`.  `ended` says whether the frame is complete. */
static kf_inflate_status_t
feed(ZSTD_DCtx *context, ZSTD_inBuffer input, size_t max_bytes, kf_buffer_t *out,
     bool *ended)
{
    for (;;) {
        size_t room = kf_inflate_room(out, max_bytes);

        if (room == 0) {
            return KF_INFLATE_NO_MEMORY;
        }

        ZSTD_outBuffer output = {out->data + out->len, room, 0};
        size_t         result = ZSTD_decompressStream(context, &output, &input);

        if (ZSTD_isError(result)) {
            return ZSTD_getErrorCode(result) == ZSTD_error_memory_allocation
                       ? KF_INFLATE_NO_MEMORY
                       : KF_INFLATE_CORRUPT;
        }

        out->len += output.pos;
        *ended = result == 0;

        if (out->len > max_bytes) {
            return KF_INFLATE_OVER_LIMIT;
        }

        if (*ended || output.pos < room) {
            return input.pos == input.size ? KF_INFLATE_OK : KF_INFLATE_CORRUPT;
        }
    }
}

/*
 * The header goes in whole.  In the call that completes one, libzstd takes the start of
 * that call's input for the start of the frame, and decodes any frame that is there.
 */
static kf_inflate_status_t
decode(ZSTD_DCtx *context, const uint8_t *in, size_t len, size_t max_bytes,
       kf_buffer_t *out)
{
    uint8_t header[MAX_HEADER_SIZE];
    size_t  size = kf_lesser_size(header_size(in), len);
    bool    ended = false;

    memcpy(header, in, size);

    if (!narrow_window(header, max_bytes)) {
        return KF_INFLATE_CORRUPT;
    }

    ZSTD_inBuffer first = {header, size, 0};
    ZSTD_inBuffer rest = {in + size, len - size, 0};

    ZSTD_DCtx_reset(context, ZSTD_reset_session_only);

    kf_inflate_status_t status = feed(context, first, max_bytes, out, &ended);

    if (status == KF_INFLATE_OK) {
        status = feed(context, rest, max_bytes, out, &ended);
    }

    return status == KF_INFLATE_OK && !ended ? KF_INFLATE_CORRUPT : status;
}

static kf_inflate_status_t
inflate_frame(const uint8_t *in, size_t len, size_t max_bytes, kf_buffer_t *out)
{
    uint32_t magic = htole32(ZSTD_MAGICNUMBER);
    size_t   before = out->len;

    /* libzstd would also take skippable frames and the formats from before its 1.0. */
    if (len < OPENING_SIZE || memcmp(in, &magic, sizeof(magic)) != 0) {
        return KF_INFLATE_CORRUPT;
    }

    unsigned long long declared = ZSTD_getFrameContentSize(in, len);
    bool               sized = declared != ZSTD_CONTENTSIZE_UNKNOWN;

    if (declared == ZSTD_CONTENTSIZE_ERROR || has_hollow_block(in, len)) {
        return KF_INFLATE_CORRUPT;
    }

    if (sized && declared > max_bytes - before) {
        return KF_INFLATE_OVER_LIMIT;
    }

    kf_codecs_t *codecs = kf_codecs();

    if (codecs != NULL && codecs->zstd == NULL) {
        codecs->zstd = ZSTD_createDCtx();
    }

    if (codecs == NULL || codecs->zstd == NULL) {
        return KF_INFLATE_NO_MEMORY;
    }

    kf_inflate_status_t status = decode(codecs->zstd, in, len, max_bytes, out);

    if (ZSTD_sizeof_DCtx(codecs->zstd) > KEPT_CONTEXT_MAX_BYTES) {
        ZSTD_freeDCtx(codecs->zstd);
        codecs->zstd = NULL;
    }

    return status == KF_INFLATE_OK && sized && declared != out->len - before
               ? KF_INFLATE_CORRUPT
               : status;
}

kf_inflate_status_t
kf_zstd_inflate(const uint8_t *in, size_t len, size_t max_bytes, kf_buffer_t *out)
{
    for (int frames = 0; frames < MAX_FRAMES; frames++) {
        /* The decoder says what is wrong with a frame that has no size. */
        size_t size = kf_lesser_size(ZSTD_findFrameCompressedSize(in, len), len);
        kf_inflate_status_t status = inflate_frame(in, size, max_bytes, out);

        if (status != KF_INFLATE_OK || size == len) {
            return status;
        }

        out->joined = true;
        in += size;
        len -= size;
    }

    return KF_INFLATE_CORRUPT;
}

bool
kf_zstd_deflate(const uint8_t *in, size_t len, int level, kf_buffer_t *out)
{
    size_t bound = ZSTD_compressBound(len);

    if (!kf_buffer_reserve(out, bound)) {
        return false;
    }

    /* Level 0 is libzstd's default of 3, which is Kafka's too. */
    size_t size = ZSTD_compress(out->data + out->len, bound, in, len, level);

    if (ZSTD_isError(size)) {
        return false;
    }

    out->len += size;
    return true;
}
