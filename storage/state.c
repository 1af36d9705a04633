/*
 * The layout, big-endian:
 *
 *     header    offset 8, segment 8, position 4, epoch count 4, producer count 4,
 *               version 4
 *     epoch     epoch 4, start offset 8                             (oldest first)
 *     producer  id 8, last seen 8, epoch 2, batch count 2, and five times:
 *               base offset 8, timestamp 8, base sequence 4, last offset delta 4
 *     CRC-32C of all the above, 4
 *
 * That is version 1, which does for a partition with no trace of a transaction.  Version
 * 2 lists the producers with open transactions last, oldest first, and adds:
 *
 *     to each   last timestamp 8, first offset 8, marker offset 8, coordinator epoch 4
 *     ending    first offset 8, marker offset 8        (oldest first, up to the checksum)
 */

#include "state.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "bounds.h"
#include "bytes.h"
#include "files.h"
#include "unstable.h"

#define PLAIN            1 /* the versions */
#define TRANSACTIONAL    2
#define VERSION_AT       28
#define HEADER_SIZE      32
#define COUNTS_AT        20
#define EPOCH_SIZE       12
#define PRODUCER_SIZE    (20 + KF_REMEMBERED_BATCHES * 24)
#define TRANSACTION_SIZE 28
#define ENDING_SIZE      16
#define CRC_SIZE         4

/* Less the endings. */
static size_t
size_for(int32_t version, size_t epochs, size_t producers)
{
    return HEADER_SIZE + epochs * EPOCH_SIZE
           + producers * (PRODUCER_SIZE + (version == PLAIN ? 0 : TRANSACTION_SIZE))
           + CRC_SIZE;
}

static int32_t
version_of(const kf_state_t *state)
{
    return kf_get32(state->bytes + VERSION_AT);
}

static uint32_t
epoch_count(const kf_state_t *state)
{
    return kf_get32(state->bytes + COUNTS_AT);
}

static uint32_t
producer_count(const kf_state_t *state)
{
    return kf_get32(state->bytes + COUNTS_AT + 4);
}

static int32_t
checksum(const kf_state_t *state)
{
    return (int32_t) kf_crc32c(0, state->bytes, state->len - CRC_SIZE);
}

static bool
has_right_size(const kf_state_t *state)
{
    int32_t version = version_of(state);
    size_t  size = size_for(version, epoch_count(state), producer_count(state));

    return version == PLAIN ? state->len == size
                            : version == TRANSACTIONAL && state->len >= size
                                  && (state->len - size) % ENDING_SIZE == 0;
}

typedef struct {
    int32_t  version;
    int32_t  producers;
    uint8_t *at;
} writer_t;

static void
count_producer(void *context, const kf_producer_t *producer)
{
    writer_t *writer = context;

    writer->producers++;

    if (producer->first_offset >= 0 || producer->marker_offset >= 0) {
        writer->version = TRANSACTIONAL;
    }
}

static void
put_producer(writer_t *writer, const kf_producer_t *producer)
{
    uint8_t **at = &writer->at;

    kf_give64(at, producer->id);
    kf_give64(at, producer->last_seen_ms);
    kf_give16(at, producer->epoch);
    kf_give16(at, producer->batch_count);

    for (int i = 0; i < KF_REMEMBERED_BATCHES; i++) {
        kf_give64(at, producer->batches[i].base_offset);
        kf_give64(at, producer->batches[i].timestamp);
        kf_give32(at, producer->batches[i].base_sequence);
        kf_give32(at, producer->batches[i].last_offset_delta);
    }

    if (writer->version == TRANSACTIONAL) {
        kf_give64(at, producer->last_timestamp);
        kf_give64(at, producer->first_offset);
        kf_give64(at, producer->marker_offset);
        kf_give32(at, producer->coordinator_epoch);
    }
}

static void
put_unless_open(void *writer, const kf_producer_t *producer)
{
    if (producer->first_offset < 0) {
        put_producer(writer, producer);
    }
}

