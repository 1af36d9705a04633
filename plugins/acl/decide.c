#include "decide.h"

#include <string.h>

#include "network.h"

#define TEXT(literal) ((kafka_text_t){literal, sizeof(literal) - 1})
#define EVERY         TEXT("*")
#define EVERYONE      TEXT("User:*")

/* What a search has found. */
enum {
    NAMED = 1, /* a rule for the resource, whomever it is about */
    ALLOWED = 2,
    DENIED = 4
};

/* A sorted run of rules: the file's, or else the store's. */
typedef struct {
    const kafka_acl_t *rules;
    size_t             count;
} table_t;

enum {
    FILE_TABLE,
    STORED_TABLE,
    TABLE_COUNT
};

typedef struct {
    const kafka_host_t   *host;
    const kafka_client_t *client;
    const kafka_access_t *access;
    table_t               tables[TABLE_COUNT];
} question_t;

static size_t
smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

static int
compare_text(kafka_text_t a, kafka_text_t b)
{
    int order =
        a.len > 0 && b.len > 0 ? memcmp(a.data, b.data, smaller(a.len, b.len)) : 0;

    return order != 0 ? order : (a.len > b.len) - (a.len < b.len);
}

static bool
equal(kafka_text_t a, kafka_text_t b)
{
    return a.len == b.len && compare_text(a, b) == 0;
}

static int
compare_kinds(const kafka_acl_t *a, const kafka_acl_t *b)
{
    if (a->resource != b->resource) {
        return a->resource < b->resource ? -1 : 1;
    }

    return (int) a->pattern - (int) b->pattern;
}

static int
compare_names(const kafka_acl_t *a, const kafka_acl_t *b)
{
    int order = compare_kinds(a, b);

    return order != 0 ? order : compare_text(a->name, b->name);
}

int
kf_acl_compare(const void *left, const void *right)
{
    const kafka_acl_t *a = left;
    const kafka_acl_t *b = right;
    int                order = compare_names(a, b);

    return order != 0 ? order : compare_text(a->principal, b->principal);
}

static kafka_acl_t
rule_at(const question_t *q, const table_t *table, size_t index)
{
    if (table->rules != NULL) {
        return table->rules[index];
    }

    kafka_acl_t rule = {.size = sizeof(rule)};

    q->host->acl(q->client->store, index, &rule);
    return rule;
}

static bool
is_before(const kafka_acl_t *rule, const kafka_acl_t *key)
{
    return kf_acl_compare(rule, key) < 0;
}

static bool
is_up_to_name(const kafka_acl_t *rule, const kafka_acl_t *key)
{
    return compare_names(rule, key) <= 0;
}

/* How many of the rules below `end` pass the test, which the first ones do. */
static size_t
search(const question_t *q, const table_t *table, size_t end, const kafka_acl_t *key,
       bool (*passes)(const kafka_acl_t *rule, const kafka_acl_t *key))
{
    size_t start = 0;

    while (start < end) {
        size_t      middle = start + (end - start) / 2;
        kafka_acl_t rule = rule_at(q, table, middle);

        if (passes(&rule, key)) {
            start = middle + 1;
        } else {
            end = middle;
        }
    }

    return start;
}

static bool
covers_host(const question_t *q, const kafka_acl_t *rule)
{
    if (equal(rule->host, EVERY)) {
        return true;
    }

    kafka_text_t text = {q->client->address, strlen(q->client->address)};
    kf_network_t network;
    kf_network_t address;

    return equal(rule->host, text)
           || (kf_network_parse(rule->host, &network) && kf_network_parse(text, &address)
               && kf_network_contains(&network, &address));
}

static bool
names_operation(const question_t *q, const kafka_acl_t *rule)
{
    return rule->operation == KAFKA_ALL || rule->operation == q->access->operation;
}

static bool
implies(kafka_operation_t allowed, kafka_operation_t wanted)
{
    if (wanted == KAFKA_DESCRIBE) {
        return allowed == KAFKA_READ || allowed == KAFKA_WRITE || allowed == KAFKA_DELETE
               || allowed == KAFKA_ALTER;
    }

    return wanted == KAFKA_DESCRIBE_CONFIGS && allowed == KAFKA_ALTER_CONFIGS;
}

/* The rules below `end` that have the key's name and principal. */
static unsigned
weigh_principal(const question_t *q, const table_t *table, size_t end,
                const kafka_acl_t *key)
{
    unsigned found = 0;

    for (size_t i = search(q, table, end, key, is_before); i < end; i++) {
        kafka_acl_t rule = rule_at(q, table, i);

        if (kf_acl_compare(&rule, key) != 0) {
            break;
        }

        if ((names_operation(q, &rule)
             || (rule.allows && implies(rule.operation, q->access->operation)))
            && covers_host(q, &rule)) {
            found |= rule.allows ? ALLOWED : DENIED;
        }
    }

    return found;
}

