/*
 * Rebuilding a head from the files: at start-up, after a writer died, and when a reader
 * doubts an index.  After a clean stop it reads the marks, the indexes and "log-state",
 * and no records.
 *
 * Bad bytes past the last synced point are a torn tail, and are cut.  Bad bytes before it
 * are damage: they are reported and kept, and the sound batches after them stay readable.
 */

#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

#include "files.h"
#include "folder.h"
#include "jobs.h"
#include "scan.h"
#include "state.h"

typedef struct {
    int64_t      base_offset;
    bool         marked;
    kf_segment_t mark;
} found_t;

typedef struct {
    const kf_log_t       *log;
    const kf_log_rules_t *rules;
    int                   folder;
    found_t              *found;
    size_t                count;
    size_t                last_synced; /* the newest segment with synced records */
    kf_point_t            published;   /* the end that readers of this zone have seen */
    kf_point_t            replay_from;
    bool                  unsynced; /* some segment so far goes past its mark */
    bool                  must_sync;
    bool                  replayed;

    /* The segment in hand. */
    size_t       index;
    kf_segment_t segment;
    int          fds[KF_DATA_FILES];
    int64_t      modified_ms;
    kf_scan_t    scan;
    bool         after_damage;
} recovery_t;

static int
find_segments(recovery_t *r)
{
    int64_t *bases;
    int      error = kf_segment_list(r->folder, &bases, &r->count);

    if (error == 0 && (r->found = calloc(r->count + 1, sizeof(found_t))) == NULL) {
        error = ENOMEM;
    }

    for (size_t i = 0; error == 0 && i < r->count; i++) {
        found_t *found = &r->found[i];

        found->base_offset = bases[i];
        error = kf_segment_read_mark(r->folder, bases[i], &found->mark);
        found->marked = error == 0;
        error = error == ENOENT || error == EBADMSG ? 0 : error;

        if (!found->marked) {
            found->mark = kf_segment_empty(bases[i]);

        } else if (found->mark.size > 0) {
            r->last_synced = i;
        }
    }

    free(bases);

    return error;
}

/* Opens the files, and starts from the mark if the indexes bear it out. */
static int
open_segment(recovery_t *r)
{
    const found_t *found = &r->found[r->index];
    struct stat    about;
    bool           missing = false;
    int            error =
        kf_segment_open(r->folder, found->base_offset, KF_LOG_FILE, O_RDWR, &r->fds[0]);

    if (error != 0 || fstat(r->fds[KF_LOG_FILE], &about) != 0) {
        return error ? error : EIO;
    }

    if (about.st_size > INT32_MAX) {
        return EFBIG;
    }

    for (int file = KF_OFFSET_INDEX; file <= KF_TIME_INDEX && error == 0; file++) {
        error =
            kf_segment_open(r->folder, found->base_offset, file, O_RDWR, &r->fds[file]);

        if (error == ENOENT) {
            missing = true;
            error = kf_segment_open(r->folder, found->base_offset, file, O_RDWR | O_CREAT,
                                    &r->fds[file]);
        }
    }

    error = error
                ? error
                : kf_segment_check_index(r->fds[KF_OFFSET_INDEX],
                                         &found->mark.offset_index, KF_OFFSET_ENTRY_SIZE);
    error = error ? error
                  : kf_segment_check_index(r->fds[KF_TIME_INDEX], &found->mark.time_index,
                                           KF_TIME_ENTRY_SIZE);

    r->segment = found->mark;
    r->modified_ms = (about.st_mtim.tv_sec + 1) * 1000;
    r->scan = (kf_scan_t){.fd = r->fds[KF_LOG_FILE], .size = about.st_size};

    if (error == EBADMSG || missing || about.st_size < found->mark.size
        || found->base_offset == r->log->head->suspect_segment) {
        kf_log_report(r->log, false, "rebuilding the indexes of %s",
                      kf_segment_name(found->base_offset, KF_LOG_FILE).text);
        r->segment = kf_segment_empty(found->base_offset);
        r->must_sync = true;
    }

    return error == EBADMSG ? 0 : error;
}

static int
replay(recovery_t *r, const kf_batch_t *batch)
{
    r->replayed = true;

    if (kf_log_note_epoch(r->log, batch->leader_epoch, batch->base_offset) != 0) {
        return KF_EZONEFULL;
    }

    /* The file's time is no earlier than the batch's, so nobody is forgotten too soon. */
    if (batch->producer_id <= KF_NO_PRODUCER_ID
        || r->modified_ms < r->rules->now_ms - r->rules->producer_expiration_ms) {
        return 0;
    }

    kf_producer_t *producer =
        kf_producers_get(kf_log_producers(r->log), batch->producer_id);

    if (producer == NULL) {
        return KF_EZONEFULL;
    }

    kf_producer_remember(producer, batch, r->modified_ms);

    return 0;
}

