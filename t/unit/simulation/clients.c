/*
 * Producers, and the nodes' side of their requests.  They go by any node's metadata, so
 * they also write to leaders that have been deposed.
 */

#include <inttypes.h>
#include <stdlib.h>

#include "sim.h"
#include "storage/builder.h"

#define MAX_PAUSE_MS 60
#define TIMEOUT_MS   1500
#define RETRY_MS     2

typedef struct {
    int32_t       partition;
    int64_t       serial;
    int64_t       producer_id;
    int32_t       sequence;
    bool          acks_all;
    bool          written;
    int64_t       deadline_ms;
    kf_log_t      log;
    kf_appended_t appended;
} request_t;

static struct {
    bool      stopped;
    int64_t   serial;
    request_t idempotent; /* sent again until it is acknowledged */
} clients;

static int32_t
count_records(int32_t partition, int64_t serial)
{
    return partition == SIM_COMPACTED ? 1 : 1 + (int32_t) (serial % 5 / 2);
}

static void
next_idempotent(int64_t producer_id, int32_t sequence)
{
    clients.idempotent =
        (request_t){SIM_WHOLE, ++clients.serial, producer_id, sequence, .acks_all = true};
}

static void
take_acknowledgement(sim_event_t *event)
{
    const request_t *request = (request_t *) event->data;

    if (request->serial == clients.idempotent.serial) {
        next_idempotent(request->producer_id,
                        request->sequence + count_records(SIM_WHOLE, request->serial));
    }
}

static kf_log_status_t
append(request_t *request, kf_log_rules_t rules)
{
    int32_t      key = sim_key(request->serial);
    kf_builder_t builder;
    kf_batch_t   batch;

    kf_builder_init(&builder, 0);

    if (request->producer_id > 0) {
        builder.batch.producer_id = request->producer_id;
        builder.batch.producer_epoch = 0;
        builder.batch.base_sequence = request->sequence;
    }

    for (int i = 0; i < count_records(request->partition, request->serial); i++) {
        kf_record_t record = {.offset = i,
                              .timestamp = request->serial,
                              .key = {(const uint8_t *) &key, sizeof(key)},
                              .value = {(const uint8_t *) "v", 1}};

        assert_true(kf_builder_add(&builder, &record));
    }

    uint8_t *bytes = kf_builder_finish(&builder, KF_CODEC_NONE, NULL, &batch);

    assert_non_null(bytes);
    rules.needs_min_isr = request->acks_all;

    kf_log_status_t status =
        kf_log_append(&request->log, &rules, bytes, &batch, &request->appended);

    free(bytes);
    request->written = status == KF_LOG_OK;

    return status;
}

/* A retry that is late may be out of order.  The newest is so only after a loss. */
static void
take_refusal(const request_t *request, kf_log_status_t status)
{
    const kf_partition_record_t *partition = sim_partition(sim.image, SIM_WHOLE);

    if (status != KF_LOG_OUT_OF_ORDER || request->serial != clients.idempotent.serial
        || request->appended.leader_epoch != partition->leader_epoch) {
        return;
    }

    if (sim.promises) {
        sim_fail("the leader has forgotten the producer's batch before sequence %d",
                 request->sequence);
    }

    next_idempotent(request->producer_id + 1, 0);
}

static void
serve(sim_event_t *event)
{
    request_t      *request = (request_t *) event->data;
    kf_log_status_t status = KF_LOG_OK;
    kf_log_rules_t  rules;
    kf_log_t        log;

    if (sim.now_ms >= request->deadline_ms
        || !sim_log(event->node, request->partition, &log, &rules)) {
        return;
    }

    if (!request->written) {
        request->log = log;
        status = append(request, rules);
    }

    if (request->written) {
        status = kf_log_acknowledged(&request->log, &request->appended);
    }

    if (sim_awaits(&request->log, &rules, status)) {
        sim_again(event, RETRY_MS, false);

    } else if (status == KF_LOG_UNREPLICATED && request->acks_all) {
        sim_again(event, request->deadline_ms - sim.now_ms, true);

    } else if (status == KF_LOG_OK && request->acks_all) {
        sim_check_node(event->node);
        sim_check_acknowledgement(request->partition, &request->appended,
                                  request->serial);
        sim_send(event->node, NULL, take_acknowledgement, request, sizeof(*request));

    } else {
        take_refusal(request, status);
    }
}

static void
send_request(request_t request, const kf_image_t *image)
{
    const kf_partition_record_t *partition = sim_partition(image, request.partition);

    if (partition != NULL && partition->leader != KF_NO_LEADER) {
        request.deadline_ms = sim.now_ms + TIMEOUT_MS;
        sim_send(NULL, sim_node(partition->leader), serve, &request, sizeof(request));
    }
}

void
sim_produce(int32_t index)
{
    send_request((request_t){index, ++clients.serial, .acks_all = true}, sim.image);
}

static void
produce(sim_event_t *event)
{
    sim_node_t *source = sim_any_node();
    request_t   request = clients.idempotent;

    if (clients.stopped) {
        return;
    }

    if (sim_chance(75)) {
        request =
            (request_t){(int32_t) sim_random(SIM_PARTITIONS), .serial = ++clients.serial};
        request.acks_all = sim_chance(75);
    }

    send_request(request, source->running ? kf_node_image(&source->node) : sim.image);
    sim_again(event, sim_random(MAX_PAUSE_MS), false);
}

void
sim_clients_open(void)
{
    memset(&clients, 0, sizeof(clients));
    next_idempotent(1, 0);
    sim_after(0, NULL, produce, NULL, 0);
}

void
sim_clients_stop(void)
{
    clients.stopped = true;
}
