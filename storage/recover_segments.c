/*
 * A load's pass over the segments, oldest first: it checks their indexes, and reads the
 * batches that a mark or "log-state" does not cover.
 *
 * Bad bytes past the last synced point are a torn tail, and are cut.  Bad bytes before it
 * are damage: they are reported and kept, and the sound batches after them stay readable.
 */

#include <inttypes.h>
#include <sys/param.h>
#include <unistd.h>

#include "aborts.h"
#include "cut.h"
#include "files.h"
#include "marker.h"
#include "recover.h"
#include "unstable.h"

/* Of a segment that a checkpoint has passed. */
#define MAX_SUMMED_INDEX_BYTES (8 << 10)

static int
rebuild(recovery_t *r)
{
    int64_t        base = r->segment.base_offset;
    kf_index_sum_t aborts = r->segment.abort_index; /* it is checked on its own */

    kf_log_report(r->log, false, "rebuilding the indexes of %s",
                  kf_segment_name(base, KF_LOG_FILE).text);
    r->segment = kf_segment_empty(base);
    r->segment.abort_index = aborts;
    r->scan.position = 0;
    r->scan.next_offset = base;
    r->from_mark = false;
    r->wants_checkpoint = true;

    return kf_scan_take_index(&r->scan, r->folder, &r->found->mark);
}

/*
 * A load must not take longer with each GiB of the log.  Readers check each entry that
 * they use against its batch, and ask for a load that checks every index.
 */
static int
check_index(const recovery_t *r, int fd, const kf_index_sum_t *sum, size_t entry_size)
{
    int64_t size = (int64_t) (sum->entries * entry_size);

    if (r->segment.base_offset >= r->replay_from.segment
        || r->log->head->suspect_segment >= 0 || size <= MAX_SUMMED_INDEX_BYTES) {
        return kf_segment_check_index(fd, sum, entry_size);
    }

    return lseek(fd, 0, SEEK_END) < size ? EBADMSG : 0;
}

/* Clears `sound` unless the index is there and bears the mark out. */
static int
open_index(recovery_t *r, kf_segment_file_t file, const kf_index_sum_t *sum,
           size_t entry_size, bool *sound)
{
    int64_t base = r->segment.base_offset;
    int     error = kf_segment_open(r->folder, base, file, O_RDWR, &r->fds[file]);

    error = error ? error : check_index(r, r->fds[file], sum, entry_size);
    *sound &= error == 0;

    if (error == ENOENT) {
        return kf_segment_open(r->folder, base, file, O_RDWR | O_CREAT, &r->fds[file]);
    }

    return error == EBADMSG ? 0 : error;
}

/* Skips what both the mark and log-state cover. */
static void
start_from_mark(recovery_t *r)
{
    kf_point_t start = kf_segment_end(&r->segment);

    r->from_mark = r->segment.size > 0;

    if (start.segment > r->replay_from.segment) {
        return;
    }

    if (start.segment == r->replay_from.segment
        && r->replay_from.position < start.position) {
        start = r->replay_from;
    }

    r->scan.position = start.position;
    r->scan.next_offset = start.offset;
}

static int
open_segment(recovery_t *r)
{
    const kf_segment_t *mark = &r->found->mark;
    struct stat         about;
    bool                sound = mark->base_offset != r->log->head->suspect_segment;
    int error = kf_segment_open(r->folder, mark->base_offset, KF_LOG_FILE, O_RDWR,
                                &r->fds[KF_LOG_FILE]);

    if (error != 0 || fstat(r->fds[KF_LOG_FILE], &about) != 0) {
        return error ? error : EIO;
    }

    if (about.st_size > INT32_MAX) {
        return EFBIG;
    }

    r->segment = *mark;
    r->modified_ms = (about.st_mtim.tv_sec + 1) * 1000;
    r->scan = kf_survey_scan(&r->survey, r->index, r->fds[KF_LOG_FILE], about.st_size);

    error =
        open_index(r, KF_OFFSET_INDEX, &mark->offset_index, KF_OFFSET_ENTRY_SIZE, &sound);
    error = error ? error
                  : open_index(r, KF_TIME_INDEX, &mark->time_index, KF_TIME_ENTRY_SIZE,
                               &sound);

    error = error ? error : kf_aborts_check(r->folder, mark);
    r->aborts_lost = error == EBADMSG;
    error = r->aborts_lost ? 0 : error;

    if (error == 0 && sound && r->found->mark_error == 0 && about.st_size >= mark->size) {
        start_from_mark(r);

    } else if (error == 0) {
        error = rebuild(r);
    }

    return error;
}

