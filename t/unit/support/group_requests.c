#include "group_rig.h"

#define EMBEDDED_VERSION 3
#define VERSION_SIZE     2

static void *
items(size_t size)
{
    return kf_arena_alloc(&coord.arena, COORD_MAX_PARTITIONS, size);
}

kf_string_array_t
coord_names(unsigned topics)
{
    kf_string_array_t names = {.items = items(sizeof(kf_str_t))};

    for (int topic = 0; topic < COORD_TOPICS; topic++) {
        if (topics >> topic & 1) {
            *KF_PUSH(names) = coord_name(topic);
        }
    }

    return names;
}

static kf_int32_array_t
list(parts_t parts, int topic)
{
    kf_int32_array_t partitions = {.items = items(sizeof(int32_t))};

    for (int32_t i = 0; i < COORD_MAX_PARTITIONS; i++) {
        if (parts & PARTS(topic, 1U << i)) {
            *KF_PUSH(partitions) = i;
        }
    }

    return partitions;
}

static parts_t
bits(int topic, kf_int32_array_t partitions)
{
    parts_t parts = 0;

    KF_EACH (partition, partitions) {
        assert_in_range(*partition, 0, COORD_MAX_PARTITIONS - 1);
        parts |= PARTS(topic, 1U << *partition);
    }

    return parts;
}

kf_topic_partitions_array_t
parts_to_ids(parts_t parts)
{
    kf_topic_partitions_array_t topics = {.items = items(sizeof(*topics.items))};

    for (int topic = 0; topic < COORD_TOPICS; topic++) {
        if (parts & coord_partitions(topic)) {
            *KF_PUSH(topics) =
                (kf_topic_partitions_t){coord_topic(topic)->id, list(parts, topic)};
        }
    }

    return topics;
}

parts_t
parts_from_ids(kf_topic_partitions_array_t topics)
{
    parts_t parts = 0;

    KF_EACH (given, topics) {
        const kf_topic_t *topic = kf_image_topic_by_id(coord.image, given->topic_id);

        parts |= topic ? bits(topic->record->name.data[1] - '0', given->partitions) : 0;
    }

    return parts;
}

static kf_owned_partitions_array_t
parts_to_names(parts_t parts)
{
    kf_owned_partitions_array_t topics = {.items = items(sizeof(*topics.items))};

    for (int topic = 0; topic < COORD_TOPICS; topic++) {
        if (parts & PARTS(topic, UINT16_MAX)) {
            *KF_PUSH(topics) =
                (kf_owned_partitions_t){coord_name(topic), list(parts, topic)};
        }
    }

    return topics;
}

parts_t
parts_from_names(kf_owned_partitions_array_t topics)
{
    parts_t parts = 0;

    KF_EACH (given, topics) {
        parts |= bits(given->topic.data[1] - '0', given->partitions);
    }

    return parts;
}

beat_t
coord_idle_beat(kf_str_t member_id, int32_t epoch)
{
    return (beat_t){.group_id = kf_str(COORD_GROUP),
                    .member_id = member_id,
                    .member_epoch = epoch,
                    .rebalance_timeout_ms = -1,
                    .subscribed_topic_names.is_null = true,
                    .topic_partitions.is_null = true};
}

beat_t
coord_full_beat(kf_str_t member_id, int32_t epoch, unsigned topics, parts_t owned)
{
    beat_t in = coord_idle_beat(member_id, epoch);

    in.rebalance_timeout_ms = COORD_REBALANCE_MS;
    in.subscribed_topic_names = coord_names(topics);
    in.topic_partitions = parts_to_ids(owned);

    return in;
}

const beat_reply_t *
coord_beat(beat_t in)
{
    return coord_ask(KF_API_ConsumerGroupHeartbeat, 1, &in);
}

const kf_described_consumer_group_t *
coord_describe(void)
{
    kf_str_t                             id = kf_str(COORD_GROUP);
    kf_consumer_group_describe_request_t in = {.group_ids = {.items = &id, .count = 1}};

    const kf_consumer_group_describe_response_t *out =
        coord_ask(KF_API_ConsumerGroupDescribe, 1, &in);

    assert_int_equal(out->groups.count, 1);

    return out->groups.items;
}

static kf_str_t
embed(const kf_schema_t *schema, const void *value)
{
    kf_encoded_t out;

    assert_true(kf_encode(&coord.arena, (kf_format_t){.version = EMBEDDED_VERSION},
                          schema, value, VERSION_SIZE, &out));
    out.bytes[0] = 0;
    out.bytes[1] = EMBEDDED_VERSION;

    return (kf_str_t){(char *) out.bytes, out.len};
}

