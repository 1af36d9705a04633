/* Whether one setting is accepted, and the words for why not. */

#include <stdarg.h>
#include <stdio.h>

#include "metadata/config_private.h"

static const struct {
    kf_config_result_t result;
    const char        *reason;
} effects[] = {
#define EFFECT(id, result, reason) {KF_CONFIG_##result, reason},
#include "metadata/config_effect.def"
};

bool
kf_config_is_refused(const kf_config_row_t *row)
{
    return effects[row->effect].result == KF_CONFIG_REFUSED;
}

kf_config_result_t
kf_config_refuse(char *message, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    vsnprintf(message, KF_CONFIG_MESSAGE_SIZE, format, args);
    va_end(args);

    /* A client's bytes go into the error log, and back into a string of the protocol. */
    for (char *c = message; *c != '\0'; c++) {
        if (*c < ' ' || *c > '~') {
            *c = '?';
        }
    }

    return KF_CONFIG_REFUSED;
}

kf_config_result_t
kf_config_judge(const kf_config_row_t *row, kf_str_t name, kf_str_t text,
                kf_config_value_t *value, char *message)
{
    kf_config_result_t result = effects[row->effect].result;
    char               expectation[96];

    message[0] = '\0';

    if (text.data == NULL) {
        return kf_config_refuse(message, "\"%.*s\" is null; give a value or leave it out",
                                KF_CONFIG_EXCERPT(name));
    }

    if (text.len > KF_CONFIG_MAX_VALUE_SIZE) {
        return kf_config_refuse(message, "\"%.*s\" has %zu bytes; the limit is %d",
                                KF_CONFIG_EXCERPT(name), text.len,
                                KF_CONFIG_MAX_VALUE_SIZE);
    }

    if (!kf_config_parse(row, text, value)) {
        kf_config_expectation(row, expectation, sizeof(expectation));

        return kf_config_refuse(message, "\"%s\" cannot be \"%.*s\"; it takes %s",
                                row->name, KF_CONFIG_EXCERPT(text), expectation);
    }

    if (result == KF_CONFIG_REFUSED) {
        if (row->type == KF_CONFIG_BOOLEAN && !value->integer) {
            return KF_CONFIG_ACCEPTED;
        }

        return kf_config_refuse(message, "\"%.*s\" is not supported: %s",
                                KF_CONFIG_EXCERPT(name), effects[row->effect].reason);
    }

    if (result == KF_CONFIG_NO_EFFECT) {
        snprintf(message, KF_CONFIG_MESSAGE_SIZE, "\"%s\" has no effect: %s", row->name,
                 effects[row->effect].reason);
    }

    return result;
}
