/* What the produce path makes of record batches. */

#include "record_samples.h"

/* A length, then attributes, timestamp and offset deltas, null key, null value. */
#define RECORD_START(length, offset_delta) length "\0\0" offset_delta "\x01\x01"
#define BARE_RECORD(offset_delta)          RECORD_START("\x0c", offset_delta) "\0"

static const kf_record_t three[] = {
    {0, NOW_MS - 10, {(const uint8_t *) "k", 1}, {(const uint8_t *) "v", 1}, 0, {0}},
    {1, NOW_MS + 20, {NULL, 0}, {(const uint8_t *) "", 0}, 0, {0}},
    {2, NOW_MS - 30, {(const uint8_t *) "", 0}, {NULL, 0}, 0, {0}},
};

static kf_buffer_t
sample(kf_codec_t codec)
{
    return build_batch(three, COUNT(three), codec);
}

static kf_buffer_t
zeros(size_t len, kf_codec_t codec)
{
    uint8_t    *value = calloc(1, len);
    kf_buffer_t bytes = build_batch(&(kf_record_t){.value = {value, len}}, 1, codec);

    free(value);
    return bytes;
}

static kf_admit_rules_t
forcing(kf_codec_t codec)
{
    kf_admit_rules_t rules = default_rules(9);

    rules.force_codec = true;
    rules.codec = codec;
    return rules;
}

static void
test_sound_batch_is_admitted_where_it_lies(void **state)
{
    kf_admit_rules_t rules = default_rules(9);
    kf_buffer_t      plain = sample(KF_CODEC_NONE);
    kf_admitted_t    out;

    (void) state;

    for (kf_codec_t codec = KF_CODEC_NONE; codec <= KF_CODEC_ZSTD; codec++) {
        kf_buffer_t input = sample(codec);
        kf_buffer_t sent = sample(codec);

        rules.max_message_bytes = input.len;
        rules.max_inflated_bytes = codec ? plain.len - KF_BATCH_HEADER_SIZE : 0;
        assert_int_equal(kf_admit(&rules, input.data, input.len, &out), KF_ADMIT_OK);
        assert_ptr_equal(out.bytes, input.data);
        assert_false(out.owned);
        assert_null(out.message);
        assert_int_equal(out.inflated_bytes, rules.max_inflated_bytes);
        assert_memory_equal(out.bytes, sent.data, sent.len);
        kf_admitted_free(&out);
        free(input.data);

        rules.max_message_bytes--;
        assert_int_equal(verdict(&rules, sent), KF_ADMIT_TOO_LARGE);
    }

    free(plain.data);
}

static void
test_header_is_patched_with_what_the_broker_decides(void **state)
{
    kf_admit_rules_t rules = default_rules(9);
    kf_admitted_t    out;

    (void) state;

    for (kf_codec_t codec = KF_CODEC_NONE; codec <= KF_CODEC_ZSTD; codec++) {
        kf_buffer_t input = sample(codec);

        SET_FIELD(input, max_timestamp, KF_NO_TIMESTAMP);
        SET_FIELD(input, producer_id, -7);
        SET_FIELD(input, attributes,
                  (int16_t) (codec | KF_BATCH_APPEND_TIME | KF_BATCH_DELETE_HORIZON));
        rules.append_time = false;
        assert_int_equal(kf_admit(&rules, input.data, input.len, &out), KF_ADMIT_OK);
        assert_int_equal(header_of(input).max_timestamp, NOW_MS + 20);
        assert_int_equal(header_of(input).attributes, codec);
        assert_int_equal(header_of(input).producer_id, KF_NO_PRODUCER_ID);
        assert_batch_holds(input.data, three, COUNT(three));

        rules.append_time = true;
        assert_int_equal(kf_admit(&rules, input.data, input.len, &out), KF_ADMIT_OK);
        assert_int_equal(header_of(input).max_timestamp, NOW_MS);
        assert_int_equal(header_of(input).attributes, codec | KF_BATCH_APPEND_TIME);
        assert_true(kf_batch_intact(input.data, &out.batch));

        /* It now claims an append time, which no producer may on such a topic. */
        assert_int_equal(verdict(&rules, input), KF_ADMIT_INVALID_TIMESTAMP);
    }
}

