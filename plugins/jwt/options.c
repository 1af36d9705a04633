#include "options.h"

#include <string.h>

/* Those that may be given once. */
enum {
    JWKS,
    CA_FILE,
    CLAIM,
    ALGORITHMS,
    LEEWAY,
    REFRESH,
    REFETCH,
    TIMEOUT,
    OPTIONS
};

static const char *const names[OPTIONS] = {
    "jwks", "ca_file", "claim", "algorithms", "leeway", "refresh", "refetch", "timeout",
};

static bool
gather(const kafka_setup_t *setup, const kafka_option_t *option, jwt_rules_t *rules,
       const char *values[OPTIONS])
{
    const char *key = option->key;
    json_t     *list = strcmp(key, "issuer") == 0     ? rules->issuers
                       : strcmp(key, "audience") == 0 ? rules->audiences
                                                      : NULL;

    if (option->value[0] == '\0') {
        return JWT_REFUSE(setup, "%s= has no value", key);
    }

    if (list) {
        return json_array_append_new(list, json_string(option->value)) == 0
               || JWT_REFUSE(setup, "%s= is not valid UTF-8", key);
    }

    for (int i = 0; i < OPTIONS; i++) {
        if (strcmp(key, names[i]) == 0 && values[i] == NULL) {
            values[i] = option->value;
            return true;
        }
    }

    return JWT_REFUSE(
        setup,
        "unknown or repeated option \"%s\"; use jwks=, issuer=, audience=, "
        "claim=, algorithms=, leeway=, refresh=, refetch=, timeout= and ca_file=",
        key);
}

static bool
read_algorithms(const kafka_setup_t *setup, const char *list, bool is_url,
                jwt_algorithms_t *set)
{
    *set = list ? 0 : jwt_asymmetric_algorithms();

    for (const char *name = list; name;) {
        size_t           len = strcspn(name, ",");
        jwt_algorithms_t algorithm = jwt_algorithm(name, len);

        if (algorithm == 0) {
            return JWT_REFUSE(setup,
                              "algorithm \"%.*s\" is not supported; use RS, PS, ES or HS "
                              "with 256, 384 or 512, as in algorithms=RS256,ES256",
                              (int) len, name);
        }

        *set |= algorithm;
        name = name[len] ? name + len + 1 : NULL;
    }

    return !is_url || (*set & ~jwt_asymmetric_algorithms()) == 0
           || JWT_REFUSE(
               setup, "an HS algorithm needs a file in jwks=, since its key is a secret");
}

static bool
read_time(const kafka_setup_t *setup, const char *values[OPTIONS], int option,
          const char *fallback, int64_t *ms)
{
    *ms = setup->host->duration_ms(values[option] ? values[option] : fallback);

    return *ms >= (option == LEEWAY ? 0 : 1)
           || JWT_REFUSE(setup, "%s=%s is not a valid time; write it like %s",
                         names[option], values[option], fallback);
}

bool
jwt_read_options(const kafka_setup_t *setup, jwt_rules_t *rules, jwt_keyring_t *ring)
{
    const char   *values[OPTIONS] = {0};
    jwt_source_t *source = &ring->source;

    rules->issuers = json_array();
    rules->audiences = json_array();

    for (size_t i = 0; i < setup->option_count; i++) {
        if (!gather(setup, &setup->options[i], rules, values)) {
            return false;
        }
    }

    const char *missing = values[JWKS] == NULL                     ? "jwks"
                          : json_array_size(rules->issuers) == 0   ? "issuer"
                          : json_array_size(rules->audiences) == 0 ? "audience"
                                                                   : NULL;

    if (missing) {
        return JWT_REFUSE(
            setup, "%s= is missing; jwks=, issuer= and audience= are required", missing);
    }

    if (!jwt_source_configure(source, values[JWKS], values[CA_FILE], &ring->log)
        || !read_algorithms(setup, values[ALGORITHMS], source->is_url,
                            &rules->algorithms)) {
        return false;
    }

    if (values[TIMEOUT] && !source->is_url) {
        return JWT_REFUSE(setup, "timeout= needs a URL in jwks=");
    }

    rules->claim = values[CLAIM] ? values[CLAIM] : "sub";
    ring->algorithms = rules->algorithms;

    return read_time(setup, values, LEEWAY, "30s", &rules->leeway_ms)
           && read_time(setup, values, REFRESH, source->is_url ? "5m" : "5s",
                        &ring->refresh_ms)
           && read_time(setup, values, REFETCH, "5s", &ring->refetch_ms)
           && read_time(setup, values, TIMEOUT, "4s", &source->timeout_ms);
}
