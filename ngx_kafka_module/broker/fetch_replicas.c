#include "broker/fetch_replicas.h"

#include "node/standing.h"

static _Atomic int64_t *
heard_ms(const kf_call_t *call)
{
    return &kf_bearing_of(&call->broker->node, kf_peer_of(call->req->session))
                ->fetched_ms;
}

void
kf_hear_follower(const kf_call_t *call)
{
    *heard_ms(call) = kf_now_ms();
}

static void
judge(const kf_call_t *call, kf_fetch_part_t *part, bool noted)
{
    const kf_fetch_entry_t *entry = part->entry;
    const kf_topic_t *topic = kf_find_topic(call, entry->topic->name, entry->topic->id);
    bool in_isr = kf_ids_have(kf_topic_partition(topic, entry->wanted.partition)->isr,
                              kf_peer_of(call->req->session));

    part->may_sleep = noted && in_isr;
    part->throttled =
        call->image->config->leader_replication_throttled_rate < INT64_MAX && !in_isr
        && kf_config_throttles(topic->config->leader_replication_throttled_replicas,
                               entry->wanted.partition,
                               call->broker->node.options.node_id);
}

kf_log_status_t
kf_note_follower(kf_call_t *call, kf_fetch_part_t *part, const kf_partition_t *partition)
{
    const kf_fetch_request_t   *in = call->req->in;
    const kf_fetch_partition_t *wanted = &part->entry->wanted;
    kf_node_t                  *node = &call->broker->node;
    kf_replica_fetch_t          fetch = {kf_peer_of(call->req->session),
                                         in->replica_state.replica_epoch,
                                         {wanted->current_leader_epoch, wanted->last_fetched_epoch,
                                          wanted->fetch_offset, wanted->log_start_offset},
                                         heard_ms(call)};
    bool                        could_join = false;
    kf_log_status_t             status = kf_log_note_fetch(
                    &partition->log, &partition->rules,
                    (kf_lag_rules_t){kf_now_ms(), node->options.config->replica_lag_time_max_ms},
                    &fetch, &could_join);

    if (could_join) {
        kf_review_request(node);
    }

    judge(call, part, status == KF_LOG_OK);

    return status;
}

bool
kf_is_joining(const kf_log_t *log, const kf_view_t *view, int32_t node_id)
{
    kf_leadership_t leadership;

    if ((view->isr.joining | view->isr.proposed) == 0) {
        return false;
    }

    /* A wrong yes costs one fetch beyond a throttle, and a wrong no holds up writes. */
    if (kf_log_leadership(log, &leadership) != KF_LOG_OK) {
        return true;
    }

    int index = kf_isr_find(&leadership, node_id);

    return index >= 0
           && kf_followers_have(leadership.isr.joining | leadership.isr.proposed, index);
}

bool
kf_fetch_has_rack(const kf_call_t *call)
{
    const kf_broker_config_t *config = call->broker->node.options.config;
    kf_str_t rack = ((const kf_fetch_request_t *) call->req->in)->rack_id;

    return rack.len > 0 && config->replica_selector_class == KF_SELECTOR_RACK_AWARE
           && kf_str_compare(rack, config->rack) != 0;
}

int32_t
kf_preferred_replica(const kf_call_t *call, const kf_fetch_entry_t *entry,
                     const kf_log_t *log)
{
    kf_str_t             rack = ((const kf_fetch_request_t *) call->req->in)->rack_id;
    const kf_follower_t *best = NULL;
    kf_leadership_t      leadership;

    /* If the log is busy, the next fetch can tell. */
    if (kf_log_leadership(log, &leadership) != KF_LOG_OK) {
        return -1;
    }

    for (int i = 0; i < leadership.count; i++) {
        const kf_follower_t    *follower = &leadership.followers[i];
        const kf_node_record_t *node = kf_image_node(call->image, follower->node_id);

        if (kf_followers_have(leadership.isr.members, i) && node != NULL && !node->fenced
            && kf_str_compare(node->rack, rack) == 0 && follower->end_offset >= 0
            && follower->log_start_offset <= entry->wanted.fetch_offset
            && entry->wanted.fetch_offset <= follower->end_offset
            && (best == NULL || follower->end_offset > best->end_offset)) {
            best = follower;
        }
    }

    return best ? best->node_id : -1;
}
