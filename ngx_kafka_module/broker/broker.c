#include "broker/broker.h"

#include "base/report.h"
#include "broker/call.h"
#include "group/machine.h"
#include "node/counters.h"

#define TICK_MS      100
#define FAST_TICK_MS 10 /* while it waits for other workers */
#define TIDY_MS      500
#define HANDOVER_MS  1500 /* of the five seconds that systemd gives a stop */
#define TRANSFER_MS  400
#define REDIRECT_MS  100

static kf_broker_t *
broker_of(kf_service_t *service)
{
    return KF_OWNER(service, kf_broker_t, service);
}

static bool
refresh(kf_service_t *service)
{
    kf_node_t       *node = &broker_of(service)->node;
    const kf_self_t *self = &node->options.zone->shared->self;

    return broker_of(service)->serving && !self->retired
           && (self->vetted || !kf_node_is_clustered(node)) && kf_node_image(node);
}

static const kf_catalog_t *
catalog(kf_service_t *service)
{
    return &broker_of(service)->node.image->catalog;
}

static kf_str_t
topic_name(kf_service_t *service, kf_uuid_t id)
{
    const kf_topic_t *topic = kf_image_topic_by_id(broker_of(service)->node.image, id);

    return topic ? topic->record->name : KF_NULL_STR;
}

static bool
has_topic(kf_service_t *service, kf_str_t name)
{
    return kf_image_topic(broker_of(service)->node.image, name) != NULL;
}

static kf_str_t
topic_at(kf_service_t *service, size_t index)
{
    kf_topic_array_t topics = broker_of(service)->node.image->topics;

    return index < (size_t) topics.count ? topics.items[index].record->name : KF_NULL_STR;
}

static bool
would_create(kf_service_t *service, kf_str_t topic)
{
    const kf_node_t *node = &broker_of(service)->node;

    return node->options.config->auto_create_topics_enable
           && kf_image_topic(node->image, topic) == NULL;
}

static bool
is_stopping_in_cluster(const kf_broker_t *broker)
{
    return broker->node.joined && kf_node_is_clustered(&broker->node)
           && !kf_node_has_successor(&broker->node);
}

/*
 * Until its partitions have other leaders, clients lose nothing by staying.  They stay a
 * moment longer, to be told those leaders, and for the other nodes to learn of them.
 */
static bool
is_handing_over(kf_broker_t *broker)
{
    const kf_outcome_t *outcome = broker->farewell.answer;
    kf_node_t          *node = &broker->node;

    if (!is_stopping_in_cluster(broker) || !broker->serving
        || !node->options.config->controlled_shutdown_enable
        || (outcome != NULL && outcome->error_code != KF_NONE)) {
        return false;
    }

    if (kf_image_is_unfenced(kf_node_image(node), node->options.node_id)) {
        broker->redirect_by_ms = kf_now_ms() + REDIRECT_MS;
    }

    return kf_now_ms() < broker->stop_by_ms && kf_now_ms() < broker->redirect_by_ms;
}

static bool
lingers(kf_service_t *service)
{
    kf_broker_exit(broker_of(service));

    return is_handing_over(broker_of(service));
}

bool
kf_broker_needs_peers(kf_broker_t *broker)
{
    kf_broker_exit(broker);

    return is_stopping_in_cluster(broker)
           && broker->node.options.zone->shared->self.awake_ms != 0
           && kf_now_ms() < broker->stop_by_ms + TRANSFER_MS;
}

static void
say_farewell(kf_broker_t *broker)
{
    const kf_node_options_t *options = &broker->node.options;
    kf_node_run_t            run = {options->node_id, kf_zone_run_id(options->zone)};

    broker->farewell_arena.limit = SIZE_MAX;
    broker->farewell = (kf_question_t){&broker->farewell_arena, &kf_outcome_schema,
                                       .wake = &broker->tick};

    if (!kf_mailbox_ask(&broker->mailboxes[KF_DUTY_CONTROLLER], &broker->farewell,
                        &kf_command_schema,
                        &(kf_command_t){.departures = {.items = &run, .count = 1}})) {
        broker->stop_by_ms = kf_now_ms();
    }
}

static bool
join(kf_broker_t *broker)
{
    const kf_node_options_t *options = &broker->node.options;
    const char              *reason = kf_node_join(&broker->node);

    if (reason != NULL && reason != broker->wait_reason) {
        kf_report(KF_WARN, "broker \"%s\" is waiting for \"%s\": %s", options->name,
                  options->path, reason);
    }

    broker->wait_reason = reason;

    return reason == NULL;
}

static void
serve(kf_broker_t *broker)
{
    kf_node_t *node = &broker->node;

    kf_controller_tend(&broker->controller);

    broker->serving = broker->serving || kf_node_registered(node, kf_node_image(node));

    if (broker->serving) {
        kf_replicator_tend(&broker->replicator);
        kf_coordinator_duty_tend(&broker->groups);
        kf_coordinator_duty_tend(&broker->transactions.host);
    }

    kf_janitor_tend(&broker->janitor);

    /* Also notices a new image, whose predecessor would otherwise stay in memory. */
    if (kf_now_ms() >= broker->next_tidy_ms) {
        broker->next_tidy_ms = kf_now_ms() + TIDY_MS;
        kf_node_image(node);
        kf_node_tidy(node);
    }
}

