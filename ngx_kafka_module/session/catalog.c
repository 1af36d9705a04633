#include "session/catalog.h"

#include "protocol/schema_tables.h"
#include "session/catalog.def"
#include "protocol/schema_end.h"

int
kf_credential_order(const void *left, const void *right)
{
    const kf_credential_t *a = left, *b = right;

    return kf_str_compare(a->user, b->user) ?: a->mechanism - b->mechanism;
}

int
kf_acl_order(const void *left, const void *right)
{
    const kf_acl_t *a = left, *b = right;
    int             order;

    if ((order = a->resource_type - b->resource_type) != 0
        || (order = a->pattern_type - b->pattern_type) != 0
        || (order = kf_str_compare(a->name, b->name)) != 0
        || (order = kf_str_compare(a->principal, b->principal)) != 0
        || (order = kf_str_compare(a->host, b->host)) != 0
        || (order = a->operation - b->operation) != 0) {
        return order;
    }

    return a->permission_type - b->permission_type;
}

int
kf_quota_order(const void *left, const void *right)
{
    const kf_quota_t *a = left, *b = right;
    int               order;

    if ((order = a->user_part - b->user_part) != 0
        || (order = kf_str_compare(a->user, b->user)) != 0
        || (order = a->client_part - b->client_part) != 0) {
        return order;
    }

    return kf_str_compare(a->client_id, b->client_id);
}
