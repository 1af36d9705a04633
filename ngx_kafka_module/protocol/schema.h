/*
 * The types behind a message description.  A .def file lists each struct once:
 *
 *     STRUCT(kf_name)                  gives kf_name_t, kf_name_array_t, kf_name_schema
 *         FIELD(int32, count, SINCE(0), DEFAULT(-1))
 *         LIST(int32, ids, RANGE(0, 3))                    an array of a plain type
 *         ARRAY(kf_other, others, SINCE(0), NULLABLE(1))
 *         NESTED(kf_other, other, SINCE(4), TAG(0))
 *         OPTIONAL(kf_other, maybe, SINCE(0))              a pointer to one, or NULL
 *     END(kf_name)
 *
 * and is read twice, after schema_structs.h and after schema_tables.h.
 */

#ifndef KF_SCHEMA_H
#define KF_SCHEMA_H

#include "base/each.h"
#include "base/str.h"
#include "storage/uuid.h"

/* Record batches: borrowed from the frame on decode, and spliced in on encode. */
typedef struct {
    uint8_t *data; /* or NULL, for a range of `fd` */
    size_t   len;
    int64_t  position;
    int      fd;
    bool     is_null;
} kf_payload_t;

typedef bool         kf_wire_boolean_t;
typedef int8_t       kf_wire_int8_t;
typedef int16_t      kf_wire_int16_t;
typedef uint16_t     kf_wire_uint16_t;
typedef int32_t      kf_wire_int32_t;
typedef int64_t      kf_wire_int64_t;
typedef double       kf_wire_float64_t;
typedef kf_uuid_t    kf_wire_uuid_t;
typedef kf_str_t     kf_wire_string_t;
typedef kf_str_t     kf_wire_bytes_t;
typedef kf_payload_t kf_wire_records_t;

#define KF_ARRAY_OF(type)                                                                \
    struct {                                                                             \
        type   *items; /* NOLINT(bugprone-macro-parentheses): a type */                  \
        int32_t count;                                                                   \
        bool    is_null;                                                                 \
    }

typedef KF_ARRAY_OF(void) kf_array_t;
typedef KF_ARRAY_OF(int8_t) kf_int8_array_t;
typedef KF_ARRAY_OF(int16_t) kf_int16_array_t;
typedef KF_ARRAY_OF(int32_t) kf_int32_array_t;
typedef KF_ARRAY_OF(int64_t) kf_int64_array_t;
typedef KF_ARRAY_OF(kf_uuid_t) kf_uuid_array_t;
typedef KF_ARRAY_OF(kf_str_t) kf_string_array_t;

/* An array of any type.  It is copied, since a cast would break the aliasing rules. */
static inline kf_array_t
kf_array_at(const void *member)
{
    kf_array_t array;

    memcpy(&array, member, sizeof(array));

    return array;
}

/* Spelled as the .def files spell them. */
typedef enum {
    KF_KIND_boolean,
    KF_KIND_int8,
    KF_KIND_int16,
    KF_KIND_uint16,
    KF_KIND_int32,
    KF_KIND_int64,
    KF_KIND_float64,
    KF_KIND_uuid,
    KF_KIND_string,
    KF_KIND_bytes,
    KF_KIND_records,
    KF_KIND_struct
} kf_kind_t;

typedef struct kf_schema kf_schema_t;

typedef struct {
    const char        *name; /* NULL ends the table */
    const kf_schema_t *schema;
    int64_t            default_value;
    uint16_t           offset;
    uint16_t           size;   /* of the value, or of one item */
    int16_t            since;  /* the first version with the field */
    int16_t            before; /* the first version without it again, or 0 */
    int16_t            nullable_since;
    uint8_t            kind;
    uint8_t            tag;
    bool               is_array;
    bool               is_pointer;
    bool               is_nullable;
    bool               is_tagged;
} kf_field_t;

struct kf_schema {
    const kf_field_t *(*fields)(void);
    size_t size;
};

#endif
