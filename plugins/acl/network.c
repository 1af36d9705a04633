#include "network.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

#define MAPPED_BITS 96

static const uint8_t mapped[MAPPED_BITS / 8] = {[10] = 0xff, [11] = 0xff};

static bool
parse_bits(const char *text, kf_network_t *out)
{
    size_t digits = strspn(text, "0123456789");

    if (digits == 0 || digits > 3 || text[digits] != '\0') {
        return false;
    }

    out->bits = (unsigned) strtoul(text, NULL, 10);
    return out->bits <= out->size * 8;
}

bool
kf_network_parse(kafka_text_t text, kf_network_t *out)
{
    char copy[INET6_ADDRSTRLEN + sizeof("/128")];

    if (text.len == 0 || text.len >= sizeof(copy) || memchr(text.data, 0, text.len)) {
        return false;
    }

    memcpy(copy, text.data, text.len);
    copy[text.len] = '\0';

    char *bits = copy;
    char *address = strsep(&bits, "/");
    bool  six = strchr(address, ':') != NULL;

    *out = (kf_network_t){.size = six ? 16 : 4, .bits = six ? 128 : 32};

    if (inet_pton(six ? AF_INET6 : AF_INET, address, out->bytes) != 1
        || (bits != NULL && !parse_bits(bits, out))) {
        return false;
    }

    if (out->bits >= MAPPED_BITS && memcmp(out->bytes, mapped, sizeof(mapped)) == 0) {
        memcpy(out->bytes, out->bytes + sizeof(mapped), 4);
        out->size = 4;
        out->bits -= MAPPED_BITS;
    }

    return true;
}

/* The bits of one byte that name the network. */
static unsigned
mask(const kf_network_t *network, unsigned byte)
{
    unsigned bits = network->bits > byte * 8 ? network->bits - byte * 8 : 0;

    return bits >= 8 ? 0xff : (0xff00U >> bits) & 0xff;
}

bool
kf_network_contains(const kf_network_t *network, const kf_network_t *address)
{
    if (network->size != address->size) {
        return false;
    }

    for (unsigned i = 0; i < network->size; i++) {
        if ((network->bytes[i] ^ address->bytes[i]) & mask(network, i)) {
            return false;
        }
    }

    return true;
}

bool
kf_network_has_host_bits(const kf_network_t *network)
{
    for (unsigned i = 0; i < network->size; i++) {
        if (network->bytes[i] & ~mask(network, i)) {
            return true;
        }
    }

    return false;
}
