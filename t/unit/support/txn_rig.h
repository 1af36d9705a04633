/*
 * Transactions on a site's log, and a read_committed consumer that works as Java's does.
 * Every batch has one record, whose value is its serial number.
 */

#ifndef KF_TEST_TXN_RIG_H
#define KF_TEST_TXN_RIG_H

#include "storage/transactions.h"
#include "trio.h"

#define TXN_MAX_RECORDS 8192

typedef struct {
    int64_t producer_id; /* 0 for none */
    int16_t epoch;
    int32_t sequence;
    bool    outside; /* of any transaction */
    char    key;
    int64_t serial;
} txn_batch_t;

typedef struct {
    int64_t offset;
    int64_t serial;
    char    key;
} txn_record_t;

/* What txn_consume() found. */
typedef struct {
    txn_record_t records[TXN_MAX_RECORDS];
    size_t       count;
} txn_seen_t;

extern txn_seen_t txn_seen;

/* These use the site's rules, and leave their result in `trio.appended`. */
kf_log_status_t txn_try_append(const kf_log_t *log, txn_batch_t batch);
kf_log_status_t txn_try_end(const kf_log_t *log, kf_marker_t marker);

/* With a coordinator that agrees to everything.  Gives the offset. */
int64_t txn_append(const kf_log_t *log, txn_batch_t batch);

/*
 * A word for each batch of producer 1 to 9, in epoch 0 and in sequence: "1a" is a record
 * with key a, "1+" a commit and "1-" an abort.  "0a" has no producer, and "|" rolls.
 */
void txn_play(const kf_log_t *log, const char *script);

/* The keys that a consumer gets from the log start on, however much it fetches at once.
 */
void txn_expect(const kf_log_t *log, const char *keys);

/* Makes A the only replica, and gives its log, which stays at that address. */
const kf_log_t *txn_alone(void);

int64_t txn_stable_offset(const kf_log_t *log);

/* Reads from `offset` to the stable offset, in fetches of `max_bytes`. */
void txn_consume(const kf_log_t *log, int64_t offset, size_t max_bytes);

void txn_roll(const kf_log_t *log);

/* One pass, if one is due. */
kf_log_status_t txn_try_compact(const kf_log_t *log, int64_t delete_retention_ms,
                                size_t map_bytes);

#endif
