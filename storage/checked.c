#include "checked.h"

#include <sys/param.h>

kf_stretch_t
kf_checked_find(const kf_checked_t *checked, int64_t offset)
{
    uint32_t     sequence = checked->sequence;
    kf_stretch_t found = {0};

    for (int i = 0; i < KF_CHECKED_STRETCHES && found.end_offset == 0; i++) {
        kf_stretch_t each = checked->stretches[i];

        found = each.first_offset <= offset && offset <= each.end_offset ? each : found;
    }

    atomic_thread_fence(memory_order_acquire);

    return sequence % 2 == 0 && checked->sequence == sequence ? found : (kf_stretch_t){0};
}

static int64_t
length_of(const kf_stretch_t *stretch)
{
    return stretch->end_offset - stretch->first_offset;
}

void
kf_checked_add(kf_checked_t *checked, kf_stretch_t stretch)
{
    kf_stretch_t *shortest = checked->stretches;

    checked->sequence++;

    for (int i = 0; i < KF_CHECKED_STRETCHES; i++) {
        kf_stretch_t *each = &checked->stretches[i];

        if (each->first_offset <= stretch.end_offset
            && stretch.first_offset <= each->end_offset) {
            int64_t first_offset = MIN(each->first_offset, stretch.first_offset);

            stretch = each->end_offset > stretch.end_offset ? *each : stretch;
            stretch.first_offset = first_offset;
            *each = (kf_stretch_t){0};
        }

        shortest = length_of(each) < length_of(shortest) ? each : shortest;
    }

    *shortest = stretch;
    checked->sequence++;
}

void
kf_checked_leave(kf_checked_t *checked, int64_t first, int64_t end)
{
    checked->sequence++;

    for (int i = 0; i < KF_CHECKED_STRETCHES; i++) {
        kf_stretch_t *each = &checked->stretches[i];

        if (each->end_offset > first && each->end_offset < end) {
            *each = each->first_offset < first
                        ? (kf_stretch_t){each->first_offset, .end_offset = first}
                        : (kf_stretch_t){0};
        }
    }

    checked->sequence++;
}
