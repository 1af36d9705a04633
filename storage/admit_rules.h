/*
 * One run of kf_admit(), and the topic's rules that it applies to any message format.
 * Private to admit.c and admit_legacy.c, and inline because it runs for every record.
 */

#ifndef KF_ADMIT_RULES_H
#define KF_ADMIT_RULES_H

#include <stdlib.h>

#include "admit.h"
#include "builder.h"
#include "bytes.h"

typedef struct {
    const kf_admit_rules_t *rules;
    kf_admitted_t          *out;

    int64_t earliest; /* the range of create times */
    int64_t latest;

    /* What the records so far have shown. */
    int64_t max_timestamp;
    bool    bad_timestamp;
    bool    negative_timestamp;
} admission_t;

/* Converts whole entries in an old format, whose sizes and checksums are known good. */
kf_admit_status_t kf_admit_legacy(admission_t *admission, const uint8_t *input,
                                  size_t len);

static inline kf_admit_status_t
refuse(admission_t *admission, kf_admit_status_t status, const char *message)
{
    admission->out->message = message;
    return status;
}

static inline kf_admit_status_t
corrupt(admission_t *admission, const char *message)
{
    return refuse(admission, KF_ADMIT_CORRUPT, message);
}

static inline kf_admit_status_t
invalid(admission_t *admission, const char *message)
{
    return refuse(admission, KF_ADMIT_INVALID_RECORD, message);
}

/* A fault that ends the pass over the records, and outranks their errors so far. */
static inline kf_admit_status_t
malformed(admission_t *admission, const char *message)
{
    admission->out->record_error_count = 0;
    return invalid(admission, message);
}

static inline kf_admit_status_t
over_budget(admission_t *admission)
{
    return refuse(
        admission, KF_ADMIT_OVER_BUDGET,
        "uncompressed, the records are more than the broker takes in one batch");
}

static inline kf_admit_status_t
no_memory(admission_t *admission)
{
    return refuse(admission, KF_ADMIT_NO_MEMORY, "the broker is out of memory");
}

/* For a record of `len` bytes that came compressed. */
static inline bool
inflates_too_far(const admission_t *admission, size_t len)
{
    return admission->rules->max_record_bytes != 0
           && len > admission->rules->max_record_bytes;
}

static inline kf_admit_status_t
record_too_large(admission_t *admission)
{
    return malformed(
        admission, "a record is larger than the topic's max.decompressed.message.bytes");
}

static inline size_t
entry_size(const uint8_t *entry)
{
    return (size_t) kf_get32(entry + KF_BATCH_LENGTH_AT) + KF_BATCH_PREFIX_SIZE;
}

static inline void
note_record_error(admission_t *admission, int32_t index, const char *message)
{
    kf_admitted_t *out = admission->out;

    if (out->record_error_count < KF_ADMIT_MAX_RECORD_ERRORS) {
        out->record_errors[out->record_error_count++] =
            (kf_record_error_t){index, message};
    }
}

static inline const char *
timestamp_problem(const admission_t *admission, int64_t timestamp,
                  bool claims_append_time)
{
    /* Kafka overlooks the claim, and drops it, wherever it has a create time to check. */
    if (admission->rules->append_time || timestamp == KF_NO_TIMESTAMP) {
        return claims_append_time ? "only the broker may mark a timestamp as append time"
                                  : NULL;
    }

    if (timestamp < admission->earliest) {
        return "the timestamp is older than message.timestamp.before.max.ms allows";
    }

    if (timestamp > admission->latest) {
        return "the timestamp is further ahead than message.timestamp.after.max.ms "
               "allows";
    }

    return NULL;
}

/* The topic's rules for one well-formed record. */
static inline void
check_record(admission_t *admission, const kf_record_t *record, int32_t index,
             bool claims_append_time)
{
    if (record->timestamp > admission->max_timestamp) {
        admission->max_timestamp = record->timestamp;
    }

    admission->negative_timestamp |= record->timestamp < KF_NO_TIMESTAMP;

    if (admission->rules->compacted && record->key.data == NULL) {
        note_record_error(admission, index,
                          "a compacted topic needs a key in each record");
        return;
    }

    const char *problem =
        timestamp_problem(admission, record->timestamp, claims_append_time);

    if (problem != NULL) {
        admission->bad_timestamp = true;
        note_record_error(admission, index, problem);
    }
}

static inline kf_admit_status_t
judge_records(admission_t *admission, bool rebuilding)
{
    if (admission->bad_timestamp) {
        return refuse(admission, KF_ADMIT_INVALID_TIMESTAMP,
                      "the topic does not accept the timestamp of some record");
    }

    if (admission->out->record_error_count > 0) {
        return invalid(admission, admission->out->record_errors[0].message);
    }

    /* Kafka stores these where it patches a batch, and fails where it writes one. */
    if (rebuilding && admission->negative_timestamp) {
        return invalid(admission, "a record has a negative timestamp");
    }

    return KF_ADMIT_OK;
}

static inline kf_codec_t
target_codec(const kf_admit_rules_t *rules, kf_codec_t source)
{
    return rules->force_codec ? rules->codec : source;
}

/* Sets the header's fields that are the broker's to decide, whatever the producer said.
 */
static inline void
stamp(const admission_t *admission, kf_batch_t *batch)
{
    batch->attributes &= KF_BATCH_CODEC_MASK | KF_BATCH_TRANSACTIONAL;
    batch->max_timestamp = admission->max_timestamp;

    if (admission->rules->append_time) {
        batch->attributes |= KF_BATCH_APPEND_TIME;
        batch->max_timestamp = admission->rules->now_ms;
    }

    if (batch->producer_id < 0) {
        batch->producer_id = KF_NO_PRODUCER_ID;
    }
}

/* Takes over a rebuilt batch, or NULL, whose header is in `out->batch`. */
static inline kf_admit_status_t
adopt(admission_t *admission, uint8_t *bytes)
{
    if (bytes == NULL) {
        return no_memory(admission);
    }

    if (admission->out->batch.size > admission->rules->max_message_bytes) {
        free(bytes);
        return refuse(admission, KF_ADMIT_TOO_LARGE,
                      "as the topic stores it, the batch is larger than its "
                      "max.message.bytes");
    }

    admission->out->bytes = bytes;
    admission->out->owned = true;
    return KF_ADMIT_OK;
}

static inline kf_admit_status_t
finish(admission_t *admission, kf_builder_t *builder, kf_codec_t codec)
{
    stamp(admission, &builder->batch);

    return adopt(admission, kf_builder_finish(builder, codec, &admission->rules->levels,
                                              &admission->out->batch));
}

#endif
