/*
 * One partition of __consumer_offsets as the coordinator duty sees it: the records on
 * their way to the log, and on their way back.
 */

#ifndef KF_SHARD_H
#define KF_SHARD_H

#include "group/coordinator.h"
#include "node/blocking.h"
#include "storage/builder.h"

typedef struct {
    kf_blocking_log_t log; /* no head if the zone had none to spare */
    bool              loaded;
    int64_t           load_after_ms;

    /* The event loop adds to `open`, and hands it to a thread as `closed`. */
    kf_builder_t    open;
    kf_builder_t    closed;
    bool            in_round;
    kf_log_status_t written;

    /* A thread reads from `next_offset` on, and the event loop replays what it found. */
    kf_blocking_log_t source;
    int64_t           next_offset;
    kf_log_status_t   read;
    bool              at_end;
    kf_arena_t        arena;
    STAILQ_HEAD(, kf_write) found;
} kf_shard_t;

typedef KF_ARRAY_OF(kf_shard_t) kf_shard_array_t;

void kf_shard_init(kf_shard_t *shard);
void kf_shard_free(kf_shard_t *shard);

bool kf_shard_add(kf_shard_t *shard, const kf_write_t *write,
                  int64_t wall_ms); /* false without memory */
void kf_shard_drop_open(kf_shard_t *shard);

static inline bool
kf_shard_has_open(const kf_shard_t *shard)
{
    return shard->open.batch.record_count > 0;
}

/* In a thread. */
void kf_shard_write(kf_shard_t *shard);
void kf_shard_read(kf_shard_t *shard);

#endif
