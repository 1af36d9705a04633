#define PCRE2_CODE_UNIT_WIDTH 8

#include <ctype.h>
#include <pcre2.h>
#include <stdio.h>

#include "base/each.h"
#include "protocol/regex.h"

#define MAX_REPEAT   1000 /* as in RE2 */
#define MAX_HEAP_KIB 4096
#define STEP_BYTES   64 /* of an item, tried on one character */
#define STEP_GROUPS  64 /* whose captures PCRE2 copies at each choice */

typedef struct {
    const char *next;
    const char *end;
} scanner_t;

static bool
take(scanner_t *s, const char *text)
{
    size_t len = strlen(text);
    bool   found = (size_t) (s->end - s->next) >= len && memcmp(s->next, text, len) == 0;

    s->next += found ? len : 0;

    return found;
}

static bool
take_any(scanner_t *s, const char *set)
{
    bool found = s->next < s->end && *s->next != '\0' && strchr(set, *s->next) != NULL;

    s->next += found;

    return found;
}

static void
skip_past(scanner_t *s, const char *text)
{
    while (s->next < s->end && !take(s, text)) {
        s->next++;
    }
}

/* Each of these starts after the opening character, and gives whether RE2 has that. */

static bool
scan_escape(scanner_t *s)
{
    if (take(s, "Q")) {
        skip_past(s, "\\E");

    } else if (take(s, "p{") || take(s, "P{") || take(s, "x{")) {
        skip_past(s, "}");

    } else if (take_any(s, "1234567")) {
        return take_any(s, "01234567"); /* octal; alone it is a backreference */

    } else if (s->next < s->end && !take_any(s, "0aAbBdDfnpPrsStvwWxz")) {
        return !isalnum((unsigned char) *s->next++);
    }

    return true;
}

static bool
scan_class(scanner_t *s)
{
    take(s, "^");
    take(s, "]");

    while (s->next < s->end && !take(s, "]")) {
        scanner_t name = *s;

        if (take(&name, "[:")) {
            while (take_any(&name, "^abcdefghijklmnopqrstuvwxyz")) {
            }

            s->next = take(&name, ":]") ? name.next : s->next + 1;

        } else if (*s->next++ == '\\' && !scan_escape(s)) {
            return false;
        }
    }

    return true;
}

static bool
scan_group(scanner_t *s)
{
    if (!take(s, "?")) {
        return !take(s, "*");
    }

    if (take(s, "P<") || take(s, "<")) {
        return !take_any(s, "=!*");
    }

    while (take_any(s, "imsU-")) {
    }

    return take_any(s, ":)");
}

static bool
scan_count(scanner_t *s)
{
    int  count = 0, largest = 0;
    bool is_count = s->next < s->end && isdigit((unsigned char) *s->next);

    while (is_count && take_any(s, "0123456789,")) {
        count =
            s->next[-1] == ',' ? 0 : MIN(count * 10 + s->next[-1] - '0', MAX_REPEAT + 1);
        largest = MAX(largest, count);
    }

    return !is_count || !take(s, "}") || (largest <= MAX_REPEAT && !take(s, "+"));
}

/* What is malformed in both dialects is left to PCRE2. */
static const char *
foreign_syntax(kf_str_t pattern)
{
    for (scanner_t s = {pattern.data, pattern.data + pattern.len}; s.next < s.end;) {
        char first = *s.next++;

        if ((first == '\\' && !scan_escape(&s)) || (first == '[' && !scan_class(&s))) {
            return "the regex has a backreference, or another escape that RE2 lacks";
        }

        if (first == '(' && !scan_group(&s)) {
            return "the regex has lookaround, or another kind of group that RE2 lacks";
        }

        if (first == '{'
                ? !scan_count(&s)
                : (first == '*' || first == '+' || first == '?') && take(&s, "+")) {
            return "the regex has a possessive repeat or a count over 1000, which RE2 "
                   "lacks";
        }
    }

    return NULL;
}

/*
 * A class costs by its length, and a repeat may try it on the rest of the name at once. A
 * lazy repeat tries it again between later items, so those count for as much.
 */
static int
count_step(pcre2_callout_block *block, void *data)
{
    kf_matcher_t *regex = data;
    size_t        at = MIN(block->pattern_position, regex->pattern.len);
    size_t        tries = 0;

    /* After a last "(?)", PCRE2 names an item that lies past the pattern's end. */
    size_t len = MIN(block->next_item_length, regex->pattern.len - at);

    if (len > 1 && strchr("*+?}", regex->pattern.data[at + len - 1])) {
        tries = block->subject_length - block->current_position;
    }

    regex->weight = MAX(regex->weight, 1 + (int32_t) (len / STEP_BYTES));
    regex->steps_left -=
        MIN(regex->weight + (int32_t) (tries * len / STEP_BYTES), regex->steps_left);

    return regex->steps_left > 0 ? 0 : PCRE2_ERROR_MATCHLIMIT;
}

const char *
kf_regex_open(kf_matcher_t *regex, kf_str_t pattern)
{
    const char *problem = pattern.len > KF_MAX_REGEX_LEN
                              ? "the regex is over 4096 bytes long"
                              : foreign_syntax(pattern);
    int         error;
    uint32_t    groups = 0;
    PCRE2_SIZE  offset;
    PCRE2_UCHAR reason[sizeof(regex->message) / 2];

    if (problem != NULL) {
        return problem;
    }

    regex->steps = 0;
    regex->code =
        pcre2_compile((PCRE2_SPTR) pattern.data, pattern.len,
                      PCRE2_ANCHORED | PCRE2_ENDANCHORED | PCRE2_UTF | PCRE2_AUTO_CALLOUT,
                      &error, &offset, NULL);

    if (regex->code == NULL) {
        pcre2_get_error_message(error, reason, sizeof(reason));
        snprintf(regex->message, sizeof(regex->message),
                 "the regex is malformed at byte %zu: %s", offset, (const char *) reason);
        return regex->message;
    }

    pcre2_pattern_info(regex->code, PCRE2_INFO_CAPTURECOUNT, &groups);
    regex->pattern = pattern;
    regex->weight = 1 + (int32_t) (groups / STEP_GROUPS);
    regex->data = pcre2_match_data_create(1, NULL);
    regex->context = pcre2_match_context_create(NULL);

    if (regex->context != NULL) {
        pcre2_set_callout(regex->context, count_step, regex);
        pcre2_set_match_limit(regex->context, KF_MAX_REGEX_NAME_STEPS);
        pcre2_set_heap_limit(regex->context, MAX_HEAP_KIB);
    }

    return NULL;
}

kf_match_t
kf_regex_match(kf_matcher_t *regex, kf_str_t name)
{
    int32_t allowed = MIN(KF_MAX_REGEX_NAME_STEPS, KF_MAX_REGEX_STEPS - regex->steps);

    if (regex->data == NULL || regex->context == NULL || allowed <= 0) {
        return KF_MATCH_UNTRIED;
    }

    regex->steps_left = allowed;

    int result = pcre2_match(regex->code, (PCRE2_SPTR) name.data, name.len, 0, 0,
                             regex->data, regex->context);

    regex->steps += result < PCRE2_ERROR_NOMATCH ? allowed : allowed - regex->steps_left;

    return result >= 0                     ? KF_MATCH_YES
           : result == PCRE2_ERROR_NOMATCH ? KF_MATCH_NO
                                           : KF_MATCH_UNTRIED;
}

void
kf_regex_close(kf_matcher_t *regex)
{
    pcre2_match_context_free(regex->context);
    pcre2_match_data_free(regex->data);
    pcre2_code_free(regex->code);
}
