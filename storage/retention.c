/*
 * Removing a log's oldest segments.  The new start is saved first, then the head lets go
 * of the segments, then the files go; a load removes what a crash left of them.  A fetch
 * that is sending one keeps it alive through its descriptor.
 */

#include <stdlib.h>
#include <sys/param.h>

#include "files.h"
#include "folder.h"
#include "swap.h"
#include "trim.h"
#include "upkeep.h"

#define BYTES_PER_CALL (256 << 20)

/* How many of the oldest segments should go.  That may be all of them. */
static size_t
count_expired(const kf_log_t *log, const kf_outline_t *outline, kf_retention_t retention,
              int64_t now_ms)
{
    const kf_view_t *view = &outline->view;
    int64_t          bytes = 0;
    size_t           count;

    for (size_t i = 0; i < outline->count; i++) {
        bytes += outline->segments[i].size;
    }

    for (count = 0; count < outline->count; count++) {
        const kf_segment_t *segment = &outline->segments[count];
        bool                active = count + 1 == outline->count;
        int64_t             end = active ? segment->end_offset : segment[1].base_offset;

        bytes -= segment->size;

        if (end > view->high_watermark.offset || (active && segment->size == 0)) {
            break;
        }

        if (end > view->log_start_offset
            && (retention.bytes < 0 || bytes < retention.bytes)
            && (retention.ms < 0
                || kf_log_segment_time(log, segment) >= now_ms - retention.ms)) {
            break;
        }
    }

    return count;
}

static kf_log_status_t
forget_before(const kf_log_t *log, int64_t segment)
{
    kf_head_t      *head = log->head;
    kf_cell_t      *link = &head->sealed;
    kf_view_t       view;
    kf_log_status_t status = kf_log_lock_ready(log, &view);

    if (status != KF_LOG_OK) {
        return status;
    }

    while (*link != 0 && kf_log_cell(log, *link)->segment.base_offset >= segment) {
        link = &kf_log_cell(log, *link)->older;
    }

    kf_cell_t removed = *link;

    /* No reader may take the shorter list for a log that starts earlier... */
    kf_bounds_raise(&head->bounds, &(kf_bounds_t){segment, .first_segment = segment});
    view.log_start_offset = MAX(view.log_start_offset, segment);
    view.generation++;
    kf_view_leave_segments(&view, segment);
    kf_log_publish(log, &view);
    kf_pool_link(link, 0);

    /* ...or believe a cell that has been given back. */
    view.sealed = head->sealed;
    view.generation++;
    kf_log_publish(log, &view);
    kf_pool_give_list(&log->store->shared->cells, &removed);
    kf_log_unlock(log);
    log->store->changed(log->store, head);

    return KF_LOG_OK;
}

/* Retention is what mends a full disk, so it goes on without the files that it saves. */
static bool
only_lacks_space(const kf_log_t *log, kf_log_status_t status, int64_t segment)
{
    int       error = log->head->reported_error;
    kf_view_t view;

    if (status != KF_LOG_FAILED || (error != ENOSPC && error != EDQUOT)
        || kf_log_lock_ready(log, &view) != KF_LOG_OK) {
        return false;
    }

    bool synced = log->head->unsynced_segment >= segment;

    kf_log_unlock(log);

    return synced;
}

static kf_log_status_t
remove_before(const kf_log_t *log, const kf_log_rules_t *rules, int64_t segment)
{
    int folder;
    int error = kf_folder_open(log, false, &folder);

    if (error != 0) {
        return kf_log_fail(log, "remove old segments", error);
    }

    kf_log_status_t status = kf_swap_check_none(log, folder);

    /* A draft that a killed cleaner left may be what fills the disk. */
    if (status == KF_LOG_OK) {
        kf_draft_discard(folder);
        status = kf_log_release_before(log, rules, segment);
    }

    if (status == KF_LOG_OK) {
        status = kf_log_raise_bounds(log, folder,
                                     (kf_bounds_t){segment, .first_segment = segment});
    }

    if (only_lacks_space(log, status, segment)) {
        kf_log_schedule(log, rules->now_ms);
        status = KF_LOG_OK;
    }

    if (status == KF_LOG_OK && (status = forget_before(log, segment)) == KF_LOG_OK
        && (error = kf_segment_remove_range(folder, 0, segment)) != 0) {
        status = kf_log_fail(log, "remove old segments", error);
    }

    kf_file_close(&folder);

    return status;
}

static kf_log_status_t
retain(const kf_log_t *log, const kf_log_rules_t *rules, kf_retention_t retention,
       kf_outline_t *outline, bool *more)
{
    kf_log_status_t status = kf_log_outline(log, outline);

    if (status == KF_LOG_OK
        && count_expired(log, outline, retention, rules->now_ms) == outline->count) {
        status = kf_log_roll(log, rules, outline->view.active.base_offset);

        /* With no room for a new segment, the sealed ones can still go. */
        if (status == KF_LOG_OK || status == KF_LOG_FAILED) {
            status = kf_log_outline(log, outline);
        }
    }

    if (status != KF_LOG_OK) {
        return status;
    }

    size_t expired = count_expired(log, outline, retention, rules->now_ms), count = 0;

    expired = MIN(expired, outline->count - 1);

    for (int64_t bytes = 0; count < expired && bytes < BYTES_PER_CALL; count++) {
        bytes += outline->segments[count].size;
    }

    *more = count < expired;

    const kf_segment_t *goal = &outline->segments[count], *released = goal;

    status = count ? remove_before(log, rules, goal->base_offset) : KF_LOG_OK;

    /* Under load a replica's log-state may trail every goal, so what it covers goes now.
     */
    while (released > outline->segments
           && released->base_offset > outline->saved_segment) {
        released--;
    }

    if (status == KF_LOG_BUSY && released > outline->segments && released < goal) {
        remove_before(log, rules, released->base_offset);
    }

    return status;
}

kf_log_status_t
kf_log_retain(const kf_log_t *log, const kf_log_rules_t *rules, kf_retention_t retention,
              bool *more)
{
    kf_outline_t    outline = {0};
    kf_log_status_t status = kf_log_outline(log, &outline);

    *more = false;

    if (status == KF_LOG_OK && count_expired(log, &outline, retention, rules->now_ms) > 0
        && (status = kf_log_take_office(log, &log->head->cleaner)) == KF_LOG_OK) {
        status = retain(log, rules, retention, &outline, more);
        kf_log_leave_office(log, &log->head->cleaner);
    }

    free(outline.segments);

    return status;
}
