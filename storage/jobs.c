/* Claiming and running the slow jobs, and the job that readies a log for appends. */

#include "jobs.h"

#include <sys/param.h>
#include <unistd.h>

#include "aborts.h"
#include "files.h"
#include "folder.h"
#include "leader.h"

/* None of them can begin any more, and each announces its end. */
static bool
holds_up_cut(const kf_log_t *log)
{
    const kf_head_t *head = log->head;

    return head->cut != KF_CUT_NONE
           && (kf_owner_at_work(log->store, head->syncer)
               || kf_owner_at_work(log->store, head->cleaner)
               || kf_owner_at_work(log->store, head->bounder));
}

kf_log_status_t
kf_log_claim(const kf_log_t *log, kf_log_job_t job)
{
    kf_store_t *store = log->store;

    if (job == KF_JOB_PREPARE) {
        kf_log_status_t status = kf_log_lock_idle(log);

        if (status == KF_LOG_OK) {
            status = holds_up_cut(log) ? KF_LOG_BUSY : KF_LOG_OK;
            log->head->preparer = status == KF_LOG_OK ? store->owner : 0;
            kf_log_unlock(log);
        }

        return status;
    }

    kf_owner_t syncer = log->head->syncer;

    if (!kf_log_live(log)) {
        return KF_LOG_GONE;
    }

    return !kf_owner_at_work(store, syncer)
                   && atomic_compare_exchange_strong(&log->head->syncer, &syncer,
                                                     store->owner)
               ? KF_LOG_OK
               : KF_LOG_BUSY;
}

void
kf_log_abandon(const kf_log_t *log, kf_log_job_t job)
{
    *(job == KF_JOB_PREPARE ? &log->head->preparer : &log->head->syncer) = 0;
    log->store->changed(log->store, log->head);
}

/* Locks, and copies the view as it is, in whatever state.  False once the log is gone. */
static bool
begin_change(const kf_log_t *log, kf_view_t *view)
{
    if (kf_log_lock(log) != KF_LOG_OK) {
        return false;
    }

    kf_log_view(log, view);

    return true;
}

static void
end_change(const kf_log_t *log, const kf_view_t *view)
{
    kf_log_publish(log, view);
    kf_log_unlock(log);
}

/* Takes the later of the zone's high watermark and the files', within the log. */
static void
restore_watermark(const kf_log_t *log, kf_view_t *view, int64_t saved)
{
    int64_t end_offset = view->active.end_offset;
    int64_t offset = MAX(MAX(view->high_watermark.offset, saved), view->log_start_offset);

    view->high_watermark.offset = -1;
    view->vouched_offset = end_offset;
    view->lead_offset =
        view->lead_offset < 0 ? end_offset : MIN(view->lead_offset, end_offset);
    kf_view_raise_watermark(view, MIN(offset, end_offset));
    kf_log_advance(log, view);
}

static kf_log_status_t
load(const kf_log_t *log, const kf_log_rules_t *rules)
{
    kf_head_t *head = log->head;
    kf_view_t  view, loaded;

    if (!begin_change(log, &view)) {
        return KF_LOG_GONE;
    }

    view.generation++;
    view.sealed = view.epochs = 0;
    end_change(log, &view);

    loaded = view;
    kf_log_forget(log);

    kf_log_status_t status = kf_log_recover(log, rules, &loaded);

    if (status != KF_LOG_OK || !begin_change(log, &view)) {
        kf_log_forget(log);
        return status == KF_LOG_OK ? KF_LOG_GONE : status;
    }

    view.state = view.state == KF_HEAD_OFFLINE ? KF_HEAD_OFFLINE : KF_HEAD_READY;
    view.sealed = head->sealed;
    view.epochs = head->epochs;
    view.log_start_offset = loaded.log_start_offset;
    view.active = loaded.active;
    view.last_batch = kf_segment_end(&loaded.active);
    head->written_offset = loaded.active.end_offset;

    if (head->cut != KF_CUT_NONE) {
        view.high_watermark.offset = MIN(view.high_watermark.offset, head->cut_offset);
        head->wanted_start = 0;
    }

    restore_watermark(log, &view, loaded.high_watermark.offset);

    if (head->next_state_offset != 0
        && head->next_state_offset <= view.high_watermark.offset) {
        kf_log_schedule(log, rules->now_ms);
    }

    head->active_since_ms = rules->now_ms;
    head->suspect_segment = -1;

    /* In this order: after a kill in between, the cut is merely repeated. */
    kf_log_publish(log, &view);
    head->cut = KF_CUT_NONE;
    kf_log_unlock(log);

    return KF_LOG_OK;
}

