#include "base/map.h"

static int
compare(const kf_entry_t *a, const kf_entry_t *b)
{
    return kf_str_compare(a->key, b->key);
}

/* NOLINTNEXTLINE: libbsd's code */
RB_GENERATE_INTERNAL(kf_tree, kf_entry, link, compare, __attribute__((unused)) static)

void *
kf_map_find(const kf_map_t *map, kf_str_t key)
{
    return RB_FIND(kf_tree, (struct kf_tree *) &map->tree, &(kf_entry_t){.key = key});
}

void *
kf_map_first(const kf_map_t *map)
{
    return RB_MIN(kf_tree, (struct kf_tree *) &map->tree);
}

void *
kf_map_next(const void *entry)
{
    return entry ? RB_NEXT(kf_tree, NULL, (kf_entry_t *) entry) : NULL;
}

bool
kf_map_add(kf_map_t *map, kf_entry_t *entry)
{
    bool added = RB_INSERT(kf_tree, &map->tree, entry) == NULL;

    map->count += added;

    return added;
}

void
kf_map_remove(kf_map_t *map, kf_entry_t *entry)
{
    RB_REMOVE(kf_tree, &map->tree, entry);
    map->count--;
}
