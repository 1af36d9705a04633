/* JoinGroup in a classic group, and the first half of its rebalance. */

#include <stdio.h>
#include <uuid/uuid.h>

#include "group/classic_members.h"

#define NEW_MEMBER_WAIT_MS 300000 /* its client may have given up, and cannot tell us */
#define MAX_ID_PREFIX      1024

kf_str_t
kf_new_member_id(kf_coordinator_t *c, const kf_ask_t *ask)
{
    const kf_join_group_request_t *in = ask->in;
    kf_str_t prefix = in->group_instance_id.data ? in->group_instance_id : ask->client_id;
    size_t   len = MIN(prefix.len, MAX_ID_PREFIX);
    char    *id = kf_scratch(c, 1, len + 1 + UUID_STR_LEN);

    if (len > 0) {
        memcpy(id, prefix.data, len);
    }

    id[len] = '-';
    uuid_unparse_lower(c->random_id().bytes, id + len + 1);

    return (kf_str_t){id, len + UUID_STR_LEN};
}

static void
refuse(kf_coordinator_t *c, kf_ask_t *ask, kf_error_t error, kf_str_t member_id)
{
    kf_answer(c, ask,
              &(kf_join_group_response_t){
                  .error_code = error, .generation_id = -1, .member_id = member_id});
}

static bool
leads(const kf_classic_t *classic, const kf_classic_member_t *member)
{
    return kf_str_compare(classic->leader, member->entry.key) == 0;
}

/* The current generation, as that member is told of it. */
static kf_join_group_response_t
generation_for(kf_coordinator_t *c, const kf_classic_t *classic,
               const kf_classic_member_t *member)
{
    kf_join_group_response_t out = {.generation_id = classic->generation,
                                    .protocol_type = classic->protocol_type,
                                    .protocol_name = classic->protocol,
                                    .leader = classic->leader,
                                    .member_id = member->entry.key};

    if (leads(classic, member)) {
        KF_SCRATCH(c, out.members, kf_joined_member, classic->members.count);

        KF_MAP_EACH (kf_classic_member_t, other, &classic->members) {
            *KF_PUSH(out.members) =
                (kf_joined_member_t){other->entry.key, other->instance.entry.key,
                                     kf_classic_metadata(other, classic->protocol)};
        }
    }

    return out;
}

static void
answer_join(kf_coordinator_t *c, kf_classic_t *classic, kf_classic_member_t *member,
            const kf_join_group_response_t *out)
{
    kf_answer(c, member->joining, out);
    member->joining = NULL;
    classic->joining_count--;
}

static void
start_phase(kf_coordinator_t *c, kf_group_t *group)
{
    int32_t timeout_ms = 0;

    KF_MAP_EACH (kf_classic_member_t, member, &group->classic->members) {
        timeout_ms = MAX(timeout_ms, member->rebalance_timeout_ms);
    }

    group->classic->phase_ends_ms = c->now_ms + timeout_ms;
    kf_group_wake_at(c, group, group->classic->phase_ends_ms);
}

/* The leader stays if it has joined.  False if nobody has. */
static bool
elect_leader(kf_coordinator_t *c, kf_classic_t *classic)
{
    const kf_classic_member_t *chosen = NULL;

    KF_MAP_EACH (kf_classic_member_t, member, &classic->members) {
        if (member->joining != NULL && leads(classic, member)) {
            return true;
        }

        if (member->joining != NULL
            && (chosen == NULL || member->seniority < chosen->seniority)) {
            chosen = member;
        }
    }

    if (chosen != NULL) {
        kf_state_set(c, &classic->leader, chosen->entry.key);
    }

    return chosen != NULL;
}

