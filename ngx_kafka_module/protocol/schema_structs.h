/* Makes the .def files that follow declare structs.  schema_end.h undoes it. */

#include "protocol/schema.h"

/* clang-format off */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): the wire's order */
#define STRUCT(name)            typedef struct {
#define FIELD(kind, name, ...)  kf_wire_##kind##_t name;
#define LIST(kind, name, ...)   kf_##kind##_array_t name;
#define ARRAY(type, name, ...)  type##_array_t name;
#define NESTED(type, name, ...) type##_t name;
#define OPTIONAL(type, name, ...) type##_t *name;
#define END(name)                                                                        \
    } name##_t;                                                                          \
    typedef KF_ARRAY_OF(name##_t) name##_array_t;                                        \
    extern const kf_schema_t name##_schema;
/* clang-format on */
