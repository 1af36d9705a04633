/*
 * Seeded runs of one group under random joins, leaves, crashes, timeouts, lost replies,
 * topic changes and loads.  At no step may two clients read one partition; once things
 * calm down, every partition has a reader; and the log always gives the live state.
 */

#include <stdio.h>
#include <stdlib.h>

#include "support/group_client.h"
#include "support/seeds.h"

#include "group/classic.h"
#include "group/consumer.h"

#define CLIENTS     7
#define SEEDS       40
#define STEPS       500
#define CALM_ROUNDS 80
#define ROUND_MS    3000

typedef enum {
    CLASSIC,
    KIP_848,
    MIXED
} protocols_t;

static struct {
    protocols_t mode;
    unsigned    seed;
    client_t    clients[CLIENTS];
    int64_t     offsets[COORD_TOPICS][COORD_MAX_PARTITIONS];
    bool        needs_nudge;
} run;

/* Over all seeds, to show that the runs get where they are meant to. */
static struct {
    unsigned upgrades, downgrades, evictions, commits;
} seen;

#define EACH_CLIENT(client)                                                              \
    /* NOLINTNEXTLINE(bugprone-macro-parentheses): a declaration */                      \
    for (client_t *client = run.clients; (client) < run.clients + CLIENTS; (client)++)

static const kf_group_t *
the_group(void)
{
    static const kf_group_t none;
    const kf_group_t       *group = kf_group_find(coord.c, kf_str(COORD_GROUP));

    return group ? group : &none;
}

/* Gives what is being read. */
static parts_t
expect_one_owner(void)
{
    parts_t all = 0;

    EACH_CLIENT(client)
    {
        if (all & client->owned) {
            fail_msg("seed %u: %llx has two owners", run.seed,
                     (unsigned long long) (all & client->owned));
        }

        all |= client->owned;
    }

    return all;
}

static void
deliver(bool all_are_lost)
{
    EACH_CLIENT(client)
    {
        client_receive(client, all_are_lost);
    }
}

static bool
is_member(const client_t *client)
{
    const kf_group_t *group = the_group();

    return kf_consumer_find(group, client->member_id) != NULL
           || (group->classic
               && kf_map_find(&group->classic->members, client->member_id));
}

/* A real client has the same timeouts, and stops reading when one of them runs out. */
static void
stop_the_evicted(void)
{
    EACH_CLIENT(client)
    {
        if (client->owned != 0 && !is_member(client)) {
            client->owned = client->assigned = 0;
            seen.evictions++;
        }
    }
}

static void
pass_time(int64_t ms)
{
    const kf_classic_t *classic = the_group()->classic;
    int32_t             generation = classic ? classic->generation : -1;

    coord_advance(ms);
    stop_the_evicted();
    classic = the_group()->classic;

    /* A static member that misses a rebalance stays a member, but has timed out too. */
    EACH_CLIENT(client)
    {
        if (classic != NULL && classic->generation != generation
            && classic->members.count > 0 && classic->state != KF_CLASSIC_STABLE
            && client->instance_id.data != NULL && client->call == NULL
            && (generation >= 0 || classic->state == KF_CLASSIC_COMPLETING)) {
            client->owned = client->assigned = 0;
        }
    }
}

static void
start(client_t *client)
{
    static const char *const assignors[] = {NULL, "uniform", "range"};

    int  index = (int) (client - run.clients);
    bool is_new = run.mode == KIP_848 || (run.mode == MIXED && coord_random(3) == 0);

    *client =
        (client_t){.is_running = true,
                   .kind = is_new ? CLIENT_KIP_848 : (client_kind_t) (run.seed / 2 % 2),
                   .instance_id = index < 2 ? coord_format("host%d", index) : KF_NULL_STR,
                   .topics = run.seed % 2 ? 1 + coord_random(15) : 15,
                   .uses_regex = coord_random(3) == 0,
                   .assignor = assignors[coord_random(3)],
                   .must_resend = true};

    /* As in Kafka, a classic static member's restart hides what it meant to ask for. */
    run.needs_nudge |= !is_new && index < 2;
}

