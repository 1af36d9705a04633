/*
 * A coordinator, of groups or of transactions, as a state machine: it does no I/O and
 * reads no clock.
 *
 * Its host sets the time and the image, hands it an event, and then takes the effects:
 * `writes` go to the machine's topic, and each of `answered` may be sent once the writes
 * before it are committed.  State runs ahead of the log, so if a write fails the host
 * unloads that partition and replays it.
 *
 * One thread calls.  An event that gives false ran out of memory: free the coordinator.
 */

#ifndef KF_COORDINATOR_H
#define KF_COORDINATOR_H

#include <setjmp.h>

#include "base/map.h"
#include "metadata/image.h"
#include "protocol/names.h"
#include "storage/holdings.h"
#include "storage/transactions.h"

#include "protocol/schema_structs.h"
#include "coordinator/envelope.def"
#include "protocol/schema_end.h"

#define KF_DEFAULT_STATE_BYTES ((size_t) 256 << 20)
#define KF_MAX_STATE_BYTES     ((size_t) 16 << 30) /* that the holdings can count */
#define KF_MAX_ANSWER_BYTES    ((size_t) 32 << 20)
#define KF_MAX_RECORD_BYTES                                                              \
    ((size_t) 16 << 20) /* of a classic group, or of a commit's keys */
#define KF_SEVERAL_PARTITIONS (-1)
#define KF_NO_PARTITION       (-2)
#define KF_HOLDING_UNIT       16 /* bytes */

/* A request.  The host sets the first group of fields, and keeps it until it is answered.
 */
typedef struct kf_ask {
    const kf_api_t *api;
    int16_t         version;
    kf_str_t        client_id;
    kf_str_t        client_host; /* as Kafka prints it: "/127.0.0.1" */
    const void     *in;
    kf_arena_t     *arena;
    bool     repeated;  /* it may have taken effect already, unknown to its client */
    kf_str_t principal; /* null unless an authorizer guards the asker */
    kf_str_t
        owner; /* the principal again, for its share of memory; null without a login */
    const kf_permit_t *permit; /* NULL unless it is asked again, after a `draft` */
    int64_t            guard;  /* 0 unless it is asked again, after `unverified` */
    int64_t            spare_producer_id; /* a fresh one, if it may need one */

    const kf_marker_t
            *transaction; /* the producer's, while a TxnOffsetCommit is handled */
    int32_t  partition; /* whose writes the answer waits for; several: see `consulted` */
    kf_str_t answer;    /* the encoded response; null if it was too large */
    kf_permit_t
        *draft; /* in place of an answer: nothing is done until it is authorized */
    int64_t
        unverified; /* likewise, until its transaction is; the guard to come back with */
    STAILQ_ENTRY(kf_ask) link;
} kf_ask_t;

typedef struct kf_write {
    int32_t  partition;
    kf_str_t key;   /* null for a marker */
    kf_str_t value; /* null for a tombstone */

    /* NULL outside a transaction.  Of a record's, only the producer counts. */
    const kf_marker_t *transaction;

    STAILQ_ENTRY(kf_write) link;
} kf_write_t;

/* Why something was refused for lack of memory. */
typedef enum {
    KF_SHORT_OF_NOTHING,
    KF_SHORT_OF_SHARE, /* the asker's */
    KF_SHORT_OF_ALL,
    KF_SHORT_OF_PLACES,
    KF_SHORTAGE_COUNT
} kf_shortage_t;

/* The zone's places for producers, of which a transaction takes one in each log. */
typedef enum {
    KF_PLACES_AMPLE,
    KF_PLACES_SHORT, /* those of clients' own batches are taken */
    KF_PLACES_SPENT  /* what is left is for writes that are under way */
} kf_places_t;

typedef struct kf_block       kf_block_t;
typedef struct kf_coordinator kf_coordinator_t;

/* A kind of coordinator.  The functions are the events below. */
typedef struct {
    const char *topic;
    const char *subject;  /* for the error log: what it holds, */
    const char *remedy;   /* and how to make it hold less */
    size_t      own_size; /* of what `own` points at */

    const kf_api_t *(*find_api)(int16_t key);

    void (*replay)(kf_coordinator_t *c, const kf_write_t *found);
    void (*resume)(kf_coordinator_t *c, int32_t partition);
    void (*unload)(kf_coordinator_t *c, int32_t partition, kf_error_t status);
    void (*ask)(kf_coordinator_t *c, kf_ask_t *ask);
    void (*expire)(kf_coordinator_t *c);
    void (*topics_changed)(kf_coordinator_t *c); /* may be NULL */
} kf_machine_t;

