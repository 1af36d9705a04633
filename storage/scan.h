/*
 * Reads a .log file batch by batch and checks each one's frame, offsets and checksum, in
 * constant memory.  It blocks, so only threads and tools use it.
 */

#ifndef KF_SCAN_H
#define KF_SCAN_H

#include "compress.h"
#include "segment.h"

typedef enum {
    KF_SCAN_BATCH,
    KF_SCAN_END,
    KF_SCAN_TORN,    /* the file ends inside the batch at `position` */
    KF_SCAN_DAMAGED, /* what stands at `position` is no sound batch */
    KF_SCAN_FAILED   /* see `error` */
} kf_scan_status_t;

/* Entries of an .index.  Among gaps, nothing else vouches for a batch's base offset. */
typedef struct {
    uint8_t *entries; /* from malloc; kf_scan_free() frees them */
    size_t   count;
    int64_t  base_offset;
    int64_t  end_position; /* they are all that the batches before it have */
} kf_scan_index_t;

/* Set the first eight fields and zero the rest. */
typedef struct {
    int     fd;
    int64_t size;
    int64_t position;
    int64_t next_offset;  /* no batch may start below it */
    int64_t end_offset;   /* or reach it */
    int64_t whole_size;   /* a batch boundary, or 0 */
    int64_t whole_offset; /* no batch before that boundary reaches it */
    int64_t gaps_end; /* before this offset, a batch need not follow on from the last */

    kf_scan_index_t index;
    bool            after_damage;
    int             error;
    uint8_t        *window;
    int64_t         window_position;
    size_t          window_len;
} kf_scan_t;

/* Takes the segment's .index, unless that is at odds with its sum.  0 or an errno value.
 */
int kf_scan_take_index(kf_scan_t *scan, int folder, const kf_segment_t *segment);

/* The last offset that the index gives the batch at `position`, or -1. */
int64_t kf_scan_indexed_offset(const kf_scan_t *scan, int64_t position);

/* Moves past the batch that it gives; any other result leaves the scan where it is. */
kf_scan_status_t kf_scan_next(kf_scan_t *scan, kf_batch_t *batch);

/*
 * The bytes of the batch just given, until the next call; a large one is read into
 * `spare`.  NULL sets `error`.
 */
const uint8_t *kf_scan_bytes(kf_scan_t *scan, const kf_batch_t *batch,
                             kf_buffer_t *spare);

/* The same for a control batch.  For any other it is NULL, with no error. */
static inline const uint8_t *
kf_scan_control_bytes(kf_scan_t *scan, const kf_batch_t *batch, kf_buffer_t *spare)
{
    return kf_batch_is_control(batch) ? kf_scan_bytes(scan, batch, spare) : NULL;
}

/*
 * Moves past bad bytes, to the next sound batch or to `whole_size`, after which a torn
 * tail may begin.  BATCH if there is more to scan, or else END or FAILED.
 */
kf_scan_status_t kf_scan_skip_damage(kf_scan_t *scan);

void kf_scan_free(kf_scan_t *scan);

#endif
