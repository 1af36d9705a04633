#include "protocol/errors.h"

#include <stddef.h>

const char *
kf_error_name(kf_error_t error)
{
    switch (error) {
#define ERROR(name, code)                                                                \
    case code:                                                                           \
        return #name;
#include "protocol/errors.def"
#undef ERROR
    default:
        return NULL;
    }
}
