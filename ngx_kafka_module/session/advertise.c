#include "session/advertise.h"

#include <ctype.h>
#include <stdio.h>
#include <strings.h>

#define NODE_ID     "$kafka_node_id"
#define NODE_ID_LEN (sizeof(NODE_ID) - 1)

static bool
made_of(kf_str_t text, const char *punctuation)
{
    for (size_t i = 0; i < text.len; i++) {
        if (!isalnum((unsigned char) text.data[i])
            && (text.data[i] == '\0' || strchr(punctuation, text.data[i]) == NULL)) {
            return false;
        }
    }

    return true;
}

static const char *
parse_port(kf_str_t text, kf_pattern_t *pattern)
{
    size_t digits = 0;

    while (digits < text.len && isdigit((unsigned char) text.data[digits])
           && pattern->port <= UINT16_MAX) {
        pattern->port = pattern->port * 10 + (text.data[digits++] - '0');
    }

    pattern->port_per_node =
        kf_str_is((kf_str_t){text.data + digits, text.len - digits}, "+" NODE_ID);

    return pattern->port < 1 || pattern->port > UINT16_MAX
                   || (digits < text.len && !pattern->port_per_node)
               ? "the port must be a number from 1 to 65535, or one followed by +" NODE_ID
               : NULL;
}

static const char *
parse_host(kf_str_t text, kf_pattern_t *pattern)
{
    const char *variable = memmem(text.data, text.len, NODE_ID, NODE_ID_LEN);
    bool        bracketed =
        text.len > 2 && text.data[0] == '[' && text.data[text.len - 1] == ']';

    if (text.len == 0 || text.len > KF_MAX_HOST_LEN) {
        return "the host must have 1 to 255 characters";
    }

    pattern->host = bracketed ? (kf_str_t){text.data + 1, text.len - 2} : text;

    if (variable != NULL && !bracketed) {
        pattern->host.len = variable - text.data;
        pattern->host_rest = (kf_str_t){variable + NODE_ID_LEN,
                                        text.len - pattern->host.len - NODE_ID_LEN};
    }

    if (kf_str_is(text, "0.0.0.0") || kf_str_is(text, "[::]")) {
        return "clients cannot dial a wildcard address; give the name that they use";
    }

    return made_of(pattern->host, bracketed ? ".:" : ".-_")
                   && made_of(pattern->host_rest, ".-_")
               ? NULL
               : "the host must be a name or an address, with IPv6 in brackets and no "
                 "variable but one " NODE_ID;
}

const char *
kf_pattern_parse(kf_str_t text, int32_t node_id, kf_pattern_t *pattern)
{
    const char *colon = memrchr(text.data, ':', text.len);

    *pattern = (kf_pattern_t){.node_id = node_id};

    if (colon == NULL) {
        return "it must be HOST:PORT";
    }

    size_t      host_len = colon - text.data;
    const char *problem =
        parse_port((kf_str_t){colon + 1, text.len - host_len - 1}, pattern);

    return problem ? problem : parse_host((kf_str_t){text.data, host_len}, pattern);
}

const kf_pattern_t *
kf_patterns_find(kf_pattern_array_t patterns, int32_t node_id)
{
    const kf_pattern_t *chosen = NULL;

    KF_EACH (pattern, patterns) {
        if (pattern->node_id == node_id || (pattern->node_id == KF_ANY_NODE && !chosen)) {
            chosen = pattern;
        }
    }

    return chosen;
}

bool
kf_patterns_address(kf_pattern_array_t patterns, int32_t node_id, kf_address_t *address)
{
    const kf_pattern_t *chosen = kf_patterns_find(patterns, node_id);

    if (chosen == NULL
        || (chosen->port_per_node && node_id > UINT16_MAX - chosen->port)) {
        return false;
    }

    if (chosen->host_rest.data == NULL) {
        snprintf(address->host, sizeof(address->host), "%.*s", KF_STR_ARGS(chosen->host));
    } else {
        snprintf(address->host, sizeof(address->host), "%.*s%d%.*s",
                 KF_STR_ARGS(chosen->host), node_id, KF_STR_ARGS(chosen->host_rest));
    }

    address->port = chosen->port + (chosen->port_per_node ? node_id : 0);

    return true;
}

/* A name's last dot makes no difference. */
static bool
same_host(const char *a, const char *b)
{
    size_t a_len = strlen(a), b_len = strlen(b);

    a_len -= a_len > 0 && a[a_len - 1] == '.';
    b_len -= b_len > 0 && b[b_len - 1] == '.';

    return a_len == b_len && strncasecmp(a, b, a_len) == 0;
}

/* Either half of a node's own address is enough, if no other pattern has that half. */
static bool
is_own_address(kf_pattern_array_t patterns, const kf_pattern_t *own,
               const kf_address_t *dialled)
{
    kf_address_t address;

    if (!kf_patterns_address(patterns, own->node_id, &address)) {
        return false;
    }

    bool by_host = same_host(address.host, dialled->host);
    bool by_port = address.port == dialled->port;

    if (by_host && by_port) {
        return true;
    }

    KF_EACH (other, patterns) {
        kf_address_t rival;

        if (other != own
            && kf_patterns_address((kf_pattern_array_t){.items = other, .count = 1},
                                   MAX(other->node_id, 0), &rival)) {
            by_host &= !same_host(rival.host, address.host);
            by_port &= rival.port != address.port;
        }
    }

    return by_host || by_port;
}

/* The rest of the name may begin with digits too, so each length is tried. */
static int32_t
node_in_name(const kf_pattern_t *pattern, const char *name)
{
    kf_pattern_array_t only = {.items = pattern, .count = 1};
    kf_address_t       address;
    int64_t            node_id = 0;

    for (const char *p = name + strnlen(name, pattern->host.len);
         isdigit((unsigned char) *p)
         && (node_id = node_id * 10 + (*p - '0')) <= INT32_MAX;
         p++) {
        if (kf_patterns_address(only, (int32_t) node_id, &address)
            && same_host(address.host, name)) {
            return (int32_t) node_id;
        }
    }

    return KF_ANY_NODE;
}

int32_t
kf_patterns_node(kf_pattern_array_t patterns, const kf_address_t *dialled)
{
    const kf_pattern_t *general = kf_patterns_find(patterns, KF_ANY_NODE);

    KF_EACH (pattern, patterns) {
        if (pattern != general && is_own_address(patterns, pattern, dialled)) {
            return pattern->node_id;
        }
    }

    if (general == NULL || kf_pattern_is_fixed(general)) {
        return KF_ANY_NODE;
    }

    return general->port_per_node ? MAX(dialled->port - general->port, KF_ANY_NODE)
                                  : node_in_name(general, dialled->host);
}
