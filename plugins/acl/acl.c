/* The built-in "acl" plugin: its options, its file and its super users. */

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "decide.h"
#include "rule.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define MAX_FILE_BYTES  ((size_t) 64 << 20)
#define CACHE_MS        60000

#define REFUSE(setup, ...)                                                               \
    ((setup)->host->log((setup)->context, KAFKA_LOG_ERROR, __VA_ARGS__), false)

typedef struct {
    kf_acl_policy_t policy;
    size_t          rule_capacity;
    char           *text; /* of the file; its rules point into it */
    char          **super_users;
    size_t          super_user_count;
} acl_t;

static bool
add_rules(acl_t *self, kf_acl_rule_t *rule)
{
    kf_acl_policy_t *policy = &self->policy;

    for (unsigned left = rule->operations; left != 0; left &= left - 1) {
        if (policy->rule_count == self->rule_capacity) {
            size_t       capacity = self->rule_capacity * 2 + 16;
            kafka_acl_t *rules = reallocarray(policy->rules, capacity, sizeof(*rules));

            if (rules == NULL) {
                return false;
            }

            policy->rules = rules;
            self->rule_capacity = capacity;
        }

        rule->acl.operation = (kafka_operation_t) __builtin_ctz(left);
        policy->rules[policy->rule_count++] = rule->acl;
    }

    return true;
}

