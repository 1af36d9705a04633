/*
 * The checks run in Kafka's order, so that input with several faults gets Kafka's code:
 * what the request's version allows; each entry's base offset, size and checksum; the
 * batch's header; then the records.
 */

#include "admit_rules.h"
#include "legacy.h"

#define FIRST_BATCH_ONLY_VERSION 3
#define FIRST_ZSTD_VERSION       7

/* The whole entries at the start of the input: batches, or messages of an old format. */
typedef struct {
    size_t count;
    size_t len;
} entries_t;

static kf_admit_status_t
check_version(admission_t *admission, const uint8_t *entry, size_t index)
{
    int16_t    version = admission->rules->produce_version;
    kf_batch_t batch;

    if (version < FIRST_BATCH_ONLY_VERSION) {
        return KF_ADMIT_OK;
    }

    if (index > 0) {
        return invalid(admission, "a partition takes one record batch per request");
    }

    if (entry[KF_BATCH_MAGIC_AT] != KF_BATCH_MAGIC) {
        return invalid(admission, "Produce version 3 and later need message format 2");
    }

    if (version < FIRST_ZSTD_VERSION && entry_size(entry) >= KF_BATCH_HEADER_SIZE) {
        kf_batch_decode(entry, &batch);

        if (kf_batch_codec(&batch) == KF_CODEC_ZSTD) {
            return refuse(admission, KF_ADMIT_UNSUPPORTED_CODEC,
                          "zstd needs Produce version 7 or later");
        }
    }

    return KF_ADMIT_OK;
}

/* Like Kafka, drops an incomplete entry at the end without complaint. */
static kf_admit_status_t
find_entries(admission_t *admission, const uint8_t *input, size_t len, entries_t *entries)
{
    while (len - entries->len >= KF_BATCH_PREFIX_SIZE) {
        const uint8_t *entry = input + entries->len;
        size_t         left = len - entries->len;

        if (kf_get32(entry + KF_BATCH_LENGTH_AT)
            < KF_LEGACY_MIN_SIZE - KF_BATCH_PREFIX_SIZE) {
            return corrupt(admission, "a batch's length is less than any can have");
        }

        if (left > KF_BATCH_MAGIC_AT && entry[KF_BATCH_MAGIC_AT] > KF_BATCH_MAGIC) {
            return corrupt(admission, "a batch has an unknown message format");
        }

        if (entry_size(entry) > left) {
            break;
        }

        kf_admit_status_t status = check_version(admission, entry, entries->count);

        if (status != KF_ADMIT_OK) {
            return status;
        }

        entries->count++;
        entries->len += entry_size(entry);
    }

    return entries->count > 0
               ? KF_ADMIT_OK
               : invalid(admission, "the request holds no complete record batch");
}

static bool
entry_intact(const uint8_t *entry, size_t size)
{
    kf_batch_t batch;

    if (entry[KF_BATCH_MAGIC_AT] != KF_BATCH_MAGIC) {
        return kf_legacy_intact(entry, size);
    }

    if (size < KF_BATCH_HEADER_SIZE) {
        return false;
    }

    kf_batch_decode(entry, &batch);
    return kf_batch_intact(entry, &batch);
}

static kf_admit_status_t
check_entries(admission_t *admission, const uint8_t *input, size_t len)
{
    for (size_t at = 0; at < len; at += entry_size(input + at)) {
        const uint8_t *entry = input + at;

        if (entry[KF_BATCH_MAGIC_AT] == KF_BATCH_MAGIC && kf_get64(entry) != 0) {
            return invalid(admission, "a produced batch must have base offset 0");
        }

        if (entry_size(entry) > admission->rules->max_message_bytes) {
            return refuse(admission, KF_ADMIT_TOO_LARGE,
                          "the batch is larger than the topic's max.message.bytes");
        }

        if (!entry_intact(entry, entry_size(entry))) {
            return corrupt(admission, "the batch does not match its checksum");
        }
    }

    return KF_ADMIT_OK;
}

