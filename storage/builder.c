#include "builder.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

static uint64_t
zigzag(int64_t number)
{
    return ((uint64_t) number << 1) ^ -((uint64_t) number >> 63);
}

static size_t
number_size(int64_t number)
{
    size_t size = 1;

    for (uint64_t value = zigzag(number); value >= 0x80; value >>= 7) {
        size++;
    }

    return size;
}

static uint8_t *
put_number(uint8_t *to, int64_t number)
{
    uint64_t value = zigzag(number);

    for (; value >= 0x80; value >>= 7) {
        *to++ = (uint8_t) (value | 0x80);
    }

    *to++ = (uint8_t) value;
    return to;
}

static int64_t
encoded_length(kf_blob_t blob)
{
    return blob.data ? (int64_t) blob.len : -1;
}

static size_t
field_size(int64_t number, kf_blob_t blob)
{
    return number_size(number) + (blob.data ? blob.len : 0);
}

/* A length or a count, and the bytes that it describes. */
static uint8_t *
put_field(uint8_t *to, int64_t number, kf_blob_t blob)
{
    to = put_number(to, number);

    return blob.data ? mempcpy(to, blob.data, blob.len) : to;
}

void
kf_builder_init(kf_builder_t *builder, int64_t base_offset)
{
    builder->plain = (kf_buffer_t){0};
    builder->batch = (kf_batch_t){
        .base_offset = base_offset,
        .size = KF_BATCH_HEADER_SIZE,
        .leader_epoch = -1,
        .base_timestamp = KF_NO_TIMESTAMP,
        .max_timestamp = KF_NO_TIMESTAMP,
        .producer_id = KF_NO_PRODUCER_ID,
        .producer_epoch = -1,
        .base_sequence = -1,
    };
}

/* Where `len` more bytes of records go, or NULL. */
static uint8_t *
extend(kf_builder_t *builder, size_t len)
{
    size_t used = builder->batch.size;

    if (len > INT32_MAX - used
        || !kf_buffer_reserve(&builder->plain, used + len - builder->plain.len)) {
        return NULL;
    }

    builder->plain.len = used + len;
    builder->batch.size = (uint32_t) (used + len);
    return builder->plain.data + used;
}

bool
kf_builder_add(kf_builder_t *builder, const kf_record_t *record)
{
    kf_batch_t *batch = &builder->batch;
    bool        sets_base =
        batch->record_count == 0 && !(batch->attributes & KF_BATCH_DELETE_HORIZON);

    int64_t base = sets_base ? record->timestamp : batch->base_timestamp;
    int64_t timestamp_delta = (int64_t) ((uint64_t) record->timestamp - (uint64_t) base);
    int64_t offset_delta = record->offset - batch->base_offset;

    assert(offset_delta >= 0 && offset_delta <= INT32_MAX);

    size_t body = 1 + number_size(timestamp_delta) + number_size(offset_delta)
                  + field_size(encoded_length(record->key), record->key)
                  + field_size(encoded_length(record->value), record->value)
                  + field_size(record->header_count, record->headers);

    uint8_t *to = extend(builder, number_size((int64_t) body) + body);

    if (to == NULL) {
        return false;
    }

    to = put_number(to, (int64_t) body);
    *to++ = 0; /* attributes */
    to = put_number(to, timestamp_delta);
    to = put_number(to, offset_delta);
    to = put_field(to, encoded_length(record->key), record->key);
    to = put_field(to, encoded_length(record->value), record->value);
    put_field(to, record->header_count, record->headers);

    batch->base_timestamp = base;
    batch->record_count++;

    if (offset_delta > batch->last_offset_delta) {
        batch->last_offset_delta = (int32_t) offset_delta;
    }

    if (record->timestamp > batch->max_timestamp
        && !(batch->attributes & KF_BATCH_APPEND_TIME)) {
        batch->max_timestamp = record->timestamp;
    }

    return true;
}

static void
seal(kf_buffer_t *buffer, kf_codec_t codec, kf_batch_t *batch)
{
    batch->attributes = (int16_t) ((batch->attributes & ~KF_BATCH_CODEC_MASK) | codec);
    batch->size = (uint32_t) buffer->len;
    kf_batch_seal(buffer->data, batch);
}

uint8_t *
kf_batch_pack(kf_batch_t *batch, const uint8_t *records, size_t len, kf_codec_t codec,
              const kf_codec_levels_t *levels)
{
    kf_buffer_t packed = {0};

    if (len > INT32_MAX || !kf_buffer_reserve(&packed, KF_BATCH_HEADER_SIZE)) {
        return NULL;
    }

    packed.len = KF_BATCH_HEADER_SIZE;

    if (!kf_deflate(codec, levels, records, len, &packed) || packed.len > INT32_MAX) {
        free(packed.data);
        return NULL;
    }

    seal(&packed, codec, batch);

    /* Compressors ask for room for the worst case, and the batch may wait a while. */
    uint8_t *trimmed = realloc(packed.data, packed.len);

    return trimmed ? trimmed : packed.data;
}

uint8_t *
kf_builder_finish(kf_builder_t *builder, kf_codec_t codec,
                  const kf_codec_levels_t *levels, kf_batch_t *batch)
{
    kf_buffer_t *plain = &builder->plain;
    uint8_t     *bytes;

    *batch = builder->batch;

    if (batch->record_count == 0) {
        bytes = kf_batch_pack(batch, NULL, 0, KF_CODEC_NONE, NULL);
    } else if (codec == KF_CODEC_NONE) {
        seal(plain, codec, batch);
        bytes = plain->data;
        plain->data = NULL;
    } else {
        bytes = kf_batch_pack(batch, plain->data + KF_BATCH_HEADER_SIZE,
                              plain->len - KF_BATCH_HEADER_SIZE, codec, levels);
    }

    kf_builder_free(builder);
    return bytes;
}

void
kf_builder_free(kf_builder_t *builder)
{
    free(builder->plain.data);
    builder->plain = (kf_buffer_t){0};
}
