#include "keyed_rig.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "storage/builder.h"
#include "storage/upkeep.h"

#define CRASHED 42

keyed_t keyed;

static void
reset(void)
{
    keyed.end_offset = 0;
    keyed.compaction = (kf_compaction_t){
        .delete_retention_ms = 1000, .max_lag_ms = INT64_MAX, .map_bytes = 1 << 20};
}

int
keyed_setup(void **state)
{
    reset();

    return rig_setup(state);
}

void
keyed_start_over(void)
{
    reset();
    rig_start_over();
}

const kf_log_t *
keyed_log(void)
{
    static kf_log_t log;

    log = rig.log;
    log.may_block = true;

    return &log;
}

static void
add_record(kf_builder_t *builder, int64_t offset, char letter)
{
    keyed_record_t *model = &keyed.records[offset];
    uint8_t         key = tolower(letter), header[] = {2, 'h', 2, (uint8_t) offset};

    assert_true(offset < KEYED_MAX_RECORDS);
    *model = (keyed_record_t){letter == '-' ? KEYED_NULL : key - 'a', isupper(letter),
                              rig.rules.now_ms - rig_random(5)};

    kf_record_t record = {
        .offset = offset - keyed.end_offset,
        .timestamp = model->timestamp,
        .key = {letter == '-' ? NULL : &key, 1},
        .value = {model->tombstone ? NULL : (uint8_t *) &offset, sizeof(offset)},
        .header_count = 1,
        .headers = {header, sizeof(header)}};

    assert_true(kf_builder_add(builder, &record));
}

int64_t
keyed_append(const char *keys, rig_spec_t spec)
{
    kf_builder_t    builder;
    kf_batch_t      batch;
    kf_log_status_t status;

    kf_builder_init(&builder, 0);

    if (spec.producer_id > 0) {
        builder.batch.producer_id = spec.producer_id;
        builder.batch.producer_epoch = spec.producer_epoch;
        builder.batch.base_sequence = spec.sequence;
    }

    for (int i = 0; keys[i] != '\0'; i++) {
        add_record(&builder, keyed.end_offset + i, keys[i]);
    }

    uint8_t *bytes = kf_builder_finish(&builder, spec.codec, NULL, &batch);

    while ((status = kf_log_append(&rig.log, &rig.rules, bytes, &batch, &rig.appended))
           == KF_LOG_UNPREPARED) {
        assert_int_equal(rig_job(KF_JOB_PREPARE), KF_LOG_OK);
    }

    free(bytes);
    assert_int_equal(status, KF_LOG_OK);
    keyed.end_offset = rig_view().active.end_offset;

    return rig.appended.base_offset;
}

void
keyed_fill(size_t batches, int keys)
{
    for (size_t i = 0; i < batches; i++) {
        char text[8] = {0};

        for (uint32_t left = 1 + rig_random(5); left > 0; left--) {
            text[left - 1] = (char) ((rig_random(6) ? 'a' : 'A') + rig_random(keys));
        }

        keyed_append(text, (rig_spec_t){.codec = rig_random(KF_CODEC_ZSTD + 1)});
    }
}

void
keyed_roll(void)
{
    int64_t base_offset = rig_view().active.base_offset;

    assert_int_equal(kf_log_roll(keyed_log(), &rig.rules, base_offset), KF_LOG_OK);
}

static void
check_record(const kf_record_t *record)
{
    const keyed_record_t *model = &keyed.records[record->offset];

    assert_in_range(record->offset, 0, keyed.end_offset - 1);
    assert_int_equal(record->key.data ? record->key.data[0] - 'a' : KEYED_NULL,
                     model->key);
    assert_int_equal(record->timestamp, model->timestamp);
    assert_int_equal(record->value.data == NULL, model->tombstone);
    assert_int_equal(record->header_count, 1);
    assert_int_equal(record->headers.data[3], (uint8_t) record->offset);

    if (record->value.data != NULL) {
        assert_memory_equal(record->value.data, &record->offset, sizeof(int64_t));
    }
}

static kf_batch_t
read_batch(int64_t offset)
{
    uint8_t      bytes[1024];
    kf_slice_t   slice;
    kf_handle_t *handle;
    kf_batch_t   batch;
    kf_records_t records;
    kf_record_t  record;
    int          fd;

    assert_int_equal(rig_locate(offset, 1, &slice), KF_LOG_OK);
    assert_in_range(slice.first_batch_size, KF_BATCH_HEADER_SIZE, sizeof(bytes));

    kf_view_t view = rig_view();

    assert_int_equal(kf_log_open_slice(&rig.log, &view, &slice, &handle, &fd), KF_LOG_OK);
    assert_int_equal(pread(fd, bytes, slice.first_batch_size, slice.position),
                     slice.first_batch_size);
    kf_handle_put(handle);
    assert_true(kf_batch_parse(bytes, &batch) && kf_batch_intact(bytes, &batch));
    assert_int_equal(kf_records_open(&records, bytes, &batch, 1 << 20), KF_RECORDS_OK);

    while (kf_records_next(&records, &record) == KF_RECORDS_OK) {
        check_record(&record);
        keyed.present[record.offset] = true;
        keyed.record_count++;
    }

    assert_null(records.problem);
    kf_records_close(&records);

    return batch;
}