/* The rules that have the key's name.  The last of them is just below `end`. */
static unsigned
weigh_name(const question_t *q, const table_t *table, size_t end, kafka_acl_t key)
{
    key.principal = q->access->principal;

    unsigned found = NAMED | weigh_principal(q, table, end, &key);

    key.principal = EVERYONE;
    return found | weigh_principal(q, table, end, &key);
}

static unsigned
weigh_literal(const question_t *q, const table_t *table, kafka_text_t name)
{
    kafka_acl_t key = {
        .resource = q->access->resource, .pattern = KAFKA_LITERAL, .name = name};
    size_t end = search(q, table, table->count, &key, is_up_to_name);

    if (end == 0) {
        return 0;
    }

    kafka_acl_t last = rule_at(q, table, end - 1);

    return compare_names(&last, &key) == 0 ? weigh_name(q, table, end, key) : 0;
}

static size_t
shared_length(kafka_text_t a, kafka_text_t b)
{
    size_t limit = smaller(a.len, b.len);
    size_t len = 0;

    while (len < limit && a.data[len] == b.data[len]) {
        len++;
    }

    return len;
}

/*
 * The last name that does not sort after ours is either its longest prefix, or shows by
 * where it departs how long that can be at most.  So the rounds are counted by the rules'
 * branches along the name, and not by its length.
 */
static unsigned
weigh_prefixes(const question_t *q, const table_t *table, kafka_text_t name)
{
    kafka_acl_t key = {
        .resource = q->access->resource, .pattern = KAFKA_PREFIXED, .name = name};
    size_t   end = table->count;
    unsigned found = 0;

    while ((end = search(q, table, end, &key, is_up_to_name)) > 0) {
        kafka_acl_t last = rule_at(q, table, end - 1);

        if (compare_kinds(&last, &key) != 0) {
            break;
        }

        key.name.len = shared_length(key.name, last.name);

        if (key.name.len == last.name.len) {
            found |= weigh_name(q, table, end, key);

            if (key.name.len == 0 || (found & DENIED)) {
                break;
            }

            key.name.len--;
        }
    }

    return found;
}

static unsigned
weigh(const question_t *q, kafka_pattern_t pattern, kafka_text_t name)
{
    unsigned found = 0;

    for (const table_t *table = q->tables; table < q->tables + TABLE_COUNT; table++) {
        found |= pattern == KAFKA_LITERAL ? weigh_literal(q, table, name)
                                          : weigh_prefixes(q, table, name);
    }

    return found;
}

static bool
allows_name(const question_t *q, kafka_text_t name, bool allow_if_no_acl)
{
    unsigned found = weigh(q, KAFKA_LITERAL, name) | weigh(q, KAFKA_LITERAL, EVERY)
                     | weigh(q, KAFKA_PREFIXED, name);

    return found == 0 ? allow_if_no_acl : found == (NAMED | ALLOWED);
}

/* Whether the rule allows the client something that no deny takes away whole. */
static bool
leaves_something(const question_t *q, const kafka_acl_t *rule)
{
    if (!rule->allows || !names_operation(q, rule)
        || !(equal(rule->principal, q->access->principal)
             || equal(rule->principal, EVERYONE))
        || !covers_host(q, rule)) {
        return false;
    }

    if (rule->pattern == KAFKA_LITERAL) {
        if (equal(rule->name, EVERY)) {
            return true;
        }

        if (weigh(q, KAFKA_LITERAL, rule->name) & DENIED) {
            return false;
        }
    }

    return !(weigh(q, KAFKA_PREFIXED, rule->name) & DENIED);
}

/* Rules are not in the order of principals, so this alone reads all of one type. */
static bool
allows_some_name(const question_t *q)
{
    kafka_acl_t key = {.resource = q->access->resource, .pattern = KAFKA_LITERAL};

    if (weigh(q, KAFKA_LITERAL, EVERY) & DENIED) {
        return false;
    }

    for (const table_t *table = q->tables; table < q->tables + TABLE_COUNT; table++) {
        size_t first = search(q, table, table->count, &key, is_before);

        for (size_t i = first; i < table->count; i++) {
            kafka_acl_t rule = rule_at(q, table, i);

            if (rule.resource != key.resource) {
                break;
            }

            if (leaves_something(q, &rule)) {
                return true;
            }
        }
    }

    return false;
}

bool
kf_acl_allows(const kf_acl_policy_t *policy, const kafka_client_t *client,
              const kafka_access_t *access)
{
    question_t q = {
        .host = policy->host,
        .client = client,
        .access = access,
        .tables[FILE_TABLE] = {policy->rules, policy->rule_count},
        .tables[STORED_TABLE] = {NULL, policy->host->acl_count(client->store)},
    };

    if (!access->any) {
        return allows_name(&q, access->name, policy->allow_if_no_acl);
    }

    /* Kafka begins with this very name, and its answer shows with allow_if_no_acl. */
    return allows_name(&q, TEXT("hardcode"), policy->allow_if_no_acl)
           || allows_some_name(&q);
}
