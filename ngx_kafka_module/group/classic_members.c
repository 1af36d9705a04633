#include "group/classic_members.h"

typedef struct {
    kf_entry_t entry; /* by the protocol's name */
    size_t     count;
} supporters_t;

kf_classic_t *
kf_classic_new(kf_coordinator_t *c, kf_group_t *group)
{
    group->classic = kf_state_alloc(c, 1, sizeof(kf_classic_t));
    group->classic->state_since_ms = c->wall_ms;
    group->classic->subscribed_event = -1;

    return group->classic;
}

void
kf_classic_enter(kf_coordinator_t *c, kf_classic_t *classic, kf_classic_state_t state)
{
    classic->state = state;
    classic->state_since_ms = c->wall_ms;
}

const kf_join_protocol_t *
kf_protocol_find(kf_join_protocol_array_t protocols, kf_str_t name)
{
    KF_EACH (protocol, protocols) {
        if (kf_str_compare(protocol->name, name) == 0) {
            return protocol;
        }
    }

    return NULL;
}

bool
kf_protocols_equal(kf_join_protocol_array_t a, kf_join_protocol_array_t b)
{
    bool same = a.count == b.count;

    for (int32_t i = 0; same && i < a.count; i++) {
        same = kf_str_compare(a.items[i].name, b.items[i].name) == 0
               && kf_str_compare(a.items[i].metadata, b.items[i].metadata) == 0;
    }

    return same;
}

size_t
kf_protocols_bytes(kf_join_protocol_array_t protocols)
{
    size_t bytes = 0;

    KF_EACH (protocol, protocols) {
        bytes += protocol->name.len + protocol->metadata.len;
    }

    return bytes;
}

kf_str_t
kf_classic_metadata(const kf_classic_member_t *member, kf_str_t protocol)
{
    const kf_join_protocol_t *own = kf_protocol_find(member->protocols, protocol);

    return own ? own->metadata : kf_str("");
}

void
kf_member_set_protocols(kf_coordinator_t *c, kf_classic_t *classic,
                        kf_classic_member_t *member, kf_join_protocol_array_t protocols)
{
    kf_join_protocol_array_t old = member->protocols;

    member->protocols = (kf_join_protocol_array_t){
        .items = protocols.count ? kf_state_alloc(c, protocols.count, sizeof(*old.items))
                                 : NULL};

    KF_EACH (protocol, protocols) {
        supporters_t *supporters = kf_map_find(&classic->supporters, protocol->name);

        /* A name counts once. */
        if (kf_protocol_find(protocols, protocol->name) != protocol) {
            continue;
        }

        if (supporters == NULL) {
            supporters = kf_state_alloc(c, 1, sizeof(*supporters));
            supporters->entry.key = kf_state_copy(c, protocol->name);
            kf_map_add(&classic->supporters, &supporters->entry);
        }

        /* Shared now, but a join or an upgrade may give each member its own. */
        kf_state_charge(c, member->protocols.items, protocol->name.len);
        supporters->count++;
        *KF_PUSH(member->protocols) = (kf_join_protocol_t){
            supporters->entry.key, kf_state_copy(c, protocol->metadata)};
    }

    KF_EACH (protocol, old) {
        supporters_t *supporters = kf_map_find(&classic->supporters, protocol->name);

        kf_state_free(c, protocol->metadata.data);

        if (--supporters->count == 0) {
            kf_map_remove(&classic->supporters, &supporters->entry);
            kf_state_free(c, supporters->entry.key.data);
            kf_state_free(c, supporters);
        }
    }

    kf_state_free(c, old.items);
}

bool
kf_classic_supports(const kf_classic_t *classic, kf_str_t protocol)
{
    const supporters_t *supporters = kf_map_find(&classic->supporters, protocol);

    return (supporters ? supporters->count : 0) == classic->members.count;
}