static const char *
header_problem(const kf_batch_t *batch)
{
    if (batch->record_count <= 0) {
        return "the batch has no records";
    }

    if (batch->last_offset_delta != batch->record_count - 1) {
        return "the batch's record count disagrees with its last offset delta";
    }

    if (batch->attributes & KF_BATCH_CONTROL) {
        return "only the broker may write control batches";
    }

    if (batch->producer_id >= 0 && batch->base_sequence < 0) {
        return "the batch has a producer id and a negative sequence number";
    }

    if (batch->producer_id < 0 && (batch->attributes & KF_BATCH_TRANSACTIONAL)) {
        return "a transactional batch needs a producer id";
    }

    return NULL;
}

/* Writes the checked records again, with offsets that count from 0. */
static kf_admit_status_t
renumber(admission_t *admission, kf_records_t *records, kf_codec_t codec)
{
    kf_builder_t builder;
    kf_record_t  record;

    kf_builder_init(&builder, 0);
    builder.batch.attributes =
        (int16_t) (records->batch.attributes & KF_BATCH_TRANSACTIONAL);
    builder.batch.producer_id = records->batch.producer_id;
    builder.batch.producer_epoch = records->batch.producer_epoch;
    builder.batch.base_sequence = records->batch.base_sequence;

    while (kf_records_next(records, &record) == KF_RECORDS_OK) {
        record.offset = builder.batch.record_count;

        if (!kf_builder_add(&builder, &record)) {
            kf_builder_free(&builder);
            return no_memory(admission);
        }
    }

    return finish(admission, &builder, codec);
}

static kf_admit_status_t
patch(admission_t *admission, uint8_t *bytes, const kf_batch_t *sent)
{
    kf_batch_t *batch = &admission->out->batch;

    *batch = *sent;
    stamp(admission, batch);

    /* Most producers send the header that we would write, which saves a checksum. */
    if (batch->attributes != sent->attributes
        || batch->max_timestamp != sent->max_timestamp
        || batch->producer_id != sent->producer_id) {
        kf_batch_seal(bytes, batch);
    }

    admission->out->bytes = bytes;
    return KF_ADMIT_OK;
}

static kf_admit_status_t
admit_records(admission_t *admission, uint8_t *bytes, const kf_batch_t *sent,
              kf_records_t *records)
{
    kf_codec_t   source = kf_batch_codec(sent);
    kf_codec_t   target = target_codec(admission->rules, source);
    bool         claims_append_time = sent->attributes & KF_BATCH_APPEND_TIME;
    bool         misnumbered = false;
    kf_records_t again = *records; /* shares the buffer, so it is not closed */
    kf_record_t  record;

    for (int32_t i = 0; kf_records_next(records, &record) == KF_RECORDS_OK; i++) {
        if (source != KF_CODEC_NONE
            && inflates_too_far(admission, records->record_bytes)) {
            return record_too_large(admission);
        }

        misnumbered |= record.offset != i;
        check_record(admission, &record, i, claims_append_time);
    }

    if (records->problem != NULL) {
        return malformed(admission, records->problem);
    }

    bool   rebuilt = misnumbered || source != target || records->inflated.joined;
    size_t most = admission->rules->max_rebuilt_bytes;
    kf_admit_status_t status = judge_records(admission, rebuilt);

    if (status != KF_ADMIT_OK) {
        return status;
    }

    if (rebuilt && most != 0 && (size_t) (again.end - again.at) > most) {
        return over_budget(admission);
    }

    /* Kafka mends the offsets where a codec is involved, and else stores them wrong. */
    if (misnumbered) {
        return source == KF_CODEC_NONE && target == KF_CODEC_NONE
                   ? invalid(admission, "the records' offset deltas do not count from 0")
                   : renumber(admission, &again, target);
    }

    if (!rebuilt) {
        return patch(admission, bytes, sent);
    }

    admission->out->batch = *sent;
    stamp(admission, &admission->out->batch);

    return adopt(admission, kf_batch_pack(&admission->out->batch, again.at,
                                          (size_t) (again.end - again.at), target,
                                          &admission->rules->levels));
}

