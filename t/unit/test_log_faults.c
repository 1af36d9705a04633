/* A disk that refuses, and writers that are killed. */

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/log_rig.h"

TEST(test_full_disk_loses_nothing_and_clears_by_itself)
{
    rig.rules.segment_bytes = 700;

    for (size_t room = 0; room < 1500; room += 23) {
        int sequence = 0;

        rig_start_over();
        disk = (disk_t){.full = true, .room = room};

        while (rig_try_append(
                   (rig_spec_t){.producer_id = 1, .sequence = sequence, .value_len = 90})
               == KF_LOG_OK) {
            sequence++;
        }

        assert_int_equal(rig_try_append((rig_spec_t){0}), KF_LOG_FAILED);
        assert_int_equal(rig.errors, 1);
        rig_expect_report("the disk is full");
        rig_expect_all();

        disk.full = false;
        assert_int_equal(rig_append((rig_spec_t){.producer_id = 1, .sequence = sequence}),
                         sequence);
        rig_restart();
        rig_expect_all();
        assert_string_equal(rig.reports, "");
    }
}

TEST(test_log_loads_on_a_full_disk)
{
    rig_fill(30);
    disk_remove(rig.directory, rig_file(0, KF_OFFSET_INDEX));
    disk.full = true;
    rig_restart();
    rig_expect_all();
    assert_int_equal(rig_job(KF_JOB_CHECKPOINT), KF_LOG_FAILED);
    assert_int_not_equal(rig.log.head->due_ms, 0);
    disk.full = false;
    rig_checkpoint();
}

TEST(test_full_zone_refuses_a_roll_and_loses_nothing)
{
    kf_pool_t *cells = &rig.zone->shared.cells;
    kf_cell_t  spare = kf_pool_take(cells);

    rig.rules.segment_bytes = 100;
    rig_append((rig_spec_t){0});

    while (cells->taken < cells->capacity - cells->capacity / 8) {
        kf_pool_take(cells);
    }

    assert_int_equal(rig_try_append((rig_spec_t){0}), KF_LOG_FAILED);
    rig_expect_report("zone_size");
    rig_expect_all();
    kf_pool_give(cells, spare);
    assert_int_equal(rig_append((rig_spec_t){0}), 1);

    /* A coordinator's log may take the last eighth too. */
    rig.rules.vetted = true;
    assert_int_equal(rig_append((rig_spec_t){0}), 2);

    while (kf_pool_take(cells) != 0) {
    }

    assert_int_equal(rig_try_append((rig_spec_t){0}), KF_LOG_FAILED);
    rig_expect_all();
    rig_restart();
    rig_expect_all();
}

TEST(test_short_writes_are_finished)
{
    disk.max_write = 7;
    rig.rules.segment_bytes = 2000;
    rig_fill(30);
    rig_checkpoint();
    rig_restart();
    rig_expect_all();
    assert_string_equal(rig.reports, "");
}

TEST(test_failed_sync_takes_the_partition_offline)
{
    kf_view_t view;

    rig.rules.flush_messages = 1;
    rig_append((rig_spec_t){0});
    assert_int_equal(rig_job(KF_JOB_FLUSH), KF_LOG_OK);
    rig_append((rig_spec_t){0});
    disk.sync_error = EIO;
    assert_int_equal(rig_job(KF_JOB_FLUSH), KF_LOG_FAILED);
    rig_expect_report("offline");

    /* A second sync would succeed, though the pages are gone. */
    disk.sync_error = 0;
    assert_int_equal(rig_job(KF_JOB_FLUSH), KF_LOG_FAILED);
    assert_int_equal(rig_job(KF_JOB_PREPARE), KF_LOG_FAILED);
    assert_int_equal(rig_try_append((rig_spec_t){0}), KF_LOG_FAILED);
    assert_int_equal(kf_log_view(&rig.log, &view), KF_LOG_FAILED);
    assert_int_equal(view.high_watermark.offset, 1);

    disk_cut(rig.directory, rig_file(0, KF_LOG_FILE), rig.batches[1].start.position + 5);
    rig_forget_from(1);
    rig_restart();
    rig_expect_all();
    assert_int_equal(rig.errors, 0);
}

