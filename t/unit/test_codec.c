/* The table-driven codec, and the arena under it. */

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include "support/messages.h"

#include <cmocka.h>

#define BYTES(text) (uint8_t *) (text), sizeof(text) - 1

/* From a copy of exactly that size, so that a sanitizer sees any overrun. */
static void *
decode(kf_arena_t *arena, kf_format_t format, const kf_schema_t *schema,
       const uint8_t *bytes, size_t len, kf_decoder_t *decoder)
{
    uint8_t *copy = memcpy(kf_arena_reserve(arena, len), bytes, len);
    void    *value = kf_schema_new(arena, schema, 1);

    *decoder = (kf_decoder_t){copy, copy + len, format, .arena = arena};

    return kf_decode(decoder, schema, value) ? value : NULL;
}

static void
check_message(unsigned *seed, kf_format_t format, const kf_schema_t *schema)
{
    kf_arena_t   arena = {.limit = SIZE_MAX};
    void        *value = kf_schema_new(&arena, schema, 1);
    kf_encoded_t first, second;
    kf_decoder_t decoder;

    fill_struct(&arena, seed, schema, value);
    assert_true(kf_encode(&arena, format, schema, value, 0, &first));

    value = decode(&arena, format, schema, first.bytes, first.len, &decoder);
    assert_non_null(value);
    assert_ptr_equal(decoder.next, decoder.end);
    assert_true(kf_encode(&arena, format, schema, value, 0, &second));
    assert_int_equal(second.len, first.len);
    assert_memory_equal(second.bytes, first.bytes, first.len);

    for (int round = 0; round < 8 && first.len > 0; round++) {
        assert_null(decode(&arena, format, schema, second.bytes,
                           random_below(seed, first.len), &decoder));
        assert_non_null(decoder.problem);

        first.bytes[random_below(seed, first.len)] = random_below(seed, 256);
        value = decode(&arena, format, schema, first.bytes, first.len, &decoder);
        assert_true(value ? decoder.next <= decoder.end : decoder.problem != NULL);
    }

    kf_arena_free(&arena);
}

static void
test_every_message_survives_a_round_trip_and_no_prefix_decodes(void **state)
{
    unsigned seed = 1;

    (void) state;

    KF_EACH (api, kf_apis) {
        for (int round = 0; round < 20 * (api->max_version + 1); round++) {
            int16_t     version = (int16_t) (round / 20);
            kf_format_t format = {version, version >= api->flexible_since};

            check_message(&seed, format, api->request);
            check_message(&seed, format, api->response);
        }
    }
}

static void
test_absent_fields_keep_their_defaults_and_unknown_tags_are_skipped(void **state)
{
    kf_arena_t   arena = {.limit = SIZE_MAX};
    kf_decoder_t decoder;

    (void) state;

    const kf_api_versions_request_t *request =
        decode(&arena, (kf_format_t){3, true}, &kf_api_versions_request_schema,
               BYTES("\x02x\x02y\x01\x09\x02zz"), &decoder);

    assert_non_null(request);
    assert_true(kf_str_is(request->client_software_version, "y"));
    assert_int_equal(request->node_id, -1);
    assert_ptr_equal(decoder.next, decoder.end);
    kf_arena_free(&arena);
}

static void
test_a_count_reserves_nothing_beyond_the_frame_or_the_limit(void **state)
{
    kf_arena_t   arena = {.limit = 8192};
    kf_decoder_t decoder;
    uint8_t      names[2004] = {0, 0, 1000 >> 8, 1000 & 0xff};

    (void) state;

    assert_null(decode(&arena, (kf_format_t){0}, &kf_metadata_request_schema,
                       BYTES("\x7f\xff\xff\xff"), &decoder));
    assert_string_equal(decoder.field, "topics");
    assert_in_range(arena.used, 0, 256);

    assert_null(decode(&arena, (kf_format_t){0}, &kf_metadata_request_schema, names,
                       sizeof(names), &decoder));
    assert_non_null(strstr(decoder.problem, "more items"));
    kf_arena_free(&arena);
}

static void
test_records_are_spliced_and_not_copied(void **state)
{
    kf_arena_t             arena = {.limit = SIZE_MAX};
    kf_produce_partition_t partition = {7, {.fd = 5, .position = 40, .len = 300}};
    kf_encoded_t           encoded;

    (void) state;

    assert_true(kf_encode(&arena, (kf_format_t){9, true}, &kf_produce_partition_schema,
                          &partition, 2, &encoded));
    assert_int_equal(encoded.len, 9);
    assert_memory_equal(encoded.bytes + 2, "\0\0\0\x07\xad\x02\0", 7);
    assert_int_equal(encoded.spliced_len, 300);
    assert_int_equal(encoded.splices.count, 1);
    assert_int_equal(encoded.splices.items->at, 8);
    assert_int_equal(encoded.splices.items->records.position, 40);
    kf_arena_free(&arena);
}

