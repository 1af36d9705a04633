/* When a log is compacted, and how far.  For the library's own files; threads only. */

#ifndef KF_CLEANING_PLAN_H
#define KF_CLEANING_PLAN_H

#include <sys/param.h>

#include "trim.h"
#include "upkeep.h"

/* Also seals an active segment whose records have waited for too long. */
kf_log_status_t kf_cleaning_due(const kf_log_t *log, const kf_log_rules_t *rules,
                                const kf_compaction_t *compaction, bool *due);

/* The first segment that a pass must leave alone, or 0 if none is due. */
size_t kf_cleaning_plan(const kf_log_t *log, const kf_log_rules_t *rules,
                        const kf_compaction_t *compaction, const kf_outline_t *outline);

static inline int64_t
kf_first_dirty_offset(const kf_outline_t *outline)
{
    return MAX(outline->bounds.cleaned_offset, outline->view.log_start_offset);
}

#endif
