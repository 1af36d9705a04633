#include "token.h"

#include <openssl/err.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define BASE64URL "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"

/* Bounds what a token with no "kid" can cost. */
#define MAX_KEYS_TRIED 4

/* Time for a request and a re-authentication, as far as the leeway allows. */
#define MIN_SESSION_MS 5000

#define YEAR_10000_MS 253402300800000.0

enum {
    HEADER,
    CLAIMS,
    SIGNATURE,
    PARTS
};

static bool
split(const char *token, kafka_text_t parts[PARTS])
{
    for (int i = 0; i < PARTS; i++) {
        parts[i] = (kafka_text_t){token, strspn(token, BASE64URL)};
        token += parts[i].len;

        if (parts[i].len % 4 == 1 || *token++ != (i == SIGNATURE ? '\0' : '.')) {
            return false;
        }
    }

    return true;
}

/* jansson refuses NULs and invalid UTF-8, so each string in the object is a C string. */
static json_t *
decode_object(kafka_text_t part)
{
    uint8_t *text;
    size_t   len;

    if (!cjose_base64url_decode(part.data, part.len, &text, &len, NULL)) {
        return NULL;
    }

    /* As integers, it would refuse numbers beyond 63 bits. */
    size_t  flags = JSON_REJECT_DUPLICATES | JSON_DECODE_INT_AS_REAL;
    json_t *object =
        memchr(text, '\0', len) ? NULL : json_loadb((char *) text, len, flags, NULL);

    free(text);

    if (!json_is_object(object)) {
        json_decref(object);
        return NULL;
    }

    return object;
}

static bool
is_signed_by(const jwt_key_t *key, const char *token)
{
    cjose_jws_t *jws = cjose_jws_import(token, strlen(token), NULL);
    bool         good = jws && cjose_jws_verify(jws, key->jwk, NULL);

    cjose_jws_release(jws);
    ERR_clear_error();

    return good;
}

/* Only "alg" and "kid" choose the key: "jku", "jwk", "x5u" and "x5c" mean nothing. */
static const char *
check_signature(const jwt_rules_t *rules, const jwt_keys_t *keys, const char *token,
                const json_t *header, size_t signature_len, bool *needs_key)
{
    const json_t    *name = json_object_get(header, "alg");
    const json_t    *id = json_object_get(header, "kid");
    jwt_algorithms_t algorithm =
        jwt_algorithm(json_string_value(name), json_string_length(name));
    bool     is_known = false;
    unsigned tried = 0;

    if ((algorithm & rules->algorithms) == 0) {
        return "the token's algorithm is not allowed";
    }

    if (json_object_get(header, "crit")) {
        return "the token has critical headers";
    }

    for (size_t i = 0; keys && i < keys->count && tried < MAX_KEYS_TRIED; i++) {
        const jwt_key_t *key = &keys->keys[i];

        if (id && (key->id == NULL || !jwt_string_is(id, key->id))) {
            continue;
        }

        is_known = true;

        if ((key->algorithms & algorithm) == 0) {
            continue;
        }

        tried++;

        if (signature_len == jwt_signature_len(key, algorithm)
            && is_signed_by(key, token)) {
            return NULL;
        }
    }

    if (!is_known) {
        *needs_key = true;
        return "the token's key is unknown";
    }

    return tried ? "the token's signature is wrong"
                 : "the token's algorithm does not fit its key";
}

static bool
lists_any(const json_t *value, const json_t *wanted)
{
    for (size_t i = 0; i < json_array_size(wanted); i++) {
        if (jwt_lists(value, json_string_value(json_array_get(wanted, i)))) {
            return true;
        }
    }

    return false;
}

static const char *
check_time(const jwt_rules_t *rules, const json_t *claims, int64_t now_ms,
           int64_t *expires_ms)
{
    const json_t *start = json_object_get(claims, "nbf");
    const json_t *end = json_object_get(claims, "exp");
    double        end_ms = json_number_value(end) * 1000;

    if (!json_is_number(end)) {
        return "the token has no expiry";
    }

    if (end_ms <= (double) (now_ms - rules->leeway_ms)) {
        return "the token has expired";
    }

    if (start
        && (!json_is_number(start)
            || json_number_value(start) * 1000 > (double) (now_ms + rules->leeway_ms))) {
        return "the token is not valid yet";
    }

    int64_t exp_ms = (int64_t) MIN(end_ms, YEAR_10000_MS);

    *expires_ms = MAX(exp_ms, MIN(now_ms + MIN_SESSION_MS, exp_ms + rules->leeway_ms));

    return NULL;
}

static const char *
check_claims(const jwt_rules_t *rules, const json_t *claims, int64_t now_ms,
             jwt_result_t *result)
{
    const json_t *name = json_object_get(claims, rules->claim);
    const json_t *issuer = json_object_get(claims, "iss");
    size_t        len = json_string_length(name);

    if (claims == NULL) {
        return "the token's claims are malformed";
    }

    if (len == 0 || len >= sizeof(result->name)) {
        return "the token names no user, or the name is too long";
    }

    memcpy(result->name, json_string_value(name), len + 1);

    if (!json_is_string(issuer) || !lists_any(issuer, rules->issuers)) {
        return "the token has the wrong issuer";
    }

    if (!lists_any(json_object_get(claims, "aud"), rules->audiences)) {
        return "the token has the wrong audience";
    }

    return check_time(rules, claims, now_ms, &result->expires_ms);
}

void
jwt_judge(const jwt_rules_t *rules, const jwt_keys_t *keys, const char *token,
          int64_t now_ms, jwt_result_t *result)
{
    kafka_text_t parts[PARTS];
    json_t      *header = split(token, parts) ? decode_object(parts[HEADER]) : NULL;

    *result = (jwt_result_t){.flaw = "the token is malformed"};

    if (header == NULL) {
        return;
    }

    result->flaw = check_signature(rules, keys, token, header,
                                   parts[SIGNATURE].len * 3 / 4, &result->needs_key);
    json_decref(header);

    if (result->flaw == NULL) {
        json_t *claims = decode_object(parts[CLAIMS]);

        result->flaw = check_claims(rules, claims, now_ms, result);
        json_decref(claims);
    }
}
