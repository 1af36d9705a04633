/* The APIs of committed offsets, which need a right to the group and to each topic. */

#include "session/screen.h"

/* For each group that reaches the service, in order: the refusals of its topics. */
typedef kf_fetched_group_array_t state_t;

kf_guard_status_t
kf_screen_offset_commit(kf_guard_t *guard, kf_offset_commit_request_t *in,
                        kf_offset_commit_response_t *refused)
{
    kf_error_t whole = kf_check(guard, KAFKA_READ, KAFKA_GROUP, in->group_id);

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

/* It passes even with no topic left, since the group may be missing. */
kf_guard_status_t
kf_screen_offset_delete(kf_guard_t *guard, kf_offset_delete_request_t *in,
                        kf_offset_delete_response_t *refused)
{
    if ((refused->error_code =
             kf_check(guard, KAFKA_DELETE, KAFKA_GROUP, in->group_id))) {
        return KF_GUARD_ANSWER;
    }

    KF_SIFT (guard, topic, in->topics) {
        kf_partition_result_array_t results = {0};
        kf_error_t error = kf_check(guard, KAFKA_READ, KAFKA_TOPIC, topic->name);

        if (error != KF_NONE) {
            KF_EACH (partition, topic->partitions) {
                KF_APPEND(guard, results, partition->partition_index, error);
            }

            KF_REFUSE(topic, refused->topics, topic->name, .partitions = results);
        }
    }

    return KF_GUARD_PASS;
}

/* Gives the refusals.  With an error as `whole`, that is every query. */
static kf_fetched_offsets_array_t
sift_queries(kf_guard_t *guard, kf_offset_query_array_t *queries, kf_error_t whole)
{
    kf_fetched_offsets_array_t refusals = {0};

    KF_SIFT (guard, query, *queries) {
        kf_fetched_offset_array_t results = {0};
        kf_error_t                error =
            (kf_error_t) (whole
                              ?: kf_check_topic(guard, KAFKA_DESCRIBE, query->name,
                                                query->topic_id));

        if (error != KF_NONE) {
            KF_EACH (index, query->partition_indexes) {
                KF_APPEND(guard, results, *index, -1, -1, kf_str(""), error);
            }

            KF_REFUSE(query, refusals, query->name, query->topic_id, results);
        }
    }

    return refusals;
}

static kf_guard_status_t
screen_single_group(kf_guard_t *guard, kf_offset_fetch_request_t *in,
                    kf_offset_fetch_response_t *refused)
{
    refused->error_code = kf_check(guard, KAFKA_DESCRIBE, KAFKA_GROUP, in->group_id);

    /* The first versions have errors only for partitions. */
    if (refused->error_code == KF_NONE || guard->req->version < 2) {
        refused->topics = sift_queries(guard, &in->topics, refused->error_code);
    }

    return kf_pass_unless(refused->error_code);
}

kf_guard_status_t
kf_screen_offset_fetch(kf_guard_t *guard, kf_offset_fetch_request_t *in,
                       kf_offset_fetch_response_t *refused)
{
    if (guard->req->version < 8) {
        return screen_single_group(guard, in, refused);
    }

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
            KF_APPEND(guard, *state, .topics = sift_queries(guard, &group->topics, 0));
        }
    }

    return kf_pass_rest(guard, in->groups.count);
}

static void
hide_topics(kf_guard_t *guard, kf_fetched_offsets_array_t *topics)
{
    KF_SIFT (guard, topic, *topics) {
        kf_str_t name = guard->req->version < 10
                            ? topic->name
                            : guard->service->topic_name(guard->service, topic->topic_id);

        if (!kf_sees(guard, KAFKA_TOPIC, name)) {
            KF_DROP(topic);
        }
    }
}

void
kf_mend_offset_fetch(kf_guard_t *guard, kf_offset_fetch_response_t *out)
{
    const kf_offset_fetch_request_t *in = guard->req->in;
    const state_t                   *state = guard->state;
    kf_map_t places = {0}; /* of each id's first query, plus one */
    int32_t  next = 0;
    bool     lists = in->topics.is_null;

    for (int32_t i = in->groups.count; i > 0; i--) {
        *kf_note(guard, &places, in->groups.items[i - 1].group_id) = i;
        lists |= in->groups.items[i - 1].topics.is_null;
    }

    if (lists) {
        hide_topics(guard, &out->topics);
    }

    KF_SIFT (guard, group, out->groups) {
        int32_t i = next++;

        /* Only their order tells apart the queries that repeat an id. */
        if (i >= in->groups.count
            || kf_str_compare(in->groups.items[i].group_id, group->group_id) != 0) {
            i = *kf_note(guard, &places, group->group_id) - 1;
        }

        if (lists) {
            hide_topics(guard, &group->topics);
        }

        if (i >= 0 && group->error_code == KF_NONE) {
            kf_extend(guard, &group->topics, &state->items[i].topics,
                      sizeof(*group->topics.items));
        }
    }
}
