#include "swap.h"

#include <stdlib.h>
#include <string.h>

#include "files.h"
#include "upkeep.h"

#define WRITE_BYTES 262144
#define SYNC_BYTES  (8 << 20) /* so that no one sync holds up an exiting worker */

static const char *const draft_names[] = {
    [KF_LOG_FILE] = "cleaned.log" KF_TEMPORARY_SUFFIX,
    [KF_OFFSET_INDEX] = "cleaned.index" KF_TEMPORARY_SUFFIX,
    [KF_TIME_INDEX] = "cleaned.timeindex" KF_TEMPORARY_SUFFIX,
    [KF_MARK_FILE] = "cleaned.synced" KF_TEMPORARY_SUFFIX,
    [KF_ABORT_INDEX] = "cleaned.txnindex" KF_TEMPORARY_SUFFIX,
};

int
kf_draft_open(kf_draft_t *draft, int folder, int64_t base_offset)
{
    *draft = (kf_draft_t){
        true, {-1, -1, -1, -1, -1}, .segment = kf_segment_empty(base_offset)};

    /* A power cut must not bring the last swap's file back, to commit this draft. */
    int error = kf_file_sync(folder);

    for (int file = 0; file <= KF_MARK_FILE && error == 0; file++) {
        error = kf_file_open(folder, draft_names[file], O_WRONLY | O_CREAT | O_TRUNC,
                             &draft->fds[file]);
    }

    return error;
}

static int
write_out(kf_draft_t *draft)
{
    size_t len = draft->unwritten.len;
    int    fd = draft->fds[KF_LOG_FILE];
    int    error = kf_file_write(fd, draft->unwritten.data, len,
                                 (int64_t) (draft->segment.size - len));

    draft->unwritten.len = 0;

    if (error == 0 && draft->segment.size - draft->synced_size >= SYNC_BYTES) {
        draft->synced_size = draft->segment.size;
        error = kf_file_sync(fd);
    }

    return error;
}

int
kf_draft_add(kf_draft_t *draft, const uint8_t *bytes, const kf_batch_t *batch,
             int64_t index_interval_bytes)
{
    kf_segment_t *segment = &draft->segment;

    /* Readers tell a gap from a damaged offset by the entry of the batch after it. */
    bool indexed = batch->base_offset != segment->end_offset
                   || kf_segment_wants_entry(segment, index_interval_bytes);

    if (batch->size > INT32_MAX - segment->size) {
        return EFBIG;
    }

    if (!kf_buffer_reserve(&draft->unwritten, batch->size)) {
        return ENOMEM;
    }

    memcpy(draft->unwritten.data + draft->unwritten.len, bytes, batch->size);
    draft->unwritten.len += batch->size;
    kf_segment_grow(segment, batch);

    if (indexed) {
        errno = 0;

        if (!kf_segment_index_batch(segment, draft->fds[KF_OFFSET_INDEX], batch)) {
            return errno ? errno : EIO;
        }

        kf_segment_index_time(segment, draft->fds[KF_TIME_INDEX]);
    }

    return draft->unwritten.len >= WRITE_BYTES ? write_out(draft) : 0;
}

int
kf_draft_add_abort(kf_draft_t *draft, int folder, const kf_abort_entry_t *entry)
{
    int *fd = &draft->fds[KF_ABORT_INDEX];
    int  error = *fd >= 0 ? 0
                          : kf_file_open(folder, draft_names[KF_ABORT_INDEX],
                                         O_WRONLY | O_CREAT | O_TRUNC, fd);

    return error ? error : kf_aborts_add(&draft->segment.abort_index, *fd, entry);
}

int
kf_draft_seal(kf_draft_t *draft, int folder, struct timespec modified)
{
    kf_segment_t *segment = &draft->segment;
    int           error = write_out(draft);

    kf_segment_index_time(segment, draft->fds[KF_TIME_INDEX]);

    /* An entry that could not be written may have left a part of itself. */
    error = error ? error
                  : kf_file_truncate(draft->fds[KF_TIME_INDEX],
                                     (int64_t) segment->time_index.entries
                                         * KF_TIME_ENTRY_SIZE);
    error = error ? error : kf_segment_write_mark(draft->fds[KF_MARK_FILE], segment);

    if (error == 0
        && futimens(draft->fds[KF_LOG_FILE], (struct timespec[]){modified, modified})) {
        error = errno;
    }

    for (int file = 0; file < KF_SEGMENT_FILES && error == 0; file++) {
        error = draft->fds[file] < 0 ? 0 : kf_file_sync(draft->fds[file]);
    }

    return error ? error : kf_file_sync(folder);
}

void
kf_draft_close(kf_draft_t *draft)
{
    for (int file = 0; draft->open && file < KF_SEGMENT_FILES; file++) {
        kf_file_close(&draft->fds[file]);
    }

    free(draft->unwritten.data);
    draft->unwritten = (kf_buffer_t){0};
    draft->open = false;
}

int
kf_draft_discard(int folder)
{
    kf_swap_t swap;
    int       error = kf_swap_read(folder, &swap);

    if (error != ENOENT) {
        return error;
    }

    error = 0;

    for (int file = 0; file < KF_SEGMENT_FILES && error == 0; file++) {
        error = kf_file_remove(folder, draft_names[file]);
    }

    return error;
}

