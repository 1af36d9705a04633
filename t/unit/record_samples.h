/*
 * Seeded records, batches and old message sets for the tests of the record code. Whatever
 * a function returns is the caller's to free().
 */

#ifndef KF_RECORD_SAMPLES_H
#define KF_RECORD_SAMPLES_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <zlib.h>

#include "storage/admit.h"
#include "storage/builder.h"
#include "storage/bytes.h"
#include "support/seeds.h"

#include <cmocka.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define BLOB(text)   ((kf_blob_t){(const uint8_t *) (text), sizeof(text) - 1})
#define NULL_BLOB    ((kf_blob_t){NULL, 0})

#define NOW_MS INT64_C(1700000000000)
#define MIB    ((size_t) 1 << 20)

/* Stretches of noise and of repetition, so that codecs store some and shrink some. */
static inline uint8_t *
random_bytes(uint64_t *seed, size_t len)
{
    uint8_t *bytes = malloc(len + 1);
    size_t   alphabet = 1;

    assert_non_null(bytes);

    for (size_t i = 0; i < len; i++) {
        if (i % 70000 == 0) {
            alphabet = (size_t) 1 << 4 * seed_draw(seed, 3);
        }

        bytes[i] = (uint8_t) seed_draw(seed, alphabet);
    }

    return bytes;
}

static inline void
append(kf_buffer_t *buffer, const void *bytes, size_t len)
{
    assert_true(kf_deflate(KF_CODEC_NONE, NULL, bytes, len, buffer));
}

static inline void
append32(kf_buffer_t *buffer, int32_t number)
{
    uint8_t bytes[4];

    kf_put32(bytes, number);
    append(buffer, bytes, sizeof(bytes));
}

static inline void
append64(kf_buffer_t *buffer, int64_t number)
{
    uint8_t bytes[8];

    kf_put64(bytes, number);
    append(buffer, bytes, sizeof(bytes));
}

/* One byte is set, flipped, dropped or doubled, at `from` or later. */
static inline void
mutate(uint64_t *seed, kf_buffer_t *buffer, size_t from)
{
    static const uint8_t edges[] = {0, 1, 2, 0x7f, 0x80, 0xfe, 0xff};

    if (buffer->len <= from) {
        return;
    }

    assert_true(kf_buffer_reserve(buffer, 1));

    size_t   at = from + seed_draw(seed, buffer->len - from);
    uint8_t *byte = buffer->data + at;

    switch (seed_draw(seed, 8)) {
    case 0:
        memmove(byte, byte + 1, --buffer->len - at);
        break;
    case 1:
        memmove(byte + 1, byte, buffer->len++ - at);
        break;
    case 2:
    case 3:
        *byte = edges[seed_draw(seed, COUNT(edges))];
        break;
    default:
        *byte ^= (uint8_t) (1U << seed_draw(seed, 8));
    }
}

/* A copy with no slack, so that a sanitizer sees a read past its end. */
static inline uint8_t *
exact_copy(const uint8_t *bytes, size_t len)
{
    uint8_t *copy = malloc(len ? len : 1);

    assert_non_null(copy);
    return len ? memcpy(copy, bytes, len) : copy;
}

static inline kf_blob_t
random_blob(uint64_t *seed, const uint8_t *pool, size_t pool_len)
{
    size_t kind = seed_draw(seed, 6);
    size_t len = kind == 1 ? 0 : seed_draw(seed, pool_len);

    return kind == 0 ? NULL_BLOB
                     : (kf_blob_t){pool + seed_draw(seed, pool_len - len), len};
}

/* Offsets count from 0; keys and values point into `pool`. */
static inline void
random_records(uint64_t *seed, const uint8_t *pool, size_t pool_len, kf_record_t *records,
               size_t count)
{
    for (size_t i = 0; i < count; i++) {
        records[i] = (kf_record_t){.offset = (int64_t) i, .headers = BLOB("")};
        records[i].timestamp = NOW_MS - (int64_t) seed_draw(seed, 100000);
        records[i].key = random_blob(seed, pool, 20);
        records[i].value = random_blob(seed, pool, pool_len);

        if (seed_draw(seed, 2)) {
            records[i].header_count = 2; /* h=v, and an e-acute with a null value */
            records[i].headers = BLOB("\x02h\x02v\x04\xc3\xa9\x01");
        }
    }
}

static inline kf_buffer_t
build_batch(const kf_record_t *records, size_t count, kf_codec_t codec)
{
    kf_builder_t builder;
    kf_batch_t   batch;

    kf_builder_init(&builder, 0);

    for (size_t i = 0; i < count; i++) {
        assert_true(kf_builder_add(&builder, &records[i]));
    }

    uint8_t *bytes = kf_builder_finish(&builder, codec, NULL, &batch);

    assert_non_null(bytes);
    return (kf_buffer_t){.data = bytes, .len = batch.size, .capacity = batch.size};
}

/* A batch around `payload`, which is compressed with `codec` whatever it holds. */
static inline kf_buffer_t
pack_batch(kf_blob_t payload, int32_t count, kf_codec_t codec)
{
    kf_batch_t batch = {
        .last_offset_delta = count - 1,
        .base_timestamp = NOW_MS,
        .max_timestamp = NOW_MS,
        .producer_id = KF_NO_PRODUCER_ID,
        .record_count = count,
    };

    uint8_t *bytes = kf_batch_pack(&batch, payload.data, payload.len, codec, NULL);

    assert_non_null(bytes);
    return (kf_buffer_t){.data = bytes, .len = batch.size, .capacity = batch.size};
}

static inline kf_batch_t
header_of(kf_buffer_t bytes)
{
    kf_batch_t batch;

    kf_batch_decode(bytes.data, &batch);
    return batch;
}

