/*
 * Builds one record batch from records.
 *
 * Any thread may call.  The builder copies what it is given, and owns its memory until
 * kf_builder_finish() or kf_builder_free().
 */

#ifndef KF_BUILDER_H
#define KF_BUILDER_H

#include "records.h"

typedef struct {
    /*
     * The header so far.  Set the leader epoch, the producer's fields and the attributes
     * other than the codec here before the first record.  With KF_BATCH_APPEND_TIME set
     * `max_timestamp` too, and with KF_BATCH_DELETE_HORIZON `base_timestamp`.  Records
     * never lower `last_offset_delta`, so a compacted batch can keep its range.
     */
    kf_batch_t  batch;
    kf_buffer_t plain; /* room for the header, then the uncompressed records */
} kf_builder_t;

/* Starts a batch with no producer, create times and leader epoch -1. */
void kf_builder_init(kf_builder_t *builder, int64_t base_offset);

/*
 * Offsets must rise, within INT32_MAX of the base.  False, with nothing added, when
 * memory runs out or the batch would pass INT32_MAX bytes.
 */
bool kf_builder_add(kf_builder_t *builder, const kf_record_t *record);

/*
 * Ends the builder.  Returns the batch, for the caller to free(), and its header in
 * `batch`; or NULL, for the same reasons as above.  `levels` may be NULL.  A batch
 * without records is never compressed.
 */
uint8_t *kf_builder_finish(kf_builder_t *builder, kf_codec_t codec,
                           const kf_codec_levels_t *levels, kf_batch_t *batch);

/* Abandons the batch.  Harmless after kf_builder_finish(). */
void kf_builder_free(kf_builder_t *builder);

/*
 * The same result from records that are encoded already.  Takes the header from `batch`,
 * and updates its codec, size and checksum.
 */
uint8_t *kf_batch_pack(kf_batch_t *batch, const uint8_t *records, size_t len,
                       kf_codec_t codec, const kf_codec_levels_t *levels);

#endif
