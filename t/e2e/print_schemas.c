/* Prints the module's field tables as JSON, for test_schemas.py. */

#include <inttypes.h>
#include <stdio.h>

#include "protocol/apis.h"

static const char *const kinds[] = {
    [KF_KIND_boolean] = "bool",  [KF_KIND_int8] = "int8",
    [KF_KIND_int16] = "int16",   [KF_KIND_int32] = "int32",
    [KF_KIND_int64] = "int64",   [KF_KIND_uuid] = "uuid",
    [KF_KIND_string] = "string", [KF_KIND_records] = "records",
    [KF_KIND_struct] = "struct", [KF_KIND_bytes] = "bytes",
    [KF_KIND_uint16] = "uint16", [KF_KIND_float64] = "float64",
};

static void
print_fields(const kf_schema_t *schema, int16_t version)
{
    const char *separator = "";

    printf("[");

    for (const kf_field_t *field = schema->fields(); field->name; field++) {
        if (!kf_field_in_version(field, version)) {
            continue;
        }

        printf(
            "%s{\"name\":\"%s\",\"type\":\"%s\",\"array\":%d,\"nullable\":%d,\"tag\":%d,"
            "\"default\":%" PRId64 ",\"fields\":",
            separator, field->name, kinds[field->kind], field->is_array,
            kf_field_nullable(field, version), field->is_tagged ? field->tag : -1,
            field->default_value);

        if (field->schema != NULL) {
            print_fields(field->schema, version);
        } else {
            printf("[]");
        }

        printf("}");
        separator = ",";
    }

    printf("]");
}

/* One line for each version of each API. */
int
main(void)
{
    KF_EACH (api, kf_apis) {
        for (int16_t version = api->min_version; version <= api->max_version; version++) {
            printf(
                "{\"api\":\"%s\",\"key\":%d,\"version\":%d,\"flexible\":%d,\"Request\":",
                api->name, api->key, version, version >= api->flexible_since);
            print_fields(api->request, version);
            printf(",\"Response\":");
            print_fields(api->response, version);
            printf("}\n");
        }
    }

    return 0;
}
