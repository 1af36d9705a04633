#include "cleaning_plan.h"

#include <stdlib.h>

#include "transactions.h"

static bool
overdue(int64_t timestamp, const kf_log_rules_t *rules, const kf_compaction_t *compaction)
{
    return timestamp >= 0 && rules->now_ms - timestamp > compaction->max_lag_ms;
}

size_t
kf_cleaning_plan(const kf_log_t *log, const kf_log_rules_t *rules,
                 const kf_compaction_t *compaction, const kf_outline_t *outline)
{
    int64_t dirty_offset = kf_first_dirty_offset(outline), bytes = 0, dirty_bytes = 0;
    bool    urgent = dirty_offset < outline->bounds.sparse_offset; /* work was left */
    size_t  end;

    for (end = 0; end + 1 < outline->count; end++) {
        const kf_segment_t *segment = &outline->segments[end];

        if (segment[1].base_offset > kf_view_stable_offset(&outline->view)) {
            break;
        }

        if (segment->end_offset > dirty_offset) {
            if (compaction->min_lag_ms > 0
                && kf_log_segment_time(log, segment)
                       > rules->now_ms - compaction->min_lag_ms) {
                break;
            }

            dirty_bytes += segment->size;
            urgent |= overdue(segment->first_timestamp, rules, compaction);
        }

        bytes += segment->size;
    }

    urgent |= (double) dirty_bytes > compaction->min_dirty_ratio * (double) bytes;

    return dirty_bytes > 0 && urgent ? end : 0;
}

kf_log_status_t
kf_cleaning_due(const kf_log_t *log, const kf_log_rules_t *rules,
                const kf_compaction_t *compaction, bool *due)
{
    kf_outline_t        outline = {0};
    const kf_segment_t *active = &outline.view.active;
    kf_log_status_t     status = kf_log_outline(log, &outline);

    if (status == KF_LOG_OK && active->size > 0
        && overdue(active->first_timestamp >= 0 ? active->first_timestamp
                                                : outline.active_since_ms,
                   rules, compaction)
        && (status = kf_log_roll(log, rules, active->base_offset)) == KF_LOG_OK) {
        status = kf_log_outline(log, &outline);
    }

    *due = status == KF_LOG_OK && rules->now_ms >= log->head->clean_after_ms
           && kf_cleaning_plan(log, rules, compaction, &outline) > 0;
    free(outline.segments);

    return status;
}
