/*
 * Reassignments.  A moving partition lists its target, and then those that it is to lose.
 * Without `adding`, the list is what a cancellation leaves.  Settling ends the move.
 * Clients ask for moves, and housekeeping makes those that grow the internal topics.
 */

#include <stdlib.h>

#include "controller/decide_private.h"

#define LIST_BYTES 3 /* of `adding` or `removing` in the image, besides its ids */

/* The replicas that housekeeping gives the topic, or 0. */
static int32_t
internal_factor(const kf_ruling_t *ruling, const kf_topic_t *topic)
{
    const kf_broker_config_t *config = ruling->situation->config;

    if (kf_str_is(topic->record->name, KF_OFFSETS_TOPIC)) {
        return MIN(config->offsets_topic_replication_factor, KF_MAX_REPLICAS);
    }

    return kf_str_is(topic->record->name, KF_TRANSACTIONS_TOPIC)
               ? MIN(config->transaction_state_log_replication_factor, KF_MAX_REPLICAS)
               : 0;
}

/* How much of the partition a replica is known to have. */
static int
worth(const kf_partition_record_t *p, int32_t node_id)
{
    return kf_ids_have(p->isr, node_id)   ? 3
           : kf_ids_have(p->elr, node_id) ? 2
                                          : kf_ids_have(p->last_known_elr, node_id);
}

static int64_t
most_bytes(const kf_partition_record_t *p)
{
    return kf_partition_bytes(p->replicas.count)
           + (kf_partition_is_moving(p) ? 2 * LIST_BYTES : 0)
           + (int64_t) sizeof(int32_t) * (p->adding.count + p->removing.count);
}

/* A move in progress gives way.  False if there would be too many replicas. */
static bool
aim_at(kf_sketch_t *sketch, kf_int32_array_t target)
{
    const kf_partition_record_t *old = sketch->old;
    kf_partition_record_t       *p = &sketch->next;

    KF_EACH (id, old->adding) {
        if (!kf_ids_have(target, *id) && worth(old, *id) == 0) {
            kf_sketch_drop(sketch, *id);
        }
    }

    p->removing.count = 0;

    KF_EACH (id, p->replicas) {
        if (!kf_ids_have(target, *id)) {
            kf_ids_add(&p->removing, *id);
        }
    }

    if (target.count + p->removing.count > KF_MAX_REPLICAS) {
        return false;
    }

    p->replicas.count = 0;

    KF_EACH (id, target) {
        kf_ids_add(&p->replicas, *id);

        if (!kf_ids_have(old->replicas, *id)) {
            kf_ids_add(&p->adding, *id);
            kf_ids_add(&p->blank, *id);
        }
    }

    KF_EACH (id, p->removing) {
        kf_ids_add(&p->replicas, *id);
    }

    return true;
}

/* The nodes that `target` adds have been claimed. */
static kf_verdict_t
begin_move(kf_placer_t *placer, kf_sketch_t *sketch, kf_int32_array_t target)
{
    if (!aim_at(sketch, target)) {
        kf_placer_give_back(placer);
        return kf_refusal(KF_INVALID_REPLICA_ASSIGNMENT,
                          "old and new replicas together may be 16 at most; move the "
                          "partition in steps");
    }

    kf_sketch_settle(placer->ruling, sketch, false);

    return kf_placer_grant(placer, most_bytes(&sketch->next) - most_bytes(sketch->old));
}

static kf_verdict_t
move_to(kf_placer_t *placer, kf_sketch_t *sketch, const kf_move_t *move)
{
    const kf_partition_record_t *old = sketch->old;
    const char *problem = kf_replicas_problem(placer->ruling, move->replicas);

    if (problem != NULL) {
        return kf_refusal(KF_INVALID_REPLICA_ASSIGNMENT, problem);
    }

    if (move->keeps_factor
        && move->replicas.count != old->replicas.count - old->removing.count) {
        return kf_refusal(
            KF_INVALID_REPLICATION_FACTOR,
            "that changes the replication factor, which the request forbids");
    }

    kf_placer_begin(placer, NULL);

    KF_EACH (id, move->replicas) {
        if (!kf_ids_have(old->replicas, *id)) {
            kf_placer_claim(placer, *id, false);
        }
    }

    return begin_move(placer, sketch, move->replicas);
}

static kf_verdict_t
cancel(const kf_ruling_t *ruling, kf_sketch_t *sketch)
{
    const kf_partition_record_t *old = sketch->old;
    int                          kept = 0, dropped = 0;

    if (!kf_partition_is_moving(old)) {
        return kf_refusal(KF_NO_REASSIGNMENT_IN_PROGRESS, "the partition is not moving");
    }

    KF_EACH (id, old->replicas) {
        int *best = kf_ids_have(old->adding, *id) ? &dropped : &kept;

        *best = MAX(*best, worth(old, *id));
    }

    if (dropped > kept && !sketch->config->unclean_leader_election_enable) {
        return kf_refusal(KF_INVALID_REPLICA_ASSIGNMENT,
                          "only new replicas are in sync, so going back could lose "
                          "records; wait for an old one to catch up");
    }

    KF_EACH (id, old->adding) {
        kf_sketch_drop(sketch, *id);
    }

    sketch->next.removing.count = 0;
    kf_sketch_settle(ruling, sketch, false);

    return (kf_verdict_t){0};
}

