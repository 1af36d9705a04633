/* Nodes that come, fall silent, stop and are removed, and what that does to partitions.
 */

#include "controller/decide_private.h"
#include "controller/membership.h"

/* Past any ids that a lost part of the log may have granted. */
#define PRODUCER_ID_LEAP (KF_PRODUCER_ID_BLOCK * 1000000LL)

typedef enum {
    STOPPED_CLEANLY,
    CRASHED,
    WIPED
} past_t;

/* Gives the ruling nodes of its own, less that one, and the change room for all of them.
 */
static bool
take_out(kf_ruling_t *ruling, int32_t node_id)
{
    kf_change_t           *change = &ruling->decision->change;
    kf_node_record_array_t nodes = ruling->nodes;

    if (change->nodes.items == NULL
        && !(KF_RULING_RESERVE(ruling, change->retired_nodes, nodes.count)
             && KF_RULING_RESERVE(ruling, ruling->nodes, nodes.count + 1)
             && KF_RULING_RESERVE(ruling, change->nodes, nodes.count + 1))) {
        ruling->nodes = nodes;
        return false;
    }

    ruling->nodes.count = 0;

    KF_EACH (node, nodes) {
        if (node->node_id != node_id) {
            *KF_PUSH(ruling->nodes) = *node;
        }
    }

    ruling->decision->changes = true;

    return true;
}

/* Once for each node in a ruling. */
static void
put_node(kf_ruling_t *ruling, kf_node_record_t node)
{
    const kf_node_record_t *last = kf_image_node(ruling->image, node.node_id);

    node.fenced_wall_ms = last == NULL || !node.fenced ? 0
                          : last->fenced               ? last->fenced_wall_ms
                                                       : ruling->situation->wall_ms;

    if (take_out(ruling, node.node_id)) {
        *KF_PUSH(ruling->nodes) = node;
        *KF_PUSH(ruling->decision->change.nodes) = node;
    }
}

static void
amend_node(kf_ruling_t *ruling, kf_node_record_t node)
{
    put_node(ruling, node);
    ruling->decision->change.reader_version = KF_READER_OF_CLUSTERS;
}

static void
settle_all(kf_ruling_t *ruling, bool to_preferred)
{
    KF_EACH (topic, ruling->image->topics) {
        kf_settle_topic(ruling, topic, to_preferred);
    }
}

/* Whether the partition still trusts the node with more than its past allows. */
static bool
overrates(const kf_partition_record_t *partition, int32_t node_id, past_t past)
{
    return past == WIPED ? !kf_ids_have(partition->blank, node_id)
                         : past == CRASHED
                               && (kf_ids_have(partition->isr, node_id)
                                   || kf_ids_have(partition->elr, node_id));
}

/* False if the entry had no room for a partition that overrates the node. */
static bool
restart_replicas(kf_ruling_t *ruling, int32_t node_id, past_t past)
{
    kf_sketch_t sketch;

    KF_EACH (topic, ruling->image->topics) {
        for (int32_t i = 0; i < topic->record->partitions.count; i++) {
            const kf_partition_record_t *partition = kf_topic_partition(topic, i);

            if (!kf_ids_have(partition->replicas, node_id)) {
                continue;
            }

            kf_sketch_open(&sketch, topic, i);

            if (past == WIPED) {
                kf_sketch_note_wipe(&sketch, node_id);
            } else if (past == CRASHED) {
                kf_sketch_note_crash(&sketch, node_id);
            }

            /* A leader's new zone knows nothing of what its followers have fetched. */
            sketch.new_leader_epoch =
                partition->leader == node_id && partition->replicas.count > 1;
            kf_sketch_settle(ruling, &sketch, false);

            if (!kf_sketch_close(ruling, &sketch)
                && overrates(partition, node_id, past)) {
                return false;
            }
        }
    }

    return true;
}

