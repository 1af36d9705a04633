#include "protocol/codec.h"
#include "storage/bytes.h"

/* A message is walked twice: to measure it, while `out.bytes` is NULL, and to write it.
 */
typedef struct {
    kf_format_t  format;
    kf_encoded_t out;
    bool         too_long;
    bool         head_only;
    int32_t      more; /* items, after the head */
} encoder_t;

static void write_struct(encoder_t *e, const kf_schema_t *schema, const void *value);

static void
put(encoder_t *e, const void *bytes, size_t len)
{
    if (e->out.bytes != NULL && bytes != NULL) {
        memcpy(e->out.bytes + e->out.len, bytes, len);
    }

    e->out.len += len;
}

static void
put_integer(encoder_t *e, int64_t value, size_t width)
{
    uint8_t *to = e->out.bytes ? e->out.bytes + e->out.len : NULL;

    e->out.len += width;

    switch (to ? width : 0) {
    case sizeof(int64_t):
        kf_put64(to, value);
        break;
    case sizeof(int32_t):
        kf_put32(to, (int32_t) value);
        break;
    case sizeof(int16_t):
        kf_put16(to, (int16_t) value);
        break;
    case sizeof(int8_t):
        *to = (uint8_t) value;
    }
}

static void
put_varint(encoder_t *e, uint64_t value)
{
    for (; value >= 0x80; value >>= 7) {
        put(e, &(uint8_t){value | 0x80}, 1);
    }

    put(e, &(uint8_t){value}, 1);
}

static void
put_length(encoder_t *e, size_t len, bool null, size_t width)
{
    e->too_long |= len > (width == sizeof(int16_t) ? INT16_MAX : INT32_MAX);

    if (e->format.flexible) {
        put_varint(e, null ? 0 : len + 1);
    } else {
        put_integer(e, null ? -1 : (int64_t) len, width);
    }
}

static void
write_records(encoder_t *e, const kf_payload_t *records, bool nullable)
{
    put_length(e, records->len, nullable && records->is_null, sizeof(int32_t));

    if (records->len == 0) {
        return;
    }

    if (e->out.bytes != NULL) {
        e->out.splices.items[e->out.splices.count] = (kf_splice_t){e->out.len, *records};
    }

    e->out.splices.count++;
    e->out.spliced_len += records->len;
}

static int64_t
integer_of(const kf_field_t *field, const void *value)
{
    int64_t bits; /* of a float64 too */

    switch (field->size) {
    case sizeof(int64_t):
        memcpy(&bits, value, sizeof(bits));
        return bits;
    case sizeof(int32_t):
        return *(const int32_t *) value;
    case sizeof(int16_t):
        return *(const int16_t *) value;
    default:
        return *(const int8_t *) value;
    }
}

static void
note_error(encoder_t *e, const kf_field_t *field, int16_t value)
{
    if (value != 0 && e->out.error == 0 && e->out.bytes != NULL
        && strstr(field->name, "error_code") != NULL) {
        e->out.error = value;
    }
}

static void
write_value(encoder_t *e, const kf_field_t *field, bool nullable, const void *value)
{
    const kf_str_t *text = value;

    switch (field->kind) {
    case KF_KIND_struct:
        if (field->is_pointer) {
            value = *(void *const *) value;
            put_integer(e, value ? 1 : field->is_tagged ? 0 : -1, 1);
        }

        if (value != NULL) {
            write_struct(e, field->schema, value);
        }

        break;
    case KF_KIND_string:
    case KF_KIND_bytes:
        put_length(e, text->len, nullable && text->data == NULL,
                   field->kind == KF_KIND_string ? sizeof(int16_t) : sizeof(int32_t));
        put(e, text->data, text->len);
        break;
    case KF_KIND_records:
        write_records(e, value, nullable);
        break;
    case KF_KIND_uuid:
        put(e, value, field->size);
        break;
    case KF_KIND_int16:
        note_error(e, field, *(const int16_t *) value);
        put_integer(e, *(const int16_t *) value, field->size);
        break;
    default:
        put_integer(e, integer_of(field, value), field->size);
    }
}

static void
write_items(encoder_t *e, const kf_field_t *field, kf_array_t array)
{
    for (int64_t i = 0; i < array.count; i++) {
        write_value(e, field, false, (const uint8_t *) array.items + i * field->size);
    }
}

