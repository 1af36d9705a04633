/* JoinGroup, SyncGroup, Heartbeat and LeaveGroup, as far as they are the same for any
 * group. */

#include "group/asks.h"
#include "group/classic.h"
#include "group/consumer.h"

static kf_error_t
find_group(kf_coordinator_t *c, kf_ask_t *ask, kf_str_t id, kf_group_t **group)
{
    kf_error_t error = kf_status_for(c, ask, id);

    *group = NULL;

    if (id.len == 0) {
        return KF_INVALID_GROUP_ID;
    }

    if (error == KF_NONE && (*group = kf_group_find(c, id)) == NULL) {
        return KF_UNKNOWN_MEMBER_ID;
    }

    return error;
}

/* A static member that restarts has its place already. */
static bool
is_known_instance(const kf_group_t *group, kf_str_t instance_id)
{
    if (group != NULL && group->classic != NULL && instance_id.data != NULL) {
        return kf_map_find(&group->classic->instances, instance_id) != NULL;
    }

    return kf_consumer_find_static(group, instance_id) != NULL;
}

void
kf_ask_join_group(kf_coordinator_t *c, kf_ask_t *ask)
{
    const kf_join_group_request_t *in = ask->in;
    kf_group_t                    *group;
    kf_error_t                     error = find_group(c, ask, in->group_id, &group);

    if (error != KF_INVALID_GROUP_ID
        && (in->session_timeout_ms < c->config->group_min_session_timeout_ms
            || in->session_timeout_ms > c->config->group_max_session_timeout_ms)) {
        error = KF_INVALID_SESSION_TIMEOUT;

    } else if (in->member_id.len == 0 && !is_known_instance(group, in->group_instance_id)
               && (error == KF_NONE || error == KF_UNKNOWN_MEMBER_ID)) {
        error = kf_state_is_full(c, group ? KF_FOR_GROWTH : KF_FOR_NEWCOMER)
                    ? KF_FULL_JOIN_ERROR
                    : KF_NONE;
        group = error ? NULL : kf_group_get(c, in->group_id);
    }

    if (error != KF_NONE || group == NULL) {
        kf_answer(c, ask,
                  &(kf_join_group_response_t){.error_code = error,
                                              .generation_id = -1,
                                              .member_id = in->member_id});
        return;
    }

    /* Whoever comes first to an empty group picks its protocol. */
    if (group->consumer != NULL && group->ops->is_empty(group)) {
        group->ops->erase(c, group);
    }

    group->ops->join(c, group, ask);
}

void
kf_ask_sync_group(kf_coordinator_t *c, kf_ask_t *ask)
{
    const kf_sync_group_request_t *in = ask->in;
    kf_group_t                    *group;
    kf_sync_group_response_t       out = {.error_code =
                                              find_group(c, ask, in->group_id, &group)};

    if (ask->version >= 5
        && (in->protocol_type.data == NULL || in->protocol_name.data == NULL)) {
        out.error_code = KF_INCONSISTENT_GROUP_PROTOCOL;

    } else if (group != NULL) {
        group->ops->sync(c, group, ask);
        return;
    }

    /* The rebalance was not in the log, so the member must join again in any case. */
    if (out.error_code == KF_COORDINATOR_LOAD_IN_PROGRESS) {
        out.error_code = KF_REBALANCE_IN_PROGRESS;
    }

    kf_answer(c, ask, &out);
}

void
kf_ask_heartbeat(kf_coordinator_t *c, kf_ask_t *ask)
{
    const kf_heartbeat_request_t *in = ask->in;
    kf_group_t                   *group;
    kf_heartbeat_response_t       out = {.error_code =
                                             find_group(c, ask, in->group_id, &group)};

    if (group != NULL) {
        out.error_code = group->ops->heartbeat(c, group, in);

    } else if (out.error_code == KF_COORDINATOR_LOAD_IN_PROGRESS) {
        /* No session runs out during a load, and old clients fail on that error. */
        out.error_code = KF_NONE;
    }

    kf_answer(c, ask, &out);
}

void
kf_ask_leave_group(kf_coordinator_t *c, kf_ask_t *ask)
{
    const kf_leave_group_request_t *in = ask->in;
    kf_group_t                     *group;
    kf_leave_group_response_t       out = {.error_code =
                                               find_group(c, ask, in->group_id, &group)};

    if (group == NULL && out.error_code != KF_UNKNOWN_MEMBER_ID) {
        kf_answer(c, ask, &out);
        return;
    }

    KF_SCRATCH(c, out.members, kf_left_member, in->members.count + 1);

    if (ask->version < 3) {
        *KF_PUSH(out.members) =
            (kf_left_member_t){in->member_id, .error_code = out.error_code};
    }

    KF_EACH (member, in->members) {
        *KF_PUSH(out.members) = (kf_left_member_t){
            member->member_id, member->group_instance_id, out.error_code};
    }

    if (group != NULL) {
        group->ops->leave(c, group, out.members);
    }

    out.error_code = KF_NONE;

    if (ask->version < 3) {
        out.error_code = out.members.items->error_code;
    }

    kf_answer(c, ask, &out);
}
