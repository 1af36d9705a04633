/*
 * Who is in sync, and who leads.
 *
 * A high watermark stands still while its ISR is below min_isr.  So whoever leaves an ISR
 * and makes or finds it that small keeps all that is committed, and stays eligible: that
 * is the ELR of KIP-966.  The functions here put every leaver on that list or on
 * `last_known_elr`, and settling forgets both once the ISR is large enough.
 */

#include "controller/decide_private.h"

void
kf_sketch_note_crash(kf_sketch_t *sketch, int32_t node_id)
{
    kf_partition_record_t *p = &sketch->next;

    if (kf_ids_remove(&p->isr, node_id) || kf_ids_remove(&p->elr, node_id)) {
        kf_ids_add(&p->last_known_elr, node_id);
    }
}

static void
forget(kf_partition_record_t *p, int32_t node_id)
{
    kf_ids_remove(&p->isr, node_id);
    kf_ids_remove(&p->elr, node_id);
    kf_ids_remove(&p->last_known_elr, node_id);
}

void
kf_sketch_note_wipe(kf_sketch_t *sketch, int32_t node_id)
{
    forget(&sketch->next, node_id);
    kf_ids_add(&sketch->next.blank, node_id);
}

void
kf_sketch_admit(kf_sketch_t *sketch, int32_t node_id)
{
    forget(&sketch->next, node_id);
    kf_ids_remove(&sketch->next.blank, node_id);
    kf_ids_add(&sketch->next.isr, node_id);
}

void
kf_sketch_drop(kf_sketch_t *sketch, int32_t node_id)
{
    kf_partition_record_t *p = &sketch->next;

    forget(p, node_id);
    kf_ids_remove(&p->blank, node_id);
    kf_ids_remove(&p->adding, node_id);
    kf_ids_remove(&p->removing, node_id);
    kf_ids_remove(&p->replicas, node_id);

    /* It deletes its files: should it come back, what it has fetched must not count. */
    sketch->new_leader_epoch = true;
}

static void
evict_absent(const kf_ruling_t *ruling, kf_sketch_t *sketch)
{
    kf_partition_record_t *p = &sketch->next;

    KF_EACH (id, p->replicas) {
        const kf_node_record_t *node = kf_ruling_node(ruling, *id);

        /* Nobody should wait for a node that was unregistered. */
        if (node == NULL) {
            kf_sketch_note_crash(sketch, *id);

        } else if (node->fenced && kf_ids_remove(&p->isr, *id)) {
            kf_ids_add(&p->elr, *id);
        }
    }
}

static void
end_move(kf_sketch_t *sketch)
{
    kf_partition_record_t *p = &sketch->next;

    KF_EACH (id, p->replicas) {
        if (!kf_ids_have(p->removing, *id) && !kf_ids_have(p->isr, *id)) {
            return;
        }
    }

    while (p->removing.count > 0) {
        kf_sketch_drop(sketch, p->removing.items[0]);
    }

    p->adding.count = 0;
}

static int32_t
first_unfenced(const kf_ruling_t *ruling, kf_int32_array_t order, kf_int32_array_t among)
{
    KF_EACH (id, order) {
        if (kf_ids_have(among, *id) && kf_ruling_is_unfenced(ruling, *id)) {
            return *id;
        }
    }

    return KF_NO_LEADER;
}

/* Every replica that had all that was committed has crashed since.  One is waited for. */
static int32_t
last_resort(const kf_ruling_t *ruling, const kf_partition_record_t *p)
{
    int32_t heir = p->replicas.count == 1 ? p->replicas.items[0] : KF_NO_LEADER;

    KF_EACH (id, p->last_known_elr) {
        if (heir != p->last_leader && kf_ruling_node(ruling, *id) != NULL) {
            heir = *id;
        }
    }

    return kf_ruling_is_unfenced(ruling, heir) ? heir : KF_NO_LEADER;
}

static int32_t
clean_choice(const kf_ruling_t *ruling, const kf_partition_record_t *p)
{
    return p->isr.count > 0   ? first_unfenced(ruling, p->replicas, p->isr)
           : p->elr.count > 0 ? first_unfenced(ruling, p->replicas, p->elr)
                              : last_resort(ruling, p);
}

