/* Makes the .def files that follow define field tables.  schema_end.h undoes it. */

#include "protocol/schema.h"

#define SINCE(version)     .since = (version)
#define RANGE(first, last) .since = (first), .before = (last) + 1
#define NULLABLE(version)  .is_nullable = true, .nullable_since = (version)
#define TAG(number)        .is_tagged = true, .tag = (number)
#define DEFAULT(value)     .default_value = (value)

/*
 * A row needs the type of the struct around it, and one macro cannot define another.  So
 * each table stands in a function of its own, where that type has a fixed name.
 */

/* clang-format off */
#define KF_ROW(member, type, ...)                                                        \
    {.name = #member, .offset = offsetof(self_t, member), .size = sizeof(type),          \
     __VA_ARGS__},

#define STRUCT(name)                                                                     \
    static const kf_field_t *name##_fields(void)                                         \
    {                                                                                    \
        typedef name##_t self_t;                                                         \
        static const kf_field_t fields[] = {

#define FIELD(type, name, ...)                                                           \
    KF_ROW(name, kf_wire_##type##_t, .kind = KF_KIND_##type, __VA_ARGS__)
#define LIST(type, name, ...)                                                            \
    FIELD(type, name, .is_array = true, __VA_ARGS__)
#define NESTED(type, name, ...)                                                          \
    KF_ROW(name, type##_t, .kind = KF_KIND_struct, .schema = &type##_schema, __VA_ARGS__)
#define ARRAY(type, name, ...)                                                           \
    NESTED(type, name, .is_array = true, __VA_ARGS__)

#define OPTIONAL(type, name, ...)                                                        \
    NESTED(type, name, .is_pointer = true, NULLABLE(0), __VA_ARGS__)

#define END(name)                                                                        \
            {0}};                                                                        \
        return fields;                                                                   \
    }                                                                                    \
    const kf_schema_t name##_schema = {name##_fields, sizeof(name##_t)};
/* clang-format on */
