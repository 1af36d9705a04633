#include "metadata/acl.h"

#include <arpa/inet.h>
#include <ctype.h>

#include "kafka_plugin.h"
#include "metadata/sorted.h"

bool
kf_acl_has_number(const kf_acl_t *acl, int8_t number)
{
    return acl->resource_type == number || acl->pattern_type == number
           || acl->operation == number || acl->permission_type == number;
}

bool
kf_acl_query_is_known(const kf_acl_query_t *query)
{
    return query->resource_type >= KF_ACL_ANY && query->resource_type <= KAFKA_USER
           && query->pattern_type >= KF_ACL_ANY && query->pattern_type <= KAFKA_PREFIXED
           && query->operation >= KF_ACL_ANY && query->operation <= KAFKA_TWO_PHASE_COMMIT
           && query->permission_type >= KF_ACL_ANY
           && query->permission_type <= KF_ACL_ALLOW;
}

static bool
is_cidr(kf_str_t host, const char *slash)
{
    size_t          len = (size_t) (slash - host.data);
    kf_str_t        digits = {slash + 1, host.len - len - 1};
    char            text[INET6_ADDRSTRLEN] = "";
    struct in6_addr address;
    int64_t         bits;

    if (len >= sizeof(text) || memchr(host.data, '\0', len) != NULL
        || !kf_config_parse_integer(digits, &bits)
        || !isdigit((unsigned char) digits.data[0]) || digits.len > 3) {
        return false;
    }

    memcpy(text, host.data, len);

    if (inet_pton(AF_INET, text, &address) == 1) {
        return bits <= 32 && digits.len <= 2;
    }

    /* A client with a mapped address counts as IPv4, so such a range would hold none. */
    return inet_pton(AF_INET6, text, &address) == 1 && !IN6_IS_ADDR_V4MAPPED(&address)
           && bits <= 128;
}

static const char *
host_problem(kf_str_t host)
{
    if (host.len == 0) {
        return "the host is empty; give an address, a range or \"*\"";
    }

    const char *slash = memchr(host.data, '/', host.len);

    return slash == NULL || is_cidr(host, slash)
               ? NULL
               : "the host is no range of addresses; write one as 10.0.0.0/8 or "
                 "2001:db8::/32";
}

const char *
kf_acl_problem(const kf_acl_t *acl)
{
    if (!kf_acl_query_is_known(acl) || kf_acl_has_number(acl, KF_ACL_ANY)
        || acl->pattern_type == KF_ACL_MATCH) {
        return "the resource type, pattern type, operation or permission is unknown";
    }

    if (acl->resource_type == KAFKA_CLUSTER && !kf_str_is(acl->name, "kafka-cluster")) {
        return "the cluster's resource name must be \"kafka-cluster\"";
    }

    if (acl->name.len == 0) {
        return "the resource name is empty; \"*\" stands for every name";
    }

    if (!kf_is_catalog_text(acl->name) || !kf_is_catalog_text(acl->principal)
        || !kf_is_catalog_text(acl->host)) {
        return "a resource name, principal or host must be UTF-8 of 1024 bytes at most";
    }

    if (acl->principal.len == 0
        || memchr(acl->principal.data, ':', acl->principal.len) == NULL) {
        return "the principal has no type; write it as \"User:name\"";
    }

    return host_problem(acl->host);
}

static bool
is_same_resource(const kf_acl_t *a, const kf_acl_t *b)
{
    return a->resource_type == b->resource_type && a->pattern_type == b->pattern_type
           && kf_str_compare(a->name, b->name) == 0;
}

/* Puts a key after all the ACLs of its resource. */
static int
resource_first(const void *acl, const void *key)
{
    return is_same_resource(acl, key) ? -1 : kf_acl_order(acl, key);
}

kf_acl_array_t
kf_acl_candidates(kf_acl_array_t acls, const kf_acl_query_t *query)
{
    kf_acl_t key = {query->resource_type, query->pattern_type, .name = query->name};

    if (acls.count == 0 || key.resource_type == KF_ACL_ANY
        || key.pattern_type < KAFKA_LITERAL || key.name.data == NULL) {
        return acls;
    }

    int32_t first = kf_sorted_rank(KF_SORTED(acls, kf_acl_order), &key);
    int32_t end = kf_sorted_rank(KF_SORTED(acls, resource_first), &key);

    return (kf_acl_array_t){.items = acls.items + first, .count = end - first};
}

static bool
number_matches(int8_t number, int8_t wanted)
{
    return wanted == KF_ACL_ANY || wanted == number;
}

static bool
text_matches(kf_str_t text, kf_str_t wanted)
{
    return wanted.data == NULL
           || (wanted.len == text.len && kf_str_compare(wanted, text) == 0);
}

static bool
pattern_matches(const kf_acl_t *acl, const kf_acl_query_t *query)
{
    kf_str_t name = query->name;

    if (query->pattern_type != KF_ACL_MATCH) {
        return number_matches(acl->pattern_type, query->pattern_type)
               && text_matches(acl->name, name);
    }

    if (acl->pattern_type == KAFKA_PREFIXED) {
        name.len = MIN(name.len, acl->name.len);

    } else if (kf_str_is(acl->name, "*")) {
        return true;
    }

    return text_matches(acl->name, name);
}

bool
kf_acl_matches(const kf_acl_t *acl, const kf_acl_query_t *query)
{
    return number_matches(acl->resource_type, query->resource_type)
           && number_matches(acl->operation, query->operation)
           && number_matches(acl->permission_type, query->permission_type)
           && pattern_matches(acl, query)
           && text_matches(acl->principal, query->principal)
           && text_matches(acl->host, query->host);
}
