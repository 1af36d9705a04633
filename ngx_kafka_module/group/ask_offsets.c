/* OffsetCommit, OffsetFetch and OffsetDelete. */

#include "group/asks.h"
#include "group/offsets.h"
#include "group/pending.h"

/* A topic as a request names it: by id if `name` is null. */
static const kf_topic_record_t *
find_topic(const kf_coordinator_t *c, kf_str_t name, kf_uuid_t id)
{
    const kf_topic_t *topic =
        name.data ? kf_image_topic(c->image, name) : kf_image_topic_by_id(c->image, id);

    return topic ? topic->record : NULL;
}

static kf_error_t
check_partition(const kf_topic_record_t *topic, kf_str_t name, int32_t partition)
{
    if (topic == NULL && name.data == NULL) {
        return KF_UNKNOWN_TOPIC_ID;
    }

    return topic && partition >= 0 && partition < topic->partitions.count
               ? KF_NONE
               : KF_UNKNOWN_TOPIC_OR_PARTITION;
}

/* A producer that names no member is fenced by its own epoch alone. */
static kf_error_t
check_member(kf_coordinator_t *c, kf_group_t *group, const kf_ask_t *ask,
             const kf_topic_record_t *topic, int32_t partition)
{
    const kf_offset_commit_request_t *in = ask->in;

    if (ask->transaction != NULL && in->generation_id_or_member_epoch < 0
        && in->member_id.len == 0 && in->group_instance_id.data == NULL) {
        return KF_NONE;
    }

    return group->ops->check_commit(c, group, ask, topic, partition);
}

/* Only a client that assigns its own partitions may commit for a group that is not there.
 */
static kf_error_t
check_committer(kf_coordinator_t *c, kf_ask_t *ask, kf_group_t **group)
{
    const kf_offset_commit_request_t *in = ask->in;
    kf_error_t                        error = kf_status_for(c, ask, in->group_id);

    /* Only a plain commit may still use the group without a name. */
    if (ask->transaction != NULL && in->group_id.len == 0) {
        return KF_INVALID_GROUP_ID;
    }

    if (error != KF_NONE
        || (ask->transaction && (error = kf_pending_admit(c, ask)) != KF_NONE)) {
        return error;
    }

    if ((*group = kf_group_find(c, in->group_id)) == NULL) {
        if (in->generation_id_or_member_epoch >= 0) {
            return ask->version >= 9 || ask->transaction ? KF_GROUP_ID_NOT_FOUND
                                                         : KF_ILLEGAL_GENERATION;
        }

        if (kf_state_is_full(c, KF_FOR_NEWCOMER)) {
            return KF_FULL_ERROR;
        }

        *group = kf_group_get(c, in->group_id);
    }

    return check_member(c, *group, ask, NULL, 0);
}

/* Despite its name, Kafka's limit counts UTF-16 units.  Stray bytes count here as well.
 */
static int64_t
java_length(kf_str_t text)
{
    int64_t units = 0;

    for (size_t i = 0; i < text.len; i++) {
        units += ((text.data[i] & 0xc0) != 0x80) + ((uint8_t) text.data[i] >= 0xf0);
    }

    return MAX(units, (int64_t) text.len / 3);
}

static bool
lacks_room(kf_coordinator_t *c, const kf_ask_t *ask, const kf_offset_t *old,
           const kf_offset_value_t *value)
{
    if (old == NULL) {
        return kf_state_is_full(c, KF_FOR_NEWCOMER);
    }

    if (value->metadata.len > old->value.metadata.len) {
        return kf_state_is_full(c, KF_FOR_GROWTH);
    }

    return ask->transaction != NULL && kf_state_is_full(c, KF_FOR_WORK);
}

