/*
 * Cutting a follower's log back, as the first step of a load.  The head holds the order
 * until that load is done, and every step may be repeated.  A crash at any point leaves a
 * beginning of the old log, so a new zone need not finish the cut.
 *
 * A segment that is cut is never written to again: a new one follows it.  So a fetch that
 * is sending it may find it short, but never with other records in it.
 */

#ifndef KF_CUT_H
#define KF_CUT_H

#include "head.h"

#define KF_CUTTING_FILE "cutting"

/*
 * Does what the head's `cut` says, with no sync, cleaner or bounder at work, and gives
 * the new end.  0 or an errno value.  If a sync of records fails, the head is offline
 * too.
 */
int kf_log_cut(const kf_log_t *log, int folder, kf_point_t *end);

/*
 * These go around any cut and its syncs.  What a kill leaves in between looks like a
 * sound log, but a power cut would bring the old tail back among the records that follow.
 * So a load first settles it.  0 or an errno value.
 */
int kf_cut_begin(int folder);
int kf_cut_end(int folder);
int kf_cut_settle(const kf_log_t *log, int folder);

#endif
