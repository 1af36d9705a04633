/*
 * Kafka's patterns are Java's.  What PCRE2 would read otherwise is refused when the rules
 * are parsed, and a subject that it might match or fold otherwise gets no name.
 */

#define PCRE2_CODE_UNIT_WIDTH 8

#include <ctype.h>
#include <pcre2.h>
#include <stdio.h>
#include <stdlib.h>

#include "session/subject.h"

#define MAX_HEAP_KIB  4096
#define MAX_NAME_SIZE 33 /* of a group */
#define REASON_SIZE   128
#define SHOWN_LEN     60

#define NO_GROUP (-1)

/* A line ends at these only for PCRE2, and only it takes the others for "s" and "k". */
#define STRANGE_BREAKS  "\\x0b\\f"
#define STRANGE_LETTERS "\\x{17f}\\x{212a}"

/* All that Java might fold and fold() does not. */
#define CASED(kinds) "(?![\\x00-\\xff])[" kinds "\\p{Lt}\\p{Nl}\\p{So}\\p{Cn}]"
#define UNLOWERED    CASED("\\p{Lu}")
#define UNRAISED     CASED("\\p{Ll}\\x{345}") "|[\\xb5\\xdf\\xff]"

typedef struct {
    pcre2_code *pattern; /* NULL for DEFAULT */
    pcre2_code *strange; /* finds what it must not be tried on */
    pcre2_code *unfolded;
    kf_str_t    replacement;
    int         groups;
    char        folding; /* 'L', 'U' or 0 */
} rule_t;

struct kf_mapping {
    char  *text;
    size_t count;
    rule_t rules[];
};

typedef struct {
    pcre2_match_data    *data;
    pcre2_match_context *context;
    int32_t              steps_left;
    size_t               len;
    char                 name[KF_MAX_MAPPED_LEN];
} run_t;

static void
skip(kf_str_t *s, size_t count)
{
    count = count < s->len ? count : s->len;
    s->data += count;
    s->len -= count;
}

static bool
take(kf_str_t *s, const char *text)
{
    size_t len = strlen(text);
    bool   found = s->len >= len && memcmp(s->data, text, len) == 0;

    skip(s, found ? len : 0);

    return found;
}

/* Gives the character, or 0. */
static char
take_any(kf_str_t *s, const char *set)
{
    if (s->len == 0 || *s->data == '\0' || strchr(set, *s->data) == NULL) {
        return 0;
    }

    skip(s, 1);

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
        skip(s, *s->data == '\\' ? 2 : 1);
    }

    field->len = (size_t) (s->data - field->data);

    return take(s, "/");
}

/* These two start after the opening character, and give whether the dialects agree. */

static bool
scan_escape(kf_str_t *s, bool *is_wide)
{
    if (take(s, "Q")) {
        for (; s->len > 0 && !take(s, "\\E"); skip(s, 1)) {
        }

        return true;
    }

    if (take_any(s, "pP")) {
        bool is_braced = take(s, "{");
        bool is_category = take_any(s, "CLMNPSZ");

        *is_wide = true;

        if (is_braced) {
            take_any(s, "cdefiklmnopstu");
        }

        return is_category && (!is_braced || take(s, "}"));
    }

    if (take_any(s, "0bBcCEgGKNoX")) {
        return false;
    }

    *is_wide |= s->len > 0 && *s->data == 'x';
    skip(s, 1);

    return true;
}

static bool
scan_group(kf_str_t *s, bool *is_caseless)
{
    if (!take(s, "?")) {
        return !take(s, "*");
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
        if (take(&s, "\\")) {
            if (!scan_escape(&s, &is_wide)) {
                return "its pattern has an escape that Java and PCRE2 read differently; "
                       "list the characters in brackets";
            }

        } else if (is_in_class && (take(&s, "[") || take(&s, "&&"))) {
            return "its pattern has \"[\" or \"&&\" in brackets, which Java and PCRE2 "
                   "read "
                   "differently; list the characters";

        } else if (take(&s, "[")) {
            is_in_class = true;
            take(&s, "^");
            take(&s, "]");

        } else if (!is_in_class && take(&s, "(")) {
            if (!scan_group(&s, is_caseless)) {
                return "its pattern has a group that Java and PCRE2 read differently; "
                       "the "
                       "flags are i, m and s";
            }

        } else {
            is_in_class &= *s.data != ']';
            skip(&s, 1);
        }
    }

    return *is_caseless && is_wide ? "its pattern has (?i) with \\p, \\x or text beyond "
                                     "ASCII, which Java and "
                                     "PCRE2 read differently; list both cases in brackets"
                                   : NULL;
}

