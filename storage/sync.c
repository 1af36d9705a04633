/*
 * Syncing a log while appends go on.  Segments are synced oldest first, and each one's
 * mark is written only after its records are on the disk, so a mark never promises more
 * than a power cut leaves.
 */

#include <stdlib.h>
#include <sys/param.h>

#include "files.h"
#include "folder.h"
#include "jobs.h"
#include "leader.h"
#include "state.h"
#include "upkeep.h"

#define RETRY_MS 1000

/* How long the janitor leaves a flush to the worker that waits for it. */
#define FLUSH_BACKSTOP_MS 1000

typedef struct {
    const kf_log_t *log;
    kf_view_t       view;
    int64_t         first_segment;
    bool            names_dirty;
    bool            thorough;     /* indexes and marks too, which could be rebuilt */
    bool            settled;      /* the file system has been synced as a whole */
    bool            state_synced; /* or to be */
    kf_state_t      state;
    int64_t         high_watermark; /* after the sync */
    int64_t         next_state_offset;
    int64_t         saved_segment; /* of the log-state that was written, or 0 */
    int64_t         wanted_start;
    kf_segment_t   *segments; /* newest first */
    size_t          count;
    int             folder;
    int             error;
    bool            lost; /* a sync itself failed: the kernel may have dropped pages */
} sync_t;

static bool
collect(void *context, const kf_segment_t *segment)
{
    sync_t       *sync = context;
    kf_segment_t *segments =
        reallocarray(sync->segments, sync->count + 1, sizeof(*segment));

    if (segments == NULL) {
        sync->error = ENOMEM;
        return false;
    }

    sync->segments = segments;
    sync->segments[sync->count++] = *segment;

    return segment->base_offset > sync->first_segment;
}

static void
sync_fd(sync_t *sync, int fd)
{
    if (sync->error == 0 && !sync->settled && (sync->error = kf_file_sync(fd)) != 0) {
        sync->lost = true;
    }
}

/* It may be missing, or fail to sync, since it can be rebuilt; but it must be tried. */
static void
sync_disposable(sync_t *sync, int64_t segment, kf_segment_file_t file)
{
    int fd;

    if (sync->settled || sync->error != 0) {
        return;
    }

    int error = kf_segment_open(sync->folder, segment, file, O_WRONLY, &fd);

    if (error == 0) {
        kf_file_sync(fd);
        kf_file_close(&fd);
    }

    sync->error = error == ENOENT ? 0 : error;
}

static void
sync_segment(sync_t *sync, const kf_segment_t *segment)
{
    int64_t base = segment->base_offset;
    int     fd;

    /* No later sync visits a sealed segment. */
    bool thorough = sync->thorough || base != sync->view.active.base_offset;

    sync->error = kf_segment_open(sync->folder, base, KF_LOG_FILE, O_WRONLY, &fd);
    sync_fd(sync, fd);
    kf_file_close(&fd);

    if (sync->error != 0) {
        return;
    }

    if (thorough) {
        sync_disposable(sync, base, KF_OFFSET_INDEX);
        sync_disposable(sync, base, KF_TIME_INDEX);
    }

    if (thorough && segment->abort_index.entries > 0) {
        sync_disposable(sync, base, KF_ABORT_INDEX);
    }

    if (sync->error != 0) {
        return;
    }

    sync->error =
        kf_segment_open(sync->folder, base, KF_MARK_FILE, O_WRONLY | O_CREAT, &fd);
    sync->error = sync->error ? sync->error : kf_segment_write_mark(fd, segment);
    kf_file_close(&fd);

    if (thorough) {
        sync_disposable(sync, base, KF_MARK_FILE);
    }
}

