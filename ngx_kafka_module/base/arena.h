/*
 * Memory that is freed all at once, up to a limit.  One thread uses an arena at a time.
 * A zeroed arena with `limit` set is ready, and allocates nothing until it is used.
 */

#ifndef KF_ARENA_H
#define KF_ARENA_H

#include <stdint.h>

#include "base/str.h"

typedef struct kf_arena_block kf_arena_block_t;

typedef struct {
    size_t            limit;
    size_t            used;
    kf_arena_block_t *blocks;
    uint8_t          *next;
    size_t            room;

    /* Its large blocks go back to the system, where malloc() would keep them. */
    bool maps;

    bool wipes; /* it may hold a secret */
} kf_arena_t;

/* Both give NULL past the limit or without memory.  Only the first zeroes the bytes. */
void *kf_arena_alloc(kf_arena_t *arena, size_t count, size_t size);
void *kf_arena_reserve(kf_arena_t *arena, size_t size);

/* Gives an empty array room for `n` zeroed items, for KF_PUSH().  False for NULL. */
#define KF_ALLOT(arena, array, n)                                                        \
    (((array).items = kf_arena_alloc(arena, n, sizeof(*(array).items))) != NULL)

/*
 * These give a null string where the others give NULL.  The copy of a null string is
 * null, and a formatted text is cut at 511 bytes.
 */
kf_str_t kf_arena_copy(kf_arena_t *arena, kf_str_t text);
kf_str_t kf_arena_format(kf_arena_t *arena, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Texts one after another, with no bound but the arena's. */
#define KF_JOIN(arena, ...)                                                              \
    kf_arena_join(arena, (kf_str_t[]){__VA_ARGS__},                                      \
                  sizeof((kf_str_t[]){__VA_ARGS__}) / sizeof(kf_str_t))

kf_str_t kf_arena_join(kf_arena_t *arena, const kf_str_t *parts, size_t count);

/* The arena itself may live in the memory that it frees. */
void kf_arena_free(kf_arena_t *arena);

#endif
