/*
 * The regular expressions of subscriptions.  Kafka's dialect is RE2's, so what only PCRE2
 * has is refused; and as PCRE2 backtracks where RE2 does not, its steps are counted.
 * One thread uses a matcher at a time.
 */

#ifndef KF_REGEX_H
#define KF_REGEX_H

#include <stdint.h>

#include "base/str.h"

#define KF_MAX_REGEX_LEN        4096
#define KF_MAX_REGEX_NAME_STEPS 100000  /* against one name */
#define KF_MAX_REGEX_STEPS      2000000 /* against all topics */

#define KF_REGEX_TOO_SLOW                                                                \
    "the regex takes too many steps to match the topics; simplify it"

typedef struct {
    kf_str_t pattern;
    void    *code;
    void    *data;
    void    *context;
    int32_t  steps; /* so far */
    int32_t  steps_left;
    int32_t  weight; /* the least that an item counts for */
    char     message[256];
} kf_matcher_t;

typedef enum {
    KF_MATCH_NO,
    KF_MATCH_YES,
    KF_MATCH_UNTRIED /* the steps ran out */
} kf_match_t;

/* NULL, and then it and the pattern must stay in place until it is closed; or what is
 * wrong. */
const char *kf_regex_open(kf_matcher_t *regex, kf_str_t pattern);
void        kf_regex_close(kf_matcher_t *regex);

/* Against the whole name. */
kf_match_t kf_regex_match(kf_matcher_t *regex, kf_str_t name);

#endif