/* The new run must wait until no partition overrates it.  The old one is fenced first. */
static void
restart_in_steps(kf_ruling_t *ruling, kf_node_record_t old, past_t past)
{
    kf_ruling_finish(ruling);
    ruling->decision->change = (kf_change_t){0};
    *ruling = (kf_ruling_t){ruling->situation,    ruling->image,
                            ruling->arena,        ruling->decision,
                            ruling->image->nodes, .no_memory = ruling->no_memory};

    if (kf_image_node(ruling->image, old.node_id) != NULL) {
        old.fenced = old.stopping = true;
        amend_node(ruling, old);
    }

    restart_replicas(ruling, old.node_id, past);
    ruling->decision->unfinished = true;
}

static void
register_run(kf_ruling_t *ruling, const kf_registration_t *registration,
             kf_node_record_t node)
{
    const kf_image_t       *image = ruling->image;
    kf_change_t            *change = &ruling->decision->change;
    const kf_node_record_t *known = kf_image_node(image, node.node_id);
    bool                    alone = image->nodes.count == (known != NULL);

    known = known ? known : kf_image_retired_node(image, node.node_id);

    /* Without proof of a clean stop it may have lost records that clients have seen. */
    past_t past = known == NULL ? STOPPED_CLEANLY
                  : !kf_uuid_equal(known->directory_id, node.directory_id) ? WIPED
                  : kf_uuid_equal(known->run_id, registration->clean_run_id)
                      ? STOPPED_CLEANLY
                      : CRASHED;

    if (known != NULL && registration->log_unproven) {
        change->next_producer_id = image->next_producer_id + PRODUCER_ID_LEAP;
    }

    if (kf_uuid_is_zero(image->catalog.secret)) {
        change->secret = registration->secret;
    }

    /* In a cluster that never had another node, one flag says it for all partitions. */
    bool single = alone && image->retired.count == 0;

    change->cluster_id = registration->cluster_id;
    node.fenced = !alone && !registration->caught_up;
    node.unclean = single && past != STOPPED_CLEANLY;
    put_node(ruling, node);

    if (known == NULL) {
        kf_let_internal_topics_grow(ruling);

    } else if (!single && !restart_replicas(ruling, node.node_id, past)) {
        restart_in_steps(ruling, *known, past);
    }
}

static void
refuse(kf_ruling_t *ruling, kf_error_t error, const char *message)
{
    ruling->decision->outcome.error_code = error;
    ruling->decision->outcome.message = kf_str(message);
}

void
kf_decide_registration(kf_ruling_t *ruling, const kf_registration_t *registration)
{
    const kf_image_t       *image = ruling->image;
    const kf_node_record_t *known = kf_image_node(image, registration->node_id);
    const kf_node_record_t *owner =
        kf_member_node(image, kf_raft_id(registration->directory_id));
    kf_str_t rack = registration->rack.len > 0 ? registration->rack : KF_NULL_STR;

    if (!kf_uuid_is_zero(image->cluster_id)
        && !kf_uuid_equal(image->cluster_id, registration->cluster_id)) {
        refuse(ruling, KF_INCONSISTENT_CLUSTER_ID,
               "its metadata log is another cluster's; restore the whole directory "
               "from one backup");

    } else if (registration->node_id < 0 || rack.len > KF_MAX_RACK_LEN) {
        refuse(ruling, KF_INVALID_REQUEST,
               "its node id is negative, or its rack is longer than 255 bytes");

    } else if (owner != NULL && owner != known) {
        refuse(ruling, KF_DUPLICATE_BROKER_REGISTRATION,
               "its data directory is a copy of another node's; give it an empty one");

    } else if (kf_image_is_retired(image, registration->node_id, registration->run_id)) {
        refuse(ruling, KF_BROKER_ID_NOT_REGISTERED,
               "it was unregistered; to bring it back, stop and start its nginx");

    } else if (known == NULL || !kf_uuid_equal(known->run_id, registration->run_id)) {
        register_run(
            ruling, registration,
            (kf_node_record_t){.node_id = registration->node_id,
                               .run_id = registration->run_id,
                               .directory_id = registration->directory_id,
                               .rack = rack,
                               .max_replicas = registration->max_replicas,
                               .max_image_bytes = registration->max_image_bytes});

    } else if (kf_str_compare(known->rack, rack) != 0) {
        kf_node_record_t node = *known;

        node.rack = rack;
        amend_node(ruling, node);
    }
}