TEST(test_cold_read_is_left_to_a_thread)
{
    kf_slice_t slice;

    rig_fill(30);
    disk.cold = true;

    kf_view_t view = rig_view();

    assert_int_equal(kf_log_locate(&rig.log, &rig.rules, &view, 9, 1, &slice),
                     KF_LOG_COLD);
    assert_int_equal(disk.log_bytes_read, 0);
    rig_expect_all();
    assert_string_equal(rig.reports, "");
}

TEST(test_any_one_failed_call_loses_nothing)
{
    rig.rules.segment_bytes = 400;
    rig.rules.index_interval_bytes = 0;

    for (int call = 1; disk.fail_after == 0; call++) {
        rig_start_over();
        disk.fail_after = call;

        for (int sequence = 0; sequence < 6; sequence++) {
            rig_spec_t spec = {.producer_id = 1, .sequence = sequence, .value_len = 100};

            if (rig_try_append(spec) != KF_LOG_OK) {
                rig_append(spec);
            }

            if (sequence == 2 && rig_job(KF_JOB_CHECKPOINT) != KF_LOG_OK) {
                rig_checkpoint();
            }

            if (sequence == 4) {
                rig_restart();
            }
        }

        int unused = disk.fail_after;

        disk.fail_after = 0;
        rig_restart();
        assert_int_equal(rig.count, 6);
        rig_expect_all();
        assert_int_equal(rig.errors, 0);
        disk.fail_after = unused;
    }
}

#define WRITERS       3
#define KILLS         150
#define MAX_SEQUENCES 100000

/* What each producer was told, in memory that outlives its writers. */
typedef struct {
    _Atomic int32_t acknowledged[WRITERS];
    int64_t         offsets[WRITERS][MAX_SEQUENCES];
    _Atomic int64_t batches_read;
} ledger_t;

static ledger_t *ledger;

/* A child must not return to cmocka. */
static void
require(bool holds, const char *what)
{
    if (!holds || rig.errors > 0) {
        fprintf(stderr, "a child failed: %s\n%s", what, rig.reports);
        _exit(1);
    }
}

/* True if the call should be made again. */
static bool
again(kf_log_status_t status)
{
    if (status == KF_LOG_UNPREPARED) {
        status = rig_job(KF_JOB_PREPARE);
        status = status == KF_LOG_OK ? KF_LOG_LOCKED : status;
    }

    if (status == KF_LOG_LOCKED || status == KF_LOG_BUSY) {
        usleep(50);
        return true;
    }

    require(status == KF_LOG_OK, "a call was refused");

    return false;
}

static void
write_for_ever(int writer)
{
    for (int32_t sequence = ledger->acknowledged[writer]; sequence < MAX_SEQUENCES;
         sequence++) {
        rig_batch_t built = rig_build((rig_spec_t){.producer_id = 1 + writer,
                                                   .sequence = sequence,
                                                   .value_len = sequence % 200});

        while (again(kf_log_append(&rig.log, &rig.rules, built.bytes, &built.batch,
                                   &rig.appended))) {
        }

        free(built.bytes);
        ledger->offsets[writer][sequence] = rig.appended.base_offset;
        ledger->acknowledged[writer] = sequence + 1;

        if (rig_random(50) == 0) {
            again(rig_job(rig_random(2) ? KF_JOB_FLUSH : KF_JOB_CHECKPOINT));
        }
    }
}

/* False if the call should be made again. */
static bool
read_batch(int64_t offset, kf_batch_t *batch)
{
    uint8_t      bytes[512];
    kf_view_t    view;
    kf_slice_t   slice;
    kf_handle_t *handle;
    int          fd;

    if (again(kf_log_view(&rig.log, &view))
        || again(kf_log_locate(&rig.log, &rig.rules, &view, offset, 1, &slice))
        || again(kf_log_open_slice(&rig.log, &view, &slice, &handle, &fd))) {
        return false;
    }

    require(slice.first_batch_size > 0 && slice.first_batch_size <= sizeof(bytes)
                && kf_file_read(fd, bytes, slice.first_batch_size, slice.position, true)
                       == 0
                && kf_batch_parse(bytes, batch) && batch->base_offset == offset
                && kf_batch_intact(bytes, batch),
            "a batch is not where it was acknowledged");
    kf_handle_put(handle);

    return true;
}

