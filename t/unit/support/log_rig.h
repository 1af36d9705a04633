/*
 * A store in a scratch folder and shared memory, with one partition, and a model of the
 * batches that it acknowledged.  The rig plays the broker's part: it runs the jobs that
 * calls ask for, in the calling thread.  It owns everything that it hands out.
 */

#ifndef KF_TEST_LOG_RIG_H
#define KF_TEST_LOG_RIG_H

#include "disk.h"
#include "storage/replica.h"

#define RIG_FOLDER      "orders-0"
#define RIG_HEADS       8
#define RIG_CELLS       4096
#define RIG_PRODUCERS   256
#define RIG_MAX_BATCHES 4096
#define RIG_MAX_RECORDS 8
#define RIG_MAX_HANDLES 4

/* What to append.  Zeros give one record of the rig's time with no producer. */
typedef struct {
    int         records;
    size_t      value_len;
    const void *value; /* NULL for random bytes */
    int64_t     timestamps[RIG_MAX_RECORDS];
    kf_codec_t  codec;
    int64_t     producer_id;
    int16_t     producer_epoch;
    int32_t     sequence;
} rig_spec_t;

typedef struct {
    kf_batch_t batch;
    uint8_t   *bytes;
    int64_t    timestamps[RIG_MAX_RECORDS];
    kf_point_t start;
} rig_batch_t;

typedef struct {
    kf_store_shared_t shared;
    kf_head_t         heads[RIG_HEADS];
    kf_log_cell_t     cells[RIG_CELLS];
    kf_producer_t     producers[RIG_PRODUCERS];
} rig_zone_t;

typedef struct {
    kf_store_t     store; /* first, for the callbacks */
    char           path[256];
    int            directory;
    rig_zone_t    *zone;
    kf_uuid_t      topic_id;
    int32_t        leader_epoch;
    kf_log_t       log;
    kf_log_rules_t rules;
    kf_appended_t  appended; /* the last result */
    uint64_t       seed;
    int            changes;
    int            errors; /* reported since the last restart, as are `reports` */
    char           reports[8192];
    size_t         count;
    rig_batch_t    batches[RIG_MAX_BATCHES];
} rig_t;

extern rig_t rig;

int rig_setup(void **state);
int rig_teardown(void **state);

#define RIG_TEST(name) cmocka_unit_test_setup_teardown(name, rig_setup, rig_teardown)

/* Defines a test; the rig is its only state. */
#define TEST(name) static void name(void **state __attribute__((unused)))

/* A new zone over the same files, as after a kill of every process.  Nothing is loaded.
 */
void rig_restart(void);

/* The same with the partition's folder and the model gone. */
void rig_start_over(void);

/* Drops the model's batches from `count` on. */
void rig_forget_from(size_t count);

kf_log_t rig_assign(int head, const char *name, kf_uuid_t topic_id);
void     rig_lead(int32_t leader_epoch);

uint32_t rig_random(uint32_t below);

kf_log_status_t rig_job(kf_log_job_t job);
void            rig_checkpoint(void);
kf_view_t       rig_view(void); /* loads the log if need be */

/* The caller frees `bytes`. */
rig_batch_t rig_build(rig_spec_t spec);

kf_log_status_t rig_try_append(rig_spec_t spec);
int64_t         rig_append(rig_spec_t spec); /* gives the base offset */
void            rig_fill(size_t batches);    /* of random sizes and times */

kf_log_status_t rig_locate(int64_t offset, size_t max_bytes, kf_slice_t *slice);
kf_found_t      rig_find(int64_t timestamp);

/* Each offset of the model's batch leads to exactly its bytes. */
void rig_expect_batch(size_t index);

/* So for every batch, and the log ends where the model does. */
void rig_expect_all(void);

void rig_expect_report(const char *text);

/* A segment's file, relative to `rig.directory`; valid until the next call. */
const char *rig_file(int64_t segment, kf_segment_file_t file);

size_t rig_segment_count(void);

#endif
