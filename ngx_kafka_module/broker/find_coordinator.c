#include "broker/automatic.h"
#include "broker/cluster.h"

static kf_found_coordinator_t
not_found(kf_str_t key, kf_error_t error, kf_str_t message)
{
    return (kf_found_coordinator_t){key, -1, .port = -1, .error_code = error,
                                    .error_message = message};
}

/* Null for a type that has no coordinator here. */
static kf_str_t
topic_for(const kf_find_coordinator_request_t *in)
{
    return kf_str(in->key_type == KF_GROUP_KEY         ? KF_OFFSETS_TOPIC
                  : in->key_type == KF_TRANSACTION_KEY ? KF_TRANSACTIONS_TOPIC
                                                       : NULL);
}

/* A key's coordinator is the leader of its partition of that topic. */
static kf_found_coordinator_t
find(kf_call_t *call, kf_node_endpoint_array_t nodes, kf_str_t key, kf_str_t problem)
{
    const kf_find_coordinator_request_t *in = call->req->in;
    const kf_topic_t *topic = kf_image_topic(call->image, topic_for(in));

    if (topic_for(in).data == NULL) {
        return not_found(key, KF_INVALID_REQUEST,
                         kf_str("this broker has no coordinator of that type"));
    }

    if (topic != NULL) {
        kf_partition_record_array_t partitions = topic->record->partitions;
        int32_t leader = partitions.items[kf_partition_for(key, partitions.count)].leader;

        KF_EACH (node, nodes) {
            if (node->node_id == leader) {
                return (kf_found_coordinator_t){key, leader, node->host,
                                                .port = node->port};
            }
        }
    }

    return not_found(key, KF_COORDINATOR_NOT_AVAILABLE, problem);
}

static void
answer(kf_call_t *call, kf_str_t problem)
{
    const kf_find_coordinator_request_t *in = call->req->in;
    kf_find_coordinator_response_t      *out = call->req->out;
    kf_node_endpoint_array_t             nodes = {0};

    if (!kf_list_nodes(call, &nodes)
        || !KF_RESERVE(call, out->coordinators, kf_found_coordinator,
                       in->coordinator_keys.count)) {
        return;
    }

    KF_EACH (key, in->coordinator_keys) {
        *KF_PUSH(out->coordinators) = find(call, nodes, *key, problem);
    }

    kf_found_coordinator_t single = find(call, nodes, in->key, problem);

    out->error_code = single.error_code;
    out->error_message = single.error_message;
    out->node_id = single.node_id;
    out->host = single.host;
    out->port = single.port;
    kf_call_reply(call);
}

static void
answer_after_creating(kf_call_t *call)
{
    const kf_outcome_t *outcome = kf_call_outcome(call);

    if (outcome != NULL) {
        answer(call, kf_report_creation(call, call->state, outcome));
    }
}

void
kf_find_coordinator(kf_call_t *call, const kf_find_coordinator_request_t *in,
                    kf_find_coordinator_response_t *out)
{
    kf_str_t        name = topic_for(in);
    kf_new_topic_t *topic;

    (void) out;

    if (name.data == NULL || kf_image_topic(call->image, name) != NULL) {
        answer(call, KF_NULL_STR);

    } else if ((topic = call->state = kf_call_alloc(call, 1, sizeof(*topic))) != NULL
               && kf_automatic_topic(call, name, topic)) {
        kf_call_command(call, &(kf_command_t){.new_topics = {.items = topic, .count = 1}},
                        KF_AUTOMATIC_TIMEOUT_MS, answer_after_creating);
    }
}
