/*
 * An ordered map from texts to structs that begin with a kf_entry_t.  It allocates
 * nothing, and no choice of keys makes it slow.  A zeroed map is empty, and a map may be
 * moved.
 */

#ifndef KF_MAP_H
#define KF_MAP_H

#include <bsd/sys/tree.h>

#include "base/str.h"

typedef struct kf_entry {
    kf_str_t key; /* it may change only while the entry is in no map */
    RB_ENTRY(kf_entry) link;
} kf_entry_t;

typedef struct {
    RB_HEAD(kf_tree, kf_entry) tree;
    size_t count;
} kf_map_t;

/* Each gives NULL if there is none. */
void *kf_map_find(const kf_map_t *map, kf_str_t key);
void *kf_map_first(const kf_map_t *map);
void *kf_map_next(const void *entry); /* NULL gives NULL */

/* False, with nothing changed, if the key is there. */
bool kf_map_add(kf_map_t *map, kf_entry_t *entry);
void kf_map_remove(kf_map_t *map, kf_entry_t *entry);

/* In the order of keys.  The body may remove `item`, and no other. */
#define KF_MAP_EACH(type, item, map)                                                     \
    /* NOLINTNEXTLINE(bugprone-macro-parentheses): a declaration */                      \
    for (type *item = kf_map_first(map), *item##_next = kf_map_next(item);               \
         (item) != NULL; (item) = item##_next, item##_next = kf_map_next(item))

#endif
