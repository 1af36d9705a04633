/*
 * Which of a session's partitions a Fetch looks at.  One whose reader has all that there
 * is sleeps until its log changes, a request names it, or the session's terms change.
 */

#include <stdlib.h>

#include "broker/fetch.h"
#include "broker/fetch_replicas.h"
#include "node/standing.h"

kf_error_t
kf_fetch_find(const kf_call_t *call, const kf_fetch_entry_t *entry,
              kf_partition_t *partition)
{
    const kf_fetch_request_t *in = call->req->in;
    const kf_topic_t *topic = kf_find_topic(call, entry->topic->name, entry->topic->id);

    if (call->req->version < KF_FIRST_SERVED_FETCH_VERSION) {
        return KF_UNSUPPORTED_VERSION;
    }

    if (entry->topic->refusal != KF_NONE) {
        return entry->topic->refusal;
    }

    if (topic == NULL && entry->topic->name.data == NULL) {
        return KF_UNKNOWN_TOPIC_ID;
    }

    kf_error_t error = kf_find_partition(call, topic, entry->wanted.partition, partition);

    /* A follower comes by the peer port. */
    if (error == KF_NONE && kf_peer_of(call->req->session) < 0
        && (in->replica_id >= 0 || in->replica_state.replica_id >= 0)) {
        return KF_NOT_LEADER_OR_FOLLOWER;
    }

    return error;
}

static void
aim(kf_call_t *call, kf_fetch_part_t *part)
{
    const kf_fetch_entry_t *entry = part->entry;
    kf_partition_t          partition;

    part->preferred = -1;
    part->may_sleep = kf_peer_of(call->req->session) < 0;

    if ((part->refusal = kf_fetch_find(call, entry, &partition)) != KF_NONE) {
        return;
    }

    part->log = partition.log;
    part->traffic = partition.traffic;
    part->cut_off = partition.cut_off;
    part->in_sync = kf_ids_have(
        kf_topic_partition(kf_find_topic(call, entry->topic->name, entry->topic->id),
                           entry->wanted.partition)
            ->isr,
        call->broker->node.options.node_id);

    if (kf_fetch_has_rack(call)) {
        part->preferred = kf_preferred_replica(call, entry, &part->log);
    }
}

static void
check_terms(const kf_call_t *call, kf_fetch_session_t *session)
{
    const kf_fetch_request_t *in = call->req->in;
    kf_fetch_terms_t          terms = {call->image->index,
                                       in->replica_state.replica_epoch,
                                       MAX(in->replica_id, in->replica_state.replica_id),
                                       call->req->version,
                                       in->isolation_level,
                                       kf_lost_peers(&call->broker->node)};

    if (memcmp(&terms, &session->terms, sizeof(terms)) != 0) {
        session->terms = terms;
        kf_fetch_session_rouse(session);
    }
}

/* The arrays that it outgrows add up to less than half of one for the whole session. */
static bool
make_room(kf_call_t *call, kf_fetching_t *state)
{
    size_t all = state->session->count, wanted = 2 * state->session->roster.count + 2;

    state->capacity = wanted > all / 4 ? all : wanted;

    kf_fetch_part_t *items = kf_call_alloc(call, state->capacity, sizeof(*items));

    if (items == NULL) {
        return false;
    }

    if (state->parts.items != NULL) {
        memcpy(items, state->parts.items, state->parts.count * sizeof(*items));
    }

    state->parts.items = items;

    return true;
}

static int
by_turn(const void *left, const void *right)
{
    const kf_fetch_part_t *a = left, *b = right;

    return (a->entry->turn > b->entry->turn) - (a->entry->turn < b->entry->turn);
}

bool
kf_fetch_take_parts(kf_call_t *call, kf_fetching_t *state)
{
    kf_roster_t *roster = &state->session->roster;
    bool         in_order = true;

    if (state->parts.items == NULL) {
        check_terms(call, state->session);
    }

    if ((state->parts.items == NULL || roster->count > state->capacity)
        && !make_room(call, state)) {
        return false;
    }

    while ((size_t) state->parts.count < roster->count) {
        kf_fetch_part_t *part = KF_PUSH(state->parts);

        state->last_taken = state->last_taken ? TAILQ_NEXT(state->last_taken, awake_link)
                                              : TAILQ_FIRST(&roster->awake);
        part->entry = KF_OWNER(state->last_taken, kf_fetch_entry_t, watch);
        in_order &= part == state->parts.items || by_turn(part - 1, part) < 0;
        call->spent += KF_PARTITION_COST;
        aim(call, part);
    }

    if (!in_order) {
        qsort(state->parts.items, state->parts.count, sizeof(kf_fetch_part_t), by_turn);
    }

    return true;
}

/* False if its log has changed since the survey. */
static bool
watch(kf_call_t *call, const kf_fetch_part_t *part)
{
    return kf_node_watch_from(&call->broker->node, &part->entry->watch, part->log.head,
                              part->stamp);
}

void
kf_fetch_park(kf_call_t *call, kf_fetching_t *state)
{
    bool missed = (size_t) state->parts.count < state->session->roster.count;

    KF_EACH (part, state->parts) {
        missed |= !watch(call, part);
    }

    state->session->roster.timer = &call->timer;

    if (missed) {
        kf_timer_yield(&call->timer);
    }
}

void
kf_fetch_lull(kf_call_t *call, const kf_fetch_part_t *part)
{
    if (part->may_sleep && part->at_end && watch(call, part)) {
        kf_watch_sleep(&part->entry->watch);
    }
}
