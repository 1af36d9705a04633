/*
 * Questions about leader epochs.  The head lists the epochs that have records; a
 * leader's own counts as starting at the end of the log until it has some.
 */

#include "log.h"

typedef struct {
    const kf_log_t *log;
    kf_cell_t       next;
    uint32_t        steps_left; /* a stale list may have become a ring */
    kf_epoch_t      at;
} walk_t;

static bool
step_back(walk_t *walk)
{
    if (walk->next == 0 || walk->steps_left-- == 0) {
        return false;
    }

    const kf_log_cell_t *cell = kf_log_cell(walk->log, walk->next);

    walk->at = cell->epoch;
    walk->next = cell->older;

    return true;
}

static walk_t
newest(const kf_log_t *log, const kf_view_t *view)
{
    walk_t walk = {log, view->epochs, log->store->shared->cells.capacity,
                   .at = {view->leader_epoch, view->active.end_offset}};

    if (view->role != KF_LOG_LEADER) {
        walk.at.epoch = -1;
    }

    if (walk.next != 0 && kf_log_cell(log, walk.next)->epoch.epoch >= walk.at.epoch) {
        step_back(&walk);
    }

    return walk;
}

kf_log_status_t
kf_log_epoch_end(const kf_log_t *log, const kf_view_t *view, int32_t epoch,
                 int32_t *found_epoch, int64_t *end_offset)
{
    walk_t walk = newest(log, view);

    *found_epoch = -1;
    *end_offset = -1;

    if (epoch >= 0 && epoch <= walk.at.epoch) {
        *found_epoch = epoch;
        *end_offset = view->active.end_offset;

        while (walk.at.epoch > epoch) {
            *end_offset = walk.at.start_offset;

            if (!step_back(&walk)) {
                break;
            }
        }

        if (walk.at.epoch < epoch) {
            *found_epoch = walk.at.epoch;
        }
    }

    return kf_log_unchanged(log, view) ? KF_LOG_OK : KF_LOG_LOCKED;
}

kf_log_status_t
kf_log_epoch_at(const kf_log_t *log, const kf_view_t *view, int64_t offset,
                int32_t *epoch)
{
    walk_t walk = newest(log, view);

    while (walk.at.start_offset > offset && step_back(&walk)) {
    }

    *epoch = walk.at.start_offset <= offset ? walk.at.epoch : -1;

    return kf_log_unchanged(log, view) ? KF_LOG_OK : KF_LOG_LOCKED;
}
