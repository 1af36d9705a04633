#include "session/mapping.h"

#define MAX_HEAP_KIB 4096

typedef struct {
    pcre2_match_data    *data;
    pcre2_match_context *context;
    int32_t              steps_left;
    size_t               len;
    char                 name[KF_MAX_MAPPED_LEN];
} run_t;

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
expand(run_t *run, const kf_mapping_rule_t *rule, kf_str_t subject)
{
    const PCRE2_SIZE *spans = pcre2_get_ovector_pointer(run->data);
    bool              fits = true;

    for (kf_str_t s = rule->replacement; fits && s.len > 0;) {
        if (!kf_str_take(&s, "$")) {
            kf_str_take(&s, "\\");
            fits = append(run, s.data, 1);
            kf_str_skip(&s, 1);
            continue;
        }

        ptrdiff_t group = kf_take_reference(rule, &s);

        if (group == KF_NO_GROUP) {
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
replace_all(run_t *run, const kf_mapping_rule_t *rule, kf_str_t subject)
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
fold(run_t *run, const kf_mapping_rule_t *rule)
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
        const kf_mapping_rule_t *rule = &mapping->rules[i];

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
