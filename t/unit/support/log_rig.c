#include "log_rig.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#include "seeds.h"
#include "storage/builder.h"

#define DAY_MS       86400000LL
#define MAX_ATTEMPTS 5 /* a call that asks for more jobs is going in circles */

rig_t rig;

static bool
alive(kf_store_t *store, kf_owner_t owner)
{
    (void) store;

    return kill((pid_t) owner, 0) == 0;
}

static void
changed(kf_store_t *store, kf_head_t *head)
{
    (void) store;
    (void) head;
    rig.changes++;
}

static void
report(kf_store_t *store, bool is_error, const char *message)
{
    size_t len = strlen(rig.reports);

    (void) store;
    rig.errors += is_error;
    snprintf(rig.reports + len, sizeof(rig.reports) - len, "%s\n", message);
}

static void
close_now(void *context, int fd)
{
    (void) context;
    close(fd);
}

static void
drop_zone(void)
{
    if (rig.zone != NULL) {
        kf_handles_free(rig.store.handles);
        munmap(rig.zone, sizeof(rig_zone_t));
    }
}

void
rig_restart(void)
{
    drop_zone();

    rig_zone_t *zone = mmap(NULL, sizeof(rig_zone_t), PROT_READ | PROT_WRITE,
                            MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    assert_ptr_not_equal(zone, MAP_FAILED);
    kf_pool_init(&zone->shared.cells, zone->cells, sizeof(zone->cells),
                 sizeof(kf_log_cell_t));
    kf_pool_init(&zone->shared.producers, zone->producers, sizeof(zone->producers),
                 sizeof(kf_producer_t));

    rig.zone = zone;
    rig.store = (kf_store_t){.directory = rig.directory,
                             .shared = &zone->shared,
                             .owner = getpid(),
                             .handles = kf_handles_new(RIG_MAX_HANDLES, close_now, NULL),
                             .alive = alive,
                             .changed = changed,
                             .report = report};
    rig.errors = 0;
    rig.reports[0] = '\0';
    rig.log = rig_assign(0, RIG_FOLDER, rig.topic_id);
    rig_lead(rig.leader_epoch);
}

void
rig_forget_from(size_t count)
{
    while (rig.count > count) {
        free(rig.batches[--rig.count].bytes);
    }
}

void
rig_start_over(void)
{
    if (disk_has(rig.directory, RIG_FOLDER)) {
        disk_remove(rig.directory, RIG_FOLDER);
    }

    rig_forget_from(0);
    rig_restart();
}

int
rig_setup(void **state)
{
    (void) state;
    memset(&rig, 0, sizeof(rig));
    rig.directory = disk_mount(rig.path);
    rig.topic_id = kf_uuid_random();
    rig.seed = 1;

    /* Recovery compares this time with that of files. */
    rig.rules = (kf_log_rules_t){.now_ms = time(NULL) * 1000,
                                 .segment_bytes = 1 << 30,
                                 .segment_ms = INT64_MAX,
                                 .index_bytes = 10 << 20,
                                 .index_interval_bytes = 512,
                                 .flush_messages = INT64_MAX,
                                 .flush_ms = INT64_MAX,
                                 .checkpoint_ms = 60000,
                                 .producer_expiration_ms = DAY_MS};
    rig_restart();

    return 0;
}

int
rig_teardown(void **state)
{
    (void) state;
    rig_forget_from(0);
    drop_zone();
    disk_unmount(rig.path, rig.directory);
    kf_codecs_release();

    return 0;
}

static void
lead(const kf_log_t *log, int32_t leader_epoch)
{
    kf_head_take_role(log, &(kf_casting_t){KF_LOG_LEADER, leader_epoch, .min_isr = 1});
}

kf_log_t
rig_assign(int head, const char *name, kf_uuid_t topic_id)
{
    kf_log_t log = kf_head_assign(&rig.store, &rig.zone->heads[head], name, topic_id);

    log.may_block = false;
    lead(&log, 0);

    return log;
}

void
rig_lead(int32_t leader_epoch)
{
    rig.leader_epoch = leader_epoch;
    lead(&rig.log, leader_epoch);
}

uint32_t
rig_random(uint32_t below)
{
    return (uint32_t) seed_draw(&rig.seed, below);
}

kf_log_status_t
rig_job(kf_log_job_t job)
{
    kf_log_status_t status = kf_log_claim(&rig.log, job);

    return status == KF_LOG_OK ? kf_log_run(&rig.log, &rig.rules, job) : status;
}

void
rig_checkpoint(void)
{
    rig_view();
    assert_int_equal(rig_job(KF_JOB_CHECKPOINT), KF_LOG_OK);
}

/* Runs the job if `status` asks for it.  True if the call should be made again. */
static bool
prepared(kf_log_status_t *status, int *attempts)
{
    assert_true(++*attempts <= MAX_ATTEMPTS);

    return *status == KF_LOG_UNPREPARED
           && (*status = rig_job(KF_JOB_PREPARE)) == KF_LOG_OK;
}

kf_view_t
rig_view(void)
{
    kf_view_t       view;
    kf_log_status_t status;
    int             attempts = 0;

    do {
        status = kf_log_view(&rig.log, &view);
    } while (prepared(&status, &attempts));

    assert_int_equal(status, KF_LOG_OK);

    return view;
}

rig_batch_t
rig_build(rig_spec_t spec)
{
    rig_batch_t  built = {0};
    kf_builder_t builder;
    uint8_t     *noise = malloc(spec.value_len + 1);

    assert_non_null(noise);
    kf_builder_init(&builder, 0);

    if (spec.producer_id > 0) {
        builder.batch.producer_id = spec.producer_id;
        builder.batch.producer_epoch = spec.producer_epoch;
        builder.batch.base_sequence = spec.sequence;
    }

    for (int i = 0; i < MAX(spec.records, 1); i++) {
        for (size_t at = 0; at < spec.value_len; at++) {
            noise[at] = rig_random(256);
        }

        built.timestamps[i] = spec.timestamps[i] ? spec.timestamps[i] : rig.rules.now_ms;

        kf_record_t record = {.offset = i,
                              .timestamp = built.timestamps[i],
                              .value = {spec.value ? spec.value : noise, spec.value_len}};

        assert_true(kf_builder_add(&builder, &record));
    }

    free(noise);
    built.bytes = kf_builder_finish(&builder, spec.codec, NULL, &built.batch);
    assert_non_null(built.bytes);

    return built;
}

kf_log_status_t
rig_try_append(rig_spec_t spec)
{
    rig_batch_t     built = rig_build(spec);
    kf_log_status_t status;
    kf_view_t       view;
    int             attempts = 0;

    do {
        status =
            kf_log_append(&rig.log, &rig.rules, built.bytes, &built.batch, &rig.appended);
    } while (prepared(&status, &attempts));

    if (status != KF_LOG_OK || rig.appended.original_timestamp != KF_NO_TIMESTAMP) {
        free(built.bytes);
        return status;
    }

    assert_int_equal(kf_log_view(&rig.log, &view), KF_LOG_OK);
    assert_true(rig.count < RIG_MAX_BATCHES);
    built.start = view.last_batch;
    built.batch.base_offset = rig.appended.base_offset;
    built.batch.leader_epoch = rig.leader_epoch;
    rig.batches[rig.count++] = built;

    return status;
}

int64_t
rig_append(rig_spec_t spec)
{
    assert_int_equal(rig_try_append(spec), KF_LOG_OK);

    return rig.appended.base_offset;
}

void
rig_fill(size_t batches)
{
    for (size_t i = 0; i < batches; i++) {
        rig_spec_t spec = {.records = 1 + (int) rig_random(4)};

        spec.value_len = rig_random(60);

        for (int record = 0; record < spec.records; record++) {
            spec.timestamps[record] = 1000 + (int64_t) rig.count * 10 + rig_random(200);
        }

        rig_append(spec);
    }
}

kf_log_status_t
rig_locate(int64_t offset, size_t max_bytes, kf_slice_t *slice)
{
    kf_log_status_t status;
    kf_log_t        thread = rig.log;
    int             attempts = 0;

    thread.may_block = true;

    do {
        kf_view_t view = rig_view();

        status = kf_log_locate(&rig.log, &rig.rules, &view, offset, max_bytes, slice);

        if (status == KF_LOG_COLD) {
            status = kf_log_locate(&thread, &rig.rules, &view, offset, max_bytes, slice);
        }
    } while (prepared(&status, &attempts));

    return status;
}

kf_found_t
rig_find(int64_t timestamp)
{
    kf_log_status_t status;
    kf_found_t      found;
    kf_log_t        thread = rig.log;
    int             attempts = 0;

    thread.may_block = true;

    do {
        status = kf_log_find_timestamp(&thread, &rig.rules, timestamp, 1 << 20, &found);
    } while (prepared(&status, &attempts));

    assert_int_equal(status, KF_LOG_OK);

    return found;
}

void
rig_expect_batch(size_t index)
{
    const rig_batch_t *expected = &rig.batches[index];
    const kf_batch_t  *batch = &expected->batch;
    uint8_t           *bytes = malloc(batch->size);
    kf_slice_t         slice = {0};
    kf_handle_t       *handle;
    int                fd;

    for (int64_t offset = batch->base_offset; offset <= kf_batch_last_offset(batch);
         offset++) {
        assert_int_equal(rig_locate(offset, 1, &slice), KF_LOG_OK);
        assert_int_equal(slice.segment, expected->start.segment);
        assert_int_equal(slice.position, expected->start.position);
        assert_int_equal(slice.first_batch_size, batch->size);
    }

    kf_view_t view = rig_view();

    assert_int_equal(kf_log_open_slice(&rig.log, &view, &slice, &handle, &fd), KF_LOG_OK);
    assert_int_equal(pread(fd, bytes, batch->size, slice.position), batch->size);
    assert_memory_equal(bytes, expected->bytes, batch->size);
    kf_handle_put(handle);
    free(bytes);
}

void
rig_expect_all(void)
{
    int64_t end_offset = 0;

    for (size_t i = 0; i < rig.count; i++) {
        assert_int_equal(rig.batches[i].batch.base_offset, end_offset);
        end_offset = kf_batch_last_offset(&rig.batches[i].batch) + 1;
        rig_expect_batch(i);
    }

    assert_int_equal(rig_view().active.end_offset, end_offset);
}

void
rig_expect_report(const char *text)
{
    if (strstr(rig.reports, text) == NULL) {
        fail_msg("no \"%s\" among the reports:\n%s", text, rig.reports);
    }
}

const char *
rig_file(int64_t segment, kf_segment_file_t file)
{
    static char path[64];

    snprintf(path, sizeof(path), RIG_FOLDER "/%s", kf_segment_name(segment, file).text);

    return path;
}

static bool
count_segment(void *count, const kf_segment_t *segment)
{
    (void) segment;
    ++*(size_t *) count;

    return true;
}

size_t
rig_segment_count(void)
{
    kf_view_t view = rig_view();
    size_t    count = 0;

    assert_int_equal(kf_log_each_segment(&rig.log, &view, count_segment, &count),
                     KF_LOG_OK);

    return count;
}