static int
replay(recovery_t *r, const uint8_t *bytes, const kf_batch_t *batch)
{
    r->wants_checkpoint = true;
    r->replay_offset = kf_batch_last_offset(batch) + 1;

    if (kf_log_note_epoch(r->log, batch->leader_epoch, batch->base_offset) != 0) {
        return KF_EZONEFULL;
    }

    /* The file's time is no earlier than the batch's, so nobody is forgotten too soon. */
    bool expired = r->modified_ms < r->rules->now_ms - r->rules->producer_expiration_ms;

    if (batch->producer_id <= KF_NO_PRODUCER_ID
        || (expired && !(batch->attributes & KF_BATCH_TRANSACTIONAL))
        || kf_producers_pass_over(kf_log_producers(r->log), batch)) {
        return 0;
    }

    kf_producer_t *producer =
        kf_producers_get(kf_log_producers(r->log), batch->producer_id);

    if (producer == NULL) {
        return KF_EZONEFULL;
    }

    kf_log_note_producer(r->log, producer, bytes, batch, r->modified_ms);
    kf_unstable_settle(r->log, MAX(r->high_watermark, r->shown_offset));

    if (expired && producer->first_offset < 0) {
        kf_producers_drop(kf_log_producers(r->log), producer->id);
    }

    return 0;
}

/* Past the mark.  The head can say what a marker ends only if it is to be replayed. */
static int
index_abort(recovery_t *r, const uint8_t *bytes, const kf_batch_t *batch)
{
    kf_abort_entry_t entry;
    int              fd;

    if (batch->base_offset < r->found->mark.end_offset
        || !kf_batch_aborts(bytes, batch)) {
        return 0;
    }

    r->aborts_lost |= batch->base_offset < r->replay_offset;

    if (r->aborts_lost || !kf_log_abort_entry(r->log, bytes, batch, &entry)) {
        return 0;
    }

    int error = kf_segment_open(r->folder, r->segment.base_offset, KF_ABORT_INDEX,
                                O_WRONLY | O_CREAT, &fd);

    error = error ? error : kf_aborts_add(&r->segment.abort_index, fd, &entry);
    kf_file_close(&fd);

    return error;
}

static int
take_batch(recovery_t *r, const kf_batch_t *batch)
{
    kf_segment_t  *segment = &r->segment;
    const uint8_t *bytes = kf_scan_control_bytes(&r->scan, batch, &r->large_batch);
    int            error = r->scan.error ? r->scan.error : index_abort(r, bytes, batch);

    if (error != 0) {
        return error;
    }

    if (r->scan.position > segment->size) {
        bool after_gap = batch->base_offset != segment->end_offset;
        bool indexed = r->after_damage || after_gap
                       || kf_segment_wants_entry(segment, r->rules->index_interval_bytes);

        kf_segment_grow(segment, batch);

        if (indexed && !kf_segment_index_batch(segment, r->fds[KF_OFFSET_INDEX], batch)
            && after_gap) {
            kf_segment_disown_index(segment);
        }

        if (indexed) {
            kf_segment_index_time(segment, r->fds[KF_TIME_INDEX]);
        }
    }

    r->after_damage = false;

    return batch->base_offset >= r->replay_offset ? replay(r, bytes, batch) : 0;
}

/*
 * Later segments go first, newest first, so that a crash in between leaves no hole.  It
 * is synced, or another power cut could bring old records back among the new.
 */
