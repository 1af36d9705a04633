/* The acl plugin's answers, against a model that reads every rule. */

#include <stdio.h>
#include <stdlib.h>

#include "acl/decide.h"
#include "support/fake_host.h"

#define PICK(array) ((array)[below(COUNT(array))])
#define MAX_RULES   24
#define MANY        10000

extern const kafka_plugin_t kafka_plugin_acl;

static const char *const principals[] = {"User:*", "User:a", "User:ab", "User:!",
                                         "Sso:a"};
static const char *const hosts[] = {"*", "*", "*", "10.0.0.1", "10.0.0.0/24", "10.0.1.1"};
static const char *const addresses[] = {"10.0.0.1", "10.0.0.2", "10.0.1.1"};
static const char *const names[] = {"*",    "a",        "aa", "aaa", "aab", "ab",
                                    "aba",  "abb",      "b",  "ba",  "bab", "h",
                                    "hard", "hardcode", "A",  "abab"};

static const struct {
    kafka_operation_t value;
    const char       *word;
} operations[] = {{KAFKA_ALL, "all"},
                  {KAFKA_READ, "read"},
                  {KAFKA_DELETE, "delete"},
                  {KAFKA_DESCRIBE, "describe"},
                  {KAFKA_DESCRIBE_CONFIGS, "describe_configs"},
                  {KAFKA_ALTER_CONFIGS, "alter_configs"}};

static kafka_acl_t rules[MAX_RULES];
static size_t      rule_count;
static bool        open_by_default;
static unsigned    seed;

static size_t
below(size_t limit)
{
    return (size_t) rand_r(&seed) % limit;
}

static bool
is(kafka_text_t text, const char *string)
{
    return strcmp(text.data, string) == 0;
}

static bool
is_about(const kafka_acl_t *rule, const kafka_access_t *access)
{
    return rule->resource == access->resource
           && (is(rule->principal, "User:*")
               || is(rule->principal, access->principal.data))
           && (is(rule->host, "*") || is(rule->host, fake.address)
               || (is(rule->host, "10.0.0.0/24") && strstr(fake.address, "10.0.0.")));
}

static bool
has_operation(const kafka_acl_t *rule, kafka_operation_t wanted)
{
    return rule->operation == wanted || rule->operation == KAFKA_ALL;
}

static bool
covers(const kafka_acl_t *rule, const char *name)
{
    return rule->pattern == KAFKA_PREFIXED
               ? strncmp(name, rule->name.data, rule->name.len) == 0
               : is(rule->name, name) || is(rule->name, "*");
}

static bool
model_name(const kafka_access_t *access, const char *name)
{
    kafka_operation_t wanted = access->operation;
    bool              named = false;
    bool              allowed = false;

    for (const kafka_acl_t *rule = rules; rule < rules + rule_count; rule++) {
        if (rule->resource != access->resource || !covers(rule, name)) {
            continue;
        }

        named = true;

        if (is_about(rule, access) && !rule->allows && has_operation(rule, wanted)) {
            return false;
        }

        allowed |= is_about(rule, access) && rule->allows
                   && (has_operation(rule, wanted)
                       || (wanted == KAFKA_DESCRIBE && rule->operation < KAFKA_DESCRIBE)
                       || (wanted == KAFKA_DESCRIBE_CONFIGS
                           && rule->operation == KAFKA_ALTER_CONFIGS));
    }

    return named ? allowed : open_by_default;
}

/* Each allow is tried on a name that only it, and what covers all of it, can match. */
static bool
model_any(const kafka_access_t *access)
{
    for (const kafka_acl_t *allow = rules; allow < rules + rule_count; allow++) {
        bool stands = allow->allows && is_about(allow, access)
                      && has_operation(allow, access->operation);
        char name[16];

        (void) snprintf(name, sizeof(name), "%s%s", allow->name.data,
                        allow->pattern == KAFKA_PREFIXED ? "~" : "");

        for (const kafka_acl_t *deny = rules; deny < rules + rule_count; deny++) {
            stands &= deny->allows || !is_about(deny, access)
                      || !has_operation(deny, access->operation) || !covers(deny, name);
        }

        if (stands) {
            return true;
        }
    }

    return model_name(access, "hardcode");
}

/* Gives the rule as a line of a file too. */
static kafka_acl_t
random_rule(char *line, size_t size)
{
    size_t      operation = below(COUNT(operations));
    kafka_acl_t rule = {.size = sizeof(rule), .operation = operations[operation].value};

    rule.resource = below(2) ? KAFKA_TOPIC : KAFKA_GROUP;
    rule.name = fake_text(PICK(names));
    rule.pattern = is(rule.name, "*") || below(2) ? KAFKA_LITERAL : KAFKA_PREFIXED;
    rule.principal = fake_text(PICK(principals));
    rule.host = fake_text(PICK(hosts));
    rule.allows = below(3) > 0;

    (void) snprintf(line, size, "%s %s %s %s=%s%s host=%s\n",
                    rule.allows ? "allow" : "deny", rule.principal.data,
                    operations[operation].word,
                    rule.resource == KAFKA_TOPIC ? "topic" : "group", rule.name.data,
                    rule.pattern == KAFKA_PREFIXED ? "*" : "", rule.host.data);
    return rule;
}

