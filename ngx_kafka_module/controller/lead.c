/*
 * A leader's own business comes before the queue: registrations, members, housekeeping.
 *
 * A turn takes the image once.  The quorum's thread may publish another at any time, and
 * taking that would free the first.
 */

#include "base/report.h"
#include "controller/controller.h"

#define HOUSEKEEPING_MS 50
#define THOROUGH_MS     1000
#define MEMBERSHIP_MS   100   /* between two tries that change nothing */
#define REFUSAL_MS      60000 /* before the same one is logged again */

static size_t
take_pulses(kf_controller_t *controller, const kf_image_t *image, kf_pulse_t *pulses)
{
    const kf_node_options_t *options = &controller->node->options;
    size_t                   count = 0;

    pulses[count++] = (kf_pulse_t){options->node_id, kf_zone_run_id(options->zone),
                                   image->index, kf_now_ms()};

    KF_EACH (fellow, controller->fellows.all) {
        const kf_card_t *card = &fellow->channel.card;

        if (fellow->awake_ms != 0) {
            pulses[count++] = (kf_pulse_t){fellow->channel.peer->node_id, card->run_id,
                                           card->applied_index, fellow->awake_ms};
        }
    }

    return count;
}

static void
report_nodes(const kf_node_t *node, const kf_image_t *image, const kf_change_t *change)
{
    KF_EACH (next, change->nodes) {
        const kf_node_record_t *last = kf_image_node(image, next->node_id);
        bool lost = last != NULL && !last->fenced && next->fenced && !next->stopping
                    && kf_uuid_equal(last->run_id, next->run_id);

        kf_report(
            lost ? KF_WARN : KF_NOTICE, "broker \"%s\": node %d %s", node->options.name,
            next->node_id,
            lost ? "is fenced, since it has been silent for broker.session.timeout.ms"
            : next->stopping ? "is stopping, and hands its partitions over"
            : next->fenced   ? "has registered, and is catching up"
                             : "is in service");
    }
}

/* Decides, and proposes the change if there is one.  False if it could do neither. */
static bool
consider(kf_controller_t *controller, const kf_image_t *image,
         const kf_command_t *command, kf_arena_t *arena)
{
    const kf_node_options_t *options = &controller->node->options;
    const kf_agenda_t       *agenda = &controller->agenda;
    kf_decision_t           *decision = &controller->decision;
    bool                     clustered = kf_node_is_clustered(controller->node);
    kf_pulse_t               pulses[KF_MAX_PEERS];
    kf_encoded_t             entry;
    kf_situation_t           situation = {
                  .image = image,
                  .config = image->config,
                  .max_partitions = options->zone->head_count,
                  .max_image_bytes = options->zone->max_image_bytes,
                  .term = controller->term,
                  .configured = options->config,
                  .wall_ms = kf_wall_ms(),
                  .now_ms = kf_now_ms(),
                  .leading_since_ms = agenda->leading_since_ms,
                  .peer_count = options->peers.count,
                  .pulses = {pulses, .count = (int32_t) take_pulses(controller, image, pulses)},
                  .thorough = image->index != agenda->kept_index
                              || (clustered && kf_now_ms() >= agenda->thorough_ms),
                  .rebalance = kf_now_ms() >= agenda->rebalance_ms};

    /* A decision on an image that could not be refreshed might give out ids twice. */
    if (image->index != controller->committed_index
        || !kf_decide(&situation, command, arena, decision)) {
        return false;
    }

    controller->proposing =
        decision->changes
        && kf_change_encode(arena, &decision->change, KF_IMAGE_ON_DISK, &entry)
        && kf_quorum_propose(controller->quorum, entry.bytes, entry.len);

    if (controller->proposing && clustered) {
        report_nodes(controller->node, image, &decision->change);
    }

    return controller->proposing || !decision->changes;
}

