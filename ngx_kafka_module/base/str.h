/*
 * Borrowed text with a length, as it arrives on the wire.  It is not terminated and may
 * hold any byte.  A NULL `data` is Kafka's null, which differs from the empty string.
 */

#ifndef KF_STR_H
#define KF_STR_H

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

typedef struct {
    const char *data;
    size_t      len;
} kf_str_t;

#define KF_NULL_STR ((kf_str_t){NULL, 0})

/* The two arguments of a "%.*s". */
#define KF_STR_ARGS(s) (int) (s).len, (s).data ? (s).data : ""

static inline kf_str_t
kf_str(const char *text)
{
    return (kf_str_t){text, text ? strlen(text) : 0};
}

static inline int
kf_str_compare(kf_str_t a, kf_str_t b)
{
    size_t common = a.len < b.len ? a.len : b.len;
    int    order = common ? memcmp(a.data, b.data, common) : 0;

    return order ? order : (a.len > b.len) - (a.len < b.len);
}

/* The same, for qsort() and bsearch(). */
static inline int
kf_str_order(const void *a, const void *b)
{
    return kf_str_compare(*(const kf_str_t *) a, *(const kf_str_t *) b);
}

static inline bool
kf_str_is(kf_str_t s, const char *text)
{
    return kf_str_compare(s, kf_str(text)) == 0;
}

#endif
