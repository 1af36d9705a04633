#include "aborts.h"

#include <stdlib.h>
#include <sys/param.h>

#include "bytes.h"
#include "files.h"
#include "marker.h"
#include "read.h"
#include "unstable.h"

#define VERSION        0
#define PAGE_ENTRIES   120
#define MAX_LOOP_READS 64 /* a search that needs more goes to a thread */

bool
kf_abort_decode(const uint8_t *bytes, const kf_segment_t *segment,
                kf_abort_entry_t *entry)
{
    kf_aborted_t *aborted = &entry->aborted;
    int16_t       version = kf_take16(&bytes);

    aborted->producer_id = kf_take64(&bytes);
    aborted->first_offset = kf_take64(&bytes);
    aborted->last_offset = kf_take64(&bytes);
    entry->stable_offset = kf_take64(&bytes);

    return version == VERSION && aborted->producer_id >= 0 && aborted->first_offset >= 0
           && aborted->first_offset < aborted->last_offset
           && aborted->last_offset >= segment->base_offset
           && aborted->last_offset < segment->end_offset && entry->stable_offset >= 0
           && entry->stable_offset <= aborted->last_offset + 1;
}

int
kf_aborts_add(kf_index_sum_t *sum, int fd, const kf_abort_entry_t *entry)
{
    uint8_t bytes[KF_ABORT_ENTRY_SIZE], *at = bytes;

    kf_give16(&at, VERSION);
    kf_give64(&at, entry->aborted.producer_id);
    kf_give64(&at, entry->aborted.first_offset);
    kf_give64(&at, entry->aborted.last_offset);
    kf_give64(&at, entry->stable_offset);

    int error = kf_file_write(fd, bytes, sizeof(bytes),
                              (int64_t) sum->entries * KF_ABORT_ENTRY_SIZE);

    if (error == 0) {
        sum->entries++;
        sum->crc = kf_crc32c(sum->crc, bytes, sizeof(bytes));
    }

    return error;
}

bool
kf_log_abort_entry(const kf_log_t *log, const uint8_t *bytes, const kf_batch_t *batch,
                   kf_abort_entry_t *entry)
{
    const kf_producer_t *producer =
        kf_batch_is_control(batch) && kf_batch_aborts(bytes, batch)
            ? kf_producers_find(kf_log_producers(log), batch->producer_id)
            : NULL;

    if (producer == NULL || producer->first_offset < 0) {
        return false;
    }

    const kf_producer_t *oldest = kf_unstable_next_open(log, NULL);

    oldest = oldest == producer ? kf_unstable_next_open(log, producer) : oldest;
    *entry =
        (kf_abort_entry_t){{producer->id, producer->first_offset, batch->base_offset},
                           oldest ? oldest->first_offset : batch->base_offset + 1};

    return true;
}

static int
read_entries(kf_abort_search_t *search, int fd, uint8_t *page, size_t first, size_t count)
{
    if (!search->may_block && ++search->reads > MAX_LOOP_READS) {
        return EAGAIN;
    }

    int error = kf_file_read(fd, page, count * KF_ABORT_ENTRY_SIZE,
                             (int64_t) first * KF_ABORT_ENTRY_SIZE, search->may_block);

    return error == ENODATA ? EBADMSG : error;
}

static size_t
last_page(const kf_segment_t *segment)
{
    return (segment->abort_index.entries - 1) / PAGE_ENTRIES;
}

static uint32_t
crc_through(const kf_page_sums_t *sums, size_t number, const uint8_t *page, size_t count)
{
    return kf_crc32c(number > 0 ? sums->crcs[number - 1] : 0, page,
                     count * KF_ABORT_ENTRY_SIZE);
}

static int
read_page(kf_abort_search_t *search, int fd, const kf_segment_t *segment, size_t number,
          uint8_t *page, size_t *count)
{
    const kf_index_sum_t *sum = &segment->abort_index;
    const kf_page_sums_t *sums = search->sums;
    size_t                last = last_page(segment);

    *count = MIN(sum->entries - number * PAGE_ENTRIES, PAGE_ENTRIES);

    int error = read_entries(search, fd, page, number * PAGE_ENTRIES, *count);

    if (error != 0 || (sums == NULL && number + last > 0)) {
        return error;
    }

    return crc_through(sums, number, page, *count)
                   == (number == last ? sum->crc : sums->crcs[number])
               ? 0
               : EBADMSG;
}

/* A search that runs out of reads leaves its part of the work to the next. */
static int
sum_pages(kf_abort_search_t *search, int fd, const kf_segment_t *segment, uint8_t *page)
{
    kf_page_sums_t *sums = search->sums;
    size_t          last = last_page(segment), count;
    int             error = 0;

    if (sums == NULL || sums->proven >= last) {
        return 0;
    }

    uint32_t *crcs = reallocarray(sums->crcs, MAX(last, sums->count), sizeof(*crcs));

    if (crcs == NULL) {
        return ENOMEM;
    }

    for (sums->crcs = crcs; sums->count < last; sums->count++) {
        error = read_entries(search, fd, page, sums->count * PAGE_ENTRIES, PAGE_ENTRIES);

        if (error != 0) {
            return error;
        }

        crcs[sums->count] = crc_through(sums, sums->count, page, PAGE_ENTRIES);
    }

    error = read_page(search, fd, segment, last, page, &count);
    sums->proven = error == 0 ? last : sums->proven;
    sums->count = error == EBADMSG ? sums->proven : sums->count;

    return error;
}

/*
 * The last page that begins with a marker before `from`.  These reads are not checked: a
 * wrong entry makes the search begin too early, or in the page that has it.
 */