static void
write_field(encoder_t *e, const kf_field_t *field, const void *parent)
{
    const void *member = (const uint8_t *) parent + field->offset;
    bool        nullable = kf_field_nullable(field, e->format.version);

    if (!field->is_array) {
        write_value(e, field, nullable, member);
        return;
    }

    kf_array_t array = kf_array_at(member);

    put_length(e, array.count, nullable && array.is_null, sizeof(int32_t));
    write_items(e, field, array);
}

static bool
holds_default(const kf_field_t *field, const void *parent)
{
    const void *member = (const uint8_t *) parent + field->offset;

    if (field->is_array) {
        return kf_array_at(member).count == 0;
    }

    /* Kafka reads an absent tag as an empty struct, so a null one is sent, as a 0. */
    if (field->is_pointer) {
        return false;
    }

    switch (field->kind) {
    case KF_KIND_struct:
        for (field = field->schema->fields(); field->name; field++) {
            if (!holds_default(field, member)) {
                return false;
            }
        }

        return true;
    case KF_KIND_string:
    case KF_KIND_bytes:
        return ((const kf_str_t *) member)->data == NULL;
    case KF_KIND_records:
        return ((const kf_payload_t *) member)->len == 0;
    case KF_KIND_uuid:
        return kf_uuid_is_zero(*(const kf_uuid_t *) member);
    default:
        return integer_of(field, member) == field->default_value;
    }
}

static bool
sends_tag(const encoder_t *e, const kf_field_t *field, const void *parent)
{
    return field->is_tagged && kf_field_in_version(field, e->format.version)
           && !holds_default(field, parent);
}

static void
write_struct(encoder_t *e, const kf_schema_t *schema, const void *value)
{
    const kf_field_t *fields = schema->fields();
    unsigned          tags = 0;

    for (const kf_field_t *field = fields; field->name; field++) {
        if (!field->is_tagged && kf_field_in_version(field, e->format.version)) {
            write_field(e, field, value);
        }

        tags += sends_tag(e, field, value);
    }

    if (!e->format.flexible) {
        return;
    }

    put_varint(e, tags);

    /* Tags must rise, and the .def files list them so. */
    for (const kf_field_t *field = fields; tags > 0 && field->name; field++) {
        if (sends_tag(e, field, value)) {
            encoder_t measure = {.format = e->format};

            write_field(&measure, field, value);
            put_varint(e, field->tag);
            put_varint(e, measure.out.len + measure.out.spliced_len);
            write_field(e, field, value);
        }
    }
}

static void
write_message(encoder_t *e, const kf_schema_t *schema, const void *value)
{
    const kf_field_t *field = schema->fields();

    if (!e->head_only) {
        write_struct(e, schema, value);
        return;
    }

    for (; !field->is_array; field++) {
        if (!field->is_tagged && kf_field_in_version(field, e->format.version)) {
            write_field(e, field, value);
        }
    }

    kf_array_t array = kf_array_at((const uint8_t *) value + field->offset);

    put_length(e, (size_t) array.count + e->more, false, sizeof(int32_t));
    write_items(e, field, array);
}

static bool
encode(kf_arena_t *arena, encoder_t e, const kf_schema_t *schema, const void *value,
       kf_encoded_t *out)
{
    encoder_t measure = e;

    write_message(&measure, schema, value);

    if (measure.too_long || measure.out.len + measure.out.spliced_len > INT32_MAX) {
        return false;
    }

    e.out.bytes = kf_arena_reserve(arena, measure.out.len);
    e.out.splices.items =
        kf_arena_alloc(arena, measure.out.splices.count, sizeof(kf_splice_t));

    if (e.out.bytes == NULL || e.out.splices.items == NULL) {
        return false;
    }

    write_message(&e, schema, value);
    *out = e.out;

    return true;
}

bool
kf_encode(kf_arena_t *arena, kf_format_t format, const kf_schema_t *schema,
          const void *value, size_t headroom, kf_encoded_t *out)
{
    return encode(arena, (encoder_t){format, .out.len = headroom}, schema, value, out);
}

bool
kf_encode_head(kf_arena_t *arena, kf_format_t format, const kf_schema_t *schema,
               const void *value, size_t headroom, int32_t more, kf_encoded_t *out)
{
    return encode(
        arena, (encoder_t){format, .out.len = headroom, .head_only = true, .more = more},
        schema, value, out);
}
