/*
 * A segment's .txnindex: Kafka's list of the transactions that its markers abort.  Only a
 * segment that has some has the file.  Unlike the other indexes it may leave nothing out,
 * so an entry is written before its marker, and counts once the segment's sum has it.
 *
 * For the library's own files and for tools.  An int is 0 or an errno value.
 */

#ifndef KF_ABORTS_H
#define KF_ABORTS_H

#include "transactions.h"

#define KF_ABORT_ENTRY_SIZE 34 /* two bytes of version, then the fields below */

typedef struct {
    kf_aborted_t aborted;
    int64_t      stable_offset; /* no later entry has records before it */
} kf_abort_entry_t;

static inline int64_t
kf_aborts_size(const kf_segment_t *segment)
{
    return (int64_t) segment->abort_index.entries * KF_ABORT_ENTRY_SIZE;
}

/* False if the bytes can be no entry of the segment. */
bool kf_abort_decode(const uint8_t *bytes, const kf_segment_t *segment,
                     kf_abort_entry_t *entry);

/* Writes after the entries that `sum` has, and adds to that only if all went well. */
int kf_aborts_add(kf_index_sum_t *sum, int fd, const kf_abort_entry_t *entry);

/*
 * The entry that a batch needs, if any, going by a head that has not yet taken note of
 * it.  Under the mutex, or in a load.  `bytes` is read only for a control batch.
 */
bool kf_log_abort_entry(const kf_log_t *log, const uint8_t *bytes,
                        const kf_batch_t *batch, kf_abort_entry_t *entry);

/* A search for what may have records from `from` up to `to`, in one index after another.
 */
typedef struct {
    int64_t from;
    int64_t to;
    bool (*visit)(void *context, const kf_aborted_t *aborted); /* false gives ENOMEM */
    void  *context;
    bool   may_block;
    size_t reads;
    bool   done; /* later segments have nothing to add */

    /* Of the index in hand.  NULL if that has one page, or the caller has checked it. */
    kf_page_sums_t *sums;
} kf_abort_search_t;

/*
 * In a segment that has entries.  EBADMSG for damage.  Unless it `may_block`, EAGAIN if
 * the file is cold or the way long.
 */
int kf_aborts_search(kf_abort_search_t *search, int fd, const kf_segment_t *segment);

/* The rest block. */

/* EBADMSG unless the file is there, if need be, and bears the segment's sum out. */
int kf_aborts_check(int folder, const kf_segment_t *segment);

/* Cuts off what the sum does not have; with no entries, the file goes. */
int kf_aborts_trim(int folder, const kf_segment_t *segment);

/*
 * For a load, whose head lists the segments before this one: writes the index anew from
 * the records, and reads as far back as its transactions may have begun.
 */
int kf_aborts_rebuild(const kf_log_t *log, int folder, kf_segment_t *segment);

#endif
