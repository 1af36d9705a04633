/*
 * A partition's log: appending, reading, and the slow jobs that keep it in order.
 *
 * On the event loop nothing here waits.  A call that cannot go on says what it needs
 * (kf_log_status_t), and the caller arranges that and calls again.
 */

#ifndef KF_LOG_H
#define KF_LOG_H

#include "handles.h"

/* The topic's settings, and the time: the library reads no clock. */
typedef struct {
    int64_t now_ms; /* since 1970 */
    int64_t segment_bytes;
    int64_t segment_ms;
    int64_t segment_jitter_ms;
    int64_t index_bytes;
    int64_t index_interval_bytes;
    int64_t flush_messages;
    int64_t flush_ms;
    int64_t checkpoint_ms;
    int64_t producer_expiration_ms;

    kf_holder_t holder;        /* who appends */
    bool        needs_min_isr; /* acks=all */
    bool        needs_epoch; /* the records rest on what was read under `leader_epoch` */
    int32_t     leader_epoch;

    /*
     * A batch that would open a transaction gets UNVERIFIED, with a guard.  The caller
     * asks the coordinator, and repeats the append with that guard here.  A marker, a
     * load or a new leader epoch in between spoils it, which gives WRONG_TRANSACTION;
     * when `bumping`, a marker of the batch's own epoch does not.
     */
    uint64_t guard;
    bool     vetted;  /* the caller has checked the producer, and gives no sequence */
    bool     bumping; /* KIP-890: a producer that is new here starts at sequence 0 */
} kf_log_rules_t;

typedef struct {
    int64_t base_offset;
    int64_t end_offset; /* acknowledge once the high watermark is here */
    int64_t log_start_offset;
    int64_t original_timestamp; /* of a batch that was there already, or -1 */
    int32_t leader_epoch;
    bool    repeated;   /* it was there already */
    bool    no_place;   /* it failed for lack of a place for its producer */
    bool    over_share; /* in its holder's share; this is the caller's to report */

    uint64_t guard; /* with UNVERIFIED; never 0 */
} kf_appended_t;

/*
 * Appends a batch from kf_admit(), and writes its offset and epoch into `bytes`.  Only a
 * leader does: KF_LOG_NOT_LEADER, or KF_LOG_TOO_FEW_REPLICAS if the rules ask.
 */
kf_log_status_t kf_log_append(const kf_log_t *log, const kf_log_rules_t *rules,
                              uint8_t *bytes, const kf_batch_t *batch,
                              kf_appended_t *out);

/* Whether a status is one of those that say "ask again later". */
static inline bool
kf_log_try_again(kf_log_status_t status)
{
    return status >= KF_LOG_LOCKED && status <= KF_LOG_COLD;
}

static inline bool
kf_log_in_range(const kf_view_t *view, int64_t offset)
{
    return offset >= view->log_start_offset && offset <= view->active.end_offset;
}

/* Bytes of one segment, from the start of a batch.  The last batch may be cut short. */
typedef struct {
    int64_t  segment;
    uint32_t position;
    uint32_t first_batch_size; /* 0 if it was not needed: all the rest fits */
    uint32_t available;        /* up to the high watermark or the segment's end */
    bool     more_segments;    /* later ones have records below the high watermark */
    bool     ends_at_damage;
} kf_slice_t;

/*
 * Finds the first batch that ends at or after `offset`.  `max_bytes` is the most that the
 * caller will take.  KF_LOG_LOCKED can also mean that `view` went out of date.
 */
kf_log_status_t kf_log_locate(const kf_log_t *log, const kf_log_rules_t *rules,
                              const kf_view_t *view, int64_t offset, size_t max_bytes,
                              kf_slice_t *slice);

kf_log_status_t kf_log_check_old(const kf_log_t *log, const kf_log_rules_t *rules,
                                 const kf_view_t *view, int64_t offset, kf_slice_t *slice,
                                 size_t *len);

/*
 * Makes sure that the batches in the first `len` bytes of `slice`, which was located for
 * `offset`, are as they were written.  It lowers `len` to end before one that is not, and
 * gives DAMAGED if that is the first.  What was written or checked since the log was
 * loaded is not read again; the rest is COLD, wherever its pages are.
 */
static inline kf_log_status_t
kf_log_check(const kf_log_t *log, const kf_log_rules_t *rules, const kf_view_t *view,
             int64_t offset, kf_slice_t *slice, size_t *len)
{
    return offset >= log->head->written_offset || *len == 0
               ? KF_LOG_OK
               : kf_log_check_old(log, rules, view, offset, slice, len);
}

/* Opens the slice's file.  On success the caller puts the handle when it is done. */
kf_log_status_t kf_log_open_slice(const kf_log_t *log, const kf_view_t *view,
                                  const kf_slice_t *slice, kf_handle_t **handle, int *fd);

/* Calls `visit` for each segment, newest first, until it returns false. */
kf_log_status_t kf_log_each_segment(const kf_log_t *log, const kf_view_t *view,
                                    bool (*visit)(void *context, const kf_segment_t *),
                                    void *context);

typedef struct {
    int64_t bytes;
    size_t  segments;
} kf_log_size_t;

kf_log_status_t kf_log_measure(const kf_log_t *log, const kf_view_t *view,
                               kf_log_size_t *size);

typedef struct {
    int64_t offset; /* all three are -1 if no record matches */
    int64_t timestamp;
    int32_t leader_epoch;
} kf_found_t;

#define KF_LARGEST_TIMESTAMP INT64_MIN

/* The first record at or after `timestamp`, below the high watermark.  Threads only. */
kf_log_status_t kf_log_find_timestamp(const kf_log_t *log, const kf_log_rules_t *rules,
                                      int64_t timestamp, size_t max_inflated_bytes,
                                      kf_found_t *found);

/* The largest epoch up to `epoch` and the offset at which it ends, or -1 and -1. */
kf_log_status_t kf_log_epoch_end(const kf_log_t *log, const kf_view_t *view,
                                 int32_t epoch, int32_t *found_epoch,
                                 int64_t *end_offset);

/* The leader epoch in which `offset` was or will be written. */
kf_log_status_t kf_log_epoch_at(const kf_log_t *log, const kf_view_t *view,
                                int64_t offset, int32_t *epoch);

typedef enum {
    KF_JOB_PREPARE,    /* load and recover; make, mend or roll the active segment */
    KF_JOB_FLUSH,      /* sync the records, for everyone who waits for that */
    KF_JOB_CHECKPOINT, /* flush, and save what makes the next load quick */
    KF_JOB_SETTLE /* only save that: the caller has synced the file system since the last
                     append */
} kf_log_job_t;

/*
 * A job is claimed first, from any thread.  After KF_LOG_OK the caller either runs it, in
 * a thread, or abandons it.  Appends go on during a flush or a checkpoint.
 */
kf_log_status_t kf_log_claim(const kf_log_t *log, kf_log_job_t job);
kf_log_status_t kf_log_run(const kf_log_t *log, const kf_log_rules_t *rules,
                           kf_log_job_t job);
void            kf_log_abandon(const kf_log_t *log, kf_log_job_t job);

/* Calls `visit` for each producer, with the head locked.  Threads only. */
kf_log_status_t kf_log_each_producer(const kf_log_t *log,
                                     void (*visit)(void *context, const kf_producer_t *),
                                     void *context);

/* Forgets producers that have been silent for too long, and recounts.  Threads only. */
void kf_log_expire_producers(const kf_log_t *log, const kf_log_rules_t *rules);

#endif
