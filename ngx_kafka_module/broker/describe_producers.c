#include "broker/partition.h"

/* A partition may have very many producers, so a thread lists them. */
typedef struct {
    kf_call_t                 *call;
    kf_partition_t             partition;
    kf_active_producer_array_t producers;
    int32_t                    room;
    bool                       listed; /* and `status` says how that went */
    bool                       no_memory;
    kf_log_status_t            status;
} state_t;

static bool
make_room(state_t *state)
{
    int32_t               room = MAX(2 * state->room, 4);
    kf_active_producer_t *items =
        kf_arena_alloc(&state->call->req->arena, room, sizeof(*items));

    if (items == NULL) {
        return false;
    }

    for (int32_t i = 0; i < state->producers.count; i++) {
        items[i] = state->producers.items[i];
    }

    state->producers.items = items;
    state->room = room;

    return true;
}

static void
add_producer(void *context, const kf_producer_t *producer)
{
    state_t *state = context;

    if (!kf_producer_has_written(producer) || state->no_memory) {
        return;
    }

    if (state->producers.count == state->room && !make_room(state)) {
        state->no_memory = true;
        return;
    }

    int32_t last_sequence = -1;

    if (producer->batch_count > 0) {
        const kf_remembered_t *last = &producer->batches[producer->batch_count - 1];

        last_sequence =
            (int32_t) (((int64_t) last->base_sequence + last->last_offset_delta)
                       & INT32_MAX);
    }

    *KF_PUSH(state->producers) =
        (kf_active_producer_t){.producer_id = producer->id,
                               .producer_epoch = producer->epoch,
                               .last_sequence = last_sequence,
                               .last_timestamp = producer->last_timestamp,
                               .coordinator_epoch = producer->coordinator_epoch,
                               .current_txn_start_offset = producer->first_offset};
}

static void
list_producers(kf_call_t *call)
{
    state_t *state = call->state;
    kf_log_t log = state->partition.log;

    log.may_block = true;
    state->status = kf_log_each_producer(&log, add_producer, state);
}

/* False while it must wait. */
static bool
describe(kf_call_t *call, kf_str_t name, kf_partition_producers_t *result)
{
    state_t    *state = call->state;
    const char *problem = kf_topic_name_problem(name);

    if (!state->listed) {
        *state = (state_t){.call = call, .status = KF_LOG_BUSY};
        result->error_message = kf_str(problem);
        result->error_code =
            kf_find_partition(call, kf_image_topic(call->image, name),
                              result->partition_index, &state->partition);

        if (problem != NULL) {
            result->error_code = KF_INVALID_TOPIC_EXCEPTION;
        }

        if (result->error_code != KF_NONE) {
            return true;
        }

        if (!kf_call_abandoned(call)) {
            state->listed = true;
            kf_call_offload(call, list_producers, true);
            return false;
        }
    }

    state->listed = false;

    if (state->no_memory) {
        kf_call_fail(call, KF_OVER_MEMORY);
        return false;
    }

    if (kf_call_awaits(call, &state->partition.log, &state->partition.rules,
                       &state->status)) {
        return false;
    }

    result->error_code = kf_log_error(state->status);
    result->active_producers = state->producers;

    return true;
}

static void
describe_all(kf_call_t *call)
{
    const kf_describe_producers_request_t *in = call->req->in;
    kf_describe_producers_response_t      *out = call->req->out;

    for (; out->topics.count < in->topics.count; out->topics.count++) {
        const kf_partition_choice_t    *wanted = &in->topics.items[out->topics.count];
        kf_partition_producers_array_t *results =
            &out->topics.items[out->topics.count].partitions;

        for (; results->count < wanted->partition_indexes.count; results->count++) {
            kf_partition_producers_t *result = &results->items[results->count];

            result->partition_index = wanted->partition_indexes.items[results->count];

            if (kf_call_yield(call, KF_PARTITION_COST)
                || !describe(call, wanted->name, result)) {
                return;
            }
        }
    }

    kf_call_reply(call);
}

void
kf_describe_producers(kf_call_t *call, const kf_describe_producers_request_t *in,
                      kf_describe_producers_response_t *out)
{
    if ((call->state = kf_call_alloc(call, 1, sizeof(state_t))) == NULL
        || !KF_RESERVE(call, out->topics, kf_topic_producers, in->topics.count)) {
        return;
    }

    for (int32_t i = 0; i < in->topics.count; i++) {
        out->topics.items[i].name = in->topics.items[i].name;

        if (!KF_RESERVE(call, out->topics.items[i].partitions, kf_partition_producers,
                        in->topics.items[i].partition_indexes.count)) {
            return;
        }
    }

    call->step = describe_all;
    describe_all(call);
}