#define ASSERT_FIELD_IS_INVALID(field, value)                                            \
    do {                                                                                 \
        kf_buffer_t input = sample(KF_CODEC_NONE);                                       \
                                                                                         \
        SET_FIELD(input, field, value);                                                  \
        assert_int_equal(verdict(&rules, input), KF_ADMIT_INVALID_RECORD);               \
    } while (0)

static void
test_header_that_no_producer_may_send_is_invalid(void **state)
{
    kf_admit_rules_t rules = default_rules(9);

    (void) state;
    ASSERT_FIELD_IS_INVALID(base_offset, 1);
    ASSERT_FIELD_IS_INVALID(base_offset, -1);
    ASSERT_FIELD_IS_INVALID(record_count, 0);
    ASSERT_FIELD_IS_INVALID(record_count, INT32_MIN);
    ASSERT_FIELD_IS_INVALID(last_offset_delta, 3);
    ASSERT_FIELD_IS_INVALID(last_offset_delta, -1);
    ASSERT_FIELD_IS_INVALID(attributes, KF_BATCH_CONTROL);
    ASSERT_FIELD_IS_INVALID(attributes, KF_BATCH_TRANSACTIONAL);
    ASSERT_FIELD_IS_INVALID(producer_id, 0); /* with sequence -1 */
}

static void
test_faults_are_reported_in_kafkas_order(void **state)
{
    static const kf_admit_status_t order[] = {
        KF_ADMIT_UNSUPPORTED_CODEC, KF_ADMIT_INVALID_RECORD, KF_ADMIT_TOO_LARGE,
        KF_ADMIT_CORRUPT,           KF_ADMIT_INVALID_RECORD, KF_ADMIT_INVALID_TIMESTAMP,
    };

    (void) state;

    /* Each round mends one more fault. */
    for (size_t mended = 0; mended < COUNT(order); mended++) {
        kf_admit_rules_t rules = default_rules(mended < 1 ? 6 : 7);
        kf_buffer_t      input = sample(KF_CODEC_ZSTD);

        SET_FIELD(input, base_offset, mended < 2);
        SET_FIELD(input, record_count, mended < 5 ? 4 : 3);
        rules.max_message_bytes = mended < 3 ? 10 : MIB;
        input.data[17] ^= mended < 4;
        rules.timestamp_after_max_ms = 0;
        assert_int_equal(verdict(&rules, input), order[mended]);
    }
}

static void
test_partition_takes_exactly_one_whole_batch(void **state)
{
    kf_buffer_t   one = sample(KF_CODEC_NONE);
    kf_admitted_t out;

    (void) state;

    for (int16_t version = 2; version <= 3; version++) {
        kf_admit_rules_t rules = default_rules(version);

        assert_int_equal(kf_admit(&rules, NULL, 0, &out), KF_ADMIT_INVALID_RECORD);

        for (size_t len = 1; len <= 2 * one.len; len++) {
            kf_buffer_t input = sample(KF_CODEC_NONE);

            append(&input, one.data, one.len);
            input.len = len;
            assert_int_equal(verdict(&rules, input), len < one.len || len == 2 * one.len
                                                         ? KF_ADMIT_INVALID_RECORD
                                                         : KF_ADMIT_OK);
        }
    }

    free(one.data);
}

static void
test_unreadable_framing_is_corrupt(void **state)
{
    static const int32_t lengths[] = {INT32_MIN, -1, 0, 13, 14, 48};

    kf_admit_rules_t rules = default_rules(3);
    kf_buffer_t      input;

    (void) state;

    for (size_t i = 0; i < COUNT(lengths); i++) {
        input = sample(KF_CODEC_NONE);
        input.len = lengths[i] < 14 ? input.len : (size_t) lengths[i] + 12;
        kf_put32(input.data + KF_BATCH_LENGTH_AT, lengths[i]);
        assert_int_equal(verdict(&rules, input), KF_ADMIT_CORRUPT);
    }

    input = sample(KF_CODEC_NONE);
    input.data[KF_BATCH_MAGIC_AT] = 3;
    assert_int_equal(verdict(&rules, input), KF_ADMIT_CORRUPT);
}

static void
test_records_that_their_codec_cannot_read_are_invalid(void **state)
{
    kf_admit_rules_t rules = default_rules(7);

    (void) state;

    for (int16_t codec = 1; codec <= KF_BATCH_CODEC_MASK; codec++) {
        ASSERT_FIELD_IS_INVALID(attributes, codec);
    }
}

