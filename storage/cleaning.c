/*
 * One pass of compaction, in small steps.  It maps the keys of the dirty segments, as
 * many as fit, and then rewrites the log from its start up to there, one run of segments
 * at a time, oldest first: so a tombstone never goes before the values that it deletes.
 */

#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

#include "cleaning_plan.h"
#include "files.h"
#include "folder.h"
#include "ledger.h"
#include "outcomes.h"
#include "read.h"
#include "scan.h"
#include "sieve.h"
#include "swap.h"

#define MAX_RUN_BYTES    (1 << 30) /* of input, which takes space until the swap */
#define FAILED_PAUSE_MS  60000
#define DAMAGED_PAUSE_MS 600000

typedef enum {
    MAP,
    ANNOUNCE,
    OPEN_RUN,
    COPY,
    COMMIT,
    INSTALL,
    CONCLUDE,
    DONE
} phase_t;

struct kf_cleaning {
    kf_log_t       log;
    kf_log_rules_t rules;
    kf_outline_t   outline; /* its view's generation follows our own swaps */
    int            folder;
    phase_t        phase;
    size_t         end; /* the first segment that the pass leaves alone */
    kf_sieve_t     sieve;
    int64_t       *last_batches; /* of the live producers: base offsets, sorted */
    size_t         producer_count;
    kf_ledger_t    ledger; /* of the batches that were copied or dropped so far */

    /* The segment in hand, which is open while `scan.fd` is. */
    size_t        index;
    kf_scan_t     scan;
    kf_buffer_t   large_batch;
    kf_outcomes_t outcomes;

    /* The run in hand. */
    size_t          first;
    int64_t         run_bytes;
    bool            changed;
    struct timespec modified;
    kf_draft_t      draft;
};

static int64_t
base_of(const kf_cleaning_t *c, size_t index)
{
    return c->outline.segments[index].base_offset;
}

static void
count_producer(void *count, const kf_producer_t *producer)
{
    (void) producer;
    ++*(size_t *) count;
}

static void
note_producer(void *context, const kf_producer_t *producer)
{
    kf_cleaning_t *c = context;

    if (producer->batch_count > 0) {
        c->last_batches[c->producer_count++] =
            producer->batches[producer->batch_count - 1].base_offset;

    } else if (producer->marker_offset >= 0) {
        c->last_batches[c->producer_count++] = producer->marker_offset;
    }
}

static kf_log_status_t
note_producers(kf_cleaning_t *c)
{
    kf_view_t       view;
    kf_log_status_t status = kf_log_lock_ready(&c->log, &view);
    size_t          count = 1;

    if (status != KF_LOG_OK) {
        return status;
    }

    kf_producers_each(kf_log_producers(&c->log), count_producer, &count);

    if ((c->last_batches = calloc(count, sizeof(int64_t))) != NULL) {
        kf_producers_each(kf_log_producers(&c->log), note_producer, c);
    }

    kf_log_unlock(&c->log);

    if (c->last_batches == NULL) {
        return kf_log_fail(&c->log, "compact", ENOMEM);
    }

    qsort(c->last_batches, c->producer_count, sizeof(int64_t), kf_compare_offsets);

    return KF_LOG_OK;
}

static void
close_segment(kf_cleaning_t *c)
{
    kf_scan_free(&c->scan);
    kf_file_close(&c->scan.fd);
}

static int
open_segment(kf_cleaning_t *c)
{
    const kf_segment_t *segment = &c->outline.segments[c->index];
    struct stat         about;

    c->scan = (kf_scan_t){.fd = -1,
                          .size = segment->size,
                          .next_offset = segment->base_offset,
                          .end_offset = segment->end_offset,
                          .gaps_end = INT64_MAX};

    int error = kf_outcomes_load(&c->outcomes, c->folder, &c->outline, c->index);

    error = error ? error
                  : kf_segment_open(c->folder, segment->base_offset, KF_LOG_FILE,
                                    O_RDONLY, &c->scan.fd);

    error = error ? error : kf_scan_take_index(&c->scan, c->folder, segment);

    if (error != 0 || fstat(c->scan.fd, &about) != 0) {
        return error ? error : EIO;
    }

    if (about.st_mtim.tv_sec >= c->modified.tv_sec) {
        c->modified = about.st_mtim;
    }

    return 0;
}

