#define PCRE2_CODE_UNIT_WIDTH 8

#include <ctype.h>
#include <pcre2.h>
#include <stdio.h>

#include "group/consumer_claims.h"
#include "group/consumer_regex.h"

#define MAX_REPEAT    1000 /* as in RE2 */
#define MAX_HEAP_KIB  4096
#define MESSAGE_SIZE  256
#define COMPILE_STEPS 16 /* about the cost of each byte of a pattern */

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

static int
count_step(pcre2_callout_block *block, void *data)
{
    int32_t *steps_left = data;

    (void) block;

    return --*steps_left > 0 ? 0 : PCRE2_ERROR_MATCHLIMIT;
}

/* Gives whether every name could be tried. */
static bool
match_topics(kf_coordinator_t *c, const pcre2_code *code, kf_string_array_t before,
             kf_string_array_t *topics)
{
    pcre2_match_data    *data = pcre2_match_data_create(1, NULL);
    pcre2_match_context *context = pcre2_match_context_create(NULL);
    bool                 is_ready = data != NULL && context != NULL;
    bool                 is_whole = is_ready;
    int32_t              spent = 0, steps_left;

    if (is_ready) {
        pcre2_set_callout(context, count_step, &steps_left);
        pcre2_set_match_limit(context, KF_MAX_REGEX_NAME_STEPS);
        pcre2_set_heap_limit(context, MAX_HEAP_KIB);
    }

    KF_EACH (topic, c->image->topics) {
        kf_str_t name = topic->record->name;
        int32_t  allowed = MIN(KF_MAX_REGEX_NAME_STEPS, KF_MAX_REGEX_STEPS - spent);
        int      result = PCRE2_ERROR_MATCHLIMIT;

        if (is_ready && allowed > 0) {
            steps_left = allowed;
            result =
                pcre2_match(code, (PCRE2_SPTR) name.data, name.len, 0, 0, data, context);
            spent += result < PCRE2_ERROR_NOMATCH ? allowed : allowed - steps_left;
        }

        is_whole &= result >= PCRE2_ERROR_NOMATCH;

        if (result >= 0
            || (result < PCRE2_ERROR_NOMATCH && kf_names_have(before, name))) {
            *KF_PUSH(*topics) = name;
        }
    }

    c->steps += (size_t) spent + c->image->topics.count;
    pcre2_match_context_free(context);
    pcre2_match_data_free(data);

    return is_whole;
}

const char *
kf_regex_resolve(kf_coordinator_t *c, kf_str_t pattern, kf_string_array_t before,
                 kf_string_array_t *topics)
{
    const char *problem = pattern.len > KF_MAX_REGEX_LEN
                              ? "the regex is over 4096 bytes long"
                              : foreign_syntax(pattern);

    *topics = before;

    if (problem != NULL) {
        return problem;
    }

    kf_string_array_t found = {
        .items = kf_scratch(c, c->image->topics.count, sizeof(kf_str_t))};

    int         error;
    PCRE2_SIZE  offset;
    pcre2_code *code =
        pcre2_compile((PCRE2_SPTR) pattern.data, pattern.len,
                      PCRE2_ANCHORED | PCRE2_ENDANCHORED | PCRE2_UTF | PCRE2_AUTO_CALLOUT,
                      &error, &offset, NULL);

    c->steps += pattern.len * COMPILE_STEPS;

    if (code == NULL) {
        PCRE2_UCHAR reason[MESSAGE_SIZE / 2];
        char       *message = kf_scratch(c, MESSAGE_SIZE, 1);

        pcre2_get_error_message(error, reason, sizeof(reason));
        snprintf(message, MESSAGE_SIZE, "the regex is malformed at byte %zu: %s", offset,
                 (const char *) reason);

        return message;
    }

    bool is_whole = match_topics(c, code, before, &found);

    pcre2_code_free(code);
    *topics = kf_names_sorted(c, found);

    return is_whole ? NULL
                    : "the regex takes too many steps to match the topics; simplify it";
}
