#include "pool.h"

#include <string.h>
#include <sys/param.h>

void
kf_pool_init(kf_pool_t *pool, void *memory, size_t size, size_t cell_size)
{
    *pool = (kf_pool_t){.capacity = MIN(size / cell_size, INT32_MAX),
                        .cell_size = cell_size,
                        .cells = memory};
}

static volatile kf_cell_t *
link_of(const kf_pool_t *pool, kf_cell_t cell)
{
    return kf_pool_at(pool, cell);
}

static uint64_t
with_first(uint64_t free, kf_cell_t first)
{
    return ((free >> 32) + 1) << 32 | first;
}

kf_cell_t
kf_pool_take(kf_pool_t *pool)
{
    uint64_t free = pool->free;
    uint32_t touched = pool->touched;

    while ((kf_cell_t) free != 0) {
        kf_cell_t cell = (kf_cell_t) free;

        if (atomic_compare_exchange_weak(&pool->free, &free,
                                         with_first(free, *link_of(pool, cell)))) {
            memset(kf_pool_at(pool, cell), 0, pool->cell_size);
            pool->taken++;
            return cell;
        }
    }

    while (touched < pool->capacity) {
        if (atomic_compare_exchange_weak(&pool->touched, &touched, touched + 1)) {
            pool->taken++;
            return touched + 1;
        }
    }

    return 0;
}

void
kf_pool_give(kf_pool_t *pool, kf_cell_t cell)
{
    uint64_t free = pool->free;

    do {
        *link_of(pool, cell) = (kf_cell_t) free;
    } while (!atomic_compare_exchange_weak(&pool->free, &free, with_first(free, cell)));

    pool->taken--;
}

void
kf_pool_give_list(kf_pool_t *pool, kf_cell_t *first)
{
    while (*first != 0) {
        kf_cell_t cell = *first;

        kf_pool_link(first, *link_of(pool, cell));
        kf_pool_give(pool, cell);
    }
}
