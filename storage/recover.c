/*
 * Rebuilding a head from the files: at start-up, after a writer died, and when a reader
 * doubts an index.  After a clean stop it reads the marks, "log-state" and the small or
 * recent indexes, and no records.
 *
 * This file puts the folder in order and picks the point to replay from.  The segments
 * are read in recover_segments.c.
 */

#include "recover.h"

#include <stdlib.h>
#include <sys/param.h>

#include "cut.h"
#include "files.h"
#include "folder.h"
#include "jobs.h"
#include "state.h"
#include "swap.h"

/* Only those wholly below the bound: compaction may have merged segments across it. */
static int
remove_leftovers(int folder, int64_t first_segment)
{
    int64_t *bases, end = 0;
    size_t   count;
    int      error = kf_segment_list(folder, &bases, &count);

    for (size_t i = 0; i < count && bases[i] <= first_segment; i++) {
        end = bases[i];
    }

    free(bases);

    return error ? error : kf_segment_remove_range(folder, 0, end);
}

/* Raises `offset` to the file's.  These files may be missing or damaged. */
static int
read_offset(const recovery_t *r, const char *name, int64_t *offset)
{
    int64_t saved = 0;
    int     error = kf_offsets_read(r->folder, name, &saved, 1);

    *offset = MAX(*offset, saved);

    return error == ENOENT || error == EBADMSG ? 0 : error;
}

/* Reads the bounds, and finishes what a cut, retention or compaction left half done. */
static int
tidy_folder(const recovery_t *r)
{
    kf_head_t *head = r->log->head;
    int        error = kf_bounds_read(r->folder, &head->bounds);

    if (error == EBADMSG) {
        kf_log_report(
            r->log, true,
            KF_BOUNDS_FILE
            " is damaged, so deleted records may be served again; "
            "restore the file from a backup, or remove it and repeat the deletion");
        error = 0;
    }

    error = error ? error : read_offset(r, KF_GAPS_FILE, &head->gaps_end);
    error = error ? error : kf_cut_settle(r->log, r->folder);
    error = error ? error : kf_swap_recover(r->folder);

    if (error == 0 && head->bounds.first_segment > 0) {
        error = remove_leftovers(r->folder, head->bounds.first_segment);
    }

    /* Nobody becomes the cleaner during a load. */
    if (error == 0 && head->bounds.sparse_offset > 0 && !r->being_cleaned) {
        error = kf_draft_discard(r->folder);
    }

    return error;
}

static int
survey_without_strays(recovery_t *r)
{
    int error;

    while ((error = kf_survey_take(r->folder, &r->survey)) == 0 && r->survey.stray != 0
           && (error = kf_segment_remove(r->folder, r->survey.stray)) == 0) {
        kf_log_report(r->log, false,
                      "removed %s, which was empty and lay inside another segment",
                      kf_segment_name(r->survey.stray, KF_LOG_FILE).text);
        free(r->survey.segments);
    }

    return error;
}

static int
recover_folder(recovery_t *r, kf_point_t published)
{
    kf_head_t *head = r->log->head;
    kf_state_t state;
    int64_t    committed;
    int        error = tidy_folder(r);

    if (error == 0 && head->cut != KF_CUT_NONE) {
        error = kf_log_cut(r->log, r->folder, &published);
        r->known_offset = 0;
    }

    error = error ? error : survey_without_strays(r);
    r->survey.gaps_end = kf_log_gaps_end(r->log);

    if (error != 0 || r->survey.count == 0) {
        return error;
    }

    if ((error = read_offset(r, KF_WATERMARK_FILE, &r->high_watermark)) != 0) {
        return error;
    }

    /* What readers of this zone have seen cannot be torn either. */
    kf_survey_vouch(&r->survey, published);

    if ((error = kf_state_read_latest(r->folder, &state, &r->replay_from, &committed))
        == 0) {
        head->next_state_offset =
            r->replay_from.offset > committed ? r->replay_from.offset : 0;
        r->high_watermark = MAX(r->high_watermark, committed);
        kf_survey_vouch_unmarked(&r->survey, r->replay_from);
        r->known_offset = MAX(r->known_offset, r->replay_from.offset);
        error = kf_state_restore(r->log, &state,
                                 r->rules->now_ms - r->rules->producer_expiration_ms);
        error = error ? error : kf_recover_segments(r);
        free(state.bytes);

        if (error != 0 || r->replay_from.offset <= r->segment.end_offset) {
            return error;
        }

        /* It knows of records that the log does not have. */
        kf_log_forget(r->log);
        head->next_state_offset = 0;
        error = kf_file_remove(r->folder, KF_NEXT_STATE_FILE);
        error = error ? error : kf_file_remove(r->folder, KF_STATE_FILE);
    }

    r->replay_from = (kf_point_t){.segment = -1};

    return error == 0 || error == ENOENT || error == EBADMSG ? kf_recover_segments(r)
                                                             : error;
}

