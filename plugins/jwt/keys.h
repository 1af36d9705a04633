/* A JSON Web Key Set, less the keys that are unfit to verify a signature. */

#ifndef JWT_KEYS_H
#define JWT_KEYS_H

#include "kafka_plugin.h"

#include <cjose/cjose.h>
#include <jansson.h>
#include <stdatomic.h>

#define JWT_MAX_KEYS  128
#define JWT_ERROR_LEN 512

/* One bit for each algorithm. */
typedef unsigned jwt_algorithms_t;

typedef struct {
    char            *id; /* or NULL */
    cjose_jwk_t     *jwk;
    jwt_algorithms_t algorithms;    /* that its type, size and "alg" allow */
    size_t           signature_len; /* 0 if it is the length of the hash */
} jwt_key_t;

/* It never changes, so any thread that holds a reference may use it. */
typedef struct {
    atomic_uint references;
    size_t      count;
    jwt_key_t   keys[JWT_MAX_KEYS];
} jwt_keys_t;

typedef struct {
    const kafka_host_t *host;
    kafka_context_t    *context;
} jwt_log_t;

#define JWT_LOG(to, level, ...) (to)->host->log((to)->context, level, __VA_ARGS__)
#define JWT_REFUSE(to, ...)     (JWT_LOG(to, KAFKA_LOG_ERROR, __VA_ARGS__), false)

/* Gives 0 for a name that is not supported, such as "none". */
jwt_algorithms_t jwt_algorithm(const char *name, size_t len);
jwt_algorithms_t jwt_asymmetric_algorithms(void);

size_t jwt_signature_len(const jwt_key_t *key, jwt_algorithms_t algorithm);

/* Keeps the keys that serve a `wanted` algorithm, and warns of the unsound ones. */
jwt_keys_t *jwt_keys_parse(kafka_text_t text, jwt_algorithms_t wanted,
                           const jwt_log_t *log, char error[JWT_ERROR_LEN]);

/* Both take NULL. */
jwt_keys_t *jwt_keys_hold(jwt_keys_t *keys);
void        jwt_keys_drop(jwt_keys_t *keys);

bool jwt_string_is(const json_t *value, const char *text);

/* Is `value` that string, or an array that has it? */
bool jwt_lists(const json_t *value, const char *text);

#endif
