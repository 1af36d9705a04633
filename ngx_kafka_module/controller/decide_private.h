/* What the files that make up kf_decide() share. */

#ifndef KF_DECIDE_PRIVATE_H
#define KF_DECIDE_PRIVATE_H

#include "controller/decide.h"

#define KF_TOO_MANY_REPLICAS "a partition may have 16 replicas at most"

/* One decision in the making. */
typedef struct {
    const kf_situation_t  *situation;
    const kf_image_t      *image;
    kf_arena_t            *arena;
    kf_decision_t         *decision;
    kf_node_record_array_t nodes; /* as the change leaves them */

    void   *changed;     /* the image's partitions that it changes, for tsearch() */
    int32_t room;        /* of `changed_partitions` */
    size_t  entry_bytes; /* that they take */
    bool    entry_full;  /* some were left out, for housekeeping to catch up on */
    bool    no_memory;
} kf_ruling_t;

/* NULL sets `no_memory`. */
void *kf_ruling_alloc(kf_ruling_t *ruling, size_t count, size_t size);

#define KF_RULING_RESERVE(ruling, array, n)                                              \
    (((array).items = kf_ruling_alloc(ruling, n, sizeof(*(array).items))) != NULL)

const kf_node_record_t *kf_ruling_node(const kf_ruling_t *ruling, int32_t node_id);
bool                    kf_ruling_is_unfenced(const kf_ruling_t *ruling, int32_t node_id);

/* Makes room for a verdict on each of `count` partitions, or refuses the command. */
bool kf_ruling_verdicts(kf_ruling_t *ruling, int32_t count);

/* decide_sketch.c: a partition that may be edited. */

#define KF_SKETCH_LISTS 7

typedef struct {
    kf_partition_record_t        next; /* each list has room for KF_MAX_REPLICAS */
    const kf_partition_record_t *old;
    const kf_topic_config_t     *config;
    kf_uuid_t                    topic_id;
    int32_t                      index;
    bool                         new_leader_epoch;    /* even under the same leader */
    bool                         new_partition_epoch; /* even if nothing else changes */
    int32_t                      ids[KF_SKETCH_LISTS][KF_MAX_REPLICAS];
} kf_sketch_t;

void kf_ids_add(kf_int32_array_t *ids, int32_t node_id);    /* last, unless it is there */
bool kf_ids_remove(kf_int32_array_t *ids, int32_t node_id); /* false if it was not */
int  kf_id_order(const void *a, const void *b);

void kf_sketch_open(kf_sketch_t *sketch, const kf_topic_t *topic, int32_t index);

/* The same for a partition that a command names.  A verdict with an error opens none. */
kf_verdict_t kf_sketch_find(kf_ruling_t *ruling, kf_sketch_t *sketch, kf_uuid_t topic_id,
                            int32_t index);

/*
 * Adds it to the change, under new epochs, if it differs; once at most for a partition.
 * False if the entry has no room.
 */
bool kf_sketch_close(kf_ruling_t *ruling, kf_sketch_t *sketch);

/* Frees what closing took beside the arena. */
void kf_ruling_finish(kf_ruling_t *ruling);

/* A copy in the ruling's memory. */
kf_partition_record_t kf_sketch_record(kf_ruling_t *ruling, const kf_sketch_t *sketch);

/* decide_partition.c: the rules of one partition. */

/* Its node may have lost what it had not synced, or has lost everything. */
void kf_sketch_note_crash(kf_sketch_t *sketch, int32_t node_id);
void kf_sketch_note_wipe(kf_sketch_t *sketch, int32_t node_id);

/* Puts a replica in the ISR. */
void kf_sketch_admit(kf_sketch_t *sketch, int32_t node_id);

/* Takes a replica out of every list. */
void kf_sketch_drop(kf_sketch_t *sketch, int32_t node_id);

/*
 * Brings the sketch in line with the nodes and its settings: who is in sync, whether a
 * move is over, who leads.  `unclean` allows an unclean election, whatever is set.
 */