/* The one that is likely to have the most. */
static int32_t
unclean_choice(const kf_ruling_t *ruling, const kf_partition_record_t *p)
{
    for (int32_t i = p->last_known_elr.count; i-- > 0;) {
        if (kf_ruling_is_unfenced(ruling, p->last_known_elr.items[i])) {
            return p->last_known_elr.items[i];
        }
    }

    KF_EACH (id, p->replicas) {
        if (!kf_ids_have(p->blank, *id) && kf_ruling_is_unfenced(ruling, *id)) {
            return *id;
        }
    }

    return first_unfenced(ruling, p->blank, p->blank);
}

static void
elect(const kf_ruling_t *ruling, kf_sketch_t *sketch, bool unclean)
{
    kf_partition_record_t *p = &sketch->next;

    p->last_leader = p->leader == KF_NO_LEADER ? p->last_leader : p->leader;
    p->leader = clean_choice(ruling, p);

    if (p->leader == KF_NO_LEADER && unclean
        && (p->leader = unclean_choice(ruling, p)) != KF_NO_LEADER) {
        /* What is committed is now what this one has. */
        p->elr.count = p->last_known_elr.count = 0;
    }

    if (p->leader == KF_NO_LEADER) {
        return;
    }

    if (p->isr.count == 0) {
        kf_sketch_admit(sketch, p->leader);
    }

    p->last_leader = 0;
    sketch->new_leader_epoch = true;
}

/* As the record holds it: 0 for 1. */
static int8_t
min_isr_of(const kf_partition_record_t *p, const kf_topic_config_t *config)
{
    int32_t replicas = p->replicas.count - p->adding.count;
    int32_t min_isr = MIN(kf_topic_min_insync_replicas(config, replicas), replicas);

    return (int8_t) (min_isr > 1 ? min_isr : 0);
}

void
kf_sketch_settle(const kf_ruling_t *ruling, kf_sketch_t *sketch, bool unclean)
{
    kf_partition_record_t *p = &sketch->next;

    unclean |= sketch->config->unclean_leader_election_enable;
    evict_absent(ruling, sketch);

    /* An election may end a move, and the end of a move may call for an election. */
    if (!kf_ids_have(p->isr, p->leader)) {
        elect(ruling, sketch, unclean);
    }

    end_move(sketch);

    if (p->leader != KF_NO_LEADER && !kf_ids_have(p->isr, p->leader)) {
        elect(ruling, sketch, unclean);
    }

    p->min_isr = min_isr_of(p, sketch->config);

    if (p->isr.count >= kf_partition_min_isr(p)) {
        p->elr.count = p->last_known_elr.count = 0;
    }
}

/* Whether settling would change nothing.  It may err towards false. */
static bool
is_settled(const kf_ruling_t *ruling, const kf_partition_record_t *partition,
           const kf_topic_config_t *config)
{
    KF_EACH (id, partition->isr) {
        if (!kf_ruling_is_unfenced(ruling, *id)) {
            return false;
        }
    }

    return partition->leader != KF_NO_LEADER && partition->elr.count == 0
           && partition->min_isr == min_isr_of(partition, config);
}

kf_partition_record_t
kf_partition_on(kf_ruling_t *ruling, kf_int32_array_t replicas,
                const kf_topic_config_t *config)
{
    kf_partition_record_t fresh = {
        .leader = KF_NO_LEADER, .replicas = replicas, .isr = replicas};
    kf_topic_record_t record = {.partitions = {.items = &fresh, .count = 1}};
    kf_sketch_t       sketch;

    kf_sketch_open(&sketch, &(kf_topic_t){&record, config}, 0);
    kf_sketch_settle(ruling, &sketch, false);

    KF_EACH (id, replicas) {
        if (!kf_ids_have(sketch.next.isr, *id) && !kf_ids_have(sketch.next.elr, *id)) {
            kf_sketch_note_wipe(&sketch, *id);
        }
    }

    return kf_sketch_record(ruling, &sketch);
}

void
kf_settle_topic(kf_ruling_t *ruling, const kf_topic_t *topic, bool to_preferred)
{
    kf_sketch_t sketch;

    KF_EACH (partition, topic->record->partitions) {
        int32_t preferred = partition->replicas.items[0];

        if (is_settled(ruling, partition, topic->config)
            && (!to_preferred || partition->leader == preferred)) {
            continue;
        }

        kf_sketch_open(&sketch, topic,
                       (int32_t) (partition - topic->record->partitions.items));
        kf_sketch_settle(ruling, &sketch, false);

        if (to_preferred && kf_ids_have(sketch.next.isr, preferred)) {
            sketch.next.leader = preferred;
        }

        kf_sketch_close(ruling, &sketch);
    }
}
