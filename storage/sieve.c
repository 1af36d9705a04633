#include "sieve.h"

#include <errno.h>

#include "builder.h"

#define RECORD_COST 256 /* of a digest and a look at the map */

static int
error_of(kf_records_status_t status)
{
    if (status == KF_RECORDS_OK || status == KF_RECORDS_END) {
        return 0;
    }

    return status == KF_RECORDS_NO_MEMORY ? ENOMEM : EBADMSG;
}

/* Admission has limited what a stored batch inflates to. */
static int
open_records(kf_sieve_t *sieve, kf_records_t *records, const uint8_t *bytes,
             const kf_batch_t *batch)
{
    int error = error_of(kf_records_open(records, bytes, batch, INT32_MAX));

    sieve->work += records->inflated.len;

    return error;
}

static bool
next_record(kf_sieve_t *sieve, kf_records_t *records, kf_record_t *record, int *error)
{
    if (*error != 0) {
        return false;
    }

    kf_records_status_t status = kf_records_next(records, record);

    sieve->work += RECORD_COST;
    *error = error_of(status);

    return status == KF_RECORDS_OK;
}

int
kf_sieve_note(kf_sieve_t *sieve, const uint8_t *bytes, const kf_batch_t *batch,
              kf_sieve_fate_t fate)
{
    kf_records_t records;
    kf_record_t  record = {0};

    if (kf_batch_last_offset(batch) < sieve->mapped_offset) {
        return 0;
    }

    if (fate == KF_SIEVE_ABORTED || kf_batch_is_control(batch)) {
        sieve->mapped_offset = kf_batch_last_offset(batch) + 1;
        return 0;
    }

    int error = open_records(sieve, &records, bytes, batch);

    while (next_record(sieve, &records, &record, &error)) {
        if (record.key.data != NULL && record.offset >= sieve->mapped_offset) {
            error = kf_keymap_put(sieve->map, record.key, record.offset);
        }
    }

    kf_records_close(&records);
    sieve->full = error == ENOSPC;
    sieve->mapped_offset = sieve->full ? record.offset : kf_batch_last_offset(batch) + 1;

    return sieve->full ? 0 : error;
}

/* Leaves a verdict for each record, and says whether the batch needs a horizon. */
static int
judge(kf_sieve_t *sieve, kf_records_t records, int32_t *kept, bool *has_tombstone)
{
    const kf_batch_t *batch = &records.batch;
    kf_record_t       record;
    int               error = 0;
    bool              expired = (batch->attributes & KF_BATCH_DELETE_HORIZON)
                   && batch->base_timestamp <= sieve->now_ms;

    sieve->verdicts.len = 0;

    while (next_record(sieve, &records, &record, &error)) {
        bool    keep = record.offset >= sieve->mapped_offset;
        int64_t last;

        if (kf_batch_is_control(batch)) {
            keep = !expired;

        } else if (!keep && record.key.data != NULL
                   && (error = kf_keymap_get(sieve->map, record.key, &last)) == 0) {
            keep = record.offset >= last && (record.value.data != NULL || !expired);
        }

        if (!kf_buffer_reserve(&sieve->verdicts, 1)) {
            return ENOMEM;
        }

        sieve->verdicts.data[sieve->verdicts.len++] = keep;
        *kept += keep;
        *has_tombstone |=
            keep && (record.value.data == NULL || kf_batch_is_control(batch));
    }

    return error;
}

/* The header stays, but for the timestamps, which follow the records that are left. */
static int
rebuild(kf_sieve_t *sieve, kf_records_t records, bool empty, kf_batch_t *batch,
        uint8_t **sifted)
{
    kf_builder_t builder = {.batch = *batch};
    kf_record_t  record;
    int          error = 0;

    builder.batch.size = KF_BATCH_HEADER_SIZE;
    builder.batch.record_count = 0;

    if (empty) {
        builder.batch.attributes &= ~KF_BATCH_DELETE_HORIZON;
        builder.batch.base_timestamp = KF_NO_TIMESTAMP;

    } else if (!(batch->attributes & KF_BATCH_APPEND_TIME)) {
        builder.batch.max_timestamp = KF_NO_TIMESTAMP;
    }

    for (size_t i = 0; !empty && next_record(sieve, &records, &record, &error); i++) {
        if (sieve->verdicts.data[i] && !kf_builder_add(&builder, &record)) {
            error = ENOMEM;
        }
    }

    if (error == 0) {
        *sifted =
            kf_builder_finish(&builder, kf_batch_codec(batch), &sieve->levels, batch);
        error = *sifted ? 0 : ENOMEM;
    }

    kf_builder_free(&builder);

    return error;
}

int
kf_sieve_sift(kf_sieve_t *sieve, const uint8_t *bytes, kf_batch_t *batch,
              kf_sieve_fate_t fate, uint8_t **sifted)
{
    kf_records_t records;
    int32_t      kept = 0;
    bool         has_tombstone = false;

    *sifted = NULL;

    if (fate == KF_SIEVE_ABORTED && batch->record_count > 0) {
        return rebuild(sieve, (kf_records_t){0}, true, batch, sifted);
    }

    if (batch->base_offset >= sieve->mapped_offset
        || (kf_batch_is_control(batch) && fate != KF_SIEVE_SPENT)) {
        return 0;
    }

    int error = open_records(sieve, &records, bytes, batch);

    error = error ? error : judge(sieve, records, &kept, &has_tombstone);

    /* A tombstone's time starts once the values before it are gone. */
    bool stamp = has_tombstone && !(batch->attributes & KF_BATCH_DELETE_HORIZON)
                 && kf_batch_last_offset(batch) < sieve->mapped_offset;

    if (stamp) {
        batch->attributes |= KF_BATCH_DELETE_HORIZON;
        batch->base_timestamp = sieve->horizon_ms;
    }

    if (error == 0 && (stamp || kept < batch->record_count)) {
        error = rebuild(sieve, records, kept == 0, batch, sifted);
    }

    kf_records_close(&records);

    return error;
}
