/*
 * Random histories of transactions on three replicas, against a list of what was written.
 * KAFKA_TRANSACTION_SEEDS=N runs more of them, and KAFKA_TRANSACTION_SEED=N only that
 * one.
 */

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "cli/verify.h"
#include "support/txn_rig.h"

#define SEEDS       6
#define STEPS       400
#define PRODUCERS   4
#define KEYS        6
#define DELETE_MS   5000
#define MAX_OFFSETS (STEPS + PRODUCERS)

typedef struct {
    enum {
        DATA,
        COMMIT,
        ABORT
    } kind;

    txn_batch_t batch; /* a marker has only its producer and epoch */
} written_t;

/* The leader's log, by offset.  A follower that has caught up has the same. */
static struct {
    written_t log[MAX_OFFSETS];
    int64_t   end;
    int64_t   serial;
    bool      compacts;
    bool      diverged[TRIO_NODES];
    uint64_t  seed;
} model;

/* The offset of the marker that ends the batch's transaction, or the log's end. */
static int64_t
marker_of(int64_t offset)
{
    int64_t producer_id = model.log[offset].batch.producer_id;

    while (offset < model.end
           && (model.log[offset].kind == DATA
               || model.log[offset].batch.producer_id != producer_id)) {
        offset++;
    }

    return offset;
}

static bool
is_transactional(int64_t offset)
{
    return model.log[offset].kind == DATA && model.log[offset].batch.producer_id > 0;
}

static bool
is_committed(int64_t offset)
{
    return is_transactional(offset) ? model.log[marker_of(offset)].kind == COMMIT
                                    : model.log[offset].kind == DATA;
}

static bool
is_superseded(int64_t offset)
{
    for (int64_t later = offset + 1; later < model.end; later++) {
        if (model.log[later].batch.key == model.log[offset].batch.key
            && is_committed(later)) {
            return true;
        }
    }

    return false;
}

static int64_t
stable_offset(const kf_view_t *view)
{
    int64_t high_watermark = view->high_watermark.offset, offset = 0;

    while (offset < high_watermark
           && !(is_transactional(offset) && marker_of(offset) >= high_watermark)) {
        offset++;
    }

    return MAX(offset, view->log_start_offset);
}

static void
check(int node)
{
    const kf_log_t *log = &trio.logs[node];
    kf_view_t       view = site_view(log);
    int64_t         end = kf_view_stable_offset(&view), offset = view.log_start_offset;
    size_t          seen = 0;

    if (model.diverged[node]) {
        return;
    }

    assert_int_equal(end, stable_offset(&view));
    offset += trio_random(2) ? 0 : trio_random(end - offset + 1);
    txn_consume(log, offset, 1 + trio_random(1500));

    for (; offset < end; offset++) {
        if (seen < txn_seen.count && txn_seen.records[seen].offset == offset) {
            assert_true(is_committed(offset));
            assert_int_equal(txn_seen.records[seen++].serial,
                             model.log[offset].batch.serial);

        } else if (is_committed(offset)) {
            assert_true(model.compacts && is_superseded(offset));
        }
    }

    assert_int_equal(seen, txn_seen.count);
}

/* What the producer's next batch would be.  Even ids raise their epoch with each marker.
 */
static txn_batch_t
next_of(int64_t producer_id)
{
    txn_batch_t next = {.producer_id = producer_id};

    for (const written_t *at = model.log; at < model.log + model.end; at++) {
        if (at->batch.producer_id == producer_id) {
            next.sequence = at->kind == DATA                ? at->batch.sequence + 1
                            : at->batch.epoch == next.epoch ? next.sequence
                                                            : 0;
            next.epoch = at->batch.epoch;
        }
    }

    return next;
}

static void
produce(void)
{
    txn_batch_t batch = next_of(trio_random(PRODUCERS + 1));

    batch.key = (char) ('a' + trio_random(KEYS));
    batch.serial = ++model.serial;
    assert_int_equal(txn_append(&trio.logs[trio.leader], batch), model.end);
    model.log[model.end++] = (written_t){DATA, batch};
}

static void
end_transaction(int64_t producer_id)
{
    bool        bumped = producer_id % 2 == 0;
    kf_marker_t marker = {producer_id, (int16_t) (next_of(producer_id).epoch + bumped),
                          trio.leader_epoch, trio_random(2), bumped};

    assert_int_equal(txn_try_end(&trio.logs[trio.leader], marker), KF_LOG_OK);
    assert_int_equal(trio.appended.base_offset, model.end);
    model.log[model.end++] = (written_t){marker.commit ? COMMIT : ABORT,
                                         {producer_id, .epoch = marker.producer_epoch}};
}