static void
deal_rules(void)
{
    static kafka_acl_t stored[MAX_RULES];

    char   file[MAX_RULES * 100];
    size_t len = 0;

    rule_count = below(MAX_RULES + 1);
    open_by_default = below(3) == 0;
    fake.acls = stored;
    fake.acl_count = 0;

    for (size_t i = 0; i < rule_count; i++) {
        rules[i] = random_rule(file + len, sizeof(file) - len);

        if (below(2)) {
            stored[fake.acl_count++] = rules[i];
        } else {
            len += strlen(file + len);
        }
    }

    qsort(stored, fake.acl_count, sizeof(kafka_acl_t), kf_acl_compare);
    assert_true(fake_configure(&kafka_plugin_acl, (kafka_text_t){file, len},
                               "allow_everyone_if_no_acl_found",
                               open_by_default ? "on" : "off"));
}

static void
test_answers_equal_the_model(void **unused)
{
    size_t outcomes[2][2] = {0};

    (void) unused;

    for (unsigned round = 0; round < 3000; round++) {
        seed = round;
        deal_rules();

        for (int i = 0; i < 100; i++) {
            kafka_access_t access = {.size = sizeof(access), .any = below(4) == 0};

            access.principal = fake_text(PICK(principals));
            access.operation = operations[1 + below(COUNT(operations) - 1)].value;
            access.resource = below(2) ? KAFKA_TOPIC : KAFKA_GROUP;
            access.name = fake_text(access.any || below(20) == 0 ? "" : PICK(names));
            fake.address = PICK(addresses);

            bool expected =
                access.any ? model_any(&access) : model_name(&access, access.name.data);

            if (fake_authorize(&access) != expected) {
                fail_msg("seed %u, question %d", round, i);
            }

            outcomes[access.any][expected]++;
        }
    }

    assert_true(outcomes[0][0] && outcomes[0][1] && outcomes[1][0] && outcomes[1][1]);
}

/* Stores MANY allows whose name and principal are made from their number. */
static void
store_many(kafka_pattern_t pattern, const char *name, bool numbered_names)
{
    static kafka_acl_t stored[MANY];
    static char        texts[MANY][2][128];

    for (int i = 0; i < MANY; i++) {
        (void) snprintf(texts[i][0], sizeof(texts[i][0]), "%s%05d", name, i);
        (void) snprintf(texts[i][1], sizeof(texts[i][1]), "User:%05d", i);
        stored[i] = (kafka_acl_t){.size = sizeof(kafka_acl_t),
                                  .resource = KAFKA_GROUP,
                                  .pattern = pattern,
                                  .name = fake_text(numbered_names ? texts[i][0] : name),
                                  .principal = fake_text(texts[i][1]),
                                  .host = fake_text("*"),
                                  .operation = KAFKA_READ,
                                  .allows = true};
    }

    fake.acls = stored;
    fake.acl_count = MANY;
}

static void
expect_few_reads(const char *name, bool allowed)
{
    kafka_access_t access = {.size = sizeof(access),
                             .principal = fake_text("User:07777"),
                             .operation = KAFKA_READ,
                             .resource = KAFKA_GROUP,
                             .name = fake_text(name)};

    fake.acl_reads = 0;
    assert_int_equal(fake_authorize(&access), allowed);
    assert_in_range(fake.acl_reads, 1, 150);
}

static void
test_a_question_reads_few_of_many_rules(void **unused)
{
    static const char prefix[] = "com.example.department.team.service.production.";
    static char       name[32768];

    (void) unused;
    assert_true(fake_configure(&kafka_plugin_acl, fake_text(""), NULL, NULL));

    store_many(KAFKA_LITERAL, "one", false);
    expect_few_reads("one", true);
    expect_few_reads("other", false);

    memset(name, 'x', sizeof(name) - 1);
    store_many(KAFKA_PREFIXED, prefix, true);
    memcpy(mempcpy(name, prefix, strlen(prefix)), (char[]){'0', '7', '7', '7', '7'}, 5);
    expect_few_reads(name, true);
    name[strlen(prefix) + 4] = '8';
    expect_few_reads(name, false);
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(test_answers_equal_the_model, fake_reset),
        cmocka_unit_test_teardown(test_a_question_reads_few_of_many_rules, fake_reset),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
