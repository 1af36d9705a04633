/* librdkafka compresses with lz4 only if this API is listed, coordinator or not. */

#include "broker/call.h"

enum {
    GROUP_KEY,
    TRANSACTION_KEY
};

static kf_found_coordinator_t
find(int8_t key_type, kf_str_t key)
{
    kf_found_coordinator_t found = {.key = key, .node_id = -1, .port = -1};

    if (key_type == GROUP_KEY || key_type == TRANSACTION_KEY) {
        found.error_code = KF_COORDINATOR_NOT_AVAILABLE;
        found.error_message =
            kf_str(key_type == GROUP_KEY
                       ? "this broker has no consumer groups; assign partitions"
                       : "this broker has no transactions");
    } else {
        found.error_code = KF_INVALID_REQUEST;
        found.error_message = kf_str("this broker has no coordinator of that type");
    }

    return found;
}

void
kf_find_coordinator(kf_call_t *call, const kf_find_coordinator_request_t *in,
                    kf_find_coordinator_response_t *out)
{
    kf_found_coordinator_t single = find(in->key_type, in->key);

    if (!KF_RESERVE(call, out->coordinators, kf_found_coordinator,
                    in->coordinator_keys.count)) {
        return;
    }

    KF_EACH (key, in->coordinator_keys) {
        *KF_PUSH(out->coordinators) = find(in->key_type, *key);
    }

    out->error_code = single.error_code;
    out->error_message = single.error_message;
    out->node_id = single.node_id;
    out->host = single.host;
    out->port = single.port;
    kf_call_reply(call);
}
