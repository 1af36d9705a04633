#include "head.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/param.h>

#include "unstable.h"

static kf_view_t
current_view(const kf_head_t *head)
{
    for (;;) {
        uint32_t  sequence = head->sequence;
        kf_view_t view = head->views[sequence & 1];

        atomic_thread_fence(memory_order_acquire);

        if (head->sequence == sequence) {
            return view;
        }
    }
}

kf_log_status_t
kf_log_view(const kf_log_t *log, kf_view_t *view)
{
    *view = current_view(log->head);

    if (!kf_log_live(log)) {
        return KF_LOG_GONE;
    }

    if (view->state == KF_HEAD_READY) {
        return KF_LOG_OK;
    }

    return view->state == KF_HEAD_UNLOADED ? KF_LOG_UNPREPARED : KF_LOG_FAILED;
}

bool
kf_log_unchanged(const kf_log_t *log, const kf_view_t *view)
{
    atomic_thread_fence(memory_order_acquire);

    return current_view(log->head).generation == view->generation && kf_log_live(log);
}

void
kf_log_publish(const kf_log_t *log, const kf_view_t *view)
{
    uint32_t next = log->head->sequence + 1;

    atomic_thread_fence(memory_order_release);
    log->head->views[next & 1] = *view;

    if (view->state == KF_HEAD_READY) {
        log->head->views[next & 1].unstable_offset =
            kf_unstable_settle(log, view->high_watermark.offset);
    }

    log->head->sequence = next;
}

static void
distrust(const kf_log_t *log)
{
    kf_view_t view = current_view(log->head);

    if (view.state == KF_HEAD_READY) {
        view.state = KF_HEAD_UNLOADED;
        kf_log_publish(log, &view);
        kf_log_schedule(log, 1); /* at once: followers wait for a load, and start none */
    }
}

/* Whoever has the head now. */
static bool
lock_head(const kf_log_t *log)
{
    pthread_mutex_t *mutex = &log->head->mutex;
    int error = log->may_block ? pthread_mutex_lock(mutex) : pthread_mutex_trylock(mutex);

    /* The holder may have gone before it saw the flag. */
    if (error == EBUSY) {
        log->head->contended = true;
        error = pthread_mutex_trylock(mutex);
    }

    if (error == EOWNERDEAD) {
        distrust(log);
        error = pthread_mutex_consistent(mutex);
    }

    return error == 0;
}

void
kf_log_unlock(const kf_log_t *log)
{
    pthread_mutex_unlock(&log->head->mutex);

    if (log->head->contended && atomic_exchange(&log->head->contended, false)) {
        log->store->changed(log->store, log->head);
    }
}

kf_log_status_t
kf_log_lock(const kf_log_t *log)
{
    if (!lock_head(log)) {
        return KF_LOG_LOCKED;
    }

    if (!kf_log_live(log) || (log->duty != NULL && *log->duty != log->duty_generation)) {
        kf_log_unlock(log);
        return KF_LOG_GONE;
    }

    return KF_LOG_OK;
}

bool
kf_owner_at_work(kf_store_t *store, kf_owner_t owner)
{
    return owner != 0 && store->alive(store, owner);
}

kf_log_status_t
kf_log_lock_idle(const kf_log_t *log)
{
    kf_log_status_t status = kf_log_lock(log);

    if (status != KF_LOG_OK) {
        return status;
    }

    kf_owner_t preparer = log->head->preparer;

    if (kf_owner_at_work(log->store, preparer)) {
        kf_log_unlock(log);
        return KF_LOG_BUSY;
    }

    if (preparer != 0) {
        distrust(log);
        log->head->preparer = 0;
    }

    return KF_LOG_OK;
}

kf_log_status_t
kf_log_lock_ready(const kf_log_t *log, kf_view_t *view)
{
    kf_log_status_t status = kf_log_lock_idle(log);

    if (status == KF_LOG_OK && (status = kf_log_view(log, view)) != KF_LOG_OK) {
        kf_log_unlock(log);
    }

    return status;
}

kf_log_t
kf_head_assign(kf_store_t *store, kf_head_t *head, const char *name, kf_uuid_t topic_id)
{
    kf_log_t log = {store, head, head->incarnation + 1, .may_block = true};

    if (head->incarnation == 0) {
        pthread_mutexattr_t attributes;

        pthread_mutexattr_init(&attributes);
        pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
        pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
        pthread_mutex_init(&head->mutex, &attributes);
        pthread_mutexattr_destroy(&attributes);
    }

    lock_head(&log);

    kf_log_publish(&log, &(kf_view_t){.generation = current_view(head).generation + 1});
    snprintf(head->name, sizeof(head->name), "%s", name);
    head->topic_id = topic_id;
    head->suspect_segment = -1;
    head->suspected_ms = 0;
    head->damage_minute = 0;
    head->bounds = (kf_bounds_t){0};
    head->cleaner = head->bounder = 0;
    head->clean_after_ms = 0;
    head->reported_error = 0;
    head->due_ms = 0;
    head->cut = KF_CUT_NONE;
    head->gaps_end = head->wanted_start = 0;
    head->has_folder_alone = false;
    head->incarnation = log.incarnation;

    kf_log_unlock(&log);

    return log;
}

