#include "controller/controller.h"

#include "base/report.h"

#define RESTART_MS  1000
#define MAX_WAITING 4096

static void
answer(kf_letter_t *letter, kf_outcome_t outcome)
{
    kf_letter_answer(letter, &kf_outcome_schema, &outcome);
}

static void
turn_away(kf_letter_t *letter, const char *problem)
{
    answer(letter, (kf_outcome_t){.error_code = KF_REQUEST_TIMED_OUT,
                                  .message = kf_str(problem)});
}

static kf_letter_t *
next_letter(kf_controller_t *controller)
{
    kf_letter_t *letter = STAILQ_FIRST(&controller->waiting);

    if (letter != NULL) {
        STAILQ_REMOVE_HEAD(&controller->waiting, link);
        controller->waiting_count--;
    }

    return letter;
}

/* A lasting problem is logged once, however often the quorum is tried again. */
static void
break_down(kf_controller_t *controller, const char *problem)
{
    const kf_node_options_t *options = &controller->node->options;

    uint32_t sum = kf_crc32c(options->generation, problem, strlen(problem));

    if (atomic_exchange(&options->zone->shared->reported_problem, sum) != sum) {
        kf_report(KF_ERROR, "broker \"%s\" cannot use \"%s\": %s", options->name,
                  options->path, problem);
    }

    controller->broken = true;

    controller->leading = false;
    controller->restart_ms =
        controller->replica.hopeless ? INT64_MAX : kf_now_ms() + RESTART_MS;

    if (controller->quorum != NULL) {
        kf_quorum_stop(controller->quorum);
    }
}

/* Decides, and proposes the change if there is one.  False if it could do neither. */
static bool
consider(kf_controller_t *controller, const kf_command_t *command, kf_arena_t *arena)
{
    const kf_node_options_t *options = &controller->node->options;
    const kf_image_t        *image = kf_node_image(controller->node);
    kf_situation_t           situation = {image,
                                          image->config,
                                          options->zone->head_count,
                                          options->zone->max_image_bytes,
                                          controller->term,
                                          .configured = options->config};
    kf_decision_t           *decision = &controller->decision;
    kf_encoded_t             entry;

    /* A decision on an image that could not be refreshed might give out ids twice. */
    if (situation.image->index != controller->committed_index
        || !kf_decide(&situation, command, arena, decision)) {
        return false;
    }

    controller->proposing =
        decision->changes
        && kf_change_encode(arena, &decision->change, KF_IMAGE_ON_DISK, &entry)
        && kf_quorum_propose(controller->quorum, entry.bytes, entry.len);

    return controller->proposing || !decision->changes;
}

static void
register_node(kf_controller_t *controller)
{
    const kf_replica_t *replica = &controller->replica;
    kf_arena_t          arena = {.limit = SIZE_MAX};
    kf_registration_t   registration = {.node_id = controller->node->options.node_id,
                                        .cluster_id = replica->identity.cluster_id,
                                        .directory_id = replica->identity.directory_id,
                                        .run_id =
                                            kf_zone_run_id(controller->node->options.zone),
                                        .clean_run_id = replica->clean_run_id,
                                        .log_unproven = replica->noted_revision == 0,
                                        .secret = kf_uuid_random()};
    kf_command_t        command = {.registrations = {.items = &registration, .count = 1}};

    /* The messages of a refused registration are static. */
    if (consider(controller, &command, &arena) && !controller->proposing) {
        controller->replica.hopeless = true;
        break_down(controller, controller->decision.outcome.message.data);
    }

    kf_arena_free(&arena);
}

static void
advance(kf_controller_t *controller)
{
    kf_node_t   *node = controller->node;
    kf_letter_t *letter;

    /* After a reload, decisions are for the new configuration to make. */
    if (controller->retiring || controller->proposing || kf_node_has_successor(node)) {
        return;
    }

    if (!controller->leading) {
        while (controller->broken && (letter = next_letter(controller)) != NULL) {
            turn_away(letter,
                      "the metadata log cannot be written; see nginx's error log");
        }

        return;
    }

    if (!kf_node_registered(node, kf_node_image(node))) {
        register_node(controller);
        return;
    }

    if (controller->broken) {
        kf_report(KF_NOTICE, "broker \"%s\" can use \"%s\" again", node->options.name,
                  node->options.path);
        controller->broken = false;
        node->options.zone->shared->reported_problem = 0;
    }

    while (!controller->proposing && (letter = next_letter(controller)) != NULL) {
        if (!consider(controller, letter->question, &letter->arena)) {
            turn_away(letter, "the controller could not take the change");

        } else if (controller->proposing) {
            controller->letter = letter;

        } else {
            answer(letter, controller->decision.outcome);
        }
    }
}