/* A follower that must cut its log goes on until it has, so that the model is its too. */
static void
follow(int node)
{
    do {
        trio_ask(node, 1 + trio_random(SITE_ANSWER_BYTES));
        assert_int_equal(site_apply(&trio.logs[node], &trio.answer), KF_LOG_OK);
    } while (trio.answer.divergence.epoch >= 0 || trio.answer.status != KF_LOG_OK);

    model.diverged[node] = false;
}

static void
elect(int node)
{
    if (model.diverged[node]) {
        follow(node);
    }

    model.end = trio_end(node);
    trio_elect(node);

    TRIO_EACH (other) {
        model.diverged[other] = other != node;
    }
}

static void
lose_index(int node)
{
    int64_t *bases;
    size_t   count;
    int      directory = trio.sites[node].store.directory, folder;

    if (kf_file_open(directory, TRIO_FOLDER, O_RDONLY, &folder) != 0) {
        return;
    }

    assert_int_equal(kf_segment_list(folder, &bases, &count), 0);

    for (size_t i = 0; i < count; i++) {
        if (trio_random(3) == 0) {
            kf_file_remove(folder, kf_segment_name(bases[i], KF_ABORT_INDEX).text);
        }
    }

    free(bases);
    kf_file_close(&folder);
    trio_unload(node);
}

static void
trim(int node)
{
    const kf_log_t *log = &trio.logs[node];
    kf_log_t        thread = site_thread(log);
    kf_log_status_t status;
    bool            more;

    /* A follower that is away for longer than markers are kept cannot learn outcomes. */
    TRIO_EACH (other) {
        if (other != trio.leader) {
            trio_catch_up(other);
            model.diverged[other] = false;
        }
    }

    site_view(log);
    status = model.compacts ? txn_try_compact(log, DELETE_MS, trio_random(3) ? 4096 : 112)
                            : kf_log_retain(&thread, &site_of(log)->rules,
                                            (kf_retention_t){-1, 4000}, &more);
    assert_true(status == KF_LOG_OK || status == KF_LOG_BUSY);
}

static void
step(void)
{
    int      node = (int) trio_random(TRIO_NODES);
    uint32_t choice = trio_random(100);

    if (choice < 38) {
        produce();
    } else if (choice < 58) {
        end_transaction(1 + trio_random(PRODUCERS));
    } else if (choice < 78 && node != trio.leader) {
        follow(node);
    } else if (choice < 84) {
        trio_pass_time(DELETE_MS / 4);
    } else if (choice < 88) {
        trio_checkpoint(node);
    } else if (choice < 91) {
        trio_unload(node);
    } else if (choice < 93) {
        trio_restart(node);
    } else if (choice < 94) {
        lose_index(node);
    } else if (choice < 97) {
        elect(node);
    } else {
        trim(node);
    }

    check(node);
}

static void
verify(int node)
{
    kf_verify_t found = {trio.sites[node].store.directory, .folder_name = TRIO_FOLDER};

    trio_checkpoint(node);
    assert_int_equal(kf_file_open(found.directory, TRIO_FOLDER, O_RDONLY, &found.folder),
                     0);
    kf_verify_partition(&found);
    kf_file_close(&found.folder);

    for (int kind = 0; kind < KF_VERIFY_KINDS; kind++) {
        assert_int_equal(found.findings[kind], 0);
    }
}

static void
run(uint64_t seed)
{
    trio_start_over();
    memset(&model, 0, sizeof(model));
    model.seed = trio.seed = seed;
    model.compacts = seed % 3 != 0;
    trio_set_segment_bytes(400 + trio_random(1600));

    for (int i = 0; i < STEPS; i++) {
        step();
    }

    for (int producer_id = 1; producer_id <= PRODUCERS; producer_id++) {
        end_transaction(producer_id);
    }

    trio_catch_up_all();

    TRIO_EACH (node) {
        model.diverged[node] = false;
        check(node);
        verify(node);
        assert_int_equal(txn_stable_offset(&trio.logs[node]), model.end);
        assert_int_equal(trio.sites[node].errors, 0);
    }

    model.seed = 0;
}

TRIO_CASE(test_consumer_sees_exactly_what_was_committed)
{
    const char *only = getenv("KAFKA_TRANSACTION_SEED"),
               *count = getenv("KAFKA_TRANSACTION_SEEDS");
    uint64_t first = only ? strtoull(only, NULL, 10) : 1;
    uint64_t last = only ? first : count ? strtoull(count, NULL, 10) : SEEDS;

    for (uint64_t seed = first; seed <= last; seed++) {
        run(seed);
    }
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        TRIO_TEST(test_consumer_sees_exactly_what_was_committed),
    };

    int failed = cmocka_run_group_tests(tests, NULL, NULL);

    if (failed) {
        printf("KAFKA_TRANSACTION_SEED=%llu repeats it\n",
               (unsigned long long) model.seed);
    }

    return failed;
}
