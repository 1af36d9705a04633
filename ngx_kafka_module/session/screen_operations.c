/* The APIs that operate the cluster.  Each needs Alter on it, and is refused as a whole.
 */

#include "session/screen.h"

#define DENIAL KF_CLUSTER_AUTHORIZATION_FAILED

/* Defines the screen of an API whose refusal is only a code and a message. */
#define PLAIN_SCREEN(name)                                                               \
    kf_guard_status_t kf_screen_##name(kf_guard_t *guard, kf_##name##_request_t *in,     \
                                       kf_##name##_response_t *refused)                  \
    {                                                                                    \
        (void) in;                                                                       \
        refused->error_code = kf_check_cluster(guard, KAFKA_ALTER);                      \
        refused->error_message = KF_DENIED;                                              \
                                                                                         \
        return kf_pass_unless(refused->error_code);                                      \
    }

PLAIN_SCREEN(update_features)
PLAIN_SCREEN(unregister_broker)
PLAIN_SCREEN(unregister_controller)
PLAIN_SCREEN(add_raft_voter)
PLAIN_SCREEN(remove_raft_voter)

kf_guard_status_t
kf_screen_alter_replica_log_dirs(kf_guard_t                           *guard,
                                 kf_alter_replica_log_dirs_request_t  *in,
                                 kf_alter_replica_log_dirs_response_t *refused)
{
    if (kf_check_cluster(guard, KAFKA_ALTER) == KF_NONE) {
        return KF_GUARD_PASS;
    }

    KF_EACH (dir, in->dirs) {
        KF_EACH (topic, dir->topics) {
            kf_partition_result_array_t results = {0};

            KF_EACH (index, topic->partitions) {
                KF_APPEND(guard, results, *index, DENIAL);
            }

            KF_APPEND(guard, refused->results, topic->name, results);
        }
    }

    return KF_GUARD_ANSWER;
}

kf_guard_status_t
kf_screen_elect_leaders(kf_guard_t *guard, kf_elect_leaders_request_t *in,
                        kf_elect_leaders_response_t *refused)
{
    if ((refused->error_code = kf_check_cluster(guard, KAFKA_ALTER)) == KF_NONE) {
        return KF_GUARD_PASS;
    }

    KF_EACH (topic, in->topic_partitions) {
        kf_elected_partition_array_t results = {0};

        KF_EACH (index, topic->partitions) {
            KF_APPEND(guard, results, *index, DENIAL, KF_DENIED);
        }

        KF_APPEND(guard, refused->replica_election_results, topic->topic, results);
    }

    return KF_GUARD_ANSWER;
}

kf_guard_status_t
kf_screen_alter_partition_reassignments(
    kf_guard_t *guard, kf_alter_partition_reassignments_request_t *in,
    kf_alter_partition_reassignments_response_t *refused)
{
    if ((refused->error_code = kf_check_cluster(guard, KAFKA_ALTER)) == KF_NONE) {
        return KF_GUARD_PASS;
    }

    KF_EACH (topic, in->topics) {
        kf_explained_partition_array_t results = {0};

        KF_EACH (partition, topic->partitions) {
            KF_APPEND(guard, results, partition->partition_index, DENIAL, KF_DENIED);
        }

        KF_APPEND(guard, refused->responses, topic->name, results);
    }

    refused->error_message = KF_DENIED;

    return KF_GUARD_ANSWER;
}
