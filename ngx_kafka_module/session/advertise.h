/* The addresses that clients are told to use: the patterns of kafka_advertise. */

#ifndef KF_ADVERTISE_H
#define KF_ADVERTISE_H

#include "protocol/codec.h"

#define KF_MAX_HOST_LEN 255
#define KF_ANY_NODE     (-1)

/* Its texts point into what was parsed. */
typedef struct {
    kf_str_t host;      /* up to the node id, if the name has one */
    kf_str_t host_rest; /* after the node id; null if the name has none */
    int32_t  port;
    bool     port_per_node;
    int32_t  node_id; /* the one node that it is for, or KF_ANY_NODE */
} kf_pattern_t;

typedef KF_ARRAY_OF(const kf_pattern_t) kf_pattern_array_t;

typedef struct {
    char    host[KF_MAX_HOST_LEN + 1];
    int32_t port;
} kf_address_t;

/* NULL, or what is wrong with the text. */
const char *kf_pattern_parse(kf_str_t text, int32_t node_id, kf_pattern_t *pattern);

static inline bool
kf_pattern_is_fixed(const kf_pattern_t *pattern)
{
    return pattern->host_rest.data == NULL && !pattern->port_per_node;
}

/* NULL if none is for that node. */
const kf_pattern_t *kf_patterns_find(kf_pattern_array_t patterns, int32_t node_id);

/* The node that a client wants who dialled that address, or KF_ANY_NODE. */
int32_t kf_patterns_node(kf_pattern_array_t patterns, const kf_address_t *dialled);

/* False if no pattern is for that node, or its port would be above 65535. */
bool kf_patterns_address(kf_pattern_array_t patterns, int32_t node_id,
                         kf_address_t *address);

#endif
