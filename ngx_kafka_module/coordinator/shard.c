#include "coordinator/shard.h"

#include <errno.h>
#include <stdlib.h>

#include "storage/builder.h"

#define READ_BYTES         ((size_t) 256 << 10) /* as much as the event loop replays at once */
#define MAX_INFLATED_BYTES ((size_t) 256 << 20)

typedef struct kf_piece {
    kf_builder_t builder;
    kf_marker_t  marker; /* which it is, if the builder has no record */
    STAILQ_ENTRY(kf_piece) link;
} piece_t;

void
kf_shard_init(kf_shard_t *shard)
{
    *shard = (kf_shard_t){.leader_epoch = KF_NOT_LED, .arena.limit = SIZE_MAX};
    STAILQ_INIT(&shard->open);
    STAILQ_INIT(&shard->closed);
}

static void
free_pieces(kf_piece_queue_t *pieces)
{
    for (piece_t *piece = STAILQ_FIRST(pieces), *next; piece != NULL; piece = next) {
        next = STAILQ_NEXT(piece, link);
        kf_builder_free(&piece->builder);
        free(piece);
    }

    STAILQ_INIT(pieces);
}

void
kf_shard_free(kf_shard_t *shard)
{
    free_pieces(&shard->open);
    free_pieces(&shard->closed);
    kf_watch_disarm(&shard->watch);
    kf_arena_free(&shard->arena);
}

/* The last one if the write can join it, or else a new one.  NULL without memory. */
static piece_t *
piece_for(kf_shard_t *shard, const kf_write_t *write)
{
    kf_marker_t marker = write->transaction
                             ? *write->transaction
                             : (kf_marker_t){KF_NO_PRODUCER_ID, -1, -1, false, false};
    piece_t    *piece = shard->last_open;

    if (!STAILQ_EMPTY(&shard->open) && write->key.data != NULL
        && piece->builder.batch.record_count > 0
        && piece->marker.producer_id == marker.producer_id
        && piece->marker.producer_epoch == marker.producer_epoch) {
        return piece;
    }

    if ((piece = shard->last_open = calloc(1, sizeof(*piece))) == NULL) {
        return NULL;
    }

    kf_builder_init(&piece->builder, 0);
    piece->builder.batch.attributes = write->transaction ? KF_BATCH_TRANSACTIONAL : 0;
    piece->builder.batch.producer_id = marker.producer_id;
    piece->builder.batch.producer_epoch = marker.producer_epoch;
    piece->marker = marker;
    STAILQ_INSERT_TAIL(&shard->open, piece, link);

    return piece;
}

bool
kf_shard_add(kf_shard_t *shard, const kf_write_t *write, int64_t wall_ms)
{
    piece_t *piece = piece_for(shard, write);

    shard->end_offset++;

    if (piece == NULL || write->key.data == NULL) {
        return piece != NULL;
    }

    return kf_builder_add(
        &piece->builder,
        &(kf_record_t){.offset = piece->builder.batch.record_count,
                       .timestamp = wall_ms,
                       .key = {(const uint8_t *) write->key.data, write->key.len},
                       .value = {(const uint8_t *) write->value.data, write->value.len}});
}

void
kf_shard_drop(kf_shard_t *shard)
{
    shard->loaded = shard->begun = false;
    shard->end_offset = shard->appended_offset = shard->replicated_offset = 0;
    kf_watch_disarm(&shard->watch);
    free_pieces(&shard->open);
}

kf_log_status_t
kf_shard_follow(kf_shard_t *shard, kf_node_t *node, const kf_log_t *log,
                kf_timer_t *timer)
{
    kf_view_t view;

    if (shard->watch.head == NULL) {
        shard->give_up_ms = kf_now_ms() + KF_MAX_STALL_MS;
    }

    kf_node_watch(node, &shard->watch, log->head, timer);
    kf_log_view(log, &view);

    /* The view is the earlier look, so this vouches for its leader epoch too. */
    kf_log_status_t status =
        kf_log_acknowledged(log, &(kf_appended_t){.end_offset = shard->appended_offset,
                                                  .leader_epoch = shard->leader_epoch});

    if (status == KF_LOG_OK) {
        shard->replicated_offset = shard->appended_offset;
        kf_watch_disarm(&shard->watch);
    }

    if (status != KF_LOG_UNREPLICATED && status != KF_LOG_UNPREPARED) {
        return status;
    }

    if (view.high_watermark.offset > shard->replicated_offset) {
        shard->replicated_offset = view.high_watermark.offset;
        shard->give_up_ms = kf_now_ms() + KF_MAX_STALL_MS;
    }

    return kf_now_ms() < shard->give_up_ms ? KF_LOG_UNREPLICATED : KF_LOG_BUSY;
}

