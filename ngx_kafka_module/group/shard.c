#include "group/shard.h"

#include <errno.h>
#include <stdlib.h>

#define READ_BYTES         ((size_t) 256 << 10) /* as much as the event loop replays at once */
#define MAX_INFLATED_BYTES ((size_t) 256 << 20)
#define MAX_STALL_MS       5000 /* Kafka's offsets.commit.timeout.ms */

void
kf_shard_init(kf_shard_t *shard)
{
    *shard = (kf_shard_t){.leader_epoch = KF_NOT_LED, .arena.limit = SIZE_MAX};
    kf_builder_init(&shard->open, 0);
    kf_builder_init(&shard->closed, 0);
}

void
kf_shard_free(kf_shard_t *shard)
{
    kf_builder_free(&shard->open);
    kf_builder_free(&shard->closed);
    kf_node_unwatch(&shard->watch);
    kf_arena_free(&shard->arena);
}

bool
kf_shard_add(kf_shard_t *shard, const kf_write_t *write, int64_t wall_ms)
{
    shard->end_offset++;

    return kf_builder_add(
        &shard->open,
        &(kf_record_t){.offset = shard->open.batch.record_count,
                       .timestamp = wall_ms,
                       .key = {(const uint8_t *) write->key.data, write->key.len},
                       .value = {(const uint8_t *) write->value.data, write->value.len}});
}

void
kf_shard_drop(kf_shard_t *shard)
{
    shard->loaded = shard->begun = false;
    shard->end_offset = shard->appended_offset = shard->replicated_offset = 0;
    kf_node_unwatch(&shard->watch);
    kf_builder_free(&shard->open);
    kf_builder_init(&shard->open, 0);
}

kf_log_status_t
kf_shard_follow(kf_shard_t *shard, kf_node_t *node, const kf_log_t *log,
                kf_timer_t *timer)
{
    kf_view_t view;

    if (shard->watch.timer == NULL) {
        shard->give_up_ms = kf_now_ms() + MAX_STALL_MS;
    }

    kf_node_watch(node, &shard->watch, log->head, timer);
    kf_log_view(log, &view);

    /* The view is the earlier look, so this vouches for its leader epoch too. */
    kf_log_status_t status =
        kf_log_acknowledged(log, &(kf_appended_t){.end_offset = shard->appended_offset,
                                                  .leader_epoch = shard->leader_epoch});

    if (status == KF_LOG_OK) {
        shard->replicated_offset = shard->appended_offset;
        kf_node_unwatch(&shard->watch);
    }

    if (status != KF_LOG_UNREPLICATED && status != KF_LOG_UNPREPARED) {
        return status;
    }

    if (view.high_watermark.offset > shard->replicated_offset) {
        shard->replicated_offset = view.high_watermark.offset;
        shard->give_up_ms = kf_now_ms() + MAX_STALL_MS;
    }

    return kf_now_ms() < shard->give_up_ms ? KF_LOG_UNREPLICATED : KF_LOG_BUSY;
}

void
kf_shard_write(kf_shard_t *shard)
{
    kf_batch_t batch;
    uint8_t   *bytes = kf_builder_finish(&shard->closed, KF_CODEC_NONE, NULL, &batch);

    shard->written =
        bytes ? kf_blocking_append(&shard->log, bytes, &batch, &shard->appended)
              : KF_LOG_FAILED;
    free(bytes);
}

static kf_str_t
keep(kf_shard_t *shard, kf_blob_t blob)
{
    kf_str_t copy =
        kf_arena_copy(&shard->arena, (kf_str_t){(const char *) blob.data, blob.len});

    if (copy.data == NULL && blob.data != NULL) {
        shard->read = KF_LOG_FAILED;
    }

    return copy;
}

static void
take_records(kf_shard_t *shard, const uint8_t *bytes, const kf_batch_t *batch)
{
    kf_records_t        records;
    kf_record_t         record;
    kf_records_status_t status =
        kf_records_open(&records, bytes, batch, MAX_INFLATED_BYTES);

    while (status == KF_RECORDS_OK
           && (status = kf_records_next(&records, &record)) == KF_RECORDS_OK) {
        kf_write_t *found = kf_arena_alloc(&shard->arena, 1, sizeof(*found));

        if (found == NULL) {
            break;
        }

        found->key = keep(shard, record.key);
        found->value = keep(shard, record.value);
        STAILQ_INSERT_TAIL(&shard->found, found, link);
    }

    if (status != KF_RECORDS_END) {
        shard->read = KF_LOG_FAILED;
    }

    kf_records_close(&records);
}

void
kf_shard_read(kf_shard_t *shard)
{
    kf_chunk_t chunk;
    size_t     at = 0;
    kf_batch_t batch;

    kf_arena_free(&shard->arena);
    STAILQ_INIT(&shard->found);
    shard->read =
        kf_blocking_read(&shard->source, shard->next_offset, READ_BYTES, &chunk);

    const uint8_t *bytes = chunk.bytes;
    size_t         len = chunk.len;

    shard->at_end = len == 0;
    shard->source_end = chunk.end_offset;

    for (; shard->read == KF_LOG_OK && len - at >= KF_BATCH_HEADER_SIZE
           && kf_batch_parse(bytes + at, &batch) && batch.size <= len - at;
         at += batch.size) {
        /* Going on without it would hand out offsets older than the committed ones. */
        if (!kf_batch_intact(bytes + at, &batch)) {
            shard->read = KF_LOG_DAMAGED;
            break;
        }

        if (!(batch.attributes & KF_BATCH_CONTROL)) {
            take_records(shard, bytes + at, &batch);
        }

        shard->next_offset = kf_batch_last_offset(&batch) + 1;
    }

    if (shard->read == KF_LOG_DAMAGED
        || (shard->read == KF_LOG_OK && at == 0 && len > 0)) {
        shard->read = kf_log_fail(
            &shard->source.log,
            "load its groups past a damaged batch; run \"ngx-kafka verify\"", EBADMSG);
    }

    free(chunk.bytes);
    kf_codecs_release();
}
