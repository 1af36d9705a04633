#include "broker/repeats.h"

#include <stdlib.h>

static int
compare_keys(const kf_mention_t *a, const kf_mention_t *b)
{
    if (a->number != b->number) {
        return a->number < b->number ? -1 : 1;
    }

    int order = kf_uuid_compare(a->id, b->id);

    return order ? order : kf_topic_name_compare(a->name, b->name);
}

static int
compare_places(const void *left, const void *right, void *mentions)
{
    uint32_t a = *(const uint32_t *) left, b = *(const uint32_t *) right;
    int      order =
        compare_keys((kf_mention_t *) mentions + a, (kf_mention_t *) mentions + b);

    return order ? order : (a > b) - (a < b);
}

bool
kf_mark_repeats(kf_call_t *call, kf_mention_t *mentions, size_t count)
{
    uint32_t *places = kf_call_alloc(call, count, sizeof(*places));

    if (places == NULL) {
        return false;
    }

    for (uint32_t i = 0; i < count; i++) {
        places[i] = i;
    }

    qsort_r(places, count, sizeof(*places), compare_places, mentions);

    for (size_t i = 1; i < count; i++) {
        kf_mention_t *earlier = &mentions[places[i - 1]], *later = &mentions[places[i]];

        if (compare_keys(earlier, later) == 0) {
            earlier->repeated = later->repeated = later->again = true;
        }
    }

    return true;
}
