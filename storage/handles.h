/*
 * A worker's open segments, least recently used first, so that any number of partitions
 * fits a small limit on descriptors.  Only the event loop's thread uses the cache; a
 * log that `may_block` gets a private handle instead.
 */

#ifndef KF_HANDLES_H
#define KF_HANDLES_H

#include "head.h"

typedef struct kf_handle kf_handle_t;

/* `close_later` gets each descriptor to be closed: the last close of a file can be slow.
 */
kf_handles_t *kf_handles_new(size_t max_handles,
                             void (*close_later)(void *context, int fd), void *context);
void          kf_handles_free(kf_handles_t *handles);

/* Closes the files of deleted topics and of heads that were rebuilt. */
void kf_handles_prune(kf_handles_t *handles);

/* Whether callers hold as many handles as the cache may have. */
bool kf_handles_exhausted(const kf_handles_t *handles);

/* NULL without memory.  The descriptors stay open until kf_handle_put(). */
kf_handle_t *kf_handle_get(const kf_log_t *log, const kf_view_t *view, int64_t segment);
void         kf_handle_put(kf_handle_t *handle);

/* Opens the file on first use.  0 or an errno value: ESTALE if the view is out of date.
 */
int kf_handle_fd(kf_handle_t *handle, kf_segment_file_t file, int *fd);

/* The same for an append, which makes the file if it is missing. */
int kf_handle_make_fd(kf_handle_t *handle, kf_segment_file_t file, int *fd);

/* Batch boundaries at which recent reads ended, so that the next ones need no index. */
void kf_handle_remember(kf_handle_t *handle, kf_point_t point);
bool kf_handle_recall(const kf_handle_t *handle, int64_t offset, uint32_t *position);

/* The checksum of a .txnindex up to the end of each of its first pages. */
typedef struct {
    uint32_t *crcs; /* from malloc */
    size_t    count;
    size_t    proven; /* so many have led up to the segment's own sum */
} kf_page_sums_t;

/*
 * A process keeps some between searches, for its threads too.  The taker has them to
 * itself until it gives them back; they may be empty, and are NULL without memory.
 */
kf_page_sums_t *kf_handle_take_sums(kf_handle_t *handle);
void            kf_handle_give_sums(kf_handle_t *handle, kf_page_sums_t *sums);

#endif
