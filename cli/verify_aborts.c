/* Compares a .txnindex with the markers in its segment, and with the batches before them.
 */

#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

#include "verify.h"

static void
finish(kf_verify_aborts_t *index)
{
    free(index->bytes);
    index->bytes = NULL;
    index->silent = true;
}

/* An entry is written before its marker, so a crash explains a fault in an unsettled one.
 */
static void
report(kf_verify_aborts_t *index, const char *what)
{
    kf_verify_report(index->log->verify, index->kind, index->name.text,
                     "byte %zu: %s; " KF_VERIFY_REBUILT, index->position, what);
    finish(index);
}

kf_verify_aborts_t
kf_verify_aborts_open(kf_verify_log_t *log, kf_verify_kind_t kind, int64_t base_offset)
{
    kf_verify_aborts_t index = {log, kind, kf_segment_name(base_offset, KF_ABORT_INDEX),
                                .base_offset = base_offset};
    int error = kf_file_load(log->verify->folder, index.name.text, INT32_MAX,
                             &index.bytes, &index.len);

    if (error != 0 && error != ENOENT) {
        kf_verify_unreadable(log->verify, index.name.text, error);
        finish(&index);
    }

    return index;
}

void
kf_verify_lose_track(kf_verify_log_t *log, int64_t offset)
{
    kf_ledger_clear(&log->ledger);
    log->tracked_offset = offset;
}

/* Where records may be gone, an entry may know of earlier ones than the log has. */
static bool
matches(const kf_verify_log_t *log, const kf_abort_entry_t *entry,
        const kf_abort_entry_t *seen)
{
    int64_t first = entry->aborted.first_offset;

    return entry->aborted.producer_id == seen->aborted.producer_id
           && entry->stable_offset <= seen->stable_offset
           && (first == seen->aborted.first_offset
               || (first < seen->aborted.first_offset
                   && first < MAX(log->tracked_offset, log->survey.gaps_end)));
}

void
kf_verify_aborts_batch(kf_verify_aborts_t *index, const uint8_t *bytes,
                       const kf_batch_t *batch)
{
    kf_segment_t     range = {index->base_offset, .end_offset = INT64_MAX};
    kf_ledger_news_t news;
    kf_abort_entry_t entry = {.aborted.last_offset = INT64_MAX};

    if (kf_ledger_note(&index->log->ledger, bytes, batch, &news) != 0) {
        kf_verify_unreadable(index->log->verify, index->name.text, ENOMEM);
        finish(index);
    }

    if (index->silent) {
        return;
    }

    bool sound = index->len - index->position < KF_ABORT_ENTRY_SIZE
                 || kf_abort_decode(index->bytes + index->position, &range, &entry);

    if (sound && entry.aborted.last_offset > kf_batch_last_offset(batch)) {
        if (news.aborts && news.has_records) {
            kf_verify_report(index->log->verify, index->kind, index->name.text,
                             "has no entry for the abort at offset %" PRId64
                             "; " KF_VERIFY_REBUILT,
                             batch->base_offset);
            finish(index);
        }

    } else if (sound && news.aborts && entry.aborted.last_offset == batch->base_offset
               && matches(index->log, &entry, &news.entry)) {
        index->position += KF_ABORT_ENTRY_SIZE;

    } else {
        report(index, "the entry does not match the log");
    }
}

void
kf_verify_aborts_close(kf_verify_aborts_t *index, const kf_segment_t *mark, bool whole)
{
    size_t marked_len = kf_aborts_size(mark);

    if (index->silent) {
        return;
    }

    if (index->len < marked_len) {
        index->position = index->len;
        report(index, "the file is missing or cut short");

    } else if (marked_len > 0
               && kf_crc32c(0, index->bytes, marked_len) != mark->abort_index.crc) {
        index->position = 0;
        report(index, "the entries do not match the checksum in their mark");

    } else if (whole && index->position < index->len) {
        /* A kill between an entry and its marker leaves the .log as it was. */
        index->kind = index->position >= marked_len ? KF_VERIFY_NOTE : index->kind;
        report(index, "the entry has no marker");
    }

    finish(index);
}
