/* The codecs' framings, limits and per-thread state. */

#include <lz4frame.h>
#include <pthread.h>
#include <snappy-c.h>
#include <zstd.h>

#include "record_samples.h"

#define SAMPLE_SIZE ((size_t) 300000)

/* Several blocks in every codec. */
static uint8_t sample[SAMPLE_SIZE];

static int
make_sample(void **state)
{
    uint64_t seed = 1;

    (void) state;

    for (size_t i = 0; i < SAMPLE_SIZE; i++) {
        sample[i] = i % 50 < 5 ? (uint8_t) seed_draw(&seed, 256) : (uint8_t) (i % 50);
    }

    return 0;
}

static kf_buffer_t
deflated(kf_codec_t codec, const uint8_t *plain, size_t len)
{
    kf_buffer_t packed = {0};

    assert_true(kf_deflate(codec, NULL, plain, len, &packed));
    return packed;
}

/* Whatever inflates must be the start of the sample. */
static kf_inflate_status_t
inflate_sample(kf_codec_t codec, int magic, kf_buffer_t packed, size_t len)
{
    kf_buffer_t         out = {0};
    uint8_t            *copy = exact_copy(packed.data, packed.len);
    kf_inflate_status_t status = kf_inflate(codec, magic, copy, packed.len, MIB, &out);

    if (status == KF_INFLATE_OK) {
        assert_int_equal(out.len, len);
        assert_memory_equal(out.data, sample, len);
    }

    free(out.data);
    free(copy);
    return status;
}

/* Frees `packed`. */
static void
assert_inflates(kf_codec_t codec, kf_buffer_t packed, kf_inflate_status_t wanted)
{
    assert_int_equal(inflate_sample(codec, 2, packed, SAMPLE_SIZE), wanted);
    free(packed.data);
}

static kf_buffer_t
lz4_frame(LZ4F_frameInfo_t info)
{
    LZ4F_preferences_t preferences = {.frameInfo = info};
    kf_buffer_t        frame = {0};

    assert_true(kf_buffer_reserve(&frame, 2 * SAMPLE_SIZE));
    frame.len =
        LZ4F_compressFrame(frame.data, frame.capacity, sample, SAMPLE_SIZE, &preferences);
    assert_false(LZ4F_isError(frame.len));
    return frame;
}

/* As a stream is written: a window and no content size. */
static kf_buffer_t
zstd_stream(void)
{
    ZSTD_CCtx  *context = ZSTD_createCCtx();
    kf_buffer_t frame = {0};

    assert_true(kf_buffer_reserve(&frame, 2 * SAMPLE_SIZE));

    ZSTD_inBuffer  in = {sample, SAMPLE_SIZE, 0};
    ZSTD_outBuffer out = {frame.data, frame.capacity, 0};

    assert_int_equal(ZSTD_compressStream2(context, &out, &in, ZSTD_e_flush), 0);
    assert_int_equal(ZSTD_compressStream2(context, &out, &in, ZSTD_e_end), 0);
    ZSTD_freeCCtx(context);

    frame.len = out.pos;
    assert_true(ZSTD_getFrameContentSize(frame.data, frame.len)
                == ZSTD_CONTENTSIZE_UNKNOWN);
    return frame;
}

static void
assert_limit_is_exact(kf_codec_t codec, kf_buffer_t packed, const uint8_t *plain,
                      size_t len)
{
    size_t limits[] = {0, len / 2, len - 1, len, len + 1, SIZE_MAX};

    for (size_t i = 0; i < COUNT(limits); i++) {
        kf_buffer_t out = {0};

        assert_int_equal(kf_inflate(codec, 2, packed.data, packed.len, limits[i], &out),
                         limits[i] < len ? KF_INFLATE_OVER_LIMIT : KF_INFLATE_OK);

        if (limits[i] < len) {
            assert_true(out.len <= limits[i] + 1);
        } else {
            assert_int_equal(out.len, len);
            assert_memory_equal(out.data, plain, len);
        }

        free(out.data);
    }

    free(packed.data);
}

