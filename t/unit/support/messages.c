#include "messages.h"

unsigned
random_below(unsigned *seed, unsigned limit)
{
    *seed = *seed * 1103515245 + 12345;

    return (*seed >> 8) % limit;
}

static void
fill_value(kf_arena_t *arena, unsigned *seed, const kf_field_t *field, uint8_t *value)
{
    static const char text[200] = "some text";

    if (field->is_pointer) {
        if (random_below(seed, 2)) {
            *(void **) value = kf_schema_new(arena, field->schema, 1);
            fill_struct(arena, seed, field->schema, *(void **) value);
        }

    } else if (field->kind == KF_KIND_struct) {
        fill_struct(arena, seed, field->schema, value);

    } else if (field->kind == KF_KIND_string || field->kind == KF_KIND_bytes) {
        *(kf_str_t *) value = random_below(seed, 4)
                                  ? (kf_str_t){text, random_below(seed, 200)}
                                  : KF_NULL_STR;

    } else if (field->kind == KF_KIND_boolean) {
        *value = random_below(seed, 2);

    } else if (field->kind != KF_KIND_records) {
        for (size_t i = 0; i < field->size; i++) {
            value[i] = random_below(seed, 256);
        }
    }
}

void
fill_struct(kf_arena_t *arena, unsigned *seed, const kf_schema_t *schema, uint8_t *value)
{
    for (const kf_field_t *field = schema->fields(); field->name; field++) {
        if (!field->is_array) {
            fill_value(arena, seed, field, value + field->offset);
            continue;
        }

        kf_array_t array = {.count = (int32_t) random_below(seed, 4)};

        array.items = kf_arena_alloc(arena, array.count, field->size);
        array.is_null = array.count == 0 && random_below(seed, 2);
        memcpy(value + field->offset, &array, sizeof(array));

        for (int64_t i = 0; i < array.count; i++) {
            fill_value(arena, seed, field, (uint8_t *) array.items + i * field->size);
        }
    }
}

kf_str_t
flatten(kf_arena_t *arena, const kf_encoded_t *encoded)
{
    char *bytes = kf_arena_reserve(arena, encoded->len + encoded->spliced_len),
         *p = bytes;
    size_t from = 0;

    KF_EACH (splice, encoded->splices) {
        p = mempcpy(p, encoded->bytes + from, splice->at - from);
        p = mempcpy(p, splice->records.data, splice->records.len);
        from = splice->at;
    }

    memcpy(p, encoded->bytes + from, encoded->len - from);

    return (kf_str_t){bytes, encoded->len + encoded->spliced_len};
}