void
keyed_read(void)
{
    kf_view_t view = rig_view();

    memset(keyed.present, 0, sizeof(keyed.present));
    keyed.record_count = keyed.batch_count = 0;
    assert_int_equal(view.active.end_offset, keyed.end_offset);

    for (int64_t offset = view.log_start_offset; offset < keyed.end_offset;) {
        kf_batch_t batch = keyed.batches[keyed.batch_count++] = read_batch(offset);
        kf_slice_t first, slice;

        assert_true(kf_batch_last_offset(&batch) >= offset);
        assert_int_equal(rig_locate(offset, 1, &first), KF_LOG_OK);

        /* Every offset of a gap, and of the batch after it, leads to that batch. */
        while (++offset <= kf_batch_last_offset(&batch)) {
            assert_int_equal(rig_locate(offset, 1, &slice), KF_LOG_OK);
            assert_int_equal(slice.segment, first.segment);
            assert_int_equal(slice.position, first.position);
        }
    }
}

static void
expect_keys(bool compacted)
{
    bool later[KEYED_MAX_KEYS] = {0}, later_sealed[KEYED_MAX_KEYS] = {0};
    bool deleted[KEYED_MAX_KEYS] = {0};

    keyed_read();

    kf_view_t view = rig_view();

    for (int64_t offset = keyed.end_offset - 1; offset >= view.log_start_offset;
         offset--) {
        const keyed_record_t *record = &keyed.records[offset];
        int                   key = record->key;

        if (!later[key] && !record->tombstone && !keyed.present[offset]) {
            fail_msg("the last value of a key, at offset %d, is gone", (int) offset);
        }

        if (keyed.present[offset] && (deleted[key] || (compacted && later_sealed[key]))) {
            fail_msg("the outdated record at offset %d is there", (int) offset);
        }

        deleted[key] |= record->tombstone && !keyed.present[offset] && !later[key];
        later[key] = true;
        later_sealed[key] |= offset < view.active.base_offset;
    }
}

void
keyed_expect_last_values(void)
{
    expect_keys(false);
}

void
keyed_expect_compacted(void)
{
    expect_keys(true);
}

void
keyed_expect(const char *keys)
{
    char found[KEYED_MAX_RECORDS + 1] = {0};

    keyed_read();

    for (int64_t offset = 0; offset < keyed.end_offset; offset++) {
        const keyed_record_t *record = &keyed.records[offset];

        found[offset] = (char) (!keyed.present[offset]      ? '.'
                                : record->key == KEYED_NULL ? '-'
                                : record->tombstone         ? 'A' + record->key
                                                            : 'a' + record->key);
    }

    assert_string_equal(found, keys);
}

kf_log_status_t
keyed_try_clean(bool *cleaned)
{
    kf_cleaning_t  *cleaning;
    kf_log_status_t status =
        kf_cleaning_start(keyed_log(), &rig.rules, &keyed.compaction, &cleaning);

    *cleaned = false;

    while (cleaning != NULL && status == KF_LOG_OK && !*cleaned) {
        status = kf_cleaning_step(cleaning, 4096, cleaned);
    }

    kf_cleaning_free(cleaning);

    return status;
}

bool
keyed_clean(void)
{
    bool cleaned;

    rig_view();

    kf_log_status_t status = keyed_try_clean(&cleaned);

    /* It found a swap that a dead cleaner had committed. */
    if (status == KF_LOG_UNPREPARED) {
        rig_view();
        status = keyed_try_clean(&cleaned);
    }

    assert_int_equal(status, KF_LOG_OK);

    return cleaned;
}

static kf_file_ops_t sound;
static int           operations_left;

#define FATAL(type, name, parameters, arguments)                                         \
    static type fatal_##name parameters                                                  \
    {                                                                                    \
        if (--operations_left == 0) {                                                    \
            _exit(CRASHED);                                                              \
        }                                                                                \
                                                                                         \
        return sound.name arguments;                                                     \
    }

FATAL(int, openat, (int at, const char *name, int flags, mode_t mode),
      (at, name, flags, mode))
FATAL(ssize_t, pwrite, (int fd, const void *bytes, size_t len, off_t at),
      (fd, bytes, len, at))
FATAL(int, ftruncate, (int fd, off_t len), (fd, len))
FATAL(int, fdatasync, (int fd), (fd))
FATAL(int, renameat, (int a, const char *from, int b, const char *to), (a, from, b, to))
FATAL(int, unlinkat, (int at, const char *name, int flags), (at, name, flags))

bool
keyed_crash(void (*work)(void), int count)
{
    pid_t child = fork();
    int   status;

    if (child == 0) {
        sound = kf_file_ops;
        operations_left = count;
        kf_file_ops = (kf_file_ops_t){fatal_openat,    sound.preadv2,   fatal_pwrite,
                                      fatal_ftruncate, fatal_fdatasync, sound.mkdirat,
                                      fatal_renameat,  fatal_unlinkat};
        rig.store.owner = getpid();
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        work();
        _exit(0);
    }

    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status));
    assert_true(WEXITSTATUS(status) == 0 || WEXITSTATUS(status) == CRASHED);

    return WEXITSTATUS(status) == CRASHED;
}
