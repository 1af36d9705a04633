/* The APIs that need one right to the cluster, and are refused as a whole. */

#include "session/screen.h"

#define DENIAL KF_CLUSTER_AUTHORIZATION_FAILED

kf_guard_status_t
kf_screen_describe_log_dirs(kf_guard_t *guard, kf_describe_log_dirs_request_t *in,
                            kf_describe_log_dirs_response_t *refused)
{
    (void) in;

    return kf_pass_unless(refused->error_code = kf_check_cluster(guard, KAFKA_DESCRIBE));
}

kf_guard_status_t
kf_screen_describe_quorum(kf_guard_t *guard, kf_describe_quorum_request_t *in,
                          kf_describe_quorum_response_t *refused)
{
    (void) in;
    refused->error_message = KF_DENIED;

    return kf_pass_unless(refused->error_code = kf_check_cluster(guard, KAFKA_DESCRIBE));
}

kf_guard_status_t
kf_screen_list_partition_reassignments(
    kf_guard_t *guard, kf_list_partition_reassignments_request_t *in,
    kf_list_partition_reassignments_response_t *refused)
{
    if ((refused->error_code = kf_check_cluster(guard, KAFKA_DESCRIBE)) == KF_NONE) {
        return KF_GUARD_PASS;
    }

    KF_EACH (topic, in->topics) {
        kf_moving_partition_array_t results = {0};

        KF_EACH (index, topic->partition_indexes) {
            KF_APPEND(guard, results, .partition_index = *index);
        }

        KF_APPEND(guard, refused->topics, topic->name, results);
    }

    refused->error_message = KF_DENIED;

    return KF_GUARD_ANSWER;
}

kf_guard_status_t
kf_screen_describe_acls(kf_guard_t *guard, kf_describe_acls_request_t *in,
                        kf_describe_acls_response_t *refused)
{
    (void) in;
    refused->error_message = KF_DENIED;

    return kf_pass_unless(refused->error_code = kf_check_cluster(guard, KAFKA_DESCRIBE));
}

kf_guard_status_t
kf_screen_create_acls(kf_guard_t *guard, kf_create_acls_request_t *in,
                      kf_create_acls_response_t *refused)
{
    if (kf_check_cluster(guard, KAFKA_ALTER) == KF_NONE) {
        return KF_GUARD_PASS;
    }

    KF_EACH (creation, in->creations) {
        KF_APPEND(guard, refused->results, DENIAL, KF_DENIED);
    }

    return KF_GUARD_ANSWER;
}

kf_guard_status_t
kf_screen_delete_acls(kf_guard_t *guard, kf_delete_acls_request_t *in,
                      kf_delete_acls_response_t *refused)
{
    if (kf_check_cluster(guard, KAFKA_ALTER) == KF_NONE) {
        return KF_GUARD_PASS;
    }

    KF_EACH (filter, in->filters) {
        KF_APPEND(guard, refused->filter_results, DENIAL, .error_message = KF_DENIED);
    }

    return KF_GUARD_ANSWER;
}

kf_guard_status_t
kf_screen_describe_client_quotas(kf_guard_t                           *guard,
                                 kf_describe_client_quotas_request_t  *in,
                                 kf_describe_client_quotas_response_t *refused)
{
    (void) in;

    if (kf_check_cluster(guard, KAFKA_DESCRIBE_CONFIGS) == KF_NONE) {
        return KF_GUARD_PASS;
    }

    refused->error_code = DENIAL;
    refused->error_message = KF_DENIED;
    refused->entries.is_null = true;

    return KF_GUARD_ANSWER;
}

kf_guard_status_t
kf_screen_alter_client_quotas(kf_guard_t *guard, kf_alter_client_quotas_request_t *in,
                              kf_alter_client_quotas_response_t *refused)
{
    if (kf_check_cluster(guard, KAFKA_ALTER_CONFIGS) == KF_NONE) {
        return KF_GUARD_PASS;
    }

    KF_EACH (entry, in->entries) {
        KF_APPEND(guard, refused->entries, DENIAL, KF_DENIED, entry->entity);
    }

    return KF_GUARD_ANSWER;
}

kf_guard_status_t
kf_screen_describe_user_scram_credentials(
    kf_guard_t *guard, kf_describe_user_scram_credentials_request_t *in,
    kf_describe_user_scram_credentials_response_t *refused)
{
    if ((refused->error_code = kf_check_cluster(guard, KAFKA_DESCRIBE)) == KF_NONE) {
        return KF_GUARD_PASS;
    }

    /* Kafka leaves these without their names. */
    KF_EACH (user, in->users) {
        KF_APPEND(guard, refused->results, .error_code = DENIAL, KF_DENIED);
    }

    refused->error_message = KF_DENIED;

    return KF_GUARD_ANSWER;
}

kf_guard_status_t
kf_screen_alter_user_scram_credentials(
    kf_guard_t *guard, kf_alter_user_scram_credentials_request_t *in,
    kf_alter_user_scram_credentials_response_t *refused)
{
    kf_map_t users = {0};

    if (kf_check_cluster(guard, KAFKA_ALTER) == KF_NONE) {
        return KF_GUARD_PASS;
    }

    KF_EACH (deletion, in->deletions) {
        kf_note(guard, &users, deletion->name);
    }

    KF_EACH (upsertion, in->upsertions) {
        kf_note(guard, &users, upsertion->name);
    }

    KF_MAP_EACH (kf_entry_t, user, &users) {
        KF_APPEND(guard, refused->results, user->key, DENIAL, KF_DENIED);
    }

    return KF_GUARD_ANSWER;
}
