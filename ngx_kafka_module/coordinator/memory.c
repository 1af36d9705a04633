#include <stdlib.h>

#include "coordinator/state.h"

#define MAX_SCRATCH_BYTES ((size_t) 64 << 20)
#define MALLOC_BYTES      8 /* its own, for each block */

struct kf_block {
    LIST_ENTRY(kf_block) link;
    size_t      size; /* as it is counted, in whole units */
    kf_holder_t holder;
    _Alignas(int64_t) uint8_t bytes[];
};

static void *
or_leave(kf_coordinator_t *c, void *memory)
{
    if (memory == NULL) {
        longjmp(c->out_of_memory, 1);
    }

    return memory;
}

void *
kf_state_alloc(kf_coordinator_t *c, size_t count, size_t size)
{
    size_t      total;
    kf_block_t *block =
        or_leave(c, __builtin_mul_overflow(count, size, &total) || total > PTRDIFF_MAX / 2
                        ? NULL
                        : calloc(1, sizeof(*block) + total));

    block->holder = c->holder;
    kf_state_charge(c, block->bytes, MALLOC_BYTES + sizeof(*block) + total);
    LIST_INSERT_HEAD(&c->blocks, block, link);

    return block->bytes;
}

void
kf_state_free(kf_coordinator_t *c, const void *memory)
{
    if (memory != NULL) {
        kf_block_t *block = KF_OWNER(memory, kf_block_t, bytes);

        c->bytes -= block->size;
        kf_hold_bytes(&c->holdings, block->holder, -1, block->size);
        LIST_REMOVE(block, link);
        free(block);
    }
}

void
kf_state_charge(kf_coordinator_t *c, void *memory, size_t bytes)
{
    kf_block_t *block = KF_OWNER(memory, kf_block_t, bytes);
    size_t      more = roundup(bytes, KF_HOLDING_UNIT);

    block->size += more;
    c->bytes += more;
    kf_hold_bytes(&c->holdings, block->holder, 1, more);
}

void
kf_state_act_for(kf_coordinator_t *c, const void *memory)
{
    c->holder = KF_OWNER(memory, kf_block_t, bytes)->holder ?: c->asker;
}

void
kf_state_free_all(kf_coordinator_t *c)
{
    for (kf_block_t *block = LIST_FIRST(&c->blocks), *next; block != NULL; block = next) {
        next = LIST_NEXT(block, link);
        free(block);
    }
}

kf_str_t
kf_state_copy(kf_coordinator_t *c, kf_str_t text)
{
    if (text.data != NULL) {
        text.data = memcpy(kf_state_alloc(c, 1, text.len), text.data, text.len);
    }

    return text;
}

void
kf_state_set(kf_coordinator_t *c, kf_str_t *owned, kf_str_t text)
{
    kf_str_t copy = kf_state_copy(c, text);

    kf_state_free(c, owned->data);
    *owned = copy;
}

/* A struct is walked twice: to measure it, while `base` is NULL, and to copy it. */
typedef struct {
    uint8_t *base;
    size_t   used;
} cloner_t;

static void *
place(cloner_t *cloner, const void *from, size_t size)
{
    uint8_t *to = cloner->base ? cloner->base + cloner->used : NULL;

    cloner->used += roundup(size, sizeof(int64_t));

    return to && size > 0 ? memcpy(to, from, size) : to;
}

static void clone_fields(cloner_t *cloner, const kf_schema_t *schema, void *value);

/* `value` is in the copy when there is one, and then its pointers are replaced. */
static void
clone_value(cloner_t *cloner, const kf_field_t *field, void *value)
{
    if (field->is_pointer && *(void **) value != NULL) {
        void *copy = place(cloner, *(void **) value, field->size);

        if (copy != NULL) {
            *(void **) value = copy;
        }

        clone_fields(cloner, field->schema, *(void **) value);

    } else if (field->kind == KF_KIND_struct && !field->is_pointer) {
        clone_fields(cloner, field->schema, value);

    } else if (field->kind == KF_KIND_string || field->kind == KF_KIND_bytes) {
        kf_str_t   *text = value;
        const char *copy = text->data ? place(cloner, text->data, text->len) : NULL;

        if (copy != NULL) {
            text->data = copy;
        }
    }
}

static void
clone_fields(cloner_t *cloner, const kf_schema_t *schema, void *value)
{
    for (const kf_field_t *field = schema->fields(); field->name; field++) {
        uint8_t *member = (uint8_t *) value + field->offset;

        if (!field->is_array) {
            clone_value(cloner, field, member);
            continue;
        }

        kf_array_t array = kf_array_at(member);
        void      *copy = place(cloner, array.items, (size_t) array.count * field->size);

        if (copy != NULL) {
            array.items = copy;
            memcpy(member, &array, sizeof(array));
        }

        for (int64_t i = 0; i < array.count; i++) {
            clone_value(cloner, field, (uint8_t *) array.items + i * field->size);
        }
    }
}

size_t
kf_clone_bytes(const kf_schema_t *schema, const void *value)
{
    cloner_t cloner = {0};

    place(&cloner, value, schema->size);
    clone_fields(&cloner, schema, (void *) value);

    return cloner.used;
}

void *
kf_state_clone(kf_coordinator_t *c, const kf_schema_t *schema, const void *value)
{
    cloner_t cloner = {.base = kf_state_alloc(c, 1, kf_clone_bytes(schema, value))};

    clone_fields(&cloner, schema, place(&cloner, value, schema->size));

    return cloner.base;
}

void *
kf_scratch(kf_coordinator_t *c, size_t count, size_t size)
{
    return or_leave(c, kf_arena_alloc(&c->scratch, count, size));
}

void *
kf_scratch_items(kf_coordinator_t *c, const kf_schema_t *schema, size_t count)
{
    return or_leave(c, kf_schema_new(&c->scratch, schema, count));
}

bool
kf_scratch_is_full(const kf_coordinator_t *c)
{
    return c->scratch.used > MAX_SCRATCH_BYTES;
}