static void
test_data_round_trips_exactly_up_to_the_limit(void **state)
{
    static const size_t sizes[] = {1, 13, 32768, 32769, 65535, 65536, 131072, 250001};

    (void) state;

    for (size_t i = 0; i < 2 * COUNT(sizes); i++) {
        uint64_t seed = i;
        size_t   len = sizes[i / 2];
        uint8_t *plain = random_bytes(&seed, len);

        for (kf_codec_t codec = KF_CODEC_GZIP; codec <= KF_CODEC_ZSTD; codec++) {
            assert_limit_is_exact(codec, deflated(codec, plain, len), plain, len);
        }

        free(plain);
    }

    assert_limit_is_exact(KF_CODEC_ZSTD, zstd_stream(), sample, SAMPLE_SIZE);
}

static void
test_levels_reach_the_compressors(void **state)
{
    static const kf_codec_levels_t levels[] = {{1, 9, -131072}, {9, 17, 12}};
    static const kf_codec_t codecs[] = {KF_CODEC_GZIP, KF_CODEC_LZ4, KF_CODEC_ZSTD};

    (void) state;

    for (size_t i = 0; i < COUNT(codecs); i++) {
        kf_buffer_t fast = {0}, thorough = {0};

        assert_true(kf_deflate(codecs[i], &levels[0], sample, SAMPLE_SIZE, &fast));
        assert_true(kf_deflate(codecs[i], &levels[1], sample, SAMPLE_SIZE, &thorough));
        assert_true(thorough.len < fast.len);
        assert_inflates(codecs[i], fast, KF_INFLATE_OK);
        assert_inflates(codecs[i], thorough, KF_INFLATE_OK);
    }
}

static void
test_cut_or_padded_streams_are_corrupt_and_doubled_ones_joined(void **state)
{
    (void) state;

    for (kf_codec_t codec = KF_CODEC_GZIP; codec <= KF_CODEC_ZSTD; codec++) {
        kf_buffer_t packed = deflated(codec, sample, 300);
        kf_buffer_t second = deflated(codec, sample, 300);

        for (kf_buffer_t cut = {.data = packed.data}; cut.len < packed.len; cut.len++) {
            /* A xerial header alone is a stream of no chunks. */
            bool empty = codec == KF_CODEC_SNAPPY && cut.len == 16;

            assert_int_equal(inflate_sample(codec, 2, cut, 0),
                             empty ? KF_INFLATE_OK : KF_INFLATE_CORRUPT);
        }

        append(&packed, "", 1);
        assert_int_equal(inflate_sample(codec, 2, packed, 300), KF_INFLATE_CORRUPT);

        packed.len--;
        append(&packed, second.data, second.len);
        free(second.data);

        if (codec == KF_CODEC_SNAPPY || codec == KF_CODEC_LZ4) {
            assert_inflates(codec, packed, KF_INFLATE_CORRUPT);
            continue;
        }

        kf_buffer_t out = {0};

        assert_int_equal(kf_inflate(codec, 2, packed.data, packed.len, 599, &out),
                         KF_INFLATE_OVER_LIMIT);
        out.len = 0;
        assert_int_equal(kf_inflate(codec, 2, packed.data, packed.len, 600, &out),
                         KF_INFLATE_OK);
        assert_true(out.joined);
        assert_int_equal(out.len, 600);
        assert_memory_equal(out.data + 300, sample, 300);
        free(out.data);
        free(packed.data);
    }
}