static int
take_batch(recovery_t *r, const kf_batch_t *batch)
{
    kf_segment_t *segment = &r->segment;

    if (r->scan.position > segment->size) {
        bool indexed = r->after_damage
                       || kf_segment_wants_entry(segment, r->rules->index_interval_bytes);

        kf_segment_grow(segment, batch);

        if (indexed) {
            kf_segment_index_batch(segment, r->fds[KF_OFFSET_INDEX], batch);
            kf_segment_index_time(segment, r->fds[KF_TIME_INDEX]);
        }
    }

    r->after_damage = false;

    return batch->base_offset >= r->replay_from.offset ? replay(r, batch) : 0;
}

/* How much of the segment this zone saw written whole: none of that can be torn. */
static int64_t
published_size(const recovery_t *r)
{
    int64_t base = r->segment.base_offset;

    return base < r->published.segment    ? r->scan.size
           : base == r->published.segment ? r->published.position
                                          : 0;
}

static bool
is_torn_tail(const recovery_t *r, kf_scan_status_t status)
{
    const found_t *found = &r->found[r->index];
    kf_scan_t      rest = r->scan;

    if (r->index < r->last_synced || r->scan.position < published_size(r)) {
        return false;
    }

    if (found->marked || r->unsynced) {
        return r->scan.position >= found->mark.size;
    }

    /* Nothing says what was synced, so only an unfinished last batch may go. */
    rest.window = NULL;
    rest.window_len = 0;

    bool torn = status == KF_SCAN_TORN && r->index + 1 == r->count
                && kf_scan_skip_damage(&rest) == KF_SCAN_END;

    kf_scan_free(&rest);

    return torn;
}

/* Later segments go first, newest first, so that a crash in between leaves no hole. */
static int
cut_tail(recovery_t *r)
{
    int error = 0;

    kf_log_report(r->log, false,
                  "cutting %" PRId64
                  " bytes of an unfinished write from %s at offset %" PRId64
                  ", and %zu later segments; none of it had been synced",
                  r->scan.size - r->scan.position,
                  kf_segment_name(r->segment.base_offset, KF_LOG_FILE).text,
                  r->segment.end_offset, r->count - r->index - 1);

    while (error == 0 && r->count > r->index + 1) {
        error = kf_segment_remove(r->folder, r->found[--r->count].base_offset);
    }

    r->scan.size = r->scan.position;

    return error ? error : kf_file_truncate(r->fds[KF_LOG_FILE], r->scan.size);
}

static void
report_damage(recovery_t *r, int64_t from, int64_t to, const char *what)
{
    kf_log_report(r->log, true,
                  "%s is damaged: bytes %" PRId64 " to %" PRId64 ", from offset %" PRId64
                  ", %s; restore the file from a backup, or move consumers past them",
                  kf_segment_name(r->segment.base_offset, KF_LOG_FILE).text, from, to,
                  r->scan.next_offset, what);
    r->after_damage = r->must_sync = true;
}

static int
keep_damage(recovery_t *r)
{
    int64_t whole = MAX(r->found[r->index].mark.size, published_size(r));
    int64_t from = r->scan.position;

    if (kf_scan_skip_damage(&r->scan) == KF_SCAN_FAILED) {
        return r->scan.error;
    }

    /* What follows the part known to be whole may yet be a torn tail. */
    if (from < whole && r->scan.position > whole) {
        r->scan.position = whole;
    }

    report_damage(r, from, r->scan.position,
                  "are no sound batch and are kept as they are");
    r->segment.size = MAX(r->segment.size, (uint32_t) r->scan.position);

    return 0;
}

