#include "controller/controller.h"

#include "base/report.h"
#include "node/counters.h"

#define RESTART_MS 1000
#define PROVEN_MS                                                                        \
    10000 /* that a follower's quorum must last, to count as working again */
#define MAX_WAITING 4096

void
kf_controller_turn_away(kf_letter_t *letter, const char *problem)
{
    kf_letter_answer(
        letter, &kf_outcome_schema,
        &(kf_outcome_t){.error_code = KF_REQUEST_TIMED_OUT, .message = kf_str(problem)});
}

kf_letter_t *
kf_controller_next_letter(kf_controller_t *controller)
{
    kf_letter_t *letter = STAILQ_FIRST(&controller->waiting);

    if (letter != NULL) {
        STAILQ_REMOVE_HEAD(&controller->waiting, link);
        controller->waiting_count--;
    }

    return letter;
}

void
kf_controller_put_back(kf_controller_t *controller, kf_letter_t *letter)
{
    STAILQ_INSERT_HEAD(&controller->waiting, letter, link);
    controller->waiting_count++;
}

/* A lasting problem is logged once, however often the quorum is tried again. */
void
kf_controller_break_down(kf_controller_t *controller, const char *problem)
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

void
kf_controller_mend(kf_controller_t *controller)
{
    const kf_node_options_t *options = &controller->node->options;

    if (controller->broken) {
        kf_report(KF_NOTICE, "broker \"%s\" can use \"%s\" again", options->name,
                  options->path);
        controller->broken = false;
        options->zone->shared->reported_problem = 0;
    }
}

static void
advance(kf_controller_t *controller)
{
    /* After a reload, decisions are for the new configuration to make. */
    if (controller->retiring || kf_node_has_successor(controller->node)) {
        return;
    }

    if (!controller->leading) {
        kf_controller_forward(controller);

    } else if (!controller->proposing) {
        controller->led_ms = kf_now_ms();
        kf_controller_lead(controller);
    }
}

static void
deliver(kf_desk_t *desk, kf_letter_t *letter)
{
    kf_controller_t *controller = KF_OWNER(desk, kf_controller_t, desk);

    if (controller->waiting_count >= MAX_WAITING) {
        kf_controller_turn_away(letter,
                                "too many changes are waiting for the controller");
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

    if (letter != NULL && committed && !controller->decision.unfinished) {
        kf_letter_answer(letter, &kf_outcome_schema, &controller->decision.outcome);

    } else if (letter != NULL) {
        /* It may be in the log or not; the next leader finds out, and decides again. */
        kf_controller_put_back(controller, letter);
    }
}

static void
free_quorum(kf_controller_t *controller)
{
    kf_quorum_free(controller->quorum);
    kf_replica_clear(&controller->replica);
    controller->quorum = NULL;
    controller->leading = false;
    controller->leader = 0;
}

static void
take_event(kf_controller_t *controller, const kf_quorum_event_t *event)
{
    switch (event->type) {
    case KF_QUORUM_LEADING:
        controller->committed_index = (int64_t) event->index;
        controller->term = (int64_t) event->term;
        kf_controller_follow(controller, 0);
        kf_controller_begin_leading(controller);
        break;
    case KF_QUORUM_FOLLOWING:
        controller->leading = false;
        kf_controller_follow(controller, event->raft_id);
        break;
    case KF_QUORUM_COMMITTED:
        controller->committed_index = (int64_t) event->index;
        controller->agenda.membership_ms = 0;
        end_proposal(controller, true);
        break;
    case KF_QUORUM_PROPOSAL_FAILED:
        controller->agenda.membership_ms = kf_now_ms() + RESTART_MS;
        end_proposal(controller, false);
        break;
    case KF_QUORUM_DIAL:
        kf_fellows_dial(&controller->fellows, controller->node, event->raft_id,
                        event->fd);
        break;
    case KF_QUORUM_FAILED:
        if (!controller->replica.undecided) {
            kf_controller_break_down(controller, event->message);
        }

        break;
    case KF_QUORUM_STOPPED:
        free_quorum(controller);
    }
}

static void
take_events(kf_controller_t *controller)
{
    kf_quorum_event_t event;

    while (controller->quorum != NULL && kf_quorum_poll(controller->quorum, &event)) {
        take_event(controller, &event);
    }

    kf_fellows_tend(&controller->fellows, controller->node, controller->leading,
                    controller->leader);
}

static bool
take_duty(kf_controller_t *controller)
{
    if (!controller->on_duty) {
        STAILQ_INIT(&controller->waiting);
        controller->led_ms = kf_now_ms();
        controller->desk.question_schema = &kf_command_schema;
        controller->desk.deliver = deliver;
        controller->on_duty =
            kf_desk_take_duty(&controller->desk, controller->node, KF_DUTY_CONTROLLER);
    }

    return controller->on_duty;
}

static void
start_quorum(kf_controller_t *controller)
{
    kf_plan_t plan = {0};

    if (kf_now_ms() < controller->restart_ms
        || (controller->replica.undecided
            && !kf_fellows_plan(&controller->fellows, &plan))) {
        return;
    }

    controller->restart_ms = kf_now_ms();
    controller->quorum = kf_replica_start(&controller->replica, controller->node, plan);

    if (controller->quorum == NULL) {
        kf_controller_break_down(controller,
                                 "no thread or memory is left for its metadata log");
        kf_replica_clear(&controller->replica);
    }
}

static void
note_controller(kf_controller_t *controller)
{
    const kf_fellow_t *leader = kf_fellows_find(&controller->fellows, controller->leader);

    if (controller->leading || leader != NULL) {
        kf_counters_note_controller(controller->node->options.zone,
                                    controller->leading
                                        ? controller->node->options.node_id
                                        : leader->channel.peer->node_id,
                                    kf_now_ms());
    }
}

void
kf_controller_tend(kf_controller_t *controller)
{
    if (!take_duty(controller)) {
        return;
    }

    take_events(controller);
    note_controller(controller);

    if (controller->quorum == NULL) {
        start_quorum(controller);

    } else if (controller->leader != 0
               && kf_now_ms() - controller->restart_ms >= PROVEN_MS) {
        kf_controller_mend(controller);
    }

    if (controller->quorum != NULL && !controller->broken) {
        controller->node->options.zone->shared->self.awake_ms = kf_now_ms();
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

    kf_fellows_close(&controller->fellows);

    /* Their askers turn to the next holder. */
    while ((letter = kf_controller_next_letter(controller)) != NULL) {
        kf_letter_drop(letter);
    }

    if (!kf_node_has_successor(controller->node)) {
        controller->node->options.zone->shared->self.awake_ms = 0;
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
