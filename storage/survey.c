#include "survey.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/stat.h>

/* Taken for a segment, it would have the offsets from its base on given out again. */
static bool
is_stray(int folder, const kf_segment_t *mark, const kf_segment_t *previous)
{
    struct stat about;

    return mark->base_offset < previous->end_offset && mark->size == 0
           && fstatat(folder, kf_segment_name(mark->base_offset, KF_LOG_FILE).text,
                      &about, 0)
                  == 0
           && about.st_size == 0;
}

int
kf_survey_take(int folder, kf_survey_t *survey)
{
    int64_t *bases;
    size_t   count;
    int      error = kf_segment_list(folder, &bases, &count);

    *survey = (kf_survey_t){.first_unsynced = SIZE_MAX};

    if (error == 0
        && (survey->segments = calloc(count + 1, sizeof(kf_surveyed_t))) == NULL) {
        error = ENOMEM;
    }

    for (size_t i = 0; error == 0 && i < count; i++) {
        kf_surveyed_t *found = &survey->segments[survey->count++];

        error = kf_segment_read_mark(folder, bases[i], &found->mark);
        found->never_synced = error == ENODATA;
        error = found->mark_error = found->never_synced ? EBADMSG : error;

        if (error == ENOENT || error == EBADMSG) {
            found->mark = kf_segment_empty(bases[i]);
            error = 0;
        }

        found->whole = kf_segment_end(&found->mark);

        /* Segments are synced oldest first. */
        if (found->mark.size > 0) {
            survey->whole_count = survey->count - 1;
        }

        if (error == 0 && i > 0 && is_stray(folder, &found->mark, &found[-1].mark)) {
            survey->stray = bases[i];
            survey->count--;
            *found = (kf_surveyed_t){0};
        }
    }

    free(bases);

    return error;
}

static void
vouch(kf_survey_t *survey, kf_point_t point, bool even_if_marked)
{
    for (size_t i = 0; i < survey->count; i++) {
        kf_surveyed_t *found = &survey->segments[i];

        if (found->mark_error == 0 && !even_if_marked) {
            continue;
        }

        if (found->whole.segment < point.segment) {
            survey->whole_count = MAX(survey->whole_count, i + 1);

        } else if (found->whole.segment == point.segment
                   && found->whole.offset < point.offset) {
            survey->whole_count = MAX(survey->whole_count, i);
            found->whole = point;
        }
    }
}

void
kf_survey_vouch(kf_survey_t *survey, kf_point_t point)
{
    vouch(survey, point, true);
}

void
kf_survey_vouch_unmarked(kf_survey_t *survey, kf_point_t point)
{
    vouch(survey, point, false);
}

kf_scan_t
kf_survey_scan(kf_survey_t *survey, size_t index, int fd, int64_t size)
{
    const kf_surveyed_t *found = &survey->segments[index];
    int64_t              base = found->mark.base_offset;
    int64_t next_base = index + 1 < survey->count ? found[1].mark.base_offset : INT64_MAX;

    if (found->mark_error == 0 && size > found->mark.size
        && index >= survey->whole_count) {
        survey->first_unsynced = MIN(survey->first_unsynced, index);
    }

    return (kf_scan_t){.fd = fd,
                       .size = size,
                       .next_offset = base,
                       .end_offset = base + MIN(next_base - base, INT32_MAX + 1LL),
                       .whole_size = found->whole.position,
                       .whole_offset = found->whole.offset,
                       .gaps_end = survey->gaps_end};
}

static bool
is_past_all_synced(const kf_survey_t *survey, size_t index, const kf_scan_t *scan)
{
    return index >= survey->whole_count && scan->position >= scan->whole_size;
}

static bool
knows_what_was_synced(const kf_survey_t *survey, size_t index)
{
    return survey->segments[index].mark_error == 0 || survey->segments[index].never_synced
           || survey->first_unsynced < index;
}

bool
kf_survey_may_end_early(const kf_survey_t *survey, size_t index, const kf_scan_t *scan)
{
    return index + 1 < survey->count && is_past_all_synced(survey, index, scan)
           && knows_what_was_synced(survey, index)
           && survey->segments[index + 1].mark.base_offset > survey->gaps_end;
}

bool
kf_survey_is_torn(const kf_survey_t *survey, size_t index, const kf_scan_t *scan,
                  kf_scan_status_t status)
{
    if (!is_past_all_synced(survey, index, scan)) {
        return false;
    }

    if (knows_what_was_synced(survey, index)) {
        return true;
    }

    /* Nothing says what was synced, so only an unfinished last batch may go. */
    kf_scan_t rest = *scan;

    rest.index = (kf_scan_index_t){0};
    rest.window = NULL;
    rest.window_len = 0;

    bool torn = status == KF_SCAN_TORN && index + 1 == survey->count
                && kf_scan_skip_damage(&rest) == KF_SCAN_END;

    kf_scan_free(&rest);

    return torn;
}