static int
find_start(kf_abort_search_t *search, int fd, const kf_segment_t *segment, size_t *low)
{
    size_t           high = last_page(segment) + 1;
    uint8_t          bytes[KF_ABORT_ENTRY_SIZE];
    kf_abort_entry_t entry;

    for (*low = 0; search->from > segment->base_offset && high - *low > 1;) {
        /* Most consumers are near the end, so the last page is tried first. */
        size_t middle = high > last_page(segment) ? high - 1 : *low + (high - *low) / 2;
        int    error = read_entries(search, fd, bytes, middle * PAGE_ENTRIES, 1);

        if (error != 0 || !kf_abort_decode(bytes, segment, &entry)) {
            return error ? error : EBADMSG;
        }

        *(entry.aborted.last_offset < search->from ? low : &high) = middle;
    }

    return 0;
}

static int
search_page(kf_abort_search_t *search, const kf_segment_t *segment, const uint8_t *page,
            size_t count, int64_t *last_offset)
{
    kf_abort_entry_t entry;

    for (size_t i = 0; i < count && !search->done; i++) {
        if (!kf_abort_decode(page + i * KF_ABORT_ENTRY_SIZE, segment, &entry)
            || entry.aborted.last_offset <= *last_offset) {
            return EBADMSG;
        }

        *last_offset = entry.aborted.last_offset;
        search->done = entry.stable_offset >= search->to;

        if (*last_offset >= search->from && entry.aborted.first_offset < search->to
            && !search->visit(search->context, &entry.aborted)) {
            return ENOMEM;
        }
    }

    return 0;
}

int
kf_aborts_search(kf_abort_search_t *search, int fd, const kf_segment_t *segment)
{
    uint8_t page[PAGE_ENTRIES * KF_ABORT_ENTRY_SIZE];
    int64_t last_offset = -1;
    size_t  next = 0, count;
    int     error = sum_pages(search, fd, segment, page);

    error = error ? error : find_start(search, fd, segment, &next);

    for (; error == 0 && !search->done && next <= last_page(segment); next++) {
        error = read_page(search, fd, segment, next, page, &count);
        error = error ? error : search_page(search, segment, page, count, &last_offset);
    }

    return error;
}

/* The oldest segment with aborts that ends after `offset`, or one with none. */
typedef struct {
    int64_t      offset;
    kf_segment_t segment;
} choice_t;

static bool
choose(void *context, const kf_segment_t *segment)
{
    choice_t *choice = context;

    if (segment->abort_index.entries > 0 && segment->end_offset > choice->offset) {
        choice->segment = *segment;
    }

    return segment->base_offset > choice->offset;
}

static kf_log_status_t
search_segment(const kf_log_t *log, const kf_log_rules_t *rules, const kf_view_t *view,
               const kf_segment_t *segment, kf_abort_search_t *search)
{
    kf_handle_t *handle = kf_handle_get(log, view, segment->base_offset);
    int          fd;
    int          error = handle ? kf_handle_fd(handle, KF_ABORT_INDEX, &fd) : ENOMEM;

    if (error == 0 && last_page(segment) > 0
        && (search->sums = kf_handle_take_sums(handle)) == NULL) {
        error = ENOMEM;
    }

    error = error ? error : kf_aborts_search(search, fd, segment);
    kf_handle_give_sums(handle, search->sums);
    search->sums = NULL;
    kf_handle_put(handle);

    return kf_log_read_outcome(log, rules, view, segment->base_offset,
                               error == ENOENT ? EBADMSG : error);
}

kf_log_status_t
kf_log_each_aborted(const kf_log_t *log, const kf_log_rules_t *rules,
                    const kf_view_t *view, int64_t offset, const kf_slice_t *slice,
                    size_t len, bool (*visit)(void *context, const kf_aborted_t *),
                    void  *context)
{
    kf_abort_search_t search = {offset, -1, visit, context, .may_block = log->may_block};
    kf_log_status_t   status = KF_LOG_OK;

    search.done = len == 0 || slice->available == 0;

    while (status == KF_LOG_OK && !search.done) {
        choice_t choice = {.offset = offset};

        status = kf_log_each_segment(log, view, choose, &choice);

        if (status != KF_LOG_OK || choice.segment.abort_index.entries == 0) {
            break;
        }

        if (search.to < 0) {
            status = kf_log_slice_end(log, rules, view, slice, len, &search.to);
        }

        if (status == KF_LOG_OK) {
            status = search_segment(log, rules, view, &choice.segment, &search);
        }

        offset = choice.segment.end_offset;
    }

    return status;
}

int
kf_aborts_check(int folder, const kf_segment_t *segment)
{
    int fd;

    if (segment->abort_index.entries == 0) {
        return 0;
    }

    int error =
        kf_segment_open(folder, segment->base_offset, KF_ABORT_INDEX, O_RDONLY, &fd);

    error = error
                ? error
                : kf_segment_check_index(fd, &segment->abort_index, KF_ABORT_ENTRY_SIZE);
    kf_file_close(&fd);

    return error == ENOENT ? EBADMSG : error;
}

int
kf_aborts_trim(int folder, const kf_segment_t *segment)
{
    kf_segment_name_t name = kf_segment_name(segment->base_offset, KF_ABORT_INDEX);
    int64_t           size = kf_aborts_size(segment);
    struct stat       about;
    int               fd;

    if (fstatat(folder, name.text, &about, 0) != 0) {
        return errno == ENOENT ? 0 : errno;
    }

    if (size == 0 || about.st_size <= size) {
        return size == 0 ? kf_file_remove(folder, name.text) : 0;
    }

    int error = kf_file_open(folder, name.text, O_WRONLY, &fd);

    error = error ? error : kf_file_truncate(fd, size);
    kf_file_close(&fd);

    return error;
}