static kf_producer_t
take_producer(const uint8_t **at, int32_t version)
{
    kf_producer_t producer = {
        .first_offset = -1, .marker_offset = -1, .coordinator_epoch = -1};

    producer.id = kf_take64(at);
    producer.last_seen_ms = kf_take64(at);
    producer.epoch = kf_take16(at);
    producer.batch_count = kf_take16(at);

    for (int i = 0; i < KF_REMEMBERED_BATCHES; i++) {
        producer.batches[i].base_offset = kf_take64(at);
        producer.batches[i].timestamp = kf_take64(at);
        producer.batches[i].base_sequence = kf_take32(at);
        producer.batches[i].last_offset_delta = kf_take32(at);

        if (i < producer.batch_count) {
            producer.last_timestamp = producer.batches[i].timestamp;
        }
    }

    if (version == TRANSACTIONAL) {
        producer.last_timestamp = kf_take64(at);
        producer.first_offset = kf_take64(at);
        producer.marker_offset = kf_take64(at);
        producer.coordinator_epoch = kf_take32(at);
    }

    return producer;
}

static kf_epoch_t
take_epoch(const uint8_t **at)
{
    int32_t epoch = kf_take32(at);

    return (kf_epoch_t){epoch, kf_take64(at)};
}

int
kf_state_capture(const kf_log_t *log, kf_point_t end, kf_state_t *state)
{
    kf_ending_t endings[KF_MAX_ENDINGS];
    size_t      ending_count = kf_unstable_endings(log, endings);
    writer_t    writer = {.version = ending_count ? TRANSACTIONAL : PLAIN};
    int32_t     epochs = 0;

    for (kf_cell_t cell = log->head->epochs; cell; cell = kf_log_cell(log, cell)->older) {
        epochs++;
    }

    kf_producers_each(kf_log_producers(log), count_producer, &writer);
    state->len =
        size_for(writer.version, epochs, writer.producers) + ending_count * ENDING_SIZE;

    uint8_t *at = state->bytes = malloc(state->len);

    if (at == NULL) {
        return ENOMEM;
    }

    kf_give64(&at, end.offset);
    kf_give64(&at, end.segment);
    kf_give32(&at, (int32_t) end.position);
    kf_give32(&at, epochs);
    kf_give32(&at, writer.producers);
    kf_give32(&at, writer.version);
    at += (size_t) epochs * EPOCH_SIZE;

    uint8_t *slot = at;

    for (kf_cell_t cell = log->head->epochs; cell; cell = kf_log_cell(log, cell)->older) {
        slot -= EPOCH_SIZE;
        kf_put32(slot, kf_log_cell(log, cell)->epoch.epoch);
        kf_put64(slot + 4, kf_log_cell(log, cell)->epoch.start_offset);
    }

    writer.at = at;
    kf_producers_each(kf_log_producers(log), put_unless_open, &writer);

    for (const kf_producer_t *open = NULL; (open = kf_unstable_next_open(log, open));) {
        put_producer(&writer, open);
    }

    for (size_t i = 0; i < ending_count; i++) {
        kf_give64(&writer.at, endings[i].first_offset);
        kf_give64(&writer.at, endings[i].marker_offset);
    }

    kf_put32(writer.at, checksum(state));

    return 0;
}

/* Epochs seldom change. */
static int
save_epochs(int folder, const kf_state_t *state)
{
    const uint8_t *at = state->bytes + HEADER_SIZE;
    size_t   size = (epoch_count(state) + 1) * sizeof("2147483647 9223372036854775807");
    char    *text = malloc(size);
    uint8_t *old;
    size_t   old_len;

    if (text == NULL) {
        return ENOMEM;
    }

    size_t len = snprintf(text, size, "0\n%" PRIu32 "\n", epoch_count(state));

    for (uint32_t i = 0; i < epoch_count(state); i++) {
        kf_epoch_t epoch = take_epoch(&at);

        len += snprintf(text + len, size - len, "%" PRId32 " %" PRId64 "\n", epoch.epoch,
                        epoch.start_offset);
    }

    bool same = kf_file_load(folder, KF_EPOCHS_FILE, len, &old, &old_len) == 0
                && strcmp((char *) old, text) == 0;
    int error = same ? 0 : kf_file_swap(folder, KF_EPOCHS_FILE, text, len);

    free(old);
    free(text);

    return error;
}

int
kf_state_save(int folder, const kf_state_t *state, bool sync)
{
    int error = save_epochs(folder, state);

    if (error != 0 || !sync) {
        return error ? error
                     : kf_file_swap(folder, KF_STATE_FILE, state->bytes, state->len);
    }

    error = kf_file_replace(folder, KF_STATE_FILE, state->bytes, state->len);

    return error ? error : kf_file_sync(folder);
}

