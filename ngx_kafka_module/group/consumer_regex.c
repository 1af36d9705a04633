#include "group/consumer_regex.h"

#include "group/consumer_claims.h"

#define COMPILE_STEPS 16 /* about the cost of each byte of a pattern */

const char *
kf_regex_resolve(kf_coordinator_t *c, kf_str_t pattern, kf_string_array_t before,
                 kf_string_array_t *topics)
{
    kf_matcher_t *regex = kf_scratch(c, 1, sizeof(*regex));
    const char   *problem = kf_regex_open(regex, pattern);

    *topics = before;
    c->steps += MIN(pattern.len, KF_MAX_REGEX_LEN) * COMPILE_STEPS;

    if (problem != NULL) {
        return problem;
    }

    kf_string_array_t found = {
        .items = kf_scratch(c, c->image->topics.count, sizeof(kf_str_t))};

    KF_EACH (topic, c->image->topics) {
        kf_str_t   name = topic->record->name;
        kf_match_t match = kf_regex_match(regex, name);

        problem = match == KF_MATCH_UNTRIED ? KF_REGEX_TOO_SLOW : problem;

        if (match == KF_MATCH_UNTRIED ? kf_names_have(before, name)
                                      : match == KF_MATCH_YES) {
            *KF_PUSH(found) = name;
        }
    }

    c->steps += (size_t) regex->steps + c->image->topics.count;
    kf_regex_close(regex);
    *topics = kf_names_sorted(c, found);

    return problem;
}
