#include "protocol/codec.h"
#include "storage/bytes.h"

static bool
fail(kf_decoder_t *d, const char *problem)
{
    d->problem = problem;
    return false;
}

static uint8_t *
take(kf_decoder_t *d, size_t len)
{
    if (len > (size_t) (d->end - d->next)) {
        fail(d, "it runs past the end of the frame");
        return NULL;
    }

    d->next += len;

    return d->next - len;
}

static bool
read_varint(kf_decoder_t *d, uint32_t *value)
{
    uint64_t sum = 0;

    for (unsigned shift = 0; shift < 35; shift += 7) {
        const uint8_t *byte = take(d, 1);

        if (byte == NULL) {
            return false;
        }

        sum |= (uint64_t) (*byte & 0x7f) << shift;

        if (*byte < 0x80 && sum <= UINT32_MAX) {
            *value = (uint32_t) sum;
            return true;
        }

        if (*byte < 0x80) {
            break;
        }
    }

    return fail(d, "a varint is longer than 32 bits");
}

/* A length or count, negative for null. */
static bool
read_number(kf_decoder_t *d, size_t width, bool nullable, int64_t *len)
{
    const uint8_t *bytes;
    uint32_t       compact;

    if (d->format.flexible) {
        if (!read_varint(d, &compact)) {
            return false;
        }

        *len = (int64_t) compact - 1;

    } else {
        if ((bytes = take(d, width)) == NULL) {
            return false;
        }

        *len = width == sizeof(int16_t) ? kf_get16(bytes) : kf_get32(bytes);
    }

    return *len >= 0 || nullable || fail(d, "its length is negative");
}

/* Each item takes a byte, which bounds it. */
static bool
read_length(kf_decoder_t *d, size_t width, bool nullable, int64_t *len)
{
    return read_number(d, width, nullable, len)
           && (*len <= d->end - d->next || fail(d, "it runs past the end of the frame"));
}

static bool
read_text(kf_decoder_t *d, size_t width, bool nullable, kf_str_t *text)
{
    int64_t len;

    if (!read_length(d, width, nullable, &len)) {
        return false;
    }

    if (width == sizeof(int16_t) && len > INT16_MAX) {
        return fail(d, "it is longer than 32767 bytes");
    }

    *text = len < 0 ? KF_NULL_STR : (kf_str_t){(char *) take(d, len), len};

    return true;
}

static bool
read_records(kf_decoder_t *d, bool nullable, kf_payload_t *records)
{
    int64_t len;

    if (!read_length(d, sizeof(int32_t), nullable, &len)) {
        return false;
    }

    *records = len < 0 ? (kf_payload_t){.is_null = true}
                       : (kf_payload_t){.data = take(d, len), .len = len};

    return true;
}

static bool
read_optional(kf_decoder_t *d, const kf_field_t *field, void **value)
{
    const kf_schema_t *schema = field->schema;
    const uint8_t     *marker = take(d, 1);

    if (marker == NULL || (int8_t) *marker < (field->is_tagged ? 1 : 0)) {
        return marker != NULL;
    }

    *value = kf_schema_new(d->arena, schema, 1);

    return *value ? kf_decode(d, schema, *value)
                  : fail(d, "it has more items than one request may hold");
}

static bool
read_value(kf_decoder_t *d, const kf_field_t *field, bool nullable, void *value)
{
    switch (field->kind) {
    case KF_KIND_struct:
        return field->is_pointer ? read_optional(d, field, value)
                                 : kf_decode(d, field->schema, value);
    case KF_KIND_string:
        return read_text(d, sizeof(int16_t), nullable, value);
    case KF_KIND_bytes:
        return read_text(d, sizeof(int32_t), nullable, value);
    case KF_KIND_records:
        return read_records(d, nullable, value);
    default:
        break;
    }

    const uint8_t *bytes = take(d, field->size);

    if (bytes == NULL) {
        return false;
    }

    switch (field->kind) {
    case KF_KIND_boolean:
        *(bool *) value = *bytes != 0;
        break;
    case KF_KIND_int16:
    case KF_KIND_uint16:
        *(int16_t *) value = kf_get16(bytes);
        break;
    case KF_KIND_int32:
        *(int32_t *) value = kf_get32(bytes);
        break;
    case KF_KIND_int64:
    case KF_KIND_float64:
        memcpy(value, &(int64_t){kf_get64(bytes)}, sizeof(int64_t));
        break;
    default:
        memcpy(value, bytes, field->size);
    }

    return true;
}