kf_str_t
kf_classic_elect_protocol(const kf_classic_t *classic)
{
    /* The candidates are among any one member's protocols, and a name has one address. */
    kf_join_protocol_array_t ballot =
        ((kf_classic_member_t *) kf_map_first(&classic->members))->protocols;
    size_t  votes[KF_MAX_PROTOCOLS] = {0};
    int32_t winner = 0;

    KF_MAP_EACH (kf_classic_member_t, member, &classic->members) {
        KF_EACH (protocol, member->protocols) {
            if (!kf_classic_supports(classic, protocol->name)) {
                continue;
            }

            for (int32_t i = 0; i < ballot.count; i++) {
                votes[i] += ballot.items[i].name.data == protocol->name.data;
                winner = votes[i] > votes[winner] ? i : winner;
            }

            break;
        }
    }

    return ballot.items[winner].name;
}

kf_classic_member_t *
kf_member_add(kf_coordinator_t *c, kf_classic_t *classic, kf_str_t id,
              kf_str_t instance_id)
{
    kf_classic_member_t *member = kf_state_alloc(c, 1, sizeof(*member));

    member->entry.key = kf_state_copy(c, id);
    member->instance = (kf_instance_t){{.key = kf_state_copy(c, instance_id)}, member};
    member->seniority = classic->joins++;
    kf_map_add(&classic->members, &member->entry);

    if (instance_id.data != NULL) {
        kf_map_add(&classic->instances, &member->instance.entry);
    }

    return member;
}

void
kf_member_dismiss(kf_coordinator_t *c, kf_classic_t *classic, kf_classic_member_t *member,
                  kf_error_t error)
{
    if (member->joining != NULL) {
        kf_answer(c, member->joining,
                  &(kf_join_group_response_t){.error_code = error,
                                              .generation_id = -1,
                                              .member_id = error == KF_UNKNOWN_MEMBER_ID
                                                               ? KF_NULL_STR
                                                               : member->entry.key});
        classic->joining_count--;
    }

    if (member->syncing != NULL) {
        kf_answer(c, member->syncing, &(kf_sync_group_response_t){.error_code = error});
    }

    member->joining = member->syncing = NULL;
}

void
kf_member_remove(kf_coordinator_t *c, kf_classic_t *classic, kf_classic_member_t *member,
                 kf_error_t error)
{
    kf_member_dismiss(c, classic, member, error);
    kf_member_set_protocols(c, classic, member, (kf_join_protocol_array_t){0});
    kf_map_remove(&classic->members, &member->entry);

    if (member->instance.entry.key.data != NULL) {
        kf_map_remove(&classic->instances, &member->instance.entry);
    }

    kf_state_free(c, member->entry.key.data);
    kf_state_free(c, member->instance.entry.key.data);
    kf_state_free(c, member->client_id.data);
    kf_state_free(c, member->client_host.data);
    kf_state_free(c, member->assignment.data);
    kf_state_free(c, member);
}

void
kf_member_touch(kf_coordinator_t *c, kf_group_t *group, kf_classic_member_t *member)
{
    member->expires_ms = c->now_ms + member->session_timeout_ms;
    kf_group_wake_at(c, group, member->expires_ms);
}

kf_error_t
kf_member_find(const kf_classic_t *classic, kf_str_t id, kf_str_t instance_id,
               kf_classic_member_t **member)
{
    *member = classic ? kf_map_find(&classic->members, id) : NULL;

    if (classic != NULL && instance_id.data != NULL) {
        const kf_instance_t *instance = kf_map_find(&classic->instances, instance_id);

        if (instance == NULL || instance->member != *member) {
            *member = NULL;
            return instance ? KF_FENCED_INSTANCE_ID : KF_UNKNOWN_MEMBER_ID;
        }
    }

    return *member ? KF_NONE : KF_UNKNOWN_MEMBER_ID;
}

void
kf_invitation_remove(kf_coordinator_t *c, kf_classic_t *classic,
                     kf_invitation_t *invitation)
{
    kf_map_remove(&classic->invited, &invitation->entry);
    kf_state_free(c, invitation->entry.key.data);
    kf_state_free(c, invitation);
}

