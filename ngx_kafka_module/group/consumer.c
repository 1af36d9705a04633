#include "group/group.h"

const kf_record_kind_t *const kf_consumer_records[] = {NULL};

void
kf_ask_consumer_group_heartbeat(kf_coordinator_t *c, kf_ask_t *ask)
{
    kf_answer(
        c, ask,
        &(kf_consumer_group_heartbeat_response_t){.error_code = KF_UNSUPPORTED_VERSION});
}

void
kf_ask_consumer_group_describe(kf_coordinator_t *c, kf_ask_t *ask)
{
    kf_answer(c, ask, NULL);
}
