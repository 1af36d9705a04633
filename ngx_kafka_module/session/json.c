#include "session/json.h"

#include <inttypes.h>
#include <math.h>
#include <openssl/asn1.h>

typedef struct {
    FILE   *out;
    int16_t version;
    bool (*hides)(const kf_schema_t *schema, const kf_field_t *field, const void *value);
    long last_position;
    bool cut;
} writer_t;

void
kf_json_text(FILE *out, kf_str_t text)
{
    if (text.data == NULL) {
        fputs("null", out);
        return;
    }

    fputc('"', out);

    for (size_t i = 0; i < text.len;) {
        unsigned long c;
        int           len =
            UTF8_getc((const uint8_t *) text.data + i, (int) MIN(text.len - i, 4), &c);

        c = len > 0 ? c : 0xfffd;
        i += MAX(len, 1);

        if (c == '"' || c == '\\') {
            fprintf(out, "\\%c", (int) c);

        } else if (c >= ' ' && c <= '~') {
            fputc((int) c, out);

        } else if (c <= 0xffff) {
            fprintf(out, "\\u%04lx", c);

        } else {
            fprintf(out, "\\u%04lx\\u%04lx", 0xd7c0 + (c >> 10), 0xdc00 + (c & 0x3ff));
        }
    }

    fputc('"', out);
}

static void write_struct(writer_t *w, const kf_schema_t *schema, const void *value);

static void
write_value(writer_t *w, const kf_field_t *field, const void *value)
{
    switch (field->kind) {
    case KF_KIND_boolean:
        fputs(*(const bool *) value ? "true" : "false", w->out);
        break;
    case KF_KIND_int8:
        fprintf(w->out, "%d", *(const int8_t *) value);
        break;
    case KF_KIND_int16:
        fprintf(w->out, "%d", *(const int16_t *) value);
        break;
    case KF_KIND_uint16:
        fprintf(w->out, "%u", *(const uint16_t *) value);
        break;
    case KF_KIND_int32:
        fprintf(w->out, "%" PRId32, *(const int32_t *) value);
        break;
    case KF_KIND_int64:
        fprintf(w->out, "%" PRId64, *(const int64_t *) value);
        break;
    case KF_KIND_float64:
        fprintf(w->out, isfinite(*(const double *) value) ? "%.17g" : "\"%g\"",
                *(const double *) value);
        break;
    case KF_KIND_uuid:
        fprintf(w->out, "\"%s\"", kf_uuid_format(*(const kf_uuid_t *) value).text);
        break;
    case KF_KIND_string:
        kf_json_text(w->out, *(const kf_str_t *) value);
        break;
    default:
        write_struct(w, field->schema,
                     field->is_pointer ? *(void *const *) value : value);
    }
}

static void
write_array(writer_t *w, const kf_field_t *field, const void *member)
{
    kf_array_t array = kf_array_at(member);

    fputs(array.is_null ? "null" : "[", w->out);

    for (size_t i = 0; !array.is_null && i < (size_t) array.count; i++) {
        if ((w->cut = w->cut || ftell(w->out) > w->last_position)) {
            break;
        }

        fputs(i > 0 ? "," : "", w->out);
        write_value(w, field, (const uint8_t *) array.items + i * field->size);
    }

    fputs(array.is_null ? "" : "]", w->out);
}

static void
write_struct(writer_t *w, const kf_schema_t *schema, const void *value)
{
    const char *separator = "";

    if (value == NULL) {
        fputs("null", w->out);
        return;
    }

    fputc('{', w->out);

    for (const kf_field_t *field = schema->fields(); field->name; field++) {
        if (!kf_field_in_version(field, w->version) || field->kind == KF_KIND_bytes
            || field->kind == KF_KIND_records
            || (w->hides != NULL && w->hides(schema, field, value))) {
            continue;
        }

        fprintf(w->out, "%s\"%s\":", separator, field->name);
        (field->is_array ? write_array : write_value)(
            w, field, (const uint8_t *) value + field->offset);
        separator = ",";
    }

    fputc('}', w->out);
}

bool
kf_json_message(FILE *out, const kf_schema_t *schema, const void *value, int16_t version,
                long max_bytes,
                bool (*hides)(const kf_schema_t *schema, const kf_field_t *field,
                              const void *value))
{
    writer_t w = {out, version, hides, .last_position = ftell(out) + max_bytes};

    write_struct(&w, schema, value);

    return !w.cut;
}
