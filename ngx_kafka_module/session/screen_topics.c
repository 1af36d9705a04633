/* The APIs that create, grow and delete topics. */

#include "session/screen.h"

/* As KF_REFUSE, but a topic that is there again gets one refusal, for that. */
#define REFUSE_ONCE(guard, seen, key, item, array, ...)                                  \
    do {                                                                                 \
        int32_t *place = kf_note(guard, seen, key);                                      \
                                                                                         \
        if (*place == 0) {                                                               \
            KF_REFUSE(item, array, __VA_ARGS__);                                         \
            *place = (array).count;                                                      \
                                                                                         \
        } else {                                                                         \
            KF_DROP(item);                                                               \
            (array).items[*place - 1].error_code = KF_INVALID_REQUEST;                   \
            (array).items[*place - 1].error_message =                                    \
                kf_str("the request names this topic more than once");                   \
        }                                                                                \
    } while (0)

kf_guard_status_t
kf_screen_create_topics(kf_guard_t *guard, kf_create_topics_request_t *in,
                        kf_create_topics_response_t *refused)
{
    kf_map_t seen = {0};

    if (kf_cluster_grants(guard, KAFKA_CREATE)) {
        return KF_GUARD_PASS;
    }

    KF_SIFT (guard, topic, in->topics) {
        kf_error_t error = kf_check(guard, KAFKA_CREATE, KAFKA_TOPIC, topic->name);

        if (error != KF_NONE) {
            REFUSE_ONCE(guard, &seen, topic->name, topic, refused->topics, topic->name,
                        .error_code = kf_str_is(topic->name, KF_METADATA_TOPIC)
                                          ? KF_INVALID_REQUEST
                                          : error,
                        KF_DENIED, .num_partitions = -1, .replication_factor = -1);
        }
    }

    return kf_pass_rest(guard, in->topics.count);
}

void
kf_mend_create_topics(kf_guard_t *guard, kf_create_topics_response_t *out)
{
    KF_SIFT (guard, topic, out->topics) {
        if (guard->req->version >= 5 && topic->error_code == KF_NONE
            && !kf_may_quietly(guard->req, KAFKA_DESCRIBE_CONFIGS, KAFKA_TOPIC,
                               topic->name)) {
            *topic = (kf_created_topic_t){topic->name, topic->topic_id,
                                          .topic_config_error_code =
                                              KF_TOPIC_AUTHORIZATION_FAILED,
                                          .num_partitions = -1, .replication_factor = -1};
        }
    }
}

kf_guard_status_t
kf_screen_create_partitions(kf_guard_t *guard, kf_create_partitions_request_t *in,
                            kf_create_partitions_response_t *refused)
{
    kf_map_t seen = {0};

    KF_SIFT (guard, topic, in->topics) {
        kf_error_t error = kf_check(guard, KAFKA_ALTER, KAFKA_TOPIC, topic->name);

        if (error != KF_NONE) {
            REFUSE_ONCE(guard, &seen, topic->name, topic, refused->results, topic->name,
                        error, KF_DENIED);
        }
    }

    return kf_pass_rest(guard, in->topics.count);
}

/* Only a client that may describe a topic learns that it is missing. */
static kf_deleted_topic_t
judge_name(kf_guard_t *guard, kf_str_t name)
{
    kf_error_t error = kf_check(guard, KAFKA_DESCRIBE, KAFKA_TOPIC, name);

    if (error == KF_NONE && (error = kf_check(guard, KAFKA_DELETE, KAFKA_TOPIC, name))
        && !guard->service->has_topic(guard->service, name)) {
        return (kf_deleted_topic_t){name, KF_NO_ID, KF_UNKNOWN_TOPIC_OR_PARTITION,
                                    kf_str("there is no such topic")};
    }

    return (kf_deleted_topic_t){name, KF_NO_ID, error, KF_DENIED};
}

/* Only such a client learns the name behind an id. */
static kf_deleted_topic_t
judge_id(kf_guard_t *guard, kf_uuid_t id, bool may_delete_all)
{
    kf_str_t name = guard->service->topic_name(guard->service, id);

    if (name.data == NULL) {
        return (kf_deleted_topic_t){name, id, KF_UNKNOWN_TOPIC_ID,
                                    kf_str("there is no such topic")};
    }

    if (may_delete_all || kf_check(guard, KAFKA_DELETE, KAFKA_TOPIC, name) == KF_NONE) {
        return (kf_deleted_topic_t){.error_code = KF_NONE};
    }

    return (kf_deleted_topic_t){kf_sees(guard, KAFKA_TOPIC, name) ? kf_keep(guard, name)
                                                                  : KF_NULL_STR,
                                id, KF_TOPIC_AUTHORIZATION_FAILED, KF_DENIED};
}

static kf_deleted_topic_t
judge_deletion(kf_guard_t *guard, kf_str_t name, kf_uuid_t id, bool may_delete_all)
{
    if ((name.data != NULL) != kf_uuid_is_zero(id)) {
        return (kf_deleted_topic_t){name, id, KF_INVALID_REQUEST,
                                    kf_str("give either a topic's name or its id")};
    }

    if (name.data == NULL) {
        return judge_id(guard, id, may_delete_all);
    }

    return may_delete_all ? (kf_deleted_topic_t){.error_code = KF_NONE}
                          : judge_name(guard, name);
}

kf_guard_status_t
kf_screen_delete_topics(kf_guard_t *guard, kf_delete_topics_request_t *in,
                        kf_delete_topics_response_t *refused)
{
    bool     may_delete_all = kf_cluster_grants(guard, KAFKA_DELETE);
    kf_map_t names = {0}, ids = {0};

    KF_SIFT (guard, name, in->topic_names) {
        kf_deleted_topic_t r = judge_deletion(guard, *name, KF_NO_ID, may_delete_all);

        if (r.error_code != KF_NONE) {
            REFUSE_ONCE(guard, &names, *name, name, refused->responses, r.name,
                        r.topic_id, r.error_code, r.error_message);
        }
    }

    KF_SIFT (guard, topic, in->topics) {
        kf_deleted_topic_t r =
            judge_deletion(guard, topic->name, topic->topic_id, may_delete_all);

        if (r.error_code == KF_INVALID_REQUEST) {
            KF_REFUSE(topic, refused->responses, r.name, r.topic_id, r.error_code,
                      r.error_message);

        } else if (r.error_code != KF_NONE) {
            REFUSE_ONCE(guard, topic->name.data ? &names : &ids,
                        kf_topic_key(topic->name, &topic->topic_id), topic,
                        refused->responses, r.name, r.topic_id, r.error_code,
                        r.error_message);
        }
    }

    return kf_pass_rest(guard, in->topic_names.count + in->topics.count);
}
