/*
 * Which batches of a segment were aborted, for a pass of compaction.  It holds the index
 * entries for one segment at a time.  It blocks; one thread at a time.
 */

#ifndef KF_OUTCOMES_H
#define KF_OUTCOMES_H

#include "transactions.h"
#include "upkeep.h"

/* Starts as zeros. */
typedef struct {
    kf_aborted_t       *aborted; /* by producer, then by offset */
    size_t              count;
    size_t              room;
    bool               *checked; /* for each segment: its index bears its sum out */
    const kf_segment_t *damaged; /* after EBADMSG: the one whose index does not */
} kf_outcomes_t;

/*
 * For the outline's segment at `index`, which is below the stable offset.  No segment
 * from there on may have been replaced.  0 or an errno value.
 */
int kf_outcomes_load(kf_outcomes_t *outcomes, int folder, const kf_outline_t *outline,
                     size_t index);

bool kf_outcomes_aborted(const kf_outcomes_t *outcomes, const kf_batch_t *batch);

void kf_outcomes_free(kf_outcomes_t *outcomes);

#endif
