/* Turns a message set in format 0 or 1, plain or in one compressed wrapper, into a batch.
 */

#include "admit_rules.h"
#include "legacy.h"

/* Adds the messages of a set to `builder`.  `wrapper` is what held them, or NULL. */
static kf_admit_status_t
convert_messages(admission_t *admission, const uint8_t *set, size_t len, int magic,
                 const kf_legacy_message_t *wrapper, kf_builder_t *builder)
{
    kf_legacy_message_t message = {0};

    for (size_t at = 0; at < len; at += entry_size(set + at)) {
        const uint8_t *entry = set + at;

        if (len - at < KF_LEGACY_MIN_SIZE || kf_get32(entry + KF_BATCH_LENGTH_AT) < 0
            || entry_size(entry) < KF_LEGACY_MIN_SIZE || entry_size(entry) > len - at) {
            return corrupt(admission, "a message does not fit its message set");
        }

        if (wrapper
            && inflates_too_far(admission, entry_size(entry) - KF_BATCH_PREFIX_SIZE)) {
            return record_too_large(admission);
        }

        if (entry[KF_BATCH_MAGIC_AT] != magic) {
            return invalid(admission, "the messages differ in their format");
        }

        if ((wrapper && !kf_legacy_intact(entry, entry_size(entry)))
            || !kf_legacy_parse(entry, entry_size(entry), &message)) {
            return corrupt(admission, "a message is damaged");
        }

        if (message.codec != KF_CODEC_NONE) {
            return invalid(admission, "a compressed message must be the only one, and "
                                      "hold no other that is compressed");
        }

        kf_record_t record = message.record;
        bool claims_append_time = wrapper ? wrapper->append_time : message.append_time;

        if (wrapper && wrapper->append_time) {
            record.timestamp = wrapper->record.timestamp;
        }

        record.offset = builder->batch.record_count;
        check_record(admission, &record, builder->batch.record_count, claims_append_time);

        if (!kf_builder_add(builder, &record)) {
            return no_memory(admission);
        }

        /* Kafka judges each uncompressed message as a batch of its own. */
        if (wrapper == NULL && admission->out->record_error_count > 0) {
            break;
        }
    }

    /* In format 1 the wrapper has the last message's offset, or 0. */
    if (wrapper && magic > 0 && wrapper->record.offset != 0
        && wrapper->record.offset < message.record.offset) {
        return invalid(admission, "a compressed message has a lower offset than its last "
                                  "inner one");
    }

    return judge_records(admission, true);
}

static kf_admit_status_t
convert_set(admission_t *admission, const uint8_t *set, size_t len,
            const kf_legacy_message_t *first)
{
    kf_builder_t builder;

    if (len == 0) {
        return invalid(admission, "a compressed message holds no messages");
    }

    kf_builder_init(&builder, 0);

    kf_admit_status_t status =
        convert_messages(admission, set, len, first->magic,
                         first->codec == KF_CODEC_NONE ? NULL : first, &builder);

    if (status == KF_ADMIT_OK) {
        status =
            finish(admission, &builder, target_codec(admission->rules, first->codec));
    }

    kf_builder_free(&builder);
    return status;
}

static kf_admit_status_t
convert_wrapper(admission_t *admission, const kf_legacy_message_t *wrapper)
{
    kf_blob_t         value = wrapper->record.value;
    kf_admit_status_t status;

    if (wrapper->codec == KF_CODEC_ZSTD) {
        return invalid(admission, "zstd needs message format 2");
    }

    if (value.data == NULL) {
        return invalid(admission, "a compressed message has a null value");
    }

    kf_buffer_t set = kf_buffer_borrow();

    switch (kf_inflate(wrapper->codec, wrapper->magic, value.data, value.len,
                       admission->rules->max_inflated_bytes, &set)) {
    case KF_INFLATE_OK:
        status = convert_set(admission, set.data, set.len, wrapper);
        break;
    case KF_INFLATE_OVER_LIMIT:
        status = over_budget(admission);
        break;
    case KF_INFLATE_NO_MEMORY:
        status = no_memory(admission);
        break;
    default:
        status = invalid(admission, kf_inflate_problem(wrapper->codec));
    }

    admission->out->inflated_bytes = set.len;
    kf_buffer_return(&set);
    return status;
}

kf_admit_status_t
kf_admit_legacy(admission_t *admission, const uint8_t *input, size_t len)
{
    kf_legacy_message_t first;

    if (!kf_legacy_parse(input, entry_size(input), &first)) {
        return corrupt(admission, "a message is damaged");
    }

    if (first.codec != KF_CODEC_NONE) {
        return entry_size(input) == len
                   ? convert_wrapper(admission, &first)
                   : invalid(admission, "a compressed message must be the only one");
    }

    if (len > admission->rules->max_inflated_bytes) {
        return over_budget(admission);
    }

    admission->out->inflated_bytes = len;
    return convert_set(admission, input, len, &first);
}
