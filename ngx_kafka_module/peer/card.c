#include "peer/card.h"

#include <openssl/x509v3.h>

#include "protocol/schema_tables.h"
#include "peer/messages.def"
#include "protocol/schema_end.h"

#define AWAKE_MS 2000

const kf_api_t kf_hello_api = {"Hello", &kf_hello_request_schema,
                               &kf_hello_response_schema, .key = KF_API_Hello};
const kf_api_t kf_raft_api = {"Raft", &kf_raft_request_schema, &kf_hello_response_schema,
                              .key = KF_API_Raft};

kf_card_t
kf_own_card(const kf_node_t *node)
{
    const kf_zone_t *zone = node->options.zone;
    const kf_self_t *self = &zone->shared->self;
    const kf_peer_t *peer = kf_node_peer(node, node->options.node_id);
    kf_card_t        card = {node->options.node_id,
                             .run_id = kf_zone_run_id(zone),
                             .rack = peer ? peer->rack : KF_NULL_STR,
                             .applied_index = zone->shared->image_index,
                             .max_replicas = (int32_t) zone->head_count,
                             .max_image_bytes = (int64_t) zone->max_image_bytes,
                             .takes_census = true};

    if (self->has_directory) {
        card.directory_id = self->directory_id;
        card.clean_run_id = self->clean_run_id;
        card.is_empty = self->is_empty;
    }

    if (self->has_cluster) {
        card.cluster_id = self->cluster_id;
        card.is_awake = self->awake_ms != 0 && kf_now_ms() - self->awake_ms < AWAKE_MS;
    }

    return card;
}

bool
kf_is_own_cluster(const kf_node_t *node, kf_uuid_t cluster_id)
{
    const kf_self_t *self = &node->options.zone->shared->self;

    return self->has_cluster && kf_uuid_equal(self->cluster_id, cluster_id);
}

bool
kf_peer_owns(const kf_peer_t *peer, kf_str_t certificate)
{
    const unsigned char *der = (const unsigned char *) certificate.data;
    X509                *x509 = der ? d2i_X509(NULL, &der, (long) certificate.len) : NULL;
    const char          *host = peer->address.host;
    int                  verdict = x509 ? X509_check_ip_asc(x509, host, 0) : 0;

    /* That says that the host is no address.  No certificate has a name's last dot. */
    if (verdict == -2) {
        size_t len = strlen(host);

        len -= len > 1 && host[len - 1] == '.';
        verdict = X509_check_host(x509, host, len, 0, NULL);
    }

    X509_free(x509);

    return verdict == 1;
}