/* The node, if that is the run which is registered. */
static const kf_node_record_t *
find_run(const kf_ruling_t *ruling, const kf_node_run_t *run)
{
    const kf_node_record_t *node = kf_ruling_node(ruling, run->node_id);

    return node != NULL && kf_uuid_equal(node->run_id, run->run_id) ? node : NULL;
}

void
kf_decide_departures(kf_ruling_t *ruling, kf_node_run_array_t runs)
{
    KF_EACH (run, runs) {
        const kf_node_record_t *known = find_run(ruling, run);

        if (known != NULL && !known->stopping && ruling->nodes.count > 1) {
            kf_node_record_t node = *known;

            node.fenced = node.stopping = true;
            amend_node(ruling, node);
        }
    }

    settle_all(ruling, false);
    ruling->decision->unfinished = ruling->entry_full;
}

static kf_verdict_t
retire(kf_ruling_t *ruling, const kf_node_run_t *run)
{
    const kf_node_record_t *known = find_run(ruling, run);

    if (known == NULL) {
        return kf_image_is_retired(ruling->image, run->node_id, run->run_id)
                   ? (kf_verdict_t){0}
                   : kf_refusal(KF_BROKER_ID_NOT_REGISTERED,
                                "that broker is not registered, or has just restarted");
    }

    kf_node_record_t node = *known;
    int32_t          others = 0;

    KF_EACH (other, ruling->nodes) {
        others += other->node_id != node.node_id && !other->fenced;
    }

    /* Each node is a controller too. */
    if (others == 0) {
        return kf_refusal(KF_INVALID_REQUEST,
                          "no other broker is running, so the cluster would end with it");
    }

    if (take_out(ruling, node.node_id)) {
        *KF_PUSH(ruling->decision->change.retired_nodes) = node;
    }

    return (kf_verdict_t){0};
}

void
kf_decide_doomed_nodes(kf_ruling_t *ruling, kf_node_run_array_t runs)
{
    if (!kf_ruling_verdicts(ruling, runs.count)) {
        return;
    }

    KF_EACH (run, runs) {
        *KF_PUSH(ruling->decision->outcome.verdicts) = retire(ruling, run);
    }

    settle_all(ruling, false);
}

static bool
should_be_fenced(const kf_ruling_t *ruling, const kf_node_record_t *node)
{
    const kf_situation_t *s = ruling->situation;
    int64_t               since_ms = s->now_ms - s->config->broker_session_timeout_ms;

    if (node->stopping || ruling->nodes.count == 1) {
        return node->stopping;
    }

    KF_EACH (pulse, s->pulses) {
        if (pulse->node_id == node->node_id && kf_uuid_equal(pulse->run_id, node->run_id)
            && pulse->heard_ms >= since_ms) {
            return node->fenced && pulse->applied_index < node->broker_epoch;
        }
    }

    return node->fenced || s->leading_since_ms < since_ms;
}

void
kf_decide_housekeeping(kf_ruling_t *ruling)
{
    const kf_situation_t *s = ruling->situation;
    bool rebalance = s->rebalance && s->config->auto_leader_rebalance_enable;

    KF_EACH (known, ruling->image->nodes) {
        if (should_be_fenced(ruling, known) != known->fenced) {
            kf_node_record_t node = *known;

            node.fenced = !node.fenced;
            amend_node(ruling, node);
        }
    }

    if (ruling->decision->changes || s->thorough || rebalance) {
        settle_all(ruling, rebalance);

        /* With nothing else to do, so that it sees the nodes and partitions as they are.
         */
        if (!ruling->decision->changes) {
            kf_grow_internal_topics(ruling);
        }

        ruling->decision->unfinished = ruling->entry_full;
    }
}
