/*
 * Parsed mapping rules: mapping_parse.c makes them, and mapping.c applies them.
 *
 * Kafka's patterns are Java's.  What PCRE2 would read otherwise is refused when the rules
 * are parsed, and a subject that it might match or fold otherwise gets no name.
 */

#ifndef KF_MAPPING_H
#define KF_MAPPING_H

#define PCRE2_CODE_UNIT_WIDTH 8

#include <pcre2.h>

#include "session/subject.h"

#define KF_NO_GROUP (-1)

typedef struct {
    pcre2_code *pattern; /* NULL for DEFAULT */
    pcre2_code *strange; /* finds what it must not be tried on */
    pcre2_code *unfolded;
    kf_str_t    replacement;
    int         groups;
    char        folding; /* 'L', 'U' or 0 */
} kf_mapping_rule_t;

struct kf_mapping {
    char             *text;
    size_t            count;
    kf_mapping_rule_t rules[];
};

static inline void
kf_str_skip(kf_str_t *s, size_t count)
{
    count = count < s->len ? count : s->len;
    s->data += count;
    s->len -= count;
}

static inline bool
kf_str_take(kf_str_t *s, const char *text)
{
    size_t len = strlen(text);
    bool   found = s->len >= len && memcmp(s->data, text, len) == 0;

    kf_str_skip(s, found ? len : 0);

    return found;
}

/* Starts after a "$" of the replacement.  Takes as many digits as name a group. */
int kf_take_reference(const kf_mapping_rule_t *rule, kf_str_t *s);

#endif
