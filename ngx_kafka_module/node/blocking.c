#include "node/blocking.h"

#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "storage/files.h"

#define PAUSE_US   500
#define MAX_PAUSES 10000

typedef struct {
    const kf_blocking_log_t *of;
    kf_log_t                 log;
    unsigned                 pauses;
} waiter_t;

static waiter_t
waiter_for(const kf_blocking_log_t *of)
{
    waiter_t waiter = {.of = of, .log = of->log};

    waiter.log.may_block = true;

    return waiter;
}

static kf_log_status_t
run(const waiter_t *waiter, kf_log_job_t job)
{
    kf_log_status_t status = kf_log_claim(&waiter->log, job);

    return status == KF_LOG_OK ? kf_log_run(&waiter->log, &waiter->of->rules, job)
                               : status;
}

/* Does what a status asks for, and says whether to try again. */
static bool
try_again(waiter_t *waiter, kf_log_status_t *status)
{
    if (!kf_log_try_again(*status)) {
        return false;
    }

    if (*status == KF_LOG_UNPREPARED
        && !kf_log_try_again(*status = run(waiter, KF_JOB_PREPARE))) {
        return *status == KF_LOG_OK;
    }

    *status = KF_LOG_BUSY;

    return !*waiter->of->cancelled && waiter->pauses++ < MAX_PAUSES
           && usleep(PAUSE_US) <= 0;
}

static kf_log_status_t
await_sync(waiter_t *waiter, const kf_appended_t *appended)
{
    kf_log_status_t status;

    do {
        while ((status = kf_log_acknowledged(&waiter->log, appended)) == KF_LOG_UNSYNCED
               && (status = run(waiter, KF_JOB_FLUSH)) == KF_LOG_OK) {
        }
    } while (try_again(waiter, &status));

    return status;
}

kf_log_status_t
kf_blocking_append(const kf_blocking_log_t *target, uint8_t *bytes,
                   const kf_batch_t *batch, kf_appended_t *appended)
{
    waiter_t        waiter = waiter_for(target);
    kf_log_rules_t  rules = target->rules;
    kf_log_status_t status;

    /* A duty's records belong together, so a large batch gets a segment of its own. */
    rules.segment_bytes = MAX(rules.segment_bytes, batch->size);
    rules.needs_min_isr = rules.needs_epoch = true;

    do {
        status = kf_log_append(&waiter.log, &rules, bytes, batch, appended);
    } while (try_again(&waiter, &status));

    return status == KF_LOG_OK ? await_sync(&waiter, appended) : status;
}

kf_log_status_t
kf_blocking_mark(const kf_blocking_log_t *target, const kf_marker_t *marker,
                 kf_appended_t *appended)
{
    waiter_t        waiter = waiter_for(target);
    kf_log_rules_t  rules = target->rules;
    kf_log_status_t status;

    rules.needs_min_isr = rules.needs_epoch = true;

    do {
        status = kf_log_append_marker(&waiter.log, &rules, marker, appended);
    } while (try_again(&waiter, &status));

    return status == KF_LOG_OK ? await_sync(&waiter, appended) : status;
}

static kf_log_status_t
read_slice(const waiter_t *waiter, const kf_view_t *view, int64_t offset,
           size_t max_bytes, uint8_t **bytes, size_t *len)
{
    kf_slice_t      slice;
    kf_handle_t    *handle;
    int             fd;
    kf_log_status_t status =
        kf_log_locate(&waiter->log, &waiter->of->rules, view,
                      MAX(offset, view->log_start_offset), max_bytes, &slice);

    if (status != KF_LOG_OK || slice.available == 0
        || (status = kf_log_open_slice(&waiter->log, view, &slice, &handle, &fd))
               != KF_LOG_OK) {
        return status;
    }

    *len = MAX(MIN(slice.available, max_bytes), slice.first_batch_size);
    *bytes = malloc(*len);

    int error = *bytes ? kf_file_read(fd, *bytes, *len, slice.position, true) : ENOMEM;

    kf_handle_put(handle);

    return error ? kf_log_fail(&waiter->log, "read", error) : KF_LOG_OK;
}

/* A view in which all of the log is replicated. */
static kf_log_status_t
view_whole(waiter_t *waiter, kf_view_t *view)
{
    kf_log_status_t status;

    while ((status = kf_log_view(&waiter->log, view)) == KF_LOG_OK) {
        kf_appended_t all = {.end_offset = view->active.end_offset,
                             .leader_epoch = waiter->of->rules.leader_epoch};

        if ((status = await_sync(waiter, &all)) != KF_LOG_OK
            || view->high_watermark.offset >= all.end_offset) {
            break;
        }
    }

    return status == KF_LOG_LOST_REPLICAS ? KF_LOG_UNREPLICATED : status;
}

kf_log_status_t
kf_blocking_read(const kf_blocking_log_t *source, int64_t offset, size_t max_bytes,
                 kf_chunk_t *chunk)
{
    waiter_t        waiter = waiter_for(source);
    kf_view_t       view;
    kf_log_status_t status;

    *chunk = (kf_chunk_t){0};

    do {
        status = view_whole(&waiter, &view);
        chunk->end_offset = view.active.end_offset;

        if (status == KF_LOG_OK) {
            status =
                read_slice(&waiter, &view, offset, max_bytes, &chunk->bytes, &chunk->len);
        }
    } while (try_again(&waiter, &status));

    return status;
}
