/* The ISRs that leaders propose, replicas that fail, and elections that are asked for. */

#include "controller/decide_private.h"

static kf_verdict_t
check_proposer(const kf_ruling_t *ruling, const kf_isr_change_t *change,
               const kf_partition_record_t *partition)
{
    const kf_node_record_t *leader = kf_ruling_node(ruling, change->leader);

    if (leader == NULL || leader->broker_epoch != change->broker_epoch) {
        return kf_refusal(KF_STALE_BROKER_EPOCH, NULL);
    }

    if (change->leader != partition->leader
        || change->leader_epoch != partition->leader_epoch) {
        return kf_refusal(KF_FENCED_LEADER_EPOCH, NULL);
    }

    return kf_refusal(change->partition_epoch == partition->partition_epoch
                          ? KF_NONE
                          : KF_INVALID_UPDATE_VERSION,
                      NULL);
}

/* False unless they are replicas, each named once, with the leader among them. */
static bool
list_members(const kf_isr_change_t *change, const kf_partition_record_t *partition,
             kf_int32_array_t *members)
{
    KF_EACH (member, change->isr) {
        if (!kf_ids_have(partition->replicas, member->node_id)
            || kf_ids_have(*members, member->node_id)) {
            return false;
        }

        kf_ids_add(members, member->node_id);
    }

    return kf_ids_have(*members, partition->leader);
}

static bool
all_may_join(const kf_ruling_t *ruling, const kf_isr_change_t *change,
             const kf_partition_record_t *partition)
{
    KF_EACH (member, change->isr) {
        const kf_node_record_t *node = kf_ruling_node(ruling, member->node_id);

        if (!kf_ids_have(partition->isr, member->node_id)
            && (node == NULL || node->fenced
                || node->broker_epoch != member->broker_epoch)) {
            return false;
        }
    }

    return true;
}

static void
replace_isr(kf_sketch_t *sketch, kf_int32_array_t members)
{
    KF_EACH (id, sketch->old->isr) {
        if (!kf_ids_have(members, *id)) {
            kf_ids_remove(&sketch->next.isr, *id);
            kf_ids_add(&sketch->next.elr, *id);
        }
    }

    KF_EACH (id, members) {
        if (!kf_ids_have(sketch->old->isr, *id)) {
            kf_sketch_admit(sketch, *id);
        }
    }
}

static kf_verdict_t
change_isr(kf_ruling_t *ruling, const kf_isr_change_t *change)
{
    kf_int32_array_t members = {.items = (int32_t[KF_MAX_REPLICAS]){0}};
    kf_sketch_t      sketch;
    kf_verdict_t     verdict =
        kf_sketch_find(ruling, &sketch, change->topic_id, change->partition);

    verdict = verdict.error_code ? verdict : check_proposer(ruling, change, sketch.old);

    if (verdict.error_code != KF_NONE) {
        return verdict;
    }

    if (!list_members(change, sketch.old, &members)) {
        return kf_refusal(KF_INVALID_REQUEST,
                          "an ISR is the leader and other replicas, each named once");
    }

    if (all_may_join(ruling, change, sketch.old)) {
        replace_isr(&sketch, members);
    } else {
        verdict.error_code = KF_INELIGIBLE_REPLICA;
    }

    /* After a refusal the leader stops waiting for who would join: no copy may pass. */
    sketch.new_partition_epoch = true;
    kf_sketch_settle(ruling, &sketch, false);
    kf_sketch_close(ruling, &sketch);

    return verdict;
}

void
kf_decide_isr_changes(kf_ruling_t *ruling, kf_isr_change_array_t changes)
{
    if (kf_ruling_verdicts(ruling, changes.count)) {
        KF_EACH (change, changes) {
            *KF_PUSH(ruling->decision->outcome.verdicts) = change_isr(ruling, change);
        }
    }
}

bool
kf_may_withdraw(const kf_image_t *image, const kf_partition_record_t *partition,
                int32_t node_id)
{
    KF_EACH (id, partition->replicas) {
        if (*id != node_id && kf_image_is_unfenced(image, *id)
            && (kf_ids_have(partition->isr, *id) || kf_ids_have(partition->elr, *id))) {
            return kf_ids_have(partition->isr, node_id);
        }
    }

    return false;
}

void
kf_decide_withdrawals(kf_ruling_t *ruling, kf_withdrawal_array_t withdrawals)
{
    kf_sketch_t sketch;

    KF_EACH (it, withdrawals) {
        if (kf_sketch_find(ruling, &sketch, it->topic_id, it->partition).error_code
                == KF_NONE
            && sketch.old->partition_epoch == it->partition_epoch
            && kf_may_withdraw(ruling->image, sketch.old, it->node_id)) {
            kf_sketch_note_crash(&sketch, it->node_id);
            kf_sketch_settle(ruling, &sketch, false);
            kf_sketch_close(ruling, &sketch);
        }
    }
}

static kf_verdict_t
hold_election(kf_ruling_t *ruling, const kf_election_t *election)
{
    kf_sketch_t  sketch;
    kf_verdict_t verdict =
        kf_sketch_find(ruling, &sketch, election->topic_id, election->partition);

    if (verdict.error_code != KF_NONE) {
        return verdict;
    }

    if (!kf_election_is_needed(sketch.old, election->unclean)) {
        return kf_refusal(KF_ELECTION_NOT_NEEDED, NULL);
    }

    int32_t preferred = sketch.old->replicas.items[0];

    kf_sketch_settle(ruling, &sketch, election->unclean);

    if (election->unclean && sketch.next.leader == KF_NO_LEADER) {
        return kf_refusal(KF_ELIGIBLE_LEADERS_NOT_AVAILABLE, "no replica is running");
    }

    if (!election->unclean) {
        if (!kf_ids_have(sketch.next.isr, preferred)) {
            return kf_refusal(KF_PREFERRED_LEADER_NOT_AVAILABLE,
                              "the first replica is not in sync");
        }

        sketch.next.leader = preferred;
    }

    kf_sketch_close(ruling, &sketch);

    return verdict;
}

void
kf_decide_elections(kf_ruling_t *ruling, kf_election_array_t elections)
{
    if (kf_ruling_verdicts(ruling, elections.count)) {
        KF_EACH (election, elections) {
            *KF_PUSH(ruling->decision->outcome.verdicts) =
                hold_election(ruling, election);
        }
    }
}
