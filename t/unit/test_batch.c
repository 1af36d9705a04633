/* Batch headers, and records through the builder and the iterator. */

#include "record_samples.h"

static const kf_record_t sparse[] = {
    {.offset = 100, .timestamp = 50},
    {.offset = 102, .timestamp = 30},
    {.offset = 103, .timestamp = 70},
    {.offset = 107, .timestamp = 60},
};

static void
test_crc32c_gives_the_standard_check_value_in_any_split(void **state)
{
    static const char digits[] = "123456789";

    (void) state;

    for (size_t cut = 0; cut <= 9; cut++) {
        assert_int_equal(kf_crc32c(kf_crc32c(0, digits, cut), digits + cut, 9 - cut),
                         0xE3069283);
    }
}

static void
test_batch_has_kafkas_layout(void **state)
{
    static const char wanted[] = "\0\0\0\0\0\0\0\x05" /* base offset */
                                 "\0\0\0\x3d"         /* length */
                                 "\0\0\0\x06\x02"     /* leader epoch, magic */
                                 "CRC_"
                                 "\0\x10\0\0\0\x01"      /* attributes, last delta */
                                 "\0\0\0\0\0\0\0\x63"    /* base timestamp */
                                 "\0\0\0\0\0\0\0\x63"    /* max timestamp */
                                 "\0\0\0\0\0\0\0\x07"    /* producer id */
                                 "\0\x08\0\0\0\x09"      /* epoch, sequence */
                                 "\0\0\0\x01"            /* count */
                                 "\x16\0\0\x02\x01\x02v" /* null key, value */
                                 "\x02\x02h\x02x";       /* one header */

    kf_record_t  record = {6, 99, NULL_BLOB, BLOB("v"), 1, BLOB("\x02h\x02x")};
    kf_builder_t builder;
    kf_batch_t   batch;

    (void) state;
    kf_builder_init(&builder, 5);
    builder.batch.leader_epoch = 6;
    builder.batch.attributes = KF_BATCH_TRANSACTIONAL;
    builder.batch.producer_id = 7;
    builder.batch.producer_epoch = 8;
    builder.batch.base_sequence = 9;
    assert_true(kf_builder_add(&builder, &record));

    uint8_t *bytes = kf_builder_finish(&builder, KF_CODEC_NONE, NULL, &batch);

    assert_int_equal(batch.size, sizeof(wanted) - 1);
    assert_memory_equal(bytes, wanted, 17);
    assert_memory_equal(bytes + 21, &wanted[21], batch.size - 21);
    assert_int_equal((uint32_t) kf_get32(bytes + 17),
                     kf_crc32c(0, &wanted[21], batch.size - 21));
    free(bytes);
}

static void
test_checksum_covers_all_but_the_placement(void **state)
{
    kf_buffer_t bytes = build_batch(sparse, COUNT(sparse), KF_CODEC_NONE);
    kf_batch_t  batch;

    (void) state;
    kf_batch_place(bytes.data, 1000, 3);
    assert_true(kf_batch_parse(bytes.data, &batch));
    assert_int_equal(kf_batch_last_offset(&batch), 1107);
    assert_int_equal(batch.leader_epoch, 3);
    assert_true(kf_batch_intact(bytes.data, &batch));

    for (size_t at = 21; at < bytes.len; at++) {
        bytes.data[at] ^= 1;
        assert_false(kf_batch_intact(bytes.data, &batch));
        bytes.data[at] ^= 1;
    }

    free(bytes.data);
}

static void
test_impossible_headers_do_not_parse(void **state)
{
    static const struct {
        int64_t base_offset;
        int32_t length, last_offset_delta;
        uint8_t magic;
        bool    parses;
    } cases[] = {
        {0, 49, 0, 2, true},
        {0, 49, 0, 1, false},
        {0, 48, 0, 2, false},
        {0, -1, 0, 2, false},
        {0, INT32_MIN, 0, 2, false},
        {0, INT32_MAX - 12, 0, 2, true},
        {0, INT32_MAX - 11, 0, 2, false},
        {-1, 49, 0, 2, false},
        {0, 49, -1, 2, false},
        {INT64_MAX - 6, 49, 5, 2, true},
        {INT64_MAX - 5, 49, 5, 2, false},
    };

    uint8_t    header[KF_BATCH_HEADER_SIZE] = {0};
    kf_batch_t batch;

    (void) state;

    for (size_t i = 0; i < COUNT(cases); i++) {
        kf_put64(header, cases[i].base_offset);
        kf_put32(header + 8, cases[i].length);
        header[16] = cases[i].magic;
        kf_put32(header + 23, cases[i].last_offset_delta);
        assert_int_equal(kf_batch_parse(header, &batch), cases[i].parses);
    }
}

static void
test_random_records_round_trip_in_every_codec(void **state)
{
    kf_record_t records[40];

    (void) state;

    for (uint64_t round = 0; round < 20; round++) {
        uint64_t seed = round;
        size_t   pool_len = round % 4 ? 200 : 20000;
        uint8_t *pool = random_bytes(&seed, pool_len);
        size_t   count = 1 + seed_draw(&seed, COUNT(records));

        random_records(&seed, pool, pool_len, records, count);
        records[0].timestamp = round % 2 ? INT64_MIN : INT64_MAX;
        records[count - 1].offset = INT32_MAX;

        for (kf_codec_t codec = KF_CODEC_NONE; codec <= KF_CODEC_ZSTD; codec++) {
            kf_buffer_t bytes = build_batch(records, count, codec);

            assert_int_equal(header_of(bytes).attributes, codec);
            assert_batch_holds(bytes.data, records, count);
            free(bytes.data);
        }

        free(pool);
    }
}

