#include "records.h"

#define PREFETCHED_RECORDS 8

/* The part of a record that is still unread. */
typedef struct {
    const uint8_t *at;
    const uint8_t *end;
} cursor_t;

static bool
read_long_varint(cursor_t *cursor, unsigned bits, uint64_t *value)
{
    *value = 0;

    for (unsigned shift = 0; cursor->at < cursor->end; shift += 7) {
        uint64_t byte = *cursor->at++;

        if (shift + 7 > bits && byte >> (bits - shift) != 0) {
            return false;
        }

        *value |= (byte & 0x7f) << shift;

        if (byte < 0x80) {
            return true;
        }
    }

    return false;
}

/* A zigzag varint.  Bits beyond its width are refused, as clients differ on them. */
static inline __attribute__((always_inline)) bool
read_number(cursor_t *cursor, unsigned bits, int64_t *number)
{
    const uint8_t *at = cursor->at;
    uint64_t       value;

    if (at < cursor->end && at[0] < 0x80) {
        value = at[0];
        cursor->at += 1;

    } else if (cursor->end - at >= 2 && at[1] < 0x80) {
        value = (at[0] & 0x7f) | at[1] << 7;
        cursor->at += 2;

    } else {
        /* Copies, so that the caller's can stay in registers. */
        cursor_t rest = *cursor;
        uint64_t long_value;

        if (!read_long_varint(&rest, bits, &long_value)) {
            return false;
        }

        value = long_value;
        cursor->at = rest.at;
    }

    *number = (int64_t) ((value >> 1) ^ -(value & 1));

    return true;
}

static inline __attribute__((always_inline)) bool
read_blob(cursor_t *cursor, kf_blob_t *blob)
{
    int64_t len;

    if (!read_number(cursor, 32, &len) || len < -1 || len > cursor->end - cursor->at) {
        return false;
    }

    *blob = len < 0 ? (kf_blob_t){NULL, 0} : (kf_blob_t){cursor->at, (size_t) len};
    cursor->at += blob->len;
    return true;
}

/* This and read_record() return what is wrong, or NULL. */
static inline const char *
read_headers(cursor_t *body, kf_record_t *record)
{
    int64_t count;

    if (!read_number(body, 32, &count) || count < 0) {
        return "a record has an invalid header count";
    }

    record->header_count = (int32_t) count;
    record->headers = (kf_blob_t){body->at, (size_t) (body->end - body->at)};

    for (; count > 0; count--) {
        kf_blob_t key, value;

        if (!read_blob(body, &key) || !read_blob(body, &value)) {
            return "a header does not fit its record";
        }

        if (key.data == NULL) {
            return "a header has a null key";
        }
    }

    return body->at == body->end ? NULL : "a record has bytes after its last header";
}

static inline const char *
read_record(kf_records_t *records, kf_record_t *record)
{
    const kf_batch_t *batch = &records->batch;
    const uint8_t    *start = records->at;
    cursor_t          body = {start, records->end};
    int64_t           len, timestamp_delta, offset_delta;

    if (!read_number(&body, 32, &len) || len < 1 || len > body.end - body.at) {
        return "the batch ends before its last record does";
    }

    body.end = body.at + len;
    records->at = body.end;
    records->record_bytes = (size_t) len;

    /* Each length leads to the next, so the CPU cannot look ahead.  Records are much
     * alike. */
    if (body.end - start < (records->end - body.end) / PREFETCHED_RECORDS) {
        __builtin_prefetch(body.end + PREFETCHED_RECORDS * (body.end - start));
    }

    /* No attribute is defined, and kafka-python reads the byte as a varint. */
    if (*body.at++ >= 0x80 && records->from_producer) {
        return "a record has unknown attributes";
    }

    if (!read_number(&body, 64, &timestamp_delta)
        || !read_number(&body, 32, &offset_delta)) {
        return "a record has a malformed timestamp or offset";
    }

    if (!records->from_producer
        && (offset_delta <= records->last_offset_delta
            || offset_delta > batch->last_offset_delta)) {
        return "a record's offset is out of order or outside its batch";
    }

    if (!read_blob(&body, &record->key) || !read_blob(&body, &record->value)) {
        return "a key or value does not fit its record";
    }

    /* The sums wrap, as they do in the Java client. */
    records->last_offset_delta = offset_delta;
    record->offset = (int64_t) ((uint64_t) batch->base_offset + (uint64_t) offset_delta);
    record->timestamp =
        batch->attributes & KF_BATCH_APPEND_TIME
            ? batch->max_timestamp
            : (int64_t) ((uint64_t) batch->base_timestamp + (uint64_t) timestamp_delta);

    return read_headers(&body, record);
}