static const void *
extract(const kf_schema_t *schema, kf_str_t bytes)
{
    const void *value = kf_decode_new(
        &coord.arena, (kf_format_t){.version = (uint8_t) bytes.data[1]}, schema,
        (kf_str_t){bytes.data + VERSION_SIZE, bytes.len - VERSION_SIZE});

    assert_non_null(value);

    return value;
}

kf_str_t
coord_assignment(parts_t parts)
{
    return embed(&kf_member_assignment_schema,
                 &(kf_member_assignment_t){.assigned_partitions = parts_to_names(parts)});
}

parts_t
coord_assigned(kf_str_t assignment)
{
    if (assignment.len == 0) {
        return 0;
    }

    const kf_member_assignment_t *value =
        extract(&kf_member_assignment_schema, assignment);

    return parts_from_names(value->assigned_partitions);
}

const kf_subscription_t *
coord_subscription(kf_str_t metadata)
{
    return extract(&kf_subscription_schema, metadata);
}

kf_join_group_request_t
coord_join(kf_str_t member_id, unsigned topics, parts_t owned)
{
    kf_subscription_t   subscription = {.topics = coord_names(topics),
                                        .owned_partitions = parts_to_names(owned)};
    kf_join_protocol_t *protocol = kf_arena_alloc(&coord.arena, 1, sizeof(*protocol));

    *protocol = (kf_join_protocol_t){kf_str("turns"),
                                     embed(&kf_subscription_schema, &subscription)};

    return (kf_join_group_request_t){.group_id = kf_str(COORD_GROUP),
                                     .session_timeout_ms = COORD_SESSION_MS,
                                     .rebalance_timeout_ms = COORD_REBALANCE_MS,
                                     .member_id = member_id,
                                     .protocol_type = kf_str("consumer"),
                                     .protocols = {.items = protocol, .count = 1}};
}

kf_sync_group_request_t
coord_sync(kf_str_t member_id, int32_t generation)
{
    return (kf_sync_group_request_t){.group_id = kf_str(COORD_GROUP),
                                     .generation_id = generation,
                                     .member_id = member_id,
                                     .protocol_type = kf_str("consumer"),
                                     .protocol_name = kf_str("turns")};
}

kf_error_t
coord_heartbeat(kf_str_t member_id, kf_str_t instance_id, int32_t generation)
{
    kf_heartbeat_request_t in = {kf_str(COORD_GROUP), generation, member_id, instance_id};

    const kf_heartbeat_response_t *out = coord_ask(KF_API_Heartbeat, 4, &in);

    return out->error_code;
}

kf_error_t
coord_leave(kf_str_t member_id, kf_str_t instance_id)
{
    kf_leaving_member_t      member = {.member_id = member_id,
                                       .group_instance_id = instance_id};
    kf_leave_group_request_t in = {.group_id = kf_str(COORD_GROUP),
                                   .members = {.items = &member, .count = 1}};

    const kf_leave_group_response_t *out = coord_ask(KF_API_LeaveGroup, 5, &in);

    assert_int_equal(out->members.count, 1);

    return out->members.items->error_code;
}

kf_error_t
coord_commit(kf_str_t member_id, int32_t epoch, int topic, int32_t partition,
             int64_t offset)
{
    kf_commit_partition_t entry = {.partition_index = partition,
                                   .committed_offset = offset};
    kf_commit_topic_t     of_topic = {.name = coord_name(topic),
                                      .partitions = {.items = &entry, .count = 1}};

    kf_offset_commit_request_t in = {.group_id = kf_str(COORD_GROUP),
                                     .generation_id_or_member_epoch = epoch,
                                     .member_id = member_id,
                                     .topics = {.items = &of_topic, .count = 1}};

    const kf_offset_commit_response_t *out = coord_ask(KF_API_OffsetCommit, 9, &in);

    return out->topics.items->partitions.items->error_code;
}

int64_t
coord_committed(int topic, int32_t partition)
{
    kf_offset_query_t query = {.name = coord_name(topic),
                               .partition_indexes = {.items = &partition, .count = 1}};

    kf_offset_fetch_request_t in = {.group_id = kf_str(COORD_GROUP),
                                    .topics = {.items = &query, .count = 1}};

    const kf_offset_fetch_response_t *out = coord_ask(KF_API_OffsetFetch, 7, &in);

    assert_int_equal(out->error_code, KF_NONE);

    return out->topics.items->partitions.items->committed_offset;
}
