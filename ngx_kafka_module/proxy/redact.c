/* Finds addresses in text that was written for people. */

#include <arpa/inet.h>
#include <ctype.h>

#include "proxy/rewrite.h"

#define MIN_PORT_DIGITS 3 /* "orders:12" is a partition */
#define MAX_PORT_DIGITS 5

static bool
is_in_word(char c)
{
    return isalnum((unsigned char) c) || (c != '\0' && strchr(".-_:[]%", c) != NULL);
}

static kf_str_t
trim(kf_str_t word)
{
    while (word.len > 0 && word.data[0] == '[') {
        word = (kf_str_t){word.data + 1, word.len - 1};
    }

    while (word.len > 0 && strchr(".:]", word.data[word.len - 1]) != NULL) {
        word.len--;
    }

    return word;
}

static bool
is_ip(kf_str_t word)
{
    const char     *zone = memchr(word.data, '%', word.len);
    size_t          len = zone ? (size_t) (zone - word.data) : word.len;
    char            text[INET6_ADDRSTRLEN] = {0};
    struct in6_addr address;

    if (len >= sizeof(text)) {
        return false;
    }

    memcpy(text, word.data, len);

    return inet_pton(AF_INET, text, &address) || inet_pton(AF_INET6, text, &address);
}

static bool
is_host(kf_nodes_t *nodes, kf_str_t word)
{
    return word.len > 0 && (is_ip(word) || kf_nodes_have_host(nodes, word));
}

static bool
has_letter(kf_str_t word)
{
    for (size_t i = 0; i < word.len; i++) {
        if (isalpha((unsigned char) word.data[i])) {
            return true;
        }
    }

    return false;
}

static bool
is_address(kf_nodes_t *nodes, kf_str_t word)
{
    size_t digits = 0;

    while (digits < word.len
           && isdigit((unsigned char) word.data[word.len - digits - 1])) {
        digits++;
    }

    if (is_host(nodes, word)) {
        return true;
    }

    if (digits == 0 || digits == word.len || word.data[word.len - digits - 1] != ':') {
        return false;
    }

    kf_str_t host = trim((kf_str_t){word.data, word.len - digits});

    return is_host(nodes, host)
           || (digits >= MIN_PORT_DIGITS && digits <= MAX_PORT_DIGITS
               && has_letter(host));
}

bool
kf_redact(kf_nodes_t *nodes, char *text, size_t len)
{
    bool found = false;

    for (size_t start = 0, end = 0; start < len; start = ++end) {
        while (end < len && is_in_word(text[end])) {
            end++;
        }

        kf_str_t word = trim((kf_str_t){text + start, end - start});

        if (is_address(nodes, word)) {
            memset(text + (word.data - text), '*', word.len);
            found = true;
        }
    }

    return found;
}