static void
test_malformed_records_are_invalid_in_every_codec(void **state)
{
    const kf_blob_t malformed[] = {
        BLOB(""),
        BLOB("\0"),
        BLOB("\x01"),
        BLOB(BARE_RECORD("\0") "\0"),
        BLOB(BARE_RECORD("\0") BARE_RECORD("\x02")),
        BLOB(RECORD_START("\x0a", "\0") "\0"),
        BLOB(RECORD_START("\x0e", "\0") "\0"),
        BLOB(RECORD_START("\x0e", "\0") "\0\0"),
        BLOB(RECORD_START("\x14", "\x80\x80\x80\x80\x10") "\0"),   /* 33 bits */
        BLOB(RECORD_START("\x16", "\x80\x80\x80\x80\x80\0") "\0"), /* six bytes */
        BLOB("\x1e\0\x80\x80\x80\x80\x80\x80\x80\x80\x80\x02\0\x01\x01\0"),
        BLOB("\x0c\x80\0\0\x01\x01\0"),                          /* attributes */
        BLOB("\x0c\0\0\0\x03\x01\0"),                            /* key length -2 */
        BLOB("\x0c\0\0\0\x01\x04\0"),                            /* long value */
        BLOB(RECORD_START("\x0c", "\0") "\x01"),                 /* -1 headers */
        BLOB(RECORD_START("\x14", "\0") "\xfe\xff\xff\xff\x0f"), /* 2^31-1 headers */
        BLOB(RECORD_START("\x10", "\0") "\x02\x01\x01"),         /* null header key */
    };

    kf_admit_rules_t rules = default_rules(9);

    /* As in Kafka, a header's key may be any bytes. */
    kf_blob_t sound = BLOB(RECORD_START("\x18", "\0") "\x02\x08\xff\xc0\x80\xed\x01");

    (void) state;

    for (kf_codec_t codec = KF_CODEC_NONE; codec <= KF_CODEC_ZSTD; codec++) {
        assert_int_equal(verdict(&rules, pack_batch(sound, 1, codec)), KF_ADMIT_OK);
        assert_int_equal(verdict(&rules, pack_batch(sound, INT32_MAX, codec)),
                         KF_ADMIT_INVALID_RECORD);

        for (size_t i = 0; i < COUNT(malformed); i++) {
            assert_int_equal(verdict(&rules, pack_batch(malformed[i], 1, codec)),
                             KF_ADMIT_INVALID_RECORD);
        }
    }
}

static void
test_wrong_offset_deltas_are_mended_only_where_a_codec_is_involved(void **state)
{
    kf_blob_t     payload = BLOB(BARE_RECORD("\0") BARE_RECORD("\0"));
    kf_admitted_t out;

    (void) state;

    for (kf_codec_t source = KF_CODEC_NONE; source <= KF_CODEC_ZSTD; source++) {
        for (kf_codec_t target = KF_CODEC_NONE; target <= KF_CODEC_ZSTD; target++) {
            kf_admit_rules_t rules = forcing(target);
            kf_buffer_t      input = pack_batch(payload, 2, source);

            SET_FIELD(input, producer_id, 4);
            assert_int_equal(admit_checked(&rules, input, &out),
                             source || target ? KF_ADMIT_OK : KF_ADMIT_INVALID_RECORD);
            assert_true(out.bytes == NULL || out.batch.producer_id == 4);
            kf_admitted_free(&out);
            free(input.data);
        }
    }
}

static void
test_record_errors_name_the_records(void **state)
{
    kf_admit_rules_t rules = default_rules(9);
    kf_buffer_t      input = sample(KF_CODEC_GZIP);
    kf_admitted_t    out;

    (void) state;
    rules.compacted = true;
    assert_int_equal(admit_checked(&rules, input, &out), KF_ADMIT_INVALID_RECORD);
    assert_int_equal(out.record_error_count, 1);
    assert_int_equal(out.record_errors[0].index, 1);
    assert_non_null(strstr(out.record_errors[0].message, "key"));

    rules.timestamp_before_max_ms = 29;
    assert_int_equal(admit_checked(&rules, input, &out), KF_ADMIT_INVALID_TIMESTAMP);
    assert_int_equal(out.record_error_count, 2);
    assert_int_equal(out.record_errors[1].index, 2);
    free(input.data);
}

