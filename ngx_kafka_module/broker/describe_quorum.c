#include "broker/call.h"

#define ASK_TIMEOUT_MS 5000

/* The controller has no listener of its own: any of a node's reaches it. */
static bool
list_voters(kf_call_t *call, kf_quorum_replica_array_t voters)
{
    kf_describe_quorum_response_t *out = call->req->out;

    if (!KF_RESERVE(call, out->nodes, kf_quorum_node, voters.count)) {
        return false;
    }

    KF_EACH (voter, voters) {
        kf_quorum_node_t *listed = KF_PUSH(out->nodes);
        kf_address_t      address =
            kf_session_advertise(call->req->session, voter->replica_id);

        if (!KF_RESERVE(call, listed->listeners, kf_quorum_listener, 1)) {
            return false;
        }

        listed->node_id = voter->replica_id;
        *KF_PUSH(listed->listeners) = (kf_quorum_listener_t){
            kf_str("CONTROLLER"), kf_arena_copy(&call->req->arena, kf_str(address.host)),
            (uint16_t) address.port};
    }

    return true;
}

/* Indexes count from 1 and offsets from 0, so the last index is the end. */
static bool
list_members(kf_call_t *call, kf_raft_member_array_t members, kf_quorum_partition_t *log)
{
    if (!KF_RESERVE(call, log->current_voters, kf_quorum_replica, members.count)
        || !KF_RESERVE(call, log->observers, kf_quorum_replica, members.count)) {
        return false;
    }

    KF_EACH (m, members) {
        kf_quorum_replica_array_t *list =
            m->votes ? &log->current_voters : &log->observers;

        *KF_PUSH(*list) = (kf_quorum_replica_t){
            m->node_id, m->directory_id, m->last_index, m->heard_ms, m->caught_up_ms};
    }

    return list_voters(call, log->current_voters);
}

static void
answer(kf_call_t *call)
{
    kf_describe_quorum_response_t *out = call->req->out;
    kf_quorum_partition_t         *log = out->topics.items->partitions.items;
    const kf_outcome_t            *outcome = kf_call_outcome(call);

    if (outcome == NULL) {
        return;
    }

    log->error_code = outcome->error_code;
    log->error_message = outcome->error_code ? outcome->message : kf_str("");

    if (outcome->error_code == KF_NONE) {
        log->leader_id = outcome->leader;
        log->leader_epoch = (int32_t) outcome->term;
        log->high_watermark = outcome->index;

        if (!list_members(call, outcome->members, log)) {
            return;
        }
    }

    kf_call_reply(call);
}

void
kf_describe_quorum(kf_call_t *call, const kf_describe_quorum_request_t *in,
                   kf_describe_quorum_response_t *out)
{
    const kf_quorum_query_t *first = in->topics.items;

    if (!KF_RESERVE(call, out->topics, kf_quorum_topic, in->topics.count)) {
        return;
    }

    out->error_message = kf_str("");

    KF_EACH (wanted, in->topics) {
        kf_quorum_topic_t *topic = KF_PUSH(out->topics);

        if (!KF_RESERVE(call, topic->partitions, kf_quorum_partition,
                        wanted->partitions.count)) {
            return;
        }

        topic->topic_name = wanted->topic_name;

        KF_EACH (partition, wanted->partitions) {
            *KF_PUSH(topic->partitions) = (kf_quorum_partition_t){
                partition->partition_index, KF_UNKNOWN_TOPIC_OR_PARTITION,
                .error_message = kf_str("ask for " KF_METADATA_TOPIC "-0 alone")};
        }
    }

    if (in->topics.count == 1 && kf_str_is(first->topic_name, KF_METADATA_TOPIC)
        && first->partitions.count == 1
        && first->partitions.items->partition_index == 0) {
        kf_call_command(call, &(kf_command_t){.wants_members = true}, ASK_TIMEOUT_MS,
                        answer);
    } else {
        kf_call_reply(call);
    }
}
