/*
 * Checking batches that were on the disk before the log was loaded, as they are first
 * read.  The checksum leaves out two fields: the index vouches for the base offset, and
 * the head's list for the leader epoch.
 */

#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

#include "read.h"
#include "reader.h"
#include "scan.h"

#define MIN_CHECKED_BYTES (128 << 10) /* or small fetches would each need a thread */
#define MINUTE_MS         60000

typedef struct {
    const kf_view_t *view;
    kf_reader_t      reader;
    kf_scan_t        scan;
    kf_stretch_t     sound;
    bool             damaged; /* is what follows that */
    int32_t          epoch;
    int64_t          epoch_from; /* the batches from it up to the next have that epoch */
    int64_t          epoch_end;
} check_t;

/* Up to which position of the segment a stretch reaches. */
static uint32_t
reach_of(const kf_log_t *log, const kf_stretch_t *stretch, const kf_segment_t *segment)
{
    if (stretch->end_offset <= segment->base_offset) {
        return 0;
    }

    return stretch->end_offset >= MIN(segment->end_offset, log->head->written_offset)
               ? segment->size
               : stretch->end_position;
}

static int
find_start(check_t *c, int64_t offset, uint32_t position)
{
    kf_reader_t     *reader = &c->reader;
    kf_batch_t       batch = {.base_offset = reader->segment.base_offset};
    kf_index_entry_t below, from;
    uint32_t         found = 0;
    int              error =
        offset > batch.base_offset ? kf_reader_seek(reader, offset, &found, &batch) : 0;

    if (error != 0 || found != position) {
        return error ? error : EBADMSG;
    }

    /* Damage before it can look like a gap. */
    if (found > 0 && batch.base_offset > offset) {
        error = kf_reader_search(reader, KF_BY_POSITION, found, &below, &from);
        batch.base_offset = reader->segment.base_offset;
        found = MAX(below.value, 0);
        error =
            error || below.value < 0 ? error : kf_reader_indexed(reader, below, &batch);
    }

    c->sound = (kf_stretch_t){offset, batch.base_offset, found};

    return error;
}

static int
start_scan(check_t *c, uint32_t goal)
{
    kf_reader_t     *reader = &c->reader;
    kf_scan_t       *scan = &c->scan;
    kf_index_entry_t below, first, end;

    *scan = (kf_scan_t){.size = reader->segment.size,
                        .position = c->sound.end_position,
                        .next_offset = c->sound.end_offset,
                        .end_offset = reader->segment.end_offset,
                        .gaps_end = INT64_MAX};

    int error = kf_handle_fd(reader->handle, KF_LOG_FILE, &scan->fd);

    error =
        error ? error
              : kf_reader_search(reader, KF_BY_POSITION, scan->position, &below, &first);
    error = error ? error : kf_reader_search(reader, KF_BY_POSITION, goal, &below, &end);

    if (error != 0) {
        return error == ENOENT ? EBADMSG : error;
    }

    size_t count = end.number - MIN(first.number, end.number);

    scan->index = (kf_scan_index_t){malloc(count * KF_OFFSET_ENTRY_SIZE + 1), count,
                                    reader->segment.base_offset, goal};

    return scan->index.entries == NULL
               ? ENOMEM
               : kf_reader_read(reader, KF_OFFSET_INDEX, scan->index.entries,
                                count * KF_OFFSET_ENTRY_SIZE,
                                first.number * KF_OFFSET_ENTRY_SIZE);
}

static bool
has_listed_epoch(check_t *c, const kf_batch_t *batch)
{
    if (batch->base_offset < c->epoch_from || batch->base_offset >= c->epoch_end) {
        c->epoch_from = batch->base_offset;
        kf_log_epoch_at(c->reader.log, c->view, batch->base_offset, &c->epoch);
        kf_log_epoch_end(c->reader.log, c->view, c->epoch, &(int32_t){0}, &c->epoch_end);
    }

    return batch->leader_epoch == c->epoch;
}

/*
 * If a neighbour differs too, the list is at fault: it passes over an epoch that is lower
 * than the last, as after an outdated metadata log was accepted.
 */
static int
check_epoch(check_t *c, const kf_batch_t *batch)
{
    kf_batch_t other;
    uint32_t   position;

    if (has_listed_epoch(c, batch)) {
        return 0;
    }

    int error = kf_reader_header(&c->reader, (uint32_t) c->scan.position, &other);

    if (error == 0 && !has_listed_epoch(c, &other)) {
        return 0;
    }

    if (error == 0 || error == EBADMSG) {
        error = kf_reader_seek(&c->reader, c->sound.end_offset - 1, &position, &other);
    }

    c->damaged =
        error != 0 || position >= c->sound.end_position || has_listed_epoch(c, &other);

    return error == EBADMSG ? 0 : error;
}

