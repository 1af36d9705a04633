/* Taking a kafka_text_t apart. */

#ifndef KF_PASSWORD_TEXT_H
#define KF_PASSWORD_TEXT_H

#include <string.h>

#include "kafka_plugin.h"

static inline kafka_text_t
text_of(const char *string)
{
    return (kafka_text_t){string, strlen(string)};
}

static inline int
text_compare(kafka_text_t a, kafka_text_t b)
{
    size_t len = a.len < b.len ? a.len : b.len;
    int    order = len > 0 ? memcmp(a.data, b.data, len) : 0;

    return order != 0 ? order : (a.len > b.len) - (a.len < b.len);
}

static inline bool
text_has(kafka_text_t text, char c)
{
    return text.len > 0 && memchr(text.data, c, text.len) != NULL;
}

/* How many of the first bytes are among `set`. */
static inline size_t
text_span(kafka_text_t text, const char *set)
{
    size_t len = 0;

    while (len < text.len && text.data[len] != '\0' && strchr(set, text.data[len])) {
        len++;
    }

    return len;
}

static inline kafka_text_t
text_after(kafka_text_t text, size_t count)
{
    return (kafka_text_t){text.data + count, text.len - count};
}

/* Drops the prefix, if it is there. */
static inline bool
text_skip(kafka_text_t *text, const char *prefix)
{
    size_t len = strlen(prefix);

    if (text->len < len || memcmp(text->data, prefix, len) != 0) {
        return false;
    }

    *text = text_after(*text, len);
    return true;
}

/* Takes what comes before the separator, or all, and drops the separator. */
static inline kafka_text_t
text_cut(kafka_text_t *text, char separator)
{
    kafka_text_t head = *text;
    const char  *end = head.len > 0 ? memchr(head.data, separator, head.len) : NULL;

    if (end == NULL) {
        text->len = 0;
        return head;
    }

    head.len = (size_t) (end - head.data);
    *text = text_after(*text, head.len + 1);
    return head;
}

/* Gives -1 for anything but one to nine digits. */
static inline int32_t
text_number(kafka_text_t text)
{
    int32_t number = 0;

    if (text.len == 0 || text.len > 9 || text_span(text, "0123456789") != text.len) {
        return -1;
    }

    for (size_t i = 0; i < text.len; i++) {
        number = number * 10 + (text.data[i] - '0');
    }

    return number;
}

#define TEXT_LOWER  "abcdefghijklmnopqrstuvwxyz"
#define TEXT_UPPER  "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define TEXT_DIGITS "0123456789"
#define TEXT_BASE64 TEXT_UPPER TEXT_LOWER TEXT_DIGITS "+/"

#endif