void
kf_classic_complete_join(kf_coordinator_t *c, kf_group_t *group)
{
    kf_classic_t *classic = group->classic;

    classic->phase_ends_ms = classic->delay_ends_ms = 0;

    /* A static member keeps its place until its session ends. */
    KF_MAP_EACH (kf_classic_member_t, member, &classic->members) {
        if (member->joining == NULL && member->instance.entry.key.data == NULL) {
            kf_member_remove(c, classic, member, KF_UNKNOWN_MEMBER_ID);
        }
    }

    if (classic->members.count > 0 && !elect_leader(c, classic)) {
        start_phase(c, group);
        return;
    }

    classic->generation = classic->generation == INT32_MAX ? 1 : classic->generation + 1;

    if (classic->members.count == 0) {
        kf_state_set(c, &classic->protocol, KF_NULL_STR);
        kf_state_set(c, &classic->leader, KF_NULL_STR);
        kf_classic_enter(c, classic, KF_CLASSIC_EMPTY);
        kf_classic_save(c, group);
        return;
    }

    kf_state_set(c, &classic->protocol, kf_classic_elect_protocol(classic));
    kf_classic_enter(c, classic, KF_CLASSIC_COMPLETING);
    start_phase(c, group);

    KF_MAP_EACH (kf_classic_member_t, member, &classic->members) {
        if (member->joining != NULL) {
            kf_join_group_response_t out = generation_for(c, classic, member);

            answer_join(c, classic, member, &out);
        }

        kf_member_touch(c, group, member);
        member->is_new = false;
        member->owes_sync = true;
    }
}

void
kf_classic_answer_syncs(kf_coordinator_t *c, kf_group_t *group, kf_error_t error)
{
    kf_classic_t *classic = group->classic;

    KF_MAP_EACH (kf_classic_member_t, member, &classic->members) {
        if (error != KF_NONE && classic->state == KF_CLASSIC_COMPLETING) {
            kf_state_set(c, &member->assignment, KF_NULL_STR);
        }

        kf_sync_group_response_t out = {0, KF_NONE, classic->protocol_type,
                                        classic->protocol, member->assignment};

        if (member->syncing != NULL) {
            kf_answer(c, member->syncing,
                      error ? &(kf_sync_group_response_t){.error_code = error} : &out);
            member->syncing = NULL;
            kf_member_touch(c, group, member);
        }
    }
}

/* Each new member of a new group pushes its first generation back a little. */
static void
delay_first_generation(kf_coordinator_t *c, kf_group_t *group)
{
    group->classic->delay_ends_ms =
        c->now_ms + c->config->group_initial_rebalance_delay_ms;
    kf_group_wake_at(c, group, group->classic->delay_ends_ms);
}

void
kf_classic_reconsider(kf_coordinator_t *c, kf_group_t *group, bool members_changed)
{
    kf_classic_t *classic = group->classic;
    bool          first = classic->state == KF_CLASSIC_EMPTY;

    if (classic->state != KF_CLASSIC_PREPARING) {
        if (!members_changed) {
            return;
        }

        kf_classic_answer_syncs(c, group, KF_REBALANCE_IN_PROGRESS);
        kf_classic_enter(c, classic, KF_CLASSIC_PREPARING);
        start_phase(c, group);

        if (first && c->config->group_initial_rebalance_delay_ms > 0) {
            delay_first_generation(c, group);
        }
    }

    if (classic->delay_ends_ms == 0 && classic->joining_count == classic->members.count
        && (first || classic->invited.count == 0)) {
        kf_classic_complete_join(c, group);
    }
}

void
kf_classic_rebalance(kf_coordinator_t *c, kf_group_t *group)
{
    kf_classic_reconsider(c, group, true);
}

static void
park(kf_coordinator_t *c, kf_classic_t *classic, kf_classic_member_t *member,
     kf_ask_t *ask)
{
    const kf_join_group_request_t *in = ask->in;

    /* An earlier one came over a connection that its client has given up. */
    if (member->joining != NULL) {
        refuse(c, member->joining, KF_REBALANCE_IN_PROGRESS, member->entry.key);
    } else {
        classic->joining_count++;
    }

    member->joining = ask;
    member->unconfirmed = false;
    member->session_timeout_ms = in->session_timeout_ms;
    member->rebalance_timeout_ms =
        ask->version == 0 ? in->session_timeout_ms : MAX(in->rebalance_timeout_ms, 0);
    kf_state_set(c, &member->client_id, ask->client_id);
    kf_state_set(c, &member->client_host, ask->client_host);
    kf_member_set_protocols(c, classic, member, in->protocols);
}

