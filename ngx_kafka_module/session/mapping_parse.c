#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "session/mapping.h"

#define MAX_NAME_SIZE 33 /* of a group */
#define REASON_SIZE   128
#define SHOWN_LEN     60

/* A line ends at these only for PCRE2, and only it takes the others for "s" and "k". */
#define STRANGE_BREAKS  "\\x0b\\f"
#define STRANGE_LETTERS "\\x{17f}\\x{212a}"

/* All that Java might fold and mapping.c does not. */
#define CASED(kinds) "(?![\\x00-\\xff])[" kinds "\\p{Lt}\\p{Nl}\\p{So}\\p{Cn}]"
#define UNLOWERED    CASED("\\p{Lu}")
#define UNRAISED     CASED("\\p{Ll}\\x{345}") "|[\\xb5\\xdf\\xff]"

/* Gives the character, or 0. */
static char
take_any(kf_str_t *s, const char *set)
{
    if (s->len == 0 || *s->data == '\0' || strchr(set, *s->data) == NULL) {
        return 0;
    }

    kf_str_skip(s, 1);

    return s->data[-1];
}

static void
skip_any(kf_str_t *s, const char *set)
{
    while (take_any(s, set)) {
    }
}

/* Takes up to and with a slash that is not escaped. */
static bool
take_field(kf_str_t *s, kf_str_t *field)
{
    field->data = s->data;

    while (s->len > 0 && *s->data != '/') {
        kf_str_skip(s, *s->data == '\\' ? 2 : 1);
    }

    field->len = (size_t) (s->data - field->data);

    return kf_str_take(s, "/");
}

/* These two start after the opening character, and give whether the dialects agree. */

static bool
scan_escape(kf_str_t *s, bool *is_wide)
{
    if (kf_str_take(s, "Q")) {
        for (; s->len > 0 && !kf_str_take(s, "\\E"); kf_str_skip(s, 1)) {
        }

        return true;
    }

    if (take_any(s, "pP")) {
        bool is_braced = kf_str_take(s, "{");
        bool is_category = take_any(s, "CLMNPSZ");

        *is_wide = true;

        if (is_braced) {
            take_any(s, "cdefiklmnopstu");
        }

        return is_category && (!is_braced || kf_str_take(s, "}"));
    }

    if (take_any(s, "0bBcCEgGKNoX")) {
        return false;
    }

    *is_wide |= s->len > 0 && *s->data == 'x';
    kf_str_skip(s, 1);

    return true;
}

static bool
scan_group(kf_str_t *s, bool *is_caseless)
{
    if (!kf_str_take(s, "?")) {
        return !kf_str_take(s, "*");
    }

    if (take_any(s, "=!><")) {
        return true;
    }

    for (char flag; (flag = take_any(s, "ims-")) != 0;) {
        *is_caseless |= flag == 'i';
    }

    return take_any(s, ":)");
}

static const char *
foreign_syntax(kf_str_t s, bool *is_caseless)
{
    bool is_in_class = false, is_wide = false;

    for (size_t i = 0; i < s.len; i++) {
        is_wide |= !isascii(s.data[i]);
    }

    while (s.len > 0) {
        if (kf_str_take(&s, "\\")) {
            if (!scan_escape(&s, &is_wide)) {
                return "its pattern has an escape that Java and PCRE2 read differently; "
                       "list the characters in brackets";
            }

        } else if (is_in_class && (kf_str_take(&s, "[") || kf_str_take(&s, "&&"))) {
            return "its pattern has \"[\" or \"&&\" in brackets, which Java and PCRE2 "
                   "read "
                   "differently; list the characters";

        } else if (kf_str_take(&s, "[")) {
            is_in_class = true;
            kf_str_take(&s, "^");
            kf_str_take(&s, "]");

        } else if (!is_in_class && kf_str_take(&s, "(")) {
            if (!scan_group(&s, is_caseless)) {
                return "its pattern has a group that Java and PCRE2 read differently; "
                       "the "
                       "flags are i, m and s";
            }

        } else {
            is_in_class &= *s.data != ']';
            kf_str_skip(&s, 1);
        }
    }

    return *is_caseless && is_wide ? "its pattern has (?i) with \\p, \\x or text beyond "
                                     "ASCII, which Java and "
                                     "PCRE2 read differently; list both cases in brackets"
                                   : NULL;
}

int
kf_take_reference(const kf_mapping_rule_t *rule, kf_str_t *s)
{
    const char *end = memchr(s->data, '}', s->len);
    int         group = KF_NO_GROUP;

    if (end != NULL && end - s->data <= MAX_NAME_SIZE && kf_str_take(s, "{")) {
        char name[MAX_NAME_SIZE] = {0};

        memcpy(name, s->data, (size_t) (end - s->data));
        kf_str_skip(s, (size_t) (end - s->data) + 1);
        group = pcre2_substring_number_from_name(rule->pattern, (PCRE2_SPTR) name);

        return group < 0 ? KF_NO_GROUP : group;
    }

    for (; s->len > 0 && isdigit((unsigned char) *s->data); kf_str_skip(s, 1)) {
        int longer = (group == KF_NO_GROUP ? 0 : group * 10) + *s->data - '0';

        if (longer > rule->groups) {
            break;
        }

        group = longer;
    }

    return group;
}

