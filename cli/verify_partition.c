/* A partition's folder: its topic id, its log-state and bounds, and which segments it
 * has. */

#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

#include "storage/folder.h"
#include "verify.h"

static void
check_topic_id(const kf_verify_log_t *log)
{
    kf_uuid_t topic_id;
    int       error = kf_folder_topic_id(log->verify->folder, &topic_id);

    /* It is written before the first segment, so only an empty folder may lack it. */
    if (error == EBADMSG || (error == ENOENT && log->survey.count > 0)) {
        kf_verify_report(log->verify, KF_VERIFY_DAMAGE, KF_TOPIC_ID_FILE,
                         "%s, so the partition is not served; copy it from another "
                         "partition of the topic, or from a backup",
                         error == ENOENT ? "is missing" : "names no topic id");

    } else if (error != 0 && error != ENOENT) {
        kf_verify_unreadable(log->verify, KF_TOPIC_ID_FILE, error);
    }
}

/* Only a clean stop syncs it, unless the log has lost records to retention or compaction.
 */
static bool
is_state_synced(const kf_verify_log_t *log)
{
    struct stat about;

    return log->bounds.first_segment > 0 || log->bounds.sparse_offset > 0
           || fstatat(log->verify->folder, KF_STATE_FILE, &about, 0) != 0
           || kf_verify_precedes_clean_stop(log->verify, &about);
}

static void
read_state(kf_verify_log_t *log)
{
    int64_t committed;
    int error = kf_state_read_latest(log->verify->folder, &log->state, &log->state_end,
                                     &committed);

    if (error == 0) {
        kf_survey_vouch_unmarked(&log->survey, log->state_end);

    } else if (error == EBADMSG) {
        kf_verify_report(
            log->verify, is_state_synced(log) ? KF_VERIFY_DAMAGE : KF_VERIFY_NOTE,
            KF_STATE_FILE, "does not match its checksum; " KF_VERIFY_REBUILT);

    } else if (error != ENOENT) {
        kf_verify_unreadable(log->verify, KF_STATE_FILE, error);

    } else if (log->survey.count > 0) {
        kf_verify_report(log->verify, KF_VERIFY_NOTE, KF_STATE_FILE,
                         "is missing; " KF_VERIFY_REBUILT);
    }
}

static void
read_bounds(kf_verify_log_t *log)
{
    int error = kf_bounds_read(log->verify->folder, &log->bounds);

    log->survey.gaps_end = kf_bounds_gaps_end(&log->bounds);

    if (error == EBADMSG) {
        log->survey.gaps_end = INT64_MAX;
        kf_verify_report(log->verify, KF_VERIFY_DAMAGE, KF_BOUNDS_FILE,
                         "does not match its checksum; restore it from a backup, or "
                         "remove it and repeat any deletion of records");

    } else if (error != 0) {
        kf_verify_unreadable(log->verify, KF_BOUNDS_FILE, error);
    }
}

static void
read_gaps(kf_verify_log_t *log)
{
    int64_t end = 0;
    int     error = kf_offsets_read(log->verify->folder, KF_GAPS_FILE, &end, 1);

    if (error == EBADMSG) {
        end = INT64_MAX;
        kf_verify_report(log->verify, KF_VERIFY_DAMAGE, KF_GAPS_FILE,
                         "does not match its checksum, so gaps cannot be told from "
                         "losses; restore it from a backup");

    } else if (error != 0 && error != ENOENT) {
        kf_verify_unreadable(log->verify, KF_GAPS_FILE, error);
    }

    log->survey.gaps_end = MAX(log->survey.gaps_end, end);
}