static kf_log_status_t
sync_files(sync_t *sync)
{
    kf_log_status_t status = kf_log_each_segment(sync->log, &sync->view, collect, sync);

    if (status != KF_LOG_OK) {
        return status;
    }

    sync->error =
        sync->error ? sync->error : kf_folder_open(sync->log, false, &sync->folder);

    /* Recovery takes a missing mark after a whole segment for damage, not for a power
     * cut. */
    if (sync->error == 0 && sync->names_dirty) {
        for (size_t i = 0; i < sync->count; i++) {
            sync_disposable(sync, sync->segments[i].base_offset, KF_MARK_FILE);
        }

        sync_fd(sync, sync->folder);
        sync_fd(sync, sync->log->store->directory);
    }

    for (size_t i = sync->count; i > 0 && sync->error == 0; i--) {
        sync_segment(sync, &sync->segments[i - 1]);
    }

    return sync->error ? kf_log_fail(sync->log, "sync", sync->error) : KF_LOG_OK;
}

static void
finish(sync_t *sync)
{
    if (sync->lost) {
        kf_log_go_offline(sync->log);
    }

    kf_file_close(&sync->folder);
    free(sync->segments);
    free(sync->state.bytes);
}

static sync_t
plan(const kf_log_t *log, const kf_view_t *view, bool thorough)
{
    return (sync_t){.log = log,
                    .view = *view,
                    .first_segment = log->head->unsynced_segment,
                    .names_dirty = log->head->names_dirty,
                    .high_watermark = view->high_watermark.offset,
                    .next_state_offset = log->head->next_state_offset,
                    .wanted_start = log->head->wanted_start,
                    .thorough = thorough,
                    .folder = -1};
}

/* The head learns of the sync.  The caller holds the mutex or has marked it busy. */
static void
note_synced(const sync_t *sync, const kf_segment_t *active)
{
    kf_head_t *head = sync->log->head;

    head->synced_offset = sync->view.active.end_offset;
    head->unsynced_segment = sync->view.active.base_offset;
    head->names_dirty = active->base_offset != head->unsynced_segment;
}

kf_log_status_t
kf_log_sync_recovered(const kf_log_t *log, kf_view_t view)
{
    view.sealed = log->head->sealed;

    sync_t          sync = plan(log, &view, true);
    kf_log_status_t status = sync_files(&sync);

    if (status == KF_LOG_OK) {
        note_synced(&sync, &view.active);
    }

    finish(&sync);

    return status;
}

static void
release_waiters(sync_t *sync)
{
    const kf_log_t *log = sync->log;
    kf_view_t       view;

    if (kf_log_lock(log) != KF_LOG_OK) {
        return;
    }

    if (kf_log_view(log, &view) == KF_LOG_OK
        && view.generation == sync->view.generation) {
        note_synced(sync, &view.active);

        view.vouched_offset = log->head->synced_offset >= log->head->flush_offset
                                  ? view.active.end_offset
                                  : MAX(view.vouched_offset, log->head->synced_offset);
        kf_log_advance(log, &view);
        kf_log_publish(log, &view);
        sync->high_watermark = view.high_watermark.offset;
    }

    kf_log_unlock(log);
    log->store->changed(log->store, log->head);
}

int64_t
kf_log_next_due(const kf_head_t *head, const kf_log_rules_t *rules)
{
    int64_t delay_ms = MIN(rules->flush_ms, rules->checkpoint_ms);

    return rules->now_ms
           + (head->synced_offset < head->flush_offset ? MIN(delay_ms, FLUSH_BACKSTOP_MS)
                                                       : delay_ms);
}

/* Makes log-state.next the log-state.  One that a power cut spoiled is passed over. */
static int
promote_state(sync_t *sync)
{
    kf_state_t next;
    kf_point_t end;
    int        error = kf_state_read(sync->folder, KF_NEXT_STATE_FILE, &next, &end);

    if (error == 0 && end.offset <= sync->high_watermark
        && (error = kf_state_save(sync->folder, &next, sync->state_synced)) == 0) {
        sync->saved_segment = end.segment;
    }

    free(next.bytes);

    return error == ENOENT || error == EBADMSG ? 0 : error;
}

/* The state that waits is not replaced, or under load the high watermark would pass none.
 */
