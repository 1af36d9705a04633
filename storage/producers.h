/*
 * What one partition remembers of each idempotent producer: its epoch, its last five
 * batches and its transaction.  The caller holds the partition's mutex or has marked the
 * partition busy.
 *
 * Producers form a digital search tree in the shared pool: each level branches on the
 * next bit of the id.  It is at most 64 deep whichever ids clients choose, never needs
 * rebalancing, and can still be walked and freed after a kill at any point.
 */

#ifndef KF_PRODUCERS_H
#define KF_PRODUCERS_H

#include "batch.h"
#include "pool.h"
#include "holdings.h"

#define KF_REMEMBERED_BATCHES 5

typedef struct {
    int64_t base_offset;
    int64_t timestamp;
    int32_t base_sequence;
    int32_t last_offset_delta;
} kf_remembered_t;

/* Batches that wait for the coordinator's word before they open a transaction. */
typedef struct {
    uint32_t ticket;   /* 0 if there are none */
    int32_t  sequence; /* the lowest, in the highest epoch */
    int16_t  epoch;
    bool     bumping;
} kf_probation_t;

typedef struct {
    kf_cell_t       children[2];
    int64_t         id;
    int64_t         last_seen_ms; /* by our clock: a producer's timestamps may be old */
    int16_t         epoch;
    int16_t         batch_count; /* a marker of a new epoch leaves none */
    kf_holder_t     holder;      /* not saved: after a load, the next to append with it */
    kf_remembered_t batches[KF_REMEMBERED_BATCHES]; /* oldest first */

    /* Each is -1 if there is none. */
    int64_t last_timestamp;    /* of its last batch or marker */
    int64_t first_offset;      /* of its open transaction */
    int64_t marker_offset;     /* of its last marker */
    int32_t coordinator_epoch; /* in that */

    kf_probation_t probation;     /* not saved */
    kf_cell_t      previous_open; /* see unstable.h */
    kf_cell_t      next_open;
} kf_producer_t;

/* False for one that has been refused or put off, and has nothing in the log. */
static inline bool
kf_producer_has_written(const kf_producer_t *producer)
{
    return producer->batch_count > 0 || producer->epoch >= 0;
}

typedef struct {
    kf_pool_t     *pool;
    kf_cell_t     *root;
    kf_holdings_t *holdings;
    uint32_t      *census; /* the one in which these producers are counted */
} kf_producers_t;

typedef enum {
    KF_SEQUENCE_NEW,
    KF_SEQUENCE_REPEATED,
    KF_SEQUENCE_OUT_OF_ORDER,
    KF_SEQUENCE_OLD_EPOCH
} kf_sequence_verdict_t;

/* NULL if there is none. */
kf_producer_t *kf_producers_find(kf_producers_t producers, int64_t id);

/* Finds a producer or adds one with no batches.  NULL when the pool is full. */
kf_producer_t *kf_producers_get(kf_producers_t producers, int64_t id);

/*
 * The same for an append, which leaves an eighth of the pool to logs that must load, and
 * adds none for a holder that has its share.
 */
kf_producer_t *kf_producers_admit(kf_producers_t producers, int64_t id,
                                  kf_holder_t holder);

/*
 * A marker ends nothing for a producer that the log does not know.  Once appends have
 * taken their part of the pool it is stored with no place, so that its transaction ends.
 */
bool kf_producers_pass_over(kf_producers_t producers, const kf_batch_t *batch);

/* For a marker or a coordinator's batch, which must not fail: it leaves a sixteenth. */
kf_producer_t *kf_producers_admit_own(kf_producers_t producers, int64_t id);

/* The most that one holder may have, in all partitions together. */
static inline int64_t
kf_producers_share(const kf_pool_t *pool)
{
    return pool->capacity / 4;
}

bool kf_producers_has_share(kf_producers_t producers, kf_holder_t holder);

/* Brings them into the current census. */
void kf_producers_recount(kf_producers_t producers);

void kf_producers_each(kf_producers_t producers,
                       void (*visit)(void *context, const kf_producer_t *producer),
                       void *context);

/* Forgets those last seen before `cutoff_ms`, unless in a transaction; INT64_MAX, all. */
void kf_producers_expire(kf_producers_t producers, int64_t cutoff_ms);

/* Forgets one that is there, and in no transaction. */
void kf_producers_drop(kf_producers_t producers, int64_t id);

/* Sets `original` for KF_SEQUENCE_REPEATED.  With no sequence, only the epoch counts. */
kf_sequence_verdict_t kf_producer_judge(const kf_producer_t *producer,
                                        const kf_batch_t    *batch,
                                        kf_remembered_t     *original);

/* The part of kf_log_note_producer() that concerns no other producer. */
void kf_producer_remember(kf_producer_t *producer, const kf_batch_t *batch,
                          int64_t now_ms);

#endif