/* An empty .txnindex stays until the next load, as workers may have it open. */
static int
cut_torn_abort(int folder, const kf_segment_t *active)
{
    int fd;
    int error =
        kf_segment_open(folder, active->base_offset, KF_ABORT_INDEX, O_WRONLY, &fd);

    if (error == 0 && lseek(fd, 0, SEEK_END) > kf_aborts_size(active)) {
        error = kf_file_truncate(fd, kf_aborts_size(active));
    }

    kf_file_close(&fd);

    return error == ENOENT ? 0 : error;
}

static int
cut_torn_tail(int folder, const kf_segment_t *active)
{
    int fd;
    int error = kf_segment_open(folder, active->base_offset, KF_LOG_FILE, O_WRONLY, &fd);

    error = error ? error : kf_file_truncate(fd, active->size);
    kf_file_close(&fd);

    return error ? error : cut_torn_abort(folder, active);
}

static int
seal(const kf_log_t *log, int folder, kf_segment_t segment)
{
    int fd;

    kf_segment_open(folder, segment.base_offset, KF_TIME_INDEX, O_WRONLY, &fd);
    kf_segment_index_time(&segment, fd);
    kf_file_close(&fd);

    return kf_log_prepend(log, &log->head->sealed, (kf_log_cell_t){.segment = segment});
}

/* The last eighth is for leader epochs, followers and the coordinators' logs. */
static bool
may_seal(const kf_log_t *log, const kf_log_rules_t *rules)
{
    const kf_pool_t *cells = &log->store->shared->cells;

    return rules->vetted || cells->taken < cells->capacity - cells->capacity / 8;
}

static int
roll(const kf_log_t *log, const kf_log_rules_t *rules, int folder, kf_segment_t old)
{
    kf_head_t *head = log->head;
    kf_view_t  view;
    int64_t    base = MAX(old.end_offset, head->roll_offset);
    int        error = head->has_files && !may_seal(log, rules)
                           ? KF_EZONEFULL
                           : kf_segment_create(folder, base);

    if (error == 0 && head->has_files && (error = seal(log, folder, old)) != 0) {
        kf_segment_remove(folder, base);
    }

    if (error != 0 || !begin_change(log, &view)) {
        return error ? error : ESTALE;
    }

    if (head->has_files) {
        kf_log_schedule(log, rules->now_ms);
    }

    view.sealed = head->sealed;
    view.active = kf_segment_empty(base);
    head->roll_offset = 0;
    head->active_since_ms = rules->now_ms;
    head->has_files = head->names_dirty = true;
    head->must_roll = head->must_index = false;
    end_change(log, &view);

    return 0;
}

static kf_log_status_t
prepare(const kf_log_t *log, const kf_log_rules_t *rules)
{
    kf_head_t      *head = log->head;
    kf_view_t       view;
    kf_log_status_t status = kf_log_view(log, &view);
    int             folder;

    if (status == KF_LOG_UNPREPARED) {
        return load(log, rules);
    }

    if (status != KF_LOG_OK
        || !(head->torn || head->must_roll || head->wanted_gaps_end > head->gaps_end)) {
        return status;
    }

    int error = kf_folder_open(log, !head->has_files, &folder);

    if (error == 0 && head->torn && (error = cut_torn_tail(folder, &view.active)) == 0) {
        head->torn = false;
    }

    error = error ? error : kf_log_allow_gaps(log, folder, head->wanted_gaps_end);

    if (error == 0 && head->must_roll) {
        error = roll(log, rules, folder, view.active);
    }

    kf_file_close(&folder);

    return error ? kf_log_fail(log, "start a segment", error) : KF_LOG_OK;
}

kf_log_status_t
kf_log_run(const kf_log_t *claimed, const kf_log_rules_t *rules, kf_log_job_t job)
{
    kf_log_t log = *claimed;

    log.may_block = true;

    kf_log_status_t status =
        job == KF_JOB_PREPARE ? prepare(&log, rules) : kf_log_sync(&log, rules, job);

    kf_log_abandon(&log, job);

    return status;
}

kf_log_status_t
kf_log_each_producer(const kf_log_t *log,
                     void (*visit)(void *context, const kf_producer_t *), void *context)
{
    kf_view_t       view;
    kf_log_status_t status = kf_log_lock_ready(log, &view);

    if (status == KF_LOG_OK) {
        kf_producers_each(kf_log_producers(log), visit, context);
        kf_log_unlock(log);
    }

    return status;
}

void
kf_log_expire_producers(const kf_log_t *log, const kf_log_rules_t *rules)
{
    if (log->head->producers != 0 && kf_log_lock_idle(log) == KF_LOG_OK) {
        kf_producers_expire(kf_log_producers(log),
                            rules->now_ms - rules->producer_expiration_ms);
        kf_producers_recount(kf_log_producers(log));
        kf_log_unlock(log);
    }
}