/* Sets `bytes` to NULL at the segment's end, and moves on to the next. */
static int
next_batch(kf_cleaning_t *c, kf_batch_t *batch, const uint8_t **bytes)
{
    const kf_segment_t *segment = &c->outline.segments[c->index];
    int                 error = c->scan.fd < 0 ? open_segment(c) : 0;

    *bytes = NULL;

    if (error != 0) {
        return error;
    }

    switch (kf_scan_next(&c->scan, batch)) {
    case KF_SCAN_BATCH:
        c->sieve.work += batch->size;
        *bytes = kf_scan_bytes(&c->scan, batch, &c->large_batch);
        return c->scan.error;

    case KF_SCAN_END:
        if (c->scan.next_offset < segment->end_offset) {
            return EBADMSG;
        }

        close_segment(c);
        c->sieve.work += KF_BATCH_HEADER_SIZE;
        c->index++;
        return 0;

    case KF_SCAN_FAILED:
        return c->scan.error == ENODATA ? EBADMSG : c->scan.error;

    default:
        return EBADMSG;
    }
}

static kf_sieve_fate_t
fate_of(const kf_cleaning_t *c, const kf_batch_t *batch)
{
    return kf_outcomes_aborted(&c->outcomes, batch) ? KF_SIEVE_ABORTED : KF_SIEVE_PLAIN;
}

static int
map_batch(kf_cleaning_t *c)
{
    kf_batch_t     batch;
    const uint8_t *bytes;
    int            error = next_batch(c, &batch, &bytes);

    if (error == 0 && bytes != NULL) {
        error = kf_sieve_note(&c->sieve, bytes, &batch, fate_of(c, &batch));
    }

    if (error == 0 && (c->sieve.full || c->index == c->end)) {
        close_segment(c);
        c->phase = ANNOUNCE;
    }

    return error;
}

/* Before the first gap is made, the bounds say that there may be some. */
static kf_log_status_t
announce(kf_cleaning_t *c)
{
    int64_t         goal = base_of(c, c->end);
    kf_log_status_t status = kf_log_release_before(&c->log, &c->rules, goal);

    if (status == KF_LOG_OK && goal > c->outline.bounds.sparse_offset) {
        status =
            kf_log_raise_bounds(&c->log, c->folder, (kf_bounds_t){.sparse_offset = goal});
    }

    if (status == KF_LOG_OK) {
        c->end = c->sieve.full ? c->index + 1 : c->end;
        c->index = 0;
        c->phase = OPEN_RUN;
    }

    return status == KF_LOG_LOCKED ? KF_LOG_BUSY : status;
}

static int
open_run(kf_cleaning_t *c)
{
    c->first = c->index;
    c->run_bytes = 0;
    c->changed = false;
    c->modified = (struct timespec){0};
    c->phase = COPY;

    return kf_draft_open(&c->draft, c->folder, base_of(c, c->first));
}

/* Whether the segment in hand would fit the draft even if all of it stayed. */
static bool
joins_run(const kf_cleaning_t *c)
{
    const kf_segment_t *segment = &c->outline.segments[c->index];

    return c->index < c->end && c->run_bytes + segment->size <= MAX_RUN_BYTES
           && (int64_t) c->draft.segment.size + segment->size <= c->rules.segment_bytes
           && segment->end_offset - base_of(c, c->first) <= INT32_MAX;
}

/*
 * An empty batch still tells a replica a producer's sequence or epoch, or takes a
 * consumer to the end of what was cleaned.
 */
static bool
stays_when_empty(const kf_cleaning_t *c, const kf_batch_t *batch)
{
    return kf_batch_last_offset(batch) + 1 == c->outline.segments[c->end - 1].end_offset
           || bsearch(&batch->base_offset, c->last_batches, c->producer_count,
                      sizeof(int64_t), kf_compare_offsets);
}