void kf_sketch_settle(const kf_ruling_t *ruling, kf_sketch_t *sketch, bool unclean);

/* The same for all its partitions, which it closes. */
void kf_settle_topic(kf_ruling_t *ruling, const kf_topic_t *topic, bool to_preferred);

/* A new partition.  One of its replicas is not fenced. */
kf_partition_record_t kf_partition_on(kf_ruling_t *ruling, kf_int32_array_t replicas,
                                      const kf_topic_config_t *config);

/* decide_placement.c: where replicas go, and what the nodes' zones still hold. */

typedef struct {
    int64_t replicas, leaders;
} kf_load_t;

typedef struct {
    const kf_node_record_t *node;
    int32_t                 rack; /* equal for equal names */
    int64_t                 max_replicas;
    kf_load_t               all;   /* with what is claimed */
    kf_load_t               topic; /* of the topic in hand, likewise */
    kf_load_t               claimed;
} kf_site_t;

typedef struct {
    kf_ruling_t *ruling;
    KF_ARRAY_OF(kf_site_t) sites;
    int64_t  spare_bytes;
    uint32_t turn;
} kf_placer_t;

/* What the image may still grow by, whatever becomes of its ISRs.  It may be negative. */
int64_t kf_spare_image_bytes(const kf_situation_t *situation);

/* The most that a partition which is not moving takes of that. */
int64_t kf_partition_bytes(int32_t replicas);

/* The most that settings take of it. */
size_t kf_settings_bytes(kf_config_pair_array_t pairs);

bool kf_placer_start(kf_placer_t *placer, kf_ruling_t *ruling);

/* Turns to a topic that exists, or with NULL to a new one.  Open claims lapse. */
void kf_placer_begin(kf_placer_t *placer, const kf_topic_t *topic);

/*
 * Claims nodes until `replicas` has `factor`, or no node is left.  If it was empty, the
 * first is not fenced; otherwise none is.
 */
void kf_placer_choose(kf_placer_t *placer, kf_int32_array_t *replicas, int32_t factor);

void kf_placer_claim(kf_placer_t *placer, int32_t node_id, bool leads);

/* Grants what has been claimed, and `bytes` of the image.  A refusal gives it back. */
kf_verdict_t kf_placer_grant(kf_placer_t *placer, int64_t bytes);
void         kf_placer_give_back(kf_placer_t *placer);

/* Why a client's list of replicas is refused, or NULL. */
const char *kf_replicas_problem(const kf_ruling_t *ruling, kf_int32_array_t replicas);

/* Each of these takes one kind of command. */

void kf_decide_registration(kf_ruling_t *ruling, const kf_registration_t *registration);
void kf_decide_departures(kf_ruling_t *ruling, kf_node_run_array_t runs);
void kf_decide_doomed_nodes(kf_ruling_t *ruling, kf_node_run_array_t runs);
void kf_decide_housekeeping(kf_ruling_t *ruling);
void kf_decide_isr_changes(kf_ruling_t *ruling, kf_isr_change_array_t changes);
void kf_decide_withdrawals(kf_ruling_t *ruling, kf_withdrawal_array_t withdrawals);
void kf_decide_elections(kf_ruling_t *ruling, kf_election_array_t elections);
void kf_decide_reassignments(kf_ruling_t *ruling, kf_move_array_t moves);
void kf_decide_new_topics(kf_ruling_t *ruling, kf_new_topic_array_t new_topics);
void kf_decide_growths(kf_ruling_t *ruling, kf_growth_array_t growths);
void kf_decide_alterations(kf_ruling_t *ruling, kf_alteration_array_t alterations);
void kf_decide_catalog(kf_ruling_t *ruling, const kf_command_t *command);

/* For housekeeping: begins the moves that give internal topics their replicas. */
void kf_grow_internal_topics(kf_ruling_t *ruling);

/* A new node has come: that a client took replicas from them no longer counts. */
void kf_let_internal_topics_grow(kf_ruling_t *ruling);

#endif
