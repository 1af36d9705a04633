/* The table-driven codec, and the arena under it. */

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include "protocol/apis.h"

#include <cmocka.h>

#define BYTES(text) (uint8_t *) (text), sizeof(text) - 1

static unsigned
random_below(unsigned *seed, unsigned limit)
{
    *seed = *seed * 1103515245 + 12345;

    return (*seed >> 8) % limit;
}

static void fill_struct(kf_arena_t *arena, unsigned *seed, const kf_schema_t *schema,
                        uint8_t *value);

static void
fill_value(kf_arena_t *arena, unsigned *seed, const kf_field_t *field, uint8_t *value)
{
    static const char text[200] = "some text";

    if (field->is_pointer) {
        if (random_below(seed, 2)) {
            *(void **) value = kf_schema_new(arena, field->schema, 1);
            fill_struct(arena, seed, field->schema, *(void **) value);
        }

    } else if (field->kind == KF_KIND_struct) {
        fill_struct(arena, seed, field->schema, value);

    } else if (field->kind == KF_KIND_string || field->kind == KF_KIND_bytes) {
        *(kf_str_t *) value = random_below(seed, 4)
                                  ? (kf_str_t){text, random_below(seed, 200)}
                                  : KF_NULL_STR;

    } else if (field->kind == KF_KIND_boolean) {
        *value = random_below(seed, 2);

    } else if (field->kind != KF_KIND_records) {
        for (size_t i = 0; i < field->size; i++) {
            value[i] = random_below(seed, 256);
        }
    }
}

static void
fill_struct(kf_arena_t *arena, unsigned *seed, const kf_schema_t *schema, uint8_t *value)
{
    for (const kf_field_t *field = schema->fields(); field->name; field++) {
        if (!field->is_array) {
            fill_value(arena, seed, field, value + field->offset);
            continue;
        }

        kf_array_t array = {.count = (int32_t) random_below(seed, 4)};

        array.items = kf_arena_alloc(arena, array.count, field->size);
        array.is_null = array.count == 0 && random_below(seed, 2);
        memcpy(value + field->offset, &array, sizeof(array));

        for (int64_t i = 0; i < array.count; i++) {
            fill_value(arena, seed, field, (uint8_t *) array.items + i * field->size);
        }
    }
}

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

int
main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_message_survives_a_round_trip_and_no_prefix_decodes),
        cmocka_unit_test(
            test_absent_fields_keep_their_defaults_and_unknown_tags_are_skipped),
        cmocka_unit_test(test_a_count_reserves_nothing_beyond_the_frame_or_the_limit),
        cmocka_unit_test(test_records_are_spliced_and_not_copied),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
