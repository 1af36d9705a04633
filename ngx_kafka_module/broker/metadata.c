#include "broker/automatic.h"
#include "broker/cluster.h"
#include "broker/partition.h"
#include "broker/repeats.h"
#include "session/guard.h"

/* The topics asked for, each once. */
typedef struct {
    KF_ARRAY_OF(kf_mention_t) wanted;
    bool                  all;
    const kf_new_topic_t *missing; /* those that the controller is asked to create */
} state_t;

static kf_metadata_topic_t *
add_topic(kf_call_t *call, kf_str_t name, kf_uuid_t id, kf_error_t error)
{
    const kf_metadata_request_t *in = call->req->in;
    kf_metadata_response_t      *out = call->req->out;
    kf_metadata_topic_t         *topic = KF_PUSH(out->topics);

    topic->error_code = error;
    topic->name = name;
    topic->topic_id = id;
    topic->is_internal = kf_topic_is_internal(name);

    if (in->include_topic_authorized_operations && name.data != NULL) {
        topic->topic_authorized_operations = KF_ALL_TOPIC_OPERATIONS;
    }

    return topic;
}

static bool
describe_partition(kf_call_t *call, const kf_partition_record_t *partition, int32_t index,
                   kf_metadata_partition_t *out)
{
    *out = (kf_metadata_partition_t){.partition_index = index,
                                     .leader_id = partition->leader,
                                     .leader_epoch = partition->leader_epoch,
                                     .replica_nodes = partition->replicas,
                                     .isr_nodes = partition->isr};

    if (!kf_pick_replicas(call, partition->replicas, true, &out->offline_replicas)) {
        return false;
    }

    /* A client of version 0 expects every broker that it is told of to be listed. */
    bool hides = call->req->version == 0 && out->offline_replicas.count > 0;

    if (!kf_image_is_unfenced(call->image, partition->leader)) {
        out->error_code = KF_LEADER_NOT_AVAILABLE;
        out->leader_id = KF_NO_LEADER;

    } else if (hides) {
        out->error_code = KF_REPLICA_NOT_AVAILABLE;
    }

    return !hides
           || (kf_pick_replicas(call, partition->replicas, false, &out->replica_nodes)
               && kf_pick_replicas(call, partition->isr, false, &out->isr_nodes));
}

static bool
describe(kf_call_t *call, const kf_topic_record_t *record)
{
    kf_metadata_topic_t *topic = add_topic(call, record->name, record->id, KF_NONE);

    if (!KF_RESERVE(call, topic->partitions, kf_metadata_partition,
                    record->partitions.count)) {
        return false;
    }

    KF_EACH (partition, record->partitions) {
        if (!describe_partition(call, partition, topic->partitions.count,
                                &topic->partitions.items[topic->partitions.count])) {
            return false;
        }

        topic->partitions.count++;
    }

    return true;
}

static kf_error_t
error_of_missing(const kf_mention_t *wanted)
{
    if (wanted->name.data == NULL) {
        return KF_UNKNOWN_TOPIC_ID;
    }

    return kf_topic_name_problem(wanted->name) ? KF_INVALID_TOPIC_EXCEPTION
                                               : KF_UNKNOWN_TOPIC_OR_PARTITION;
}

static void
answer(kf_call_t *call)
{
    const kf_metadata_request_t *in = call->req->in;
    kf_metadata_response_t      *out = call->req->out;
    const state_t               *state = call->state;

    if (!kf_list_nodes(call, &out->brokers)
        || !KF_RESERVE(call, out->topics, kf_metadata_topic,
                       state->all ? call->image->topics.count : state->wanted.count)) {
        return;
    }

    for (int32_t i = 0; state->all && i < call->image->topics.count; i++) {
        if (!describe(call, call->image->topics.items[i].record)) {
            return;
        }
    }

    KF_EACH (wanted, state->wanted) {
        const kf_topic_t *topic = kf_find_topic(call, wanted->name, wanted->id);

        if (topic == NULL) {
            add_topic(call, wanted->name, wanted->id, error_of_missing(wanted));

        } else if (!describe(call, topic->record)) {
            return;
        }
    }

    out->cluster_id = kf_cluster_id(call);
    out->controller_id = kf_advertised_controller(call);

    if (in->include_cluster_authorized_operations) {
        out->cluster_authorized_operations = KF_ALL_CLUSTER_OPERATIONS;
    }

    call->spent += call->req->arena.used;
    kf_call_reply(call);
}