/* NULL, or why it is refused; such messages are static. */
static const char *
enrol(kf_controller_t *controller, const kf_image_t *image, const kf_card_t *card)
{
    bool              own = card->node_id == controller->node->options.node_id;
    kf_arena_t        arena = {.limit = SIZE_MAX};
    kf_registration_t registration = {.node_id = card->node_id,
                                      .cluster_id = card->cluster_id,
                                      .directory_id = card->directory_id,
                                      .run_id = card->run_id,
                                      .clean_run_id = card->clean_run_id,
                                      .log_unproven =
                                          own && controller->replica.noted_revision == 0,
                                      .secret = kf_uuid_random(),
                                      .rack = card->rack,
                                      .caught_up = own,
                                      .max_replicas = card->max_replicas,
                                      .max_image_bytes = card->max_image_bytes};
    kf_command_t      command = {.registrations = {.items = &registration, .count = 1}};
    bool refused = consider(controller, image, &command, &arena) && !controller->proposing
                   && controller->decision.outcome.error_code != KF_NONE;

    kf_arena_free(&arena);

    return refused ? controller->decision.outcome.message.data : NULL;
}

static bool
is_enrolled(const kf_image_t *image, const kf_card_t *card)
{
    const kf_node_record_t *known = kf_image_node(image, card->node_id);

    return known ? kf_uuid_equal(known->run_id, card->run_id)
                       && kf_str_compare(known->rack, card->rack) == 0
                 : kf_image_is_retired(image, card->node_id, card->run_id);
}

/* A card from before this leader's time may be older than the registration in the log. */
static void
enrol_fellows(kf_controller_t *controller, const kf_image_t *image)
{
    KF_EACH (fellow, controller->fellows.all) {
        const kf_card_t *card = &fellow->channel.card;
        const char      *problem;

        if (!controller->proposing && fellow->channel.ready && card->is_awake
            && fellow->channel.asked_ms >= controller->agenda.leading_since_ms
            && !is_enrolled(image, card)
            && !kf_uuid_equal(card->run_id, fellow->refused_run_id)
            && (problem = enrol(controller, image, card)) != NULL) {
            fellow->refused_run_id = card->run_id;
            kf_report(KF_ERROR, "broker \"%s\" cannot register node %d: %s",
                      controller->node->options.name, card->node_id, problem);
        }
    }
}

static void
adjust_members(kf_controller_t *controller, const kf_image_t *image)
{
    kf_quorum_members_t members;

    kf_quorum_members(controller->quorum, &members);

    kf_role_change_t step = kf_membership_step(image, &members);

    controller->agenda.membership_ms = kf_now_ms() + MEMBERSHIP_MS;
    controller->proposing =
        step.raft_id != 0
        && kf_quorum_assign(controller->quorum, step.raft_id, step.role);
}

static void
keep_house(kf_controller_t *controller, const kf_image_t *image)
{
    kf_agenda_t *agenda = &controller->agenda;
    kf_arena_t   arena = {.limit = SIZE_MAX};
    int64_t      now_ms = kf_now_ms();

    /* After a change it runs again, until it has nothing to do. */
    if (consider(controller, image, &(kf_command_t){.housekeeping = true}, &arena)
        && !controller->proposing) {
        agenda->kept_index = image->index;
        agenda->housekeeping_ms = now_ms + HOUSEKEEPING_MS;
        agenda->thorough_ms =
            now_ms >= agenda->thorough_ms ? now_ms + THOROUGH_MS : agenda->thorough_ms;

        if (now_ms >= agenda->rebalance_ms) {
            agenda->rebalance_ms =
                now_ms + 1000 * image->config->leader_imbalance_check_interval_seconds;
        }
    }

    kf_arena_free(&arena);
}