/* Changes one field of the header and mends the checksum. */
#define SET_FIELD(bytes, field, value)                                                   \
    do {                                                                                 \
        kf_batch_t changed = header_of(bytes);                                           \
                                                                                         \
        changed.field = (value);                                                         \
        kf_batch_seal((bytes).data, &changed);                                           \
    } while (0)

static inline void
mend_message(uint8_t *entry, size_t size)
{
    kf_put32(entry + 8, (int32_t) size - 12);
    kf_put32(entry + 12, (int32_t) crc32(0, entry + 16, (uInt) size - 16));
}

/* Appends a message in format 0 or 1 to a message set. */
static inline void
append_message(kf_buffer_t *set, int magic, int attributes, const kf_record_t *record)
{
    size_t    start = set->len;
    kf_blob_t fields[] = {record->key, record->value};

    append64(set, record->offset);
    append64(set, 0);
    append(set, (uint8_t[]){(uint8_t) magic, (uint8_t) attributes}, 2);

    if (magic > 0) {
        append64(set, record->timestamp);
    }

    for (size_t i = 0; i < COUNT(fields); i++) {
        append32(set, fields[i].data ? (int32_t) fields[i].len : -1);
        append(set, fields[i].data, fields[i].len);
    }

    mend_message(set->data + start, set->len - start);
}

static inline void
assert_same_blob(kf_blob_t got, kf_blob_t wanted)
{
    assert_int_equal(got.data == NULL, wanted.data == NULL);
    assert_int_equal(got.len, wanted.len);
    assert_memory_equal(got.data, wanted.data, wanted.len);
}

/* Checks that `bytes` is a sound batch of exactly these records. */
static inline void
assert_batch_holds(const uint8_t *bytes, const kf_record_t *wanted, size_t count)
{
    kf_batch_t   batch;
    kf_records_t records;
    kf_record_t  got;

    assert_true(kf_batch_parse(bytes, &batch));
    assert_true(kf_batch_intact(bytes, &batch));
    assert_int_equal(kf_records_open(&records, bytes, &batch, 64 * MIB), KF_RECORDS_OK);

    for (size_t i = 0; i < count; i++) {
        assert_int_equal(kf_records_next(&records, &got), KF_RECORDS_OK);
        assert_int_equal(got.offset, wanted[i].offset);
        assert_int_equal(got.timestamp, wanted[i].timestamp);
        assert_same_blob(got.key, wanted[i].key);
        assert_same_blob(got.value, wanted[i].value);
        assert_int_equal(got.header_count, wanted[i].header_count);
        assert_int_equal(got.headers.len, wanted[i].headers.len);
        assert_memory_equal(got.headers.data, wanted[i].headers.data, got.headers.len);
    }

    assert_int_equal(kf_records_next(&records, &got), KF_RECORDS_END);
    kf_records_close(&records);
}

static inline kf_admit_rules_t
default_rules(int16_t produce_version)
{
    return (kf_admit_rules_t){
        .produce_version = produce_version,
        .max_message_bytes = MIB,
        .now_ms = NOW_MS,
        .timestamp_before_max_ms = INT64_MAX,
        .timestamp_after_max_ms = INT64_MAX,
        .max_inflated_bytes = 4 * MIB,
    };
}

/*
 * Runs kf_admit() on a copy and checks what must hold for any input: a refusal has a
 * reason and changes nothing, and what is admitted reads cleanly under a true header.
 * After a success `out` owns its bytes.
 */
static inline kf_admit_status_t
admit_checked(const kf_admit_rules_t *rules, kf_buffer_t input, kf_admitted_t *out)
{
    uint8_t          *copy = exact_copy(input.data, input.len);
    kf_admit_status_t status = kf_admit(rules, copy, input.len, out);

    assert_true(out->inflated_bytes <= rules->max_inflated_bytes + 1);

    if (status != KF_ADMIT_OK) {
        assert_non_null(out->message);
        assert_null(out->bytes);
        assert_memory_equal(copy, input.data, input.len);
        free(copy);
        return status;
    }

    kf_batch_t   batch;
    kf_records_t records;
    kf_record_t  record;
    int64_t      max_timestamp = KF_NO_TIMESTAMP;

    assert_true(kf_batch_parse(out->bytes, &batch));
    assert_true(kf_batch_intact(out->bytes, &out->batch));
    assert_int_equal(batch.crc, out->batch.crc);
    assert_int_equal(batch.size, out->batch.size);
    assert_true(batch.size <= rules->max_message_bytes);
    assert_int_equal(batch.last_offset_delta, batch.record_count - 1);
    assert_int_equal(kf_records_open(&records, out->bytes, &batch, 64 * MIB),
                     KF_RECORDS_OK);

    for (int32_t i = 0; i < batch.record_count; i++) {
        assert_int_equal(kf_records_next(&records, &record), KF_RECORDS_OK);
        assert_int_equal(record.offset, i);

        if (record.timestamp > max_timestamp) {
            max_timestamp = record.timestamp;
        }
    }

    assert_int_equal(kf_records_next(&records, &record), KF_RECORDS_END);
    assert_int_equal(batch.max_timestamp, max_timestamp);
    assert_int_equal(out->batch.max_timestamp, max_timestamp);
    kf_records_close(&records);

    if (out->owned) {
        free(copy);
    } else {
        assert_ptr_equal(out->bytes, copy);
        out->owned = true;
    }

    return status;
}

/* The status alone.  Frees `input`. */
static inline kf_admit_status_t
verdict(const kf_admit_rules_t *rules, kf_buffer_t input)
{
    kf_admitted_t     out;
    kf_admit_status_t status = admit_checked(rules, input, &out);

    kf_admitted_free(&out);
    free(input.data);
    return status;
}

#endif
