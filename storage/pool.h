/*
 * Cells of one size in shared memory, for any process and thread.  Taking or giving back
 * is one atomic step, so a process killed at any point leaks at most the cell in its
 * hands.  A cell is first touched when it is first taken.
 *
 * Every cell starts with a kf_cell_t that holds a cell's number or 0, also while it is
 * free: a reader that follows a stale link stays inside the pool.
 */

#ifndef KF_POOL_H
#define KF_POOL_H

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

typedef uint32_t kf_cell_t; /* counted from 1; 0 is none */

typedef struct {
    _Atomic uint64_t free; /* a count of changes above the first free cell */
    _Atomic uint32_t touched;
    _Atomic int64_t  taken; /* a kill may put it out by one */
    uint32_t         capacity;
    size_t           cell_size;
    uint8_t         *cells;
} kf_pool_t;

void kf_pool_init(kf_pool_t *pool, void *memory, size_t size, size_t cell_size);

/* A zeroed cell, or 0 when the pool is full. */
kf_cell_t kf_pool_take(kf_pool_t *pool);
void      kf_pool_give(kf_pool_t *pool, kf_cell_t cell);

/* Gives back a list that is linked through the first word of its cells. */
void kf_pool_give_list(kf_pool_t *pool, kf_cell_t *first);

static inline void *
kf_pool_at(const kf_pool_t *pool, kf_cell_t cell)
{
    return pool->cells + (size_t) (cell - 1) * pool->cell_size;
}

static inline kf_cell_t
kf_pool_cell_of(const kf_pool_t *pool, const void *contents)
{
    return (kf_cell_t) (((const uint8_t *) contents - pool->cells) / pool->cell_size + 1);
}

/* Changes a link after all earlier stores and before all later ones, as a kill sees it.
 */
static inline void
kf_pool_link(kf_cell_t *link, kf_cell_t cell)
{
    atomic_thread_fence(memory_order_release);
    *(volatile kf_cell_t *) link = cell;
    atomic_thread_fence(memory_order_release);
}

#endif