static bool
describe_members(kf_controller_t *controller, const kf_image_t *image, kf_arena_t *arena,
                 kf_outcome_t *outcome)
{
    kf_quorum_members_t all;

    kf_quorum_members(controller->quorum, &all);
    outcome->leader = controller->node->options.node_id;
    outcome->members.items = kf_arena_alloc(arena, all.count, sizeof(kf_raft_member_t));

    if (outcome->members.items == NULL) {
        return false;
    }

    KF_EACH (node, image->nodes) {
        for (const kf_quorum_member_t *m = all.members; m < all.members + all.count;
             m++) {
            if (kf_member_node(image, m->raft_id) == node) {
                *KF_PUSH(outcome->members) = (kf_raft_member_t){
                    node->node_id,
                    node->directory_id,
                    m->role == KF_ROLE_VOTER,
                    m->heard_ago_ms < 0 ? -1 : (int64_t) m->match_index,
                    m->heard_ago_ms < 0 ? -1 : kf_wall_ms() - m->heard_ago_ms,
                    m->caught_up_ago_ms < 0 ? -1 : kf_wall_ms() - m->caught_up_ago_ms};
            }
        }
    }

    return true;
}

/* The client is told why, but the remedy is the operator's. */
static void
report_refusal(kf_controller_t *controller, const kf_outcome_t *outcome)
{
    kf_str_t why =
        outcome->error_code == KF_POLICY_VIOLATION ? outcome->message : KF_NULL_STR;

    KF_EACH (verdict, outcome->verdicts) {
        why = verdict->error_code == KF_POLICY_VIOLATION ? verdict->message : why;
    }

    uint32_t sum = why.len ? kf_crc32c(0, why.data, why.len) : 0;

    if (why.len > 0
        && (sum != controller->agenda.refusal
            || kf_now_ms() >= controller->agenda.quiet_until_ms)) {
        controller->agenda.refusal = sum;
        controller->agenda.quiet_until_ms = kf_now_ms() + REFUSAL_MS;
        kf_report(KF_ERROR, "broker \"%s\" refuses a change: %.*s",
                  controller->node->options.name, KF_STR_ARGS(why));
    }
}

static void
take_letter(kf_controller_t *controller, const kf_image_t *image, kf_letter_t *letter)
{
    const kf_command_t *command = letter->question;
    kf_outcome_t       *outcome = &controller->decision.outcome;

    if (!consider(controller, image, command, &letter->arena)
        || (command->wants_members
            && !describe_members(controller, image, &letter->arena, outcome))) {
        kf_controller_turn_away(letter, "the controller could not take the change");
        return;
    }

    /* The worker that asked names the topics. */
    if (command->new_topics.count == 0) {
        report_refusal(controller, outcome);
    }

    if (controller->proposing) {
        controller->letter = letter;
    } else {
        kf_letter_answer(letter, &kf_outcome_schema, outcome);
    }
}

void
kf_controller_begin_leading(kf_controller_t *controller)
{
    const kf_broker_config_t *config = controller->node->options.config;

    controller->leading = true;
    controller->reported_leaderless = false;
    controller->agenda = (kf_agenda_t){
        .leading_since_ms = kf_now_ms(),
        .rebalance_ms =
            kf_now_ms() + 1000 * config->leader_imbalance_check_interval_seconds};

    KF_EACH (fellow, controller->fellows.all) {
        kf_channel_greet(&fellow->channel);
    }
}

void
kf_controller_lead(kf_controller_t *controller)
{
    const kf_image_t *image = kf_node_image(controller->node);
    kf_card_t         own = kf_own_card(controller->node);
    kf_letter_t      *letter;
    const char       *problem;

    /* Another node leads, as the next event will say.  The queue is for that one. */
    if (image->index > controller->committed_index) {
        return;
    }

    if (!is_enrolled(image, &own)) {
        if ((problem = enrol(controller, image, &own)) != NULL) {
            controller->replica.hopeless = true;
            kf_controller_break_down(controller, problem);
        }

        if (problem != NULL || controller->proposing
            || !kf_node_registered(controller->node, image)) {
            return;
        }
    }

    kf_controller_mend(controller);
    enrol_fellows(controller, image);

    if (!controller->proposing && kf_now_ms() >= controller->agenda.housekeeping_ms) {
        keep_house(controller, image);
    }

    if (!controller->proposing && kf_now_ms() >= controller->agenda.membership_ms) {
        adjust_members(controller, image);
    }

    while (!controller->proposing && (letter = kf_controller_next_letter(controller))) {
        take_letter(controller, image, letter);
    }
}
