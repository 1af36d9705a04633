/* A marker is a control batch of one record: the outcome, and the coordinator's epoch. */

#include "marker.h"

#include "builder.h"
#include "bytes.h"

#define KEY_SIZE   4 /* version 2, type 2 */
#define VALUE_SIZE 6 /* version 2, coordinator epoch 4 */

enum {
    ABORT,
    COMMIT
};

uint8_t *
kf_marker_build(const kf_marker_t *marker, int64_t now_ms, kf_batch_t *batch)
{
    uint8_t      key[KEY_SIZE] = {0}, value[VALUE_SIZE] = {0};
    kf_builder_t builder;

    kf_put16(key + 2, marker->commit ? COMMIT : ABORT);
    kf_put32(value + 2, marker->coordinator_epoch);

    kf_builder_init(&builder, 0);
    builder.batch.attributes = KF_BATCH_TRANSACTIONAL | KF_BATCH_CONTROL;
    builder.batch.producer_id = marker->producer_id;
    builder.batch.producer_epoch = marker->producer_epoch;

    if (!kf_builder_add(&builder, &(kf_record_t){.timestamp = now_ms,
                                                 .key = {key, sizeof(key)},
                                                 .value = {value, sizeof(value)}})) {
        kf_builder_free(&builder);
        return NULL;
    }

    return kf_builder_finish(&builder, KF_CODEC_NONE, NULL, batch);
}

bool
kf_marker_parse(const uint8_t *bytes, const kf_batch_t *batch, kf_marker_t *marker)
{
    kf_records_t records;
    kf_record_t  record;

    if (!kf_batch_is_control(batch) || kf_batch_codec(batch) != KF_CODEC_NONE
        || batch->producer_id <= KF_NO_PRODUCER_ID) {
        return false;
    }

    bool sound = kf_records_open(&records, bytes, batch, 0) == KF_RECORDS_OK
                 && kf_records_next(&records, &record) == KF_RECORDS_OK
                 && record.key.len >= KEY_SIZE && record.value.len >= VALUE_SIZE
                 && (uint16_t) kf_get16(record.key.data + 2) <= COMMIT;

    if (sound) {
        *marker = (kf_marker_t){.producer_id = batch->producer_id,
                                .producer_epoch = batch->producer_epoch,
                                .coordinator_epoch = kf_get32(record.value.data + 2),
                                .commit = kf_get16(record.key.data + 2) == COMMIT};
    }

    kf_records_close(&records);

    return sound;
}

bool
kf_batch_aborts(const uint8_t *bytes, const kf_batch_t *batch)
{
    kf_marker_t marker;

    return kf_marker_parse(bytes, batch, &marker) && !marker.commit;
}
