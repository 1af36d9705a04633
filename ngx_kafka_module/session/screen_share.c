/* The APIs of share groups: their members, their sessions and their offsets. */

#include "session/screen.h"

/* For each group that reaches the service, in order: the refusals of its topics. */
typedef kf_share_offset_group_array_t state_t;

kf_guard_status_t
kf_screen_share_group_heartbeat(kf_guard_t *guard, kf_share_group_heartbeat_request_t *in,
                                kf_share_group_heartbeat_response_t *refused)
{
    refused->error_code =
        kf_check_subscriber(guard, in->group_id, in->subscribed_topic_names);

    return kf_pass_unless(refused->error_code);
}

kf_guard_status_t
kf_screen_share_group_describe(kf_guard_t *guard, kf_share_group_describe_request_t *in,
                               kf_share_group_describe_response_t *refused)
{
    KF_REFUSE_HIDDEN_GROUPS(guard, in->group_ids, refused->groups);

    return kf_pass_rest(guard, in->group_ids.count);
}

void
kf_mend_share_group_describe(kf_guard_t *guard, kf_share_group_describe_response_t *out)
{
    kf_map_t visible = {0};

    KF_SIFT (guard, group, out->groups) {
        bool hidden = false;

        KF_EACH (member, group->members) {
            hidden = hidden || kf_hides_assigned(guard, &member->assignment, &visible);
        }

        if (hidden) {
            *group = (kf_described_share_group_t){KF_TOPIC_AUTHORIZATION_FAILED,
                                                  KF_HIDDEN_TOPICS, group->group_id,
                                                  .authorized_operations = KF_NOT_ASKED};
        }

        group->authorized_operations = kf_operations(guard, KAFKA_GROUP, group->group_id,
                                                     group->authorized_operations);
    }
}

static kf_error_t
check_session(kf_guard_t *guard, kf_str_t group_id)
{
    if (group_id.data == NULL) {
        return KF_INVALID_REQUEST;
    }

    return kf_check(guard, KAFKA_READ, KAFKA_GROUP, group_id);
}

static bool
acknowledges(const kf_share_fetch_request_t *in)
{
    KF_EACH (topic, in->topics) {
        KF_EACH (partition, topic->partitions) {
            if (partition->acknowledgement_batches.count > 0) {
                return true;
            }
        }
    }

    return false;
}

/*
 * It passes even with no topic left, since each request advances the session's epoch.
 * The session may hold a denied partition from earlier, so it is told to forget it.  The
 * partitions that it holds and the request does not name are the service's to add first.
 */
kf_guard_status_t
kf_screen_share_fetch(kf_guard_t *guard, kf_share_fetch_request_t *in,
                      kf_share_fetch_response_t *refused)
{
    kf_topic_partitions_array_t forgotten = {0};

    bool acks = acknowledges(in);
    bool fetches = in->share_session_epoch != KF_FINAL_SHARE_EPOCH && !in->is_renew_ack;

    if ((refused->error_code = check_session(guard, in->group_id)) != KF_NONE) {
        return KF_GUARD_ANSWER;
    }

    KF_SIFT (guard, topic, in->topics) {
        kf_share_fetched_partition_array_t results = {0};
        kf_int32_array_t                   indexes = {0};
        kf_error_t                         error =
            kf_check_topic(guard, KAFKA_READ, KF_NULL_STR, topic->topic_id);

        if (error == KF_NONE) {
            continue;
        }

        KF_EACH (partition, topic->partitions) {
            KF_APPEND(guard, indexes, partition->partition_index);
            KF_APPEND(guard, results, partition->partition_index,
                      (kf_error_t) (fetches ? error : KF_NONE),
                      .acknowledge_error_code = (kf_error_t) (acks ? error : KF_NONE));
        }

        if (results.count > 0 && (fetches || acks)) {
            KF_REFUSE(topic, refused->responses, topic->topic_id, results);
        }

        if (in->share_session_epoch > 0) {
            KF_APPEND(guard, forgotten, topic->topic_id, indexes);
        }

        KF_DROP(topic);
    }

    kf_extend(guard, &in->forgotten_topics_data, &forgotten, sizeof(*forgotten.items));

    return KF_GUARD_PASS;
}

/* This too advances the epoch. */
kf_guard_status_t
kf_screen_share_acknowledge(kf_guard_t *guard, kf_share_acknowledge_request_t *in,
                            kf_share_acknowledge_response_t *refused)
{
    if ((refused->error_code = check_session(guard, in->group_id)) != KF_NONE) {
        return KF_GUARD_ANSWER;
    }

    KF_SIFT (guard, topic, in->topics) {
        kf_acknowledged_partition_array_t results = {0};
        kf_error_t                        error =
            kf_check_topic(guard, KAFKA_READ, KF_NULL_STR, topic->topic_id);

        if (error != KF_NONE) {
            KF_EACH (partition, topic->partitions) {
                KF_APPEND(guard, results, partition->partition_index,
                          .error_code = error);
            }

            KF_REFUSE(topic, refused->responses, topic->topic_id, results);
        }
    }

    return KF_GUARD_PASS;
}