static void
test_snappy_is_read_raw_and_written_in_xerial_framing(void **state)
{
    kf_buffer_t framed = deflated(KF_CODEC_SNAPPY, sample, SAMPLE_SIZE);
    kf_buffer_t raw = {0};

    (void) state;
    assert_true(kf_buffer_reserve(&raw, 2 * SAMPLE_SIZE));
    raw.len = raw.capacity;
    assert_int_equal(
        snappy_compress((char *) sample, SAMPLE_SIZE, (char *) raw.data, &raw.len),
        SNAPPY_OK);
    assert_limit_is_exact(KF_CODEC_SNAPPY, raw, sample, SAMPLE_SIZE);

    assert_memory_equal(framed.data, "\x82SNAPPY\0\0\0\0\1\0\0\0\1", 16);
    assert_true((size_t) kf_get32(framed.data + 16) < framed.len / 2);

    kf_put32(framed.data + 8, 0x01000000);
    assert_inflates(KF_CODEC_SNAPPY, framed, KF_INFLATE_CORRUPT);
}

static void
test_snappy_length_that_the_block_cannot_fill_is_corrupt(void **state)
{
    kf_buffer_t block = {0};

    (void) state;
    append(&block, "\xff\xff\xff\xff\x07\0x", 7);
    assert_inflates(KF_CODEC_SNAPPY, block, KF_INFLATE_CORRUPT);
}

static void
test_lz4_needs_independent_blocks_and_writes_them(void **state)
{
    kf_buffer_t ours = deflated(KF_CODEC_LZ4, sample, SAMPLE_SIZE);

    (void) state;
    assert_memory_equal(ours.data, "\x04\x22\x4d\x18\x60\x40\x82", 7);
    free(ours.data);

    assert_inflates(KF_CODEC_LZ4,
                    lz4_frame((LZ4F_frameInfo_t){.blockMode = LZ4F_blockLinked}),
                    KF_INFLATE_CORRUPT);
    assert_inflates(
        KF_CODEC_LZ4,
        lz4_frame((LZ4F_frameInfo_t){.blockMode = LZ4F_blockIndependent, .dictID = 1}),
        KF_INFLATE_CORRUPT);
}

static void
test_lz4_optional_fields_are_accepted_and_checked(void **state)
{
    (void) state;

    for (unsigned options = 0; options < 16; options++) {
        kf_buffer_t frame = lz4_frame((LZ4F_frameInfo_t){
            .blockMode = LZ4F_blockIndependent,
            .contentChecksumFlag = options & 1,
            .blockChecksumFlag = options >> 1 & 1,
            .contentSize = options & 4 ? SAMPLE_SIZE : 0,
            .blockSizeID = options & 8 ? LZ4F_max4MB : LZ4F_max64KB,
        });

        assert_int_equal(inflate_sample(KF_CODEC_LZ4, 2, frame, SAMPLE_SIZE),
                         KF_INFLATE_OK);

        if (options & 1) {
            frame.data[frame.len - 1] ^= 1;
        } else if (options & 2) {
            frame.data[frame.len - 5] ^= 1;
        } else {
            frame.data[6] ^= 1; /* the content size, or else the header's checksum */
        }

        /* Format 0 is let off the header's checksum, and nothing else. */
        assert_int_equal(inflate_sample(KF_CODEC_LZ4, 0, frame, SAMPLE_SIZE),
                         options & 7 ? KF_INFLATE_CORRUPT : KF_INFLATE_OK);
        assert_int_equal(inflate_sample(KF_CODEC_LZ4, 1, frame, SAMPLE_SIZE),
                         KF_INFLATE_CORRUPT);
        free(frame.data);
    }
}

static void
test_zstd_window_may_pass_the_limit_but_not_what_clients_read(void **state)
{
    kf_buffer_t widest = zstd_stream();
    kf_buffer_t too_wide = zstd_stream();

    (void) state;
    widest.data[5] = (27 - 10) << 3;
    too_wide.data[5] = widest.data[5] + 1;
    assert_limit_is_exact(KF_CODEC_ZSTD, widest, sample, SAMPLE_SIZE);
    assert_inflates(KF_CODEC_ZSTD, too_wide, KF_INFLATE_CORRUPT);
}