static void
make_classic_clients_join(void)
{
    EACH_CLIENT(client)
    {
        client->must_resend |= client->is_running && client->kind != CLIENT_KIP_848;
    }
}

static void
forget_topic(int topic)
{
    coord_delete(topic);

    EACH_CLIENT(client)
    {
        client->owned &= ~PARTS(topic, UINT16_MAX);
        client->assigned &= ~PARTS(topic, UINT16_MAX);
        client->reported = ~client->owned;
    }

    memset(run.offsets[topic], -1, sizeof(run.offsets[topic]));
}

static void
change_topic(void)
{
    int                      topic = (int) coord_random(COORD_TOPICS);
    const kf_topic_record_t *record = coord_topic(topic);

    if (record != NULL && coord_random(2)) {
        coord_grow(topic, MIN(record->partitions.count + 2, COORD_MAX_PARTITIONS));

    } else {
        if (record != NULL) {
            forget_topic(topic);
        }

        if (record == NULL || coord_random(2)) {
            coord_create(coord_name(topic), 1 + (int32_t) coord_random(8));
        }
    }

    make_classic_clients_join();
}

static void
commit(const client_t *client)
{
    if (client->owned == 0) {
        return;
    }

    int     bit = __builtin_ctzll(client->owned);
    int     topic = bit / COORD_MAX_PARTITIONS, partition = bit % COORD_MAX_PARTITIONS;
    int64_t offset = coord_random(1000000);

    if (coord_commit(client->member_id, client->epoch, topic, partition, offset)
        == KF_NONE) {
        run.offsets[topic][partition] = offset;
        seen.commits++;
    }
}

static void
expect_offsets(void)
{
    for (int topic = 0; topic < COORD_TOPICS; topic++) {
        for (int32_t i = 0; i < COORD_MAX_PARTITIONS; i++) {
            assert_int_equal(coord_committed(topic, i), run.offsets[topic][i]);
        }
    }
}

static void
reload(void)
{
    coord_expect_replay();

    if (coord_random(3) == 0) {
        change_topic();
    }

    coord_reload(coord_random(3));
    stop_the_evicted();
}

/* Only some of an event's records reach the log, so none of its answers is sent. */
static void
crash_in_a_step(client_t *client)
{
    size_t before = coord.log_len;

    if (coord_random(3) == 0) {
        client_close(client, coord_random(2));
    } else {
        client_step(client, true);
    }

    deliver(true);
    coord.log_len = before + coord_random(coord.log_len - before + 1);
    coord_reload(COORD_WHOLE);
    stop_the_evicted();
}

static void
disturb(client_t *client)
{
    switch (coord_random(12)) {
    case 0:
        *client = (client_t){0};
        break;
    case 1:
    case 2:
        client_close(client, coord_random(2));
        break;
    case 3:
        client->topics = run.seed % 2 ? 1 + coord_random(15) : 15;
        client->uses_regex = coord_random(3) == 0;
        client->must_resend = true;
        break;
    case 4:
        change_topic();
        coord_announce();
        break;
    case 5:
        reload();
        break;
    case 6:
        crash_in_a_step(client);
        break;
    case 7:
        pass_time(coord_random(COORD_SESSION_MS));
        break;
    case 8:
        pass_time(coord_random(ROUND_MS));
        break;
    default:
        commit(client);
    }
}

static void
random_step(void)
{
    client_t *client = &run.clients[coord_random(CLIENTS)];
    bool had_classic = the_group()->classic && the_group()->classic->members.count > 0;
    bool had_consumer = the_group()->consumer && the_group()->consumer->members.count > 0;

    if (coord_random(5) == 0) {
        disturb(client);

    } else if (client->is_running) {
        client_step(client, coord_random(10) == 0);

    } else if (coord_random(4) == 0) {
        start(client);
    }

    deliver(coord_random(20) == 0);
    expect_one_owner();

    seen.upgrades += had_classic && the_group()->consumer != NULL;
    seen.downgrades += had_consumer && the_group()->classic != NULL;
}

