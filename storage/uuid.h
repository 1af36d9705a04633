/* Kafka's 128-bit ids, for topics, clusters and directories.  Any thread may call. */

#ifndef KF_UUID_H
#define KF_UUID_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef struct {
    uint8_t bytes[16];
} kf_uuid_t;

/* URL-safe base64 with no padding, as Kafka prints an id. */
typedef struct {
    char text[23];
} kf_uuid_text_t;

kf_uuid_t      kf_uuid_random(void);
kf_uuid_text_t kf_uuid_format(kf_uuid_t id);
bool           kf_uuid_parse(const char *text, kf_uuid_t *id);

static inline int
kf_uuid_compare(kf_uuid_t a, kf_uuid_t b)
{
    return memcmp(a.bytes, b.bytes, sizeof(a.bytes));
}

static inline bool
kf_uuid_equal(kf_uuid_t a, kf_uuid_t b)
{
    return kf_uuid_compare(a, b) == 0;
}

static inline bool
kf_uuid_is_zero(kf_uuid_t id)
{
    return kf_uuid_equal(id, (kf_uuid_t){{0}});
}

#endif
