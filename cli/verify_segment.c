/* One segment: every batch and record of its .log, and its mark. */

#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

#include "storage/records.h"
#include "verify.h"

#define AT     "byte %" PRId64 ", offset %" PRId64 ": "
#define REMEDY "; restore the file from a backup, or move consumers past the damage"

typedef struct {
    kf_verify_log_t     *log;
    kf_verify_t         *verify;
    size_t               index;
    const kf_surveyed_t *found;
    kf_segment_name_t    name;
    kf_scan_t            scan;
    kf_segment_t         sum; /* of the batches so far, until one is `damaged` */
    kf_verify_index_t    offsets;
    kf_verify_index_t    times;
    kf_verify_aborts_t   aborts;
    bool                 mark_met;
    bool                 damaged;
    bool                 after_damage;
    bool                 epoch_reported;
    bool                 torn;
} check_t;

static void
check_records(check_t *check, int64_t position, const kf_batch_t *batch)
{
    kf_records_t records;
    kf_record_t  record;
    uint8_t     *bytes = malloc(batch->size);
    int          error =
        bytes ? kf_file_read(check->scan.fd, bytes, batch->size, position, true) : ENOMEM;

    if (error == 0) {
        kf_records_status_t status = kf_records_open(&records, bytes, batch, INT32_MAX);

        while (status == KF_RECORDS_OK
               && (status = kf_records_next(&records, &record)) == KF_RECORDS_OK) {
            check->verify->records++;
        }

        if (status == KF_RECORDS_CORRUPT) {
            kf_verify_report(check->verify, KF_VERIFY_DAMAGE, check->name.text,
                             AT "the batch's records cannot be read (%s)" REMEDY,
                             position, batch->base_offset, records.problem);

        } else if (status != KF_RECORDS_END) {
            error = ENOMEM;
        }

        kf_records_close(&records);
        kf_verify_aborts_batch(&check->aborts, bytes, batch);
    }

    if (error != 0) {
        kf_verify_unreadable(check->verify, check->name.text, error);
    }

    free(bytes);
}

/* The checksum leaves out the leader epoch. */
static void
check_epoch(check_t *check, int64_t position, const kf_batch_t *batch)
{
    kf_verify_log_t *log = check->log;
    bool             saved = batch->base_offset < log->state_end.offset;
    int32_t          expected = saved ? kf_state_epoch_at(&log->state, batch->base_offset)
                                      : MAX(log->leader_epoch, batch->leader_epoch);

    if (batch->leader_epoch != expected && !check->epoch_reported) {
        check->epoch_reported = true;
        kf_verify_report(check->verify, KF_VERIFY_DAMAGE, check->name.text,
                         AT "the batch has leader epoch %d, but %s has %d; its records "
                            "are readable; restore the file from a backup",
                         position, batch->base_offset, batch->leader_epoch,
                         saved ? KF_STATE_FILE : "the one before", expected);
    }

    log->leader_epoch = saved ? expected : batch->leader_epoch;
}

static void
check_gap(check_t *check, int64_t position, int64_t offset)
{
    int64_t expected = check->log->next_offset;

    /* A power cut may keep a segment and lose the unsynced end of the one before. */
    bool unsynced = position == 0 && check->index > check->log->survey.whole_count;

    if (offset > MAX(expected, check->log->survey.gaps_end) && !check->after_damage) {
        kf_verify_report(
            check->verify, unsynced ? KF_VERIFY_NOTE : KF_VERIFY_DAMAGE, check->name.text,
            AT "offsets %" PRId64 " to %" PRId64 " are missing before it; %s", position,
            offset, expected, offset - 1,
            unsynced ? "they had not been synced"
                     : "restore the folder from a backup, or accept the loss");
    }

    if (expected == INT64_MAX || check->after_damage
        || offset > MAX(expected, check->log->survey.gaps_end)) {
        kf_verify_lose_track(check->log, offset);
    }

    check->log->next_offset = offset;
}

