#include "group_client.h"

#define JOIN_VERSION 9
#define SYNC_VERSION 5

static void
lose_partitions(client_t *client)
{
    client->owned = client->assigned = 0;
    client->epoch = 0;
    client->must_resend = true;
    client->setbacks++;
}

static kf_str_t
regex_for(unsigned topics)
{
    return coord_format("t[x%s%s%s%s]", topics & 1 ? "0" : "", topics & 2 ? "1" : "",
                        topics & 4 ? "2" : "", topics & 8 ? "3" : "");
}

static beat_t
next_beat(client_t *client)
{
    beat_t in = coord_idle_beat(client->member_id, client->epoch);

    if (client->must_resend) {
        in = coord_full_beat(client->member_id, client->epoch,
                             client->uses_regex ? 0 : client->topics, client->owned);
        in.subscribed_topic_regex =
            client->uses_regex ? regex_for(client->topics) : kf_str("");
        in.server_assignor = kf_str(client->assignor);

    } else if (client->owned != client->reported) {
        in.topic_partitions = parts_to_ids(client->owned);
    }

    in.instance_id = client->instance_id;
    client->reported = client->owned;

    return in;
}

static void
beat(client_t *client, bool reply_is_lost)
{
    if (client->member_id.len == 0) {
        client->member_id = coord_format("m%u", coord_random(UINT32_MAX));
    }

    if (coord_random(2)) {
        client->owned &= client->assigned;
    }

    const beat_reply_t *out = coord_beat(next_beat(client));

    client->must_resend = reply_is_lost;

    if (reply_is_lost) {
        return;
    }

    if (out->error_code != KF_NONE) {
        kf_error_t error = out->error_code;

        assert_true(error == KF_FENCED_MEMBER_EPOCH || error == KF_UNKNOWN_MEMBER_ID
                    || error == KF_GROUP_ID_NOT_FOUND
                    || error == KF_UNRELEASED_INSTANCE_ID
                    || error == KF_FENCED_INSTANCE_ID);
        lose_partitions(client);
        return;
    }

    client->epoch = out->member_epoch;

    if (out->assignment != NULL) {
        client->assigned = parts_from_ids(out->assignment->topic_partitions);
        client->owned |= client->assigned;

        /* It acknowledges every assignment, also one that leaves it as it was. */
        client->reported = ~client->owned;
    }
}

static void
classic_error(client_t *client, kf_error_t error)
{
    client->must_resend = true;
    client->setbacks++;

    if (error == KF_REBALANCE_IN_PROGRESS || error == KF_NOT_COORDINATOR) {
        return;
    }

    assert_true(error == KF_ILLEGAL_GENERATION || error == KF_UNKNOWN_MEMBER_ID
                || error == KF_FENCED_INSTANCE_ID);
    lose_partitions(client);

    if (error != KF_ILLEGAL_GENERATION) {
        client->member_id = KF_NULL_STR;
    }
}

static bool
subscribes(const kf_subscription_t *subscription, int topic)
{
    KF_EACH (name, subscription->topics) {
        if (name->data[1] == '0' + topic) {
            return true;
        }
    }

    return false;
}

/* Each topic in turns among its subscribers; but nothing that another still owns. */
static kf_sync_assignment_array_t
assign(kf_joined_member_array_t members)
{
    const kf_subscription_t **subscriptions =
        kf_arena_alloc(&coord.arena, members.count, sizeof(kf_subscription_t *));
    kf_sync_assignment_array_t result = {
        .items = kf_arena_alloc(&coord.arena, members.count, sizeof(*result.items))};

    for (int32_t i = 0; i < members.count; i++) {
        subscriptions[i] = coord_subscription(members.items[i].metadata);
    }

    for (int32_t i = 0; i < members.count; i++) {
        parts_t parts = 0;

        for (int topic = 0; topic < COORD_TOPICS; topic++) {
            int32_t turn = 0, count = 0;

            for (int32_t j = 0; j < members.count; j++) {
                turn += j < i && subscribes(subscriptions[j], topic);
                count += subscribes(subscriptions[j], topic);
            }

            for (; subscribes(subscriptions[i], topic) && turn < COORD_MAX_PARTITIONS;
                 turn += count) {
                parts |= PARTS(topic, 1U << turn) & coord_partitions(topic);
            }
        }

        for (int32_t j = 0; j < members.count; j++) {
            parts &=
                j == i ? parts : ~parts_from_names(subscriptions[j]->owned_partitions);
        }

        *KF_PUSH(result) =
            (kf_sync_assignment_t){members.items[i].member_id, coord_assignment(parts)};
    }

    return result;
}

static void
take_join(client_t *client, const kf_join_group_response_t *out)
{
    if (out->error_code == KF_NONE) {
        client->member_id = out->member_id;
        client->epoch = out->generation_id;
        client->joined = out;

    } else if (out->error_code == KF_MEMBER_ID_REQUIRED) {
        client->member_id = out->member_id;
        client->must_resend = true;

    } else {
        classic_error(client, out->error_code);
    }
}

static void
take_sync(client_t *client, const kf_sync_group_response_t *out)
{
    if (out->error_code != KF_NONE) {
        classic_error(client, out->error_code);
        return;
    }

    client->assigned = coord_assigned(out->assignment);
    client->must_resend |= (client->owned & ~client->assigned) != 0;
    client->owned |= client->assigned;
}

void
client_receive(client_t *client, bool reply_is_lost)
{
    const coord_call_t *call = client->call;

    if (call == NULL || call->out == NULL) {
        return;
    }

    client->call = NULL;

    if (reply_is_lost) {
        client->must_resend = true;

    } else if (call->ask.api->key == KF_API_JoinGroup) {
        take_join(client, call->out);

    } else {
        take_sync(client, call->out);
    }
}

static void
send_join(client_t *client)
{
    client->owned &= client->kind == CLIENT_EAGER ? 0 : client->assigned;
    client->must_resend = false;

    kf_join_group_request_t in =
        coord_join(client->member_id, client->topics, client->owned);

    in.group_instance_id = client->instance_id;
    client->call = coord_send(KF_API_JoinGroup, JOIN_VERSION, &in);
}

static void
send_sync(client_t *client)
{
    kf_sync_group_request_t in = coord_sync(client->member_id, client->epoch);

    in.group_instance_id = client->instance_id;
    in.assignments = assign(client->joined->members);
    client->joined = NULL;
    client->call = coord_send(KF_API_SyncGroup, SYNC_VERSION, &in);
}

void
client_step(client_t *client, bool reply_is_lost)
{
    if (!client->is_running || client->call != NULL) {
        return;
    }

    if (client->kind == CLIENT_KIP_848) {
        beat(client, reply_is_lost);

    } else if (client->joined != NULL) {
        send_sync(client);

    } else if (client->must_resend) {
        send_join(client);

    } else {
        kf_error_t error =
            coord_heartbeat(client->member_id, client->instance_id, client->epoch);

        if (error != KF_NONE && !reply_is_lost) {
            classic_error(client, error);
        }
    }

    client_receive(client, reply_is_lost);
}

void
client_close(client_t *client, bool for_good)
{
    bool stays = client->instance_id.data != NULL && !for_good;

    if (client->kind == CLIENT_KIP_848 && client->member_id.len > 0) {
        beat_t in = coord_idle_beat(client->member_id, stays ? -2 : -1);

        in.instance_id = client->instance_id;
        coord_beat(in);

    } else if (!stays && client->member_id.len > 0) {
        coord_leave(client->member_id, client->instance_id);
    }

    *client = (client_t){0};
}
