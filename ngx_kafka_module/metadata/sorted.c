#include "metadata/sorted.h"

#include <stdlib.h>
#include <string.h>

static void *
item_at(kf_sorted_t set, int32_t index)
{
    return (char *) set.items + index * set.size;
}

int32_t
kf_sorted_rank(kf_sorted_t set, const void *key)
{
    int32_t low = 0, high = set.count;

    while (low < high) {
        int32_t middle = low + (high - low) / 2;

        if (set.order(item_at(set, middle), key) < 0) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }

    return low;
}

const void *
kf_sorted_find(kf_sorted_t set, const void *key)
{
    return set.count ? bsearch(key, set.items, set.count, set.size, set.order) : NULL;
}

int32_t
kf_sorted_make(kf_sorted_t array)
{
    int32_t kept = 1;

    if (array.count == 0) {
        return 0;
    }

    qsort(array.items, array.count, array.size, array.order);

    for (int32_t i = 1; i < array.count; i++) {
        if (array.order(item_at(array, kept - 1), item_at(array, i)) != 0) {
            memmove(item_at(array, kept++), item_at(array, i), array.size);
        }
    }

    return kept;
}

static bool
is_sorted(kf_sorted_t array)
{
    for (int32_t i = 1; i < array.count; i++) {
        if (array.order(item_at(array, i - 1), item_at(array, i)) >= 0) {
            return false;
        }
    }

    return true;
}

/* Here and below, each item moves once, and is compared only by a search. */
static void
take_out(kf_sorted_t *set, kf_sorted_t keys)
{
    kf_sorted_t rest = *set;
    int32_t     kept = 0;

    for (int32_t i = 0; rest.count > 0; i++) {
        const void *key = i < keys.count ? item_at(keys, i) : NULL;
        int32_t     before = key ? kf_sorted_rank(rest, key) : rest.count;
        bool found = before < rest.count && rest.order(item_at(rest, before), key) == 0;

        memmove(item_at(*set, kept), rest.items, before * rest.size);
        kept += before;
        rest.items = item_at(rest, before + found);
        rest.count -= before + found;
    }

    set->count = kept;
}

static void
put_in(kf_sorted_t *set, kf_sorted_t added)
{
    kf_sorted_t rest = *set;

    for (int32_t i = added.count; i-- > 0;) {
        int32_t before = kf_sorted_rank(rest, item_at(added, i));

        memmove(item_at(rest, before + i + 1), item_at(rest, before),
                (rest.count - before) * rest.size);
        memcpy(item_at(rest, before + i), item_at(added, i), rest.size);
        rest.count = before;
    }

    set->count += added.count;
}

bool
kf_sorted_update(kf_sorted_t *set, kf_sorted_t removed, kf_sorted_t added)
{
    if (!is_sorted(removed) || !is_sorted(added)) {
        return false;
    }

    if (added.count > 0) {
        void *items =
            reallocarray(set->items, (size_t) set->count + added.count, set->size);

        if (items == NULL) {
            return false;
        }

        set->items = items;
    }

    take_out(set, removed);
    take_out(set, added);
    put_in(set, added);

    return true;
}