static bool
has_possible_offsets(const kf_state_t *state)
{
    const uint8_t *at = state->bytes + HEADER_SIZE;
    bool           possible = kf_offset_is_possible(kf_get64(state->bytes))
                    && kf_offset_is_possible(kf_get64(state->bytes + 8));

    for (uint32_t i = 0; i < epoch_count(state); i++) {
        possible &= kf_offset_is_possible(take_epoch(&at).start_offset);
    }

    for (uint32_t i = 0; i < producer_count(state); i++) {
        kf_producer_t saved = take_producer(&at, version_of(state));

        possible &= kf_offset_is_possible(saved.first_offset)
                    && kf_offset_is_possible(saved.marker_offset);

        for (int k = 0; k < saved.batch_count && k < KF_REMEMBERED_BATCHES; k++) {
            possible &= kf_offset_is_possible(saved.batches[k].base_offset);
        }
    }

    /* The endings. */
    while (at < state->bytes + state->len - CRC_SIZE) {
        possible &= kf_offset_is_possible(kf_take64(&at));
    }

    return possible;
}

int
kf_state_read(int folder, const char *name, kf_state_t *state, kf_point_t *end)
{
    int error = kf_file_load(folder, name, INT32_MAX, &state->bytes, &state->len);

    if (error != 0) {
        return error == EFBIG ? EBADMSG : error;
    }

    if (state->len < size_for(PLAIN, 0, 0) || !has_right_size(state)
        || kf_get32(state->bytes + state->len - CRC_SIZE) != checksum(state)
        || !has_possible_offsets(state)) {
        free(state->bytes);
        *state = (kf_state_t){0};
        return EBADMSG;
    }

    *end = (kf_point_t){kf_get64(state->bytes), kf_get64(state->bytes + 8),
                        kf_get32(state->bytes + 16)};

    return 0;
}

int
kf_state_read_latest(int folder, kf_state_t *state, kf_point_t *end,
                     int64_t *committed_offset)
{
    kf_state_t next;
    kf_point_t next_end;
    int        error = kf_state_read(folder, KF_STATE_FILE, state, end);

    *committed_offset = error ? 0 : end->offset;

    if ((error != 0 && error != ENOENT)
        || kf_state_read(folder, KF_NEXT_STATE_FILE, &next, &next_end) != 0) {
        return error;
    }

    /* A power cut may bring back one that had been superseded. */
    if (next_end.offset <= *committed_offset) {
        free(next.bytes);
        return error;
    }

    free(state->bytes);
    *state = next;
    *end = next_end;

    return 0;
}

int32_t
kf_state_epoch_at(const kf_state_t *state, int64_t offset)
{
    for (size_t i = epoch_count(state); i > 0; i--) {
        const uint8_t *at = state->bytes + HEADER_SIZE + (i - 1) * EPOCH_SIZE;
        kf_epoch_t     epoch = take_epoch(&at);

        if (epoch.start_offset <= offset) {
            return epoch.epoch;
        }
    }

    return -1;
}

int
kf_state_restore(const kf_log_t *log, const kf_state_t *state, int64_t cutoff_ms)
{
    const uint8_t *at = state->bytes + HEADER_SIZE;

    for (uint32_t i = 0; i < epoch_count(state); i++) {
        kf_epoch_t epoch = take_epoch(&at);

        if (kf_log_note_epoch(log, epoch.epoch, epoch.start_offset) != 0) {
            return KF_EZONEFULL;
        }
    }

    for (uint32_t i = 0; i < producer_count(state); i++) {
        kf_producer_t saved = take_producer(&at, version_of(state));
        bool          open = saved.first_offset >= 0;

        if ((saved.last_seen_ms < cutoff_ms && !open)
            || saved.batch_count < (open || saved.marker_offset >= 0 ? 0 : 1)
            || saved.batch_count > KF_REMEMBERED_BATCHES) {
            continue;
        }

        kf_producer_t *producer = kf_producers_get(kf_log_producers(log), saved.id);

        if (producer == NULL) {
            return KF_EZONEFULL;
        }

        memcpy(saved.children, producer->children, sizeof(saved.children));
        *producer = saved;

        if (open) {
            kf_unstable_open(log, producer, saved.first_offset);
        }
    }

    for (; at < state->bytes + state->len - CRC_SIZE; at += ENDING_SIZE) {
        kf_unstable_add_ending(log, (kf_ending_t){kf_get64(at), kf_get64(at + 8)});
    }

    return 0;
}
