#include "metadata/properties.h"

#include <ctype.h>
#include <stdlib.h>

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"
#define LINE_END        (-1) /* of the text, or of a line with its continuations */

static bool
is_blank(int c)
{
    return c == ' ' || c == '\t' || c == '\f';
}

static bool
ends_line(const kf_properties_t *r, const char *at)
{
    return at == r->end || *at == '\r' || *at == '\n';
}

static void
skip_indent(kf_properties_t *r)
{
    while (r->next < r->end && is_blank(*r->next)) {
        r->next++;
    }
}

/* At the start of any line, as when two files have been joined. */
static void
skip_mark(kf_properties_t *r)
{
    size_t len = strlen(BYTE_ORDER_MARK);

    if ((size_t) (r->end - r->next) >= len
        && memcmp(r->next, BYTE_ORDER_MARK, len) == 0) {
        r->next += len;
    }
}

static void
skip_line(kf_properties_t *r)
{
    while (!ends_line(r, r->next)) {
        r->next++;
    }

    if (r->next < r->end) {
        r->next += r->end - r->next > 1 && memcmp(r->next, "\r\n", 2) == 0 ? 2 : 1;
        r->line++;
        skip_mark(r);
    }
}

/* The next character, past any continuations.  It is not taken. */
static int
peek(kf_properties_t *r)
{
    while (r->next < r->end && *r->next == '\\' && ends_line(r, r->next + 1)) {
        skip_line(r);
        skip_indent(r);
    }

    return ends_line(r, r->next) ? LINE_END : (unsigned char) *r->next;
}

static void
skip_blanks(kf_properties_t *r)
{
    while (is_blank(peek(r))) {
        r->next++;
    }
}

/* Writes the code unit after a "\u" as UTF-8, which is never longer than its escape. */
static char *
unescape_code(kf_properties_t *r, char *to)
{
    char digits[5] = {0};

    for (int i = 0; i < 4; i++) {
        if (!isxdigit(peek(r))) {
            r->problem = "\\u needs four hexadecimal digits; write a backslash as \\\\";
            return to;
        }

        digits[i] = *r->next++;
    }

    unsigned long code = strtoul(digits, NULL, 16);
    int           tail = (code >= 0x80) + (code >= 0x800);

    *to++ = (char) ((tail == 2 ? 0xE0 : tail == 1 ? 0xC0 : 0) | code >> 6 * tail);

    while (tail-- > 0) {
        *to++ = (char) (0x80 | (code >> 6 * tail & 0x3F));
    }

    return to;
}

static char
unescape(char c)
{
    switch (c) {
    case 't':
        return '\t';
    case 'n':
        return '\n';
    case 'r':
        return '\r';
    case 'f':
        return '\f';
    default:
        return c;
    }
}

static bool
rest_is_blank(const kf_properties_t *r)
{
    const char *at = r->next;

    while (at < r->end && is_blank(*at)) {
        at++;
    }

    return ends_line(r, at);
}

/*
 * Java takes both of these slips, and so makes an unknown key of a setting, or of the
 * rest of a secret.  That key would be passed over, and logged.
 */
static kf_str_t
read_text(kf_properties_t *r, bool is_key)
{
    char *start = r->next, *to = start;
    int   c;

    while (r->problem == NULL && (c = peek(r)) != LINE_END
           && !(is_key && (c == '=' || c == ':' || is_blank(c)))) {
        r->next++;

        if (is_key && c > '~') {
            r->problem = "the key has a character that is not ASCII, such as a no-break "
                         "space; type the line again";

        } else if (c != '\\') {
            *to++ = (char) c;

        } else if (rest_is_blank(r)) {
            r->problem = "blanks follow the \\ that would continue the line; remove them";

        } else if (*r->next++ == 'u') {
            to = unescape_code(r, to);

        } else {
            *to++ = unescape(r->next[-1]);
        }
    }

    while (!is_key && to > start && (unsigned char) to[-1] <= ' ') {
        to--;
    }

    return (kf_str_t){start, (size_t) (to - start)};
}

kf_properties_t
kf_properties_open(char *text, size_t len)
{
    kf_properties_t reader = {text, text + len, .line = 1};

    skip_mark(&reader);

    if (memchr(text, '\0', len) != NULL) {
        reader.problem = "the file has zero bytes, as UTF-16 does; save it as UTF-8";
    }

    return reader;
}

bool
kf_properties_next(kf_properties_t *r, kf_property_t *property)
{
    if (r->problem != NULL) {
        return false;
    }

    for (skip_blanks(r); peek(r) == LINE_END || peek(r) == '#' || peek(r) == '!';
         skip_blanks(r)) {
        if (r->next == r->end) {
            return false;
        }

        skip_line(r);
    }

    property->line = r->line;
    property->key = read_text(r, true);
    skip_blanks(r);
    r->next += peek(r) == '=' || peek(r) == ':';
    skip_blanks(r);
    property->value = read_text(r, false);

    return r->problem == NULL;
}