static void
test_a_head_counts_its_own_items_and_those_that_follow(void **state)
{
    const kf_schema_t *schema = &kf_share_fetch_response_schema;
    kf_format_t        format = {1, true};
    unsigned           seed = 2;

    (void) state;

    for (int round = 0; round < 200; round++) {
        kf_arena_t                 arena = {.limit = SIZE_MAX};
        kf_share_fetch_response_t *out = kf_schema_new(&arena, schema, 1), read = {0};
        kf_encoded_t               whole, head;
        int32_t                    count;

        fill_struct(&arena, &seed, schema, (uint8_t *) out);
        assert_true(kf_encode(&arena, format, schema, out, 0, &whole));

        int32_t all = out->responses.count, more = (int32_t) random_below(&seed, all + 1);

        out->responses.count -= more;
        assert_true(kf_encode_head(&arena, format, schema, out, 0, more, &head));
        assert_true(head.len < whole.len);
        assert_memory_equal(head.bytes, whole.bytes, head.len);

        kf_decoder_t d = {head.bytes, head.bytes + head.len, format, .arena = &arena};

        assert_string_equal(kf_decode_head(&d, schema, &read, &count)->name, "responses");
        assert_int_equal(count, all);
        assert_int_equal(read.throttle_time_ms, out->throttle_time_ms);
        assert_int_equal(d.next == d.end, more == all);
        kf_arena_free(&arena);
    }
}

/* Notes each text, and drops the brokers with odd ids. */
static bool
visit(void *seen, const kf_field_t *field, void *value)
{
    if (field->kind == KF_KIND_string && ((kf_str_t *) value)->len > 0) {
        strncat(seen, ((kf_str_t *) value)->data, 1);
    }

    return field->schema != &kf_node_endpoint_schema
           || ((kf_node_endpoint_t *) value)->node_id % 2 == 0;
}

static void
test_a_walk_sees_every_text_in_order_and_closes_the_gaps_that_it_makes(void **state)
{
    kf_node_endpoint_t     brokers[] = {{1, kf_str("a"), 0, KF_NULL_STR},
                                        {2, kf_str("b"), 0, kf_str("c")},
                                        {3, kf_str("d"), 0, KF_NULL_STR},
                                        {4, kf_str("e"), 0, KF_NULL_STR},
                                        {5, kf_str("f"), 0, KF_NULL_STR}};
    kf_metadata_topic_t    topic = {.name = kf_str("h")};
    kf_metadata_response_t out = {
        .brokers = {.items = brokers, .count = KF_COUNT(brokers)},
        .cluster_id = kf_str("g"),
        .topics = {.items = &topic, .count = 1}};
    char seen[16] = "";

    (void) state;
    kf_walk(&kf_metadata_response_schema, &out, visit, seen);

    assert_string_equal(seen, "bcegh");
    assert_int_equal(out.brokers.count, 2);
    assert_true(kf_str_is(brokers[0].rack, "c") && kf_str_is(brokers[1].host, "e"));
    assert_int_equal(out.topics.count, 1);
}

static bool
count_field(void *counts, const kf_field_t *field, void *value)
{
    (void) value;
    ((int *) counts)[field->kind]++;

    return true;
}

static void
test_a_walk_enters_an_optional_struct_only_if_it_is_there(void **state)
{
    kf_arena_t         arena = {.limit = SIZE_MAX};
    const kf_schema_t *schema = &kf_describe_topic_partitions_response_schema;
    kf_describe_topic_partitions_response_t out = {0};

    (void) state;

    for (int there = 0; there <= 1; there++) {
        int counts[KF_KIND_struct + 1] = {0};

        kf_walk(schema, &out, count_field, counts);
        assert_int_equal(counts[KF_KIND_struct], there);
        assert_int_equal(counts[KF_KIND_string], there);
        out.next_cursor = kf_arena_alloc(&arena, 1, sizeof(*out.next_cursor));
    }

    kf_arena_free(&arena);
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_message_survives_a_round_trip_and_no_prefix_decodes),
        cmocka_unit_test(
            test_absent_fields_keep_their_defaults_and_unknown_tags_are_skipped),
        cmocka_unit_test(test_a_count_reserves_nothing_beyond_the_frame_or_the_limit),
        cmocka_unit_test(test_records_are_spliced_and_not_copied),
        cmocka_unit_test(test_a_head_counts_its_own_items_and_those_that_follow),
        cmocka_unit_test(
            test_a_walk_sees_every_text_in_order_and_closes_the_gaps_that_it_makes),
        cmocka_unit_test(test_a_walk_enters_an_optional_struct_only_if_it_is_there),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
