/* The APIs that read, write and trim partitions. */

#include "protocol/names.h"
#include "session/fetch_session.h"
#include "session/screen.h"
#include "storage/batch.h"

/* A partition may have only one batch of the format that knows transactions. */
static bool
is_transactional(const kf_produce_request_t *in)
{
    kf_batch_t batch;

    KF_EACH (topic, in->topic_data) {
        KF_EACH (partition, topic->partition_data) {
            const kf_payload_t *records = &partition->records;

            if (records->len < KF_BATCH_HEADER_SIZE
                || records->data[KF_BATCH_MAGIC_AT] < KF_BATCH_MAGIC) {
                continue;
            }

            kf_batch_decode(records->data, &batch);

            if (batch.attributes & KF_BATCH_TRANSACTIONAL) {
                return true;
            }
        }
    }

    return false;
}

static kf_error_t
check_transaction(kf_guard_t *guard, const kf_produce_request_t *in)
{
    if (!is_transactional(in)) {
        return KF_NONE;
    }

    if (in->transactional_id.data == NULL) {
        return KF_TRANSACTIONAL_ID_AUTHORIZATION_FAILED;
    }

    return kf_check(guard, KAFKA_WRITE, KAFKA_TRANSACTIONAL_ID, in->transactional_id);
}

kf_guard_status_t
kf_screen_produce(kf_guard_t *guard, kf_produce_request_t *in,
                  kf_produce_response_t *refused)
{
    kf_error_t whole = check_transaction(guard, in);

    KF_SIFT (guard, topic, in->topic_data) {
        kf_produced_partition_array_t results = {0};
        kf_error_t                    error =
            (kf_error_t) (whole
                              ?: kf_check_topic(guard, KAFKA_WRITE, topic->name,
                                                topic->topic_id));

        if (error == KF_NONE) {
            continue;
        }

        KF_EACH (partition, topic->partition_data) {
            KF_APPEND(guard, results, partition->index, error, .base_offset = -1,
                      .log_append_time_ms = -1, .log_start_offset = -1,
                      .current_leader = {-1, -1});
        }

        /* The frame is given up before the reply. */
        if (results.count > 0) {
            KF_REFUSE(topic, refused->responses, kf_keep(guard, topic->name),
                      topic->topic_id, results);
        }

        KF_DROP(topic);
    }

    return kf_pass_rest(guard, in->topic_data.count);
}

static kf_error_t
check_fetched(kf_guard_t *guard, const kf_fetch_source_t *topic, bool by_replica)
{
    if (!by_replica) {
        return kf_check_topic(guard, KAFKA_READ, topic->name, topic->id);
    }

    return topic->name.data || guard->service->topic_name(guard->service, topic->id).data
               ? KF_NONE
               : KF_UNKNOWN_TOPIC_ID;
}

/* An incremental fetch does not name its partitions, so the refusals go in the set. */
kf_guard_status_t
kf_screen_fetch(kf_guard_t *guard, kf_fetch_request_t *in, kf_fetch_response_t *refused)
{
    kf_fetch_session_t *set = kf_fetch_session_enter(guard->req);
    kf_fetch_source_t  *topic;

    (void) refused;
    guard->out_of_memory |= set == NULL;

    if (set == NULL || set->error != KF_NONE) {
        return KF_GUARD_PASS;
    }

    bool       by_replica = in->replica_id >= 0 || in->replica_state.replica_id >= 0;
    kf_error_t whole =
        (kf_error_t) (by_replica ? kf_check_cluster(guard, KAFKA_CLUSTER_ACTION) : 0);

    TAILQ_FOREACH (topic, &set->topics, link) {
        kf_error_t before = topic->refusal;

        topic->refusal = (kf_error_t) (whole ? KF_TOPIC_AUTHORIZATION_FAILED
                                             : check_fetched(guard, topic, by_replica));
        guard->refused_some |= topic->refusal != KF_NONE;

        if (topic->refusal != before) {
            kf_fetch_session_rouse(set);
        }
    }

    return KF_GUARD_PASS;
}

