/*
 * One lookup in one segment, for the library's own readers.  An index entry is believed
 * only once the batch that it points to agrees with it.  The functions give 0 or an errno
 * value: EBADMSG for damage.
 */

#ifndef KF_READER_H
#define KF_READER_H

#include "log.h"

#define KF_READER_WINDOW_SIZE 4608 /* the default index interval, and a batch header */

typedef struct {
    const kf_log_t *log;
    kf_segment_t    segment;
    uint32_t        limit; /* the high watermark's position, or the segment's size */
    kf_handle_t    *handle;
    uint32_t        window_position;
    uint32_t        window_len;
    uint8_t         window[KF_READER_WINDOW_SIZE];
} kf_reader_t;

typedef struct {
    int64_t key;    /* a relative offset, or a timestamp */
    int32_t value;  /* a position, or a relative offset; -1 for no entry */
    size_t  number; /* of the entries before it */
} kf_index_entry_t;

typedef enum {
    KF_BY_OFFSET,
    KF_BY_POSITION,
    KF_BY_TIME
} kf_index_order_t;

/* The caller puts `handle` either way. */
int kf_reader_start(kf_reader_t *reader, const kf_log_t *log, const kf_view_t *view,
                    const kf_segment_t *segment);

int kf_reader_read(kf_reader_t *reader, kf_segment_file_t file, void *bytes, size_t len,
                   size_t at);
int kf_reader_header(kf_reader_t *reader, uint32_t position, kf_batch_t *batch);

/* The last entry that is below `key`, and the one after it. */
int kf_reader_search(kf_reader_t *reader, kf_index_order_t order, int64_t key,
                     kf_index_entry_t *below, kf_index_entry_t *from);
int kf_reader_indexed(kf_reader_t *reader, kf_index_entry_t entry, kf_batch_t *batch);

/* The first batch that ends at or after `offset`, which is below the segment's end. */
int kf_reader_seek(kf_reader_t *reader, int64_t offset, uint32_t *position,
                   kf_batch_t *batch);

#endif
