/* Addresses and CIDR ranges.  An IPv4-mapped address is the IPv4 address that it holds.
 */

#ifndef KF_ACL_NETWORK_H
#define KF_ACL_NETWORK_H

#include "kafka_plugin.h"

typedef struct {
    uint8_t  bytes[16];
    unsigned size; /* 4 or 16 */
    unsigned bits;
} kf_network_t;

/* Reads ADDRESS or ADDRESS/BITS. */
bool kf_network_parse(kafka_text_t text, kf_network_t *out);

bool kf_network_contains(const kf_network_t *network, const kf_network_t *address);

/* As in 10.1.2.3/8. */
bool kf_network_has_host_bits(const kf_network_t *network);

#endif
