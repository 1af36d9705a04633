#include "cut.h"

#include <stdlib.h>
#include <sys/param.h>

#include "files.h"
#include "state.h"
#include "survey.h"

typedef struct {
    const kf_log_t *log;
    int             folder;
    kf_survey_t     survey;
    size_t          kept; /* the segments that stay, the last perhaps in part */
    kf_point_t      end;
    kf_point_t      saved; /* log-state's point, or none with segment -1 */
} cut_t;

/* A full disk must not keep a log from loading. */
int
kf_cut_begin(int folder)
{
    int fd;
    int error = kf_file_open(folder, KF_CUTTING_FILE, O_WRONLY | O_CREAT, &fd);

    kf_file_close(&fd);

    return error == ENOSPC || error == EDQUOT ? 0 : error;
}

int
kf_cut_end(int folder)
{
    return kf_file_remove(folder, KF_CUTTING_FILE);
}

static int
sync_file(const kf_log_t *log, int folder, int64_t base, kf_segment_file_t file)
{
    int fd;
    int error = kf_segment_open(folder, base, file, O_WRONLY, &fd);

    if (error == 0 && (error = kf_file_sync(fd)) != 0 && file == KF_LOG_FILE) {
        kf_log_go_offline(log);
    }

    kf_file_close(&fd);

    return error == ENOENT ? 0 : error;
}

/* A cut changes only the segment that it has made the last. */
int
kf_cut_settle(const kf_log_t *log, int folder)
{
    struct stat about;
    int64_t    *bases;
    size_t      count;

    if (fstatat(folder, KF_CUTTING_FILE, &about, 0) != 0) {
        return errno == ENOENT ? 0 : errno;
    }

    int error = kf_segment_list(folder, &bases, &count);

    error = error ? error : kf_file_sync(folder);

    if (error == 0 && count > 0) {
        error = sync_file(log, folder, bases[count - 1], KF_MARK_FILE);
        error = error ? error : sync_file(log, folder, bases[count - 1], KF_LOG_FILE);
    }

    free(bases);

    return error ? error : kf_cut_end(folder);
}

static int
read_saved_point(cut_t *c)
{
    kf_state_t state;
    int        error = kf_state_read(c->folder, KF_STATE_FILE, &state, &c->saved);

    free(state.bytes);

    if (error != 0) {
        c->saved = (kf_point_t){.segment = -1};
    }

    return error == ENOENT || error == EBADMSG ? 0 : error;
}

static void
start_at(cut_t *c, kf_point_t known, int64_t offset, int64_t size)
{
    if (known.segment == c->end.segment && known.offset <= offset
        && known.position <= size && known.position > c->end.position) {
        c->end = known;
    }
}

/* The end of the last sound batch that lies wholly before `offset`. */
static int
find_end(cut_t *c, size_t index, int64_t offset)
{
    const kf_segment_t *mark = &c->survey.segments[index].mark;
    struct stat         about;
    kf_batch_t          batch;
    int                 fd;
    int error = kf_segment_open(c->folder, mark->base_offset, KF_LOG_FILE, O_RDONLY, &fd);

    if (error != 0 || fstat(fd, &about) != 0) {
        kf_file_close(&fd);
        return error ? error : EIO;
    }

    c->end = (kf_point_t){mark->base_offset, mark->base_offset, 0};
    start_at(c, kf_segment_end(mark), offset, about.st_size);
    start_at(c, c->saved, offset, about.st_size);

    kf_scan_t scan = kf_survey_scan(&c->survey, index, fd, about.st_size);

    scan.position = c->end.position;
    scan.next_offset = c->end.offset;

    while (scan.error == 0 && c->end.offset < offset) {
        kf_scan_status_t status = kf_scan_next(&scan, &batch);

        if (status == KF_SCAN_END
            || (status == KF_SCAN_BATCH && scan.next_offset > offset)) {
            break;
        }

        if (status == KF_SCAN_BATCH) {
            c->end.offset = scan.next_offset;
            c->end.position = (uint32_t) scan.position;

        } else if (status != KF_SCAN_FAILED) {
            kf_scan_skip_damage(&scan);
        }
    }

    kf_scan_free(&scan);
    kf_file_close(&fd);

    return scan.error;
}

static int
plan(cut_t *c)
{
    const kf_head_t *head = c->log->head;
    int              error = kf_survey_take(c->folder, &c->survey);

    error = error ? error : read_saved_point(c);
    c->survey.gaps_end = kf_log_gaps_end(c->log);
    c->end = (kf_point_t){head->cut_offset, head->cut_offset, 0};

    while (head->cut == KF_CUT_TAIL && c->kept < c->survey.count
           && c->survey.segments[c->kept].mark.base_offset <= head->cut_offset) {
        c->kept++;
    }

    if (error == 0 && c->kept > 0) {
        error = find_end(c, c->kept - 1, head->cut_offset);
        c->kept -= c->end.position == 0;
    }

    return error;
}