static void
calm_rounds(int rounds)
{
    while (rounds-- > 0) {
        EACH_CLIENT(client)
        {
            client_step(client, false);
            deliver(false);
            expect_one_owner();
        }

        pass_time(ROUND_MS);
        deliver(false);
    }
}

static void
expect_full_assignment(void)
{
    parts_t wanted = 0;

    EACH_CLIENT(client)
    {
        parts_t subscribed = 0;

        for (int topic = 0; client->is_running && topic < COORD_TOPICS; topic++) {
            subscribed |= client->topics >> topic & 1 ? coord_partitions(topic) : 0;
        }

        assert_int_equal(client->owned & ~subscribed, 0);
        wanted |= subscribed;
    }

    if (expect_one_owner() != wanted) {
        fail_msg("seed %u: %llx has no owner", run.seed,
                 (unsigned long long) (wanted & ~expect_one_owner()));
    }
}

/* Neither time nor a load writes a record, or disturbs a client. */
static void
expect_rest(void)
{
    client_t before[CLIENTS];
    size_t   log_len = coord.log_len;

    memcpy(before, run.clients, sizeof(before));
    coord_reload(coord_random(3));
    calm_rounds(COORD_REBALANCE_MS / ROUND_MS + 1);

    for (int i = 0; i < CLIENTS; i++) {
        assert_int_equal(run.clients[i].setbacks, before[i].setbacks);
        assert_int_equal(run.clients[i].epoch, before[i].epoch);
        assert_int_equal(run.clients[i].owned, before[i].owned);
    }

    assert_int_equal(coord.log_len, log_len);
}

static void
simulate_seed(protocols_t mode, unsigned seed)
{
    coord_start(NULL);
    coord.seed = seed;
    memset(&run, 0, sizeof(run));
    memset(run.offsets, -1, sizeof(run.offsets));
    run.mode = mode;
    run.seed = seed;

    /* An empty group with no offsets is deleted, which is not what this looks for. */
    coord_set("offsets.retention.check.interval.ms", "100000000");
    coord_set("group.initial.rebalance.delay.ms", seed % 5 ? "0" : "3000");
    coord_create(coord_name(0), 12);
    coord_create(coord_name(1), 3);
    coord_reload(COORD_WHOLE);

    for (int i = 0; i < STEPS; i++) {
        random_step();
    }

    calm_rounds(CALM_ROUNDS);

    if (run.needs_nudge && the_group()->classic != NULL) {
        make_classic_clients_join();
        calm_rounds(CALM_ROUNDS / 4);
    }

    expect_full_assignment();
    coord_expect_replay();
    expect_rest();
    expect_offsets();
    coord_stop(NULL);
}

/* KAFKA_GROUP_SEEDS asks for a longer run. */
static void
simulate(protocols_t mode)
{
    unsigned seeds = seed_setting("KAFKA_GROUP_SEEDS", SEEDS);

    memset(&seen, 0, sizeof(seen));

    for (unsigned seed = 1; seed <= seeds; seed++) {
        simulate_seed(mode, seed);
    }

    assert_true(seen.evictions > 0 && seen.commits > 0);
}

static void
test_classic_groups_share_out_every_partition_once(void **state)
{
    (void) state;
    simulate(CLASSIC);
}

static void
test_consumer_groups_share_out_every_partition_once(void **state)
{
    (void) state;
    simulate(KIP_848);
}

static void
test_migrating_groups_share_out_every_partition_once(void **state)
{
    (void) state;
    simulate(MIXED);
    assert_true(seen.upgrades > 0 && seen.downgrades > 0);
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_classic_groups_share_out_every_partition_once),
        cmocka_unit_test(test_consumer_groups_share_out_every_partition_once),
        cmocka_unit_test(test_migrating_groups_share_out_every_partition_once),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
