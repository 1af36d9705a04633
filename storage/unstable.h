/*
 * The transactions that hold a partition's stable offset back, for the library's own
 * files.  The caller holds the mutex, or is loading the head.
 *
 * The open ones are a list through their producers, oldest first.  When the oldest ends,
 * it leaves an ending, which holds the stable offset where it was until the high
 * watermark has passed the marker.  A younger one needs none: the oldest outlasts it.
 * Nothing here can fail, and a kill is mended by the load that follows it.
 */

#ifndef KF_UNSTABLE_H
#define KF_UNSTABLE_H

#include "head.h"

/* Past it, or in a full zone, the last ending also waits for the markers after it. */
#define KF_MAX_ENDINGS 256

/*
 * Takes note of a producer's batch or marker that has its offset.  `bytes` is read only
 * for a control batch.
 */
void kf_log_note_producer(const kf_log_t *log, kf_producer_t *producer,
                          const uint8_t *bytes, const kf_batch_t *batch, int64_t now_ms);

/* Each in rising order of offsets. */
void kf_unstable_open(const kf_log_t *log, kf_producer_t *producer, int64_t first_offset);
void kf_unstable_add_ending(const kf_log_t *log, kf_ending_t ending);

/* Drops the endings that are over.  Gives the first unstable offset, or INT64_MAX. */
int64_t kf_unstable_settle(const kf_log_t *log, int64_t high_watermark);

/* The open transaction after that of `producer`, or the oldest for NULL; or NULL. */
kf_producer_t *kf_unstable_next_open(const kf_log_t *log, const kf_producer_t *producer);

/* Copies the endings, oldest first, and gives their count. */
size_t kf_unstable_endings(const kf_log_t *log, kf_ending_t endings[KF_MAX_ENDINGS]);

void kf_unstable_forget(const kf_log_t *log);

#endif
