#include "broker/partition.h"

/* False while it waits for the log. */
static bool
look_up(kf_call_t *call, kf_str_t topic, const kf_epoch_query_t *query,
        kf_epoch_answer_t *answer)
{
    kf_partition_t partition;
    kf_view_t      view;
    int32_t        epoch = -1;
    int64_t        end_offset = -1;
    kf_error_t     error = kf_find_partition(call, kf_image_topic(call->image, topic),
                                             query->partition, &partition);

    if (error == KF_NONE) {
        kf_log_status_t status = kf_log_view(&partition.log, &view);

        if (status == KF_LOG_OK
            && (error = kf_check_leader(&view, query->current_leader_epoch)) == KF_NONE) {
            status = kf_log_epoch_end(&partition.log, &view, query->leader_epoch, &epoch,
                                      &end_offset);
        }

        if (kf_call_awaits(call, &partition.log, &partition.rules, &status)) {
            return false;
        }

        if (status != KF_LOG_OK) {
            error = kf_log_error(status);

        } else if (error == KF_NONE
                   && (end_offset < 0 || end_offset >= view.high_watermark.offset)
                   && kf_may_be_deposed(call, kf_image_topic(call->image, topic),
                                        query->partition)) {
            error = KF_NOT_LEADER_OR_FOLLOWER;
        }
    }

    *answer = (kf_epoch_answer_t){error, query->partition, error ? -1 : epoch,
                                  error ? -1 : end_offset};

    return true;
}

/* The answers so far are the cursor. */
static void
answer_all(kf_call_t *call)
{
    const kf_offset_for_leader_epoch_request_t *in = call->req->in;
    kf_offset_for_leader_epoch_response_t      *out = call->req->out;

    for (; out->topics.count < in->topics.count; out->topics.count++) {
        const kf_epoch_query_topic_t *topic = &in->topics.items[out->topics.count];
        kf_epoch_answer_array_t      *answers =
            &out->topics.items[out->topics.count].partitions;

        for (; answers->count < topic->partitions.count; answers->count++) {
            if (kf_call_yield(call, KF_PARTITION_COST)
                || !look_up(call, topic->topic, &topic->partitions.items[answers->count],
                            &answers->items[answers->count])) {
                return;
            }
        }
    }

    kf_call_reply(call);
}

void
kf_offset_for_leader_epoch(kf_call_t                                  *call,
                           const kf_offset_for_leader_epoch_request_t *in,
                           kf_offset_for_leader_epoch_response_t      *out)
{
    if (!KF_RESERVE(call, out->topics, kf_epoch_answer_topic, in->topics.count)) {
        return;
    }

    for (int32_t i = 0; i < in->topics.count; i++) {
        out->topics.items[i].topic = in->topics.items[i].topic;

        if (!KF_RESERVE(call, out->topics.items[i].partitions, kf_epoch_answer,
                        in->topics.items[i].partitions.count)) {
            return;
        }
    }

    call->step = answer_all;
    answer_all(call);
}
