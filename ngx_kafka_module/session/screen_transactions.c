/* The APIs of transactions, after InitProducerId. */

#include "protocol/names.h"
#include "session/screen.h"

static kf_error_t
check_writer(kf_guard_t *guard, kf_str_t id)
{
    return kf_check(guard, KAFKA_WRITE, KAFKA_TRANSACTIONAL_ID, id);
}

static kf_error_t
check_committer(kf_guard_t *guard, kf_str_t id, kf_str_t group_id)
{
    return (kf_error_t) (check_writer(guard, id)
                             ?: kf_check(guard, KAFKA_READ, KAFKA_GROUP, group_id));
}

/* No right lets a client add an internal topic. */
static kf_error_t
check_added(kf_guard_t *guard, kf_str_t name)
{
    if (kf_topic_is_internal(name)) {
        return KF_TOPIC_AUTHORIZATION_FAILED;
    }

    return kf_check(guard, KAFKA_WRITE, KAFKA_TOPIC, name);
}

/* Either all its partitions are added, or none is. */
kf_guard_status_t
kf_screen_add_partitions_to_txn(kf_guard_t *guard, kf_add_partitions_to_txn_request_t *in,
                                kf_add_partitions_to_txn_response_t *refused)
{
    kf_error_t whole = check_writer(guard, in->v3_and_below_transactional_id);
    kf_txn_topic_result_array_t topics = {0};
    bool                        denied = whole != KF_NONE;

    KF_SIFT (guard, topic, in->v3_and_below_topics) {
        kf_txn_partition_result_array_t results = {0};

        if (topic->partitions.count == 0) {
            KF_DROP(topic);
            continue;
        }

        kf_error_t error = (kf_error_t) (whole ?: check_added(guard, topic->name));

        KF_EACH (index, topic->partitions) {
            KF_APPEND(guard, results, *index,
                      (kf_error_t) (error ?: KF_OPERATION_NOT_ATTEMPTED));
        }

        KF_APPEND(guard, topics, topic->name, results);
        denied |= error != KF_NONE;
    }

    if (!denied) {
        return KF_GUARD_PASS;
    }

    refused->results_by_topic_v3_and_below = topics;

    return KF_GUARD_ANSWER;
}

kf_guard_status_t
kf_screen_add_offsets_to_txn(kf_guard_t *guard, kf_add_offsets_to_txn_request_t *in,
                             kf_add_offsets_to_txn_response_t *refused)
{
    refused->error_code = check_committer(guard, in->transactional_id, in->group_id);

    return kf_pass_unless(refused->error_code);
}

kf_guard_status_t
kf_screen_end_txn(kf_guard_t *guard, kf_end_txn_request_t *in,
                  kf_end_txn_response_t *refused)
{
    refused->error_code = check_writer(guard, in->transactional_id);

    return kf_pass_unless(refused->error_code);
}

kf_guard_status_t
kf_screen_write_txn_markers(kf_guard_t *guard, kf_write_txn_markers_request_t *in,
                            kf_write_txn_markers_response_t *refused)
{
    if (kf_cluster_grants(guard, KAFKA_ALTER)
        || kf_check_cluster(guard, KAFKA_CLUSTER_ACTION) == KF_NONE) {
        return KF_GUARD_PASS;
    }

    KF_EACH (marker, in->markers) {
        kf_marked_topic_array_t topics = {0};

        KF_EACH (topic, marker->topics) {
            kf_partition_result_array_t results = {0};

            KF_EACH (index, topic->partition_indexes) {
                KF_APPEND(guard, results, *index, KF_CLUSTER_AUTHORIZATION_FAILED);
            }

            KF_APPEND(guard, topics, topic->name, results);
        }

        KF_APPEND(guard, refused->markers, marker->producer_id, topics);
    }

    return KF_GUARD_ANSWER;
}

kf_guard_status_t
kf_screen_txn_offset_commit(kf_guard_t *guard, kf_txn_offset_commit_request_t *in,
                            kf_txn_offset_commit_response_t *refused)
{
    kf_error_t whole = check_committer(guard, in->transactional_id, in->group_id);

    KF_SIFT (guard, topic, in->topics) {
        kf_partition_result_array_t results = {0};
        kf_error_t                  error =
            (kf_error_t) (whole
                              ?: kf_check_topic(guard, KAFKA_READ, topic->name,
                                                topic->topic_id));

        if (error != KF_NONE) {
            KF_EACH (partition, topic->partitions) {
                KF_APPEND(guard, results, partition->partition_index, error);
            }

            KF_REFUSE(topic, refused->topics, topic->name, topic->topic_id, results);
        }
    }

    return whole ? KF_GUARD_ANSWER : kf_pass_rest(guard, in->topics.count);
}

kf_guard_status_t
kf_screen_describe_transactions(kf_guard_t *guard, kf_describe_transactions_request_t *in,
                                kf_describe_transactions_response_t *refused)
{
    KF_SIFT (guard, id, in->transactional_ids) {
        kf_error_t error = kf_check(guard, KAFKA_DESCRIBE, KAFKA_TRANSACTIONAL_ID, *id);

        if (error != KF_NONE) {
            KF_REFUSE(id, refused->transaction_states, error, .transactional_id = *id);
        }
    }

    return kf_pass_rest(guard, in->transactional_ids.count);
}

void
kf_mend_describe_transactions(kf_guard_t *guard, kf_describe_transactions_response_t *out)
{
    KF_SIFT (guard, transaction, out->transaction_states) {
        KF_SIFT (guard, topic, transaction->topics) {
            if (!kf_sees(guard, KAFKA_TOPIC, topic->topic)) {
                KF_DROP(topic);
            }
        }
    }
}

void
kf_mend_list_transactions(kf_guard_t *guard, kf_list_transactions_response_t *out)
{
    KF_SIFT (guard, transaction, out->transaction_states) {
        if (!kf_sees(guard, KAFKA_TRANSACTIONAL_ID, transaction->transactional_id)) {
            KF_DROP(transaction);
        }
    }
}
