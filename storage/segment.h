/*
 * One segment's files: Kafka's .log, .index, .timeindex and .txnindex, and our .synced
 * mark.
 *
 * A kf_segment_t sums up a segment as far as it has been written.  The mark is that
 * summary as of the last sync: it says where a torn tail may begin, and its checksums
 * prove the indexes.  Functions return 0 or an errno value and keep no state.
 */

#ifndef KF_SEGMENT_H
#define KF_SEGMENT_H

#include "batch.h"

#define KF_OFFSET_ENTRY_SIZE 8  /* relative last offset of a batch, its position */
#define KF_TIME_ENTRY_SIZE   12 /* largest timestamp so far, relative offset */

typedef enum {
    KF_LOG_FILE,
    KF_OFFSET_INDEX,
    KF_TIME_INDEX,
    KF_MARK_FILE,
    KF_ABORT_INDEX /* the only one that a segment may lack; see aborts.h */
} kf_segment_file_t;

#define KF_DATA_FILES    KF_MARK_FILE /* the count of those before it */
#define KF_SEGMENT_FILES (KF_ABORT_INDEX + 1)

typedef struct {
    uint32_t entries;
    uint32_t crc;
} kf_index_sum_t;

typedef struct {
    int64_t        base_offset;
    int64_t        end_offset;
    int64_t        first_timestamp; /* the largest in the first batch */
    int64_t        max_timestamp;
    int64_t        max_timestamp_offset; /* the last offset of its batch */
    int64_t        indexed_timestamp;
    uint32_t       size;
    uint32_t       indexed_position;
    kf_index_sum_t offset_index;
    kf_index_sum_t time_index;
    kf_index_sum_t abort_index;
} kf_segment_t;

typedef struct {
    char text[32];
} kf_segment_name_t;

kf_segment_t      kf_segment_empty(int64_t base_offset);
kf_segment_name_t kf_segment_name(int64_t base_offset, kf_segment_file_t file);

/* The base offsets of a folder's segments, rising, from malloc. */
int kf_segment_list(int folder, int64_t **bases, size_t *count);

int kf_segment_open(int folder, int64_t base_offset, kf_segment_file_t file, int flags,
                    int *fd);
int kf_segment_create(int folder, int64_t base_offset);
int kf_segment_remove(int folder, int64_t base_offset);

/* Removes every file of the segments from `first` up to, but not including, `end`. */
int kf_segment_remove_range(int folder, int64_t first, int64_t end);

/* For qsort() and bsearch() on int64_t. */
int kf_compare_offsets(const void *a, const void *b);

/* Takes note of a batch that was written at `segment->size`. */
void kf_segment_grow(kf_segment_t *segment, const kf_batch_t *batch);

/*
 * Add entries for the batch just noted, and for the largest timestamp so far.  The
 * indexes are sparse anyway, so an entry that cannot be written is left out.
 */
bool kf_segment_index_batch(kf_segment_t *segment, int fd, const kf_batch_t *batch);
void kf_segment_index_time(kf_segment_t *segment, int fd);

/* For an index that lacks the entry after a gap: it is rebuilt, and never believed. */
static inline void
kf_segment_disown_index(kf_segment_t *segment)
{
    segment->offset_index.crc++;
}

static inline bool
kf_segment_wants_entry(const kf_segment_t *segment, int64_t interval_bytes)
{
    return segment->size - segment->indexed_position > interval_bytes;
}

/* 0 if the file begins with exactly the entries summed up, EBADMSG if not. */
int kf_segment_check_index(int fd, const kf_index_sum_t *sum, size_t entry_size);

/* ENOENT if the mark is missing, ENODATA if it is cut short or all zeros, EBADMSG if it
 * is damaged. */
int kf_segment_read_mark(int folder, int64_t base_offset, kf_segment_t *mark);
int kf_segment_write_mark(int fd, const kf_segment_t *mark);

#endif
