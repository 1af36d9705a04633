/*
 * Parts of reading by offset that the library's other readers share.  Any thread may
 * call, but not with the mutex held.
 */

#ifndef KF_READ_H
#define KF_READ_H

#include "log.h"

/*
 * The status of a read in `segment` that ended with an errno value or 0.  EBADMSG has the
 * log loaded anew, which mends its indexes.
 */
kf_log_status_t kf_log_read_outcome(const kf_log_t *log, const kf_log_rules_t *rules,
                                    const kf_view_t *view, int64_t segment, int error);

kf_log_status_t kf_log_segment_of(const kf_log_t *log, const kf_view_t *view,
                                  const kf_slice_t *slice, kf_segment_t *segment);

/* An offset that no record in the first `len` bytes of `slice` reaches; a near one. */
kf_log_status_t kf_log_slice_end(const kf_log_t *log, const kf_log_rules_t *rules,
                                 const kf_view_t *view, const kf_slice_t *slice,
                                 size_t len, int64_t *end_offset);

#endif