/* Whether the mark or log-state speaks of the boundary at which the scan stands. */
static void
meet_boundary(check_t *check)
{
    const kf_segment_t *mark = &check->found->mark, *sum = &check->sum;
    const kf_point_t   *state = &check->log->state_end;

    check->mark_met |= mark->size == sum->size && mark->end_offset == sum->end_offset
                       && mark->first_timestamp == sum->first_timestamp
                       && mark->max_timestamp == sum->max_timestamp;
    check->log->state_met |= state->segment == sum->base_offset
                             && state->position == sum->size
                             && state->offset == sum->end_offset;
}

static void
check_batch(check_t *check, const kf_batch_t *batch)
{
    int64_t position = check->scan.position - batch->size;

    check_gap(check, position, batch->base_offset);
    check_epoch(check, position, batch);
    check_records(check, position, batch);
    check->log->next_offset = check->scan.next_offset;
    check->after_damage = false;
    check->verify->bytes += batch->size;

    if (check->verify->advance != NULL) {
        check->verify->advance(check->verify);
    }

    if (!check->damaged) {
        kf_segment_grow(&check->sum, batch);
        kf_verify_index_batch(&check->offsets, &check->sum, batch);
        kf_verify_index_batch(&check->times, &check->sum, batch);
        meet_boundary(check);
    }
}

static void
report_damage(check_t *check, int64_t offset, int64_t from, int64_t to, const char *what)
{
    kf_verify_report(check->verify, KF_VERIFY_DAMAGE, check->name.text,
                     AT "%" PRId64 " bytes %s" REMEDY, from, offset, to - from, what);
    check->damaged = check->after_damage = true;
    kf_verify_aborts_close(&check->aborts, &check->found->mark, false);
}

static void
check_batches(check_t *check)
{
    kf_scan_t *scan = &check->scan;
    kf_batch_t batch;

    while (scan->error == 0 && !check->torn) {
        int64_t          position = scan->position, offset = scan->next_offset;
        kf_scan_status_t status = kf_scan_next(scan, &batch);

        if (status == KF_SCAN_END || status == KF_SCAN_FAILED) {
            break;
        }

        if (status == KF_SCAN_BATCH) {
            check_batch(check, &batch);

        } else if (kf_survey_is_torn(&check->log->survey, check->index, scan, status)) {
            check->torn = true;
            kf_verify_report(check->verify, KF_VERIFY_NOTE, check->name.text,
                             AT "a torn tail that was never synced; the next start cuts "
                                "these %" PRId64 " bytes and %zu later segments",
                             position, scan->next_offset, scan->size - position,
                             check->log->survey.count - check->index - 1);

        } else if (kf_scan_skip_damage(scan) != KF_SCAN_FAILED) {
            report_damage(check, offset, position, scan->position, "are no sound batch");
        }
    }

    if (scan->error != 0) {
        kf_verify_unreadable(check->verify, check->name.text, scan->error);
        check->damaged = check->after_damage = true;

    } else if (scan->size < scan->whole_size) {
        report_damage(check, scan->next_offset, scan->size, scan->whole_size,
                      "were synced and are missing");
    }
}

static void
check_mark(const check_t *check, kf_verify_kind_t kind)
{
    const kf_segment_t *mark = &check->found->mark;
    kf_segment_name_t   name = kf_segment_name(mark->base_offset, KF_MARK_FILE);
    int                 error = check->found->mark_error;

    if (error != 0) {
        kf_verify_report(check->verify, kind, name.text, "%s; " KF_VERIFY_REBUILT,
                         error == ENOENT ? "is missing" : "does not match its checksum");

    } else if (!check->mark_met && !check->damaged) {
        kf_verify_report(check->verify, KF_VERIFY_DAMAGE, name.text,
                         "vouches for other records than the log has up to byte %" PRIu32
                         ", offset %" PRId64 "; restore both files from a backup, or "
                         "delete this one to accept the log as it is",
                         mark->size, mark->end_offset);
    }
}