/*
 * Kafka keeps a reference past the last group as text, but only one, unescaped, in a rule
 * that has groups.  With any other it fails each login that the rule matches.
 */
static bool
is_replacement_good(const kf_mapping_rule_t *rule)
{
    int spare = rule->groups > 0;

    for (kf_str_t s = rule->replacement; s.len > 0;) {
        bool is_escaped = kf_str_take(&s, "\\");

        if (!kf_str_take(&s, "$")) {
            kf_str_skip(&s, 1);
            continue;
        }

        bool is_past =
            s.len > 0 && isdigit((unsigned char) *s.data) && *s.data - '0' > rule->groups;

        if (is_escaped ? is_past && rule->groups > 0
            : is_past  ? spare-- == 0
                       : kf_take_reference(rule, &s) == KF_NO_GROUP) {
            return false;
        }
    }

    return true;
}

/* Writes `reason` only if it fails. */
static pcre2_code *
compile(kf_str_t pattern, char *reason)
{
    pcre2_compile_context *context = pcre2_compile_context_create(NULL);
    pcre2_code            *code = NULL;
    int                    error = PCRE2_ERROR_NOMEMORY;
    PCRE2_SIZE             offset;

    if (context != NULL) {
        pcre2_set_newline(context, PCRE2_NEWLINE_ANY);
        code = pcre2_compile((PCRE2_SPTR) pattern.data, pattern.len,
                             PCRE2_UTF | PCRE2_AUTO_CALLOUT, &error, &offset, context);
    }

    if (code == NULL) {
        pcre2_get_error_message(error, (PCRE2_UCHAR *) reason, REASON_SIZE);
    }

    pcre2_compile_context_free(context);

    return code;
}

/* Gives what is wrong, which may be in `reason`. */
static const char *
parse_rule(kf_mapping_rule_t *rule, kf_str_t *s, char *reason)
{
    kf_str_t pattern;
    bool     is_caseless = false;
    uint32_t groups;

    if (kf_str_take(s, "DEFAULT")) {
        return NULL;
    }

    if (!kf_str_take(s, "RULE:") || !take_field(s, &pattern)
        || !take_field(s, &rule->replacement)) {
        return "write DEFAULT or RULE:pattern/replacement/, which L or U may follow";
    }

    const char *problem = foreign_syntax(pattern, &is_caseless);

    if (problem != NULL) {
        return problem;
    }

    rule->folding = take_any(s, "LU");
    rule->pattern = compile(pattern, reason);
    rule->unfolded = compile(kf_str(rule->folding == 'U' ? UNRAISED : UNLOWERED), reason);
    rule->strange = compile(kf_str(is_caseless ? "[" STRANGE_BREAKS STRANGE_LETTERS "]"
                                               : "[" STRANGE_BREAKS "]"),
                            reason);

    if (rule->pattern == NULL || rule->unfolded == NULL || rule->strange == NULL) {
        return reason;
    }

    pcre2_pattern_info(rule->pattern, PCRE2_INFO_CAPTURECOUNT, &groups);
    rule->groups = (int) groups;

    return is_replacement_good(rule)
               ? NULL
               : "a \"$\" in its replacement names no group of its pattern";
}

kf_mapping_t *
kf_mapping_parse(kf_str_t rules, char *message, size_t size)
{
    static const char blanks[] = " \t\n\v\f\r";

    size_t        most = rules.len / strlen("DEFAULT") + 1;
    kf_mapping_t *mapping =
        calloc(1, sizeof(*mapping) + most * sizeof(kf_mapping_rule_t));

    if (mapping == NULL || (mapping->text = calloc(1, rules.len + 1)) == NULL) {
        snprintf(message, size, "there is no memory for the rules");
        free(mapping);

        return NULL;
    }

    memcpy(mapping->text, rules.len > 0 ? rules.data : "", rules.len);

    for (kf_str_t s = {mapping->text, rules.len}; skip_any(&s, blanks), s.len > 0;) {
        const char *start = s.data;
        char        reason[REASON_SIZE];

        if (kf_str_take(&s, ",")) {
            continue;
        }

        const char *problem = parse_rule(&mapping->rules[mapping->count++], &s, reason);

        skip_any(&s, blanks);

        if (problem == NULL && s.len > 0 && !kf_str_take(&s, ",")) {
            problem = "a comma must follow it; a slash within it is written \\/";
        }

        if (problem != NULL) {
            snprintf(message, size, "rule %zu, at \"%.*s\", is wrong: %s", mapping->count,
                     SHOWN_LEN, start, problem);
            kf_mapping_free(mapping);

            return NULL;
        }
    }

    return mapping;
}

void
kf_mapping_free(kf_mapping_t *mapping)
{
    if (mapping == NULL) {
        return;
    }

    for (size_t i = 0; i < mapping->count; i++) {
        pcre2_code_free(mapping->rules[i].pattern);
        pcre2_code_free(mapping->rules[i].strange);
        pcre2_code_free(mapping->rules[i].unfolded);
    }

    free(mapping->text);
    free(mapping);
}
