/*
 * Writing a lost .txnindex anew.  Its transactions may have begun in earlier segments,
 * but not before the stable offset in the last entry that those have.
 */

#include <stdlib.h>

#include "files.h"
#include "ledger.h"
#include "scan.h"

typedef struct {
    const kf_log_t *log;
    int             folder;
    kf_segment_t   *segment;
    int             index;
    kf_ledger_t     ledger;
    kf_buffer_t     large_batch;
} rebuild_t;

static int
read_last_stable_offset(int folder, const kf_segment_t *segment, int64_t *offset)
{
    uint8_t          bytes[KF_ABORT_ENTRY_SIZE];
    kf_abort_entry_t entry;
    int              fd;
    int              error =
        kf_segment_open(folder, segment->base_offset, KF_ABORT_INDEX, O_RDONLY, &fd);

    error = error ? error
                  : kf_file_read(fd, bytes, sizeof(bytes),
                                 kf_aborts_size(segment) - KF_ABORT_ENTRY_SIZE, true);
    kf_file_close(&fd);
    *offset =
        error == 0 && kf_abort_decode(bytes, segment, &entry) ? entry.stable_offset : 0;

    return error;
}

/* The earlier segments that must be read, newest first. */
static int
list_earlier(const rebuild_t *r, kf_cell_t **cells, size_t *count)
{
    int64_t start = -1;

    for (kf_cell_t cell = r->log->head->sealed; cell;
         cell = kf_log_cell(r->log, cell)->older) {
        const kf_segment_t *segment = &kf_log_cell(r->log, cell)->segment;
        int                 error = start < 0 && segment->abort_index.entries > 0
                                        ? read_last_stable_offset(r->folder, segment, &start)
                                        : 0;

        if (error != 0 || segment->end_offset <= start) {
            return error;
        }

        kf_cell_t *more = reallocarray(*cells, *count + 1, sizeof(cell));

        if (more == NULL) {
            return ENOMEM;
        }

        *cells = more;
        more[(*count)++] = cell;
    }

    return 0;
}

static int
take_batch(rebuild_t *r, kf_scan_t *scan, const kf_batch_t *batch)
{
    const uint8_t   *bytes = kf_scan_control_bytes(scan, batch, &r->large_batch);
    kf_ledger_news_t news;
    int              error =
        scan->error ? scan->error : kf_ledger_note(&r->ledger, bytes, batch, &news);

    if (error == 0 && news.aborts && news.has_records
        && batch->base_offset >= r->segment->base_offset) {
        error = kf_aborts_add(&r->segment->abort_index, r->index, &news.entry);
    }

    return error;
}

/* Damage is passed over: reporting it is for the load, and for the log's readers. */
static int
read_segment(rebuild_t *r, const kf_segment_t *segment)
{
    kf_scan_t   scan = {.size = segment->size,
                        .next_offset = segment->base_offset,
                        .end_offset = segment->end_offset,
                        .gaps_end = kf_log_gaps_end(r->log)};
    kf_batch_t  batch;
    struct stat about;
    int         error =
        kf_segment_open(r->folder, segment->base_offset, KF_LOG_FILE, O_RDONLY, &scan.fd);

    if (error == 0 && fstat(scan.fd, &about) == 0 && about.st_size < scan.size) {
        scan.size = about.st_size;
    }

    while (error == 0 && scan.position < scan.size) {
        kf_scan_status_t status = kf_scan_next(&scan, &batch);

        if (status == KF_SCAN_BATCH) {
            error = take_batch(r, &scan, &batch);

        } else if (status == KF_SCAN_FAILED
                   || kf_scan_skip_damage(&scan) == KF_SCAN_FAILED) {
            error = scan.error;
        }
    }

    kf_scan_free(&scan);
    kf_file_close(&scan.fd);

    return error;
}

int
kf_aborts_rebuild(const kf_log_t *log, int folder, kf_segment_t *segment)
{
    rebuild_t  r = {log, folder, segment, .index = -1};
    kf_cell_t *earlier = NULL;
    size_t     count = 0;
    int        error = list_earlier(&r, &earlier, &count);

    kf_log_report(log, false, "rebuilding %s, which takes reading %zu earlier segments",
                  kf_segment_name(segment->base_offset, KF_ABORT_INDEX).text, count);
    segment->abort_index = (kf_index_sum_t){0};
    error = error ? error
                  : kf_segment_open(folder, segment->base_offset, KF_ABORT_INDEX,
                                    O_WRONLY | O_CREAT, &r.index);

    while (error == 0 && count > 0) {
        error = read_segment(&r, &kf_log_cell(log, earlier[--count])->segment);
    }

    error = error ? error : read_segment(&r, segment);
    kf_file_close(&r.index);
    kf_ledger_clear(&r.ledger);
    free(r.large_batch.data);
    free(earlier);

    return error;
}
