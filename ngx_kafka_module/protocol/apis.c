#include "protocol/apis.h"

#include "protocol/schema_tables.h"
#include "protocol/messages.def"
#include "protocol/schema_end.h"

/* clang-format off */
#define ROW(relayed, key, kafka_name, name, max_version, flexible_since, min_version)    \
    {#kafka_name, &kf_##name##_request_schema, &kf_##name##_response_schema, key,        \
     min_version, max_version, flexible_since, relayed},
/* clang-format on */

static const kf_api_t apis[] = {
#define API(...)         ROW(false, __VA_ARGS__, 0)
#define RELAYED_API(...) ROW(true, __VA_ARGS__)
#include "protocol/apis.def"
#undef API
};

const kf_api_array_t kf_apis = {.items = apis, .count = KF_COUNT(apis)};

const kf_api_t *
kf_api_find(int16_t key)
{
    KF_EACH (api, kf_apis) {
        if (api->key == key) {
            return api;
        }
    }

    return NULL;
}
