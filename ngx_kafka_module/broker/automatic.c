#include "broker/automatic.h"

#include "session/audit.h"

#define MIN_SEGMENT_BYTES (1 << 20) /* that segment.bytes takes */

bool
kf_automatic_topic(kf_call_t *call, kf_str_t name, kf_new_topic_t *topic)
{
    const kf_broker_config_t *config = call->broker->node.options.config;
    kf_creatable_topic_t     *wanted = &topic->wanted;

    *topic = (kf_new_topic_t){
        kf_uuid_random(), {.name = name, .num_partitions = -1, .replication_factor = -1}};

    if (!kf_str_is(name, KF_OFFSETS_TOPIC)) {
        return true;
    }

    if (!KF_RESERVE(call, wanted->configs, kf_config_pair, 3)) {
        return false;
    }

    wanted->num_partitions = config->offsets_topic_num_partitions;
    wanted->replication_factor = (int16_t) config->offsets_topic_replication_factor;
    *KF_PUSH(wanted->configs) =
        (kf_config_pair_t){kf_str("cleanup.policy"), kf_str("compact")};
    *KF_PUSH(wanted->configs) =
        (kf_config_pair_t){kf_str("compression.type"), kf_str("producer")};
    *KF_PUSH(wanted->configs) = (kf_config_pair_t){
        kf_str(config->offsets_topic_segment_bytes < MIN_SEGMENT_BYTES
                   ? "internal.segment.bytes"
                   : "segment.bytes"),
        kf_arena_format(&call->req->arena, "%d", config->offsets_topic_segment_bytes)};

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
