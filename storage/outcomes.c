#include "outcomes.h"

#include <stdlib.h>

#include "aborts.h"
#include "files.h"

static bool
collect(void *context, const kf_aborted_t *aborted)
{
    kf_outcomes_t *outcomes = context;

    if (outcomes->count == outcomes->room) {
        size_t        room = outcomes->room * 2 + 16;
        kf_aborted_t *more = reallocarray(outcomes->aborted, room, sizeof(*aborted));

        if (more == NULL) {
            return false;
        }

        outcomes->aborted = more;
        outcomes->room = room;
    }

    outcomes->aborted[outcomes->count++] = *aborted;

    return true;
}

/* One producer's transactions never overlap, so a range equals only what lies in it. */
static int
compare(const void *a, const void *b)
{
    const kf_aborted_t *left = a, *right = b;

    if (left->producer_id != right->producer_id) {
        return left->producer_id < right->producer_id ? -1 : 1;
    }

    return (left->first_offset > right->last_offset)
           - (left->last_offset < right->first_offset);
}

/* What compaction gets wrong stays wrong, so it believes no index without its checksum.
 */
static int
search_segment(kf_abort_search_t *search, int folder, const kf_segment_t *segment,
               bool *checked)
{
    int fd = -1;
    int error = *checked ? 0 : kf_aborts_check(folder, segment);

    *checked = error == 0;
    error = error ? error
                  : kf_segment_open(folder, segment->base_offset, KF_ABORT_INDEX,
                                    O_RDONLY, &fd);
    error = error ? error : kf_aborts_search(search, fd, segment);
    kf_file_close(&fd);

    return error;
}

int
kf_outcomes_load(kf_outcomes_t *outcomes, int folder, const kf_outline_t *outline,
                 size_t index)
{
    const kf_segment_t *segments = outline->segments;
    kf_abort_search_t   search = {segments[index].base_offset, segments[index].end_offset,
                                  collect, outcomes, .may_block = true};
    int                 error = 0;

    if (outcomes->checked == NULL
        && (outcomes->checked = calloc(outline->count, sizeof(bool))) == NULL) {
        return ENOMEM;
    }

    outcomes->count = 0;
    outcomes->damaged = NULL;

    for (; error == 0 && !search.done && index < outline->count; index++) {
        if (segments[index].abort_index.entries > 0) {
            error = search_segment(&search, folder, &segments[index],
                                   &outcomes->checked[index]);
            outcomes->damaged = error == EBADMSG ? &segments[index] : NULL;
        }
    }

    if (outcomes->count > 0) {
        qsort(outcomes->aborted, outcomes->count, sizeof(kf_aborted_t), compare);
    }

    return error;
}

bool
kf_outcomes_aborted(const kf_outcomes_t *outcomes, const kf_batch_t *batch)
{
    kf_aborted_t key = {batch->producer_id, batch->base_offset, batch->base_offset};

    return outcomes->count > 0 && kf_batch_is_transactional_data(batch)
           && bsearch(&key, outcomes->aborted, outcomes->count, sizeof(key), compare);
}

void
kf_outcomes_free(kf_outcomes_t *outcomes)
{
    free(outcomes->aborted);
    free(outcomes->checked);
}
