/*
 * One server's kafka_pass: what its configuration says, and what a worker has learnt for
 * all of its clients.  The host sets the first group of fields, in the master.
 */

#ifndef KF_PROXY_H
#define KF_PROXY_H

#include "proxy/nodes.h"
#include "proxy/scram.h"
#include "proxy/topics.h"
#include "session/catalog.h"

typedef struct {
    uint8_t bits[(UINT16_MAX + 1) / 8];
} kf_ports_t;

/* How the proxy logs in upstream. */
typedef struct {
    const char *mechanism; /* NULL if it does not */
    kf_str_t    user;
    kf_str_t    password;
} kf_login_as_t;

typedef struct {
    const char        *name; /* of the upstream */
    kf_nodes_t        *nodes;
    kf_pattern_array_t patterns;
    kf_ports_t         ports; /* on which some server passes to that upstream */
    kf_threads_t      *threads;
    kf_catalog_t       catalog; /* empty, but for its secret */
    int64_t            connect_timeout_ms;
    int64_t            timeout_ms;
    bool               has_certificate;
    bool          warns_if_open; /* it is public, and leaves logins to the upstream */
    kf_login_as_t login;

    uint64_t          reported_changes; /* of the nodes, when one was out of reach */
    kf_scram_secret_t secret;
    kf_topic_ids_t    topic_ids;
    kf_listing_t      all_topics;
    kf_map_t versions; /* the nodes' ApiVersions, for clients that have not logged in */
} kf_proxy_t;

static inline void
kf_ports_add(kf_ports_t *ports, uint16_t port)
{
    ports->bits[port / 8] |= 1 << port % 8;
}

static inline bool
kf_ports_have(const kf_ports_t *ports, int32_t port)
{
    return port >= 0 && port <= UINT16_MAX && ports->bits[port / 8] & 1 << port % 8;
}

#endif