static kf_admit_status_t
admit_batch(admission_t *admission, uint8_t *bytes)
{
    const kf_admit_rules_t *rules = admission->rules;
    kf_batch_t              sent;
    kf_records_t            records;
    kf_admit_status_t       status;

    kf_batch_decode(bytes, &sent);

    const char *problem = header_problem(&sent);

    if (problem != NULL) {
        return invalid(admission, problem);
    }

    if (kf_batch_codec(&sent) == KF_CODEC_NONE
        && target_codec(rules, KF_CODEC_NONE) != KF_CODEC_NONE) {
        if (sent.size - KF_BATCH_HEADER_SIZE > rules->max_inflated_bytes) {
            return over_budget(admission);
        }

        admission->out->inflated_bytes = sent.size - KF_BATCH_HEADER_SIZE;
    }

    /* Readers will see the records' own timestamps, so those are the ones to check. */
    kf_batch_t as_created = sent;

    as_created.attributes = (int16_t) (sent.attributes & ~KF_BATCH_APPEND_TIME);

    switch (kf_records_open(&records, bytes, &as_created, rules->max_inflated_bytes)) {
    case KF_RECORDS_OK:
        records.from_producer = true;
        status = admit_records(admission, bytes, &sent, &records);
        break;
    case KF_RECORDS_OVER_LIMIT:
        status = over_budget(admission);
        break;
    case KF_RECORDS_NO_MEMORY:
        status = no_memory(admission);
        break;
    default:
        /* The checksum matched, and clients would retry after CORRUPT_MESSAGE. */
        status = invalid(admission, records.problem);
    }

    admission->out->inflated_bytes += records.inflated.len;
    kf_records_close(&records);
    return status;
}

static kf_admit_status_t
admit_entries(admission_t *admission, uint8_t *input, entries_t entries)
{
    if (input[KF_BATCH_MAGIC_AT] != KF_BATCH_MAGIC) {
        return kf_admit_legacy(admission, input, entries.len);
    }

    return entries.count == 1
               ? admit_batch(admission, input)
               : invalid(admission, "a partition takes one record batch per request");
}

kf_admit_status_t
kf_admit(const kf_admit_rules_t *rules, uint8_t *records, size_t len, kf_admitted_t *out)
{
    admission_t admission = {rules, out, .max_timestamp = KF_NO_TIMESTAMP};
    entries_t   entries = {0};

    *out = (kf_admitted_t){0};

    if (records == NULL) {
        return invalid(&admission, "the records field is null");
    }

    if (len == 0 && rules->produce_version < FIRST_BATCH_ONLY_VERSION) {
        return refuse(&admission, KF_ADMIT_EMPTY, "the message set is empty");
    }

    if (__builtin_sub_overflow(rules->now_ms, rules->timestamp_before_max_ms,
                               &admission.earliest)) {
        admission.earliest = INT64_MIN;
    }

    if (__builtin_add_overflow(rules->now_ms, rules->timestamp_after_max_ms,
                               &admission.latest)) {
        admission.latest = INT64_MAX;
    }

    kf_admit_status_t status = find_entries(&admission, records, len, &entries);

    if (status == KF_ADMIT_OK) {
        status = check_entries(&admission, records, entries.len);
    }

    return status == KF_ADMIT_OK ? admit_entries(&admission, records, entries) : status;
}

void
kf_admitted_free(kf_admitted_t *admitted)
{
    if (admitted->owned) {
        free(admitted->bytes);
        admitted->bytes = NULL;
        admitted->owned = false;
    }
}
