#include "broker/automatic.h"

#include "session/audit.h"

#define MIN_SEGMENT_BYTES (1 << 20) /* that segment.bytes takes */

static void
add(kf_creatable_topic_t *topic, const char *key, kf_str_t value)
{
    *KF_PUSH(topic->configs) = (kf_config_pair_t){kf_str(key), value};
}

bool
kf_automatic_topic(kf_call_t *call, kf_str_t name, kf_new_topic_t *topic)
{
    const kf_broker_config_t *config = call->broker->node.options.config;
    kf_creatable_topic_t     *wanted = &topic->wanted;
    kf_arena_t               *arena = &call->req->arena;
    int32_t                   segment_bytes;

    *topic = (kf_new_topic_t){
        kf_uuid_random(), {.name = name, .num_partitions = -1, .replication_factor = -1}};

    if (!kf_topic_has_coordinator(name)) {
        return true;
    }

    if (!KF_RESERVE(call, wanted->configs, kf_config_pair, 5)) {
        return false;
    }

    add(wanted, "cleanup.policy", kf_str("compact"));

    if (kf_str_is(name, KF_OFFSETS_TOPIC)) {
        wanted->num_partitions = config->offsets_topic_num_partitions;
        wanted->replication_factor = (int16_t) config->offsets_topic_replication_factor;
        segment_bytes = config->offsets_topic_segment_bytes;
        add(wanted, "compression.type", kf_str("producer"));

    } else {
        wanted->num_partitions = config->transaction_state_log_num_partitions;
        wanted->replication_factor =
            (int16_t) config->transaction_state_log_replication_factor;
        segment_bytes = config->transaction_state_log_segment_bytes;
        add(wanted, "compression.type", kf_str("uncompressed"));
        add(wanted, "unclean.leader.election.enable", kf_str("false"));
        add(wanted, "min.insync.replicas",
            kf_arena_format(arena, "%d", config->transaction_state_log_min_isr));
    }

    add(wanted,
        segment_bytes < MIN_SEGMENT_BYTES ? "internal.segment.bytes" : "segment.bytes",
        kf_arena_format(arena, "%d", segment_bytes));

    return true;
}

kf_str_t
kf_report_creation(kf_call_t *call, const kf_new_topic_t *topics,
                   const kf_outcome_t *outcome)
{
    kf_str_t problem = outcome->message;

    KF_EACH (verdict, outcome->verdicts) {
        if (verdict->error_code == KF_NONE) {
            kf_audit_creation(call->req,
                              topics[verdict - outcome->verdicts.items].wanted.name);

        } else if (verdict->error_code != KF_TOPIC_ALREADY_EXISTS) {
            problem = verdict->message;
        }
    }

    if (problem.data != NULL) {
        kf_request_report(call->req, "cannot create a topic that it needs: %.*s",
                          KF_STR_ARGS(problem));
    }

    return problem;
}
