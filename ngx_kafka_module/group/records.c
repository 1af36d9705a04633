#include "group/group.h"

#include "protocol/schema_tables.h"
#include "group/records.def"
#include "protocol/schema_end.h"

/* Clients write these, and may write anything. */
#define MAX_EMBEDDED_BYTES ((size_t) 8 << 20)

static void *
decode_embedded(kf_coordinator_t *c, const kf_schema_t *schema, kf_str_t bytes)
{
    c->scratch.limit = c->scratch.used + MAX_EMBEDDED_BYTES;

    void *value = kf_versioned_decode(c, INT16_MAX, schema, bytes);

    c->scratch.limit = SIZE_MAX;

    return value;
}

const kf_subscription_t *
kf_subscription_decode(kf_coordinator_t *c, kf_str_t bytes)
{
    return decode_embedded(c, &kf_subscription_schema, bytes);
}

const kf_member_assignment_t *
kf_assignment_decode(kf_coordinator_t *c, kf_str_t bytes)
{
    return decode_embedded(c, &kf_member_assignment_schema, bytes);
}

void
kf_record_replay(kf_coordinator_t *c, kf_str_t key, kf_str_t value)
{
    bool applied = kf_record_apply(c, &kf_offset_record, key, value)
                   || kf_record_apply(c, &kf_classic_record, key, value);

    for (size_t i = 0; !applied && kf_consumer_records[i] != NULL; i++) {
        applied = kf_record_apply(c, kf_consumer_records[i], key, value);
    }
}