static void
admit(kf_coordinator_t *c, kf_group_t *group, kf_ask_t *ask, kf_str_t id)
{
    const kf_join_group_request_t *in = ask->in;
    kf_classic_t                  *classic = group->classic;
    kf_classic_member_t *member = kf_member_add(c, classic, id, in->group_instance_id);

    if (classic->members.count == 1) {
        kf_state_set(c, &classic->protocol_type, in->protocol_type);
    }

    if (classic->delay_ends_ms != 0) {
        delay_first_generation(c, group);
    }

    park(c, classic, member, ask);
    member->is_new = true;
    member->expires_ms = c->now_ms + NEW_MEMBER_WAIT_MS;
    kf_group_wake_at(c, group, member->expires_ms);
    kf_classic_rebalance(c, group);
}

/* A static member has restarted.  It takes its old place, under a new id. */
static void
replace(kf_coordinator_t *c, kf_group_t *group, kf_ask_t *ask,
        kf_classic_member_t *member, kf_str_t id)
{
    kf_classic_t *classic = group->classic;
    kf_str_t      old_leader = kf_arena_copy(&c->scratch, classic->leader);

    kf_member_dismiss(c, classic, member, KF_FENCED_INSTANCE_ID);

    if (leads(classic, member)) {
        kf_state_set(c, &classic->leader, id);
    }

    kf_map_remove(&classic->members, &member->entry);
    kf_state_set(c, &member->entry.key, id);
    kf_map_add(&classic->members, &member->entry);
    member->is_new = member->owes_sync = false;
    park(c, classic, member, ask);
    kf_member_touch(c, group, member);

    if (classic->state != KF_CLASSIC_STABLE
        || kf_str_compare(kf_classic_elect_protocol(classic), classic->protocol) != 0
        || !kf_classic_save(c, group)) {
        kf_classic_rebalance(c, group);
        return;
    }

    kf_join_group_response_t out = generation_for(c, classic, member);

    /* A leader would assign anew, to no effect.  Old clients cannot be told not to. */
    if (ask->version >= 9) {
        out.skip_assignment = leads(classic, member);
    } else {
        out.leader = old_leader;
        out.members.count = 0;
    }

    answer_join(c, classic, member, &out);
}

static bool
lacks_room(kf_coordinator_t *c, const kf_classic_member_t *member, const kf_ask_t *ask)
{
    const kf_join_group_request_t *in = ask->in;

    return (in->protocols.count > member->protocols.count
            || ask->client_id.len + kf_protocols_bytes(in->protocols)
                   > member->client_id.len + kf_protocols_bytes(member->protocols))
           && kf_state_is_full(c, KF_FOR_WORK);
}

static void
join_anew(kf_coordinator_t *c, kf_group_t *group, kf_ask_t *ask)
{
    const kf_join_group_request_t *in = ask->in;
    kf_classic_t                  *classic = group->classic;
    kf_str_t                       id = kf_new_member_id(c, ask);
    bool                           is_static = in->group_instance_id.data != NULL;
    const kf_instance_t           *instance =
        is_static ? kf_map_find(&classic->instances, in->group_instance_id) : NULL;

    if (instance != NULL && lacks_room(c, instance->member, ask)) {
        refuse(c, ask, KF_FULL_JOIN_ERROR, in->member_id);

    } else if (instance != NULL) {
        replace(c, group, ask, instance->member, id);

    } else if (is_static || ask->version < 4) {
        admit(c, group, ask, id);

    } else {
        /* A client that times out and asks again then does not join twice. */
        kf_invitation_t *invitation = kf_state_alloc(c, 1, sizeof(*invitation));

        invitation->entry.key = kf_state_copy(c, id);
        invitation->expires_ms = c->now_ms + in->session_timeout_ms;
        kf_map_add(&classic->invited, &invitation->entry);
        kf_group_wake_at(c, group, invitation->expires_ms);
        refuse(c, ask, KF_MEMBER_ID_REQUIRED, id);
    }
}