static void
test_timestamp_error_decides_also_beyond_the_list(void **state)
{
    kf_admit_rules_t rules = default_rules(9);
    kf_record_t      records[KF_ADMIT_MAX_RECORD_ERRORS + 5];
    kf_admitted_t    out;

    (void) state;
    rules.compacted = true;
    rules.timestamp_before_max_ms = 0;

    for (size_t i = 0; i < COUNT(records); i++) {
        records[i] = (kf_record_t){.offset = (int64_t) i};
    }

    records[COUNT(records) - 1].key = BLOB("k");

    kf_buffer_t input = build_batch(records, COUNT(records), KF_CODEC_NONE);

    assert_int_equal(admit_checked(&rules, input, &out), KF_ADMIT_INVALID_TIMESTAMP);
    assert_int_equal(out.record_error_count, KF_ADMIT_MAX_RECORD_ERRORS);
    free(input.data);
}

static void
test_timestamp_bounds_are_inclusive_and_only_for_create_times(void **state)
{
    static const struct {
        int64_t timestamp;
        bool    fits;
    } cases[] = {
        {NOW_MS - 100, true},    {NOW_MS - 101, false}, {NOW_MS + 5, true},
        {NOW_MS + 6, false},     {INT64_MIN, false},    {INT64_MAX, false},
        {KF_NO_TIMESTAMP, true},
    };

    kf_admit_rules_t rules = default_rules(9);

    (void) state;
    rules.timestamp_before_max_ms = 100;
    rules.timestamp_after_max_ms = 5;

    for (size_t i = 0; i < COUNT(cases); i++) {
        kf_record_t record = {.timestamp = cases[i].timestamp};

        rules.append_time = false;
        assert_int_equal(verdict(&rules, build_batch(&record, 1, KF_CODEC_NONE)),
                         cases[i].fits ? KF_ADMIT_OK : KF_ADMIT_INVALID_TIMESTAMP);
        rules.append_time = true;
        assert_int_equal(verdict(&rules, build_batch(&record, 1, KF_CODEC_NONE)),
                         KF_ADMIT_OK);
    }
}

static void
test_recompression_keeps_the_records_and_the_producer(void **state)
{
    kf_admitted_t out;

    (void) state;

    for (kf_codec_t source = KF_CODEC_NONE; source <= KF_CODEC_ZSTD; source++) {
        kf_buffer_t input = sample(source);

        SET_FIELD(input, producer_id, 7);
        SET_FIELD(input, producer_epoch, 8);
        SET_FIELD(input, base_sequence, 9);
        SET_FIELD(input, attributes, (int16_t) (source | KF_BATCH_TRANSACTIONAL));

        for (kf_codec_t target = KF_CODEC_NONE; target <= KF_CODEC_ZSTD; target++) {
            kf_admit_rules_t rules = forcing(target);

            assert_int_equal(kf_admit(&rules, input.data, input.len, &out), KF_ADMIT_OK);
            assert_int_equal(out.owned, source != target);
            assert_int_equal(out.batch.attributes, target | KF_BATCH_TRANSACTIONAL);
            assert_int_equal(out.batch.producer_id, 7);
            assert_int_equal(out.batch.producer_epoch, 8);
            assert_int_equal(out.batch.base_sequence, 9);
            assert_batch_holds(out.bytes, three, COUNT(three));
            kf_admitted_free(&out);
        }

        free(input.data);
    }
}

static void
test_size_is_checked_again_after_recompression(void **state)
{
    kf_admit_rules_t rules = forcing(KF_CODEC_NONE);

    (void) state;
    assert_int_equal(verdict(&rules, zeros(MIB, KF_CODEC_GZIP)), KF_ADMIT_TOO_LARGE);

    rules = forcing(KF_CODEC_LZ4);
    assert_int_equal(verdict(&rules, zeros(MIB, KF_CODEC_GZIP)), KF_ADMIT_OK);
}

static void
test_batch_over_the_budget_passes_with_a_larger_one(void **state)
{
    (void) state;

    for (kf_codec_t source = KF_CODEC_NONE; source <= KF_CODEC_ZSTD; source++) {
        kf_admit_rules_t rules = forcing(KF_CODEC_SNAPPY);

        assert_int_equal(verdict(&rules, zeros(500000, source)), KF_ADMIT_OK);
        rules.max_inflated_bytes = 500000;
        assert_int_equal(verdict(&rules, zeros(500000, source)), KF_ADMIT_OVER_BUDGET);
    }
}