/* A marker, and an abort's index entry, outlast their transaction's batches by a pass. */
static int
follow_transaction(kf_cleaning_t *c, const uint8_t *bytes, const kf_batch_t *batch,
                   kf_sieve_fate_t *fate)
{
    kf_ledger_news_t news;
    int              error = kf_ledger_note(&c->ledger, bytes, batch, &news);

    *fate = news.is_marker && !news.has_records ? KF_SIEVE_SPENT : fate_of(c, batch);

    return error == 0 && news.aborts && news.has_records
               ? kf_draft_add_abort(&c->draft, c->folder, &news.entry)
               : error;
}

static int
copy_batch(kf_cleaning_t *c)
{
    kf_batch_t      batch;
    const uint8_t  *bytes;
    uint8_t        *sifted;
    kf_sieve_fate_t fate;
    int             error = next_batch(c, &batch, &bytes);

    if (error == 0 && bytes == NULL) {
        c->phase = joins_run(c) ? COPY : COMMIT;
    }

    if (error != 0 || bytes == NULL) {
        return error;
    }

    c->run_bytes += batch.size;

    if ((error = follow_transaction(c, bytes, &batch, &fate)) != 0
        || (error = kf_sieve_sift(&c->sieve, bytes, &batch, fate, &sifted)) != 0) {
        return error;
    }

    bool stays = batch.record_count > 0 || stays_when_empty(c, &batch);

    if (stays) {
        error = kf_draft_add(&c->draft, sifted ? sifted : bytes, &batch,
                             c->rules.index_interval_bytes);
    }

    c->changed |= sifted != NULL || !stays;
    free(sifted);

    return error;
}

static kf_swap_t
swap_of(const kf_cleaning_t *c)
{
    return (kf_swap_t){base_of(c, c->first), base_of(c, c->index)};
}

static phase_t
after_run(const kf_cleaning_t *c)
{
    return c->index < c->end ? OPEN_RUN : CONCLUDE;
}

static int
commit(kf_cleaning_t *c)
{
    if (!c->changed && c->index == c->first + 1) {
        kf_draft_close(&c->draft);
        c->phase = after_run(c);
        return kf_draft_discard(c->folder);
    }

    int error = kf_draft_seal(&c->draft, c->folder, c->modified);

    kf_draft_close(&c->draft);
    c->phase = INSTALL;

    return error ? error : kf_swap_commit(c->folder, swap_of(c));
}

static kf_log_status_t
fail(kf_cleaning_t *c, int error)
{
    if (error != EBADMSG) {
        return error ? kf_log_fail(&c->log, "compact", error) : KF_LOG_OK;
    }

    if (c->outcomes.damaged != NULL) {
        return kf_log_read_outcome(&c->log, &c->rules, &c->outline.view,
                                   c->outcomes.damaged->base_offset, error);
    }

    kf_log_report(&c->log, true,
                  "cannot compact: %s is damaged near byte %" PRId64 ", offset %" PRId64
                  ", and is kept as it is; restore the file from a backup",
                  kf_segment_name(base_of(c, c->index), KF_LOG_FILE).text,
                  c->scan.position, c->scan.next_offset);

    return KF_LOG_DAMAGED;
}

static kf_log_status_t
advance(kf_cleaning_t *c)
{
    kf_log_status_t status = KF_LOG_OK;

    switch (c->phase) {
    case MAP:
        return fail(c, map_batch(c));
    case ANNOUNCE:
        return announce(c);
    case OPEN_RUN:
        status = kf_swap_check_none(&c->log, c->folder);
        return status == KF_LOG_OK ? fail(c, open_run(c)) : status;
    case COPY:
        return fail(c, copy_batch(c));
    case COMMIT:
        return fail(c, commit(c));
    case INSTALL:
        status = kf_swap_install(&c->log, c->folder, swap_of(c), &c->draft.segment,
                                 &c->outline.view.generation);
        c->phase = status == KF_LOG_OK ? after_run(c) : INSTALL;
        break;
    case CONCLUDE:
        status = kf_log_raise_bounds(
            &c->log, c->folder, (kf_bounds_t){.cleaned_offset = c->sieve.mapped_offset});
        c->phase = status == KF_LOG_OK ? DONE : CONCLUDE;
        break;
    case DONE:
        break;
    }

    return status;
}

