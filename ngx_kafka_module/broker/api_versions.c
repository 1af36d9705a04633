
#include <ctype.h>

#include "broker/cluster.h"

/* Letters and digits, with dots and dashes between them. */
static bool
is_software_label(kf_str_t text)
{
    for (size_t i = 0; i < text.len; i++) {
        unsigned char c = text.data[i];
        bool          inner = i > 0 && i + 1 < text.len;

        if (!(isascii(c) && isalnum(c)) && !(inner && (c == '.' || c == '-'))) {
            return false;
        }
    }

    return text.len > 0;
}

static kf_error_t
check(kf_call_t *call, const kf_api_versions_request_t *in)
{
    bool names_cluster = in->cluster_id.data != NULL, names_node = in->node_id != -1;

    if (call->req->too_new) {
        return KF_UNSUPPORTED_VERSION;
    }

    if (names_cluster != names_node
        || (call->req->version >= 3
            && !(is_software_label(in->client_software_name)
                 && is_software_label(in->client_software_version)))) {
        return KF_INVALID_REQUEST;
    }

    if (names_node
        && (in->node_id != call->broker->node.options.node_id
            || kf_str_compare(in->cluster_id, kf_cluster_id(call)) != 0)) {
        return KF_REBOOTSTRAP_REQUIRED;
    }

    return KF_NONE;
}

/* Clients take up the protocol of KIP-890 only where this says so.  It never changes. */
static void
name_features(kf_api_versions_response_t *out)
{
    static const char name[] = "transaction.version";

    static kf_supported_feature_t supported = {
        {name, sizeof(name) - 1}, KF_BUMPING_TRANSACTIONS, KF_BUMPING_TRANSACTIONS};
    static kf_finalized_feature_t finalized = {
        {name, sizeof(name) - 1}, KF_BUMPING_TRANSACTIONS, KF_BUMPING_TRANSACTIONS};

    out->supported_features =
        (kf_supported_feature_array_t){.items = &supported, .count = 1};
    out->finalized_features =
        (kf_finalized_feature_array_t){.items = &finalized, .count = 1};
    out->finalized_features_epoch = 0;
}

void
kf_api_versions(kf_call_t *call, const kf_api_versions_request_t *in,
                kf_api_versions_response_t *out)
{
    if (!KF_RESERVE(call, out->api_keys, kf_api_range, kf_apis.count)) {
        return;
    }

    if ((out->error_code = check(call, in)) == KF_NONE) {
        name_features(out);
    }

    KF_EACH (api, kf_apis) {
        if (out->error_code == KF_NONE ? !api->relayed
                                       : call->req->too_new && api == call->req->api) {
            *KF_PUSH(out->api_keys) = (kf_api_range_t){api->key, 0, api->max_version};
        }
    }

    kf_call_reply(call);
}