static void
test_record_limit_applies_only_to_what_came_compressed(void **state)
{
    kf_admit_rules_t rules = forcing(KF_CODEC_GZIP);

    (void) state;
    rules.max_record_bytes = 56; /* a value of 50 bytes and six fields of one */

    for (kf_codec_t source = KF_CODEC_NONE; source <= KF_CODEC_ZSTD; source++) {
        assert_int_equal(verdict(&rules, zeros(50, source)), KF_ADMIT_OK);
        assert_int_equal(verdict(&rules, zeros(51, source)),
                         source ? KF_ADMIT_INVALID_RECORD : KF_ADMIT_OK);
    }
}

/* Damage before or after compression, under a checksum that matches. */
static kf_buffer_t
mutated_batch(uint64_t *seed)
{
    kf_record_t records[4];
    uint8_t    *pool = random_bytes(seed, 40);
    size_t      count = 1 + seed_draw(seed, COUNT(records));

    random_records(seed, pool, 40, records, count);

    kf_buffer_t plain = build_batch(records, count, KF_CODEC_NONE);

    for (size_t n = seed_draw(seed, 2); n > 0; n--) {
        mutate(seed, &plain, KF_BATCH_HEADER_SIZE);
    }

    kf_blob_t   payload = {plain.data + KF_BATCH_HEADER_SIZE,
                           plain.len - KF_BATCH_HEADER_SIZE};
    kf_buffer_t bytes = pack_batch(payload, (int32_t) count, seed_draw(seed, 5));

    for (size_t n = seed_draw(seed, 3); n > 0; n--) {
        mutate(seed, &bytes, 21);
    }

    SET_FIELD(bytes, size, (uint32_t) bytes.len);
    free(plain.data);
    free(pool);
    return bytes;
}

static void
test_mutated_batches_are_refused_or_read_cleanly(void **state)
{
    size_t seen[KF_ADMIT_NO_MEMORY + 1] = {0};

    (void) state;

    for (uint64_t round = 0; round < 10000; round++) {
        uint64_t         seed = round;
        kf_admit_rules_t rules = forcing(seed_draw(&seed, 5));

        rules.force_codec = round % 3 == 0;
        rules.append_time = round % 7 == 0;
        rules.max_inflated_bytes = round % 5 == 0 ? 60 : MIB;
        seen[verdict(&rules, mutated_batch(&seed))]++;
    }

    assert_true(seen[KF_ADMIT_OK]);
    assert_true(seen[KF_ADMIT_INVALID_RECORD] && seen[KF_ADMIT_OVER_BUDGET]);
    assert_int_equal(seen[KF_ADMIT_NO_MEMORY], 0);
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_sound_batch_is_admitted_where_it_lies),
        cmocka_unit_test(test_header_is_patched_with_what_the_broker_decides),
        cmocka_unit_test(test_header_that_no_producer_may_send_is_invalid),
        cmocka_unit_test(test_faults_are_reported_in_kafkas_order),
        cmocka_unit_test(test_partition_takes_exactly_one_whole_batch),
        cmocka_unit_test(test_unreadable_framing_is_corrupt),
        cmocka_unit_test(test_records_that_their_codec_cannot_read_are_invalid),
        cmocka_unit_test(test_malformed_records_are_invalid_in_every_codec),
        cmocka_unit_test(
            test_wrong_offset_deltas_are_mended_only_where_a_codec_is_involved),
        cmocka_unit_test(test_record_errors_name_the_records),
        cmocka_unit_test(test_timestamp_error_decides_also_beyond_the_list),
        cmocka_unit_test(test_timestamp_bounds_are_inclusive_and_only_for_create_times),
        cmocka_unit_test(test_recompression_keeps_the_records_and_the_producer),
        cmocka_unit_test(test_size_is_checked_again_after_recompression),
        cmocka_unit_test(test_batch_over_the_budget_passes_with_a_larger_one),
        cmocka_unit_test(test_record_limit_applies_only_to_what_came_compressed),
        cmocka_unit_test(test_mutated_batches_are_refused_or_read_cleanly),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