static bool
is_being_cleaned(const kf_log_t *log)
{
    kf_owner_t cleaner = 0;

    if (kf_log_lock(log) == KF_LOG_OK) {
        cleaner = log->head->cleaner;
        kf_log_unlock(log);
    }

    return kf_owner_at_work(log->store, cleaner);
}

/* Where files were lost, the log goes on from its bounds: no record is born deleted. */
static void
apply_bounds(kf_head_t *head, kf_view_t *view)
{
    int64_t reached = kf_bounds_gaps_end(&head->bounds);

    view->log_start_offset = MAX(view->log_start_offset, head->bounds.log_start_offset);
    head->trimmed = MAX(reached, view->log_start_offset) > 0;

    if (view->active.end_offset < reached && head->has_files) {
        view->active.end_offset = reached;
        head->must_roll = true;

    } else if (view->active.end_offset < reached) {
        view->active = kf_segment_empty(reached);
        head->synced_offset = reached; /* there is no file to sync */
    }
}

kf_log_status_t
kf_log_recover(const kf_log_t *log, const kf_log_rules_t *rules, kf_view_t *view)
{
    kf_head_t *head = log->head;
    recovery_t r = {.log = log,
                    .rules = rules,
                    .known_offset = view->active.end_offset,
                    .shown_offset = view->high_watermark.offset,
                    .being_cleaned = is_being_cleaned(log),
                    .replicated = view->replicated,
                    .segment = kf_segment_empty(0)};
    int        error = kf_folder_open(log, head->cut != KF_CUT_NONE, &r.folder);

    if (error == 0 && !head->has_folder_alone && kf_folder_is_shared(r.folder)) {
        kf_file_close(&r.folder);
        return KF_LOG_BUSY;
    }

    if (error == EBADMSG) {
        return kf_log_fail(log,
                           "tell whose records its folder holds, as partition.metadata "
                           "is missing or damaged; restore that file",
                           error);
    }

    head->torn = head->must_roll = head->must_index = false;
    head->synced_offset = head->unsynced_segment = head->flush_offset = 0;
    head->saved_segment = head->next_state_offset = 0;
    head->wanted_gaps_end = head->roll_offset = 0;
    head->has_folder_alone |= error == 0 || error == ENOENT;

    error = error == ENOENT ? 0
            : error         ? error
                            : recover_folder(&r, kf_segment_end(&view->active));

    /* Only what is committed is ever compacted. */
    view->high_watermark.offset = MAX(r.high_watermark, head->bounds.sparse_offset);
    head->has_files = head->names_dirty = r.survey.count > 0;
    view->active = r.segment;
    view->log_start_offset =
        error == 0 && head->has_files ? r.survey.segments[0].mark.base_offset : 0;
    kf_file_close(&r.folder);
    free(r.survey.segments);
    free(r.large_batch.data);

    if (error != 0) {
        return kf_log_fail(log, "load", error);
    }

    /* A follower that has started over has no segment yet. */
    if (MAX(view->active.end_offset, head->bounds.log_start_offset) < r.known_offset) {
        kf_recover_report_missing(&r, view->active.end_offset, r.known_offset);
    }

    apply_bounds(head, view);

    int64_t unsynced = view->active.end_offset - head->synced_offset;

    if (r.wants_checkpoint || unsynced > 0) {
        kf_log_schedule(log, rules->now_ms);
    }

    /*
     * No append may go where a mark still claims bytes that are missing.  And a dead
     * writer's batch is acknowledged to its retry, so it must be as safe as asked.
     */
    if (r.damaged || (unsynced > 0 && unsynced >= rules->flush_messages)) {
        return kf_log_sync_recovered(log, *view);
    }

    return KF_LOG_OK;
}
