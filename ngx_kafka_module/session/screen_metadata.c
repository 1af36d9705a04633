/* The APIs that describe the cluster and its topics.  None reveals a hidden topic. */

#include "protocol/names.h"
#include "session/screen.h"

static int32_t
cluster_operations(kf_guard_t *guard, int32_t offered)
{
    if (offered != KF_NOT_ASKED && kf_check_cluster(guard, KAFKA_DESCRIBE) != KF_NONE) {
        return 0;
    }

    return kf_operations(guard, KAFKA_CLUSTER, KF_CLUSTER_NAME, offered);
}

void
kf_mend_describe_cluster(kf_guard_t *guard, kf_describe_cluster_response_t *out)
{
    out->cluster_authorized_operations =
        cluster_operations(guard, out->cluster_authorized_operations);
}

static kf_guard_status_t
refuse_metadata(kf_guard_t *guard, const kf_metadata_request_t *in,
                kf_metadata_response_t *refused)
{
    KF_EACH (wanted, in->topics) {
        KF_APPEND(guard, refused->topics, KF_INVALID_REQUEST,
                  wanted->name.data ? wanted->name : kf_str(""), wanted->topic_id,
                  .topic_authorized_operations = KF_NOT_ASKED);
    }

    refused->error_code = KF_INVALID_REQUEST;

    return KF_GUARD_ANSWER;
}

/* For a topic that the client may describe. */
static kf_error_t
check_creation(kf_guard_t *guard, const kf_metadata_request_t *in, kf_str_t name)
{
    if (name.data == NULL || !in->allow_auto_topic_creation
        || !guard->service->would_create(guard->service, name)) {
        return KF_NONE;
    }

    if (!kf_cluster_grants(guard, KAFKA_CREATE)
        && kf_check(guard, KAFKA_CREATE, KAFKA_TOPIC, name) != KF_NONE) {
        return KF_TOPIC_AUTHORIZATION_FAILED;
    }

    kf_note(guard, &guard->creatable, name);

    return KF_NONE;
}

/* It passes even with no topic left, since the reply lists the brokers. */
kf_guard_status_t
kf_screen_metadata(kf_guard_t *guard, kf_metadata_request_t *in,
                   kf_metadata_response_t *refused)
{
    bool     by_id = false, nameless = false;
    kf_map_t seen = {0};

    KF_EACH (wanted, in->topics) {
        by_id |= !kf_uuid_is_zero(wanted->topic_id);
        nameless |= wanted->name.data == NULL;
    }

    if (by_id ? guard->req->version < 12 : nameless) {
        return refuse_metadata(guard, in, refused);
    }

    KF_SIFT (guard, wanted, in->topics) {
        /* If any topic has an id, Kafka answers for the ids alone. */
        kf_str_t  name = wanted->name = by_id ? KF_NULL_STR : wanted->name;
        kf_uuid_t id = wanted->topic_id;

        if ((by_id && kf_uuid_is_zero(id))
            || (*kf_note(guard, &seen, kf_topic_key(name, &id)))++ > 0) {
            KF_DROP(wanted);
            continue;
        }

        kf_error_t hidden = kf_check_topic(guard, KAFKA_DESCRIBE, name, id);
        kf_error_t error = (kf_error_t) (hidden ?: check_creation(guard, in, name));

        if (error != KF_NONE) {
            KF_REFUSE(wanted, refused->topics, error, name, id,
                      .is_internal = !hidden && kf_topic_is_internal(name),
                      .topic_authorized_operations = KF_NOT_ASKED);
        }
    }

    /* Before version 4 a request cannot say so, and only kf_guard_may_create() does. */
    if (guard->creatable.count == 0 && guard->req->version >= 4) {
        in->allow_auto_topic_creation = false;
    }

    return KF_GUARD_PASS;
}

static bool
wants_all(const kf_metadata_request_t *in, int16_t version)
{
    return in->topics.is_null || (version == 0 && in->topics.count == 0);
}

