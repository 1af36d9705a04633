/* The high watermark's moves, for the library's own files.  All under the mutex. */

#ifndef KF_LEADER_H
#define KF_LEADER_H

#include "head.h"

/* Raises it to `offset`, unless it is there.  Whether it moved. */
bool kf_view_raise_watermark(kf_view_t *view, int64_t offset);

/* Raises a loaded leader's as far as its followers allow.  Whether it moved. */
bool kf_log_advance(const kf_log_t *log, kf_view_t *view);

#endif