kf_log_status_t
kf_cleaning_step(kf_cleaning_t *c, size_t budget, bool *done)
{
    phase_t         phase = c->phase;
    kf_log_status_t status;

    *done = false;
    c->sieve.work = 0;

    if (phase != INSTALL && !kf_log_unchanged(&c->log, &c->outline.view)) {
        return kf_log_live(&c->log) ? KF_LOG_UNPREPARED : KF_LOG_GONE;
    }

    do {
        status = advance(c);
    } while (status == KF_LOG_OK && c->phase == phase && phase != DONE
             && c->sieve.work < budget);

    /* Another try would read the whole log again, most likely to the same end. */
    if (status == KF_LOG_FAILED || status == KF_LOG_DAMAGED) {
        c->log.head->clean_after_ms =
            c->rules.now_ms
            + (status == KF_LOG_FAILED ? FAILED_PAUSE_MS : DAMAGED_PAUSE_MS);
    }

    *done = c->phase == DONE;

    return status;
}

/* Looks at the log again, since it may have changed before the office was taken. */
static kf_log_status_t
set_up(kf_cleaning_t *c, const kf_log_t *log, const kf_compaction_t *compaction)
{
    int64_t         now_ms = c->rules.now_ms;
    kf_log_status_t status = kf_log_outline(log, &c->outline);

    if (status != KF_LOG_OK
        || (c->end = kf_cleaning_plan(&c->log, &c->rules, compaction, &c->outline))
               == 0) {
        return status;
    }

    c->sieve = (kf_sieve_t){
        .map = kf_keymap_new(compaction->map_bytes),
        .mapped_offset = kf_first_dirty_offset(&c->outline),
        .now_ms = now_ms,
        .horizon_ms = now_ms + MIN(compaction->delete_retention_ms, INT64_MAX - now_ms),
        .levels = compaction->levels};

    while (c->outline.segments[c->index].end_offset <= c->sieve.mapped_offset) {
        c->index++;
    }

    int error = c->sieve.map ? kf_folder_open(&c->log, false, &c->folder) : ENOMEM;

    return error ? kf_log_fail(&c->log, "compact", error) : note_producers(c);
}

kf_log_status_t
kf_cleaning_start(const kf_log_t *log, const kf_log_rules_t *rules,
                  const kf_compaction_t *compaction, kf_cleaning_t **cleaning)
{
    bool            due;
    kf_log_status_t status = kf_cleaning_due(log, rules, compaction, &due);

    *cleaning = NULL;

    if (!due || (status = kf_log_take_office(log, &log->head->cleaner)) != KF_LOG_OK) {
        return status;
    }

    kf_cleaning_t *c = malloc(sizeof(*c));

    if (c == NULL) {
        kf_log_leave_office(log, &log->head->cleaner);
        return kf_log_fail(log, "compact", ENOMEM);
    }

    *c = (kf_cleaning_t){*log, *rules, .folder = -1, .scan.fd = -1};

    if ((status = set_up(c, log, compaction)) == KF_LOG_OK && c->end > 0) {
        *cleaning = c;
    } else {
        kf_cleaning_free(c);
    }

    return status;
}

void
kf_cleaning_free(kf_cleaning_t *c)
{
    if (c == NULL) {
        return;
    }

    close_segment(c);
    kf_draft_close(&c->draft);

    if (c->folder >= 0) {
        kf_draft_discard(c->folder);
        kf_file_close(&c->folder);
    }

    kf_log_leave_office(&c->log, &c->log.head->cleaner);
    kf_keymap_free(c->sieve.map);
    kf_ledger_clear(&c->ledger);
    kf_outcomes_free(&c->outcomes);
    free(c->sieve.verdicts.data);
    free(c->large_batch.data);
    free(c->last_batches);
    free(c->outline.segments);
    free(c);
}
