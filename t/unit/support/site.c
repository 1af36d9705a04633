#include "site.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#include "storage/builder.h"

#define MAX_HANDLES 8

static bool
alive(kf_store_t *store, kf_owner_t owner)
{
    (void) store;

    return kill((pid_t) owner, 0) == 0;
}

static void
changed(kf_store_t *store, kf_head_t *head)
{
    (void) head;
    ((site_t *) store)->changes++;
}

/* The newest matter most. */
static void
report(kf_store_t *store, bool is_error, const char *message)
{
    site_t *site = (site_t *) store;
    size_t  len = strlen(site->reports);

    len = len > sizeof(site->reports) / 2 && site->errors == 0 ? 0 : len;
    site->errors += is_error;
    snprintf(site->reports + len, sizeof(site->reports) - len, "%s\n", message);
}

static void
close_now(void *context, int fd)
{
    (void) context;
    close(fd);
}

static void
drop_zone(site_t *site)
{
    if (site->zone != NULL) {
        kf_handles_free(site->store.handles);
        munmap(site->zone, sizeof(site_zone_t));
    }
}

void
site_restart(site_t *site)
{
    drop_zone(site);

    site_zone_t *zone = mmap(NULL, sizeof(site_zone_t), PROT_READ | PROT_WRITE,
                             MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    assert_ptr_not_equal(zone, MAP_FAILED);
    kf_pool_init(&zone->shared.cells, zone->cells, sizeof(zone->cells),
                 sizeof(kf_log_cell_t));
    kf_pool_init(&zone->shared.producers, zone->producers, sizeof(zone->producers),
                 sizeof(kf_producer_t));

    site->zone = zone;
    site->store.shared = &zone->shared;
    site->store.handles = kf_handles_new(MAX_HANDLES, close_now, NULL);
    site->errors = 0;
    site->reports[0] = '\0';
}

void
site_open(site_t *site, int parent, const char *name)
{
    assert_int_equal(kf_folder_make(parent, name), 0);

    *site = (site_t){.store = {.directory = openat(parent, name, O_RDONLY | O_DIRECTORY),
                               .owner = getpid(),
                               .alive = alive,
                               .changed = changed,
                               .report = report},
                     .rules = {.now_ms = time(NULL) * 1000,
                               .segment_bytes = 1 << 30,
                               .segment_ms = INT64_MAX,
                               .index_bytes = 10 << 20,
                               .index_interval_bytes = 200,
                               .flush_messages = INT64_MAX,
                               .flush_ms = INT64_MAX,
                               .checkpoint_ms = 60000,
                               .producer_expiration_ms = 86400000},
                     .lag = {1, SITE_MAX_LAG_MS}};
    site_restart(site);
}

void
site_close(site_t *site)
{
    drop_zone(site);
    site->zone = NULL;
    kf_file_close(&site->store.directory);
}

kf_log_t
site_assign(site_t *site, int head, const char *name, kf_uuid_t topic_id)
{
    kf_log_t log = kf_head_assign(&site->store, &site->zone->heads[head], name, topic_id);

    log.may_block = false;

    return log;
}

kf_log_t
site_thread(const kf_log_t *log)
{
    kf_log_t thread = *log;

    thread.may_block = true;

    return thread;
}

kf_log_status_t
site_job(const kf_log_t *log, kf_log_job_t job)
{
    kf_log_status_t status = kf_log_claim(log, job);

    return status == KF_LOG_OK ? kf_log_run(log, &site_of(log)->rules, job) : status;
}

bool
site_again(const kf_log_t *log, kf_log_status_t *status)
{
    if (*status != KF_LOG_UNPREPARED && *status != KF_LOG_UNSYNCED) {
        return false;
    }

    *status = site_job(log, *status == KF_LOG_UNSYNCED ? KF_JOB_FLUSH : KF_JOB_PREPARE);

    return *status == KF_LOG_OK || *status == KF_LOG_UNPREPARED;
}

kf_log_status_t
site_try_view(const kf_log_t *log, kf_view_t *view)
{
    kf_log_status_t status;

    do {
        status = kf_log_view(log, view);
    } while (site_again(log, &status));

    return status;
}

kf_view_t
site_view(const kf_log_t *log)
{
    kf_view_t view;

    assert_int_equal(site_try_view(log, &view), KF_LOG_OK);

    return view;
}

kf_log_status_t
site_append(const kf_log_t *log, site_batch_t spec, kf_appended_t *out)
{
    const kf_log_rules_t *rules = &site_of(log)->rules;
    kf_builder_t          builder;
    kf_batch_t            batch;
    kf_log_status_t       status;

    kf_builder_init(&builder, 0);

    if (spec.producer_id > 0) {
        builder.batch.producer_id = spec.producer_id;
        builder.batch.producer_epoch = 0;
        builder.batch.base_sequence = spec.sequence;
    }

    /* The timestamp shows the serial in the header, which compaction keeps. */
    for (int i = 0; i < MAX(spec.records, 1); i++) {
        kf_record_t record = {
            .offset = i,
            .timestamp = spec.serial,
            .key = {(const uint8_t *) &spec.key, sizeof(spec.key)},
            .value = {(const uint8_t *) &spec.serial, sizeof(spec.serial)}};

        assert_true(kf_builder_add(&builder, &record));
    }

    uint8_t *bytes = kf_builder_finish(&builder, KF_CODEC_NONE, NULL, &batch);

    assert_non_null(bytes);

    do {
        status = kf_log_append(log, rules, bytes, &batch, out);
    } while (site_again(log, &status));

    free(bytes);

    return status;
}

kf_log_status_t
site_position(const kf_log_t *log, kf_position_t *position)
{
    kf_log_status_t status;

    do {
        status = kf_log_position(log, position);
    } while (site_again(log, &status));

    return status;
}

kf_log_status_t
site_locate(const kf_log_t *log, const kf_view_t *view, int64_t offset, size_t max_bytes,
            kf_slice_t *slice, size_t *len)
{
    const kf_log_rules_t *rules = &site_of(log)->rules;
    kf_log_t              thread = site_thread(log);
    kf_log_status_t status = kf_log_locate(log, rules, view, offset, max_bytes, slice);

    *len = MAX(MIN(slice->available, max_bytes), slice->first_batch_size);

    if (status == KF_LOG_OK
        && (status = kf_log_check(log, rules, view, offset, slice, len)) == KF_LOG_COLD) {
        status = kf_log_check(&thread, rules, view, offset, slice, len);
    }

    *len = status == KF_LOG_OK ? *len : 0;

    return status;
}

/* At least the first batch, and at most `room` bytes. */
static kf_log_status_t
read_bytes(const kf_log_t *log, const kf_view_t *view, int64_t offset, size_t max_bytes,
           uint8_t *bytes, size_t room, size_t *len)
{
    kf_slice_t      slice;
    kf_handle_t    *handle;
    int             fd;
    kf_log_status_t status = site_locate(log, view, offset, max_bytes, &slice, len);

    if (status != KF_LOG_OK || slice.available == 0
        || (status = kf_log_open_slice(log, view, &slice, &handle, &fd)) != KF_LOG_OK) {
        return status;
    }

    *len = MIN(*len, room);
    assert_int_equal(pread(fd, bytes, *len, slice.position), *len);
    kf_handle_put(handle);

    return KF_LOG_OK;
}

bool
site_read(const kf_log_t *log, const kf_view_t *view, int64_t offset, kf_batch_t *batch)
{
    uint8_t bytes[SITE_ANSWER_BYTES];
    size_t  len;

    assert_int_equal(read_bytes(log, view, offset, 1, bytes, sizeof(bytes), &len),
                     KF_LOG_OK);
    assert_true(len == 0
                || (kf_batch_parse(bytes, batch) && batch->size == len
                    && kf_batch_intact(bytes, batch)));

    return len > 0;
}

void
site_serve(const kf_log_t *log, const kf_replica_fetch_t *fetch, size_t max_bytes,
           site_answer_t *answer)
{
    const site_t        *site = site_of(log);
    const kf_position_t *at = &fetch->position;
    kf_view_t            view;

    answer->asked = *at;
    answer->divergence = (kf_divergence_t){-1, -1};
    answer->high_watermark = answer->log_start_offset = -1;
    answer->len = 0;

    do {
        answer->status =
            kf_log_note_fetch(log, &site->rules, site->lag, fetch, &answer->could_join);
    } while (site_again(log, &answer->status));

    if (answer->status != KF_LOG_OK) {
        return;
    }

    view = site_view(log);
    answer->high_watermark = view.high_watermark.offset;
    answer->log_start_offset = view.log_start_offset;
    answer->status =
        kf_log_compare(log, &view, at->last_epoch, at->offset, &answer->divergence);

    if (answer->status == KF_LOG_OK && answer->divergence.epoch < 0) {
        view = kf_view_to_end(view);
        answer->status = read_bytes(log, &view, at->offset, max_bytes, answer->records,
                                    sizeof(answer->records), &answer->len);
    }
}

kf_log_status_t
site_apply(const kf_log_t *log, const site_answer_t *answer)
{
    kf_log_status_t status;
    kf_fetched_t    fetched = {answer->asked, answer->high_watermark,
                               answer->log_start_offset, answer->records,
                               .len = answer->len};

    if (answer->status != KF_LOG_OK && answer->status != KF_LOG_OUT_OF_RANGE) {
        return answer->status;
    }

    do {
        status = answer->status == KF_LOG_OUT_OF_RANGE
                     ? kf_log_start_over(log, &answer->asked, answer->log_start_offset)
                 : answer->divergence.epoch >= 0
                     ? kf_log_truncate(log, &answer->asked, answer->divergence)
                     : kf_log_replicate(log, &site_of(log)->rules, &fetched);
    } while (site_again(log, &status));

    return status;
}

kf_cleaning_t *
site_start_cleaning(const kf_log_t *log)
{
    kf_log_t        thread = site_thread(log);
    kf_cleaning_t  *cleaning;
    kf_compaction_t compaction = {
        .delete_retention_ms = INT64_MAX, .max_lag_ms = INT64_MAX, .map_bytes = 4096};

    kf_cleaning_start(&thread, &site_of(log)->rules, &compaction, &cleaning);

    return cleaning;
}