static int
cut_tail(recovery_t *r)
{
    int error = kf_cut_begin(r->folder);

    kf_log_report(r->log, false,
                  "cutting %" PRId64
                  " bytes of an unfinished write from %s at offset %" PRId64
                  ", and %zu later segments; none of it had been synced",
                  r->scan.size - r->scan.position,
                  kf_segment_name(r->segment.base_offset, KF_LOG_FILE).text,
                  r->segment.end_offset, r->survey.count - r->index - 1);

    while (error == 0 && r->survey.count > r->index + 1) {
        error = kf_segment_remove(r->folder,
                                  r->survey.segments[--r->survey.count].mark.base_offset);
    }

    r->scan.size = r->scan.position;

    error = error ? error : kf_file_sync(r->folder);
    error = error ? error : kf_file_truncate(r->fds[KF_LOG_FILE], r->scan.size);

    if (error == 0 && (error = kf_file_sync(r->fds[KF_LOG_FILE])) != 0) {
        kf_log_go_offline(r->log);
    }

    return error ? error : kf_cut_end(r->folder);
}

static void
report_damage(recovery_t *r, int64_t offset, int64_t from, int64_t to, const char *what)
{
    kf_log_report(r->log, true,
                  "%s is damaged: bytes %" PRId64 " to %" PRId64 ", from offset %" PRId64
                  ", %s; restore the file from a backup, or move consumers past them",
                  kf_segment_name(r->segment.base_offset, KF_LOG_FILE).text, from, to,
                  offset, what);
    r->after_damage = r->damaged = r->wants_checkpoint = true;
}

void
kf_recover_report_missing(const recovery_t *r, int64_t from, int64_t to)
{
    kf_log_report(r->log, true,
                  "offsets %" PRId64 " to %" PRId64 " are in no segment; restore the "
                  "folder from a backup, or accept the loss",
                  from, to - 1);
}

static int
keep_damage(recovery_t *r)
{
    int64_t from = r->scan.position, offset = r->scan.next_offset;

    /* Readers get past damage only by an index that was made with it in mind. */
    if (r->from_mark && from < r->segment.size) {
        return rebuild(r);
    }

    if (kf_scan_skip_damage(&r->scan) == KF_SCAN_FAILED) {
        return r->scan.error;
    }

    /* The entry may be all that tells against the batch, so it stays. */
    kf_batch_t indexed = {.base_offset = kf_scan_indexed_offset(&r->scan, from)};

    if (indexed.base_offset >= 0) {
        kf_segment_index_batch(&r->segment, r->fds[KF_OFFSET_INDEX], &indexed);
    }

    report_damage(r, offset, from, r->scan.position,
                  "are no sound batch and are kept as they are");
    r->segment.size = (uint32_t) r->scan.position;

    return 0;
}

/*
 * A power cut may keep a segment and lose the unsynced end of the one before, and its
 * mark too.  A replica must not keep such a hole, since its end offset stands for all
 * that comes before.  So it is cut wherever nothing shows that it was synced.
 */
static bool
must_leave_no_hole(const recovery_t *r)
{
    return r->replicated && r->index >= r->survey.whole_count
           && r->scan.position >= r->scan.whole_size;
}

/*
 * A hole may have held a marker.  A sole copy is cut only where its mark allows that, and
 * not where a segment that the log once had is missing.
 */
static bool
may_cut_at_end(const recovery_t *r)
{
    return must_leave_no_hole(r)
           || (kf_survey_may_end_early(&r->survey, r->index, &r->scan)
               && r->found[1].mark.base_offset > r->known_offset);
}

static bool
ends_in_a_hole(const recovery_t *r)
{
    return may_cut_at_end(r) && r->index + 1 < r->survey.count && !r->after_damage
           && MAX(r->segment.end_offset, r->found->whole.offset)
                  < r->found[1].mark.base_offset;
}

