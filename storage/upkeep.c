#include "upkeep.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "files.h"
#include "folder.h"
#include "trim.h"

kf_log_status_t
kf_log_outline(const kf_log_t *log, kf_outline_t *outline)
{
    const kf_head_t *head = log->head;
    kf_log_status_t  status = kf_log_lock_ready(log, &outline->view);
    size_t           count = 1;

    if (status != KF_LOG_OK) {
        return status;
    }

    for (kf_cell_t cell = head->sealed; cell; cell = kf_log_cell(log, cell)->older) {
        count++;
    }

    kf_segment_t *segments = reallocarray(outline->segments, count, sizeof(*segments));

    if (segments != NULL) {
        outline->bounds = head->bounds;
        outline->active_since_ms = head->active_since_ms;
        outline->saved_segment = head->saved_segment;
        outline->segments = segments;
        outline->count = count;
        segments[--count] = outline->view.active;

        for (kf_cell_t cell = head->sealed; count > 0;
             cell = kf_log_cell(log, cell)->older) {
            segments[--count] = kf_log_cell(log, cell)->segment;
        }
    }

    kf_log_unlock(log);

    if (segments == NULL) {
        kf_log_fail(log, "list its segments", ENOMEM);
        return KF_LOG_FAILED;
    }

    return KF_LOG_OK;
}

kf_log_status_t
kf_log_take_office(const kf_log_t *log, kf_owner_t *office)
{
    kf_view_t       view;
    kf_log_status_t status = kf_log_lock_ready(log, &view);

    if (status != KF_LOG_OK) {
        return status;
    }

    if (kf_owner_at_work(log->store, *office)) {
        status = KF_LOG_BUSY;
    } else {
        *office = log->store->owner;
    }

    kf_log_unlock(log);

    return status;
}

void
kf_log_leave_office(const kf_log_t *log, kf_owner_t *office)
{
    if (kf_log_lock(log) == KF_LOG_OK) {
        *office = 0;
        kf_log_unlock(log);
        log->store->changed(log->store, log->head);
    }
}

static kf_log_status_t
run(const kf_log_t *log, const kf_log_rules_t *rules, kf_log_job_t job)
{
    kf_log_status_t status = kf_log_claim(log, job);

    return status == KF_LOG_OK ? kf_log_run(log, rules, job) : status;
}

kf_log_status_t
kf_log_roll(const kf_log_t *log, const kf_log_rules_t *rules, int64_t base_offset)
{
    kf_view_t       view;
    kf_log_status_t status = kf_log_lock_ready(log, &view);

    if (status != KF_LOG_OK) {
        return status;
    }

    log->head->must_roll |=
        view.active.base_offset == base_offset && view.active.end_offset > base_offset;
    kf_log_unlock(log);

    return run(log, rules, KF_JOB_PREPARE);
}

kf_log_status_t
kf_log_release_before(const kf_log_t *log, const kf_log_rules_t *rules, int64_t segment)
{
    for (bool tried = false;; tried = true) {
        kf_view_t       view;
        kf_log_status_t status = kf_log_lock_ready(log, &view);

        if (status != KF_LOG_OK) {
            return status;
        }

        bool released = log->head->saved_segment >= segment;
        bool waits = log->head->next_state_offset > view.high_watermark.offset;

        log->head->trimmed = true;
        kf_log_unlock(log);

        if (released || waits || tried) {
            return released ? KF_LOG_OK : waits ? KF_LOG_BUSY : KF_LOG_FAILED;
        }

        if ((status = run(log, rules, KF_JOB_CHECKPOINT)) != KF_LOG_OK) {
            return status;
        }
    }
}

static kf_log_status_t
save_bounds(const kf_log_t *log, int folder, kf_bounds_t bounds)
{
    kf_view_t       view;
    kf_log_status_t status = kf_log_lock_ready(log, &view);

    if (status != KF_LOG_OK) {
        return status;
    }

    /* The log may have been cut back since the caller looked. */
    bool committed = bounds.log_start_offset <= view.high_watermark.offset;

    kf_bounds_raise(&bounds, &log->head->bounds);
    kf_log_unlock(log);

    if (!committed) {
        return KF_LOG_OUT_OF_RANGE;
    }

    /* The file is ahead of the head if its last writer died, or found the log busy. */
    int error = kf_bounds_read(folder, &bounds);

    if ((error != 0 && error != EBADMSG)
        || (error = kf_bounds_save(folder, &bounds)) != 0) {
        return kf_log_fail(log, "write " KF_BOUNDS_FILE, error);
    }

    if ((status = kf_log_lock_ready(log, &view)) == KF_LOG_OK) {
        kf_bounds_raise(&log->head->bounds, &bounds);
        log->head->trimmed = true;
        view.log_start_offset = MAX(view.log_start_offset, bounds.log_start_offset);
        kf_log_publish(log, &view);
        kf_log_unlock(log);
        log->store->changed(log->store, log->head);
    }

    return status;
}

kf_log_status_t
kf_log_raise_bounds(const kf_log_t *log, int folder, kf_bounds_t to)
{
    kf_log_status_t status = kf_log_take_office(log, &log->head->bounder);

    if (status == KF_LOG_OK) {
        status = save_bounds(log, folder, to);
        kf_log_leave_office(log, &log->head->bounder);
    }

    return status;
}

kf_log_status_t
kf_log_delete_records(const kf_log_t *log, const kf_log_rules_t *rules, int64_t offset,
                      int64_t *log_start_offset)
{
    kf_view_t       view;
    kf_log_status_t status = kf_log_lock_ready(log, &view);
    int             folder;

    if (status != KF_LOG_OK) {
        return status;
    }

    int64_t synced_offset = log->head->synced_offset;

    kf_log_unlock(log);
    offset = offset == KF_HIGH_WATERMARK ? view.high_watermark.offset : offset;
    *log_start_offset = MAX(offset, view.log_start_offset);

    if (offset < 0 || offset > view.high_watermark.offset) {
        return KF_LOG_OUT_OF_RANGE;
    }

    if (offset <= view.log_start_offset) {
        return KF_LOG_OK;
    }

    /* A power cut must not leave the log's end before its start. */
    if (synced_offset < offset && (status = run(log, rules, KF_JOB_FLUSH)) != KF_LOG_OK) {
        return status;
    }

    int error = kf_folder_open(log, false, &folder);

    status = error ? kf_log_fail(log, "delete records", error)
                   : kf_log_raise_bounds(log, folder,
                                         (kf_bounds_t){.log_start_offset = offset});
    kf_file_close(&folder);

    return status;
}

void
kf_view_leave_segments(kf_view_t *view, int64_t segment)
{
    if (view->high_watermark.segment < segment) {
        view->high_watermark.segment = KF_UNPLACED;
    }

    if (view->last_batch.segment < segment) {
        view->last_batch = kf_segment_end(&view->active);
    }
}

int64_t
kf_log_segment_time(const kf_log_t *log, const kf_segment_t *segment)
{
    char        path[NAME_MAX + sizeof("/") + sizeof(kf_segment_name_t)];
    struct stat about;

    if (segment->max_timestamp >= 0) {
        return segment->max_timestamp;
    }

    snprintf(path, sizeof(path), "%.*s/%s", NAME_MAX, log->head->name,
             kf_segment_name(segment->base_offset, KF_LOG_FILE).text);

    return fstatat(log->store->directory, path, &about, 0) == 0
               ? about.st_mtim.tv_sec * 1000 + about.st_mtim.tv_nsec / 1000000
               : INT64_MAX;
}