static void
deliver(kf_desk_t *desk, kf_letter_t *letter)
{
    kf_controller_t *controller = KF_OWNER(desk, kf_controller_t, desk);

    if (controller->waiting_count == MAX_WAITING) {
        turn_away(letter, "too many changes are waiting for the controller");
        return;
    }

    STAILQ_INSERT_TAIL(&controller->waiting, letter, link);
    controller->waiting_count++;
    advance(controller);
}

static void
end_proposal(kf_controller_t *controller, bool committed)
{
    kf_letter_t *letter = controller->letter;

    controller->proposing = false;
    controller->letter = NULL;
    controller->decision.outcome.index = controller->committed_index;

    if (letter != NULL && committed) {
        answer(letter, controller->decision.outcome);

    } else if (letter != NULL) {
        /* It may be in the log or not; the next leader finds out, and decides again. */
        STAILQ_INSERT_HEAD(&controller->waiting, letter, link);
        controller->waiting_count++;
    }
}

static void
free_quorum(kf_controller_t *controller)
{
    kf_quorum_free(controller->quorum);
    kf_replica_clear(&controller->replica);
    controller->quorum = NULL;
    controller->leading = false;
}

static void
take_events(kf_controller_t *controller)
{
    kf_quorum_event_t event;

    while (controller->quorum != NULL && kf_quorum_poll(controller->quorum, &event)) {
        switch (event.type) {
        case KF_QUORUM_LEADING:
            controller->committed_index = (int64_t) event.index;
            controller->term = (int64_t) event.term;
            controller->leading = true;
            break;
        case KF_QUORUM_COMMITTED:
            controller->committed_index = (int64_t) event.index;
            end_proposal(controller, true);
            break;
        case KF_QUORUM_PROPOSAL_FAILED:
            controller->leading = false;
            kf_quorum_stop(controller->quorum);
            end_proposal(controller, false);
            break;
        case KF_QUORUM_FOLLOWING:
        case KF_QUORUM_DIAL:
            break;
        case KF_QUORUM_FAILED:
            break_down(controller, event.message);
            break;
        case KF_QUORUM_STOPPED:
            free_quorum(controller);
        }
    }
}

static bool
take_duty(kf_controller_t *controller)
{
    if (!controller->on_duty) {
        STAILQ_INIT(&controller->waiting);
        controller->desk.question_schema = &kf_command_schema;
        controller->desk.deliver = deliver;
        controller->on_duty =
            kf_desk_take_duty(&controller->desk, controller->node, KF_DUTY_CONTROLLER);
    }

    return controller->on_duty;
}

void
kf_controller_tend(kf_controller_t *controller)
{
    if (!take_duty(controller)) {
        return;
    }

    take_events(controller);

    if (controller->quorum == NULL && kf_now_ms() >= controller->restart_ms
        && (controller->quorum = kf_replica_start(&controller->replica, controller->node))
               == NULL) {
        break_down(controller, "no thread or memory is left for its metadata log");
        kf_replica_clear(&controller->replica);
    }

    advance(controller);
}

bool
kf_controller_retire(kf_controller_t *controller)
{
    kf_letter_t *letter;

    if (!controller->on_duty) {
        return true;
    }

    controller->retiring = true;
    take_events(controller);

    if (controller->quorum != NULL) {
        kf_quorum_stop(controller->quorum);
        return false;
    }

    /* Their askers turn to the next holder. */
    while ((letter = next_letter(controller)) != NULL) {
        kf_letter_drop(letter);
    }

    kf_desk_drop_duty(&controller->desk);
    controller->on_duty = false;

    return true;
}

void
kf_controller_halt(kf_controller_t *controller)
{
    if (controller->quorum != NULL) {
        free_quorum(controller);
    }
}