static kf_error_t
commit(kf_coordinator_t *c, const kf_ask_t *ask, kf_group_t *group,
       const kf_topic_record_t *topic, const kf_commit_partition_t *wanted)
{
    const kf_offset_commit_request_t *in = ask->in;
    const kf_offset_t *old = kf_offset_find(group, topic->name, wanted->partition_index);
    kf_offset_value_t  value = {.offset = wanted->committed_offset,
                                .leader_epoch = wanted->committed_leader_epoch,
                                .metadata = wanted->committed_metadata,
                                .commit_timestamp = wanted->commit_timestamp == -1
                                                        ? c->wall_ms
                                                        : wanted->commit_timestamp,
                                .expire_timestamp = -1,
                                .topic_id = topic->id};

    if (java_length(value.metadata) > c->config->offset_metadata_max_bytes) {
        return KF_OFFSET_METADATA_TOO_LARGE;
    }

    if (lacks_room(c, ask, old, &value)) {
        return KF_FULL_ERROR;
    }

    if (in->retention_time_ms != -1) {
        value.expire_timestamp =
            c->wall_ms + MIN(MAX(in->retention_time_ms, 0), INT64_MAX / 2);
    }

    if (ask->transaction != NULL) {
        kf_pending_store(
            c, ask,
            &(kf_offset_key_t){in->group_id, topic->name, wanted->partition_index},
            &value);
    } else {
        kf_offset_store(c, group, topic->name, wanted->partition_index, &value);
    }

    return KF_NONE;
}

/* Refuses the partitions that do not exist, and gives the verdict on all the others. */
static kf_error_t
check_commit(kf_coordinator_t *c, kf_ask_t *ask, kf_offset_commit_response_t *out,
             kf_group_t **group)
{
    const kf_offset_commit_request_t *in = ask->in;
    kf_error_t                        error = KF_NONE;
    size_t                            key_bytes = 0;

    KF_SCRATCH(c, out->topics, kf_committed_topic, in->topics.count);

    KF_EACH (wanted, in->topics) {
        const kf_topic_record_t *topic = find_topic(c, wanted->name, wanted->topic_id);
        kf_committed_topic_t    *results = KF_PUSH(out->topics);

        *results =
            (kf_committed_topic_t){.name = wanted->name, .topic_id = wanted->topic_id};
        KF_SCRATCH(c, results->partitions, kf_partition_result, wanted->partitions.count);

        KF_EACH (partition, wanted->partitions) {
            int32_t    index = partition->partition_index;
            kf_error_t missing = check_partition(topic, wanted->name, index);

            *KF_PUSH(results->partitions) = (kf_partition_result_t){index, missing};

            if (missing != KF_NONE || error != KF_NONE) {
                continue;
            }

            if (*group == NULL && (error = check_committer(c, ask, group)) != KF_NONE) {
                continue;
            }

            error = check_member(c, *group, ask, topic, index);

            /* Each record repeats the names that the request gives once. */
            if ((key_bytes += in->group_id.len + topic->name.len) > KF_MAX_RECORD_BYTES) {
                error = KF_INVALID_COMMIT_OFFSET_SIZE;
            }
        }
    }

    return error;
}

kf_committed_topic_array_t
kf_commit_offsets(kf_coordinator_t *c, kf_ask_t *ask)
{
    const kf_offset_commit_request_t *in = ask->in;
    kf_offset_commit_response_t       out = {0};
    bool                              is_new = kf_group_find(c, in->group_id) == NULL;
    kf_group_t                       *group = NULL;
    kf_error_t                        error = check_commit(c, ask, &out, &group);

    for (int32_t t = 0; t < in->topics.count; t++) {
        const kf_commit_topic_t *wanted = &in->topics.items[t];
        const kf_topic_record_t *topic = find_topic(c, wanted->name, wanted->topic_id);

        for (int32_t p = 0; p < wanted->partitions.count; p++) {
            kf_error_t *result = &out.topics.items[t].partitions.items[p].error_code;

            if (*result == KF_NONE && (*result = error) == KF_NONE && group && topic) {
                *result = commit(c, ask, group, topic, &wanted->partitions.items[p]);
            }
        }
    }

    /* It was made for offsets that were all refused. */
    if (is_new && group != NULL && !kf_group_has_offsets(group)) {
        kf_group_destroy(c, group, KF_NONE);
    }

    return out.topics;
}