static const char *
parse_line(acl_t *self, char *line, size_t len, kf_acl_rule_t *rule)
{
    if (memchr(line, '\0', len) != NULL) {
        return "there is a NUL byte, as in UTF-16; save the file as UTF-8";
    }

    while (len > 0 && line[len - 1] == '\r') {
        len--;
    }

    line[len] = '\0';

    /* A comment would otherwise swallow the rules after it. */
    if (strchr(line, '\r') != NULL) {
        return "a line ends with CR alone; save the file with LF or CRLF";
    }

    if (strncmp(line, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0) {
        line += strlen(BYTE_ORDER_MARK);
    }

    const char *problem = kf_acl_parse_rule(self->policy.host, line, rule);

    return problem != NULL || add_rules(self, rule) ? problem : "out of memory";
}

/* Leaves room for a terminator.  Gives errno, or 0. */
static int
read_file(const char *path, char **text, size_t *len)
{
    FILE *in = fopen(path, "re");
    FILE *out = in != NULL ? open_memstream(text, len) : NULL;
    int   error = out != NULL ? 0 : errno;
    char  block[BUFSIZ];

    for (size_t total = 0; error == 0 && !feof(in);) {
        size_t count = fread(block, 1, sizeof(block), in);

        if (ferror(in) || fwrite(block, 1, count, out) != count) {
            error = errno;
        } else if ((total += count) > MAX_FILE_BYTES) {
            error = EFBIG;
        }
    }

    if (out != NULL && fclose(out) != 0) {
        error = errno;
    }

    if (in != NULL) {
        (void) fclose(in);
    }

    return error;
}

static bool
load_file(acl_t *self, const kafka_setup_t *setup, const char *name)
{
    if (self->text != NULL || *name == '\0') {
        return REFUSE(setup, "file= takes one path; give it once");
    }

    const char *path = setup->host->full_path(setup->context, name);
    size_t      len = 0;
    int         error = path != NULL ? read_file(path, &self->text, &len) : ENOMEM;

    if (error != 0) {
        return REFUSE(setup, "cannot read the ACL file \"%s\": %s; check file=",
                      path != NULL ? path : name, strerror(error));
    }

    for (size_t at = 0, number = 1; at < len; number++) {
        char         *line = self->text + at;
        const char   *end = memchr(line, '\n', len - at);
        size_t        line_len = end != NULL ? (size_t) (end - line) : len - at;
        kf_acl_rule_t rule;
        const char   *problem = parse_line(self, line, line_len, &rule);

        if (problem != NULL) {
            return REFUSE(setup, "%s:%zu: %s", path, number, problem);
        }

        if (rule.warning != NULL) {
            setup->host->log(setup->context, KAFKA_LOG_WARN, "%s:%zu: %s", path, number,
                             rule.warning);
        }

        at += line_len + 1;
    }

    if (self->policy.rule_count > 0) {
        qsort(self->policy.rules, self->policy.rule_count, sizeof(kafka_acl_t),
              kf_acl_compare);
    }

    return true;
}

static const char *
add_super_user(acl_t *self, const char *name, size_t len)
{
    char **users =
        reallocarray(self->super_users, self->super_user_count + 1, sizeof(char *));

    if (users == NULL) {
        return "out of memory";
    }

    self->super_users = users;

    while (len > 0 && name[len - 1] == ' ') {
        len--;
    }

    char *user = strndup(name, len);

    if (user == NULL) {
        return "out of memory";
    }

    users[self->super_user_count++] = user;

    if (strcmp(user, "User:*") == 0) {
        return "User:* is no pattern here; name each super user";
    }

    return kf_acl_check_principal(user);
}

static bool
add_super_users(acl_t *self, const kafka_setup_t *setup, const char *list)
{
    list += strspn(list, "; ");

    do {
        size_t      len = strcspn(list, ";");
        const char *problem = add_super_user(self, list, len);

        if (problem != NULL) {
            return REFUSE(setup, "super_users=%.*s: %s", (int) len, list, problem);
        }

        list += len + strspn(list + len, "; ");
    } while (*list != '\0');

    return true;
}

static bool
set_flag(const kafka_setup_t *setup, const kafka_option_t *option, bool *flag)
{
    const char *value = option->value;

    *flag = strcasecmp(value, "on") == 0 || strcasecmp(value, "true") == 0;

    return *flag || strcasecmp(value, "off") == 0 || strcasecmp(value, "false") == 0
           || REFUSE(setup, "%s= is \"%s\"; write on or off", option->key, value);
}

static bool
take_option(acl_t *self, const kafka_setup_t *setup, const kafka_option_t *option)
{
    if (strcmp(option->key, "file") == 0) {
        return load_file(self, setup, option->value);
    }

    if (strcmp(option->key, "super_users") == 0) {
        return add_super_users(self, setup, option->value);
    }

    if (strcmp(option->key, "allow_everyone_if_no_acl_found") == 0) {
        return set_flag(setup, option, &self->policy.allow_if_no_acl);
    }

    return REFUSE(setup,
                  "unknown option \"%s\"; the acl plugin takes file=, super_users= and "
                  "allow_everyone_if_no_acl_found=",
                  option->key);
}

static void
release(void *plugin)
{
    acl_t *self = plugin;

    for (size_t i = 0; i < self->super_user_count; i++) {
        free(self->super_users[i]);
    }

    free(self->super_users);
    free(self->policy.rules);
    free(self->text);
    free(self);
}

static void *
configure(kafka_setup_t *setup)
{
    acl_t *self = calloc(1, sizeof(*self));

    if (self == NULL) {
        setup->host->log(setup->context, KAFKA_LOG_ERROR, "out of memory");
        return NULL;
    }

    self->policy.host = setup->host;

    for (size_t i = 0; i < setup->option_count; i++) {
        if (!take_option(self, setup, &setup->options[i])) {
            release(self);
            return NULL;
        }
    }

    setup->authorizes = true;
    setup->reads_stored_acls = true;
    return self;
}

static bool
is_super_user(const acl_t *self, kafka_text_t principal)
{
    for (size_t i = 0; i < self->super_user_count; i++) {
        if (strlen(self->super_users[i]) == principal.len
            && memcmp(self->super_users[i], principal.data, principal.len) == 0) {
            return true;
        }
    }

    return false;
}

static void
authorize(void *plugin, kafka_exchange_t *exchange, const kafka_access_t *access)
{
    const acl_t *self = plugin;
    bool         allowed = is_super_user(self, access->principal)
                   || kf_acl_allows(&self->policy, exchange->client, access);

    /* Clients repeat these.  Listings and guesses would fill the cache. */
    bool recurs =
        allowed && (access->operation == KAFKA_READ || access->operation == KAFKA_WRITE);

    self->policy.host->complete(
        exchange->ticket, KAFKA_ANSWER(.verdict = allowed ? KAFKA_ALLOW : KAFKA_DENY,
                                       .cache_ms = recurs ? CACHE_MS : 0));
}

const kafka_plugin_t kafka_plugin_acl = {
    KAFKA_PLUGIN_HEAD,
    .configure = configure,
    .release = release,
    .authorize = authorize,
};
