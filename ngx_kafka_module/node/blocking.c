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

/* -1 stands for the end of the log. */
static kf_log_status_t
await_high_watermark(waiter_t *waiter, int64_t offset, kf_view_t *view)
{
    kf_log_status_t status;

    do {
        while ((status = kf_log_view(&waiter->log, view)) == KF_LOG_OK
               && view->high_watermark.offset
                      < (offset < 0 ? view->active.end_offset : offset)
               && (status = run(waiter, KF_JOB_FLUSH)) == KF_LOG_OK) {
        }
    } while (try_again(waiter, &status));

    return status;
}

kf_log_status_t
kf_blocking_append(const kf_blocking_log_t *target, uint8_t *bytes,
                   const kf_batch_t *batch)
{
    waiter_t        waiter = waiter_for(target);
    kf_log_rules_t  rules = target->rules;
    kf_appended_t   appended;
    kf_view_t       view;
    kf_log_status_t status;

    /* A duty's records belong together, so a large batch gets a segment of its own. */
    rules.segment_bytes = MAX(rules.segment_bytes, batch->size);

    do {
        status = kf_log_append(&waiter.log, &rules, bytes, batch, &appended);
    } while (try_again(&waiter, &status));

    return status == KF_LOG_OK ? await_high_watermark(&waiter, appended.end_offset, &view)
                               : status;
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

kf_log_status_t
kf_blocking_read(const kf_blocking_log_t *source, int64_t offset, size_t max_bytes,
                 uint8_t **bytes, size_t *len)
{
    waiter_t        waiter = waiter_for(source);
    kf_view_t       view;
    kf_log_status_t status;

    *bytes = NULL;
    *len = 0;

    do {
        if ((status = await_high_watermark(&waiter, -1, &view)) != KF_LOG_OK) {
            return status;
        }

        status = read_slice(&waiter, &view, offset, max_bytes, bytes, len);
    } while (try_again(&waiter, &status));

    return status;
}
