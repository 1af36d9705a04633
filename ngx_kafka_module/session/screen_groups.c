/* The APIs of coordinators, of a group's members, and of those who manage groups. */

#include "session/screen.h"

static kf_error_t
check_key(kf_guard_t *guard, int8_t type, kf_str_t key)
{
    if (type == KF_GROUP_KEY) {
        return kf_check(guard, KAFKA_DESCRIBE, KAFKA_GROUP, key);
    }

    if (type == KF_TRANSACTION_KEY) {
        return kf_check(guard, KAFKA_DESCRIBE, KAFKA_TRANSACTIONAL_ID, key);
    }

    if (type == KF_SHARE_KEY && guard->req->version >= 6) {
        return kf_check_cluster(guard, KAFKA_CLUSTER_ACTION);
    }

    return KF_INVALID_REQUEST;
}

static kf_str_t
message_of(kf_error_t error)
{
    return error == KF_INVALID_REQUEST ? kf_str("the key's type is unknown") : KF_DENIED;
}

kf_guard_status_t
kf_screen_find_coordinator(kf_guard_t *guard, kf_find_coordinator_request_t *in,
                           kf_find_coordinator_response_t *refused)
{
    if (guard->req->version < 4) {
        refused->error_code = check_key(guard, in->key_type, in->key);
        refused->error_message = message_of(refused->error_code);
        refused->node_id = refused->port = -1;
        return kf_pass_unless(refused->error_code);
    }

    KF_SIFT (guard, key, in->coordinator_keys) {
        kf_error_t error = check_key(guard, in->key_type, *key);

        if (error != KF_NONE) {
            KF_REFUSE(key, refused->coordinators, *key, .node_id = -1, .port = -1, error,
                      message_of(error));
        }
    }

    /* Even with no key, the service might create its topic of offsets. */
    return in->coordinator_keys.count > 0 ? KF_GUARD_PASS : KF_GUARD_ANSWER;
}

static kf_guard_status_t
screen_member(kf_guard_t *guard, kf_str_t group_id, kf_error_t *error)
{
    return kf_pass_unless(*error = kf_check(guard, KAFKA_READ, KAFKA_GROUP, group_id));
}

kf_guard_status_t
kf_screen_join_group(kf_guard_t *guard, kf_join_group_request_t *in,
                     kf_join_group_response_t *refused)
{
    return screen_member(guard, in->group_id, &refused->error_code);
}

kf_guard_status_t
kf_screen_sync_group(kf_guard_t *guard, kf_sync_group_request_t *in,
                     kf_sync_group_response_t *refused)
{
    return screen_member(guard, in->group_id, &refused->error_code);
}

kf_guard_status_t
kf_screen_heartbeat(kf_guard_t *guard, kf_heartbeat_request_t *in,
                    kf_heartbeat_response_t *refused)
{
    return screen_member(guard, in->group_id, &refused->error_code);
}

kf_guard_status_t
kf_screen_leave_group(kf_guard_t *guard, kf_leave_group_request_t *in,
                      kf_leave_group_response_t *refused)
{
    return screen_member(guard, in->group_id, &refused->error_code);
}

/* What a regular expression may match is decided where it is resolved. */
kf_guard_status_t
kf_screen_consumer_group_heartbeat(kf_guard_t                             *guard,
                                   kf_consumer_group_heartbeat_request_t  *in,
                                   kf_consumer_group_heartbeat_response_t *refused)
{
    refused->error_code =
        kf_check_subscriber(guard, in->group_id, in->subscribed_topic_names);

    return kf_pass_unless(refused->error_code);
}

void
kf_mend_list_groups(kf_guard_t *guard, kf_list_groups_response_t *out)
{
    if (kf_cluster_grants(guard, KAFKA_DESCRIBE)) {
        return;
    }

    KF_SIFT (guard, group, out->groups) {
        if (!kf_sees(guard, KAFKA_GROUP, group->group_id)) {
            KF_DROP(group);
        }
    }
}

kf_guard_status_t
kf_screen_describe_groups(kf_guard_t *guard, kf_describe_groups_request_t *in,
                          kf_describe_groups_response_t *refused)
{
    KF_REFUSE_HIDDEN_GROUPS(guard, in->groups, refused->groups);

    return kf_pass_rest(guard, in->groups.count);
}

void
kf_mend_describe_groups(kf_guard_t *guard, kf_describe_groups_response_t *out)
{
    KF_SIFT (guard, group, out->groups) {
        group->authorized_operations = kf_operations(guard, KAFKA_GROUP, group->group_id,
                                                     group->authorized_operations);
    }
}

kf_guard_status_t
kf_screen_consumer_group_describe(kf_guard_t                            *guard,
                                  kf_consumer_group_describe_request_t  *in,
                                  kf_consumer_group_describe_response_t *refused)
{
    KF_REFUSE_HIDDEN_GROUPS(guard, in->group_ids, refused->groups);

    return kf_pass_rest(guard, in->group_ids.count);
}

void
kf_mend_consumer_group_describe(kf_guard_t                            *guard,
                                kf_consumer_group_describe_response_t *out)
{
    kf_map_t visible = {0};

    KF_SIFT (guard, group, out->groups) {
        bool hidden = false;

        KF_EACH (member, group->members) {
            hidden = hidden || kf_hides_assigned(guard, &member->assignment, &visible)
                     || kf_hides_assigned(guard, &member->target_assignment, &visible);
        }

        if (hidden) {
            *group = (kf_described_consumer_group_t){
                KF_TOPIC_AUTHORIZATION_FAILED, KF_HIDDEN_TOPICS, group->group_id,
                .authorized_operations = KF_NOT_ASKED};
        }

        group->authorized_operations = kf_operations(guard, KAFKA_GROUP, group->group_id,
                                                     group->authorized_operations);
    }
}

kf_guard_status_t
kf_screen_delete_groups(kf_guard_t *guard, kf_delete_groups_request_t *in,
                        kf_delete_groups_response_t *refused)
{
    kf_map_t seen = {0};

    KF_SIFT (guard, id, in->groups_names) {
        if ((*kf_note(guard, &seen, *id))++ > 0) {
            KF_DROP(id);

        } else if (kf_check(guard, KAFKA_DELETE, KAFKA_GROUP, *id) != KF_NONE) {
            KF_REFUSE(id, refused->results, *id,
                      .error_code = KF_GROUP_AUTHORIZATION_FAILED);
        }
    }

    return kf_pass_rest(guard, in->groups_names.count);
}
