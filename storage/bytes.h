/* Big-endian integers at any alignment, as Kafka's files and frames hold them. */

#ifndef KF_BYTES_H
#define KF_BYTES_H

#include <endian.h>
#include <stdint.h>
#include <string.h>

#define KF_BYTES_ACCESSORS(bits)                                                         \
    static inline int##bits##_t kf_get##bits(const void *from)                           \
    {                                                                                    \
        uint##bits##_t value;                                                            \
                                                                                         \
        memcpy(&value, from, sizeof(value));                                             \
        return (int##bits##_t) be##bits##toh(value);                                     \
    }                                                                                    \
                                                                                         \
    static inline void kf_put##bits(void *to, int##bits##_t value)                       \
    {                                                                                    \
        uint##bits##_t swapped = htobe##bits((uint##bits##_t) value);                    \
                                                                                         \
        memcpy(to, &swapped, sizeof(swapped));                                           \
    }                                                                                    \
                                                                                         \
    /* The same, at a cursor that they move on. */                                       \
    static inline int##bits##_t kf_take##bits(const uint8_t **at)                        \
    {                                                                                    \
        *at += sizeof(int##bits##_t);                                                    \
        return kf_get##bits(*at - sizeof(int##bits##_t));                                \
    }                                                                                    \
                                                                                         \
    static inline void kf_give##bits(uint8_t **at, int##bits##_t value)                  \
    {                                                                                    \
        kf_put##bits(*at, value);                                                        \
        *at += sizeof(value);                                                            \
    }

KF_BYTES_ACCESSORS(16)
KF_BYTES_ACCESSORS(32)
KF_BYTES_ACCESSORS(64)

#endif