int
kf_swap_commit(int folder, kf_swap_t swap)
{
    return kf_offsets_save(folder, KF_SWAP_FILE, (int64_t[]){swap.first, swap.end}, 2);
}

int
kf_swap_read(int folder, kf_swap_t *swap)
{
    int64_t offsets[2] = {0};
    int     error = kf_offsets_read(folder, KF_SWAP_FILE, offsets, 2);

    *swap = (kf_swap_t){offsets[0], offsets[1]};

    return error;
}

/*
 * A file that is missing has been renamed already, or is a .txnindex that the draft does
 * not need.  The new mark then disowns the old one, for kf_aborts_trim() to remove.
 */
static int
rename_draft(int folder, kf_swap_t swap)
{
    for (int file = 0; file < KF_SEGMENT_FILES; file++) {
        if (kf_file_ops.renameat(folder, draft_names[file], folder,
                                 kf_segment_name(swap.first, file).text)
                != 0
            && errno != ENOENT) {
            return errno;
        }
    }

    return 0;
}

static int
remove_replaced(int folder, kf_swap_t swap)
{
    int error = kf_segment_remove_range(folder, swap.first + 1, swap.end);

    error = error ? error : kf_file_sync(folder);

    return error ? error : kf_file_remove(folder, KF_SWAP_FILE);
}

int
kf_swap_recover(int folder)
{
    kf_swap_t swap;
    int       error = kf_swap_read(folder, &swap);

    if (error == ENOENT) {
        return 0;
    }

    /* Its writer may have died before the name was synced. */
    error = error ? error : kf_file_sync(folder);
    error = error ? error : rename_draft(folder, swap);

    return error ? error : remove_replaced(folder, swap);
}

/* The run's oldest cell stays, for the new segment. */
static void
replace_cells(const kf_log_t *log, kf_swap_t swap, const kf_segment_t *segment)
{
    for (kf_cell_t *link = &log->head->sealed; *link != 0;) {
        kf_cell_t      number = *link;
        kf_log_cell_t *cell = kf_log_cell(log, number);

        if (cell->segment.base_offset == swap.first) {
            cell->segment = *segment;
            return;
        }

        if (cell->segment.base_offset < swap.end) {
            kf_pool_link(link, cell->older);
            kf_pool_give(&log->store->shared->cells, number);
        } else {
            link = &cell->older;
        }
    }
}

/* Readers wait as for a load, and a load is what follows if this process dies. */
static kf_log_status_t
close_to_readers(const kf_log_t *log, uint32_t generation)
{
    kf_view_t       view;
    kf_log_status_t status = kf_log_lock_ready(log, &view);

    if (status != KF_LOG_OK) {
        return status;
    }

    if (view.generation == generation) {
        log->head->preparer = log->store->owner;
    } else {
        status = KF_LOG_UNPREPARED;
    }

    view.state = KF_HEAD_UNLOADED;
    view.generation++;
    kf_log_publish(log, &view);
    kf_log_unlock(log);

    return status;
}

static void
open_to_readers(const kf_log_t *log, kf_swap_t swap, const kf_segment_t *segment,
                uint32_t *generation)
{
    kf_view_t view;

    if (kf_log_lock(log) != KF_LOG_OK) {
        return;
    }

    if (kf_log_view(log, &view) == KF_LOG_UNPREPARED) {
        replace_cells(log, swap, segment);
        kf_view_leave_segments(&view, swap.end);

        if (log->head->checked != 0) {
            kf_checked_leave(&kf_log_cell(log, log->head->checked)->checked, swap.first,
                             swap.end);
        }

        view.sealed = log->head->sealed;
        view.state = KF_HEAD_READY;
        kf_log_publish(log, &view);
        *generation = view.generation;
    }

    kf_log_unlock(log);
}

kf_log_status_t
kf_swap_install(const kf_log_t *log, int folder, kf_swap_t swap,
                const kf_segment_t *segment, uint32_t *generation)
{
    int replaced, error = 0;

    /* Otherwise the rename would free the old file's blocks while appends wait. */
    kf_segment_open(folder, swap.first, KF_LOG_FILE, O_RDONLY, &replaced);

    kf_log_status_t status = close_to_readers(log, *generation);

    if (status == KF_LOG_OK) {
        if ((error = rename_draft(folder, swap)) == 0) {
            open_to_readers(log, swap, segment, generation);
        }

        kf_log_abandon(log, KF_JOB_PREPARE);
        error = error ? error : kf_aborts_trim(folder, segment);
        error = error ? error : remove_replaced(folder, swap);
    }

    kf_file_close(&replaced);

    return error ? kf_log_fail(log, "swap in a compacted segment", error) : status;
}

kf_log_status_t
kf_swap_check_none(const kf_log_t *log, int folder)
{
    kf_swap_t       swap;
    kf_view_t       view;
    bool            left = kf_swap_read(folder, &swap) != ENOENT;
    kf_log_status_t status = kf_log_lock_ready(log, &view);

    if (status != KF_LOG_OK) {
        return status;
    }

    if (left) {
        view.state = KF_HEAD_UNLOADED;
        kf_log_publish(log, &view);
    }

    kf_log_unlock(log);

    return left ? KF_LOG_UNPREPARED : KF_LOG_OK;
}
