/*
 * Reads the records of a batch.
 *
 * Any thread may call.  A record points into the batch or into the iterator's buffer, and
 * is valid until kf_records_close() or until the batch goes.  Nothing here checks the
 * batch's checksum, and no content can make it read outside the batch.
 */

#ifndef KF_RECORDS_H
#define KF_RECORDS_H

#include "batch.h"
#include "compress.h"

/* A key or a value.  It is null if `data` is NULL, which differs from being empty. */
typedef struct {
    const uint8_t *data;
    size_t         len;
} kf_blob_t;

typedef struct {
    int64_t   offset;
    int64_t   timestamp; /* the batch's, if that has KF_BATCH_APPEND_TIME */
    kf_blob_t key;
    kf_blob_t value;
    int32_t   header_count;
    kf_blob_t headers; /* as encoded, without the count */
} kf_record_t;

typedef enum {
    KF_RECORDS_OK,
    KF_RECORDS_END,        /* no further record, or none that matches */
    KF_RECORDS_CORRUPT,    /* `problem` says how */
    KF_RECORDS_OVER_LIMIT, /* inflates beyond max_inflated_bytes */
    KF_RECORDS_NO_MEMORY
} kf_records_status_t;

typedef struct {
    kf_batch_t     batch;
    const uint8_t *at; /* the uncompressed records that are still to come */
    const uint8_t *end;
    int32_t        remaining;
    size_t         record_bytes;      /* the length that the record before declared */
    int64_t        last_offset_delta; /* of the record before */
    kf_buffer_t    inflated;
    const char    *problem; /* static */

    /*
     * Set after opening a batch that a producer sent.  Offsets then pass as they are, and
     * what Kafka would store but kafka-python cannot read counts as corrupt.
     */
    bool from_producer;
} kf_records_t;

/*
 * Starts on the `batch->size` bytes at `bytes`, and decompresses them if need be.  Call
 * kf_records_close() whatever the result.
 */
kf_records_status_t kf_records_open(kf_records_t *records, const uint8_t *bytes,
                                    const kf_batch_t *batch, size_t max_inflated_bytes);

/*
 * Gives the next record, checked in full: its framing, its headers, and an offset that
 * rises within the batch's range.  KF_RECORDS_END says that count and size agreed too.
 */
kf_records_status_t kf_records_next(kf_records_t *records, kf_record_t *record);

void kf_records_close(kf_records_t *records);

/*
 * Finds the first record with a timestamp of at least `target` and an offset of at least
 * `min_offset`.  KF_RECORDS_END if the batch has none.
 */
kf_records_status_t kf_batch_find_timestamp(const uint8_t *bytes, const kf_batch_t *batch,
                                            int64_t target, int64_t min_offset,
                                            size_t max_inflated_bytes, int64_t *offset,
                                            int64_t *timestamp);

#endif
