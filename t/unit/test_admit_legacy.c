/* What the produce path makes of message sets in formats 0 and 1. */

#include "record_samples.h"

static const kf_record_t two[] = {
    {0, NOW_MS + 5, {(const uint8_t *) "k", 1}, {NULL, 0}, 0, {0}},
    {1, NOW_MS - 5, {NULL, 0}, {(const uint8_t *) "value", 5}, 0, {0}},
};

static kf_buffer_t
plain_set(int magic)
{
    kf_buffer_t set = {0};

    append_message(&set, magic, 0, &two[0]);
    append_message(&set, magic, 0, &two[1]);
    return set;
}

/* Frees `inner`.  With no codec in `attributes` the set stays as it is. */
static kf_buffer_t
wrap(int magic, int attributes, kf_buffer_t inner)
{
    kf_buffer_t packed = {0}, set = {0};

    if (attributes == KF_CODEC_NONE) {
        return inner;
    }

    assert_true(kf_deflate(attributes & KF_BATCH_CODEC_MASK, NULL, inner.data, inner.len,
                           &packed));
    append_message(&set, magic, attributes,
                   &(kf_record_t){.timestamp = 77, .value = {packed.data, packed.len}});
    free(packed.data);
    free(inner.data);
    return set;
}

static void
test_old_messages_become_one_batch_with_their_timestamps(void **state)
{
    kf_admit_rules_t rules = default_rules(2);
    kf_admitted_t    out;

    (void) state;

    for (int magic = 0; magic <= 1; magic++) {
        kf_record_t wanted[] = {two[0], two[1]};

        if (magic == 0) {
            wanted[0].timestamp = wanted[1].timestamp = KF_NO_TIMESTAMP;
        }

        for (int codec = KF_CODEC_NONE; codec <= KF_CODEC_LZ4; codec++) {
            kf_buffer_t input = wrap(magic, codec, plain_set(magic));

            assert_int_equal(admit_checked(&rules, input, &out), KF_ADMIT_OK);
            assert_int_equal(out.batch.attributes, codec);
            assert_int_equal(out.batch.producer_id, KF_NO_PRODUCER_ID);
            assert_batch_holds(out.bytes, wanted, COUNT(wanted));
            kf_admitted_free(&out);
            free(input.data);
        }
    }
}

static void
test_topic_rules_apply_to_old_messages(void **state)
{
    kf_admitted_t out;

    (void) state;

    for (int codec = KF_CODEC_NONE; codec <= KF_CODEC_GZIP; codec++) {
        kf_admit_rules_t rules = default_rules(2);
        kf_buffer_t      input = wrap(1, codec, plain_set(1));

        rules.timestamp_after_max_ms = 4;
        assert_int_equal(admit_checked(&rules, input, &out), KF_ADMIT_INVALID_TIMESTAMP);

        rules.append_time = true;
        rules.force_codec = true;
        rules.codec = KF_CODEC_ZSTD;
        assert_int_equal(admit_checked(&rules, input, &out), KF_ADMIT_OK);
        assert_int_equal(out.batch.attributes, KF_CODEC_ZSTD | KF_BATCH_APPEND_TIME);
        assert_int_equal(out.batch.max_timestamp, NOW_MS);
        assert_int_equal(out.inflated_bytes, 74);
        kf_admitted_free(&out);

        rules.max_inflated_bytes = 73;
        assert_int_equal(admit_checked(&rules, input, &out), KF_ADMIT_OVER_BUDGET);

        /* Each plain message fits, and the batch that they make does not. */
        rules.max_inflated_bytes = 74;
        rules.max_message_bytes = 60;
        assert_int_equal(admit_checked(&rules, input, &out), KF_ADMIT_TOO_LARGE);

        rules.max_message_bytes = MIB;
        rules.max_record_bytes = 26;
        assert_int_equal(admit_checked(&rules, input, &out),
                         codec ? KF_ADMIT_INVALID_RECORD : KF_ADMIT_OK);
        kf_admitted_free(&out);

        rules.max_record_bytes = 27;
        rules.compacted = true;
        assert_int_equal(verdict(&rules, input), KF_ADMIT_INVALID_RECORD);
    }
}

static void
test_wrapper_with_append_time_gives_its_timestamp_to_all(void **state)
{
    kf_admit_rules_t rules = default_rules(2);
    kf_buffer_t      input = wrap(1, KF_CODEC_GZIP | KF_BATCH_APPEND_TIME, plain_set(1));
    kf_admitted_t    out;

    (void) state;
    assert_int_equal(admit_checked(&rules, input, &out), KF_ADMIT_OK);
    assert_int_equal(out.batch.max_timestamp, 77);
    assert_int_equal(out.batch.attributes, KF_CODEC_GZIP);
    kf_admitted_free(&out);

    rules.append_time = true;
    assert_int_equal(verdict(&rules, input), KF_ADMIT_INVALID_TIMESTAMP);
}

static void
test_only_format_0_may_have_the_old_lz4_header_checksum(void **state)
{
    kf_admit_rules_t rules = default_rules(2);

    (void) state;

    for (int magic = 0; magic <= 1; magic++) {
        kf_buffer_t input = wrap(magic, KF_CODEC_LZ4, plain_set(magic));

        input.data[(magic ? 34 : 26) + 6] = 0x1a;
        mend_message(input.data, input.len);
        assert_int_equal(verdict(&rules, input),
                         magic ? KF_ADMIT_INVALID_RECORD : KF_ADMIT_OK);
    }
}

