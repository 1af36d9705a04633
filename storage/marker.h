/* The batches that end transactions, for the library's own files.  Pure functions. */

#ifndef KF_MARKER_H
#define KF_MARKER_H

#include "transactions.h"

/* From malloc, with base offset 0; or NULL. */
uint8_t *kf_marker_build(const kf_marker_t *marker, int64_t now_ms, kf_batch_t *batch);

/* Whether it is an abort marker.  `bytes` is read only for a control batch. */
bool kf_batch_aborts(const uint8_t *bytes, const kf_batch_t *batch);

#endif
