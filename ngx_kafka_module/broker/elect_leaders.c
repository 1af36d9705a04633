#include "broker/catch_up.h"

enum {
    PREFERRED,
    UNCLEAN
};

/* An election for each result, in their order.  They go in commands of a bounded size. */
typedef struct {
    kf_election_array_t elections;
    int32_t             answered;
    int32_t             topic, partition; /* the result of the next answer */
} state_t;

static void ask(kf_call_t *call);

static int32_t
next_batch(const state_t *state)
{
    return MIN(state->elections.count - state->answered, KF_MAX_PARTITIONS_PER_COMMAND);
}

static void
note_verdict(kf_elect_leaders_response_t *out, state_t *state, kf_verdict_t verdict)
{
    kf_elected_topic_t *topics = out->replica_election_results.items;

    while (state->partition == topics[state->topic].partition_result.count) {
        state->topic++;
        state->partition = 0;
    }

    kf_elected_partition_t *result =
        &topics[state->topic].partition_result.items[state->partition++];

    result->error_code = verdict.error_code;
    result->error_message = verdict.message;
    state->answered++;
}

static void
take_verdicts(kf_call_t *call)
{
    kf_elect_leaders_response_t *out = call->req->out;
    const kf_outcome_t          *outcome = kf_call_outcome(call);
    state_t                     *state = call->state;

    if (outcome == NULL) {
        return;
    }

    int32_t count = outcome->error_code ? state->elections.count - state->answered
                                        : next_batch(state);

    for (int32_t i = 0; i < count; i++) {
        note_verdict(out, state, kf_outcome_verdict(outcome, i));
    }

    out->error_code = outcome->error_code;
    ask(call);
}

static void
ask(kf_call_t *call)
{
    const kf_elect_leaders_request_t *in = call->req->in;
    const state_t                    *state = call->state;
    kf_command_t                      command = {
                             .elections = {.items = state->elections.items + state->answered,
                                           .count = next_batch(state)}};

    if (command.elections.count > 0) {
        kf_call_command(call, &command, in->timeout_ms, take_verdicts);
    } else {
        kf_call_reply(call);
    }
}

/* Adds a topic to the reply, with room for that many results.  NULL ends the call. */
static kf_elected_topic_t *
add_topic(kf_call_t *call, kf_str_t name, int32_t count)
{
    kf_elect_leaders_response_t *out = call->req->out;
    kf_elected_topic_t          *topic = KF_PUSH(out->replica_election_results);

    topic->topic = name;

    return KF_RESERVE(call, topic->partition_result, kf_elected_partition, count) ? topic
                                                                                  : NULL;
}

static void
add_election(kf_call_t *call, kf_elected_topic_t *results, const kf_topic_t *topic,
             int32_t index)
{
    const kf_elect_leaders_request_t *in = call->req->in;
    state_t                          *state = call->state;

    KF_PUSH(results->partition_result)->partition_id = index;
    *KF_PUSH(state->elections) =
        (kf_election_t){topic ? topic->record->id : (kf_uuid_t){{0}}, index,
                        in->election_type == UNCLEAN};
}

static int32_t
count_needed(const kf_topic_t *topic, bool unclean)
{
    int32_t count = 0;

    KF_EACH (partition, topic->record->partitions) {
        count += kf_election_is_needed(partition, unclean);
    }

    return count;
}

/* Every topic, with only those partitions that need the election. */
static bool
list_all(kf_call_t *call, bool unclean, kf_elect_leaders_response_t *out, state_t *state)
{
    int32_t count = 0;

    KF_EACH (topic, call->image->topics) {
        count += count_needed(topic, unclean);
    }

    if (!KF_RESERVE(call, state->elections, kf_election, count)
        || !KF_RESERVE(call, out->replica_election_results, kf_elected_topic,
                       call->image->topics.count)) {
        return false;
    }

    KF_EACH (topic, call->image->topics) {
        /* The reply outlives this image. */
        kf_str_t            name = kf_arena_copy(&call->req->arena, topic->record->name);
        kf_elected_topic_t *results = add_topic(call, name, count_needed(topic, unclean));

        if (results == NULL) {
            return false;
        }

        if (name.data == NULL) {
            kf_call_fail(call, KF_OVER_MEMORY);
            return false;
        }

        for (int32_t i = 0; i < topic->record->partitions.count; i++) {
            if (kf_election_is_needed(kf_topic_partition(topic, i), unclean)) {
                add_election(call, results, topic, i);
            }
        }
    }

    return true;
}

static bool
list_named(kf_call_t *call, kf_log_dir_query_array_t named,
           kf_elect_leaders_response_t *out, state_t *state)
{
    size_t count = 0;

    KF_EACH (wanted, named) {
        count += wanted->partitions.count;
    }

    if (!KF_RESERVE(call, state->elections, kf_election, count)
        || !KF_RESERVE(call, out->replica_election_results, kf_elected_topic,
                       named.count)) {
        return false;
    }

    KF_EACH (wanted, named) {
        const kf_topic_t   *topic = kf_image_topic(call->image, wanted->topic);
        kf_elected_topic_t *results =
            add_topic(call, wanted->topic, wanted->partitions.count);

        if (results == NULL) {
            return false;
        }

        KF_EACH (index, wanted->partitions) {
            add_election(call, results, topic, *index);
        }
    }

    return true;
}

void
kf_elect_leaders(kf_call_t *call, const kf_elect_leaders_request_t *in,
                 kf_elect_leaders_response_t *out)
{
    bool     known = in->election_type == PREFERRED || in->election_type == UNCLEAN;
    state_t *state;

    if (!kf_call_catch_up(call)
        || (state = call->state = kf_call_alloc(call, 1, sizeof(*state))) == NULL
        || !(in->topic_partitions.is_null && known
                 ? list_all(call, in->election_type == UNCLEAN, out, state)
                 : list_named(call, in->topic_partitions, out, state))) {
        return;
    }

    out->error_code = known ? KF_NONE : KF_INVALID_REQUEST;

    while (!known && state->answered < state->elections.count) {
        note_verdict(out, state,
                     kf_refusal(KF_INVALID_REQUEST, "the election's type is unknown"));
    }

    call->spent += call->req->arena.used;
    ask(call);
}