static int
scan_segment(recovery_t *r)
{
    kf_batch_t batch;
    int        error = 0;

    while (error == 0) {
        kf_scan_status_t status = kf_scan_next(&r->scan, &batch);

        if (status == KF_SCAN_END && ends_in_a_hole(r)) {
            return cut_tail(r);
        }

        if (status == KF_SCAN_END || status == KF_SCAN_FAILED) {
            return r->scan.error;
        }

        if (status == KF_SCAN_BATCH) {
            r->log->store->shared->recovered_bytes += batch.size;
            error = take_batch(r, &batch);

        } else if (must_leave_no_hole(r)
                   || kf_survey_is_torn(&r->survey, r->index, &r->scan, status)) {
            error = cut_tail(r);

        } else {
            error = keep_damage(r);
        }
    }

    return error;
}

static int
trim_index(int fd, const kf_index_sum_t *sum, size_t entry_size)
{
    struct stat about;
    int64_t     size = (int64_t) (sum->entries * entry_size);

    return fstat(fd, &about) == 0 && about.st_size == size ? 0
                                                           : kf_file_truncate(fd, size);
}

static int
settle_aborts(recovery_t *r)
{
    int error = r->aborts_lost ? kf_aborts_rebuild(r->log, r->folder, &r->segment) : 0;

    r->wants_checkpoint |= r->aborts_lost;

    return error ? error : kf_aborts_trim(r->folder, &r->segment);
}

static int
close_segment(recovery_t *r)
{
    const kf_surveyed_t *found = r->found;
    kf_segment_t        *segment = &r->segment;
    kf_head_t           *head = r->log->head;
    bool                 sealed = r->index + 1 < r->survey.count;

    if (r->scan.size < found->whole.position) {
        report_damage(r, r->scan.next_offset, r->scan.size, found->whole.position,
                      "were written and are missing");
    }

    /* Offsets that were once acknowledged are never given out again. */
    segment->end_offset = MAX(segment->end_offset, found->whole.offset);

    if (sealed) {
        kf_segment_index_time(segment, r->fds[KF_TIME_INDEX]);
    }

    if (sealed && !r->after_damage && segment->end_offset < found[1].mark.base_offset
        && found[1].mark.base_offset > r->survey.gaps_end) {
        kf_recover_report_missing(r, segment->end_offset, found[1].mark.base_offset);
    }

    if (head->unsynced_segment < 0
        && (!sealed || found->mark_error != 0
            || segment->base_offset >= r->replay_from.segment
            || memcmp(segment, &found->mark, sizeof(*segment)) != 0)) {
        head->unsynced_segment = segment->base_offset;
        head->synced_offset = found->mark.end_offset;
        r->wants_checkpoint |= sealed;
    }

    head->must_index = r->after_damage;
    r->after_damage = false;

    int error =
        trim_index(r->fds[KF_OFFSET_INDEX], &segment->offset_index, KF_OFFSET_ENTRY_SIZE);

    error = error ? error
                  : trim_index(r->fds[KF_TIME_INDEX], &segment->time_index,
                               KF_TIME_ENTRY_SIZE);

    return error || !sealed ? error
                            : kf_log_prepend(r->log, &head->sealed,
                                             (kf_log_cell_t){.segment = *segment});
}

int
kf_recover_segments(recovery_t *r)
{
    int error = 0;

    r->log->head->unsynced_segment = -1;
    r->replay_offset = r->replay_from.offset;

    for (r->index = 0; r->index < r->survey.count && error == 0; r->index++) {
        r->found = &r->survey.segments[r->index];
        r->fds[KF_LOG_FILE] = r->fds[KF_OFFSET_INDEX] = r->fds[KF_TIME_INDEX] = -1;

        error = open_segment(r);
        error = error ? error : scan_segment(r);
        error = error ? error : settle_aborts(r);
        error = error ? error : close_segment(r);
        kf_scan_free(&r->scan);

        for (int file = 0; file < KF_DATA_FILES; file++) {
            kf_file_close(&r->fds[file]);
        }
    }

    return error;
}