static void
join_again(kf_coordinator_t *c, kf_group_t *group, kf_ask_t *ask)
{
    const kf_join_group_request_t *in = ask->in;
    kf_classic_t                  *classic = group->classic;
    kf_invitation_t     *invitation = kf_map_find(&classic->invited, in->member_id);
    kf_classic_member_t *member;
    kf_error_t           error =
        kf_member_find(classic, in->member_id, in->group_instance_id, &member);
    bool unchanged =
        member != NULL && kf_protocols_equal(member->protocols, in->protocols);

    if (invitation != NULL ? kf_state_is_full(c, KF_FOR_GROWTH)
                           : member != NULL && lacks_room(c, member, ask)) {
        refuse(c, ask, KF_FULL_JOIN_ERROR, in->member_id);

    } else if (invitation != NULL && in->group_instance_id.data == NULL) {
        kf_invitation_remove(c, classic, invitation);
        admit(c, group, ask, in->member_id);

    } else if (member == NULL) {
        const kf_instance_t *instance =
            error == KF_FENCED_INSTANCE_ID
                ? kf_map_find(&classic->instances, in->group_instance_id)
                : NULL;

        /* Fencing is fatal to a client, and this may be the very one that the log missed.
         */
        refuse(c, ask,
               (kf_error_t) (instance && instance->member->unconfirmed
                                 ? KF_UNKNOWN_MEMBER_ID
                                 : error),
               in->member_id);

    } else if (unchanged
               && (classic->state == KF_CLASSIC_COMPLETING
                   || (classic->state == KF_CLASSIC_STABLE && !leads(classic, member)))) {
        /* It missed its answer.  But a leader joins again to ask for a rebalance. */
        kf_join_group_response_t out = generation_for(c, classic, member);

        kf_answer(c, ask, &out);

    } else {
        park(c, classic, member, ask);
        kf_classic_rebalance(c, group);
    }
}

static bool
has_room(const kf_coordinator_t *c, const kf_classic_t *classic,
         const kf_classic_member_t *member)
{
    size_t most = c->config->group_max_size;

    /* In a rebalance the first to join stay, which shrinks a group to a lowered limit. */
    if (classic->state == KF_CLASSIC_PREPARING) {
        return (member != NULL && member->joining != NULL)
               || classic->joining_count < most;
    }

    return member != NULL || classic->members.count < most;
}

static bool
fits_in(const kf_classic_t *classic, const kf_join_group_request_t *in)
{
    if (in->protocols.count > KF_MAX_PROTOCOLS || in->protocol_type.len == 0
        || (classic->state != KF_CLASSIC_EMPTY
            && kf_str_compare(classic->protocol_type, in->protocol_type) != 0)) {
        return false;
    }

    KF_EACH (protocol, in->protocols) {
        if (kf_classic_supports(classic, protocol->name)) {
            return true;
        }
    }

    return false;
}

void
kf_classic_join(kf_coordinator_t *c, kf_group_t *group, kf_ask_t *ask)
{
    const kf_join_group_request_t *in = ask->in;

    if (group->classic == NULL) {
        kf_classic_new(c, group);
        kf_classic_save(c, group);
    }

    kf_classic_t        *classic = group->classic;
    kf_classic_member_t *member = kf_map_find(&classic->members, in->member_id);

    if (!has_room(c, classic, member)) {
        refuse(c, ask, KF_GROUP_MAX_SIZE_REACHED, KF_NULL_STR);

        if (member != NULL) {
            kf_member_remove(c, classic, member, KF_GROUP_MAX_SIZE_REACHED);
            kf_classic_rebalance(c, group);
        }

    } else if (!fits_in(classic, in)) {
        refuse(c, ask, KF_INCONSISTENT_GROUP_PROTOCOL, in->member_id);

    } else if (in->member_id.len == 0) {
        join_anew(c, group, ask);

    } else {
        join_again(c, group, ask);
    }
}
