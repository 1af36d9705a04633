/* The APIs that this module speaks, and the structs of their messages. */

#ifndef KF_APIS_H
#define KF_APIS_H

#include "protocol/codec.h"
#include "protocol/errors.h"

#include "protocol/schema_structs.h"
#include "protocol/messages.def"
#include "protocol/schema_end.h"

typedef enum {
#define API(key, kafka_name, ...) KF_API_##kafka_name = (key),
#include "protocol/apis.def"
#undef API
} kf_api_key_t;

enum {
#define API(key, kafka_name, ...) KF_ROW_OF_##kafka_name,
#include "protocol/apis.def"
#undef API
    KF_API_COUNT
};

typedef struct {
    const char        *name;
    const kf_schema_t *request;
    const kf_schema_t *response;
    int16_t            key;
    int16_t            min_version;
    int16_t            max_version;
    int16_t            flexible_since;
    bool               relayed; /* only the proxy takes it */
} kf_api_t;

typedef KF_ARRAY_OF(const kf_api_t) kf_api_array_t;

extern const kf_api_array_t kf_apis;

static inline kf_format_t
kf_api_format(const kf_api_t *api, int16_t version)
{
    return (kf_format_t){version, version >= api->flexible_since};
}

/* NULL for a key that is not in the table. */
const kf_api_t *kf_api_find(int16_t key);

#endif