void
kf_ask_offset_commit(kf_coordinator_t *c, kf_ask_t *ask)
{
    kf_answer(c, ask,
              &(kf_offset_commit_response_t){.topics = kf_commit_offsets(c, ask)});
}

static kf_fetched_offset_t
fetched(int32_t partition, const kf_offset_t *offset, kf_error_t error)
{
    if (offset == NULL) {
        return (kf_fetched_offset_t){partition, -1, -1, kf_str(""), error};
    }

    return (kf_fetched_offset_t){partition, offset->value.offset,
                                 offset->value.leader_epoch, offset->value.metadata,
                                 KF_NONE};
}

static void
fetch_all(kf_coordinator_t *c, const kf_group_t *group,
          kf_fetched_offsets_array_t *topics)
{
    KF_SCRATCH(c, *topics, kf_fetched_offsets, group->topics.count);

    KF_MAP_EACH (kf_offset_topic_t, topic, &group->topics) {
        const kf_topic_t     *current = kf_image_topic(c->image, topic->entry.key);
        kf_fetched_offsets_t *results = KF_PUSH(*topics);

        results->name = topic->entry.key;
        results->topic_id = current ? current->record->id : (kf_uuid_t){{0}};
        KF_SCRATCH(c, results->partitions, kf_fetched_offset, topic->offsets.count);

        KF_MAP_EACH (kf_offset_t, offset, &topic->offsets) {
            *KF_PUSH(results->partitions) = fetched(offset->partition, offset, KF_NONE);
        }
    }
}

static void
fetch_named(kf_coordinator_t *c, const kf_group_t *group, kf_offset_query_array_t queries,
            kf_error_t error, kf_fetched_offsets_array_t *topics)
{
    KF_SCRATCH(c, *topics, kf_fetched_offsets, queries.count);

    KF_EACH (query, queries) {
        const kf_topic_record_t *topic = find_topic(c, query->name, query->topic_id);
        kf_fetched_offsets_t    *results = KF_PUSH(*topics);

        *results =
            (kf_fetched_offsets_t){.name = query->name, .topic_id = query->topic_id};
        KF_SCRATCH(c, results->partitions, kf_fetched_offset,
                   query->partition_indexes.count);

        KF_EACH (index, query->partition_indexes) {
            *KF_PUSH(results->partitions) =
                topic || query->name.data
                    ? fetched(*index,
                              topic ? kf_offset_find(group, topic->name, *index) : NULL,
                              error)
                    : fetched(*index, NULL, KF_UNKNOWN_TOPIC_ID);
        }
    }
}

/* A consumer that started from the old offset would repeat what a transaction has done.
 */
static void
withhold_pending(const kf_coordinator_t *c, const kf_group_t *group,
                 kf_fetched_offsets_array_t topics)
{
    KF_EACH (results, topics) {
        const kf_topic_record_t *topic = find_topic(c, results->name, results->topic_id);

        KF_EACH (result, results->partitions) {
            if (topic != NULL
                && kf_offset_is_pending(group, topic->name, result->partition_index)) {
                *result =
                    fetched(result->partition_index, NULL, KF_UNSTABLE_OFFSET_COMMIT);
            }
        }
    }
}

static kf_fetched_group_t
fetch_group(kf_coordinator_t *c, kf_ask_t *ask, const kf_offset_query_group_t *query)
{
    kf_fetched_group_t result = {query->group_id,
                                 .error_code = kf_status_for(c, ask, query->group_id)};
    const kf_group_t  *group =
        result.error_code ? NULL : kf_group_find(c, query->group_id);

    if (group != NULL) {
        result.error_code =
            group->ops->check_fetch(group, query->member_id, query->member_epoch);
    }

    /* The first versions have nowhere else to say that this is not "no offset". */
    if (result.error_code != KF_NONE && ask->version < 2) {
        fetch_named(c, NULL, query->topics, result.error_code, &result.topics);

    } else if (result.error_code == KF_NONE && !query->topics.is_null) {
        fetch_named(c, group, query->topics, KF_NONE, &result.topics);

    } else if (result.error_code == KF_NONE && group != NULL) {
        fetch_all(c, group, &result.topics);
    }

    if (((const kf_offset_fetch_request_t *) ask->in)->require_stable) {
        withhold_pending(c, group, result.topics);
    }

    return result;
}