void
kf_mend_metadata(kf_guard_t *guard, kf_metadata_response_t *out)
{
    /* In version 0, a request with all its topics refused has become one for all. */
    bool listed = wants_all(guard->req->in, guard->req->version);
    bool wanted = wants_all(guard->asked, guard->req->version);

    KF_SIFT (guard, topic, out->topics) {
        if (listed && !(wanted && kf_sees(guard, KAFKA_TOPIC, topic->name))) {
            KF_DROP(topic);

        } else if (topic->name.data != NULL) {
            topic->topic_authorized_operations = kf_operations(
                guard, KAFKA_TOPIC, topic->name, topic->topic_authorized_operations);
        }
    }

    out->cluster_authorized_operations =
        cluster_operations(guard, out->cluster_authorized_operations);
}

static bool
names_cursor(const kf_describe_topic_partitions_request_t *in)
{
    KF_EACH (topic, in->topics) {
        if (kf_str_compare(topic->name, in->cursor->topic_name) == 0) {
            return true;
        }
    }

    return false;
}

/* The service's own pages of all topics could name a hidden one in their cursor. */
static void
name_visible_topics(kf_guard_t *guard, kf_describe_topic_partitions_request_t *in,
                    kf_str_t first)
{
    kf_str_t name;

    for (size_t i = 0; (name = guard->service->topic_at(guard->service, i)).data; i++) {
        if (kf_str_compare(name, first) >= 0 && kf_sees(guard, KAFKA_TOPIC, name)) {
            KF_APPEND(guard, in->topics, kf_keep(guard, name));
        }
    }
}

static void
sift_paged_topics(kf_guard_t *guard, kf_describe_topic_partitions_request_t *in,
                  kf_str_t first, kf_paged_topic_array_t *refusals)
{
    kf_map_t seen = {0};

    KF_SIFT (guard, topic, in->topics) {
        if (kf_str_compare(topic->name, first) < 0
            || (*kf_note(guard, &seen, topic->name))++ > 0) {
            KF_DROP(topic);

        } else if (kf_check(guard, KAFKA_DESCRIBE, KAFKA_TOPIC, topic->name) != KF_NONE) {
            KF_REFUSE(topic, *refusals, KF_TOPIC_AUTHORIZATION_FAILED, topic->name,
                      .topic_authorized_operations = KF_NOT_ASKED);
        }
    }
}

kf_guard_status_t
kf_screen_describe_topic_partitions(kf_guard_t                              *guard,
                                    kf_describe_topic_partitions_request_t  *in,
                                    kf_describe_topic_partitions_response_t *refused)
{
    kf_str_t first = in->cursor ? in->cursor->topic_name : kf_str("");

    if (in->cursor != NULL
        && (in->cursor->partition_index < 0
            || (in->topics.count > 0 && !names_cursor(in)))) {
        KF_EACH (topic, in->topics) {
            KF_APPEND(guard, refused->topics, KF_INVALID_REQUEST, topic->name,
                      .topic_authorized_operations = KF_NOT_ASKED);
        }

        return KF_GUARD_ANSWER;
    }

    if (in->topics.count == 0) {
        name_visible_topics(guard, in, first);
    } else {
        sift_paged_topics(guard, in, first, &refused->topics);
    }

    if (in->cursor != NULL && !names_cursor(in)) {
        in->cursor = NULL;
    }

    /* To the service, no topic would mean all. */
    return in->topics.count > 0 ? KF_GUARD_PASS : KF_GUARD_ANSWER;
}

void
kf_mend_describe_topic_partitions(kf_guard_t                              *guard,
                                  kf_describe_topic_partitions_response_t *out)
{
    const kf_describe_topic_partitions_request_t *asked = guard->asked;

    KF_SIFT (guard, topic, out->topics) {
        if (asked->topics.count == 0
            && topic->error_code == KF_UNKNOWN_TOPIC_OR_PARTITION) {
            KF_DROP(topic);

        } else {
            topic->topic_authorized_operations = kf_operations(
                guard, KAFKA_TOPIC, topic->name, topic->topic_authorized_operations);
        }
    }
}
