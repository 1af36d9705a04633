/* A fetcher's channel, and the leader at its other end, which opens no fetch session. */

#include <inttypes.h>
#include <unistd.h>

#include "broker/partition.h"
#include "sim.h"

/* Of a partition in a response; the last batch may be cut short. */
#define MAX_BYTES 600
#define RETRY_MS  2

typedef struct {
    int32_t                partition;
    kf_position_t          position;
    kf_error_t             refusal;
    int64_t                first_watermark;
    kf_fetched_partition_t result;
    uint8_t                records[MAX_BYTES];
} part_t;

/* There and back. */
typedef struct {
    sim_node_t *follower;
    int32_t     leader;
    int64_t     ticket;
    int64_t     broker_epoch;
    int64_t     answer_by_ms;
    int         noted;
    struct {
        part_t items[SIM_PARTITIONS];
        int    count;
    } parts;
} fetch_t;

/* The errand that each node has with each other. */
static struct {
    kf_errand_t *errand;
    int64_t      ticket;
} errands[SIM_NODES + 1][SIM_NODES + 1];

static void
end_errand(int32_t follower, int32_t leader, bool ok)
{
    kf_errand_t *errand = errands[follower][leader].errand;

    if (errand != NULL) {
        errands[follower][leader].errand = NULL;
        sim_cancel(errand);
        errand->done(errand, ok);
    }
}

static void
time_out(sim_event_t *event)
{
    end_errand(event->node->id, *(int32_t *) event->data, false);
}

static void
take_response(sim_event_t *event)
{
    fetch_t     *fetch = (fetch_t *) event->data;
    kf_errand_t *errand = errands[event->node->id][fetch->leader].errand;

    if (errand == NULL
        || errands[event->node->id][fetch->leader].ticket != fetch->ticket) {
        return;
    }

    kf_fetch_response_t *out = errand->out;
    kf_fetched_topic_t  *topic = kf_arena_alloc(errand->arena, 1, sizeof(*topic));
    fetch_t             *kept = kf_arena_alloc(errand->arena, 1, sizeof(*kept));

    assert_non_null(topic);
    assert_non_null(kept);
    *kept = *fetch;
    topic->topic_id = sim_topic_id;
    topic->partitions.items =
        kf_arena_alloc(errand->arena, SIM_PARTITIONS, sizeof(kf_fetched_partition_t));
    assert_non_null(topic->partitions.items);

    KF_EACH (part, kept->parts) {
        part->result.records.data = part->records;
        *KF_PUSH(topic->partitions) = part->result;
    }

    out->responses.items = topic;
    out->responses.count = 1;
    end_errand(event->node->id, fetch->leader, true);
}

static kf_log_status_t
read_records(const kf_log_t *log, const kf_log_rules_t *rules, kf_view_t view,
             part_t *part)
{
    kf_slice_t      slice;
    kf_handle_t    *handle;
    int             fd;
    kf_log_status_t status =
        kf_log_locate(log, rules, &view, part->position.offset, MAX_BYTES, &slice);

    if (status == KF_LOG_OK && slice.available > 0
        && (status = kf_log_open_slice(log, &view, &slice, &handle, &fd)) == KF_LOG_OK) {
        size_t len = part->result.records.len = MIN(slice.available, MAX_BYTES);

        assert_int_equal(pread(fd, part->records, len, slice.position), len);
        kf_handle_put(handle);
    }

    return status;
}

/* False while the log is not ready. */
static bool
survey(sim_node_t *node, part_t *part)
{
    const kf_position_t    *at = &part->position;
    kf_fetched_partition_t *result = &part->result;
    kf_divergence_t         divergence = {-1, -1};
    kf_log_t                log;
    kf_log_rules_t          rules;
    kf_view_t               view;

    *result =
        (kf_fetched_partition_t){part->partition, part->refusal, -1,
                                 .log_start_offset = -1, .diverging_epoch = {-1, -1}};

    if (part->refusal != KF_NONE || !sim_log(node, part->partition, &log, &rules)) {
        result->error_code = (kf_error_t) (part->refusal ?: KF_NOT_LEADER_OR_FOLLOWER);
        return true;
    }

    kf_log_status_t status = kf_log_view(&log, &view);

    if (status == KF_LOG_OK
        && (result->error_code = kf_check_leader(&view, at->leader_epoch)) != KF_NONE) {
        return true;
    }

    if (status == KF_LOG_OK && at->last_epoch >= 0) {
        status = kf_log_compare(&log, &view, at->last_epoch, at->offset, &divergence);
    }

    if (status == KF_LOG_OK && divergence.end_offset < 0) {
        status = read_records(&log, &rules, kf_view_to_end(view), part);
    }

    result->error_code = kf_log_error(status);
    result->high_watermark = status == KF_LOG_OK ? view.high_watermark.offset : -1;
    result->diverging_epoch =
        (kf_diverging_epoch_t){divergence.epoch, divergence.end_offset};

    if (status == KF_LOG_OK || status == KF_LOG_OUT_OF_RANGE) {
        result->log_start_offset = view.log_start_offset;
    }

    return !sim_awaits(&log, &rules, status);
}

