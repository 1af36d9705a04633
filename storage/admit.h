/*
 * The produce path before the lock: turns one partition's `records` field into exactly
 * one valid batch, ready for kf_batch_place() and the log, or says why not.
 *
 * Any thread may call; compress.h says what a thread keeps between calls.
 */

#ifndef KF_ADMIT_H
#define KF_ADMIT_H

#include "batch.h"
#include "compress.h"

#define KF_ADMIT_MAX_RECORD_ERRORS 32

typedef enum {
    KF_ADMIT_OK,
    KF_ADMIT_CORRUPT,           /* CORRUPT_MESSAGE, 2 */
    KF_ADMIT_TOO_LARGE,         /* MESSAGE_TOO_LARGE, 10 */
    KF_ADMIT_INVALID_TIMESTAMP, /* INVALID_TIMESTAMP, 32 */
    KF_ADMIT_UNSUPPORTED_CODEC, /* UNSUPPORTED_COMPRESSION_TYPE, 76 */
    KF_ADMIT_INVALID_RECORD,    /* INVALID_RECORD, 87 */
    KF_ADMIT_OVER_BUDGET,       /* beyond one of the two budgets; Kafka has none */
    KF_ADMIT_EMPTY,             /* no messages, in Produce 0-2: error 0, and offset -1 */
    KF_ADMIT_NO_MEMORY
} kf_admit_status_t;

typedef struct {
    int16_t           produce_version;
    bool              force_codec; /* false keeps the producer's and ignores `codec` */
    kf_codec_t        codec;
    kf_codec_levels_t levels;
    size_t            max_message_bytes;
    bool              compacted;   /* every record needs a key */
    bool              append_time; /* stamp the batch with now_ms */
    int64_t           now_ms;
    int64_t           timestamp_before_max_ms; /* for create times; INT64_MAX for any */
    int64_t           timestamp_after_max_ms;

    /*
     * The most uncompressed bytes to decompress or to rebuild; those that are both count
     * once.  An uncompressed batch that stays so needs none.
     */
    size_t max_inflated_bytes;

    /* Of those, the most to compress anew, which is far slower; 0 for all of them. */
    size_t max_rebuilt_bytes;

    /* max.decompressed.message.bytes: for each record that came compressed; 0 for any. */
    size_t max_record_bytes;
} kf_admit_rules_t;

typedef struct {
    int32_t     index;   /* of the record in its batch */
    const char *message; /* static */
} kf_record_error_t;

typedef struct {
    uint8_t   *bytes; /* `batch.size` of them, with base offset 0; NULL after a refusal */
    kf_batch_t batch;
    bool       owned; /* `bytes` came from malloc; otherwise it is the input */

    size_t inflated_bytes; /* work done, in the budget's terms; also after a refusal */

    const char       *message;            /* static; NULL unless refused */
    size_t            record_error_count; /* the first ones, if there were more */
    kf_record_error_t record_errors[KF_ADMIT_MAX_RECORD_ERRORS];
} kf_admitted_t;

/*
 * Fills `out` whatever the result.  Success may patch `records` in place.  A refusal
 * leaves them untouched and nothing to free, so KF_ADMIT_OVER_BUDGET can be tried again
 * with a larger budget.  A null field is a NULL `records` with `len` 0.
 */
kf_admit_status_t kf_admit(const kf_admit_rules_t *rules, uint8_t *records, size_t len,
                           kf_admitted_t *out);

/* Frees `bytes` if it is owned.  Harmless after a refusal, and when repeated. */
void kf_admitted_free(kf_admitted_t *admitted);

#endif
