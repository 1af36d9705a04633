#include "controller/decide_private.h"

#include "protocol/schema_tables.h"
#include "controller/commands.def"
#include "protocol/schema_end.h"

void *
kf_ruling_alloc(kf_ruling_t *ruling, size_t count, size_t size)
{
    void *items = kf_arena_alloc(ruling->arena, count, size);

    ruling->no_memory |= items == NULL;

    return items;
}

const kf_node_record_t *
kf_ruling_node(const kf_ruling_t *ruling, int32_t node_id)
{
    KF_EACH (node, ruling->nodes) {
        if (node->node_id == node_id) {
            return node;
        }
    }

    return NULL;
}

bool
kf_ruling_is_unfenced(const kf_ruling_t *ruling, int32_t node_id)
{
    const kf_node_record_t *node = kf_ruling_node(ruling, node_id);

    return node != NULL && !node->fenced;
}

bool
kf_ruling_verdicts(kf_ruling_t *ruling, int32_t count)
{
    kf_outcome_t *outcome = &ruling->decision->outcome;

    if (count > KF_MAX_PARTITIONS_PER_COMMAND) {
        outcome->error_code = KF_POLICY_VIOLATION;
        outcome->message =
            kf_arena_format(ruling->arena, "one request may change %d partitions at most",
                            KF_MAX_PARTITIONS_PER_COMMAND);
        return false;
    }

    return KF_RULING_RESERVE(ruling, outcome->verdicts, count);
}

static void
grant_producer_ids(const kf_image_t *image, kf_decision_t *decision)
{
    decision->outcome.first_producer_id = image->next_producer_id;
    decision->change.next_producer_id = image->next_producer_id + KF_PRODUCER_ID_BLOCK;
    decision->changes = true;
}

static void
remove_topics(const kf_image_t *image, kf_uuid_array_t ids, kf_decision_t *decision)
{
    KF_EACH (id, ids) {
        decision->change.removed_topics = ids;
        decision->changes |= kf_image_topic_by_id(image, *id) != NULL;
    }
}

static bool
edits_catalog(const kf_command_t *command)
{
    return command->acls.count > 0 || command->doomed_acls.count > 0
           || command->credentials.count > 0 || command->doomed_credentials.count > 0
           || command->quota_edits.count > 0;
}

static void
dispatch(kf_ruling_t *ruling, const kf_command_t *command)
{
    if (command->housekeeping) {
        kf_decide_housekeeping(ruling);
    } else if (command->registrations.count > 0) {
        kf_decide_registration(ruling, command->registrations.items);
    } else if (command->departures.count > 0) {
        kf_decide_departures(ruling, command->departures);
    } else if (command->doomed_nodes.count > 0) {
        kf_decide_doomed_nodes(ruling, command->doomed_nodes);
    } else if (command->isr_changes.count > 0) {
        kf_decide_isr_changes(ruling, command->isr_changes);
    } else if (command->withdrawals.count > 0) {
        kf_decide_withdrawals(ruling, command->withdrawals);
    } else if (command->elections.count > 0) {
        kf_decide_elections(ruling, command->elections);
    } else if (command->reassignments.count > 0) {
        kf_decide_reassignments(ruling, command->reassignments);
    } else if (command->wants_producer_ids) {
        grant_producer_ids(ruling->image, ruling->decision);
    } else if (command->new_topics.count > 0) {
        kf_decide_new_topics(ruling, command->new_topics);
    } else if (command->growths.count > 0) {
        kf_decide_growths(ruling, command->growths);
    } else if (command->alterations.count > 0) {
        kf_decide_alterations(ruling, command->alterations);
    } else if (edits_catalog(command)) {
        kf_decide_catalog(ruling, command);
    } else {
        remove_topics(ruling->image, command->doomed_topics, ruling->decision);
    }
}

bool
kf_decide(const kf_situation_t *situation, const kf_command_t *command, kf_arena_t *arena,
          kf_decision_t *decision)
{
    const kf_image_t *image = situation->image;
    kf_change_t      *change = &decision->change;
    kf_ruling_t       ruling = {situation, image, arena, decision, .nodes = image->nodes};

    *decision =
        (kf_decision_t){.outcome.index = image->index, .outcome.term = situation->term};

    dispatch(&ruling, command);
    kf_ruling_finish(&ruling);

    change->reader_version = MAX(change->reader_version, kf_change_reader(change));
    decision->changes &= !command->validate_only;

    return !ruling.no_memory;
}

kf_verdict_t
kf_outcome_verdict(const kf_outcome_t *outcome, int32_t index)
{
    return outcome->error_code
               ? (kf_verdict_t){outcome->error_code, .message = outcome->message}
               : outcome->verdicts.items[index];
}
