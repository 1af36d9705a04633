/*
 * The controller's decisions, as one pure function: a command and the image give the
 * change to commit, and the outcome to report once it is committed.
 */

#ifndef KF_DECIDE_H
#define KF_DECIDE_H

#include "metadata/image.h"

#include "protocol/schema_structs.h"
#include "controller/commands.def"
#include "protocol/schema_end.h"

#define KF_PRODUCER_ID_BLOCK          1000
#define KF_MAX_PARTITIONS_PER_COMMAND 10000 /* as in Kafka */

/* Of one entry.  It takes 65,536 partitions with 12 replicas, or 140,000 with three. */
#define KF_MAX_PARTITION_CHANGE_BYTES ((size_t) 12 << 20)

#define KF_RESERVED_IMAGE_BYTES 4096 /* for nodes and the rest */
#define KF_IMAGE_IS_FULL        "names and settings fill the zone; raise zone_size"

#define KF_RATE_KEPT (-1.0)

/* The operations of a kf_config_edit_t. */
enum {
    KF_EDIT_SET,
    KF_EDIT_DELETE,
    KF_EDIT_APPEND,
    KF_EDIT_SUBTRACT
};

/* The last that the controller heard from a node.  Its own node needs one too. */
typedef struct {
    int32_t   node_id;
    kf_uuid_t run_id;
    int64_t   applied_index; /* of the image that it has published */
    int64_t   heard_ms;
} kf_pulse_t;

typedef KF_ARRAY_OF(kf_pulse_t) kf_pulse_array_t;

typedef struct {
    const kf_image_t         *image;
    const kf_broker_config_t *config;         /* with the image's layers */
    size_t                    max_partitions; /* replicas, on a node that did not say */
    size_t                    max_image_bytes;
    int64_t                   term;       /* of the metadata log */
    const kf_broker_config_t *configured; /* without them */
    int64_t                   wall_ms;

    /* For every command.  The times are of one monotonic clock. */
    int64_t          now_ms;
    int64_t          leading_since_ms; /* every session starts anew then */
    int32_t          peer_count;       /* configured, with this node; 0 counts as 1 */
    kf_pulse_array_t pulses;

    /* For housekeeping, which otherwise looks at partitions only if a node changes. */
    bool thorough;  /* after each change of the image, and once a second */
    bool rebalance; /* leader.imbalance.check.interval.seconds have passed */
} kf_situation_t;

typedef struct {
    bool         changes;    /* anything */
    bool         unfinished; /* the entry is full: commit it, and put the command again */
    kf_change_t  change;
    kf_outcome_t outcome;
} kf_decision_t;

/* The decision borrows from the command and the arena.  False without memory. */
bool kf_decide(const kf_situation_t *situation, const kf_command_t *command,
               kf_arena_t *arena, kf_decision_t *decision);

static inline kf_verdict_t
kf_refusal(kf_error_t error, const char *message)
{
    return (kf_verdict_t){.error_code = error, .message = kf_str(message)};
}

/* The verdict on one item, or else the error of the whole command. */
kf_verdict_t kf_outcome_verdict(const kf_outcome_t *outcome, int32_t index);

/* Whether it is in the ISR, and another replica that runs has all that is committed. */
bool kf_may_withdraw(const kf_image_t *image, const kf_partition_record_t *partition,
                     int32_t node_id);

static inline bool
kf_election_is_needed(const kf_partition_record_t *partition, bool unclean)
{
    return unclean ? partition->leader == KF_NO_LEADER
                   : partition->leader != partition->replicas.items[0];
}

#endif
