#include <stdlib.h>
#include <sys/stat.h>

#include "broker/partition.h"
#include "broker/repeats.h"
#include "storage/replica.h"
#include "storage/transactions.h"

#define DEBUGGING_REPLICA (-2) /* a tool that asks a follower */

enum {
    LATEST = -1,
    EARLIEST = -2,
    LARGEST_TIMESTAMP = -3,
    EARLIEST_LOCAL = -4,
    LATEST_TIERED = -5,
    EARLIEST_PENDING_UPLOAD = -6
};

/* The first version that knows each of them. */
static const int16_t known_since[] = {
    [-LARGEST_TIMESTAMP] = 7,
    [-EARLIEST_LOCAL] = 8,
    [-LATEST_TIERED] = 9,
    [-EARLIEST_PENDING_UPLOAD] = 11,
};

typedef struct {
    kf_str_t                           topic;
    const kf_list_offsets_partition_t *wanted;
    kf_listed_partition_t             *result;
} query_t;

typedef struct {
    KF_ARRAY_OF(query_t) queries;
    int32_t next;

    /* The query in hand.  A thread fills in the last three. */
    kf_partition_t  partition;
    kf_view_t       view;
    bool            searched;
    kf_log_status_t status;
    kf_found_t      found;
    int64_t        *old_offsets; /* version 0, from malloc */
    size_t          old_count;
} state_t;

static const kf_list_offsets_partition_t *
wanted_now(const state_t *state)
{
    return state->queries.items[state->next].wanted;
}

static void
search_by_time(kf_call_t *call)
{
    state_t *state = call->state;
    int64_t  timestamp = wanted_now(state)->timestamp;

    state->partition.log.may_block = true;
    state->status = kf_log_find_timestamp(
        &state->partition.log, &state->partition.rules,
        timestamp == LARGEST_TIMESTAMP ? KF_LARGEST_TIMESTAMP : timestamp,
        KF_MAX_INFLATED_BYTES, &state->found);
    state->searched = true;
}

static bool
add_old_offset(state_t *state, int64_t offset)
{
    if ((int64_t) state->old_count >= wanted_now(state)->max_num_offsets) {
        return false;
    }

    int64_t *offsets =
        reallocarray(state->old_offsets, state->old_count + 1, sizeof(offset));

    if (offsets != NULL) {
        state->old_offsets = offsets;
        state->old_offsets[state->old_count++] = offset;
    }

    return offsets != NULL;
}

static bool
add_old_segment(void *context, const kf_segment_t *segment)
{
    state_t     *state = context;
    int64_t      timestamp = wanted_now(state)->timestamp;
    kf_handle_t *handle;
    struct stat  about;
    int          fd;

    if (timestamp >= 0 && state->old_count == 0) {
        int64_t modified_ms = state->partition.rules.now_ms;

        if (segment->size > 0
            && kf_log_open_slice(&state->partition.log, &state->view,
                                 &(kf_slice_t){.segment = segment->base_offset}, &handle,
                                 &fd)
                   == KF_LOG_OK) {
            if (fstat(fd, &about) == 0) {
                modified_ms =
                    about.st_mtim.tv_sec * 1000 + about.st_mtim.tv_nsec / 1000000;
            }

            kf_handle_put(handle);
        }

        if (modified_ms > timestamp) {
            return true;
        }
    }

    int64_t start = MAX(segment->base_offset, state->view.log_start_offset);

    return add_old_offset(state, MIN(start, state->view.high_watermark.offset))
           && start > state->view.log_start_offset;
}

/* Version 0 lists where segments begin, newest first, by the time of their last write. */
static void
search_old_style(kf_call_t *call)
{
    state_t *state = call->state;
    int64_t  timestamp = wanted_now(state)->timestamp;

    state->partition.log.may_block = true;
    state->searched = true;
    state->status = KF_LOG_OK;
    state->old_count = 0;

    if (timestamp == EARLIEST) {
        add_old_offset(state, state->view.log_start_offset);
        return;
    }

    if (state->view.active.size > 0
        && (timestamp == LATEST || timestamp >= state->partition.rules.now_ms)) {
        add_old_offset(state, state->view.high_watermark.offset);
    }

    state->status =
        kf_log_each_segment(&state->partition.log, &state->view, add_old_segment, state);
}

