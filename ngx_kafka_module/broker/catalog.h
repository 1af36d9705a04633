/* What the handlers of ACLs, credentials and quotas share. */

#ifndef KF_BROKER_CATALOG_H
#define KF_BROKER_CATALOG_H

#include "broker/call.h"
#include "metadata/acl.h"

#define KF_CATALOG_TIMEOUT_MS 30000

#define KF_MAX_CATALOG_EDITS 10000 /* in one request, as in Kafka */
#define KF_TOO_MANY_EDITS    "a request may have 10,000 items at most; split it"

#define KF_NO_STORED_ACLS                                                                \
    "no listener of this broker has an authorizer that reads stored ACLs; name an acl "  \
    "plugin in kafka_authorize"

/* Kafka closes the connection too. */
#define KF_UNKNOWN_ACL_NUMBER                                                            \
    "a resource type, pattern type, operation or permission is 0, which means unknown"

/* For a DescribeAcls request or a filter of DeleteAcls, whose fields are the same. */
#define KF_ACL_QUERY(filter)                                                             \
    ((kf_acl_query_t){(filter)->resource_type_filter, (filter)->pattern_type_filter,     \
                      (filter)->resource_name_filter, (filter)->principal_filter,        \
                      (filter)->host_filter, (filter)->operation,                        \
                      (filter)->permission_type})

#define KF_ENTITY_USER      "user"
#define KF_ENTITY_CLIENT_ID "client-id"
#define KF_ENTITY_IP        "ip"

typedef struct {
    const char *key;
    size_t      offset; /* in a kf_quota_t */
    bool        is_whole;
} kf_quota_key_t;

#define KF_QUOTA_KEY_COUNT 3

extern const kf_quota_key_t kf_quota_keys[KF_QUOTA_KEY_COUNT];

static inline double *
kf_rate_of(kf_quota_t *quota, const kf_quota_key_t *rate)
{
    return (double *) ((char *) quota + rate->offset);
}

/* The entity of a quota, as the protocol has it.  False ends the call. */
bool kf_quota_entity(kf_call_t *call, const kf_quota_t *quota,
                     kf_entity_part_array_t *entity);

bool kf_call_serves_acls(const kf_call_t *call);

#endif
