/*
 * A cluster under random faults; see simulation/sim.h, and simulation/checks.c for what
 * must hold.  Each run ends in peace, in which the cluster must come to rest.
 *
 * KAFKA_SIMULATION_SEEDS=N asks for a longer run, and KAFKA_SIMULATION_SEED=N replays one
 * seed with a trace.
 */

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "simulation/sim.h"

#define SEEDS    40 /* over all kinds of world */
#define STORM_MS 15000
#define PEACE_MS 20000
#define QUIET_MS 3000 /* longer than any message is late */

/* A seed's remainder picks one. */
typedef enum {
    CRASHES,  /* of any number of processes; the page cache lives on */
    FLUSHED,  /* flush.messages=1, and power cuts anywhere */
    LOSSY,    /* power cuts and wipes, of fewer than min.insync.replicas at a time */
    RECKLESS, /* of any number, with unclean elections */
    WORLDS
} world_t;

static struct {
    bool     under_way;
    bool     failed;
    unsigned seed;
    world_t  world;
    bool     hurt[SIM_NODES + 1][SIM_PARTITIONS]; /* crashed, and not yet in sync again */
    bool     leaving[SIM_NODES + 1];
} run;

static int64_t
span_ms(void)
{
    return sim_random(sim_chance(50) ? 400 : 2000);
}

static kf_int32_array_t
pick_replicas(int32_t *ids)
{
    int32_t least = sim_chance(15) ? sim.least_min_isr : 3;

    for (int32_t i = 0; i < SIM_NODES; i++) {
        uint32_t place = sim_random(i + 1);

        ids[i] = ids[place];
        ids[place] = i + 1;
    }

    return (kf_int32_array_t){
        ids, .count = least
                      + (int32_t) sim_random(sim_chance(70) ? 1 : SIM_NODES + 1 - least)};
}

static kf_str_t
digit(uint32_t value)
{
    return (kf_str_t){&"0123456789"[value], 1};
}

static void
create_topic(void)
{
    int32_t          ids[SIM_PARTITIONS][SIM_NODES] = {0};
    kf_assignment_t  assignments[SIM_PARTITIONS];
    kf_config_pair_t configs[] = {
        {kf_str("internal.segment.bytes"), kf_str(sim_chance(50) ? "700" : "3000")},
        {kf_str("index.interval.bytes"), kf_str("200")},
        {kf_str("min.insync.replicas"), digit(sim.least_min_isr)},
        {kf_str("flush.messages"), kf_str(run.world == FLUSHED ? "1" : "1000000")}};
    kf_new_topic_t topic = {sim_topic_id,
                            {kf_str(SIM_TOPIC),
                             -1,
                             -1,
                             {assignments, .count = SIM_PARTITIONS},
                             {configs, .count = KF_COUNT(configs)}}};

    for (int32_t i = 0; i < SIM_PARTITIONS; i++) {
        assignments[i] = (kf_assignment_t){i, pick_replicas(ids[i])};
        assignments[i].broker_ids.count = assignments[0].broker_ids.count;
    }

    sim_command(&(kf_command_t){.new_topics = {&topic, .count = 1}});
}

static void
set(const char *name, kf_str_t value)
{
    kf_config_edit_t edit = {kf_str(name), KF_EDIT_SET, value};
    kf_alteration_t  alteration = {KF_SCOPE_TOPIC, sim_topic_id,
                                   .edits = {&edit, .count = 1}};

    sim_command(&(kf_command_t){.alterations = {&alteration, .count = 1}});
}

static void
administer(void)
{
    int32_t       ids[SIM_NODES] = {0};
    int32_t       index = (int32_t) sim_random(SIM_PARTITIONS);
    kf_move_t     move = {sim_topic_id, index, .replicas = pick_replicas(ids)};
    kf_election_t election = {sim_topic_id, index,
                              run.world == RECKLESS && sim_chance(70)};

    switch (sim_random(5)) {
    case 0:
        set("min.insync.replicas",
            digit(sim.least_min_isr + sim_random(4 - sim.least_min_isr)));
        break;
    case 1:
    case 2:
        sim_command(&(kf_command_t){.elections = {&election, .count = 1}});
        break;
    default:
        /* Going back may leave one copy in sync, which is fewer than LOSSY counts on. */
        if (run.world != LOSSY && sim_chance(30)) {
            move.replicas = (kf_int32_array_t){.is_null = true};
        }

        sim_command(&(kf_command_t){.reassignments = {&move, .count = 1}});
    }
}

