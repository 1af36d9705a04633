#include "metadata/properties.h"

#include <ctype.h>
#include <stdlib.h>

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"
#define END             (-1) /* of the text, or of a line with its continuations */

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

static void
skip_line(kf_properties_t *r)
{
    while (!ends_line(r, r->next)) {
        r->next++;
    }

    if (r->next < r->end) {
        r->next += r->end - r->next > 1 && memcmp(r->next, "\r\n", 2) == 0 ? 2 : 1;
        r->line++;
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

    return ends_line(r, r->next) ?
END : (unsigned char) *r->next;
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

static kf_str_t
read_text(kf_properties_t *r, bool is_key)
{
    char *start = r->next, *to = start;
    int   c;

    while (r->problem == NULL && (c = peek(r)) != END
           && !(is_key && (c == '=' || c == ':' || is_blank(c)))) {
        r->next++;

        if (c != '\\') {
            *to++ = (char) c;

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
    size_t          mark = strlen(BYTE_ORDER_MARK);

    if (len >= mark && memcmp(text, BYTE_ORDER_MARK, mark) == 0) {
        reader.next += mark;
    }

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

    for (skip_blanks(r); peek(r) == END || peek(r) == '#' || peek(r) == '!';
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
