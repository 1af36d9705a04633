#include "txn_rig.h"

#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "storage/builder.h"
#include "storage/upkeep.h"

txn_seen_t txn_seen;

kf_log_status_t
txn_try_append(const kf_log_t *log, txn_batch_t spec)
{
    kf_builder_t    builder;
    kf_batch_t      batch;
    kf_log_status_t status;
    kf_record_t     record = {.timestamp = site_of(log)->rules.now_ms,
                              .key = {(const uint8_t *) &spec.key, 1},
                              .value = {(const uint8_t *) &spec.serial, sizeof(spec.serial)}};

    kf_builder_init(&builder, 0);

    if (spec.producer_id > 0) {
        builder.batch.attributes = spec.outside ? 0 : KF_BATCH_TRANSACTIONAL;
        builder.batch.producer_id = spec.producer_id;
        builder.batch.producer_epoch = spec.epoch;
        builder.batch.base_sequence = spec.sequence;
    }

    assert_true(kf_builder_add(&builder, &record));

    uint8_t *bytes = kf_builder_finish(&builder, KF_CODEC_NONE, NULL, &batch);

    assert_non_null(bytes);

    do {
        status = kf_log_append(log, &site_of(log)->rules, bytes, &batch, &trio.appended);
    } while (site_again(log, &status));

    free(bytes);

    return status;
}

kf_log_status_t
txn_try_end(const kf_log_t *log, kf_marker_t marker)
{
    kf_log_status_t status;

    do {
        status = kf_log_append_marker(log, &site_of(log)->rules, &marker, &trio.appended);
    } while (site_again(log, &status));

    return status;
}

int64_t
txn_append(const kf_log_t *log, txn_batch_t batch)
{
    kf_log_status_t status = txn_try_append(log, batch);

    if (status == KF_LOG_UNVERIFIED) {
        site_of(log)->rules.guard = trio.appended.guard;
        status = txn_try_append(log, batch);
        site_of(log)->rules.guard = 0;
    }

    assert_int_equal(status, KF_LOG_OK);

    return trio.appended.base_offset;
}

static int32_t
next_sequence(const kf_log_t *log, int64_t producer_id)
{
    site_view(log);

    const kf_producer_t *producer = kf_producers_find(kf_log_producers(log), producer_id);

    return producer && producer->batch_count > 0
               ? producer->batches[producer->batch_count - 1].base_sequence + 1
               : 0;
}

void
txn_play(const kf_log_t *log, const char *script)
{
    for (const char *word = script; *word != '\0'; word += strspn(word, " ")) {
        int64_t id = word[0] - '0';

        if (word[0] == '|') {
            txn_roll(log);

        } else if (word[1] == '+' || word[1] == '-') {
            assert_int_equal(
                txn_try_end(log, (kf_marker_t){id, .commit = word[1] == '+'}), KF_LOG_OK);
        } else {
            txn_append(log, (txn_batch_t){id, 0, next_sequence(log, id), .key = word[1]});
        }

        word += strcspn(word, " ");
    }
}

void
txn_expect(const kf_log_t *log, const char *keys)
{
    static char found[TXN_MAX_RECORDS + 1];

    for (size_t max_bytes = 1; max_bytes < 60000; max_bytes *= 230) {
        txn_consume(log, site_view(log).log_start_offset, max_bytes);

        for (size_t i = 0; i < txn_seen.count; i++) {
            found[i] = txn_seen.records[i].key;
        }

        found[txn_seen.count] = '\0';
        assert_string_equal(found, keys);
    }
}

const kf_log_t *
txn_alone(void)
{
    trio.min_isr = 1;
    trio_set_isr("a");

    return &trio.logs[A];
}

int64_t
txn_stable_offset(const kf_log_t *log)
{
    kf_view_t view = site_view(log);

    return kf_view_stable_offset(&view);
}

/* One partition of a Fetch response. */
static struct {
    kf_aborted_t aborted[TXN_MAX_RECORDS];
    size_t       count;
    size_t       len;
    uint8_t      records[1 << 16];
} answer;

static bool
note_aborted(void *context, const kf_aborted_t *aborted)
{
    (void) context;
    assert_true(answer.count == 0
                || answer.aborted[answer.count - 1].last_offset < aborted->last_offset);
    answer.aborted[answer.count++] = *aborted;

    return true;
}