static kf_records_status_t
corrupt(kf_records_t *records, const char *problem)
{
    records->problem = problem;
    return KF_RECORDS_CORRUPT;
}

kf_records_status_t
kf_records_open(kf_records_t *records, const uint8_t *bytes, const kf_batch_t *batch,
                size_t max_inflated_bytes)
{
    const uint8_t *payload = bytes + KF_BATCH_HEADER_SIZE;
    size_t         len = batch->size - KF_BATCH_HEADER_SIZE;
    kf_codec_t     codec = kf_batch_codec(batch);

    *records = (kf_records_t){
        .batch = *batch,
        .at = payload,
        .end = payload + len,
        .remaining = batch->record_count,
        .last_offset_delta = -1,
    };

    if (batch->record_count < 0) {
        return corrupt(records, "the batch has a negative record count");
    }

    if (codec == KF_CODEC_NONE || len == 0) {
        return KF_RECORDS_OK;
    }

    records->end = payload;
    records->inflated = kf_buffer_borrow();

    switch (kf_inflate(codec, KF_BATCH_MAGIC, payload, len, max_inflated_bytes,
                       &records->inflated)) {
    case KF_INFLATE_OK:
        break;
    case KF_INFLATE_CORRUPT:
        return corrupt(records, kf_inflate_problem(codec));
    case KF_INFLATE_OVER_LIMIT:
        return KF_RECORDS_OVER_LIMIT;
    case KF_INFLATE_NO_MEMORY:
        return KF_RECORDS_NO_MEMORY;
    }

    if (records->inflated.len > 0) {
        records->at = records->inflated.data;
        records->end = records->at + records->inflated.len;
    }

    return KF_RECORDS_OK;
}

kf_records_status_t
kf_records_next(kf_records_t *records, kf_record_t *record)
{
    if (records->problem != NULL) {
        return KF_RECORDS_CORRUPT;
    }

    if (records->remaining == 0) {
        return records->at == records->end
                   ? KF_RECORDS_END
                   : corrupt(records, "the batch has bytes after its last record");
    }

    const char *problem = read_record(records, record);

    records->remaining--;
    return problem ? corrupt(records, problem) : KF_RECORDS_OK;
}

void
kf_records_close(kf_records_t *records)
{
    kf_buffer_return(&records->inflated);
}

kf_records_status_t
kf_batch_find_timestamp(const uint8_t *bytes, const kf_batch_t *batch, int64_t target,
                        int64_t min_offset, size_t max_inflated_bytes, int64_t *offset,
                        int64_t *timestamp)
{
    kf_records_t records;
    kf_record_t  record;

    if (batch->max_timestamp < target || kf_batch_last_offset(batch) < min_offset) {
        return KF_RECORDS_END;
    }

    kf_records_status_t status =
        kf_records_open(&records, bytes, batch, max_inflated_bytes);

    while (status == KF_RECORDS_OK) {
        status = kf_records_next(&records, &record);

        if (status == KF_RECORDS_OK && record.timestamp >= target
            && record.offset >= min_offset) {
            *offset = record.offset;
            *timestamp = record.timestamp;
            break;
        }
    }

    kf_records_close(&records);
    return status;
}
