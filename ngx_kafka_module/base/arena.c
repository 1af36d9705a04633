#include "base/arena.h"

#include <sanitizer/asan_interface.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#define ALIGNMENT       8
#define MIN_BLOCK_BYTES 1000
#define MAX_BLOCK_BYTES 65536
#define MAX_TEXT_BYTES  512

struct kf_arena_block {
    kf_arena_block_t *older;
    size_t            size;
    size_t            mapped; /* its size, or 0 if it is from malloc */
    uint8_t           bytes[];
};

static void *
map(size_t size)
{
    void *memory =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    return memory == MAP_FAILED ? NULL : memory;
}

static uint8_t *
add_block(kf_arena_t *arena, size_t size)
{
    size_t            whole = sizeof(kf_arena_block_t) + size;
    bool              maps = arena->maps && size >= MAX_BLOCK_BYTES;
    kf_arena_block_t *block = maps ? map(whole) : malloc(whole);

    if (block == NULL) {
        return NULL;
    }

    block->mapped = maps ? whole : 0;
    block->size = size;
    block->older = arena->blocks;
    arena->blocks = block;
    ASAN_POISON_MEMORY_REGION(block->bytes, size);

    return block->bytes;
}

void *
kf_arena_reserve(kf_arena_t *arena, size_t size)
{
    if (arena->used > arena->limit || size > arena->limit - arena->used
        || size > PTRDIFF_MAX / 2) {
        return NULL;
    }

    /* Rounding up past `size` leaves a gap in which a sanitizer sees overruns. */
    size_t   taken = (size + ALIGNMENT) & ~(size_t) (ALIGNMENT - 1);
    size_t   block = arena->used < MAX_BLOCK_BYTES ? arena->used : MAX_BLOCK_BYTES;
    uint8_t *bytes = arena->next;

    block += MIN_BLOCK_BYTES;

    /* Or the unused end of each block would add up. */
    if (arena->maps && arena->used >= MAX_BLOCK_BYTES) {
        block = arena->used;
    }

    if (taken <= arena->room) {
        arena->next += taken;
        arena->room -= taken;

    } else if ((bytes = add_block(arena, taken > block ? taken : block)) == NULL) {
        return NULL;

    } else if (taken < block) {
        arena->next = bytes + taken;
        arena->room = block - taken;
    }

    arena->used += taken;
    ASAN_UNPOISON_MEMORY_REGION(bytes, size);

    return bytes;
}

void *
kf_arena_alloc(kf_arena_t *arena, size_t count, size_t size)
{
    size_t total;

    if (__builtin_mul_overflow(count, size, &total)) {
        return NULL;
    }

    void *bytes = kf_arena_reserve(arena, total);

    return bytes ? memset(bytes, 0, total) : NULL;
}

kf_str_t
kf_arena_copy(kf_arena_t *arena, kf_str_t text)
{
    char *copy = text.data ? kf_arena_reserve(arena, text.len) : NULL;

    return copy ? (kf_str_t){memcpy(copy, text.data, text.len), text.len} : KF_NULL_STR;
}

kf_str_t
kf_arena_join(kf_arena_t *arena, const kf_str_t *parts, size_t count)
{
    size_t len = 0;

    for (size_t i = 0; i < count; i++) {
        len += parts[i].len;
    }

    char *text = kf_arena_reserve(arena, len + 1), *p = text;

    for (size_t i = 0; text != NULL && i < count; i++) {
        p = parts[i].len ? mempcpy(p, parts[i].data, parts[i].len) : p;
    }

    return text ? (kf_str_t){text, len} : KF_NULL_STR;
}

kf_str_t
kf_arena_format(kf_arena_t *arena, const char *format, ...)
{
    char    text[MAX_TEXT_BYTES];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);

    return kf_arena_copy(arena, kf_str(text));
}

void
kf_arena_free(kf_arena_t *arena)
{
    kf_arena_block_t *block = arena->blocks;
    bool              wipes = arena->wipes;

    *arena = (kf_arena_t){.limit = arena->limit, .maps = arena->maps};

    while (block != NULL) {
        kf_arena_block_t *older = block->older;

        if (wipes) {
            ASAN_UNPOISON_MEMORY_REGION(block->bytes, block->size);
            explicit_bzero(block->bytes, block->size);
        }

        if (block->mapped > 0) {
            ASAN_UNPOISON_MEMORY_REGION(block, block->mapped);
            munmap(block, block->mapped);

        } else {
            free(block);
        }

        block = older;
    }
}