static kf_log_status_t
fetch(const kf_log_t *log, int64_t offset, size_t max_bytes)
{
    const kf_log_rules_t *rules = &site_of(log)->rules;
    kf_view_t             view = kf_view_to_stable(site_view(log));
    kf_slice_t            slice;
    kf_handle_t          *handle;
    int                   fd;
    kf_log_status_t       status =
        site_locate(log, &view, offset, max_bytes, &slice, &answer.len);

    answer.count = 0;

    if (status != KF_LOG_OK || slice.available == 0) {
        return status;
    }

    assert_true(answer.len <= sizeof(answer.records));
    assert_int_equal(kf_log_open_slice(log, &view, &slice, &handle, &fd), KF_LOG_OK);
    assert_int_equal(pread(fd, answer.records, answer.len, slice.position), answer.len);
    kf_handle_put(handle);

    return kf_log_each_aborted(log, rules, &view, offset, &slice, answer.len,
                               note_aborted, NULL);
}

/* A client is told no last offsets: an entry holds until it meets an abort marker. */
static bool
is_aborted(const uint8_t *bytes, const kf_batch_t *batch)
{
    kf_marker_t marker;
    bool        ends = kf_marker_parse(bytes, batch, &marker) && !marker.commit;
    bool        aborted = false;

    for (size_t i = 0; i < answer.count; i++) {
        kf_aborted_t *entry = &answer.aborted[i];

        if (entry->producer_id == batch->producer_id
            && entry->first_offset <= kf_batch_last_offset(batch)) {
            aborted = true;
            entry->first_offset = ends ? INT64_MAX : entry->first_offset;
        }
    }

    return aborted && (batch->attributes & KF_BATCH_TRANSACTIONAL);
}

static void
deliver(const uint8_t *bytes, const kf_batch_t *batch)
{
    kf_records_t records;
    kf_record_t  record;

    assert_int_equal(kf_records_open(&records, bytes, batch, 0), KF_RECORDS_OK);

    while (kf_records_next(&records, &record) == KF_RECORDS_OK) {
        txn_record_t *seen = &txn_seen.records[txn_seen.count++];

        assert_true(txn_seen.count < TXN_MAX_RECORDS);
        *seen = (txn_record_t){record.offset, .key = (char) record.key.data[0]};
        memcpy(&seen->serial, record.value.data, sizeof(seen->serial));
    }

    kf_records_close(&records);
}

void
txn_consume(const kf_log_t *log, int64_t offset, size_t max_bytes)
{
    kf_log_t        thread = site_thread(log);
    kf_log_status_t status;
    kf_batch_t      batch;

    txn_seen.count = 0;

    do {
        do {
            status = fetch(log, offset, max_bytes);
            status = status == KF_LOG_COLD ? fetch(&thread, offset, max_bytes) : status;
        } while (site_again(log, &status));

        assert_int_equal(status, KF_LOG_OK);

        for (size_t at = 0; answer.len - at >= KF_BATCH_HEADER_SIZE; at += batch.size) {
            const uint8_t *bytes = answer.records + at;

            assert_true(kf_batch_parse(bytes, &batch));

            if (batch.size > answer.len - at) {
                break;
            }

            if (!is_aborted(bytes, &batch) && !kf_batch_is_control(&batch)) {
                deliver(bytes, &batch);
            }

            offset = kf_batch_last_offset(&batch) + 1;
        }
    } while (answer.len > 0);
}

void
txn_roll(const kf_log_t *log)
{
    kf_log_t thread = site_thread(log);
    int64_t  base_offset = site_view(log).active.base_offset;

    assert_int_equal(kf_log_roll(&thread, &site_of(log)->rules, base_offset), KF_LOG_OK);
}

kf_log_status_t
txn_try_compact(const kf_log_t *log, int64_t delete_retention_ms, size_t map_bytes)
{
    kf_log_t        thread = site_thread(log);
    kf_cleaning_t  *cleaning;
    kf_compaction_t compaction = {delete_retention_ms, .max_lag_ms = INT64_MAX,
                                  .map_bytes = map_bytes};
    kf_log_status_t status =
        kf_cleaning_start(&thread, &site_of(log)->rules, &compaction, &cleaning);

    for (bool done = cleaning == NULL; !done && status == KF_LOG_OK;) {
        status = kf_cleaning_step(cleaning, 1 << 20, &done);
    }

    kf_cleaning_free(cleaning);

    return status;
}