void
kf_ask_offset_fetch(kf_coordinator_t *c, kf_ask_t *ask)
{
    const kf_offset_fetch_request_t *in = ask->in;
    kf_offset_fetch_response_t       out = {0};

    if (ask->version < 8) {
        kf_fetched_group_t result =
            fetch_group(c, ask,
                        &(kf_offset_query_group_t){in->group_id, .member_epoch = -1,
                                                   .topics = in->topics});

        out.topics = result.topics;
        out.error_code = result.error_code;
    }

    KF_SCRATCH(c, out.groups, kf_fetched_group, in->groups.count);

    KF_EACH (query, in->groups) {
        if (kf_scratch_is_full(c)) {
            kf_answer(c, ask, NULL);
            return;
        }

        *KF_PUSH(out.groups) = fetch_group(c, ask, query);
    }

    kf_answer(c, ask, &out);
}

static kf_error_t
check_deleter(kf_coordinator_t *c, kf_ask_t *ask, kf_group_t **group)
{
    const kf_offset_delete_request_t *in = ask->in;
    kf_error_t                        error = kf_status_for(c, ask, in->group_id);

    if (in->group_id.len == 0) {
        return KF_INVALID_GROUP_ID;
    }

    if (error != KF_NONE) {
        return error;
    }

    if ((*group = kf_group_find(c, in->group_id)) == NULL) {
        return KF_GROUP_ID_NOT_FOUND;
    }

    /* Only consumers tell us which topics they use. */
    return (*group)->ops->is_empty(*group)
                   || kf_str_is((*group)->ops->protocol_type(*group),
                                KF_CONSUMER_PROTOCOL_TYPE)
               ? KF_NONE
               : KF_NON_EMPTY_GROUP;
}

/* The question visits every member, so a topic that is named again is not asked again. */
static bool
is_in_use(kf_coordinator_t *c, const kf_group_t *group, kf_str_t topic, kf_map_t *asked)
{
    struct {
        kf_entry_t entry;
        bool       in_use;
    } *known = kf_map_find(asked, topic);

    if (known == NULL) {
        known = kf_scratch(c, 1, sizeof(*known));
        known->entry.key = topic;
        known->in_use = group->ops->subscribes(c, group, topic);
        kf_map_add(asked, &known->entry);
    }

    return known->in_use;
}

void
kf_ask_offset_delete(kf_coordinator_t *c, kf_ask_t *ask)
{
    const kf_offset_delete_request_t *in = ask->in;
    kf_group_t                       *group = NULL;
    kf_offset_delete_response_t       out = {.error_code = check_deleter(c, ask, &group)};

    kf_map_t asked = {0};

    KF_SCRATCH(c, out.topics, kf_committed_topic, in->topics.count);

    for (int32_t t = 0; out.error_code == KF_NONE && group && t < in->topics.count; t++) {
        const kf_offset_delete_topic_t *wanted = &in->topics.items[t];
        const kf_topic_record_t *topic = find_topic(c, wanted->name, (kf_uuid_t){{0}});
        kf_committed_topic_t    *results = KF_PUSH(out.topics);
        bool in_use = topic != NULL && is_in_use(c, group, topic->name, &asked);

        results->name = wanted->name;
        KF_SCRATCH(c, results->partitions, kf_partition_result, wanted->partitions.count);

        KF_EACH (partition, wanted->partitions) {
            int32_t    index = partition->partition_index;
            kf_error_t error = check_partition(topic, wanted->name, index);

            if (error == KF_NONE && in_use) {
                error = KF_GROUP_SUBSCRIBED_TO_TOPIC;

            } else if (error == KF_NONE
                       && (kf_offset_find(group, wanted->name, index) != NULL
                           || kf_offset_is_pending(group, wanted->name, index))) {
                kf_offset_store(c, group, wanted->name, index, NULL);
            }

            *KF_PUSH(results->partitions) = (kf_partition_result_t){index, error};
        }
    }

    kf_answer(c, ask, &out);
}
