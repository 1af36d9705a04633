/*
 * One partition of a coordinator's topic as its duty sees it: the records on
 * their way to the log, and on their way back.
 */

#ifndef KF_SHARD_H
#define KF_SHARD_H

#include "coordinator/coordinator.h"
#include "node/blocking.h"
#include "node/node.h"

#define KF_NOT_LED      (-1)
#define KF_MAX_STALL_MS 5000 /* Kafka's offsets.commit.timeout.ms */

/* Batches in the making.  A marker has one of its own, as have a transaction's records.
 */
typedef STAILQ_HEAD(, kf_piece) kf_piece_queue_t;

typedef struct {
    int32_t leader_epoch; /* under which this node leads it, or KF_NOT_LED */
    bool    loaded;
    bool    begun; /* a load has, since it was last dropped */
    int64_t load_after_ms;
    int64_t
        doubted_ms; /* since when another node may lead it, unknown to this one; or 0 */

    /* Only the duty appends, so it knows a record's offset before it is written. */
    int64_t    end_offset;
    int64_t    appended_offset;
    int64_t    replicated_offset;
    kf_watch_t watch;      /* armed while it waits for followers */
    int64_t    give_up_ms; /* of that wait */

    /* The event loop adds to `open`, and hands it to a thread as `closed`. */
    kf_blocking_log_t log;
    kf_piece_queue_t  open;
    struct kf_piece  *last_open;
    kf_piece_queue_t  closed;
    bool              in_round;
    kf_log_status_t   written;
    kf_appended_t     appended;

    /* A thread reads from `next_offset` on, and the event loop replays what it found. */
    kf_blocking_log_t source;
    int64_t           next_offset;
    int64_t           source_end;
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

/* Back to before its load.  What a thread is doing for it meanwhile counts for nothing.
 */
void kf_shard_drop(kf_shard_t *shard);

/*
 * Takes note of the high watermark.  OK once it has reached `appended_offset`;
 * UNREPLICATED, with `timer` posted at the next change; BUSY after five seconds with no
 * progress; or what else kf_log_acknowledged() gives.
 */
kf_log_status_t kf_shard_follow(kf_shard_t *shard, kf_node_t *node, const kf_log_t *log,
                                kf_timer_t *timer);

/* In a thread. */
void kf_shard_write(kf_shard_t *shard);
void kf_shard_read(kf_shard_t *shard);

#endif
