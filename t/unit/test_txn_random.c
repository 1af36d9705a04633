/*
 * Seeded histories of the transaction machine, with zombies, lost answers, timeouts,
 * reloads and markers that come late.  A model of a partition takes the markers.
 */

#include "support/producer_rig.h"

#define SEEDS     300
#define STEPS     250
#define PRODUCERS 4 /* two for each id */
#define MAX_IDS   (4 * STEPS)

typedef enum {
    OPEN,
    COMMITTED,
    ABORTED
} fate_t;

/* What a partition knows of a producer id.  Every transaction writes there. */
typedef struct {
    int16_t epoch;
    int32_t coordinator_epoch;
    fate_t *open;
} ledger_t;

typedef struct {
    producer_t          producer;
    const coord_call_t *call;
    fate_t             *fate;   /* of its transaction, until it has heard the end */
    bool                ending; /* it asks until it has */
    bool                commits;
} client_t;

typedef struct {
    order_t order;
    fate_t *meant; /* the transaction that was open when it was ordered */
} letter_t;

static struct {
    client_t clients[PRODUCERS];
    ledger_t ledgers[MAX_IDS];
    letter_t letters[2 * STEPS];
    unsigned letter_count;
    fate_t   fates[STEPS];
    fate_t   promises[STEPS]; /* what the producer was told; OPEN for nothing */
    unsigned fate_count;
} world;

static unsigned commits, rotations, refused_markers;

static void
write_record(client_t *client)
{
    ledger_t *ledger = &world.ledgers[client->producer.id];

    if (client->producer.epoch < ledger->epoch) {
        return;
    }

    /* A new epoch comes only after the marker. */
    assert_true(ledger->open == NULL || ledger->epoch == client->producer.epoch);
    ledger->epoch = client->producer.epoch;
    ledger->open = ledger->open ?: &world.fates[world.fate_count++];
    assert_true(client->fate == NULL || client->fate == ledger->open);
    client->fate = ledger->open;
}

static void
write_marker(const letter_t *letter)
{
    kf_marker_t marker = letter->order.marker;
    ledger_t   *ledger = &world.ledgers[marker.producer_id];

    if (letter->order.partitions == 0) {
        return;
    }

    if (marker.producer_epoch < ledger->epoch + (marker.bumped && ledger->open)
        || marker.coordinator_epoch < ledger->coordinator_epoch) {
        refused_markers++;
        return;
    }

    if (ledger->open != NULL) {
        assert_ptr_equal(ledger->open, letter->meant);
        *ledger->open = marker.commit ? COMMITTED : ABORTED;
    }

    *ledger = (ledger_t){marker.producer_epoch, marker.coordinator_epoch, NULL};
}

static void
hear(client_t *client)
{
    producer_t *p = &client->producer;
    int64_t     old_id = p->id;
    int16_t     key = client->call->ask.api->key;
    bool        adds = key != KF_API_EndTxn && key != KF_API_InitProducerId;

    if (!adds && coord_random(5) == 0) {
        client->ending = key == KF_API_EndTxn;
        return;
    }

    kf_error_t error = producer_hear(p, client->call);

    assert_in_range(p->epoch + 1, 0, KF_LAST_EPOCH + 1);
    rotations += old_id != KF_NO_PRODUCER_ID && old_id != p->id;

    if (error == KF_CONCURRENT_TRANSACTIONS || error == KF_NOT_COORDINATOR) {
        client->ending = key == KF_API_EndTxn;

    } else if (error != KF_NONE) {
        *client = (client_t){
            .producer = coord_random(2) ? *p : producer_unborn(p->name, p->bumps)};

    } else if (adds) {
        write_record(client);

    } else {
        if (key == KF_API_EndTxn && client->fate != NULL) {
            world.promises[client->fate - world.fates] =
                client->commits ? COMMITTED : ABORTED;
        }

        *client = (client_t){.producer = *p};
    }
}

static void
speak(client_t *client)
{
    producer_t *p = &client->producer;
    uint32_t    choice = coord_random(10);

    if (client->ending) {
        client->call = producer_send_end(p, client->commits);

    } else if (p->id == KF_NO_PRODUCER_ID || choice == 0) {
        client->fate = NULL;
        client->call = producer_send_init(p);

    } else if (choice < 5) {
        client->call = producer_send_add(p, (int32_t) coord_random(4));

    } else {
        client->commits = client->fate != NULL && choice < 9;
        client->call = producer_send_end(p, client->commits);
    }
}

static void
gather(void)
{
    for (client_t *client = world.clients; client < world.clients + PRODUCERS; client++) {
        if (client->call != NULL && client->call->out != NULL) {
            hear(client);
            client->call = NULL;
        }
    }

    for (order_t order; (order = order_take()).id.data != NULL;) {
        assert_true(world.letter_count < sizeof(world.letters) / sizeof(letter_t));
        world.letters[world.letter_count++] =
            (letter_t){order, world.ledgers[order.marker.producer_id].open};
    }
}

/* One of the last few arrives, unless its sender has seen it arrive before. */
static void
deliver(unsigned place, bool is_acknowledged)
{
    letter_t *letter = &world.letters[place];

    write_marker(letter);

    if (!order_stands(letter->order)) {
        return;
    }

    if (is_acknowledged) {
        order_finish(letter->order);
        letter->order.partitions *= letter->order.marker.bumped;
    } else {
        coord_take_effects(kf_txn_order_in_doubt(coord.c, letter->order.id));
    }
}

static void
step(void)
{
    uint32_t  choice = coord_random(100);
    client_t *client =
        &world.clients[coord_random(8) ? coord_random(2) : 2 + coord_random(2)];

    if (choice < 50 && client->call == NULL) {
        speak(client);
    } else if (choice < 90 && world.letter_count > 0) {
        deliver(world.letter_count - 1 - coord_random(MIN(world.letter_count, 4)),
                coord_random(4) > 0);
    } else if (choice < 96) {
        coord_advance(coord_random(4) ? PRODUCER_PARK_MS : PRODUCER_TIMEOUT_MS);
    } else if (choice < 98) {
        coord_reload(coord_random(3));
    } else {
        producer_expect_replay();
    }

    gather();
}

static void
run(uint64_t seed)
{
    producer_start(NULL);
    coord.seed = seed;
    memset(&world, 0, sizeof(world));

    for (int i = 0; i < PRODUCERS; i++) {
        world.clients[i].producer = producer_new(i % 2 ? "odd" : "even", coord_random(2));

        if (i < 2 && coord_random(2)) {
            producer_age(&world.clients[i].producer,
                         (int16_t) (KF_LAST_EPOCH - coord_random(8)));
        }
    }

    for (int i = 0; i < STEPS; i++) {
        step();
    }

    coord_advance(PRODUCER_TIMEOUT_MS + PRODUCER_PARK_MS);
    gather();

    for (unsigned i = 0; i < world.letter_count; i++) {
        deliver(i, true);
    }

    for (unsigned i = 0; i < world.fate_count; i++) {
        assert_int_not_equal(world.fates[i], OPEN);
        assert_true(world.promises[i] == OPEN || world.promises[i] == world.fates[i]);
        commits += world.promises[i] == COMMITTED;
    }

    producer_expect_replay();
    coord_stop(NULL);
}

static void
test_each_transaction_ends_as_its_producer_was_told(void **state)
{
    (void) state;

    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        run(seed);
    }

    assert_true(commits > SEEDS && rotations > SEEDS / 10 && refused_markers > SEEDS);
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_transaction_ends_as_its_producer_was_told),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
