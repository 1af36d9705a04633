#include "protocol/codec.h"

/* Gives every field of a zeroed struct its default. */
static void
set_defaults(const kf_schema_t *schema, void *value)
{
    for (const kf_field_t *field = schema->fields(); field->name; field++) {
        void *member = (uint8_t *) value + field->offset;

        if (field->kind == KF_KIND_struct && !field->is_array && !field->is_pointer) {
            set_defaults(field->schema, member);

        } else if (field->default_value == 0) {
            continue;

        } else if (field->size == sizeof(int64_t)) {
            *(int64_t *) member = field->default_value;

        } else if (field->size == sizeof(int32_t)) {
            *(int32_t *) member = (int32_t) field->default_value;

        } else if (field->size == sizeof(int16_t)) {
            *(int16_t *) member = (int16_t) field->default_value;

        } else {
            *(int8_t *) member = (int8_t) field->default_value;
        }
    }
}

void *
kf_schema_new(kf_arena_t *arena, const kf_schema_t *schema, size_t count)
{
    uint8_t *items = kf_arena_alloc(arena, count, schema->size);

    if (items != NULL && count > 0) {
        set_defaults(schema, items);

        for (size_t i = 1; i < count; i++) {
            memcpy(items + i * schema->size, items, schema->size);
        }
    }

    return items;
}

static bool
walk_value(const kf_field_t *field, void *value, kf_visit_t *visit, void *data)
{
    if (field->is_pointer && (value = *(void **) value) == NULL) {
        return true;
    }

    bool kept = visit(data, field, value);

    if (kept && field->kind == KF_KIND_struct) {
        kf_walk(field->schema, value, visit, data);
    }

    return kept;
}

static void
walk_array(const kf_field_t *field, void *member, kf_visit_t *visit, void *data)
{
    kf_array_t array = kf_array_at(member);
    size_t     kept = 0;

    for (size_t i = 0; i < (size_t) array.count; i++) {
        uint8_t *items = array.items, *item = items + i * field->size;

        if (walk_value(field, item, visit, data) && kept++ < i) {
            memcpy(items + (kept - 1) * field->size, item, field->size);
        }
    }

    array.count = (int32_t) kept;
    memcpy(member, &array, sizeof(array));
}

void
kf_walk(const kf_schema_t *schema, void *value, kf_visit_t *visit, void *data)
{
    for (const kf_field_t *field = schema->fields(); field->name; field++) {
        void *member = (uint8_t *) value + field->offset;

        if (field->kind != KF_KIND_struct && field->kind != KF_KIND_string
            && field->kind != KF_KIND_uuid) {
            continue;
        }

        if (field->is_array) {
            walk_array(field, member, visit, data);
        } else {
            walk_value(field, member, visit, data);
        }
    }
}
