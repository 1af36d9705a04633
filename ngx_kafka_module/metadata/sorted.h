/* Arrays that are sorted, and in which no two items are equal.  Any thread may call. */

#ifndef KF_SORTED_H
#define KF_SORTED_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    void   *items;
    int32_t count;
    size_t  size; /* of one item */
    int (*order)(const void *a, const void *b);
} kf_sorted_t;

/* A view of anything that has `items` and `count`. */
#define KF_SORTED(array, by)                                                             \
    ((kf_sorted_t){(array).items, (array).count, sizeof(*(array).items), by})

/* How many items come before `key`. */
int32_t kf_sorted_rank(kf_sorted_t set, const void *key);

/* The item that is equal to `key`, or NULL. */
const void *kf_sorted_find(kf_sorted_t set, const void *key);

/* Sorts any array and drops its repeats.  Gives the new count. */
int32_t kf_sorted_make(kf_sorted_t array);

/*
 * Takes `removed` out of a set whose items are from malloc(), and then lets `added` join
 * or replace them.  False, with nothing changed, without memory or if either is unsorted.
 */
bool kf_sorted_update(kf_sorted_t *set, kf_sorted_t removed, kf_sorted_t added);

#endif