static void
note_recoveries(void)
{
    SIM_EACH (node) {
        for (int32_t index = 0;
             sim_is_registered(node, sim.image) && index < SIM_PARTITIONS; index++) {
            const kf_partition_record_t *partition = sim_partition(sim.image, index);

            run.hurt[node->id][index] &= kf_ids_have(partition->replicas, node->id)
                                         && !kf_ids_have(partition->isr, node->id);
        }
    }
}

/* Whether the world allows that the node stops without proof.  If so, it counts as hurt.
 */
static bool
may_hurt(const sim_node_t *victim)
{
    note_recoveries();

    for (int32_t index = 0; run.world == LOSSY && index < SIM_PARTITIONS; index++) {
        int hurt = 1;

        SIM_EACH (node) {
            hurt += node != victim && run.hurt[node->id][index];
        }

        if (hurt >= sim.least_min_isr) {
            return false;
        }
    }

    memset(run.hurt[victim->id], true, sizeof(run.hurt[0]));

    return true;
}

static void
restart(sim_event_t *event)
{
    sim_node_t *node = event->subject;

    if (!node->running) {
        sim_start(node);
    }
}

static void
restart_later(sim_node_t *node)
{
    run.leaving[node->id] = false;
    sim_after(span_ms(), NULL, restart, NULL, 0)->subject = node;
}

static void
crash(sim_node_t *node)
{
    bool loses = run.world == LOSSY || run.world == RECKLESS;

    if (run.leaving[node->id] || !may_hurt(node)) {
        return;
    }

    sim_kill(node);
    restart_later(node);

    if (loses && sim_chance(25)) {
        sim_wipe(node);
        node->forgetful = true;

    } else if (run.world != CRASHES && sim_chance(80)) {
        sim_cut_power(node);
        node->forgetful |= loses;
    }
}

/* After a clean stop, a power cut costs nothing in any world. */
static void
stop(sim_event_t *event)
{
    sim_node_t *node = event->subject;

    sim_stop(node);
    restart_later(node);

    if (sim_chance(50)) {
        sim_cut_power(node);
    }
}

static void
leave(sim_node_t *node)
{
    kf_node_run_t departure = {node->id, kf_zone_run_id(&node->zone)};

    if (!run.leaving[node->id] && sim_is_registered(node, kf_node_image(&node->node))) {
        run.leaving[node->id] = true;
        sim_command(&(kf_command_t){.departures = {&departure, .count = 1}});
        sim_after(sim_random(150), NULL, stop, NULL, 0)->subject = node;
    }
}

static void
cut_off(sim_node_t *node)
{
    int64_t until_ms = sim.now_ms + span_ms();
    bool    whole = sim_chance(40);

    sim_trace("node %d is cut off until %" PRId64 "%s", node->id, until_ms,
              whole ? "" : ", in part");

    SIM_EACH (other) {
        if (other != node && (whole || sim_chance(40))) {
            node->cut_until_ms[other->id] = until_ms;
        }

        if (other != node && (whole || sim_chance(40))) {
            other->cut_until_ms[node->id] = until_ms;
        }
    }
}

static void
hold_back(const sim_node_t *node, int64_t *until_ms, const char *what)
{
    *until_ms = sim.now_ms + span_ms();
    sim_trace("node %d %s until %" PRId64, node->id, what, *until_ms);
}

static void
strike(sim_node_t *node)
{
    switch (node->running ? sim_random(16) : 15) {
    case 0:
    case 1:
    case 2:
        crash(node);
        break;
    case 3:
        SIM_EACH (other) {
            if (other->running && sim_chance(60)) {
                crash(other);
            }
        }

        break;
    case 4:
        leave(node);
        break;
    case 5:
    case 6:
        sim_replace_worker(node);
        break;
    case 7:
        hold_back(node, &node->paused_until_ms, "is paused");
        break;
    case 8:
    case 9:
        hold_back(node, &node->stale_until_ms, "gets no metadata");
        break;
    case 10:
        hold_back(node, &node->slow_until_ms, "has its commands delayed");
        break;
    case 11:
    case 12:
        cut_off(node);
        break;
    case 13:
        sim_quorum_depose(span_ms());
        break;
    default:
        administer();
    }
}