static kf_log_status_t
find_bound(state_t *state, int64_t timestamp)
{
    state->found = (kf_found_t){-1, KF_NO_TIMESTAMP, -1};

    switch (timestamp) {
    case LATEST:
        state->found.offset = state->view.high_watermark.offset;
        state->found.leader_epoch = state->view.leader_epoch;
        return KF_LOG_OK;
    case EARLIEST:
    case EARLIEST_LOCAL:
        state->found.offset = state->view.log_start_offset;
        return kf_log_epoch_at(&state->partition.log, &state->view, state->found.offset,
                               &state->found.leader_epoch);
    default:
        return KF_LOG_OK; /* nothing is tiered */
    }
}

static bool
fill_in(kf_call_t *call, state_t *state, kf_listed_partition_t *result)
{
    int64_t *offsets = kf_call_alloc(call, state->old_count, sizeof(*offsets));

    for (size_t i = 0; offsets != NULL && i < state->old_count; i++) {
        result->old_style_offsets.items = offsets;
        *KF_PUSH(result->old_style_offsets) = state->old_offsets[i];
    }

    result->offset = state->found.offset;
    result->timestamp = state->found.timestamp;
    result->leader_epoch = state->found.leader_epoch;

    return offsets != NULL;
}

static kf_error_t
check_role(const kf_call_t *call, const kf_view_t *view,
           const kf_list_offsets_partition_t *wanted)
{
    const kf_list_offsets_request_t *in = call->req->in;

    return (in->replica_id == DEBUGGING_REPLICA
                ? kf_check_leader_epoch
                : kf_check_leader)(view, wanted->current_leader_epoch);
}

static void
hide_unstable(state_t *state, int64_t timestamp)
{
    int64_t stable_offset = kf_view_stable_offset(&state->view);

    if (timestamp == LATEST) {
        state->found.offset = stable_offset;

    } else if ((timestamp >= 0 || timestamp == LARGEST_TIMESTAMP)
               && state->found.offset >= stable_offset) {
        state->found = (kf_found_t){-1, KF_NO_TIMESTAMP, -1};
    }
}

/* What a leader has not found below its high watermark may lie just above. */
static bool
rests_on_the_end(const kf_call_t *call, const state_t *state, int64_t timestamp)
{
    return state->view.role == KF_LOG_LEADER
           && (timestamp == LATEST || timestamp == LARGEST_TIMESTAMP
               || (timestamp >= 0
                   && (call->req->version == 0 || state->found.offset < 0)));
}

static kf_error_t
check_end(const kf_call_t *call, const state_t *state, const query_t *query)
{
    if (!kf_view_watermark_is_current(&state->view)) {
        return call->req->version >= 5 ? KF_OFFSET_NOT_AVAILABLE
                                       : KF_LEADER_NOT_AVAILABLE;
    }

    return kf_may_be_deposed(call, kf_image_topic(call->image, query->topic),
                             query->wanted->partition_index)
               ? KF_NOT_LEADER_OR_FOLLOWER
               : KF_NONE;
}

