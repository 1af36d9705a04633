/*
 * Replacing a run of sealed segments by one, so that a crash leaves the old or the new.
 *
 * The new segment is drafted in files named cleaned.*.tmp, and synced.  The file
 * "swap", which names the run, commits it.  From then on any load finishes the swap: the
 * draft takes the names of the run's first segment, the others go, and "swap" goes last.
 * No file is written over, so a fetch goes on sending from the old one.
 *
 * Threads and tools call.  An int is 0 or an errno value.
 */

#ifndef KF_SWAP_H
#define KF_SWAP_H

#include <time.h>

#include "aborts.h"
#include "compress.h"

#define KF_SWAP_FILE "swap"

/* The segments whose base offsets are from `first` up to, but not including, `end`. */
typedef struct {
    int64_t first;
    int64_t end;
} kf_swap_t;

typedef struct {
    bool         open;
    int          fds[KF_SEGMENT_FILES];
    kf_segment_t segment;
    kf_buffer_t  unwritten;
    uint32_t     synced_size;
} kf_draft_t;

/* For the head's `cleaner`, while no swap is committed.  Close the draft either way. */
int kf_draft_open(kf_draft_t *draft, int folder, int64_t base_offset);
int kf_draft_add(kf_draft_t *draft, const uint8_t *bytes, const kf_batch_t *batch,
                 int64_t index_interval_bytes);
int kf_draft_add_abort(kf_draft_t *draft, int folder, const kf_abort_entry_t *entry);

/* Completes and syncs the files.  The .log gets the given time of last write. */
int  kf_draft_seal(kf_draft_t *draft, int folder, struct timespec modified);
void kf_draft_close(kf_draft_t *draft);

/* Removes a draft's files, unless they may have been committed. */
int kf_draft_discard(int folder);

int kf_swap_commit(int folder, kf_swap_t swap);

/* ENOENT if none is committed. */
int kf_swap_read(int folder, kf_swap_t *swap);

/*
 * Puts a committed draft in place, in the folder and in the head, which is busy for the
 * renames.  If `generation` is no longer the log's, it leaves that to the next load.
 */
kf_log_status_t kf_swap_install(const kf_log_t *log, int folder, kf_swap_t swap,
                                const kf_segment_t *segment, uint32_t *generation);

/*
 * A load that is under way may rename a draft for a swap that it saw, so none may be.  A
 * swap that an earlier cleaner committed and left needs a load.
 */
kf_log_status_t kf_swap_check_none(const kf_log_t *log, int folder);

/* For a load: finishes a swap if one is committed. */
int kf_swap_recover(int folder);

#endif
