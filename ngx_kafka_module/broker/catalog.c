#include "broker/catalog.h"

#include "session/session.h"

const kf_quota_key_t kf_quota_keys[KF_QUOTA_KEY_COUNT] = {
    {"producer_byte_rate", offsetof(kf_quota_t, producer_byte_rate), true},
    {"consumer_byte_rate", offsetof(kf_quota_t, consumer_byte_rate), true},
    {"request_percentage", offsetof(kf_quota_t, request_percentage), false},
};

static void
add_part(kf_entity_part_array_t *entity, const char *type, int8_t part, kf_str_t name)
{
    if (part != KF_ENTITY_ABSENT) {
        *KF_PUSH(*entity) = (kf_entity_part_t){
            kf_str(type), part == KF_ENTITY_NAMED ? name : KF_NULL_STR};
    }
}

bool
kf_quota_entity(kf_call_t *call, const kf_quota_t *quota, kf_entity_part_array_t *entity)
{
    *entity = (kf_entity_part_array_t){0};

    if (!KF_RESERVE(call, *entity, kf_entity_part, 2)) {
        return false;
    }

    add_part(entity, KF_ENTITY_CLIENT_ID, quota->client_part, quota->client_id);
    add_part(entity, KF_ENTITY_USER, quota->user_part, quota->user);

    return true;
}

bool
kf_call_serves_acls(const kf_call_t *call)
{
    return call->req->session->listener->serves_acls;
}
