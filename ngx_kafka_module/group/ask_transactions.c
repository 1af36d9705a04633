/* TxnOffsetCommit, and the markers that end its transaction. */

#include "group/asks.h"
#include "group/pending.h"

static kf_offset_commit_request_t
as_offset_commit(kf_coordinator_t *c, const kf_txn_offset_commit_request_t *in)
{
    kf_offset_commit_request_t plain = {in->group_id, in->generation_id_or_member_epoch,
                                        in->member_id.data ? in->member_id : kf_str(""),
                                        in->group_instance_id, .retention_time_ms = -1};

    KF_SCRATCH(c, plain.topics, kf_commit_topic, in->topics.count);

    KF_EACH (wanted, in->topics) {
        kf_commit_topic_t *topic = KF_PUSH(plain.topics);

        *topic = (kf_commit_topic_t){wanted->name, .topic_id = wanted->topic_id};
        KF_SCRATCH(c, topic->partitions, kf_commit_partition, wanted->partitions.count);

        KF_EACH (each, wanted->partitions) {
            *KF_PUSH(topic->partitions) = (kf_commit_partition_t){
                each->partition_index, each->committed_offset,
                each->committed_leader_epoch, -1, each->committed_metadata};
        }
    }

    return plain;
}

void
kf_ask_txn_offset_commit(kf_coordinator_t *c, kf_ask_t *ask)
{
    const kf_txn_offset_commit_request_t *in = ask->in;
    kf_offset_commit_request_t            plain = as_offset_commit(c, in);
    kf_txn_offset_commit_response_t       out = {0};

    ask->in = &plain;
    ask->transaction =
        &(kf_marker_t){in->producer_id, .producer_epoch = in->producer_epoch};

    kf_committed_topic_array_t results = kf_commit_offsets(c, ask);

    ask->in = in;
    ask->transaction = NULL;
    KF_SCRATCH(c, out.topics, kf_txn_committed_topic, results.count);

    KF_EACH (topic, results) {
        *KF_PUSH(out.topics) =
            (kf_txn_committed_topic_t){topic->name, topic->topic_id, topic->partitions};

        KF_EACH (result, topic->partitions) {
            if (ask->version < 6
                && (result->error_code == KF_GROUP_ID_NOT_FOUND
                    || result->error_code == KF_STALE_MEMBER_EPOCH)) {
                result->error_code = KF_ILLEGAL_GENERATION;
            }
        }
    }

    kf_answer(c, ask, &out);
}

/* Only txn/marking.c asks, with one marker for partitions of the coordinator's topic. */
void
kf_ask_write_txn_markers(kf_coordinator_t *c, kf_ask_t *ask)
{
    const kf_txn_marker_t *in =
        ((const kf_write_txn_markers_request_t *) ask->in)->markers.items;
    kf_int32_array_t   partitions = in->topics.items->partition_indexes;
    kf_marker_t        marker = kf_marker_of(in);
    kf_marked_topic_t  topic = {.name = in->topics.items->name};
    kf_marker_result_t result = {in->producer_id, {.items = &topic, .count = 1}};

    KF_SCRATCH(c, topic.partitions, kf_partition_result, partitions.count);

    KF_EACH (index, partitions) {
        kf_error_t error = KF_NOT_LEADER_OR_FOLLOWER;

        if (kf_partition_status(c, ask, *index) == KF_NONE) {
            error = kf_pending_mark(c, *index, &marker);
        }

        *KF_PUSH(topic.partitions) = (kf_partition_result_t){*index, error};
    }

    kf_answer(c, ask, &(kf_write_txn_markers_response_t){{.items = &result, .count = 1}});
}