kf_guard_status_t
kf_screen_list_offsets(kf_guard_t *guard, kf_list_offsets_request_t *in,
                       kf_list_offsets_response_t *refused)
{
    KF_SIFT (guard, topic, in->topics) {
        kf_listed_partition_array_t results = {0};
        kf_error_t error = kf_check(guard, KAFKA_DESCRIBE, KAFKA_TOPIC, topic->name);

        if (error != KF_NONE) {
            KF_EACH (partition, topic->partitions) {
                KF_APPEND(guard, results, partition->partition_index, error,
                          .timestamp = -1, .offset = -1, .leader_epoch = -1);
            }

            KF_REFUSE(topic, refused->topics, topic->name, results);
        }
    }

    return kf_pass_rest(guard, in->topics.count);
}

kf_guard_status_t
kf_screen_offset_for_leader_epoch(kf_guard_t                            *guard,
                                  kf_offset_for_leader_epoch_request_t  *in,
                                  kf_offset_for_leader_epoch_response_t *refused)
{
    if (kf_cluster_grants(guard, KAFKA_CLUSTER_ACTION)) {
        return KF_GUARD_PASS;
    }

    KF_SIFT (guard, topic, in->topics) {
        kf_epoch_answer_array_t results = {0};
        kf_error_t error = kf_check(guard, KAFKA_DESCRIBE, KAFKA_TOPIC, topic->topic);

        if (error != KF_NONE) {
            KF_EACH (query, topic->partitions) {
                KF_APPEND(guard, results, error, query->partition, .leader_epoch = -1,
                          .end_offset = -1);
            }

            KF_REFUSE(topic, refused->topics, topic->topic, results);
        }
    }

    return kf_pass_rest(guard, in->topics.count);
}

kf_guard_status_t
kf_screen_delete_records(kf_guard_t *guard, kf_delete_records_request_t *in,
                         kf_delete_records_response_t *refused)
{
    KF_SIFT (guard, topic, in->topics) {
        kf_trimmed_partition_array_t results = {0};
        kf_error_t error = kf_check(guard, KAFKA_DELETE, KAFKA_TOPIC, topic->name);

        if (error == KF_NONE) {
            continue;
        }

        KF_EACH (partition, topic->partitions) {
            KF_APPEND(guard, results, partition->partition_index, -1, error);
        }

        if (results.count > 0) {
            KF_REFUSE(topic, refused->topics, topic->name, results);
        }

        KF_DROP(topic);
    }

    return kf_pass_rest(guard, in->topics.count);
}

kf_guard_status_t
kf_screen_describe_producers(kf_guard_t *guard, kf_describe_producers_request_t *in,
                             kf_describe_producers_response_t *refused)
{
    KF_SIFT (guard, topic, in->topics) {
        kf_partition_producers_array_t results = {0};
        const char                    *problem = kf_topic_name_problem(topic->name);
        kf_error_t                     error = KF_INVALID_TOPIC_EXCEPTION;

        if (problem != NULL
            || (error = kf_check(guard, KAFKA_READ, KAFKA_TOPIC, topic->name))) {
            KF_EACH (index, topic->partition_indexes) {
                KF_APPEND(guard, results, *index, error,
                          .error_message = problem ? kf_str(problem) : KF_DENIED);
            }

            KF_REFUSE(topic, refused->topics, topic->name, results);
        }
    }

    return kf_pass_rest(guard, in->topics.count);
}

kf_guard_status_t
kf_screen_init_producer_id(kf_guard_t *guard, kf_init_producer_id_request_t *in,
                           kf_init_producer_id_response_t *refused)
{
    refused->producer_epoch = -1;

    if (in->transactional_id.data != NULL) {
        refused->error_code =
            kf_check(guard, KAFKA_WRITE, KAFKA_TRANSACTIONAL_ID, in->transactional_id);

    } else if (!kf_cluster_grants(guard, KAFKA_IDEMPOTENT_WRITE)
               && !kf_may_any(guard->req, KAFKA_WRITE, KAFKA_TOPIC)) {
        refused->error_code = KF_CLUSTER_AUTHORIZATION_FAILED;
    }

    return kf_pass_unless(refused->error_code);
}