/* False while it waits, or if it has ended the call. */
static bool
look_up(kf_call_t *call, state_t *state, const query_t *query)
{
    const kf_list_offsets_partition_t *wanted = query->wanted;
    kf_error_t                        *error = &query->result->error_code;
    kf_partition_t                    *partition = &state->partition;

    if (!state->searched) {
        *error = kf_find_partition(call, kf_image_topic(call->image, query->topic),
                                   wanted->partition_index, partition);

        if (*error != KF_NONE) {
            return true;
        }

        state->status = kf_log_view(&partition->log, &state->view);
    }

    if (!state->searched && state->status == KF_LOG_OK) {
        if ((*error = check_role(call, &state->view, wanted)) != KF_NONE) {
            return true;
        }

        if (call->req->version == 0 || wanted->timestamp >= 0
            || wanted->timestamp == LARGEST_TIMESTAMP) {
            kf_call_offload(
                call, call->req->version == 0 ? search_old_style : search_by_time, true);
            return false;
        }

        state->status = find_bound(state, wanted->timestamp);
    }

    state->searched = false;
    partition->log.may_block = false;

    if (kf_call_awaits(call, &partition->log, &partition->rules, &state->status)) {
        return false;
    }

    if (state->status == KF_LOG_OK
        && ((const kf_list_offsets_request_t *) call->req->in)->isolation_level != 0) {
        hide_unstable(state, wanted->timestamp);
    }

    if ((*error = kf_log_error(state->status)) == KF_NONE
        && rests_on_the_end(call, state, wanted->timestamp)) {
        *error = check_end(call, state, query);
    }

    return *error != KF_NONE || fill_in(call, state, query->result);
}

static void
answer_all(kf_call_t *call)
{
    state_t *state = call->state;

    for (; state->next < state->queries.count; state->next++) {
        const query_t *query = &state->queries.items[state->next];

        if (kf_call_abandoned(call)) {
            query->result->error_code = KF_NOT_LEADER_OR_FOLLOWER;

        } else if (kf_call_yield(call, KF_PARTITION_COST)
                   || !look_up(call, state, query)) {
            return;
        }
    }

    kf_call_reply(call);
}

static void
clean_up(kf_call_t *call)
{
    free(((state_t *) call->state)->old_offsets);
}

static kf_mention_t *
find_repeats(kf_call_t *call, const kf_list_offsets_request_t *in, size_t count)
{
    kf_mention_t *mentions = kf_call_alloc(call, count, sizeof(*mentions)),
                 *next = mentions;

    if (mentions == NULL) {
        return NULL;
    }

    KF_EACH (topic, in->topics) {
        KF_EACH (wanted, topic->partitions) {
            *next++ =
                (kf_mention_t){.name = topic->name, .number = wanted->partition_index};
        }
    }

    return kf_mark_repeats(call, mentions, count) ? mentions : NULL;
}

void
kf_list_offsets(kf_call_t *call, const kf_list_offsets_request_t *in,
                kf_list_offsets_response_t *out)
{
    state_t      *state = call->state = kf_call_alloc(call, 1, sizeof(*state));
    size_t        count = 0;
    kf_mention_t *mention;

    KF_EACH (topic, in->topics) {
        count += topic->partitions.count;
    }

    if (state == NULL || (mention = find_repeats(call, in, count)) == NULL
        || (state->queries.items = kf_call_alloc(call, count, sizeof(query_t))) == NULL
        || !KF_RESERVE(call, out->topics, kf_listed_topic, in->topics.count)) {
        return;
    }

    KF_EACH (topic, in->topics) {
        kf_listed_topic_t *listed = KF_PUSH(out->topics);

        listed->name = topic->name;

        if (!KF_RESERVE(call, listed->partitions, kf_listed_partition,
                        topic->partitions.count)) {
            return;
        }

        KF_EACH (wanted, topic->partitions) {
            kf_listed_partition_t *result = KF_PUSH(listed->partitions);

            result->partition_index = wanted->partition_index;

            if (mention++->repeated && call->req->version > 0) {
                result->error_code = KF_INVALID_REQUEST;

            } else if (wanted->timestamp < EARLIEST_PENDING_UPLOAD
                       || (wanted->timestamp < 0
                           && call->req->version < known_since[-wanted->timestamp])) {
                result->error_code = KF_UNSUPPORTED_VERSION;

            } else {
                *KF_PUSH(state->queries) = (query_t){topic->name, wanted, result};
            }
        }
    }

    call->clean_up = clean_up;
    call->step = answer_all;
    answer_all(call);
}
