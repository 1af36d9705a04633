#include "base/report.h"
#include "controller/controller.h"

#define MAX_FORWARDED 32
#define MAX_LOSSES    5 /* of one command, which may be what breaks the link */
#define PATIENCE_MS   5000
#define RETRY_MS      20
#define ELECTION_MS   2500 /* after that, commands wait for a leader no longer */
#define REPORT_MS     5000

#define LEADERLESS                                                                       \
    "there is no controller, since a majority of the cluster's voters is out of reach"

const kf_api_t kf_command_api = {"Command", &kf_command_schema, &kf_outcome_schema,
                                 .key = KF_API_Command};

/* One try, with memory of its own: a letter may have many. */
typedef struct {
    kf_arena_t       arena;
    kf_errand_t      errand;
    kf_controller_t *controller;
    kf_fellow_t     *fellow;
    kf_letter_t     *letter;
} forwarded_t;

static void
returned(kf_errand_t *errand, bool ok)
{
    forwarded_t        *f = KF_OWNER(errand, forwarded_t, errand);
    kf_controller_t    *controller = f->controller;
    const kf_outcome_t *outcome = errand->out;

    f->fellow->commands--;
    kf_timer_post(controller->node->news);

    if (ok && outcome->error_code != KF_NOT_CONTROLLER) {
        kf_letter_answer(f->letter, &kf_outcome_schema, outcome);

    } else if (!ok && ++f->letter->losses == MAX_LOSSES) {
        kf_controller_turn_away(f->letter, "the controller's node does not take the "
                                           "change; see nginx's error log there");

    } else {
        controller->forward_ms = kf_now_ms() + RETRY_MS;
        kf_controller_put_back(controller, f->letter);
    }

    kf_arena_free(&f->arena);
}

static void
forward(kf_controller_t *controller, kf_fellow_t *leader, kf_letter_t *letter)
{
    kf_arena_t   arena = {.limit = SIZE_MAX};
    forwarded_t *f = kf_arena_alloc(&arena, 1, sizeof(*f));
    void        *out = kf_schema_new(&arena, &kf_outcome_schema, 1);

    if (f != NULL && out != NULL) {
        *f = (forwarded_t){
            arena,
            {&kf_command_api, 0, &f->arena, out, PATIENCE_MS, .done = returned},
            controller,
            leader,
            letter};

        if (kf_channel_send(&leader->channel, &f->errand, letter->question)) {
            leader->commands++;
            return;
        }

        arena = f->arena;
    }

    kf_arena_free(&arena);
    kf_controller_turn_away(letter, "out of memory");
}

void
kf_controller_follow(kf_controller_t *controller, uint64_t leader)
{
    kf_fellow_t *former = kf_fellows_find(&controller->fellows, controller->leader);

    /* It may have stopped answering, and the commands bear being put again. */
    if (former != NULL && former->commands > 0 && leader != controller->leader) {
        kf_link_fail(&former->channel.link, "leads no more");
    }

    controller->leader = leader;
}

static void
report_leaderless(kf_controller_t *controller)
{
    if (!controller->reported_leaderless && !controller->broken
        && kf_now_ms() - controller->led_ms >= REPORT_MS) {
        controller->reported_leaderless = true;
        kf_report(KF_ERROR, "broker \"%s\" is waiting: %s",
                  controller->node->options.name,
                  controller->replica.undecided
                      ? "a new cluster is founded only once every peer is up and empty"
                      : LEADERLESS);
    }
}

void
kf_controller_forward(kf_controller_t *controller)
{
    kf_fellow_t *leader = kf_fellows_find(&controller->fellows, controller->leader);
    kf_letter_t *letter;

    if (leader != NULL) {
        controller->led_ms = kf_now_ms();
        controller->reported_leaderless = false;
    }

    /* A lone voter is only slow to start. */
    bool has_others = kf_node_is_clustered(controller->node)
                      || !LIST_EMPTY(&controller->fellows.couriers);
    bool hopeless =
        has_others ? kf_now_ms() - controller->led_ms >= ELECTION_MS : controller->broken;

    if (has_others) {
        report_leaderless(controller);
    }

    for (size_t n = controller->waiting_count; n > 0; n--) {
        letter = kf_controller_next_letter(controller);

        if (((kf_command_t *) letter->question)->forwarded) {
            kf_letter_answer(letter, &kf_outcome_schema,
                             &(kf_outcome_t){.error_code = KF_NOT_CONTROLLER});

        } else if (hopeless) {
            kf_controller_turn_away(
                letter, controller->broken
                            ? "the metadata log cannot be written; see nginx's error log"
                            : LEADERLESS);

        } else if (leader != NULL && leader->commands < MAX_FORWARDED
                   && kf_now_ms() >= controller->forward_ms) {
            forward(controller, leader, letter);

        } else {
            STAILQ_INSERT_TAIL(&controller->waiting, letter, link);
            controller->waiting_count++;
        }
    }
}
