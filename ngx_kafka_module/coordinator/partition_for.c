#include "coordinator/coordinator.h"

#define REPLACEMENT_CHARACTER 0xfffd

/* The next character of UTF-8 text. */
static uint32_t
take_character(kf_str_t *text)
{
    const uint8_t *bytes = (const uint8_t *) text->data;
    size_t   len = bytes[0] < 0xc2 ? 1 : bytes[0] < 0xe0 ? 2 : bytes[0] < 0xf0 ? 3 : 4;
    uint32_t code = len == 1 ? bytes[0] : bytes[0] & (0x7fU >> len);
    size_t   taken = 1;

    while (taken < len && taken < text->len && (bytes[taken] & 0xc0) == 0x80) {
        code = code << 6 | (bytes[taken++] & 0x3f);
    }

    *text = (kf_str_t){text->data + taken, text->len - taken};

    return taken < len || (len == 1 && code >= 0x80) ? REPLACEMENT_CHARACTER : code;
}

int32_t
kf_partition_for(kf_str_t id, int32_t partition_count)
{
    uint32_t hash = 0;

    /* Java hashes UTF-16. */
    while (id.len > 0) {
        uint32_t code = take_character(&id);

        if (code > 0xffff) {
            hash = hash * 31 + 0xd800 + ((code - 0x10000) >> 10);
            code = 0xdc00 + (code & 0x3ff);
        }

        hash = hash * 31 + code;
    }

    /* Kafka takes the absolute value, and 0 for the one number that has none. */
    uint32_t magnitude = hash > INT32_MAX ? -hash : hash;

    return (int32_t) (magnitude & INT32_MAX) % partition_count;
}