static int
save_state_ahead(sync_t *sync)
{
    int error = 0;

    if (sync->next_state_offset != 0 && sync->next_state_offset <= sync->high_watermark
        && (error = promote_state(sync)) == 0) {
        sync->next_state_offset = 0;
    }

    if (sync->next_state_offset == 0
        && (error = kf_file_swap(sync->folder, KF_NEXT_STATE_FILE, sync->state.bytes,
                                 sync->state.len))
               == 0) {
        sync->next_state_offset = sync->view.active.end_offset;
    }

    return error ? error
                 : kf_offsets_note(sync->folder, KF_WATERMARK_FILE, &sync->high_watermark,
                                   1);
}

static int
save_state(sync_t *sync)
{
    if (sync->high_watermark < sync->view.active.end_offset) {
        return save_state_ahead(sync);
    }

    int error = kf_state_save(sync->folder, &sync->state, sync->state_synced);

    if (error != 0) {
        return error;
    }

    sync->saved_segment = sync->view.active.base_offset;

    if (sync->next_state_offset != 0) {
        sync->next_state_offset = 0;
        kf_file_remove(sync->folder, KF_NEXT_STATE_FILE);
        kf_file_remove(sync->folder, KF_WATERMARK_FILE);
    }

    return 0;
}

static void
save_checkpoint(sync_t *sync)
{
    int error = save_state(sync);

    /* The records are safe; the next load just replays more of them. */
    if (error != 0) {
        kf_log_fail(sync->log, "write " KF_STATE_FILE, error);
    }

    if (sync->wanted_start > sync->view.log_start_offset) {
        kf_log_raise_bounds(sync->log, sync->folder,
                            (kf_bounds_t){.log_start_offset = sync->wanted_start});
    }
}

/* Only at the end, so that a checkpoint whose worker is killed stays due. */
static void
reschedule(const sync_t *sync, const kf_log_rules_t *rules, bool done)
{
    const kf_log_t *log = sync->log;
    kf_view_t       view;

    if (kf_log_lock(log) != KF_LOG_OK) {
        return;
    }

    bool current =
        kf_log_view(log, &view) == KF_LOG_OK && view.generation == sync->view.generation;

    log->head->due_ms = 0;

    if (done && current) {
        log->head->next_state_offset = sync->next_state_offset;
    }

    if (done && current && sync->state_synced && sync->saved_segment != 0) {
        log->head->saved_segment = sync->saved_segment;
    }

    if (!done || !current || log->head->torn
        || sync->wanted_start > view.log_start_offset) {
        kf_log_schedule(log, rules->now_ms + RETRY_MS);

    } else if (view.active.base_offset != sync->view.active.base_offset
               || log->head->wanted_start > view.log_start_offset) {
        kf_log_schedule(log, rules->now_ms);

    } else if (view.active.end_offset != sync->view.active.end_offset
               || view.high_watermark.offset != sync->high_watermark) {
        kf_log_schedule(log, kf_log_next_due(log->head, rules));
    }

    kf_log_unlock(log);
}

kf_log_status_t
kf_log_sync(const kf_log_t *log, const kf_log_rules_t *rules, kf_log_job_t job)
{
    bool            checkpoint = job != KF_JOB_FLUSH;
    kf_view_t       view;
    kf_log_status_t status = kf_log_lock(log);

    if (status != KF_LOG_OK) {
        return status;
    }

    if ((status = kf_log_view(log, &view)) != KF_LOG_OK) {
        kf_log_unlock(log);
        return status;
    }

    sync_t sync = plan(log, &view, checkpoint);
    bool   has_files = log->head->has_files;

    sync.settled = job == KF_JOB_SETTLE;
    sync.state_synced = job == KF_JOB_CHECKPOINT && log->head->trimmed;

    if (checkpoint) {
        sync.error = kf_state_capture(log, kf_segment_end(&view.active), &sync.state);
    }

    kf_log_unlock(log);

    if (has_files && (status = sync_files(&sync)) == KF_LOG_OK) {
        release_waiters(&sync);

        if (checkpoint) {
            save_checkpoint(&sync);
        }
    }

    if (checkpoint) {
        reschedule(&sync, rules, status == KF_LOG_OK);
    }

    finish(&sync);

    return status;
}