/* Starts after a "$".  Takes as many digits as name a group. */
static int
take_reference(const rule_t *rule, kf_str_t *s)
{
    const char *end = memchr(s->data, '}', s->len);
    int         group = NO_GROUP;

    if (end != NULL && end - s->data <= MAX_NAME_SIZE && take(s, "{")) {
        char name[MAX_NAME_SIZE] = {0};

        memcpy(name, s->data, (size_t) (end - s->data));
        skip(s, (size_t) (end - s->data) + 1);
        group = pcre2_substring_number_from_name(rule->pattern, (PCRE2_SPTR) name);

        return group < 0 ? NO_GROUP : group;
    }

    for (; s->len > 0 && isdigit((unsigned char) *s->data); skip(s, 1)) {
        int longer = (group == NO_GROUP ? 0 : group * 10) + *s->data - '0';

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
is_replacement_good(const rule_t *rule)
{
    int spare = rule->groups > 0;

    for (kf_str_t s = rule->replacement; s.len > 0;) {
        bool is_escaped = take(&s, "\\");

        if (!take(&s, "$")) {
            skip(&s, 1);
            continue;
        }

        bool is_past =
            s.len > 0 && isdigit((unsigned char) *s.data) && *s.data - '0' > rule->groups;

        if (is_escaped ? is_past && rule->groups > 0
            : is_past  ? spare-- == 0
                       : take_reference(rule, &s) == NO_GROUP) {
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
parse_rule(rule_t *rule, kf_str_t *s, char *reason)
{
    kf_str_t pattern;
    bool     is_caseless = false;
    uint32_t groups;

    if (take(s, "DEFAULT")) {
        return NULL;
    }

    if (!take(s, "RULE:") || !take_field(s, &pattern)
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
    kf_mapping_t *mapping = calloc(1, sizeof(*mapping) + most * sizeof(rule_t));

    if (mapping == NULL || (mapping->text = calloc(1, rules.len + 1)) == NULL) {
        snprintf(message, size, "there is no memory for the rules");
        free(mapping);

        return NULL;
    }

    memcpy(mapping->text, rules.len > 0 ? rules.data : "", rules.len);

    for (kf_str_t s = {mapping->text, rules.len}; skip_any(&s, blanks), s.len > 0;) {
        const char *start = s.data;
        char        reason[REASON_SIZE];

        if (take(&s, ",")) {
            continue;
        }

        const char *problem = parse_rule(&mapping->rules[mapping->count++], &s, reason);

        skip_any(&s, blanks);

        if (problem == NULL && s.len > 0 && !take(&s, ",")) {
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

/* PCRE2's own limit starts afresh at each place where it tries a pattern. */
static int
count_step(pcre2_callout_block *block, void *data)
{
    run_t *run = data;

    (void) block;

    return --run->steps_left > 0 ? 0 : PCRE2_ERROR_MATCHLIMIT;
}

static int
match(run_t *run, const pcre2_code *code, kf_str_t text, size_t from, uint32_t options)
{
    return pcre2_match(code, (PCRE2_SPTR) text.data, text.len, from, options, run->data,
                       run->context);
}

static bool
append(run_t *run, const char *text, size_t len)
{
    if (len > sizeof(run->name) - run->len) {
        return false;
    }

    memcpy(run->name + run->len, text, len);
    run->len += len;

    return true;
}

static bool
expand(run_t *run, const rule_t *rule, kf_str_t subject)
{
    const PCRE2_SIZE *spans = pcre2_get_ovector_pointer(run->data);
    bool              fits = true;

    for (kf_str_t s = rule->replacement; fits && s.len > 0;) {
        if (!take(&s, "$")) {
            take(&s, "\\");
            fits = append(run, s.data, 1);
            skip(&s, 1);
            continue;
        }

        ptrdiff_t group = take_reference(rule, &s);

        if (group == NO_GROUP) {
            fits = append(run, "$", 1);

        } else if (spans[2 * group] != PCRE2_UNSET) {
            fits = append(run, subject.data + spans[2 * group],
                          spans[2 * group + 1] - spans[2 * group]);
        }
    }

    return fits;
}

/* Java's replaceAll(): the first match need not be the whole one, nor the only one. */
static bool
replace_all(run_t *run, const rule_t *rule, kf_str_t subject)
{
    const PCRE2_SIZE *span = pcre2_get_ovector_pointer(run->data);
    size_t            copied = 0;

    for (size_t from = 0; from <= subject.len;) {
        int result = match(run, rule->pattern, subject, from, 0);

        if (result == PCRE2_ERROR_NOMATCH) {
            break;
        }

        if (result < 0 || !append(run, subject.data + copied, span[0] - copied)
            || !expand(run, rule, subject)) {
            return false;
        }

        from = copied = span[1];

        if (span[0] == span[1]) {
            do {
                from++;
            } while (from < subject.len && (subject.data[from] & 0xc0) == 0x80);
        }

        if (from - copied == 4) {
            return false; /* Java would step into the middle of a surrogate pair */
        }
    }

    return append(run, subject.data + copied, subject.len - copied);
}

/* The letters of ASCII and Latin-1, whose two cases differ in one bit of UTF-8 too. */
static bool
fold(run_t *run, const rule_t *rule)
{
    unsigned char *name = (unsigned char *) run->name;
    int            from = rule->folding == 'L' ? 0 : 0x20;

    if (match(run, rule->unfolded, (kf_str_t){run->name, run->len}, 0, 0)
        != PCRE2_ERROR_NOMATCH) {
        return false;
    }

    for (size_t i = 0; i < run->len; i++) {
        int capital = name[i] - from;

        if (i > 0 && name[i - 1] == 0xc3
                ? capital >= 0x80 && capital <= 0x9e && capital != 0x97
                : capital >= 'A' && capital <= 'Z') {
            name[i] ^= 0x20;
        }
    }

    return true;
}

/* A rule that cannot be judged ends the search: a later one might give another name. */
static kf_str_t
apply_rules(run_t *run, const kf_mapping_t *mapping, kf_str_t subject)
{
    for (size_t i = 0; i < mapping->count; i++) {
        const rule_t *rule = &mapping->rules[i];

        if (rule->pattern == NULL) {
            return subject;
        }

        if (match(run, rule->strange, subject, 0, 0) != PCRE2_ERROR_NOMATCH) {
            break;
        }

        int result =
            match(run, rule->pattern, subject, 0, PCRE2_ANCHORED | PCRE2_ENDANCHORED);

        if (result != PCRE2_ERROR_NOMATCH) {
            return result > 0 && replace_all(run, rule, subject)
                           && (rule->folding == 0 || fold(run, rule))
                       ? (kf_str_t){run->name, run->len}
                       : KF_NULL_STR;
        }
    }

    return KF_NULL_STR;
}

kf_str_t
kf_mapping_apply(const kf_mapping_t *mapping, kf_arena_t *arena, kf_str_t subject)
{
    kf_str_t name = KF_NULL_STR;
    int      groups = 0;

    if (mapping == NULL || subject.data == NULL) {
        return subject;
    }

    for (size_t i = 0; i < mapping->count; i++) {
        groups = mapping->rules[i].groups > groups ? mapping->rules[i].groups : groups;
    }

    run_t run = {.data = pcre2_match_data_create((uint32_t) groups + 1, NULL),
                 .context = pcre2_match_context_create(NULL),
                 .steps_left = KF_MAX_MAPPING_STEPS};

    if (run.data != NULL && run.context != NULL) {
        pcre2_set_callout(run.context, count_step, &run);
        pcre2_set_heap_limit(run.context, MAX_HEAP_KIB);
        name = apply_rules(&run, mapping, subject);
    }

    pcre2_match_context_free(run.context);
    pcre2_match_data_free(run.data);

    return name.data != NULL ? kf_arena_copy(arena, name) : name;
}
