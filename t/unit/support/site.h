/*
 * One node's storage, of which a test can have several: a directory, a zone and a few
 * logs. It plays the broker's part in replication, and runs the jobs that calls ask for
 * in the calling thread.
 */

#ifndef KF_TEST_SITE_H
#define KF_TEST_SITE_H

#include "outage.h"
#include "storage/replica.h"
#include "storage/trim.h"

#define SITE_HEADS        4
#define SITE_ANSWER_BYTES 2048
#define SITE_MAX_LAG_MS   3000

typedef struct {
    kf_store_shared_t shared;
    kf_head_t         heads[SITE_HEADS];
    kf_log_cell_t     cells[1024];
    kf_producer_t     producers[256];
} site_zone_t;

typedef struct {
    kf_store_t     store; /* first, for the callbacks */
    site_zone_t   *zone;
    kf_log_rules_t rules;
    kf_lag_rules_t lag;
    int            changes;
    int            errors; /* reported since the last restart, as are `reports` */
    char           reports[4096];
} site_t;

/* A batch whose records all have one key, and the value `serial`. */
typedef struct {
    int     records; /* 0 for one */
    int     key;
    int64_t serial;
    int64_t producer_id; /* 0 for none */
    int32_t sequence;
} site_batch_t;

/* A Fetch response for one partition. */
typedef struct {
    kf_position_t   asked;
    kf_log_status_t status;
    kf_divergence_t divergence;
    int64_t         high_watermark;
    int64_t         log_start_offset;
    bool            could_join;
    size_t          len;
    uint8_t         records[SITE_ANSWER_BYTES];
} site_answer_t;

void site_open(site_t *site, int parent, const char *name);
void site_close(site_t *site);

/* A new zone over the same files, with no head assigned. */
void site_restart(site_t *site);

kf_log_t site_assign(site_t *site, int head, const char *name, kf_uuid_t topic_id);

static inline site_t *
site_of(const kf_log_t *log)
{
    return (site_t *) log->store;
}

kf_log_status_t site_job(const kf_log_t *log, kf_log_job_t job);

/* Runs the job that `status` asks for, if any.  True if the call should be made again. */
bool site_again(const kf_log_t *log, kf_log_status_t *status);

/* Loads the log if need be. */
kf_log_status_t site_try_view(const kf_log_t *log, kf_view_t *view);
kf_view_t       site_view(const kf_log_t *log);

kf_log_status_t site_append(const kf_log_t *log, site_batch_t batch, kf_appended_t *out);
kf_log_status_t site_position(const kf_log_t *log, kf_position_t *position);

/* The leader's half of a fetch, and the follower's. */
void site_serve(const kf_log_t *log, const kf_replica_fetch_t *fetch, size_t max_bytes,
                site_answer_t *answer);
kf_log_status_t site_apply(const kf_log_t *log, const site_answer_t *answer);

/* Finds and checks the bytes that a fetch would send. */
kf_log_status_t site_locate(const kf_log_t *log, const kf_view_t *view, int64_t offset,
                            size_t max_bytes, kf_slice_t *slice, size_t *len);

/* The header of the first batch that ends at or after `offset`, if `view` shows one. */
bool site_read(const kf_log_t *log, const kf_view_t *view, int64_t offset,
               kf_batch_t *batch);

/* The log as a thread of the janitor has it. */
kf_log_t site_thread(const kf_log_t *log);

/* Leaves NULL unless a pass of compaction is due. */
kf_cleaning_t *site_start_cleaning(const kf_log_t *log);

#endif