/* A load moves the end up to the sparse offset, so that must come down first. */
static int
lower_bounds(const cut_t *c, int64_t to)
{
    kf_head_t  *head = c->log->head;
    kf_bounds_t bounds = head->bounds;

    if (MAX(bounds.sparse_offset, bounds.cleaned_offset) <= to) {
        return 0;
    }

    int error = kf_log_allow_gaps(c->log, c->folder, bounds.sparse_offset);

    bounds.sparse_offset = MIN(bounds.sparse_offset, to);
    bounds.cleaned_offset = MIN(bounds.cleaned_offset, to);
    error = error ? error : kf_bounds_save(c->folder, &bounds);

    if (error == 0) {
        head->bounds = bounds;
    }

    return error;
}

/* log-state is never ahead of the high watermark, so only an unclean election costs it.
 */
static int
remove_claims(const cut_t *c)
{
    bool    all = c->log->head->cut == KF_CUT_ALL;
    int64_t high_watermark = 0;
    int     error = kf_file_remove(c->folder, KF_NEXT_STATE_FILE);

    if (all || c->saved.offset > c->end.offset || c->saved.segment > c->end.offset) {
        error = error ? error : kf_file_remove(c->folder, KF_STATE_FILE);
        error = error ? error : kf_file_remove(c->folder, KF_EPOCHS_FILE);
    }

    if (all || kf_offsets_read(c->folder, KF_WATERMARK_FILE, &high_watermark, 1) != 0
        || high_watermark > c->end.offset) {
        error = error ? error : kf_file_remove(c->folder, KF_WATERMARK_FILE);
    }

    error = error ? error : lower_bounds(c, all ? 0 : c->end.offset);

    return error ? error : kf_file_sync(c->folder);
}

static int
empty_mark(const cut_t *c, int64_t base)
{
    kf_segment_t mark = kf_segment_empty(base);
    int          fd;
    int error = kf_segment_open(c->folder, base, KF_MARK_FILE, O_WRONLY | O_CREAT, &fd);

    error = error ? error : kf_segment_write_mark(fd, &mark);
    error = error ? error : kf_file_sync(fd);
    kf_file_close(&fd);

    return error;
}

/*
 * Newest first and one at a time, so that a power cut leaves no hole.  A full mark
 * without its .log would speak of a loss, and a torn .log without its mark of damage.
 */
static int
remove_segments(const cut_t *c)
{
    int error = 0;

    for (size_t i = c->survey.count; i > c->kept && error == 0; i--) {
        const kf_segment_t *mark = &c->survey.segments[i - 1].mark;
        int64_t             base = mark->base_offset;

        error = mark->size > 0 || mark->end_offset > base ? empty_mark(c, base) : 0;
        error = error
                    ? error
                    : kf_file_remove(c->folder, kf_segment_name(base, KF_LOG_FILE).text);
        error = error ? error : kf_file_sync(c->folder);
        error = error ? error : kf_segment_remove_range(c->folder, base, INT64_MAX);
    }

    return error;
}

static int
shorten_file(const cut_t *c, kf_segment_file_t file, int64_t size)
{
    int fd;
    int error = kf_segment_open(c->folder, c->end.segment, file, O_WRONLY | O_CREAT, &fd);

    error = error ? error : kf_file_truncate(fd, size);

    if (error == 0 && file == KF_LOG_FILE && (error = kf_file_sync(fd)) != 0) {
        kf_log_go_offline(c->log);
    }

    kf_file_close(&fd);

    return error;
}

/* With an empty mark, the load reads the segment and sums it up anew. */
static int
shorten_segment(const cut_t *c)
{
    const kf_surveyed_t *found = &c->survey.segments[c->kept - 1];
    kf_segment_t         mark = found->mark;
    int                  error = 0;

    if (found->mark_error != 0 || mark.size > c->end.position
        || mark.end_offset > c->end.offset) {
        mark = kf_segment_empty(c->end.segment);
        error = empty_mark(c, c->end.segment);
    }

    error =
        error ? error
              : shorten_file(c, KF_OFFSET_INDEX,
                             (int64_t) mark.offset_index.entries * KF_OFFSET_ENTRY_SIZE);
    error = error ? error
                  : shorten_file(c, KF_TIME_INDEX,
                                 (int64_t) mark.time_index.entries * KF_TIME_ENTRY_SIZE);

    return error ? error : shorten_file(c, KF_LOG_FILE, c->end.position);
}

static int
start_anew(const cut_t *c)
{
    kf_bounds_t bounds = {.log_start_offset = c->end.offset};
    int         error = kf_bounds_save(c->folder, &bounds);

    /* The folder may be new. */
    error = error ? error : kf_file_sync(c->log->store->directory);

    if (error == 0) {
        c->log->head->bounds = bounds;
    }

    return error;
}

int
kf_log_cut(const kf_log_t *log, int folder, kf_point_t *end)
{
    cut_t c = {log, .folder = folder};
    int   error = plan(&c);

    error = error ? error : kf_cut_begin(folder);
    error = error ? error : remove_claims(&c);
    error = error ? error : remove_segments(&c);

    if (error == 0 && log->head->cut == KF_CUT_ALL) {
        error = start_anew(&c);

    } else if (error == 0) {
        error = c.end.position > 0 ? shorten_segment(&c) : 0;
        error = error ? error : kf_segment_create(folder, c.end.offset);
    }

    *end = c.end;
    free(c.survey.segments);

    return error ? error : kf_cut_end(folder);
}