void
kf_head_retire(kf_store_t *store, kf_head_t *head)
{
    head->incarnation++;
    store->changed(store, head);
}

bool
kf_head_vacate(kf_store_t *store, kf_head_t *head)
{
    kf_log_t log = {store, head, head->incarnation, .may_block = true};

    if (log.incarnation == 0) {
        return true;
    }

    if (kf_log_lock_idle(&log) != KF_LOG_OK) {
        return false;
    }

    bool idle = !kf_owner_at_work(store, head->syncer);

    if (idle) {
        kf_view_t view = current_view(head);
        kf_cell_t followers = view.followers;

        view.followers = 0;
        kf_log_publish(&log, &view);
        kf_pool_give_list(&store->shared->cells, &followers);
        kf_log_forget(&log);
    }

    kf_log_unlock(&log);

    return idle;
}

void
kf_log_go_offline(const kf_log_t *log)
{
    if (kf_log_lock(log) == KF_LOG_OK) {
        kf_view_t view = current_view(log->head);

        view.state = KF_HEAD_OFFLINE;
        kf_log_publish(log, &view);
        kf_log_unlock(log);
        kf_log_report(log, true,
                      "offline after a failed sync; mend the disk, then restart nginx");
    }
}

int64_t
kf_log_gaps_end(const kf_log_t *log)
{
    return MAX(kf_bounds_gaps_end(&log->head->bounds), log->head->gaps_end);
}

int
kf_log_allow_gaps(const kf_log_t *log, int folder, int64_t end)
{
    if (end <= log->head->gaps_end) {
        return 0;
    }

    int error = kf_offsets_save(folder, KF_GAPS_FILE, &end, 1);

    if (error == 0) {
        log->head->gaps_end = end;
    }

    return error;
}

void
kf_log_forget(const kf_log_t *log)
{
    kf_pool_give_list(&log->store->shared->cells, &log->head->sealed);
    kf_pool_give_list(&log->store->shared->cells, &log->head->epochs);
    kf_pool_give_list(&log->store->shared->cells,
                      &(kf_cell_t){atomic_exchange(&log->head->checked, 0)});
    kf_unstable_forget(log);
    kf_producers_expire(kf_log_producers(log), INT64_MAX);
}

int
kf_log_prepend(const kf_log_t *log, kf_cell_t *list, kf_log_cell_t contents)
{
    kf_cell_t cell = kf_pool_take(&log->store->shared->cells);

    if (cell == 0) {
        return KF_EZONEFULL;
    }

    contents.older = *list;
    *kf_log_cell(log, cell) = contents;
    kf_pool_link(list, cell);

    return 0;
}

int
kf_log_note_epoch(const kf_log_t *log, int32_t epoch, int64_t offset)
{
    kf_cell_t *epochs = &log->head->epochs;

    if (epoch < 0 || (*epochs != 0 && kf_log_cell(log, *epochs)->epoch.epoch >= epoch)) {
        return 0;
    }

    return kf_log_prepend(log, epochs, (kf_log_cell_t){.epoch = {epoch, offset}});
}

static void
lower(_Atomic int64_t *due_ms, int64_t to)
{
    int64_t old = *due_ms;

    while ((old == 0 || to < old) && !atomic_compare_exchange_weak(due_ms, &old, to)) {
    }
}

void
kf_log_schedule(const kf_log_t *log, int64_t due_ms)
{
    lower(&log->head->due_ms, due_ms);
    lower(&log->store->shared->due_ms, due_ms);
}

void
kf_log_report(const kf_log_t *log, bool is_error, const char *format, ...)
{
    char    message[1024];
    va_list arguments;
    int     len =
        snprintf(message, sizeof(message), "partition %.*s: ", NAME_MAX, log->head->name);

    va_start(arguments, format);
    vsnprintf(message + len, sizeof(message) - len, format, arguments);
    va_end(arguments);

    log->store->report(log->store, is_error, message);
}

static const char *
explain(int error)
{
    switch (error) {
    case KF_EZONEFULL:
        return "the zone is full; raise zone_size";
    case ENOSPC:
    case EDQUOT:
        return "the disk is full; free some space, and writes resume by themselves";
    case EMFILE:
        return "too many open files; raise worker_rlimit_nofile";
    default:
        return strerrordesc_np(error);
    }
}

kf_log_status_t
kf_log_fail(const kf_log_t *log, const char *action, int error)
{
    if (!kf_log_live(log)) {
        return KF_LOG_GONE;
    }

    if (atomic_exchange(&log->head->reported_error, error) != error) {
        kf_log_report(log, true, "cannot %s: %s", action, explain(error));
    }

    return KF_LOG_FAILED;
}