static kf_log_status_t
write_piece(const kf_shard_t *shard, piece_t *piece, kf_appended_t *appended)
{
    kf_blocking_log_t log = shard->log;
    kf_batch_t        batch;

    /* The machine has checked the producer, and has gone on from there. */
    log.rules.vetted = true;

    if (piece->builder.batch.record_count == 0) {
        return kf_blocking_mark(&log, &piece->marker, appended);
    }

    uint8_t *bytes = kf_builder_finish(&piece->builder, KF_CODEC_NONE, NULL, &batch);
    kf_log_status_t status =
        bytes ? kf_blocking_append(&log, bytes, &batch, appended) : KF_LOG_FAILED;

    free(bytes);

    return status;
}

void
kf_shard_write(kf_shard_t *shard)
{
    piece_t *piece;

    STAILQ_FOREACH (piece, &shard->closed, link) {
        kf_appended_t appended = {0};

        shard->written = write_piece(shard, piece, &appended);

        if (piece == STAILQ_FIRST(&shard->closed)) {
            shard->appended = appended;
        }

        shard->appended.end_offset = appended.end_offset;

        if (shard->written != KF_LOG_OK && shard->written != KF_LOG_UNREPLICATED) {
            break;
        }
    }

    free_pieces(&shard->closed);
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

static kf_write_t *
add_found(kf_shard_t *shard, const kf_marker_t *transaction)
{
    kf_write_t *found = kf_arena_alloc(&shard->arena, 1, sizeof(*found));

    if (found == NULL) {
        shard->read = KF_LOG_FAILED;
        return NULL;
    }

    found->transaction = transaction;
    STAILQ_INSERT_TAIL(&shard->found, found, link);

    return found;
}

static void
take_records(kf_shard_t *shard, const uint8_t *bytes, const kf_batch_t *batch,
             const kf_marker_t *transaction)
{
    kf_records_t        records;
    kf_record_t         record;
    kf_records_status_t status =
        kf_records_open(&records, bytes, batch, MAX_INFLATED_BYTES);

    while (status == KF_RECORDS_OK
           && (status = kf_records_next(&records, &record)) == KF_RECORDS_OK) {
        kf_write_t *found = add_found(shard, transaction);

        if (found == NULL) {
            break;
        }

        found->key = record.key.data ? keep(shard, record.key) : kf_str("");
        found->value = keep(shard, record.value);
    }

    if (status != KF_RECORDS_END) {
        shard->read = KF_LOG_FAILED;
    }

    kf_records_close(&records);
}

static void
take_batch(kf_shard_t *shard, const uint8_t *bytes, const kf_batch_t *batch)
{
    if (!(batch->attributes & (KF_BATCH_TRANSACTIONAL | KF_BATCH_CONTROL))) {
        take_records(shard, bytes, batch, NULL);
        return;
    }

    kf_marker_t *marker = kf_arena_alloc(&shard->arena, 1, sizeof(*marker));

    if (marker == NULL) {
        shard->read = KF_LOG_FAILED;

    } else if (!(batch->attributes & KF_BATCH_CONTROL)) {
        marker->producer_id = batch->producer_id;
        marker->producer_epoch = batch->producer_epoch;
        take_records(shard, bytes, batch, marker);

    } else if (kf_marker_parse(bytes, batch, marker)) {
        add_found(shard, marker);
    }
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

        take_batch(shard, bytes + at, &batch);
        shard->next_offset = kf_batch_last_offset(&batch) + 1;
    }

    if (shard->read == KF_LOG_DAMAGED
        || (shard->read == KF_LOG_OK && at == 0 && len > 0)) {
        shard->read = kf_log_fail(
            &shard->source.log,
            "load its records past a damaged batch; run \"ngx-kafka verify\"", EBADMSG);
    }

    free(chunk.bytes);
    kf_codecs_release();
}
