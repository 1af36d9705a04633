/* Subscriptions by regular expression. */

#ifndef KF_CONSUMER_REGEX_H
#define KF_CONSUMER_REGEX_H

#include "group/consumer.h"
#include "protocol/regex.h"

/*
 * Lists the topics whose whole name matches, sorted and in scratch.  With a refusal, a
 * name that it could not try is listed if it is in `before`.
 */
kf_refusal_t kf_regex_resolve(kf_coordinator_t *c, kf_str_t pattern,
                              kf_string_array_t before, kf_string_array_t *topics);

/* The same for no request, so it never gives way: the caller spreads the work. */
kf_string_array_t kf_regex_refresh(kf_coordinator_t *c, kf_str_t pattern,
                                   kf_string_array_t before);

#endif