struct kf_coordinator {
    const kf_machine_t *machine;

    /* The host's to set, before any event. */
    const kf_broker_config_t *config;
    const kf_image_t         *image;
    int64_t                   now_ms;  /* monotonic */
    int64_t                   wall_ms; /* since 1970 */
    kf_uuid_t (*random_id)(void);
    size_t      max_bytes; /* of state; what is there already may pass it by half */
    kf_places_t places;

    /* Effects.  The writes are valid until kf_coordinator_rest(). */
    STAILQ_HEAD(, kf_write) writes;
    STAILQ_HEAD(, kf_ask) answered;
    int64_t deadline_ms; /* for kf_coordinator_expire(); INT64_MAX if there is none */
    kf_shortage_t shortage;

    int32_t     partition_count;
    kf_error_t *statuses; /* of each partition: what its requests get */
    int64_t   *consulted; /* for each partition, the last of `events` that asked for it */
    kf_map_t   ids;       /* its groups, or its transactional ids */
    void      *own;       /* zeroed at first */
    int64_t    next_cleanup_ms;
    int64_t    events; /* so far; what is cached in scratch is good for one */
    size_t     bytes;
    size_t     steps; /* of work in this event, counted where some can be put off */
    kf_arena_t scratch;
    jmp_buf    out_of_memory;
    LIST_HEAD(, kf_block) blocks;

    kf_str_t      owner;  /* of the ask in this event */
    kf_holder_t   asker;  /* the same */
    kf_holder_t   holder; /* of what is allocated now */
    uint64_t      seed;
    kf_holdings_t holdings;
    int64_t       matching_paid_ms;
};

static inline kf_holder_t
kf_holder_of(kf_str_t owner, uint64_t seed)
{
    return owner.data ? kf_holder(owner.data, owner.len, seed) : 0;
}

static inline size_t
kf_bytes_held(const kf_holdings_t *holdings, kf_holder_t holder)
{
    return (size_t) kf_holdings_held(holdings, holder) * KF_HOLDING_UNIT;
}

/* `sign` is 1 or -1.  Take back what was added in the same pieces, or in whole units. */
static inline void
kf_hold_bytes(kf_holdings_t *holdings, kf_holder_t holder, int sign, size_t bytes)
{
    kf_holdings_add(holdings, 0, holder, sign * (int) (bytes / KF_HOLDING_UNIT));
}

/* Whether its answer may wait for other members. */
static inline bool
kf_ask_may_park(const kf_api_t *api)
{
    return api->key == KF_API_JoinGroup || api->key == KF_API_SyncGroup;
}

static inline kf_marker_t
kf_marker_of(const kf_txn_marker_t *wanted)
{
    return (kf_marker_t){wanted->producer_id, wanted->producer_epoch,
                         wanted->coordinator_epoch, wanted->transaction_result,
                         wanted->transaction_version >= KF_BUMPING_TRANSACTIONS};
}

/* Kafka's choice of partition: Java's hash of the id. */
int32_t kf_partition_for(kf_str_t id, int32_t partition_count);

/* Every partition starts as loading.  With none, every request gets NOT_COORDINATOR. */
kf_coordinator_t *kf_coordinator_new(const kf_machine_t *machine,
                                     int32_t             partition_count);
void              kf_coordinator_free(kf_coordinator_t *c);

/* Loading: each record in the log's order, and then the partition resumes. */
bool kf_coordinator_replay(kf_coordinator_t *c, const kf_write_t *found);
bool kf_coordinator_resume(kf_coordinator_t *c, int32_t partition);

/* Forgets what the partition holds.  Its requests get `status`, the parked ones too. */
bool kf_coordinator_unload(kf_coordinator_t *c, int32_t partition, kf_error_t status);

bool kf_coordinator_ask(kf_coordinator_t *c, kf_ask_t *ask);
bool kf_coordinator_expire(kf_coordinator_t *c);
bool kf_coordinator_topics_changed(kf_coordinator_t *c);

/* Once the host has taken the effects. */
void kf_coordinator_rest(kf_coordinator_t *c);

#endif