static kf_verdict_t
reassign(kf_placer_t *placer, const kf_move_t *move)
{
    kf_ruling_t *ruling = placer->ruling;
    kf_sketch_t  sketch;
    kf_verdict_t verdict =
        kf_sketch_find(ruling, &sketch, move->topic_id, move->partition);

    if (verdict.error_code == KF_NONE) {
        verdict = move->replicas.is_null ? cancel(ruling, &sketch)
                                         : move_to(placer, &sketch, move);
    }

    if (verdict.error_code == KF_NONE) {
        /* Or housekeeping would undo it, and a node could never be drained. */
        sketch.next.kept_small =
            sketch.next.replicas.count - sketch.next.removing.count
            < MIN(internal_factor(ruling,
                                  kf_image_topic_by_id(ruling->image, move->topic_id)),
                  ruling->nodes.count);
        kf_sketch_close(ruling, &sketch);
    }

    return verdict;
}

void
kf_decide_reassignments(kf_ruling_t *ruling, kf_move_array_t moves)
{
    kf_placer_t placer;

    if (kf_ruling_verdicts(ruling, moves.count) && kf_placer_start(&placer, ruling)) {
        KF_EACH (move, moves) {
            *KF_PUSH(ruling->decision->outcome.verdicts) = reassign(&placer, move);
        }
    }
}

/* Its replicas on nodes that are registered, if it should get more and a node is free. */
static bool
wants_more(const kf_ruling_t *ruling, const kf_partition_record_t *partition,
           int32_t factor, kf_int32_array_t *kept)
{
    bool has_taker = false;

    kept->count = 0;

    KF_EACH (node, ruling->nodes) {
        if (kf_ids_have(partition->replicas, node->node_id)) {
            kf_ids_add(kept, node->node_id);
        } else {
            has_taker |= !node->fenced;
        }
    }

    return has_taker && kept->count < factor && partition->leader != KF_NO_LEADER
           && !partition->kept_small && !kf_partition_is_moving(partition);
}

static void
grow(kf_placer_t *placer, const kf_topic_t *topic, int32_t index, kf_int32_array_t nodes,
     int32_t factor)
{
    kf_int32_array_t target = {.items = (int32_t[KF_MAX_REPLICAS]){0}};
    int32_t          had = nodes.count;
    kf_sketch_t      sketch;

    kf_placer_choose(placer, &nodes, factor);

    if (nodes.count == had) {
        return;
    }

    /* Each takes its turn as the preferred leader. */
    qsort(nodes.items, nodes.count, sizeof(int32_t), kf_id_order);

    for (int32_t i = 0; i < nodes.count; i++) {
        kf_ids_add(&target, nodes.items[(index + i) % nodes.count]);
    }

    kf_sketch_open(&sketch, topic, index);

    if (begin_move(placer, &sketch, target).error_code == KF_NONE) {
        kf_sketch_close(placer->ruling, &sketch);
    }
}

static void
grow_topic(kf_ruling_t *ruling, const char *name)
{
    const kf_topic_t *topic = kf_image_topic(ruling->image, kf_str(name));
    kf_int32_array_t  kept = {.items = (int32_t[KF_MAX_REPLICAS]){0}};
    kf_placer_t       placer = {0};

    for (int32_t i = 0; topic != NULL && i < topic->record->partitions.count; i++) {
        int32_t factor = internal_factor(ruling, topic);

        if (!wants_more(ruling, kf_topic_partition(topic, i), factor, &kept)) {
            continue;
        }

        if (placer.ruling == NULL) {
            if (!kf_placer_start(&placer, ruling)) {
                return;
            }

            kf_placer_begin(&placer, topic);
        }

        grow(&placer, topic, i, kept, factor);
    }
}

/* One topic in a ruling, so that the next is placed with the first in view. */
void
kf_grow_internal_topics(kf_ruling_t *ruling)
{
    grow_topic(ruling, KF_OFFSETS_TOPIC);

    if (!ruling->decision->changes) {
        grow_topic(ruling, KF_TRANSACTIONS_TOPIC);
    }
}

static void
let_grow(kf_ruling_t *ruling, const char *name)
{
    const kf_topic_t *topic = kf_image_topic(ruling->image, kf_str(name));
    kf_sketch_t       sketch;

    for (int32_t i = 0; topic != NULL && i < topic->record->partitions.count; i++) {
        kf_sketch_open(&sketch, topic, i);
        sketch.next.kept_small = false;
        kf_sketch_close(ruling, &sketch);
    }
}

void
kf_let_internal_topics_grow(kf_ruling_t *ruling)
{
    let_grow(ruling, KF_OFFSETS_TOPIC);
    let_grow(ruling, KF_TRANSACTIONS_TOPIC);
}
