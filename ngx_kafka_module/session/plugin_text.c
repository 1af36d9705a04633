#include "session/plugin_text.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define DIGITS  "0123456789"

#define MAX_DURATION_MS INT32_MAX

static void
advance(kafka_text_t *text, size_t len)
{
    text->data += len;
    text->len -= len;
}

/* Takes what precedes the next separator, and drops the separator. */
static bool
take_until(kafka_text_t *text, char separator, kafka_text_t *part)
{
    const char *end = text->len ? memchr(text->data, separator, text->len) : NULL;

    if (end == NULL) {
        return false;
    }

    *part = (kafka_text_t){text->data, (size_t) (end - text->data)};
    advance(text, part->len + 1);

    return true;
}

static size_t
skip_any(kafka_text_t *text, const char *set)
{
    size_t count = 0;

    while (count < text->len && text->data[count] && strchr(set, text->data[count])) {
        count++;
    }

    advance(text, count);

    return count;
}

static bool
equals(kafka_text_t a, kafka_text_t b)
{
    return a.len == b.len && memcmp(a.data, b.data, a.len) == 0;
}

bool
kf_split_plain(kafka_text_t message, kafka_text_t *user, kafka_text_t *password)
{
    kafka_text_t authzid;

    *user = *password = (kafka_text_t){"", 0};

    if (!take_until(&message, '\0', &authzid) || !take_until(&message, '\0', user)
        || user->len == 0 || message.len == 0 || memchr(message.data, '\0', message.len)
        || (authzid.len > 0 && !equals(authzid, *user))) {
        return false;
    }

    *password = message;

    return true;
}

/* "n,," or "n,a=NAME,".  As in Kafka, the name is not unescaped. */
static bool
read_gs2_header(kafka_text_t header, kafka_text_t *authzid)
{
    kafka_text_t binding, name;

    if (!take_until(&header, ',', &binding) || !equals(binding, (kafka_text_t){"n", 1})
        || !take_until(&header, ',', &name) || header.len > 0) {
        return false;
    }

    if (name.len == 0) {
        return true;
    }

    if (name.len < 3 || memcmp(name.data, "a=", 2) != 0) {
        return false;
    }

    *authzid = (kafka_text_t){name.data + 2, name.len - 2};

    return true;
}

static bool
read_token(kafka_text_t value, kafka_text_t *token)
{
    static const char scheme[] = "Bearer ";

    if (value.len < strlen(scheme)
        || strncasecmp(value.data, scheme, strlen(scheme)) != 0) {
        return false;
    }

    advance(&value, strlen(scheme));
    skip_any(&value, " ");
    *token = value;

    if (skip_any(&value, LETTERS DIGITS "-._~+/") == 0) {
        return false;
    }

    skip_any(&value, "=");

    return value.len == 0;
}

static bool
is_extension(kafka_text_t key, kafka_text_t value)
{
    if (skip_any(&key, LETTERS) == 0 || key.len > 0) {
        return false;
    }

    for (size_t i = 0; i < value.len; i++) {
        unsigned char c = (unsigned char) value.data[i];

        if (c > '~' || (c < ' ' && c != '\t' && c != '\r' && c != '\n')) {
            return false;
        }
    }

    return value.len > 0;
}

bool
kf_split_bearer(kafka_text_t message, kafka_text_t *token, kafka_text_t *authzid)
{
    kafka_text_t part, key;

    *token = *authzid = (kafka_text_t){"", 0};

    if (!take_until(&message, '\1', &part) || !read_gs2_header(part, authzid)) {
        return false;
    }

    while (take_until(&message, '\1', &part)) {
        if (part.len == 0) {
            return message.len == 0 && token->len > 0;
        }

        if (!take_until(&part, '=', &key)) {
            return false;
        }

        if (equals(key, (kafka_text_t){"auth", 4})
                ? token->len > 0 || !read_token(part, token)
                : !is_extension(key, part)) {
            return false;
        }
    }

    return false;
}

int64_t
kf_duration_ms(const char *text)
{
    static const struct {
        const char *name;
        int64_t     ms;
    } units[] = {{"ms", 1},    {"", 1000},     {"s", 1000},
                 {"m", 60000}, {"h", 3600000}, {"d", 86400000}};

    if (strspn(text, DIGITS) == 0) {
        return -1;
    }

    char   *unit;
    int64_t count = strtoll(text, &unit, 10);

    for (size_t i = 0; i < sizeof(units) / sizeof(units[0]); i++) {
        if (strcmp(unit, units[i].name) == 0 && count <= MAX_DURATION_MS / units[i].ms) {
            return count * units[i].ms;
        }
    }

    return -1;
}
