/* Subscriptions by regular expression. */

#ifndef KF_CONSUMER_REGEX_H
#define KF_CONSUMER_REGEX_H

#include "group/group.h"
#include "protocol/regex.h"

/*
 * Lists the topics whose whole name matches, sorted and in scratch, and gives NULL.  Or
 * it gives what is wrong; then a name that it could not try is listed if it is in
 * `before`.
 */
const char *kf_regex_resolve(kf_coordinator_t *c, kf_str_t pattern,
                             kf_string_array_t before, kf_string_array_t *topics);

#endif
