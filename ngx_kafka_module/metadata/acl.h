/* Which ACLs may be stored, and which of them a filter picks.  Any thread may call. */

#ifndef KF_ACL_H
#define KF_ACL_H

#include "metadata/records.h"

/* Of a resource type, a pattern type, an operation or a permission. */
enum {
    KF_ACL_UNKNOWN = 0,
    KF_ACL_ANY = 1,
    KF_ACL_MATCH = 2 /* a pattern type: whatever applies to the resource of that name */
};

/* A kf_acl_t whose texts may be null, and whose numbers may be those above. */
typedef kf_acl_t kf_acl_query_t;

bool kf_acl_has_number(const kf_acl_t *acl, int8_t number);

/* Whether its numbers are all Kafka's. */
bool kf_acl_query_is_known(const kf_acl_query_t *query);

/* NULL for one that may be stored, or else what is wrong with it. */
const char *kf_acl_problem(const kf_acl_t *acl);

/* The run of sorted `acls` outside of which nothing matches. */
kf_acl_array_t kf_acl_candidates(kf_acl_array_t acls, const kf_acl_query_t *query);
bool           kf_acl_matches(const kf_acl_t *acl, const kf_acl_query_t *query);

#endif