static void
wind_down(kf_broker_t *broker)
{
    bool drained = broker->service.sessions + broker->visits == 0;
    bool retired = true;

    kf_mailbox_withdraw(&broker->farewell);

    if (is_stopping_in_cluster(broker)) {
        retired = kf_controller_retire(&broker->controller);
    }

    if (broker->node.joined) {
        /* With no successor to turn to, its own requests may still need its duties.
         */
        if (drained || kf_node_has_successor(&broker->node)) {
            retired = kf_controller_retire(&broker->controller);
            retired &= kf_txn_duty_retire(&broker->transactions);
            retired &= kf_coordinator_duty_retire(&broker->groups);

        } else {
            if (broker->controller.on_duty && !broker->controller.retiring) {
                kf_controller_tend(&broker->controller);
            }

            if (broker->groups.on_duty) {
                kf_coordinator_duty_tend(&broker->groups);
            }

            if (broker->transactions.host.on_duty) {
                kf_coordinator_duty_tend(&broker->transactions.host);
            }
        }

        retired &= kf_replicator_retire(&broker->replicator);
        retired &= kf_janitor_retire(&broker->janitor, drained && retired);
    }

    if (drained && retired) {
        for (int duty = 0; duty < KF_DOOR_COUNT; duty++) {
            kf_mailbox_close(&broker->mailboxes[duty]);
        }

        kf_switchboard_close(&broker->peers);
        kf_arena_free(&broker->farewell_arena);
        broker->farewell.answer = NULL;
        broker->gone = kf_node_leave(&broker->node);
    }
}

static void
tick(kf_timer_t *timer)
{
    kf_broker_t *broker = KF_OWNER(timer, kf_broker_t, tick);

    if (broker->exiting && !is_handing_over(broker)) {
        wind_down(broker);

    } else if (broker->node.joined || join(broker)) {
        serve(broker);
    }

    if (!broker->gone) {
        kf_timer_start(timer,
                       broker->exiting || !broker->node.joined ? FAST_TICK_MS : TICK_MS);
    }
}

void
kf_broker_start(kf_broker_t *broker, const kf_node_options_t *options)
{
    broker->service = (kf_service_t){.name = options->name,
                                     .threads = options->threads,
                                     .refresh = refresh,
                                     .catalog = catalog,
                                     .topic_name = topic_name,
                                     .has_topic = has_topic,
                                     .topic_at = topic_at,
                                     .would_create = would_create,
                                     .dispatch = kf_call_dispatch,
                                     .lingers = lingers};
    broker->node.options = *options;
    broker->node.news = &broker->tick;
    broker->controller.node = broker->janitor.node = &broker->node;
    broker->groups =
        (kf_coordinator_duty_t){&broker->node, KF_DUTY_GROUPS, .kind = &kf_group_machine};
    kf_txn_duty_init(&broker->transactions, &broker->node,
                     &broker->mailboxes[KF_DUTY_GROUPS]);
    broker->peers.news = &broker->tick;
    broker->replicator.review.node = &broker->node;
    broker->replicator.review.controller = &broker->mailboxes[KF_DUTY_CONTROLLER];
    broker->tick.fire = tick;
    TAILQ_INIT(&broker->heavy);

    for (int duty = 0; duty < KF_DOOR_COUNT; duty++) {
        kf_mailbox_open(&broker->mailboxes[duty], options->zone->doors[duty][0]);
    }

    kf_timer_yield(&broker->tick);
}

void
kf_broker_exit(kf_broker_t *broker)
{
    if (!broker->exiting) {
        broker->exiting = true;
        broker->stop_by_ms = kf_now_ms() + HANDOVER_MS;
        kf_timer_post(&broker->tick);

        if (is_handing_over(broker)) {
            say_farewell(broker);
        }
    }
}

static const char *
problem_of(kf_broker_t *broker)
{
    kf_node_t *node = &broker->node;

    /* After a reload, an exiting worker speaks for the new ones. */
    if (broker->exiting && !kf_node_has_successor(node)) {
        return "it is stopping";
    }

    if (!broker->exiting && !node->joined) {
        return broker->wait_reason ?: "it is starting";
    }

    if (!(broker->gone ? broker->serving : refresh(&broker->service))) {
        return "it is not registered in its cluster";
    }

    if (kf_controller_in_reach(node, kf_now_ms()) < 0) {
        return "no controller is in reach";
    }

    return broker->gone || kf_image_is_unfenced(node->image, node->options.node_id)
               ? NULL
               : "it is fenced";
}

void
kf_broker_watch(kf_broker_t *broker, kf_watched_t *watched)
{
    watched->problem = problem_of(broker);

    if (!broker->exiting && refresh(&broker->service)) {
        watched->node = &broker->node;
        watched->groups = &broker->mailboxes[KF_DUTY_GROUPS];
        watched->visits = &broker->visits;
    }
}

void
kf_broker_halt(kf_broker_t *broker)
{
    kf_controller_halt(&broker->controller);
}
