#include "group/consumer_regex.h"

#define COMPILE_STEPS 16 /* about the cost of each byte of a pattern */

static kf_refusal_t
resolve(kf_coordinator_t *c, kf_str_t pattern, kf_string_array_t before, bool gives_way,
        kf_string_array_t *topics)
{
    kf_string_array_t found = {
        .items = kf_scratch(c, c->image->topics.count, sizeof(kf_str_t))};
    kf_matcher_t *regex = kf_scratch(c, 1, sizeof(*regex));
    const char   *problem = kf_regex_open(regex, pattern);
    kf_refusal_t  refusal = {0};

    *topics = before;
    c->steps += MIN(pattern.len, KF_MAX_REGEX_LEN) * COMPILE_STEPS;

    if (problem != NULL) {
        return (kf_refusal_t){KF_INVALID_REGULAR_EXPRESSION, problem};
    }

    KF_EACH (topic, c->image->topics) {
        kf_str_t   name = topic->record->name;
        bool       waits = gives_way && kf_matching_must_wait(c, regex->steps);
        kf_match_t match = waits ? KF_MATCH_UNTRIED : kf_regex_match(regex, name);

        if (match == KF_MATCH_UNTRIED && refusal.error == KF_NONE) {
            refusal =
                waits ? (kf_refusal_t){KF_BUSY_ERROR,
                                       "the coordinator is busy with costly regexes"}
                      : (kf_refusal_t){KF_INVALID_REGULAR_EXPRESSION, KF_REGEX_TOO_SLOW};
        }

        if (match == KF_MATCH_UNTRIED ? kf_names_have(before, name)
                                      : match == KF_MATCH_YES) {
            *KF_PUSH(found) = name;
        }
    }

    if (gives_way) {
        kf_matching_charge(c, regex->steps);
    }

    c->steps += (size_t) regex->steps + c->image->topics.count;
    kf_regex_close(regex);
    *topics = kf_names_sorted(c, found);

    return refusal;
}

kf_refusal_t
kf_regex_resolve(kf_coordinator_t *c, kf_str_t pattern, kf_string_array_t before,
                 kf_string_array_t *topics)
{
    return resolve(c, pattern, before, true, topics);
}

/* There is nobody to refuse: a name that costs too much stays as it was. */
kf_string_array_t
kf_regex_refresh(kf_coordinator_t *c, kf_str_t pattern, kf_string_array_t before)
{
    kf_string_array_t topics;

    resolve(c, pattern, before, false, &topics);

    return topics;
}
