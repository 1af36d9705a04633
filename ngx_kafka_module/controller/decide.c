#include "controller/decide.h"

#include "protocol/schema_tables.h"
#include "controller/commands.def"
#include "protocol/schema_end.h"

/* Past any ids that a lost part of the log may have granted. */
#define PRODUCER_ID_LEAP (KF_PRODUCER_ID_BLOCK * 1000000LL)

static bool
decide_registration(const kf_image_t *image, const kf_registration_t *registration,
                    kf_arena_t *arena, kf_decision_t *decision)
{
    const kf_node_record_t *known = kf_image_node(image, registration->node_id);
    kf_node_record_t       *node = kf_arena_alloc(arena, 1, sizeof(*node));

    if (node == NULL) {
        return false;
    }

    if (!kf_uuid_is_zero(image->cluster_id)
        && !kf_uuid_equal(image->cluster_id, registration->cluster_id)) {
        decision->outcome.error_code = KF_INCONSISTENT_CLUSTER_ID;
        decision->outcome.message =
            kf_str("its metadata log is another cluster's; restore the whole directory "
                   "from one backup");
        return true;
    }

    /* Without proof of a clean stop it may have lost records that clients have seen. */
    *node = (kf_node_record_t){
        .node_id = registration->node_id,
        .run_id = registration->run_id,
        .directory_id = registration->directory_id,
        .unclean =
            known != NULL
            && !(kf_uuid_equal(known->run_id, registration->clean_run_id)
                 && kf_uuid_equal(known->directory_id, registration->directory_id))};

    if (known != NULL && registration->log_unproven) {
        decision->change.next_producer_id = image->next_producer_id + PRODUCER_ID_LEAP;
    }

    if (kf_uuid_is_zero(image->catalog.secret)) {
        decision->change.secret = registration->secret;
    }

    decision->change.cluster_id = registration->cluster_id;
    decision->change.nodes = (kf_node_record_array_t){.items = node, .count = 1};
    decision->changes = true;

    return true;
}

bool
kf_decide(const kf_situation_t *situation, const kf_command_t *command, kf_arena_t *arena,
          kf_decision_t *decision)
{
    const kf_image_t *image = situation->image;

    *decision =
        (kf_decision_t){.outcome.index = image->index, .outcome.term = situation->term};

    if (command->registrations.count > 0) {
        return decide_registration(image, command->registrations.items, arena, decision);
    }

    if (command->wants_producer_ids) {
        decision->outcome.first_producer_id = image->next_producer_id;
        decision->change.next_producer_id =
            image->next_producer_id + KF_PRODUCER_ID_BLOCK;
        decision->changes = true;
        return true;
    }

    if (command->growths.count > 0) {
        return kf_decide_growths(situation, command, arena, decision);
    }

    if (command->alterations.count > 0) {
        return kf_decide_alterations(situation, command, arena, decision);
    }

    if (command->acls.count > 0 || command->doomed_acls.count > 0
        || command->credentials.count > 0 || command->doomed_credentials.count > 0
        || command->quota_edits.count > 0) {
        return kf_decide_catalog(situation, command, arena, decision);
    }

    KF_EACH (id, command->doomed_topics) {
        decision->change.removed_topics = command->doomed_topics;
        decision->changes |= kf_image_topic_by_id(image, *id) != NULL;
    }

    return command->new_topics.count == 0
           || kf_decide_new_topics(situation, command, arena, decision);
}

kf_verdict_t
kf_outcome_verdict(const kf_outcome_t *outcome, int32_t index)
{
    return outcome->error_code
               ? (kf_verdict_t){outcome->error_code, .message = outcome->message}
               : outcome->verdicts.items[index];
}
