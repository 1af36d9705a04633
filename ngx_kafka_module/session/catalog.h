/*
 * The credentials, ACLs and quotas that a service has stored, as sessions read them.  The
 * service owns their memory, and lends it on the event loop until its next `refresh`.
 */

#ifndef KF_CATALOG_H
#define KF_CATALOG_H

#include "protocol/codec.h"

#include "protocol/schema_structs.h"
#include "session/catalog.def"
#include "protocol/schema_end.h"

enum {
    KF_ACL_DENY = 2,
    KF_ACL_ALLOW = 3
};

/* What a quota says of the user, and of the client id. */
enum {
    KF_ENTITY_ABSENT,
    KF_ENTITY_DEFAULT,
    KF_ENTITY_NAMED
};

/* Each array is sorted by its order below, and has no two that are equal by it. */
typedef struct {
    kf_credential_array_t credentials;
    kf_acl_array_t        acls;
    kf_quota_array_t      quotas;
    kf_uuid_t             secret;  /* random, and never sent to a client */
    int64_t               version; /* differs whenever the rest does */
} kf_catalog_t;

/* For qsort() and bsearch().  Plugins rely on the first two: see kafka_plugin.h. */
int kf_credential_order(const void *a, const void *b); /* by user and mechanism */
int kf_acl_order(const void *a, const void *b);        /* by every field in turn */
int kf_quota_order(const void *a, const void *b);      /* by all but the rates */

#endif
