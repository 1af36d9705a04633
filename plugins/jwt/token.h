/* Judges one signed token.  It reads no clock and no file, and any thread may call it. */

#ifndef JWT_TOKEN_H
#define JWT_TOKEN_H

#include "keys.h"

#define JWT_MAX_TOKEN_LEN 32768

typedef struct {
    json_t          *issuers;   /* an array of strings */
    json_t          *audiences; /* likewise */
    const char      *claim;
    jwt_algorithms_t algorithms;
    int64_t          leeway_ms;
} jwt_rules_t;

typedef struct {
    const char *flaw;      /* NULL if the token is good */
    bool        needs_key; /* newer keys might mend the flaw */
    int64_t     expires_ms;
    char        name[KAFKA_MAX_NAME_LEN + 1]; /* empty unless the signature is good */
} jwt_result_t;

/* `keys` may be NULL. */
void jwt_judge(const jwt_rules_t *rules, const jwt_keys_t *keys, const char *token,
               int64_t now_ms, jwt_result_t *result);

#endif
