/*
 * Subscriptions by regular expression.  Kafka's dialect is RE2's, so what only PCRE2 has
 * is refused; and as PCRE2 backtracks where RE2 does not, its steps are counted.
 */

#ifndef KF_CONSUMER_REGEX_H
#define KF_CONSUMER_REGEX_H

#include "group/group.h"

#define KF_MAX_REGEX_LEN        4096
#define KF_MAX_REGEX_NAME_STEPS 100000  /* against one name */
#define KF_MAX_REGEX_STEPS      2000000 /* against all topics */

/*
 * Lists the topics whose whole name matches, sorted and in scratch, and gives NULL.  Or
 * it gives what is wrong; then a name that it could not try is listed if it is in
 * `before`.
 */
const char *kf_regex_resolve(kf_coordinator_t *c, kf_str_t pattern,
                             kf_string_array_t before, kf_string_array_t *topics);

#endif
