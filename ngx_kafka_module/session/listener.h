/* What the configuration says of one server's Kafka connections.  It outlives them. */

#ifndef KF_LISTENER_H
#define KF_LISTENER_H

#include "session/advertise.h"
#include "session/plugin.h"
#include "session/quota.h"
#include "session/subject.h"
#include "session/tally.h"

typedef struct {
    const char  *name;
    kf_plugin_t *plugin;
} kf_mechanism_t;

typedef struct {
    size_t             max_request_bytes;
    int64_t            idle_timeout_ms;
    kf_pattern_array_t advertise;

    KF_ARRAY_OF(const kf_mechanism_t) mechanisms; /* with none, there is no SASL */
    bool                relays_sasl;              /* the service answers SASL itself */
    const kf_mapping_t *mapping;
    kf_plugin_t        *identifier; /* maps certificates in place of `mapping` */
    kf_plugin_t        *authorizer;
    int64_t             auth_timeout_ms;
    int64_t             auth_lifetime_ms; /* 0 is for ever */
    int64_t             auth_delay_ms;
    bool                serves_acls; /* some authorizer of its service reads them */
    const int          *audit_fd;    /* NULL with no audit log; a reopening changes it */
    kf_quota_rules_t    quotas;
    kf_tally_t         *tally; /* NULL on a peer port */
} kf_listener_t;

#endif