static void
read_for_ever(void)
{
    for (kf_batch_t batch;; usleep(20)) {
        uint32_t writer = rig_random(WRITERS);
        int32_t  count = ledger->acknowledged[writer];

        if (count == 0) {
            continue;
        }

        int32_t sequence = rig_random(2) ? count - 1 : (int32_t) rig_random(count);

        if (read_batch(ledger->offsets[writer][sequence], &batch)) {
            require(batch.producer_id == 1 + writer && batch.base_sequence == sequence,
                    "an offset has another batch");
            ledger->batches_read++;
        }
    }
}

/* The child after the last writer reads. */
static pid_t
start_child(int role)
{
    pid_t child = fork();

    assert_true(child >= 0);

    if (child > 0) {
        return child;
    }

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    rig.store.owner = getpid();

    if (role < WRITERS) {
        write_for_ever(role);
    } else {
        read_for_ever();
    }

    for (;;) {
        pause();
    }
}

static void
kill_child(pid_t child)
{
    int status;

    kill(child, SIGKILL);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

static void
expect_each_batch_once_and_in_order(void)
{
    int32_t next[WRITERS] = {0};

    for (int64_t offset = 0; offset < rig_view().active.end_offset; offset++) {
        kf_batch_t batch = {0};

        assert_true(read_batch(offset, &batch));

        int64_t writer = batch.producer_id - 1;

        assert_int_equal(batch.base_sequence, next[writer]++);

        if (batch.base_sequence < ledger->acknowledged[writer]) {
            assert_int_equal(ledger->offsets[writer][batch.base_sequence], offset);
        }
    }

    for (int writer = 0; writer < WRITERS; writer++) {
        assert_in_range(next[writer] - ledger->acknowledged[writer], 0, 1);
    }
}

static int64_t
progress(void)
{
    int64_t sum = 0;

    for (int writer = 0; writer < WRITERS; writer++) {
        sum += ledger->acknowledged[writer];
    }

    return sum;
}

TEST(test_killed_writers_lose_and_repeat_nothing)
{
    pid_t children[WRITERS + 1];

    ledger = mmap(NULL, sizeof(ledger_t), PROT_READ | PROT_WRITE,
                  MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_ptr_not_equal(ledger, MAP_FAILED);
    rig.rules.segment_bytes = 100000;
    disk.max_write = 50; /* so that kills tear batches */
    alarm(120);

    for (int role = 0; role <= WRITERS; role++) {
        children[role] = start_child(role);
    }

    for (int kills = 0; kills < KILLS || ledger->batches_read == 0; kills++) {
        int     writer = (int) rig_random(WRITERS);
        int64_t before = progress();

        /* One kill in four may meet the recovery from the last. */
        do {
            usleep(rig_random(2000));
        } while (kills % 4 != 0 && progress() == before);

        kill_child(children[writer]);
        children[writer] = start_child(writer);
    }

    for (int role = 0; role <= WRITERS; role++) {
        kill_child(children[role]);
    }

    alarm(0);
    assert_int_equal(rig_job(KF_JOB_PREPARE), KF_LOG_OK);
    expect_each_batch_once_and_in_order();
    rig_restart();
    expect_each_batch_once_and_in_order();
    munmap(ledger, sizeof(ledger_t));
}

TEST(test_dead_lock_holder_costs_neither_epoch_nor_records)
{
    rig_lead(4);
    rig_fill(5);

    uint32_t generation = rig_view().generation;
    pid_t    child = fork();

    if (child == 0) {
        kf_log_lock(&rig.log);
        rig.log.head->views[(rig.log.head->sequence + 1) & 1] = (kf_view_t){0};
        _exit(0);
    }

    assert_int_equal(waitpid(child, NULL, 0), child);
    rig_expect_all();
    rig_fill(1);
    assert_int_equal(rig_view().generation, generation + 1);
    assert_int_equal(rig_view().leader_epoch, 4);
    rig_expect_all();
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_full_disk_loses_nothing_and_clears_by_itself),
        RIG_TEST(test_log_loads_on_a_full_disk),
        RIG_TEST(test_full_zone_refuses_a_roll_and_loses_nothing),
        RIG_TEST(test_short_writes_are_finished),
        RIG_TEST(test_failed_sync_takes_the_partition_offline),
        RIG_TEST(test_cold_read_is_left_to_a_thread),
        RIG_TEST(test_any_one_failed_call_loses_nothing),
        RIG_TEST(test_killed_writers_lose_and_repeat_nothing),
        RIG_TEST(test_dead_lock_holder_costs_neither_epoch_nor_records),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