static void
answer_after_creating(kf_call_t *call)
{
    const state_t      *state = call->state;
    const kf_outcome_t *outcome = kf_call_outcome(call);

    if (outcome != NULL) {
        kf_report_creation(call, state->missing, outcome);
        answer(call);
    }
}

static void
create_missing(kf_call_t *call)
{
    state_t     *state = call->state;
    kf_command_t command = {0};
    int32_t      most =
        KF_MAX_PARTITIONS_PER_COMMAND / call->broker->node.options.config->num_partitions;

    /* The client asks again for any that are left over. */
    most = MIN(MAX(most, 1), state->wanted.count);

    KF_EACH (wanted, state->wanted) {
        if (command.new_topics.count == most
            || (kf_topic_is_internal(wanted->name)
                && !kf_topic_has_coordinator(wanted->name))
            || error_of_missing(wanted) != KF_UNKNOWN_TOPIC_OR_PARTITION
            || kf_image_topic(call->image, wanted->name) != NULL
            || !kf_guard_may_create(call->req, wanted->name)) {
            continue;
        }

        if (command.new_topics.count == 0
            && !KF_RESERVE(call, command.new_topics, kf_new_topic, most)) {
            return;
        }

        if (!kf_automatic_topic(call, wanted->name, KF_PUSH(command.new_topics))) {
            return;
        }
    }

    if (command.new_topics.count > 0) {
        state->missing = command.new_topics.items;
        kf_call_command(call, &command, KF_AUTOMATIC_TIMEOUT_MS, answer_after_creating);
    } else {
        answer(call);
    }
}

static void
refuse(kf_call_t *call, const kf_metadata_request_t *in, kf_metadata_response_t *out)
{
    if (!KF_RESERVE(call, out->topics, kf_metadata_topic, in->topics.count)) {
        return;
    }

    KF_EACH (wanted, in->topics) {
        kf_metadata_topic_t *topic = KF_PUSH(out->topics);

        topic->error_code = KF_INVALID_REQUEST;
        topic->name = wanted->name.data ? wanted->name : kf_str("");
        topic->topic_id = wanted->topic_id;
    }

    out->error_code = KF_INVALID_REQUEST;
    kf_call_reply(call);
}

static bool
note_wanted(kf_call_t *call, const kf_metadata_request_t *in, bool by_id, state_t *state)
{
    kf_mention_t *mentions = kf_call_alloc(call, in->topics.count, sizeof(*mentions));
    size_t        count = 0;

    if (mentions == NULL) {
        return false;
    }

    /* If any topic has an id, Kafka answers for the ids alone. */
    KF_EACH (wanted, in->topics) {
        if (!by_id) {
            mentions[count++].name = wanted->name;
        } else if (!kf_uuid_is_zero(wanted->topic_id)) {
            mentions[count++].id = wanted->topic_id;
        }
    }

    if (!kf_mark_repeats(call, mentions, count)) {
        return false;
    }

    state->wanted.items = mentions;

    for (size_t i = 0; i < count; i++) {
        if (!mentions[i].again) {
            *KF_PUSH(state->wanted) = mentions[i];
        }
    }

    return true;
}

void
kf_metadata(kf_call_t *call, const kf_metadata_request_t *in, kf_metadata_response_t *out)
{
    int16_t  version = call->req->version;
    bool     by_id = false, nameless = false;
    state_t *state = call->state = kf_call_alloc(call, 1, sizeof(*state));

    if (state == NULL) {
        return;
    }

    KF_EACH (wanted, in->topics) {
        by_id |= !kf_uuid_is_zero(wanted->topic_id);
        nameless |= wanted->name.data == NULL;
    }

    if (by_id ? version < 12 : nameless) {
        refuse(call, in, out);
        return;
    }

    state->all = in->topics.is_null || (version == 0 && in->topics.count == 0);

    if (!note_wanted(call, in, by_id, state)) {
        return;
    }

    if (in->allow_auto_topic_creation
        && call->broker->node.options.config->auto_create_topics_enable) {
        create_missing(call);
    } else {
        answer(call);
    }
}
