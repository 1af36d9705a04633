/*
 * The file "log-state": a partition's leader epochs, producers and transactions as of one
 * point in its log, so that a load replays only what follows.  If it is missing or
 * damaged, what is left of the log is replayed.  Kafka's leader-epoch-checkpoint is
 * written with it, for Kafka's tools.
 *
 * That point is never past the high watermark, so that cutting a follower's tail leaves
 * the file true.  A state that is captured further on waits in "log-state.next" until the
 * high watermark has passed it.  These functions give 0 or an errno value.
 */

#ifndef KF_STATE_H
#define KF_STATE_H

#include "head.h"

#define KF_STATE_FILE      "log-state"
#define KF_NEXT_STATE_FILE "log-state.next"
#define KF_EPOCHS_FILE     "leader-epoch-checkpoint"

typedef struct {
    uint8_t *bytes; /* from malloc */
    size_t   len;
} kf_state_t;

/* Under the mutex: copies the head's state, which is that of the log at `end`. */
int kf_state_capture(const kf_log_t *log, kf_point_t end, kf_state_t *state);

/* Once the log is synced up to that point.  `sync` makes it survive a power cut. */
int kf_state_save(int folder, const kf_state_t *state, bool sync);

/* ENOENT if the file is missing, EBADMSG if it is damaged. */
int kf_state_read(int folder, const char *name, kf_state_t *state, kf_point_t *end);

/* The later of the two files, and the offset of log-state's point or 0.  Errors are its.
 */
int kf_state_read_latest(int folder, kf_state_t *state, kf_point_t *end,
                         int64_t *committed_offset);

/* The leader epoch in which `offset` was written, or -1. */
int32_t kf_state_epoch_at(const kf_state_t *state, int64_t offset);

/* Fills an empty head that the caller has marked busy, less producers that expired. */
int kf_state_restore(const kf_log_t *log, const kf_state_t *state, int64_t cutoff_ms);

#endif
