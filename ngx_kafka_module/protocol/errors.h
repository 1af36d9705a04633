/* The error codes of Kafka's protocol that this module sends, reads or names. */

#ifndef KF_ERRORS_H
#define KF_ERRORS_H

#include <stdint.h>

typedef int16_t kf_error_t;

enum {
#define ERROR(name, code) KF_##name = (code),
#include "protocol/errors.def"
#undef ERROR
};

/* NULL for a code that is not in the table. */
const char *kf_error_name(kf_error_t error);

#endif