static void
test_compacted_batch_keeps_its_range_and_horizon(void **state)
{
    kf_builder_t builder;
    kf_batch_t   batch;

    (void) state;

    for (size_t count = 0; count <= 1; count++) {
        kf_builder_init(&builder, 98);
        builder.batch.last_offset_delta = 9;
        builder.batch.attributes = KF_BATCH_DELETE_HORIZON;
        builder.batch.base_timestamp = 5000;
        assert_true(count == 0 || kf_builder_add(&builder, sparse));

        uint8_t *bytes = kf_builder_finish(&builder, KF_CODEC_GZIP, NULL, &batch);

        assert_int_equal(kf_batch_last_offset(&batch), 107);
        assert_int_equal(batch.base_timestamp, 5000);
        assert_int_equal(kf_batch_codec(&batch), count ? KF_CODEC_GZIP : KF_CODEC_NONE);
        assert_batch_holds(bytes, sparse, count);
        free(bytes);
    }
}

static void
assert_finds(kf_buffer_t bytes, int64_t target, int64_t min_offset, int64_t wanted_offset,
             int64_t wanted_timestamp)
{
    kf_batch_t batch = header_of(bytes);
    int64_t    offset = -1, timestamp = -1;

    assert_int_equal(kf_batch_find_timestamp(bytes.data, &batch, target, min_offset, MIB,
                                             &offset, &timestamp),
                     wanted_offset < 0 ? KF_RECORDS_END : KF_RECORDS_OK);
    assert_int_equal(offset, wanted_offset);
    assert_int_equal(timestamp, wanted_timestamp);
}

static void
test_lookup_finds_the_first_record_at_or_after_a_time(void **state)
{
    (void) state;

    for (kf_codec_t codec = KF_CODEC_NONE; codec <= KF_CODEC_ZSTD; codec++) {
        kf_buffer_t bytes = build_batch(sparse, COUNT(sparse), codec);

        assert_finds(bytes, 30, 0, 100, 50);
        assert_finds(bytes, 30, 101, 102, 30);
        assert_finds(bytes, 60, 0, 103, 70);
        assert_finds(bytes, 60, 107, 107, 60);
        assert_finds(bytes, 70, 104, -1, -1);
        assert_finds(bytes, 71, 0, -1, -1);
        assert_finds(bytes, 0, 108, -1, -1);

        SET_FIELD(bytes, attributes, (int16_t) (codec | KF_BATCH_APPEND_TIME));
        assert_finds(bytes, 70, 101, 102, 70);
        free(bytes.data);
    }
}

static void
test_lookup_reports_its_limit_and_damage(void **state)
{
    kf_buffer_t bytes = build_batch(sparse, COUNT(sparse), KF_CODEC_LZ4);
    kf_batch_t  batch = header_of(bytes);
    int64_t     offset, timestamp;

    (void) state;
    assert_int_equal(
        kf_batch_find_timestamp(bytes.data, &batch, 70, 0, 10, &offset, &timestamp),
        KF_RECORDS_OVER_LIMIT);

    batch.last_offset_delta = 102;
    assert_int_equal(
        kf_batch_find_timestamp(bytes.data, &batch, 70, 0, MIB, &offset, &timestamp),
        KF_RECORDS_CORRUPT);
    free(bytes.data);
}

static void
test_two_iterators_can_be_open_in_one_thread(void **state)
{
    kf_buffer_t  outer = build_batch(sparse, 1, KF_CODEC_ZSTD);
    kf_buffer_t  inner = build_batch(sparse + 1, 3, KF_CODEC_ZSTD);
    kf_batch_t   batch = header_of(outer);
    kf_records_t records;
    kf_record_t  record;

    (void) state;
    assert_int_equal(kf_records_open(&records, outer.data, &batch, MIB), KF_RECORDS_OK);
    assert_batch_holds(inner.data, sparse + 1, 3);
    kf_codecs_release();
    assert_int_equal(kf_records_next(&records, &record), KF_RECORDS_OK);
    assert_int_equal(record.offset, 100);
    kf_records_close(&records);
    free(outer.data);
    free(inner.data);
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_crc32c_gives_the_standard_check_value_in_any_split),
        cmocka_unit_test(test_batch_has_kafkas_layout),
        cmocka_unit_test(test_checksum_covers_all_but_the_placement),
        cmocka_unit_test(test_impossible_headers_do_not_parse),
        cmocka_unit_test(test_random_records_round_trip_in_every_codec),
        cmocka_unit_test(test_compacted_batch_keeps_its_range_and_horizon),
        cmocka_unit_test(test_lookup_finds_the_first_record_at_or_after_a_time),
        cmocka_unit_test(test_lookup_reports_its_limit_and_damage),
        cmocka_unit_test(test_two_iterators_can_be_open_in_one_thread),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