static void
read_swap(kf_verify_log_t *log)
{
    int error = kf_swap_read(log->verify->folder, &log->swap);

    if (error == 0) {
        kf_verify_report(log->verify, KF_VERIFY_NOTE, KF_SWAP_FILE,
                         "the next start finishes a compaction of offsets %" PRId64
                         " to %" PRId64 "; until then they cannot be checked",
                         log->swap.first, log->swap.end - 1);

    } else if (error == EBADMSG) {
        kf_verify_report(log->verify, KF_VERIFY_DAMAGE, KF_SWAP_FILE,
                         "does not match its checksum, so the partition is not served; "
                         "restore the folder from a backup");

    } else if (error != ENOENT) {
        kf_verify_unreadable(log->verify, KF_SWAP_FILE, error);
    }
}

/* The next start removes or replaces its files, of which any may be gone already. */
static bool
is_leaving(const kf_verify_log_t *log, int64_t base)
{
    bool superseded = false;

    for (size_t i = 0; i < log->survey.count; i++) {
        int64_t later = log->survey.segments[i].mark.base_offset;

        superseded |= later > base && later <= log->bounds.first_segment;
    }

    return superseded || (base >= log->swap.first && base < log->swap.end);
}

static void
check_segments(kf_verify_log_t *log)
{
    if (log->survey.stray != 0) {
        kf_verify_report(log->verify, KF_VERIFY_NOTE,
                         kf_segment_name(log->survey.stray, KF_LOG_FILE).text,
                         "is empty, and lies inside another segment; the next start "
                         "removes it");
    }

    for (size_t i = 0; i < log->survey.count; i++) {
        if (is_leaving(log, log->survey.segments[i].mark.base_offset)) {
            log->next_offset = INT64_MAX;

        } else if (!kf_verify_segment(log, i)) {
            return;
        }
    }
}

static void
check_state_end(const kf_verify_log_t *log)
{
    const kf_point_t *end = &log->state_end;

    if (log->state.bytes == NULL || log->state_met) {
        return;
    }

    kf_verify_report(log->verify, KF_VERIFY_DAMAGE, KF_STATE_FILE,
                     "was saved at byte %" PRIu32 ", offset %" PRId64 " of %s, where no "
                     "batch ends; restore the folder from a backup, or delete this file",
                     end->position, end->offset,
                     kf_segment_name(end->segment, KF_LOG_FILE).text);
}

/* A mark is all that is left to speak of a first or last .log that was lost. */
static int
check_orphan(void *context, const char *name)
{
    kf_verify_log_t  *log = context;
    kf_verify_t      *verify = log->verify;
    int64_t           base = strtoll(name, NULL, 10);
    kf_segment_name_t log_name = kf_segment_name(base, KF_LOG_FILE);
    kf_segment_t      mark;
    struct stat       about;

    if (strcmp(name, kf_segment_name(base, KF_MARK_FILE).text) == 0
        && !is_leaving(log, base)
        && fstatat(verify->folder, log_name.text, &about, 0) != 0 && errno == ENOENT
        && kf_segment_read_mark(verify->folder, base, &mark) == 0 && mark.size > 0) {
        kf_verify_report(verify, KF_VERIFY_DAMAGE, log_name.text,
                         "is missing, with offsets %" PRId64 " to %" PRId64 "; restore "
                         "it from a backup, or delete %s to accept the loss",
                         base, mark.end_offset - 1, name);
    }

    return 0;
}

void
kf_verify_partition(kf_verify_t *verify)
{
    kf_verify_log_t log = {.verify = verify, .state_end.segment = -1, .leader_epoch = -1};
    int             error = kf_survey_take(verify->folder, &log.survey);

    if (error == 0) {
        check_topic_id(&log);
        read_bounds(&log);
        read_state(&log);
        read_gaps(&log);
        read_swap(&log);
        check_segments(&log);
        check_state_end(&log);
        error = kf_folder_list(verify->folder, check_orphan, &log);
    }

    if (error != 0) {
        kf_verify_unreadable(verify, NULL, error);
    }

    kf_ledger_clear(&log.ledger);
    free(log.state.bytes);
    free(log.survey.segments);
}
