/* What typical clients do, for seeds that reach the broker's deeper states. */

#include "world.h"

static kf_produce_request_t *
produce(script_t *script, uint8_t client, const char *topic, kf_batch_t shape)
{
    kf_produce_request_t *in = script_request(script, client, KF_API_Produce);

    shape.producer_epoch = (int16_t) shape.producer_id;
    shape.base_sequence = (int32_t) shape.producer_id;
    in->topic_data.items->topic_id = sample_id(topic);
    in->topic_data.items->name = kf_str(topic);
    in->topic_data.items->partition_data.items->records = sample_batch(shape, 3, 5);
    return in;
}

void
scene_records(script_t *script, uint8_t client)
{
    kf_init_producer_id_request_t *init =
        script_request(script, client, KF_API_InitProducerId);

    *init = (kf_init_producer_id_request_t){.producer_id = -1, .producer_epoch = -1};
    produce(script, client, "a", (kf_batch_t){.producer_id = ECHO});

    for (int codec = KF_CODEC_GZIP; codec <= KF_CODEC_ZSTD; codec++) {
        produce(script, client, "b",
                (kf_batch_t){.attributes = (int16_t) codec, .producer_id = -1});

        if (codec % 2 == 0) {
            script_add(script, STEP_WAIT, client, WAIT_SESSION);
        }
    }

    for (int32_t epoch = 0; epoch < 2; epoch++) {
        kf_fetch_request_t *fetch = script_request(script, client, KF_API_Fetch);

        fetch->session_id = epoch ? ECHO : 0;
        fetch->session_epoch = epoch;
        fetch->min_bytes = epoch;
        fetch->max_wait_ms = 2;
        fetch->topics.items->partitions.items->fetch_offset = epoch ? 3 : 0;
    }

    script_request(script, client, KF_API_ListOffsets);
}

void
scene_classic_group(script_t *script, uint8_t client, uint8_t other)
{
    uint8_t joiners[] = {client, client, other, other, client};

    for (size_t i = 0; i < KF_COUNT(joiners); i++) {
        script_request(script, joiners[i], KF_API_JoinGroup);

        if (i == 1) {
            script_request(script, client, KF_API_SyncGroup);
        }
    }

    script_request(script, other, KF_API_SyncGroup);
    script_request(script, client, KF_API_SyncGroup);
    script_request(script, client, KF_API_Heartbeat);
    script_request(script, client, KF_API_OffsetCommit);
}

static void
beat(script_t *script, uint8_t client, const char *member_id, bool owns)
{
    kf_consumer_group_heartbeat_request_t *in =
        script_request(script, client, KF_API_ConsumerGroupHeartbeat);

    in->member_id = kf_str(member_id);
    in->server_assignor = client > 1 ? TEXT("range") : KF_NULL_STR;

    if (owns) {
        in->topic_partitions.items = sample_new(&kf_topic_partitions_schema);
        in->topic_partitions.count = 1;

    } else if (strcmp(member_id, "m2") == 0) {
        in->subscribed_topic_regex = TEXT("[ab]");
    }
}

void
scene_consumer_group(script_t *script, uint8_t client, uint8_t other)
{
    beat(script, client, "m1", false);
    beat(script, other, "m2", false);
    beat(script, client, "m1", true);
    beat(script, client, "m1", true);
    beat(script, other, "m2", false);
    script_request(script, client, KF_API_OffsetCommit);
}

void
scene_transaction(script_t *script, uint8_t client, bool classic, bool commits)
{
    kf_init_producer_id_request_t *init =
        script_request(script, client, KF_API_InitProducerId);

    init->producer_id = init->producer_epoch = -1;

    if (classic) {
        script_request(script, client, KF_API_AddPartitionsToTxn);
        script_request(script, client, KF_API_AddOffsetsToTxn);
    }

    produce(script, client, "a",
            (kf_batch_t){.attributes = KF_BATCH_TRANSACTIONAL, .producer_id = ECHO})
        ->transactional_id = TEXT("t");
    script_last(script)->version = classic ? 11 : 13;

    kf_txn_offset_commit_request_t *commit =
        script_request(script, client, KF_API_TxnOffsetCommit);

    commit->generation_id_or_member_epoch = -1;
    commit->member_id = TEXT("");
    script_last(script)->version = classic ? 4 : 6;

    kf_end_txn_request_t *end = script_request(script, client, KF_API_EndTxn);

    end->committed = commits;
    script_last(script)->version = classic ? 4 : 5;

    kf_fetch_request_t *fetch = script_request(script, client, KF_API_Fetch);

    fetch->isolation_level = 1;
}