static void
strike_at_job(sim_node_t *node)
{
    for (int ms = 0; ms < 100 && !sim_has_task(node); ms++) {
        sim_run(1);
    }

    strike(node);
}

/* False if nobody has come to fill that part soon. */
static bool
await(sim_node_t **part)
{
    *part = NULL;

    for (int ms = 0; ms < 800 && *part == NULL; ms++) {
        sim_run(1);
    }

    return *part != NULL;
}

/* The proposal is held up, and the follower that it adds falls behind. */
static void
strike_at_join(void)
{
    sim_node_t *proposer = sim.proposer, *joiner = sim.joiner;

    hold_back(proposer, &proposer->slow_until_ms, "has its commands delayed");

    if (sim_chance(50)) {
        hold_back(joiner, &joiner->cut_until_ms[proposer->id],
                  "cannot reach the proposer");

    } else if (joiner->running) {
        crash(joiner);
    }
}

/* The new leader has yet to hear from its followers. */
static void
strike_at_election(void)
{
    sim_node_t *follower = sim_any_node();

    if (follower != sim.elected) {
        hold_back(follower, &follower->stale_until_ms, "gets no metadata");
    }

    sim_run(sim_random(200));
    strike(sim_any_node());
}

/* Most faults are aimed at a delicate moment. */
static void
storm(void)
{
    uint32_t pace_ms = 200 << sim_random(3);

    sim.stormy = true;

    for (int64_t until_ms = sim.now_ms + STORM_MS; sim.now_ms < until_ms;) {
        uint32_t aim = sim_random(6);

        if (aim == 0 && await(&sim.proposer)) {
            strike_at_join();

        } else if (aim == 1 && await(&sim.elected)) {
            strike_at_election();

        } else if (aim > 1) {
            sim_run(sim_random(pace_ms));
            (aim > 3 ? strike_at_job : strike)(sim_any_node());
        }
    }

    sim.stormy = false;
}

static void
expect_rest(void)
{
    int64_t until_ms = sim.now_ms + PEACE_MS;

    while (sim_unrest() != NULL) {
        if (sim.now_ms > until_ms) {
            sim_fail("no rest: %s", sim_unrest());
        }

        sim_run(50);
    }
}

/* The cluster also takes writes again. */
static void
make_peace(void)
{
    sim_clients_stop();
    sim_run(QUIET_MS);

    if (run.world == RECKLESS) {
        set("unclean.leader.election.enable", kf_str("true"));
    }

    expect_rest();

    for (int32_t index = 0; index < SIM_PARTITIONS; index++) {
        int64_t acknowledged = sim.tally.acknowledged;

        sim_produce(index);
        sim_run(500);
        assert_int_equal(sim.tally.acknowledged, acknowledged + 1);
    }

    expect_rest();
}

static void
found_cluster(void)
{
    sim.directory = outage_mount(sim.path);
    kf_broker_config_init(&sim.config);
    sim.config.broker_session_timeout_ms = sim_chance(50) ? 500 : 1200;
    sim.config.replica_lag_time_max_ms = sim_chance(50) ? 400 : 1500;
    sim.config.replica_fetch_wait_max_ms = 150;
    sim.config.replica_fetch_backoff_ms = 100;
    sim.config.log_flush_offset_checkpoint_interval_ms = sim_chance(50) ? 500 : 5000;
    sim_checks_open();
    sim_quorum_open();

    SIM_EACH (node) {
        node->id = (int32_t) (node - sim.nodes) + 1;
        sim.peers[node->id - 1].node_id = node->id;
        snprintf(node->path, sizeof(node->path), "%s/%d", sim.path, node->id);
        sim_start(node);
    }

    sim_run(1000);
    create_topic();
    expect_rest();
    sim_clients_open();
}

static void
dissolve_cluster(void)
{
    SIM_EACH (node) {
        if (node->running) {
            sim_stop(node);
        }
    }

    sim_drop_events(NULL);
    sim_quorum_close();
    disk_unmount(sim.path, sim.directory);
    kf_codecs_release();
}