static int
scan_segment(recovery_t *r)
{
    kf_scan_t *scan = &r->scan;
    int64_t    base = r->segment.base_offset;
    kf_point_t start = kf_segment_end(&r->segment);
    kf_batch_t batch;
    int        error = 0;

    if (base > r->replay_from.segment) {
        start = (kf_point_t){base, base, 0};

    } else if (base == r->replay_from.segment
               && r->replay_from.position < start.position) {
        start = r->replay_from;
    }

    scan->position = start.position;
    scan->next_offset = start.offset;
    scan->end_offset =
        r->index + 1 < r->count ? r->found[r->index + 1].base_offset : INT64_MAX;
    scan->end_offset = base + MIN(scan->end_offset - base, INT32_MAX + 1LL);

    while (error == 0) {
        kf_scan_status_t status = kf_scan_next(scan, &batch);

        if (status == KF_SCAN_END || status == KF_SCAN_FAILED) {
            return scan->error;
        }

        error = status == KF_SCAN_BATCH   ? take_batch(r, &batch)
                : is_torn_tail(r, status) ? cut_tail(r)
                                          : keep_damage(r);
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
close_segment(recovery_t *r)
{
    const found_t *found = &r->found[r->index];
    kf_segment_t  *segment = &r->segment;
    kf_head_t     *head = r->log->head;
    bool           sealed = r->index + 1 < r->count;

    if (r->scan.size < found->mark.size) {
        report_damage(r, r->scan.size, found->mark.size, "were synced and are missing");
    }

    /* Offsets that were once acknowledged are never given out again. */
    segment->end_offset = MAX(segment->end_offset, found->mark.end_offset);

    if (segment->base_offset == r->published.segment) {
        segment->end_offset = MAX(segment->end_offset, r->published.offset);
    }

    if (sealed) {
        kf_segment_index_time(segment, r->fds[KF_TIME_INDEX]);
    }

    if (head->unsynced_segment < 0
        && (!sealed || !found->marked
            || memcmp(segment, &found->mark, sizeof(*segment)) != 0)) {
        head->unsynced_segment = segment->base_offset;
        head->synced_offset = found->mark.end_offset;
    }

    r->unsynced |= found->marked && segment->size > found->mark.size;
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

static int
recover_segments(recovery_t *r)
{
    int error = 0;

    r->log->head->unsynced_segment = -1;
    r->unsynced = false;

    for (r->index = 0; r->index < r->count && error == 0; r->index++) {
        r->fds[KF_LOG_FILE] = r->fds[KF_OFFSET_INDEX] = r->fds[KF_TIME_INDEX] = -1;

        error = open_segment(r);
        error = error ? error : scan_segment(r);
        error = error ? error : close_segment(r);
        kf_scan_free(&r->scan);

        for (int file = 0; file < KF_DATA_FILES; file++) {
            kf_file_close(&r->fds[file]);
        }
    }

    return error;
}

static int
recover_folder(recovery_t *r)
{
    kf_state_t state;
    int        error = find_segments(r);

    if (error != 0 || r->count == 0) {
        return error;
    }

    if ((error = kf_state_read(r->folder, &state, &r->replay_from)) == 0) {
        error = kf_state_restore(r->log, &state,
                                 r->rules->now_ms - r->rules->producer_expiration_ms);
        error = error ? error : recover_segments(r);
        free(state.bytes);

        if (error != 0 || r->replay_from.offset <= r->segment.end_offset) {
            return error;
        }

        /* It knows of records that the log does not have. */
        kf_log_forget(r->log);
        error = kf_file_remove(r->folder, KF_STATE_FILE);
    }

    r->replay_from = (kf_point_t){.segment = -1};

    return error == 0 || error == ENOENT || error == EBADMSG ? recover_segments(r)
                                                             : error;
}

kf_log_status_t
kf_log_recover(const kf_log_t *log, const kf_log_rules_t *rules, kf_view_t *view)
{
    kf_head_t *head = log->head;
    recovery_t r = {.log = log,
                    .rules = rules,
                    .published = kf_segment_end(&view->active),
                    .segment = kf_segment_empty(0)};
    int        error = kf_folder_open(log, false, &r.folder);

    if (error == EBADMSG) {
        return kf_log_fail(log,
                           "tell whose records its folder holds, as partition.metadata "
                           "is missing or damaged; restore that file",
                           error);
    }

    head->torn = head->must_roll = head->must_index = false;
    head->synced_offset = head->unsynced_segment = head->flush_offset = 0;

    error = error == ENOENT ? 0 : error ? error : recover_folder(&r);

    head->has_files = head->names_dirty = r.count > 0;
    view->active = r.segment;
    view->log_start_offset = error == 0 && r.count > 0 ? r.found[0].base_offset : 0;
    kf_file_close(&r.folder);
    free(r.found);

    if (error != 0) {
        return kf_log_fail(log, "load", error);
    }

    int64_t unsynced = view->active.end_offset - head->synced_offset;

    if (r.replayed || unsynced > 0) {
        kf_log_schedule(log, rules->now_ms);
    }

    /* A dead writer's batch is acknowledged to its retry, so it must be as safe as asked.
     */
    if (r.must_sync || (unsynced > 0 && unsynced >= rules->flush_messages)) {
        return kf_log_sync_recovered(log, *view);
    }

    return KF_LOG_OK;
}