static bool
read_field(kf_decoder_t *d, const kf_field_t *field, void *parent)
{
    void   *member = (uint8_t *) parent + field->offset;
    bool    nullable = kf_field_nullable(field, d->format.version);
    int64_t count;

    d->field = field->name;

    if (!field->is_array) {
        return read_value(d, field, nullable, member);
    }

    if (!read_length(d, sizeof(int32_t), nullable, &count)) {
        return false;
    }

    kf_array_t array = {.is_null = count < 0, .count = (int32_t) MAX(count, 0)};

    if (count > 0) {
        array.items = field->kind == KF_KIND_struct
                          ? kf_schema_new(d->arena, field->schema, count)
                          : kf_arena_alloc(d->arena, count, field->size);

        if (array.items == NULL) {
            return fail(d, "it has more items than one request may hold");
        }
    }

    memcpy(member, &array, sizeof(array));

    for (int64_t i = 0; i < count; i++) {
        if (!read_value(d, field, false, (uint8_t *) array.items + i * field->size)) {
            return false;
        }
    }

    return true;
}

static const kf_field_t *
find_tag(const kf_field_t *field, uint32_t tag, int16_t version)
{
    for (; field != NULL && field->name != NULL; field++) {
        if (field->is_tagged && field->tag == tag
            && kf_field_in_version(field, version)) {
            return field;
        }
    }

    return NULL;
}

static bool
read_tags(kf_decoder_t *d, const kf_field_t *fields, void *value)
{
    uint8_t *end = d->end;
    uint32_t count, tag, len;

    d->field = "tagged fields";

    if (!read_varint(d, &count)) {
        return false;
    }

    if (count > KF_MAX_TAGS) {
        return fail(d, "there are too many");
    }

    while (count-- > 0) {
        if (!read_varint(d, &tag) || !read_varint(d, &len) || take(d, len) == NULL) {
            return false;
        }

        const kf_field_t *field = find_tag(fields, tag, d->format.version);

        if (field != NULL) {
            d->end = d->next;
            d->next -= len;

            if (!read_field(d, field, value)) {
                return false;
            }

            d->next = d->end;
            d->end = end;
        }
    }

    return true;
}

void *
kf_decode_new(kf_arena_t *arena, kf_format_t format, const kf_schema_t *schema,
              kf_str_t bytes)
{
    void *value = bytes.data ? kf_schema_new(arena, schema, 1) : NULL;

    if (value == NULL) {
        return NULL;
    }

    kf_decoder_t decoder = {(uint8_t *) bytes.data, (uint8_t *) bytes.data + bytes.len,
                            format, .arena = arena};

    return kf_decode(&decoder, schema, value) ? value : NULL;
}

bool
kf_decode_skip_tags(kf_decoder_t *d)
{
    return read_tags(d, NULL, NULL);
}

bool
kf_decode(kf_decoder_t *d, const kf_schema_t *schema, void *value)
{
    const kf_field_t *fields = schema->fields();

    for (const kf_field_t *field = fields; field->name; field++) {
        if (!field->is_tagged && kf_field_in_version(field, d->format.version)
            && !read_field(d, field, value)) {
            return false;
        }
    }

    return !d->format.flexible || read_tags(d, fields, value);
}

const kf_field_t *
kf_decode_head(kf_decoder_t *d, const kf_schema_t *schema, void *value, int32_t *count)
{
    const kf_field_t *field = schema->fields();
    int64_t           len;

    for (; !field->is_array; field++) {
        if (!field->is_tagged && kf_field_in_version(field, d->format.version)
            && !read_field(d, field, value)) {
            return NULL;
        }
    }

    d->field = field->name;

    if (!read_number(d, sizeof(int32_t), false, &len)) {
        return NULL;
    }

    *count = (int32_t) MIN(len, INT32_MAX);

    return field;
}
