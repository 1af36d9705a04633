/*
 * Follows the transactions in a run of batches, in private memory, for those who read a
 * log apart from its head: compaction, the rebuild of a .txnindex, and tools.  No I/O.
 */

#ifndef KF_LEDGER_H
#define KF_LEDGER_H

#include "aborts.h"

typedef struct kf_ledger_line kf_ledger_line_t;

/* The open transactions.  All zeros is an empty one. */
typedef struct {
    void             *by_producer; /* for tsearch() */
    kf_ledger_line_t *oldest;
    kf_ledger_line_t *newest;
} kf_ledger_t;

typedef struct {
    bool             is_marker;
    bool             aborts;
    bool             has_records; /* the ledger saw a batch of its transaction */
    kf_abort_entry_t entry;       /* with no records, it starts at the marker */
} kf_ledger_news_t;

/* 0 or ENOMEM.  `bytes` is read only for a control batch. */
int kf_ledger_note(kf_ledger_t *ledger, const uint8_t *bytes, const kf_batch_t *batch,
                   kf_ledger_news_t *news);

/* Frees it, and leaves it empty. */
void kf_ledger_clear(kf_ledger_t *ledger);

#endif