/* Extends what is sound to the batch that has `goal`, or to damage. */
static int
scan_to(check_t *c, uint32_t from, uint32_t goal)
{
    kf_batch_t batch;
    int        error = start_scan(c, goal);

    while (error == 0 && !c->damaged && c->sound.end_position < goal
           && c->sound.end_offset < c->reader.log->head->written_offset) {
        c->damaged = kf_scan_next(&c->scan, &batch) != KF_SCAN_BATCH;
        error = c->scan.error == ENODATA ? EBADMSG : c->scan.error;

        if (!c->damaged && c->scan.position > from) {
            error = check_epoch(c, &batch);
        }

        if (error == 0 && !c->damaged) {
            c->sound.end_offset = c->scan.next_offset;
            c->sound.end_position = (uint32_t) c->scan.position;
        }
    }

    kf_scan_free(&c->scan);

    return error;
}

/* EBADMSG if a load would help: the index is wrong, or has no entry after the damage. */
static int
judge_index(check_t *c, uint32_t position)
{
    int fd;
    int error = c->sound.end_position < position
                    ? EBADMSG
                    : kf_handle_fd(c->reader.handle, KF_OFFSET_INDEX, &fd);

    return error ? error
                 : kf_segment_check_index(fd, &c->reader.segment.offset_index,
                                          KF_OFFSET_ENTRY_SIZE);
}

static kf_log_status_t
report(const check_t *c, int64_t now_ms)
{
    const kf_log_t *log = c->reader.log;
    uint16_t        minute = now_ms / MINUTE_MS % UINT16_MAX + 1;

    if (atomic_exchange(&log->head->damage_minute, minute) != minute) {
        kf_log_report(log, true,
                      "%s is damaged: the batch at byte %" PRIu32 ", from offset %" PRId64
                      ", is not as it was written and is not served; restore the file "
                      "from a backup, or move consumers past it",
                      kf_segment_name(c->reader.segment.base_offset, KF_LOG_FILE).text,
                      c->sound.end_position, c->sound.end_offset);
    }

    return KF_LOG_DAMAGED;
}

/* In a full zone, the next reader checks again. */
static void
remember(const kf_log_t *log, const kf_view_t *view, kf_stretch_t stretch)
{
    kf_head_t *head = log->head;
    kf_view_t  now;

    if (kf_log_lock_ready(log, &now) != KF_LOG_OK) {
        return;
    }

    if (head->checked == 0) {
        head->checked = kf_pool_take(&log->store->shared->cells);
    }

    if (head->checked != 0 && now.generation == view->generation) {
        kf_checked_add(&kf_log_cell(log, head->checked)->checked, stretch);
    }

    kf_log_unlock(log);
}

static kf_log_status_t
check_slice(check_t *c, const kf_log_rules_t *rules, int64_t offset, kf_slice_t *slice,
            size_t *len)
{
    const kf_segment_t *segment = &c->reader.segment;
    uint32_t            from = slice->position;
    uint32_t            goal = MIN(from + MAX(*len, MIN_CHECKED_BYTES), segment->size);
    int                 error = 0;

    if (reach_of(c->reader.log, &c->sound, segment) < MAX(from, 1)) {
        error = find_start(c, offset, from);
    }

    error = error ? error : scan_to(c, from, goal);

    bool refused = c->damaged && c->sound.end_position <= from;

    error = error || !refused ? error : judge_index(c, from);

    kf_log_status_t status =
        kf_log_read_outcome(c->reader.log, rules, c->view, segment->base_offset, error);

    if (status != KF_LOG_OK || refused) {
        return status != KF_LOG_OK ? status : report(c, rules->now_ms);
    }

    if (c->damaged && c->sound.end_position < from + *len) {
        *len = slice->available = c->sound.end_position - from;
        slice->ends_at_damage = true;
    }

    remember(c->reader.log, c->view, c->sound);

    return KF_LOG_OK;
}

kf_log_status_t
kf_log_check_old(const kf_log_t *log, const kf_log_rules_t *rules, const kf_view_t *view,
                 int64_t offset, kf_slice_t *slice, size_t *len)
{
    kf_cell_t    cell = log->head->checked;
    kf_stretch_t known = cell ? kf_checked_find(&kf_log_cell(log, cell)->checked, offset)
                              : (kf_stretch_t){0};
    kf_segment_t segment;

    /* This also shows that the cell was still the head's. */
    kf_log_status_t status = kf_log_segment_of(log, view, slice, &segment);

    if (status != KF_LOG_OK || slice->segment >= log->head->written_offset
        || reach_of(log, &known, &segment) >= slice->position + *len) {
        return status;
    }

    if (!log->may_block) {
        return KF_LOG_COLD;
    }

    check_t c = {view, .sound = known};

    status = kf_reader_start(&c.reader, log, view, &segment) == 0
                 ? check_slice(&c, rules, offset, slice, len)
                 : kf_log_fail(log, "read", ENOMEM);
    kf_handle_put(c.reader.handle);

    return status;
}
