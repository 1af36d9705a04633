#include "protocol/names.h"

#include <ctype.h>
#include <sys/param.h>

int
kf_topic_name_compare(kf_str_t a, kf_str_t b)
{
    if (a.len != b.len) {
        return a.len < b.len ? -1 : 1;
    }

    a.len = b.len = MIN(a.len, KF_MAX_TOPIC_NAME_LEN + 1);

    return kf_str_compare(a, b);
}

const char *
kf_topic_name_problem(kf_str_t name)
{
    if (name.len == 0 || name.len > KF_MAX_TOPIC_NAME_LEN) {
        return "a topic's name must have 1 to 249 characters";
    }

    if (kf_str_is(name, ".") || kf_str_is(name, "..")) {
        return "a topic cannot be named \".\" or \"..\"";
    }

    for (size_t i = 0; i < name.len; i++) {
        unsigned char c = name.data[i];

        if (!(isascii(c) && isalnum(c)) && c != '.' && c != '_' && c != '-') {
            return "a topic's name may have only ASCII letters, digits, '.', '_' and '-'";
        }
    }

    return NULL;
}

bool
kf_topic_has_coordinator(kf_str_t name)
{
    return kf_str_is(name, KF_OFFSETS_TOPIC) || kf_str_is(name, KF_TRANSACTIONS_TOPIC);
}

bool
kf_topic_is_internal(kf_str_t name)
{
    return kf_topic_has_coordinator(name) || kf_str_is(name, "__share_group_state");
}