static void
test_sets_that_break_the_formats_rules_are_invalid(void **state)
{
    kf_admit_rules_t rules = default_rules(2);
    kf_admit_rules_t modern = default_rules(3);
    kf_buffer_t      packed = wrap(1, KF_CODEC_GZIP, plain_set(1));

    kf_buffer_t inputs[] = {
        plain_set(1),
        plain_set(1),
        wrap(1, KF_CODEC_GZIP, plain_set(1)),
        wrap(1, KF_CODEC_GZIP, plain_set(1)),
        {0},
        {0},
        wrap(1, KF_CODEC_GZIP, plain_set(0)),
        wrap(1, KF_CODEC_ZSTD, plain_set(1)),
        wrap(1, KF_CODEC_GZIP, (kf_buffer_t){0}),
        wrap(1, KF_CODEC_LZ4, wrap(1, KF_CODEC_GZIP, plain_set(1))),
    };

    (void) state;
    append_message(&inputs[0], 0, 0, &two[0]);
    append(&inputs[1], packed.data, packed.len);
    append(&inputs[2], packed.data, packed.len);
    kf_put64(inputs[3].data, -1);
    append_message(&inputs[4], 1, KF_CODEC_GZIP, &two[0]); /* a null value */
    append_message(&inputs[5], 1, 0, &(kf_record_t){.timestamp = -2});

    for (size_t i = 0; i < COUNT(inputs); i++) {
        assert_int_equal(verdict(&rules, inputs[i]), KF_ADMIT_INVALID_RECORD);
    }

    assert_int_equal(verdict(&modern, packed), KF_ADMIT_INVALID_RECORD);
}

static void
test_damaged_messages_are_corrupt_inside_a_wrapper_too(void **state)
{
    kf_admit_rules_t rules = default_rules(0);
    kf_buffer_t      set;

    (void) state;

    for (int codec = KF_CODEC_NONE; codec <= KF_CODEC_GZIP; codec++) {
        set = plain_set(1);
        set.data[set.len - 1] ^= 1;
        assert_int_equal(verdict(&rules, wrap(1, codec, set)), KF_ADMIT_CORRUPT);

        for (int32_t key_length = 0; key_length <= 10; key_length += 10) {
            set = plain_set(1);
            kf_put32(set.data + 26, key_length);
            mend_message(set.data, 35);
            assert_int_equal(verdict(&rules, wrap(1, codec, set)), KF_ADMIT_CORRUPT);
        }
    }

    set = plain_set(1);
    set.len--;
    assert_int_equal(verdict(&rules, wrap(1, KF_CODEC_GZIP, set)), KF_ADMIT_CORRUPT);
}

static void
test_empty_set_is_no_error_before_version_3(void **state)
{
    kf_admit_rules_t old = default_rules(2);
    kf_admit_rules_t modern = default_rules(3);

    (void) state;
    assert_int_equal(verdict(&old, (kf_buffer_t){0}), KF_ADMIT_EMPTY);
    assert_int_equal(verdict(&modern, (kf_buffer_t){0}), KF_ADMIT_INVALID_RECORD);
}

static void
test_mutated_sets_are_refused_or_read_cleanly(void **state)
{
    kf_admit_rules_t rules = default_rules(2);
    size_t           seen[KF_ADMIT_NO_MEMORY + 1] = {0};

    (void) state;

    for (uint64_t round = 0; round < 10000; round++) {
        uint64_t    seed = round;
        int         magic = (int) seed_draw(&seed, 2);
        int         codec = (int) seed_draw(&seed, 4);
        kf_buffer_t set = plain_set(magic);

        mutate(&seed, &set, 0);

        if (round % 2) {
            mend_message(set.data, magic ? 35 : 27);
        }

        set = wrap(magic, codec, set);

        if (codec != KF_CODEC_NONE && round % 3 == 0) {
            mutate(&seed, &set, 0);
            mend_message(set.data, set.len);
        }

        seen[verdict(&rules, set)]++;
    }

    assert_true(seen[KF_ADMIT_OK] && seen[KF_ADMIT_CORRUPT]);
    assert_true(seen[KF_ADMIT_INVALID_RECORD]);
    assert_int_equal(seen[KF_ADMIT_NO_MEMORY], 0);
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_old_messages_become_one_batch_with_their_timestamps),
        cmocka_unit_test(test_topic_rules_apply_to_old_messages),
        cmocka_unit_test(test_wrapper_with_append_time_gives_its_timestamp_to_all),
        cmocka_unit_test(test_only_format_0_may_have_the_old_lz4_header_checksum),
        cmocka_unit_test(test_sets_that_break_the_formats_rules_are_invalid),
        cmocka_unit_test(test_damaged_messages_are_corrupt_inside_a_wrapper_too),
        cmocka_unit_test(test_empty_set_is_no_error_before_version_3),
        cmocka_unit_test(test_mutated_sets_are_refused_or_read_cleanly),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