static void
test_zstd_may_end_on_an_empty_block_unless_that_is_compressed(void **state)
{
    kf_buffer_t frame = zstd_stream();

    (void) state;
    assert_memory_equal(frame.data + frame.len - 3, "\x01\0\0", 3);
    assert_int_equal(inflate_sample(KF_CODEC_ZSTD, 2, frame, SAMPLE_SIZE), KF_INFLATE_OK);

    frame.data[frame.len - 3] = 0x05;
    assert_inflates(KF_CODEC_ZSTD, frame, KF_INFLATE_CORRUPT);
}

/* The bytes of the second magic are also a content size, that of the second frame. */
static void
test_zstd_frame_that_begins_within_the_header_of_another_is_corrupt(void **state)
{
    static const char *const openings[] = {"\x28\xb5\x2f\xfd\x40\x58",
                                           "\x28\xb5\x2f\xfd\x61\x00"};
    const size_t             len = 0xb528 + 256;

    (void) state;

    for (size_t i = 0; i < COUNT(openings); i++) {
        kf_buffer_t frame = deflated(KF_CODEC_NONE, (const uint8_t *) openings[i], 6);

        assert_true(kf_deflate(KF_CODEC_ZSTD, NULL, sample, len, &frame));
        assert_true(ZSTD_isError(ZSTD_findFrameCompressedSize(frame.data, frame.len)));
        assert_int_equal(inflate_sample(KF_CODEC_ZSTD, 2, frame, len),
                         KF_INFLATE_CORRUPT);
        free(frame.data);
    }
}

/* Returns its argument if all went well: cmocka's assertions are for the main thread. */
static void *
round_trips(void *token)
{
    bool same = true;

    for (int round = 0; round < 3; round++) {
        for (kf_codec_t codec = KF_CODEC_GZIP; codec <= KF_CODEC_ZSTD; codec++) {
            kf_buffer_t packed = {0};
            kf_buffer_t out = kf_buffer_borrow();

            same = same && kf_deflate(codec, NULL, sample, SAMPLE_SIZE, &packed)
                   && kf_inflate(codec, 2, packed.data, packed.len, MIB, &out)
                          == KF_INFLATE_OK
                   && out.len == SAMPLE_SIZE && memcmp(out.data, sample, out.len) == 0;
            kf_buffer_return(&out);
            free(packed.data);
        }

        if (round == 0) {
            kf_codecs_release();
        }
    }

    return same ? token : NULL;
}

static void
test_threads_work_side_by_side_and_after_a_release(void **state)
{
    pthread_t threads[4];
    void     *result;

    (void) state;

    for (size_t i = 0; i < COUNT(threads); i++) {
        assert_int_equal(pthread_create(&threads[i], NULL, round_trips, sample), 0);
    }

    for (size_t i = 0; i < COUNT(threads); i++) {
        assert_int_equal(pthread_join(threads[i], &result), 0);
        assert_ptr_equal(result, sample);
    }
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_data_round_trips_exactly_up_to_the_limit),
        cmocka_unit_test(test_levels_reach_the_compressors),
        cmocka_unit_test(test_cut_or_padded_streams_are_corrupt_and_doubled_ones_joined),
        cmocka_unit_test(test_snappy_is_read_raw_and_written_in_xerial_framing),
        cmocka_unit_test(test_snappy_length_that_the_block_cannot_fill_is_corrupt),
        cmocka_unit_test(test_lz4_needs_independent_blocks_and_writes_them),
        cmocka_unit_test(test_lz4_optional_fields_are_accepted_and_checked),
        cmocka_unit_test(test_zstd_window_may_pass_the_limit_but_not_what_clients_read),
        cmocka_unit_test(test_zstd_may_end_on_an_empty_block_unless_that_is_compressed),
        cmocka_unit_test(
            test_zstd_frame_that_begins_within_the_header_of_another_is_corrupt),
        cmocka_unit_test(test_threads_work_side_by_side_and_after_a_release),
    };

    return cmocka_run_group_tests(tests, make_sample, NULL);
}