/* Gives the refusals. */
static kf_share_offset_topic_array_t
sift_queries(kf_guard_t *guard, kf_share_offset_query_array_t *queries)
{
    kf_share_offset_topic_array_t refusals = {0};

    KF_SIFT (guard, query, *queries) {
        kf_share_offset_array_t results = {0};
        kf_error_t              error =
            kf_check(guard, KAFKA_DESCRIBE, KAFKA_TOPIC, query->topic_name);

        if (error != KF_NONE) {
            KF_EACH (index, query->partitions) {
                KF_APPEND(guard, results, *index, .start_offset = -1, .lag = -1, error,
                          KF_DENIED);
            }

            KF_REFUSE(query, refusals, query->topic_name, KF_NO_ID, results);
        }
    }

    return refusals;
}

kf_guard_status_t
kf_screen_describe_share_group_offsets(
    kf_guard_t *guard, kf_describe_share_group_offsets_request_t *in,
    kf_describe_share_group_offsets_response_t *refused)
{
    state_t *state = guard->state = kf_arena_alloc(&guard->req->arena, 1, sizeof(*state));

    if (state == NULL) {
        guard->out_of_memory = true;
        return KF_GUARD_ANSWER;
    }

    KF_SIFT (guard, group, in->groups) {
        kf_error_t error = kf_check(guard, KAFKA_DESCRIBE, KAFKA_GROUP, group->group_id);

        if (error != KF_NONE) {
            KF_REFUSE(group, refused->groups, group->group_id, .error_code = error);
        } else {
            KF_APPEND(guard, *state, group->group_id,
                      .topics = sift_queries(guard, &group->topics));
        }
    }

    return kf_pass_rest(guard, in->groups.count);
}

/* Kafka answers for the groups in the order of the request. */
void
kf_mend_describe_share_group_offsets(kf_guard_t                                 *guard,
                                     kf_describe_share_group_offsets_response_t *out)
{
    const state_t *state = guard->state;
    int32_t        next = 0;

    KF_SIFT (guard, group, out->groups) {
        int32_t i = next++;

        KF_SIFT (guard, topic, group->topics) {
            if (!kf_sees(guard, KAFKA_TOPIC, topic->topic_name)) {
                KF_DROP(topic);
            }
        }

        if (group->error_code == KF_NONE && i < state->count
            && kf_str_compare(state->items[i].group_id, group->group_id) == 0) {
            kf_extend(guard, &group->topics, &state->items[i].topics,
                      sizeof(*group->topics.items));
        }
    }
}

/* This and the next pass even with no topic left, since the group may be unfit. */
kf_guard_status_t
kf_screen_alter_share_group_offsets(kf_guard_t                              *guard,
                                    kf_alter_share_group_offsets_request_t  *in,
                                    kf_alter_share_group_offsets_response_t *refused)
{
    if ((refused->error_code = kf_check(guard, KAFKA_READ, KAFKA_GROUP, in->group_id))) {
        refused->error_message = KF_DENIED;
        return KF_GUARD_ANSWER;
    }

    KF_SIFT (guard, topic, in->topics) {
        kf_explained_partition_array_t results = {0};
        kf_error_t error = kf_check(guard, KAFKA_READ, KAFKA_TOPIC, topic->topic_name);

        if (error != KF_NONE) {
            KF_EACH (partition, topic->partitions) {
                KF_APPEND(guard, results, partition->partition_index, error, KF_DENIED);
            }

            KF_REFUSE(topic, refused->responses, topic->topic_name, KF_NO_ID, results);
        }
    }

    return KF_GUARD_PASS;
}

kf_guard_status_t
kf_screen_delete_share_group_offsets(kf_guard_t                               *guard,
                                     kf_delete_share_group_offsets_request_t  *in,
                                     kf_delete_share_group_offsets_response_t *refused)
{
    if ((refused->error_code =
             kf_check(guard, KAFKA_DELETE, KAFKA_GROUP, in->group_id))) {
        refused->error_message = KF_DENIED;
        return KF_GUARD_ANSWER;
    }

    KF_SIFT (guard, topic, in->topics) {
        kf_error_t error = kf_check(guard, KAFKA_READ, KAFKA_TOPIC, topic->topic_name);

        if (error != KF_NONE) {
            KF_REFUSE(topic, refused->responses, topic->topic_name, KF_NO_ID, error,
                      KF_DENIED);
        }
    }

    return KF_GUARD_PASS;
}