void
kf_classic_release(kf_coordinator_t *c, kf_group_t *group, kf_error_t error)
{
    kf_classic_t *classic = group->classic;

    if (classic == NULL) {
        return;
    }

    KF_MAP_EACH (kf_classic_member_t, member, &classic->members) {
        kf_member_remove(c, classic, member, error);
    }

    KF_MAP_EACH (kf_invitation_t, invitation, &classic->invited) {
        kf_invitation_remove(c, classic, invitation);
    }

    kf_state_free(c, classic->protocol_type.data);
    kf_state_free(c, classic->protocol.data);
    kf_state_free(c, classic->leader.data);
    kf_state_free(c, classic);
    group->classic = NULL;
}

bool
kf_classic_value_fits(const kf_classic_value_t *value)
{
    size_t bytes = 0;

    KF_EACH (member, value->members) {
        bytes += member->member_id.len + member->group_instance_id.len
                 + member->client_id.len + member->subscription.len
                 + member->assignment.len;
    }

    return bytes <= KF_MAX_RECORD_BYTES;
}

bool
kf_classic_save(kf_coordinator_t *c, const kf_group_t *group)
{
    const kf_classic_t *classic = group->classic;
    kf_classic_value_t  value = {classic->protocol_type, classic->generation,
                                 classic->protocol, classic->leader,
                                 .current_state_timestamp = classic->state_since_ms};

    KF_SCRATCH(c, value.members, kf_classic_member_value, classic->members.count);

    KF_MAP_EACH (kf_classic_member_t, member, &classic->members) {
        kf_str_t subscription = kf_classic_metadata(member, classic->protocol);

        *KF_PUSH(value.members) =
            (kf_classic_member_value_t){member->entry.key,
                                        member->instance.entry.key,
                                        member->client_id,
                                        member->client_host,
                                        member->rebalance_timeout_ms,
                                        member->session_timeout_ms,
                                        subscription,
                                        member->assignment};
    }

    if (!kf_classic_value_fits(&value)) {
        return false;
    }

    kf_record_write(c, &kf_classic_record, &(kf_group_key_t){group->entry.key}, &value);

    return true;
}

static void
apply(kf_coordinator_t *c, const void *key, const void *value_struct)
{
    const kf_classic_value_t *value = value_struct;
    kf_str_t                  id = ((const kf_group_key_t *) key)->group;
    kf_group_t               *group = value ? kf_group_get(c, id) : kf_group_find(c, id);

    if (group == NULL || (value == NULL && group->consumer != NULL)) {
        return;
    }

    group->ops->release(c, group, KF_REBALANCE_IN_PROGRESS);

    if (value == NULL) {
        return;
    }

    kf_classic_t *classic = kf_classic_new(c, group);

    classic->state = value->members.count > 0 ? KF_CLASSIC_STABLE : KF_CLASSIC_EMPTY;
    classic->state_since_ms = value->current_state_timestamp;
    classic->generation = value->generation;
    classic->protocol_type = kf_state_copy(c, value->protocol_type);
    classic->protocol = kf_state_copy(c, value->protocol);
    classic->leader = kf_state_copy(c, value->leader);

    KF_EACH (saved, value->members) {
        kf_classic_member_t *member =
            kf_member_add(c, classic, saved->member_id, saved->group_instance_id);
        kf_join_protocol_t protocol = {
            value->protocol.data ? value->protocol : kf_str(""), saved->subscription};

        member->unconfirmed = true;
        member->client_id = kf_state_copy(c, saved->client_id);
        member->client_host = kf_state_copy(c, saved->client_host);
        member->session_timeout_ms = saved->session_timeout;
        member->rebalance_timeout_ms = saved->rebalance_timeout < 0
                                           ? saved->session_timeout
                                           : saved->rebalance_timeout;
        member->assignment = kf_state_copy(c, saved->assignment);
        kf_member_set_protocols(
            c, classic, member,
            (kf_join_protocol_array_t){.items = &protocol, .count = 1});
    }
}

const kf_record_kind_t kf_classic_record = {.type = 2,
                                            &kf_group_key_schema,
                                            &kf_classic_value_schema,
                                            .version = 3,
                                            .flexible_since = 4,
                                            apply};
