/*
 * The file "log-bounds": how far deletion and compaction have got in a partition, which
 * its segments cannot tell.  A log that neither has touched has no such file.
 *
 * These block, so only threads and tools call them.  They return 0 or an errno value.
 */

#ifndef KF_BOUNDS_H
#define KF_BOUNDS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KF_BOUNDS_FILE "log-bounds"

/* A replica's files of one offset each. */
#define KF_GAPS_FILE      "log-gaps" /* the batches that it copied may have gaps before it */
#define KF_WATERMARK_FILE "high-watermark" /* where that is past log-state's point */

/* No log gets here, so a file or a leader that says otherwise is damaged. */
#define KF_MAX_OFFSET (INT64_MAX / 2)

/* -1 stands for none. */
static inline bool
kf_offset_is_possible(int64_t offset)
{
    return offset >= -1 && offset <= KF_MAX_OFFSET;
}

/* Each only rises, unless a follower's log is cut back. */
typedef struct {
    int64_t log_start_offset;
    int64_t first_segment;  /* files of earlier ones are left over from their removal */
    int64_t cleaned_offset; /* no key occurs twice before it */
    int64_t sparse_offset;  /* compaction may have left gaps before it */
} kf_bounds_t;

void kf_bounds_raise(kf_bounds_t *bounds, const kf_bounds_t *to);

/* Raises `bounds` to the file's, if there is one.  EBADMSG if it is damaged. */
int kf_bounds_read(int folder, kf_bounds_t *bounds);
int kf_bounds_save(int folder, const kf_bounds_t *bounds);

/* A gap in the offsets is no damage if it ends at or before this. */
static inline int64_t
kf_bounds_gaps_end(const kf_bounds_t *bounds)
{
    return bounds->sparse_offset > bounds->log_start_offset ? bounds->sparse_offset
                                                            : bounds->log_start_offset;
}

/* A file of up to four offsets and a checksum.  Saving syncs it, and its name. */
int kf_offsets_read(int folder, const char *name, int64_t *offsets, size_t count);
int kf_offsets_save(int folder, const char *name, const int64_t *offsets, size_t count);

/* The same with no sync: a power cut may leave the old file, or a damaged one. */
int kf_offsets_note(int folder, const char *name, const int64_t *offsets, size_t count);

#endif
