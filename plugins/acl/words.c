#include "words.h"

#include <ctype.h>
#include <openssl/asn1.h>
#include <string.h>

/* Such a character would void a deny.  The password plugin has the same list. */
static bool
is_invisible(unsigned long c)
{
    return c < ' ' || (c >= 0x7f && c <= 0xa0) || c == 0xad
           || (c >= 0x2000 && c <= 0x200f) || (c >= 0x2028 && c <= 0x202f)
           || (c >= 0x205f && c <= 0x206f) || c == 0x3000 || c == 0xfeff;
}

const char *
kf_acl_check_characters(const char *text)
{
    for (size_t left = strlen(text); left > 0;) {
        unsigned long c;
        int len = UTF8_getc((const unsigned char *) text, left < 4 ? (int) left : 4, &c);

        if (len <= 0) {
            return "the text is not UTF-8; save the file as UTF-8";
        }

        if (is_invisible(c)) {
            return "there is an invisible character, such as a no-break space; type "
                   "the line again";
        }

        if ((c >= 0x2018 && c <= 0x201f) || c == 0xab || c == 0xbb) {
            return "there is a typographic quote; use plain double quotes";
        }

        text += len;
        left -= (size_t) len;
    }

    return NULL;
}

/* These could as well belong to a name as not. */
static const char *
check_unquoted(char c)
{
    switch (c) {
    case '\'':
        return "single quotes do not quote; use double quotes, also around a name that "
               "has a \"'\"";
    case '\\':
        return "a backslash works only inside double quotes; write \"a\\\\b\" for a\\b";
    case '#':
        return "\"#\" is inside a word; put a space before a comment, or the name in "
               "double quotes";
    case ';':
        return "rules do not end with \";\"; remove it, or put the name in double quotes";
    default:
        return NULL;
    }
}

const char *
kf_acl_next_word(char **cursor, kf_acl_word_t *word)
{
    char *in = *cursor + strspn(*cursor, " \t");
    bool  quoted = false;

    *word = (kf_acl_word_t){0};

    if (*in == '\0' || *in == '#') {
        return NULL;
    }

    for (word->text = in; *in != '\0' && (quoted || !strchr(" \t", *in)); in++) {
        const char *problem = quoted ? NULL : check_unquoted(*in);

        if (problem != NULL) {
            return problem;
        }

        if (*in == '"') {
            quoted = !quoted;
            continue;
        }

        word->comma |= !quoted && *in == ',';
        word->inner_star |= word->final_star;
        word->final_star = *in == '*';

        if (*in == '\\' && (*++in == '\0' || !strchr("\\\"*", *in))) {
            return "a backslash must come before \\, \" or *; write \\\\ for a backslash";
        }

        word->text[word->len++] = *in;
    }

    if (quoted) {
        return "a double quote is not closed; close it on the same line";
    }

    *cursor = *in == '\0' ? in : in + 1;
    word->text[word->len] = '\0';
    return kf_acl_check_characters(word->text);
}

bool
kf_acl_is_keyword(kafka_text_t text, const char *keyword)
{
    for (size_t i = 0; i < text.len; i++) {
        int c = (unsigned char) text.data[i];

        if (c == '-' || c == '_') {
            continue;
        }

        if (*keyword == '\0' || tolower(c) != tolower((unsigned char) *keyword++)) {
            return false;
        }
    }

    return *keyword == '\0';
}
