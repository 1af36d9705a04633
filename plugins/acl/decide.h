/*
 * What Kafka's StandardAuthorizer would answer, from the rules of a file and the stored
 * ones together.  Nothing here allocates.
 */

#ifndef KF_ACL_DECIDE_H
#define KF_ACL_DECIDE_H

#include "kafka_plugin.h"

typedef struct {
    const kafka_host_t *host;
    kafka_acl_t        *rules; /* of the file, in the order of kf_acl_compare() */
    size_t              rule_count;
    bool                allow_if_no_acl;
} kf_acl_policy_t;

/* The order of the stored ACLs, for qsort(). */
int kf_acl_compare(const void *left, const void *right);

bool kf_acl_allows(const kf_acl_policy_t *policy, const kafka_client_t *client,
                   const kafka_access_t *access);

#endif
