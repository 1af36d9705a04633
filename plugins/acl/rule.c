#include "rule.h"

#include <string.h>
#include <strings.h>

#include "network.h"
#include "words.h"

#define FORM    "allow|deny PRINCIPAL OPERATION[,OPERATION] RESOURCE [host=CIDR]"
#define LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-"
#define RESOURCES                                                                        \
    "topic=NAME, group=NAME, transactional_id=NAME, cluster, user=NAME or "              \
    "delegation_token=NAME"

#define OP(name) (1U << KAFKA_##name)
#define CONFIGS  (OP(DESCRIBE_CONFIGS) | OP(ALTER_CONFIGS))

/* The operations that are ever asked of each type of resource. */
static const struct {
    unsigned    operations;
    const char *otherwise;
} types[] = {
    [KAFKA_TOPIC] = {OP(READ) | OP(WRITE) | OP(CREATE) | OP(DELETE) | OP(ALTER)
                         | OP(DESCRIBE) | CONFIGS,
                     "an operation has no effect on a topic; use read, write, create, "
                     "delete, alter, describe, describe_configs, alter_configs or all"},
    [KAFKA_GROUP] = {OP(READ) | OP(DELETE) | OP(DESCRIBE) | CONFIGS,
                     "an operation has no effect on a group; use read, delete, describe, "
                     "describe_configs, alter_configs or all"},
    [KAFKA_CLUSTER] = {OP(CREATE) | OP(DELETE) | OP(ALTER) | OP(DESCRIBE) | CONFIGS
                           | OP(CLUSTER_ACTION) | OP(IDEMPOTENT_WRITE),
                       "an operation has no effect on the cluster; use create, delete, "
                       "alter, describe, describe_configs, alter_configs, "
                       "cluster_action, idempotent_write or all, or name topic=*"},
    [KAFKA_TRANSACTIONAL_ID] = {OP(WRITE) | OP(DESCRIBE) | OP(TWO_PHASE_COMMIT),
                                "an operation has no effect on a transactional id; use "
                                "write, describe, two_phase_commit or all"},
    [KAFKA_DELEGATION_TOKEN] = {OP(DESCRIBE),
                                "an operation has no effect on a delegation "
                                "token; use describe or all"},
    [KAFKA_USER] = {OP(CREATE_TOKENS) | OP(DESCRIBE_TOKENS),
                    "an operation has no effect on a user; use create_tokens, "
                    "describe_tokens or all"},
};

static kafka_text_t
text_of(const char *string)
{
    return (kafka_text_t){string, strlen(string)};
}

const char *
kf_acl_check_principal(const char *principal)
{
    size_t type = strspn(principal, LETTERS);
    size_t len = strlen(principal);

    if (type == 0 || principal[type] != ':') {
        return "the principal has no type; write User:NAME";
    }

    if (strncasecmp(principal, "User:", 5) == 0 && strncmp(principal, "User:", 5) != 0) {
        return "a principal's letter case counts; write its type as \"User:\"";
    }

    if (len == type + 1 || principal[type + 1] == ' ' || principal[len - 1] == ' ') {
        return "the principal's name is missing, or has a space at one end; write "
               "User:NAME";
    }

    if (strcasestr(principal, ",User:") || strcasestr(principal, " User:")) {
        return "there are several principals in one; give each by itself";
    }

    return kf_acl_check_characters(principal);
}

static const char *
parse_principal(const kf_acl_word_t *word, kf_acl_rule_t *out)
{
    bool        everyone = strcmp(word->text, "User:*") == 0;
    const char *problem = kf_acl_check_principal(word->text);

    if (problem != NULL) {
        return problem;
    }

    if (word->inner_star || word->final_star != everyone) {
        return "the only pattern for principals is User:*; name each one, and write a "
               "\"*\" within a name as \\* inside double quotes";
    }

    if (word->comma && strchr(word->text, '=') == NULL) {
        return "a rule has one principal; write a rule for each, or put a name that has "
               "a comma in double quotes";
    }

    out->acl.principal = text_of(word->text);
    return NULL;
}

static const char *
parse_operations(const kafka_host_t *host, char *list, kf_acl_rule_t *out)
{
    for (const char *name; (name = strsep(&list, ",")) != NULL;) {
        kafka_operation_t operation = KAFKA_ALL;

        if (*name == '\0') {
            return "an operation is missing; join operations with commas and no spaces";
        }

        while (!kf_acl_is_keyword(text_of(name), host->operation_name(operation))) {
            if (operation++ == KAFKA_TWO_PHASE_COMMIT) {
                return "the third word has an unknown operation; use read, write, "
                       "create, "
                       "delete, alter, describe, describe_configs, alter_configs, "
                       "cluster_action, idempotent_write, create_tokens, "
                       "describe_tokens, two_phase_commit or all, and put a principal "
                       "that has spaces in double quotes";
            }
        }

        out->operations |= 1U << operation;
    }

    return NULL;
}

