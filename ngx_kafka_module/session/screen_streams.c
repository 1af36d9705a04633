/* The APIs of Streams groups, whose members name their topics in a topology. */

#include "protocol/names.h"
#include "session/screen.h"

/* Takes a subtopology of a heartbeat or of a description, which are different types. */
#define NOTE_TOPICS(guard, topics, part)                                                 \
    (note_names(guard, topics, (part)->source_topics),                                   \
     note_names(guard, topics, (part)->repartition_sink_topics),                         \
     note_internal(guard, topics, (part)->repartition_source_topics),                    \
     note_internal(guard, topics, (part)->state_changelog_topics))

static void
note_names(kf_guard_t *guard, kf_map_t *topics, kf_string_array_t names)
{
    KF_EACH (name, names) {
        kf_note(guard, topics, *name);
    }
}

static void
note_internal(kf_guard_t *guard, kf_map_t *topics, kf_internal_topic_array_t internal)
{
    KF_EACH (topic, internal) {
        kf_note(guard, topics, topic->name);
    }
}

static bool
denies_any(kf_guard_t *guard, kafka_operation_t operation, const kf_map_t *topics)
{
    KF_MAP_EACH (kf_entry_t, topic, topics) {
        if (kf_check(guard, operation, KAFKA_TOPIC, topic->key) != KF_NONE) {
            return true;
        }
    }

    return false;
}

/* `message` is set only with an error, and not with every one. */
static kf_error_t
check_topology(kf_guard_t *guard, const kf_topology_t *topology, kf_str_t *message)
{
    kf_map_t topics = {0}, internal = {0};
    bool     has_regex = false;

    KF_EACH (part, topology->subtopologies) {
        NOTE_TOPICS(guard, &topics, part);
        note_internal(guard, &internal, part->repartition_source_topics);
        note_internal(guard, &internal, part->state_changelog_topics);
        has_regex |= part->source_topic_regex.count > 0;
    }

    KF_MAP_EACH (kf_entry_t, topic, &topics) {
        const char *problem = kf_topic_is_internal(topic->key)
                                  ? "a topology cannot use the brokers' internal topics"
                                  : kf_topic_name_problem(topic->key);

        if (problem != NULL) {
            *message = kf_str(problem);
            return KF_STREAMS_INVALID_TOPOLOGY;
        }
    }

    if (denies_any(guard, KAFKA_DESCRIBE, &topics)) {
        return KF_TOPIC_AUTHORIZATION_FAILED;
    }

    /* Kafka 4.4 refuses it too.  A later one would match it with the service's rights. */
    if (has_regex) {
        *message = kf_str("a topology cannot name its source topics by a regex");
        return KF_INVALID_REQUEST;
    }

    /*
     * Kafka asks for this right only while a topic is missing, at each heartbeat.  Those
     * carry no topology, so the join is the one moment at which it can be asked for here.
     */
    if (internal.count > 0 && !kf_cluster_grants(guard, KAFKA_CREATE)
        && denies_any(guard, KAFKA_CREATE, &internal)) {
        *message = kf_str("not authorized to create the topology's repartition and "
                          "changelog topics, which a proxy asks even if they exist");
        return KF_TOPIC_AUTHORIZATION_FAILED;
    }

    return KF_NONE;
}

kf_guard_status_t
kf_screen_streams_group_heartbeat(kf_guard_t                            *guard,
                                  kf_streams_group_heartbeat_request_t  *in,
                                  kf_streams_group_heartbeat_response_t *refused)
{
    kf_error_t error = kf_check(guard, KAFKA_READ, KAFKA_GROUP, in->group_id);

    if (error == KF_NONE && in->topology != NULL) {
        error = check_topology(guard, in->topology, &refused->error_message);
    }

    refused->active_tasks.is_null = true;
    refused->standby_tasks.is_null = true;
    refused->warmup_tasks.is_null = true;
    refused->partitions_by_user_endpoint.is_null = true;

    return kf_pass_unless(refused->error_code = error);
}

kf_guard_status_t
kf_screen_streams_group_topology_description_update(
    kf_guard_t *guard, kf_streams_group_topology_description_update_request_t *in,
    kf_streams_group_topology_description_update_response_t *refused)
{
    refused->error_code = kf_check(guard, KAFKA_READ, KAFKA_GROUP, in->group_id);
    refused->error_message = KF_DENIED;

    return kf_pass_unless(refused->error_code);
}

kf_guard_status_t
kf_screen_streams_group_describe(kf_guard_t                           *guard,
                                 kf_streams_group_describe_request_t  *in,
                                 kf_streams_group_describe_response_t *refused)
{
    KF_REFUSE_HIDDEN_GROUPS(guard, in->group_ids, refused->groups);

    return kf_pass_rest(guard, in->group_ids.count);
}

void
kf_mend_streams_group_describe(kf_guard_t                           *guard,
                               kf_streams_group_describe_response_t *out)
{
    KF_SIFT (guard, group, out->groups) {
        kf_map_t topics = {0};

        if (group->topology != NULL) {
            KF_EACH (part, group->topology->subtopologies) {
                NOTE_TOPICS(guard, &topics, part);
            }
        }

        if (denies_any(guard, KAFKA_DESCRIBE, &topics)) {
            *group = (kf_described_streams_group_t){
                KF_TOPIC_AUTHORIZATION_FAILED, KF_HIDDEN_TOPICS, group->group_id,
                .authorized_operations = KF_NOT_ASKED};
        }

        group->authorized_operations = kf_operations(guard, KAFKA_GROUP, group->group_id,
                                                     group->authorized_operations);
    }
}
