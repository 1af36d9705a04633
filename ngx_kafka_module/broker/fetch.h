/* What the files of Fetch share.  A call's state is a kf_fetching_t. */

#ifndef KF_FETCH_H
#define KF_FETCH_H

#include "broker/partition.h"

#define KF_FIRST_SERVED_FETCH_VERSION 4 /* older ones need the old message formats */

typedef struct {
    kf_fetch_entry_t *entry;
    kf_log_t          log; /* no head until the partition has been found */
    kf_traffic_t     *traffic;
    kf_error_t        refusal; /* final; set on the event loop */
    bool              in_sync; /* this node is */
    bool              cut_off;
    int32_t           preferred; /* the replica to read from instead, or -1 */
    bool              unnoted;   /* where the follower is, since the log was not loaded */
    bool              throttled; /* a follower's */
    bool may_sleep; /* a follower's may once it has been noted as a member of the ISR */

    /* What the last survey found. */
    kf_error_t                     error;
    uint32_t                       stamp;
    uint32_t                       generation;
    int64_t                        high_watermark;
    int64_t                        stable_offset;
    int64_t                        log_start_offset;
    kf_diverging_epoch_t           diverging;
    kf_slice_t                     slice;
    size_t                         len;
    bool                           at_end;  /* of what it may read */
    bool                           awaited; /* the follower is about to join the ISR */
    kf_aborted_transaction_array_t aborted; /* from malloc */

    kf_handle_t *handle; /* NULL unless the reply has its records */
    int          fd;
} kf_fetch_part_t;

typedef struct {
    kf_fetch_session_t *session;
    KF_ARRAY_OF(kf_fetch_part_t) parts; /* for the entries that are awake */
    size_t         capacity;
    kf_watch_t    *last_taken; /* in the roster, which only grows until the answer */
    kf_log_rules_t rules;      /* only its time is used */
    size_t         min_bytes;
    size_t         max_bytes;
    int64_t        answer_by_ms;
    int32_t        peer;
    bool           by_follower;
    bool           reads_followers; /* the client knows that it may */
    bool           reads_committed;
    bool           throttling;
    int32_t        noted; /* parts so far */

    /* What the last survey found. */
    bool             surveyed; /* in a thread, and not yet acted on */
    kf_fetch_part_t *stalled;
    kf_log_status_t  stall;
    size_t           bytes_ready;
    size_t           bytes_taken;
    bool             urgent;
    bool             moved; /* a high watermark or a log start */
} kf_fetching_t;

static inline bool
kf_fetch_has_moved(const kf_fetch_part_t *part)
{
    return part->high_watermark != part->entry->told_high_watermark
           || part->log_start_offset != part->entry->told_log_start_offset;
}

/* fetch_parts.c */

kf_error_t kf_fetch_find(const kf_call_t *call, const kf_fetch_entry_t *entry,
                         kf_partition_t *partition);

/* Adds parts for the entries that have woken, each in its turn.  False ends the call. */
bool kf_fetch_take_parts(kf_call_t *call, kf_fetching_t *state);

/* Has the call woken by a change in any partition of the session. */
void kf_fetch_park(kf_call_t *call, kf_fetching_t *state);

/* For a part that has nothing to tell. */
void kf_fetch_lull(kf_call_t *call, const kf_fetch_part_t *part);

/* fetch_survey.c and fetch_reply.c */

/* Stops at the first part that is `stalled`.  Only a thread `may_block`. */
void kf_fetch_survey(kf_fetching_t *state, bool may_block);

/*
 * Both end the call: with what the last survey found, or with nothing, for a quota.  If
 * the survey is out of date, the first has the step run again instead.
 */
void kf_fetch_answer(kf_call_t *call, kf_fetching_t *state);
void kf_fetch_withhold(kf_call_t *call, kf_fetch_session_t *session);

void kf_fetch_close_files(kf_fetching_t *state);

#endif