/* False while the log is not ready. */
static bool
note(sim_node_t *node, const fetch_t *fetch, part_t *part)
{
    kf_replica_fetch_t asked = {fetch->follower->id, fetch->broker_epoch,
                                .position = part->position};
    kf_lag_rules_t     lag = {sim.now_ms, sim.config.replica_lag_time_max_ms};
    kf_log_t           log;
    kf_log_rules_t     rules;
    kf_view_t          view;
    bool               could_join;

    if (!sim_log(node, part->partition, &log, &rules)) {
        part->refusal = KF_NOT_LEADER_OR_FOLLOWER;
        return true;
    }

    kf_log_view(&log, &view);

    kf_log_status_t status = kf_log_note_fetch(&log, &rules, lag, &asked, &could_join);

    if (could_join) {
        kf_review_request(&node->node);
    }

    part->first_watermark = view.high_watermark.offset;
    part->refusal = kf_log_error(status);

    return !sim_awaits(&log, &rules, status);
}

static void
serve(sim_event_t *event)
{
    fetch_t *fetch = (fetch_t *) event->data;
    bool     urgent = sim.now_ms >= fetch->answer_by_ms;

    for (; fetch->noted < fetch->parts.count; fetch->noted++) {
        if (!note(event->node, fetch, &fetch->parts.items[fetch->noted])) {
            sim_again(event, RETRY_MS, false);
            return;
        }
    }

    KF_EACH (part, fetch->parts) {
        const kf_fetched_partition_t *result = &part->result;

        if (!survey(event->node, part)) {
            sim_again(event, RETRY_MS, false);
            return;
        }

        urgent |= result->error_code != KF_NONE || result->records.len > 0
                  || result->diverging_epoch.end_offset >= 0
                  || result->high_watermark != part->first_watermark;
    }

    if (urgent) {
        sim_send(event->node, fetch->follower, take_response, fetch, sizeof(*fetch));
    } else {
        sim_again(event, fetch->answer_by_ms - sim.now_ms, true);
    }
}

bool
kf_channel_send(kf_channel_t *channel, kf_errand_t *errand, const void *request)
{
    const kf_fetch_request_t *in = request;
    sim_node_t               *node = KF_OWNER(channel->node, sim_node_t, node);
    int32_t                   leader = channel->peer->node_id;
    fetch_t                   fetch = {node, leader, ++errands[node->id][leader].ticket,
                                       in->replica_state.replica_epoch,
                                       .answer_by_ms = sim.now_ms + in->max_wait_ms};

    assert_int_equal(in->topics.count, 1);

    KF_EACH (wanted, in->topics.items[0].partitions) {
        *KF_PUSH(fetch.parts) = (part_t){
            wanted->partition,
            .position = {wanted->current_leader_epoch, wanted->last_fetched_epoch,
                         wanted->fetch_offset, wanted->log_start_offset}};
    }

    errands[node->id][leader].errand = errand;
    sim_send(node, sim_node(leader), serve, &fetch, sizeof(fetch));

    /* A broken connection is often noticed long before the timeout. */
    sim_after(errand->patience_ms + 20 + sim_random(channel->timeout_ms), node, time_out,
              &leader, sizeof(leader))
        ->subject = errand;

    return true;
}

void
kf_channel_open(kf_channel_t *channel)
{
    channel->ready = true;
}

void
kf_channel_close(kf_channel_t *channel)
{
    channel->ready = false;
    end_errand(channel->node->options.node_id, channel->peer->node_id, false);
}

/* It would only hurry the answer to a Fetch. */
void
kf_channel_greet(kf_channel_t *channel)
{
    (void) channel;
}