static void
simulate(unsigned seed, bool tracing)
{
    /* A failed run leaves its events and nodes behind. */
    if (run.failed) {
        skip();
    }

    memset(&run, 0, sizeof(run));
    run.under_way = true;
    run.seed = seed;
    run.world = seed % WORLDS;
    sim = (sim_t){.random = seed * 0x9e3779b97f4a7c15U,
                  .now_ms = 1,
                  .tracing = tracing,
                  .promises = run.world != RECKLESS,
                  .tally = sim.tally};
    sim.least_min_isr =
        (run.world == LOSSY ? 2 : 1) + sim_chance(run.world == LOSSY ? 30 : 60);

    found_cluster();
    storm();
    make_peace();
    dissolve_cluster();
    run.under_way = false;
}

static int
name_failed_seed(void **state)
{
    (void) state;

    if (run.under_way && !run.failed) {
        fprintf(stderr,
                "KAFKA_SIMULATION_SEED=%u replays this failure; its files are in %s\n",
                run.seed, sim.path);
        run.failed = true;
    }

    return 0;
}

static sim_tally_t
explore(world_t world)
{
    const char *asked = getenv("KAFKA_SIMULATION_SEEDS");
    unsigned    seeds = MAX(asked ? strtoul(asked, NULL, 10) : 0, SEEDS);

    sim.tally = (sim_tally_t){0};

    for (unsigned seed = world; seed < seeds; seed += WORLDS) {
        simulate(seed, false);
    }

    sim_tally_t t = sim.tally;

    if (asked != NULL) {
        print_message("%" PRId64 " steps, %" PRId64 " acknowledgements, %" PRId64
                      " elections, %" PRId64 " cuts\n",
                      t.steps, t.acknowledged, t.elections, t.cuts);
    }

    /* A run that met none of these would show little. */
    assert_true(t.acknowledged > 0 && t.repeats > 0 && t.elections > 0 && t.from_elr > 0);
    assert_true(t.joins > 0 && t.moves > 0 && t.cuts > 0 && t.fresh_starts > 0);
    assert_true(t.compactions > 0 && t.torn_jobs > 0);

    return t;
}

static void
test_no_crash_of_processes_loses_a_committed_record(void **state)
{
    (void) state;
    assert_true(explore(CRASHES).last_resorts > 0);
}

static void
test_no_power_cut_loses_a_committed_record_of_a_flushed_topic(void **state)
{
    (void) state;
    assert_true(explore(FLUSHED).last_resorts > 0);
}

static void
test_fewer_lost_disks_than_min_isr_lose_no_committed_record(void **state)
{
    (void) state;
    assert_true(explore(LOSSY).losses > 0);
}

static void
test_replicas_agree_again_after_any_loss_and_unclean_elections(void **state)
{
    (void) state;
    assert_true(explore(RECKLESS).losses > 0);
}

static void
test_seed_decides_the_whole_run(void **state)
{
    (void) state;
    simulate(RECKLESS, false);

    uint32_t digest = sim.digest;

    simulate(RECKLESS, false);
    assert_int_equal(sim.digest, digest);
}

static void
test_given_seed(void **state)
{
    simulate(strtoul(*state, NULL, 10), true);
}

#define SIMULATION(name) cmocka_unit_test_teardown(name, name_failed_seed)

int
main(void)
{
    char                   *seed = getenv("KAFKA_SIMULATION_SEED");
    const struct CMUnitTest replay[] = {cmocka_unit_test_prestate_setup_teardown(
        test_given_seed, NULL, name_failed_seed, seed)};
    const struct CMUnitTest tests[] = {
        SIMULATION(test_no_crash_of_processes_loses_a_committed_record),
        SIMULATION(test_no_power_cut_loses_a_committed_record_of_a_flushed_topic),
        SIMULATION(test_fewer_lost_disks_than_min_isr_lose_no_committed_record),
        SIMULATION(test_replicas_agree_again_after_any_loss_and_unclean_elections),
        SIMULATION(test_seed_decides_the_whole_run),
    };

    return seed ? cmocka_run_group_tests(replay, NULL, NULL)
                : cmocka_run_group_tests(tests, NULL, NULL);
}