static bool
is_longer(const kf_verify_t *verify, const kf_segment_t *mark, kf_segment_file_t file,
          size_t size)
{
    struct stat about;

    return fstatat(verify->folder, kf_segment_name(mark->base_offset, file).text, &about,
                   0)
               == 0
           && (size_t) about.st_size > size;
}

/* A power cut may keep an entry and lose its batch. */
static bool
has_later_entries(const kf_verify_t *verify, const kf_segment_t *mark)
{
    return is_longer(verify, mark, KF_OFFSET_INDEX,
                     (size_t) mark->offset_index.entries * KF_OFFSET_ENTRY_SIZE)
           || is_longer(verify, mark, KF_TIME_INDEX,
                        (size_t) mark->time_index.entries * KF_TIME_ENTRY_SIZE)
           || is_longer(verify, mark, KF_ABORT_INDEX, kf_aborts_size(mark));
}

/* Whether the indexes and the mark were synced too, so that no crash explains a fault. */
static bool
is_settled(const kf_verify_log_t *log, const kf_segment_t *mark, const struct stat *about)
{
    int64_t base = mark->base_offset;

    if (log->state.bytes != NULL) {
        return base < log->state_end.segment
               || (base == log->state_end.segment
                   && about->st_size <= log->state_end.position
                   && !has_later_entries(log->verify, mark));
    }

    return kf_verify_precedes_clean_stop(log->verify, about);
}

static void
check_files(check_t *check, int fd, const struct stat *about)
{
    const kf_segment_t *mark = &check->found->mark;
    int64_t             base = mark->base_offset;
    kf_verify_kind_t    kind =
        is_settled(check->log, mark, about) ? KF_VERIFY_DAMAGE : KF_VERIFY_NOTE;

    check->scan = kf_survey_scan(&check->log->survey, check->index, fd, about->st_size);
    kf_scan_take_index(&check->scan, check->verify->folder, mark);
    check->sum = kf_segment_empty(base);
    check->offsets = kf_verify_index_open(check->verify, kind, base, KF_OFFSET_INDEX);
    check->times = kf_verify_index_open(check->verify, kind, base, KF_TIME_INDEX);
    check->aborts = kf_verify_aborts_open(check->log, kind, base);

    meet_boundary(check);
    check_batches(check);
    check_mark(check, kind);

    bool whole = !check->damaged && !check->torn;

    kf_verify_index_close(&check->offsets, &mark->offset_index, whole);
    kf_verify_index_close(&check->times, &mark->time_index, whole);
    kf_verify_aborts_close(&check->aborts, mark, whole);
    kf_scan_free(&check->scan);
}

bool
kf_verify_segment(kf_verify_log_t *log, size_t index)
{
    const kf_surveyed_t *found = &log->survey.segments[index];
    int64_t              base = found->mark.base_offset;
    check_t              check = {log, log->verify, index, found,
                                  .name = kf_segment_name(base, KF_LOG_FILE)};
    struct stat          about = {0};
    int                  fd;
    int error = kf_segment_open(log->verify->folder, base, KF_LOG_FILE, O_RDONLY, &fd);

    if (error == 0) {
        error = fstat(fd, &about) != 0 ? EIO : about.st_size > INT32_MAX ? EFBIG : 0;
    }

    log->verify->segments++;
    log->next_offset = index == 0 ? INT64_MAX : log->next_offset;

    if (base < log->next_offset && log->next_offset != INT64_MAX) {
        kf_verify_report(log->verify, KF_VERIFY_DAMAGE, check.name.text,
                         "begins inside the segment before it, which has offsets up to "
                         "%" PRId64 "; move it away, or restore the folder from a backup",
                         log->next_offset - 1);
    }

    check_gap(&check, 0, base);

    if (error == 0) {
        check_files(&check, fd, &about);
    } else {
        kf_verify_unreadable(log->verify, check.name.text, error);
    }

    /* What the damage hides needs no second report. */
    log->state_met |= (error != 0 || check.damaged) && base == log->state_end.segment;

    if (error != 0 || check.after_damage) {
        log->next_offset = INT64_MAX;
    }

    kf_file_close(&fd);

    return !check.torn;
}