static const char *
parse_name(const kf_acl_word_t *word, const char *name, kafka_acl_t *acl)
{
    bool every = strcmp(name, "*") == 0;

    acl->name = text_of(name);

    if (*name == '\0') {
        return "the resource has no name; write it right after \"=\", or * for all";
    }

    if (word->inner_star) {
        return "\"*\" is a pattern only at the end of a name; use a prefix, or write a "
               "\"*\" within a name as \\* inside double quotes";
    }

    if (word->comma) {
        return "a rule has one resource; write a rule for each, or put a name that has a "
               "comma in double quotes";
    }

    if (every) {
        return word->final_star ? NULL
                                : "to Kafka the name \"*\" is every name, even with a "
                                  "backslash; write * if that is meant";
    }

    if (word->final_star) {
        acl->pattern = KAFKA_PREFIXED;
        acl->name.len--;
    }

    if (acl->resource == KAFKA_TOPIC && strspn(name, LETTERS) != acl->name.len) {
        return "no topic can have this name; use ASCII letters, digits, \".\", \"_\" and "
               "\"-\", and a final \"*\" for a prefix";
    }

    return NULL;
}

static const char *
parse_resource(const kafka_host_t *host, const kf_acl_word_t *word, kafka_acl_t *acl)
{
    kafka_text_t key = {word->text, strcspn(word->text, "=")};
    const char  *name = word->text + key.len + (key.len < word->len);

    acl->pattern = KAFKA_LITERAL;
    acl->resource = KAFKA_TOPIC;

    while (!kf_acl_is_keyword(key, host->resource_name(acl->resource))) {
        if (acl->resource++ == KAFKA_USER) {
            return "the fourth word is not a resource; write " RESOURCES;
        }
    }

    if (acl->resource != KAFKA_CLUSTER) {
        return parse_name(word, name, acl);
    }

    acl->name = text_of("kafka-cluster");

    if (key.len < word->len && strcmp(name, acl->name.data) != 0
        && strcmp(name, "*") != 0) {
        return "the cluster takes no name; write just \"cluster\"";
    }

    return NULL;
}

static const char *
parse_host(const kf_acl_word_t *word, kafka_acl_t *acl)
{
    kf_network_t network;

    acl->host = text_of("*");

    if (word->text == NULL || strcasecmp(word->text, "host=*") == 0) {
        return NULL;
    }

    if (strncasecmp(word->text, "host=", 5) != 0) {
        return "only host=CIDR may follow the resource; write a rule for each resource, "
               "a name that has spaces in double quotes, and \"#\" before a comment";
    }

    acl->host = text_of(word->text + 5);

    if (!kf_network_parse(acl->host, &network)) {
        return "host= takes one address or range, and no host name; write it like "
               "10.1.2.3, 10.0.0.0/8 or 2001:db8::/32";
    }

    if (kf_network_has_host_bits(&network)) {
        return "the address in host= has bits set beyond its prefix length; write the "
               "first address of the range, or leave out the length";
    }

    return NULL;
}

enum {
    PERMISSION,
    PRINCIPAL,
    OPERATIONS,
    RESOURCE,
    HOST,
    EXCESS,
    WORD_COUNT
};

static const char *
parse_words(const kafka_host_t *host, const kf_acl_word_t *words, kf_acl_rule_t *out)
{
    out->acl.allows = strcasecmp(words[PERMISSION].text, "allow") == 0;

    if (!out->acl.allows && strcasecmp(words[PERMISSION].text, "deny") != 0) {
        return "the line does not begin with allow or deny; write " FORM
               ", or \"#\" before a comment";
    }

    if (words[RESOURCE].text == NULL) {
        return "the rule is incomplete; write " FORM;
    }

    const char *problem = parse_principal(&words[PRINCIPAL], out);

    problem = problem ? problem : parse_operations(host, words[OPERATIONS].text, out);
    problem = problem ? problem : parse_resource(host, &words[RESOURCE], &out->acl);
    problem = problem ? problem : parse_host(&words[HOST], &out->acl);

    if (problem == NULL && words[EXCESS].text != NULL) {
        return "nothing may follow host=; write a rule for each range, and \"#\" before "
               "a comment";
    }

    return problem;
}

const char *
kf_acl_parse_rule(const kafka_host_t *host, char *line, kf_acl_rule_t *out)
{
    kf_acl_word_t words[WORD_COUNT];
    const char   *problem = NULL;

    *out = (kf_acl_rule_t){.acl.size = sizeof(kafka_acl_t)};

    for (size_t i = 0; i < WORD_COUNT && problem == NULL; i++) {
        problem = kf_acl_next_word(&line, &words[i]);
    }

    if (problem != NULL || words[PERMISSION].text == NULL) {
        return problem;
    }

    problem = parse_words(host, words, out);

    if (problem != NULL) {
        return problem;
    }

    /* An idle allow shows when its client is refused; an idle deny never would. */
    if (out->operations & ~(OP(ALL) | types[out->acl.resource].operations)) {
        out->warning = types[out->acl.resource].otherwise;
    }

    return out->acl.allows ? NULL : out->warning;
}
