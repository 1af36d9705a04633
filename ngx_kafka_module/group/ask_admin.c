/* ListGroups, DescribeGroups and DeleteGroups. */

#include <ctype.h>
#include <strings.h>

#include "group/asks.h"
#include "group/classic.h"

#define MAX_FILTER_WORDS 64 /* several times all the states and types that there are */

static bool
passes(kf_string_array_t filter, const char *word)
{
    for (int32_t i = 0; i < MIN(filter.count, MAX_FILTER_WORDS); i++) {
        kf_str_t wanted = filter.items[i];

        while (wanted.len > 0 && isspace((unsigned char) wanted.data[0])) {
            wanted = (kf_str_t){wanted.data + 1, wanted.len - 1};
        }

        while (wanted.len > 0 && isspace((unsigned char) wanted.data[wanted.len - 1])) {
            wanted.len--;
        }

        if (wanted.len == strlen(word)
            && strncasecmp(wanted.data, word, wanted.len) == 0) {
            return true;
        }
    }

    return filter.count == 0;
}

void
kf_ask_list_groups(kf_coordinator_t *c, kf_ask_t *ask)
{
    const kf_list_groups_request_t *in = ask->in;
    kf_list_groups_response_t       out = {.error_code = kf_status_of_all(c, ask)};

    KF_SCRATCH(c, out.groups, kf_listed_group, c->ids.count);

    KF_MAP_EACH (kf_group_t, group, &c->ids) {
        const char *state = group->ops->state(group);

        if (out.error_code == KF_NONE && passes(in->states_filter, state)
            && passes(in->types_filter, group->ops->type)) {
            *KF_PUSH(out.groups) =
                (kf_listed_group_t){group->entry.key, group->ops->protocol_type(group),
                                    kf_str(state), kf_str(group->ops->type)};
        }
    }

    kf_answer(c, ask, &out);
}

static void
describe_members(kf_coordinator_t *c, const kf_classic_t *classic,
                 kf_described_group_t *result)
{
    bool stable = classic->state == KF_CLASSIC_STABLE;

    result->protocol_data = stable ? classic->protocol : KF_NULL_STR;
    KF_SCRATCH(c, result->members, kf_described_member, classic->members.count);

    KF_MAP_EACH (kf_classic_member_t, member, &classic->members) {
        *KF_PUSH(result->members) = (kf_described_member_t){
            member->entry.key,
            member->instance.entry.key,
            member->client_id,
            member->client_host,
            stable ? kf_classic_metadata(member, classic->protocol) : KF_NULL_STR,
            member->assignment};
    }
}

static void
describe(kf_coordinator_t *c, kf_ask_t *ask, kf_described_group_t *result)
{
    const kf_describe_groups_request_t *in = ask->in;

    if ((result->error_code = kf_status_for(c, ask, result->group_id)) != KF_NONE) {
        return;
    }

    const kf_group_t *group = kf_group_find(c, result->group_id);
    bool              classic = group != NULL && group->consumer == NULL;

    result->group_state = kf_str(classic ? group->ops->state(group) : "Dead");

    if (!classic && ask->version >= 6) {
        result->error_code = KF_GROUP_ID_NOT_FOUND;
        result->error_message =
            kf_str(group ? "the group uses the consumer protocol, not the classic one"
                         : "there is no such group");
        return;
    }

    if (in->include_authorized_operations) {
        result->authorized_operations = KF_ALL_GROUP_OPERATIONS;
    }

    if (classic && group->classic != NULL) {
        result->protocol_type = group->classic->protocol_type;
        describe_members(c, group->classic, result);
    }
}

void
kf_ask_describe_groups(kf_coordinator_t *c, kf_ask_t *ask)
{
    const kf_describe_groups_request_t *in = ask->in;
    kf_describe_groups_response_t       out = {0};

    KF_SCRATCH(c, out.groups, kf_described_group, in->groups.count);

    KF_EACH (id, in->groups) {
        kf_described_group_t *result = KF_PUSH(out.groups);

        if (kf_scratch_is_full(c)) {
            kf_answer(c, ask, NULL);
            return;
        }

        result->group_id = *id;
        describe(c, ask, result);
    }

    kf_answer(c, ask, &out);
}

static kf_error_t
delete_group(kf_coordinator_t *c, kf_ask_t *ask, kf_str_t id)
{
    kf_error_t  error = kf_status_for(c, ask, id);
    kf_group_t *group = kf_group_find(c, id);

    if (error != KF_NONE) {
        return error;
    }

    if (group == NULL || !group->ops->is_empty(group)) {
        return group ? KF_NON_EMPTY_GROUP : KF_GROUP_ID_NOT_FOUND;
    }

    kf_group_delete(c, group);

    return KF_NONE;
}

void
kf_ask_delete_groups(kf_coordinator_t *c, kf_ask_t *ask)
{
    const kf_delete_groups_request_t *in = ask->in;
    kf_delete_groups_response_t       out = {0};
    kf_entry_t *entries = kf_scratch(c, in->groups_names.count, sizeof(*entries));
    kf_map_t    seen = {0};

    KF_SCRATCH(c, out.results, kf_deleted_group, in->groups_names.count);

    KF_EACH (id, in->groups_names) {
        entries[seen.count].key = *id;

        if (kf_map_add(&seen, &entries[seen.count])) {
            *KF_PUSH(out.results) =
                (kf_deleted_group_t){*id, .error_code = delete_group(c, ask, *id)};
        }
    }

    kf_answer(c, ask, &out);
}
