/* The grammar of one line of an ACL file.  Refusals are as in words.h. */

#ifndef KF_ACL_RULE_H
#define KF_ACL_RULE_H

#include "kafka_plugin.h"

typedef struct {
    kafka_acl_t acl;        /* but for its operation; the texts point into the line */
    unsigned    operations; /* a bit for each; none for a blank line or a comment */
    const char *warning;
} kf_acl_rule_t;

/* Rewrites the line. */
const char *kf_acl_parse_rule(const kafka_host_t *host, char *line, kf_acl_rule_t *out);

const char *kf_acl_check_principal(const char *principal);

#endif
